"""Keeps parsed recordings, for as long as nothing that they were made from changes."""

import glob
import hashlib
import json
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from jaxhar.core.errors import UserError
from jaxhar.core.files import DRAFT_PREFIX, atomic, cache_dir
from jaxhar.data.archive import visible_files
from jaxhar.data.faults import not_stored
from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.remarks import repeat_warnings
from jaxhar.data.scratch import LOCK, remove_abandoned
from jaxhar.data.shards import read_shard, write_shard

ORIGIN = "origin.json"
UNUSED_DAYS = 30
_DAMAGE = (OSError, ValueError, KeyError, TypeError)
_STORE_NAME = re.compile(r".+(?:-[0-9a-f]{12}){2}")


def code_version(path: Path) -> list[str]:
    """Identifies the Python code in a file or a package."""
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


# Taken at import, so that it describes the code that this process runs.
READER_VERSION = code_version(Path(__file__).parent)


class Parsed(NamedTuple):
    recordings: tuple[Recording, ...]
    warnings: list[str]


@dataclass(frozen=True)
class Entry:
    """The place in the store for one source path, read by one plug-in."""

    plugin: Path
    source: Path
    options: ReadOptions
    key: str  # Changes with the source's files, the options, the plug-in and the reader.

    @property
    def folder(self) -> Path:
        return cache_dir() / "store" / f"{self._family}-{self.key}"

    @property
    def _family(self) -> str:
        return f"{self.plugin.stem}-{_digest([str(self.plugin), str(self.source)])}"

    def load(self) -> Parsed | None:
        """The stored recordings, or None if they are absent, stale or damaged."""
        try:
            recordings = read_shard(self.folder)
            warnings = json.loads((self.folder / ORIGIN).read_text())["warnings"]
            repeat_warnings(warnings)
        except _DAMAGE:
            return None
        with suppress(OSError):  # A read-only cache still serves.
            os.utime(self.folder)
        for draft in self.folder.parent.glob(f"{DRAFT_PREFIX}*"):
            remove_abandoned(draft, draft.with_name(LOCK))
        return Parsed(recordings, warnings)

    def save(self, parsed: Parsed) -> None:
        """Stores the recordings in place of this source's earlier ones, or raises `UserError`."""
        try:
            if unchanged := current_entry(self.plugin, self.source, self.options) == self:
                self._write(*parsed)
        except Exception as error:  # The data is in hand: no fault of the cache may cost a run.
            raise not_stored(self.folder, error) from error
        if not unchanged:
            raise UserError(
                f"{self.source} changed while it was read, and was not stored. Let it come to rest."
            )

    def _write(self, recordings: tuple[Recording, ...], warnings: list[str]) -> None:
        root = self.folder.parent
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / LOCK):  # Writers take turns. Readers rely on the checksums.
            for old in root.iterdir():
                if old.is_dir() and old != self.folder and self._outdates(old):
                    shutil.rmtree(old, ignore_errors=True)
            with atomic(self.folder) as draft:
                draft.mkdir()
                (draft / ORIGIN).write_text(
                    json.dumps({"source": str(self.source), "warnings": warnings})
                )
                about = f"{self.source.name}, as read by {self.plugin.name}."
                write_shard(draft, self.plugin.stem, recordings, about)

    def _outdates(self, folder: Path) -> bool:
        if folder.name.startswith((self._family, DRAFT_PREFIX)):
            return True
        try:
            Path(json.loads((folder / ORIGIN).read_text())["source"]).stat()
        except PermissionError:  # It may be another user's.
            return False
        except _DAMAGE:  # Its source is gone, or it is damaged or half removed.
            return _STORE_NAME.fullmatch(folder.name) is not None
        return time.time() - folder.stat().st_mtime > UNUSED_DAYS * 86400


def current_entry(plugin: Path, source: Path, options: ReadOptions) -> Entry:
    """The entry for the files and the code as they are now."""
    code = [code_version(plugin), READER_VERSION]
    cache = cache_dir().resolve()  # It may lie inside the source, and changes with every save.
    files = [f for f in visible_files(source) if cache not in f.parents or cache in source.parents]
    if source.is_file():  # A clip's keypoints lie beside it.
        files += sorted(source.parent.glob(f"{glob.escape(source.stem)}.*"))
    key = _digest([asdict(options), code, [_stamp(file) for file in files]])
    return Entry(plugin, source, options, key)


def _stamp(path: Path) -> list[object]:
    """What any write changes. The status time notices even one that restores the file's date."""
    try:
        status = path.stat()
    except OSError:  # A broken link.
        return [str(path)]
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
