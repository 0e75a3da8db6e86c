"""Says what to do when the reader of a user's tables gets no path, or files of another kind."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxhar.core.errors import UserError
from jaxhar.core.plugins import plugin_names
from jaxhar.data.archive import ZIP_ERRORS, visible_files
from jaxhar.data.sources import find_local_copy
from jaxhar.data.video.source import SUFFIXES
from jaxhar.experiments.config import DataOptions

_OWN = ("table", "video")


def require_path(data: DataOptions) -> None:
    if data.source in _OWN and not data.path and not find_local_copy(data.source, ""):
        raise UserError(
            "data.path is not set. Name the file, folder or zip of your recordings with "
            "--config.data.path=PATH, or a public data set with --config.data.source=NAME."
        )


@contextmanager
def naming_other_sources(data: DataOptions) -> Iterator[None]:
    """Adds the remedy to an error in reading `data`."""
    try:
        yield
    except UserError as error:
        if data.source == "table" and data.path and (remedy := _remedy(Path(data.path))):
            raise UserError(f"{error} {remedy}") from error
        raise


def _remedy(path: Path) -> str:
    if not path.exists():
        return ""
    if (name := path.stem.lower()) in {*plugin_names("data_prep")} - {*_OWN, "simulated"}:
        return f"If it is the data set {name}, set data.source={name}."
    if any(file.lower().endswith(SUFFIXES) for file in _file_names(path)):
        return "To train on video clips, set data.source=video."
    return ""


def _file_names(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as packed:
            return packed.namelist()
    except (*ZIP_ERRORS, OSError):
        return [file.name for file in visible_files(path)]
