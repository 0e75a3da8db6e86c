"""For prediction: applies the settings saved with a model to new files, as far as they fit."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from jaxhar.core.errors import UserError, listing
from jaxhar.data.archive import visible_files
from jaxhar.data.faults import missing_channels_error
from jaxhar.data.options import SECONDS_PER, ReadOptions, items
from jaxhar.data.table.align import to_recordings
from jaxhar.data.table.cells import Table
from jaxhar.data.table.columns import SETTABLE_ROLES
from jaxhar.data.table.names import (
    identity,
    match_names,
    prefixed,
    selects,
    split_unit,
    unique_names,
    usual_role,
)
from jaxhar.data.table.paths import (
    TABLE_SUFFIXES,
    SourceFile,
    fits_any,
    is_excluded,
    path_fields,
    sensor_of,
)
from jaxhar.data.table.takes import Sensor, Take
from jaxhar.data.table.time import holds_dates, stated_unit, usual_step
from jaxhar.data.units import conversion_factor

_log = logging.getLogger(__name__)

T = TypeVar("T")

# A file's rate, relative to the model's, at which a saved unit of time is believed. The range
# spans a factor of 1000, so that only one unit can fit.
_PLAUSIBLE_RATIOS = (0.1, 100)
_JUDGED_ROWS = 20_000


@dataclass(frozen=True)
class Expected:
    """What a trained model expects of new files.

    Attributes:
        units: The model's channels, each with the unit to assume if a file names none.
        classes: The model's classes.
        saved_options: How the training files were read, without the keys that the user now sets.
        rate: The rate in Hz to assume for a file without times, or 0 for none.
        from_first_release: Whether release 0.1 trained the model. It took every table literally.
    """

    units: Mapping[str, str]
    classes: Collection[str]
    saved_options: ReadOptions
    rate: float
    from_first_release: bool = False

    def find_channels(self, table: Table, file: SourceFile) -> dict[str, str]:
        """Maps each column that the model needs to the model's name for it, in its order."""
        sensor = table.sensor or sensor_of(file.name, file.fields)[0]
        names = [split_unit(name)[0] for name in table.names]
        with_sensor = unique_names(prefixed(sensor, name) for name in names)
        # Of several sensors in one file, each has an `x`, so the bare name cannot choose.
        without_sensor = () if table.sensor else (unique_names(names), table.names)
        found = match_names(list(self.units), with_sensor, *without_sensor)
        return {table.names[found[name]]: name for name in self.units if name in found}

    def rename(self, sensor: Sensor, names: Sequence[str]) -> Sensor:
        """Gives a sensor's channels these names of the model's, and its units if they have none."""
        units = [unit or self.units[name] for unit, name in zip(sensor.units, names, strict=True)]
        return replace(sensor, channels=tuple(names), units=tuple(units))

    def fits_recording(self, sensor: Sensor) -> bool:
        """Whether a model with these units and this rate may have been trained on the samples."""
        pairs = zip(sensor.channels, sensor.units, strict=True)
        if any(
            self.units[name] and not conversion_factor(unit, self.units[name])
            for name, unit in pairs
        ):
            return False
        rate = sensor.rate or self.saved_options.rate
        if sensor.times is not None:
            try:
                (recording, *_) = to_recordings([Take("", [sensor.with_rows(slice(_JUDGED_ROWS))])])
            except UserError:
                return False
            rate = recording.first.rate or 0.0
        if rate and self.saved_options.resample:
            return True
        return abs(rate - self.rate) <= 0.1 * self.rate

    def require_channels(
        self, place: object, found: Collection[str], present: Sequence[str]
    ) -> None:
        """Raises unless all of the model's channels were `found` among the columns `present`."""
        if missing := [name for name in self.units if name not in found]:
            raise missing_channels_error(place, missing, present)


def fitting_file_choice(root: Path, options: ReadOptions, saved: ReadOptions) -> dict[str, str]:
    """Returns `files` and `exclude`: the user's, or else the saved ones if they fit this folder."""
    exclude = options.exclude
    if saved.exclude and not exclude and root.is_dir():
        names = [file.relative_to(root).as_posix() for file in visible_files(root)]
        excluded = [name for name in names if is_excluded(saved.exclude, name)]
        if 0 < len(excluded) < len(names):
            exclude = saved.exclude
            _log.warning(
                "These files are left out, as in training: %s. Set data.exclude=none to keep them.",
                listing(excluded, 5),
            )
    return {"files": options.files or _fitting_globs(root, saved.files), "exclude": exclude}


def _fitting_globs(root: Path, globs: str) -> str:
    """Keeps the file names in `data.files` if they choose sensors or name an unusual format."""
    names = [PurePosixPath(glob).name for glob in items(globs)]
    files = [file.name for file in visible_files(root)]
    chosen = [file for file in files if fits_any(names, file)]
    unusual = any(not file.lower().endswith(TABLE_SUFFIXES) for file in chosen)
    sensors, kept = ({sensor_of(file, {})[0] for file in some} - {""} for some in (files, chosen))
    return ",".join(names) if unusual or set() < kept < sensors else ""


def fitting_pattern(files: dict[str, Path], pattern: str, classes: Collection[str]) -> str:
    """Returns as much of a saved `data.pattern` as fits every file.

    `{label}` is kept only if it finds at least one of the model's `classes`.
    """
    pattern = pattern.replace("{recording}", "*").replace("{part}", "*")
    parts = pattern.replace("{label}", "*").split("/")
    known = set(map(identity, classes))
    for candidate in (pattern, *("/".join(parts[first:]) for first in range(len(parts)))):
        found = path_fields(files, candidate).values()
        labels = {identity(fields["label"]) for fields in found if "label" in fields}
        if len(found) == len(files) and (not labels or labels & known):
            return candidate if "{" in candidate else ""
    return ""


def parse_candidates(options: ReadOptions, saved: ReadOptions) -> Iterator[ReadOptions]:
    """Yields the settings with which to try parsing a file of samples, the likeliest first.

    The file's header is tried before the saved `data.columns`. UTF-8 is tried before a saved
    encoding, because other encodings are hardly ever valid UTF-8.
    """
    encodings = dict.fromkeys((options.encoding, saved.encoding))
    separators = dict.fromkeys((saved.separator or options.separator, options.separator))
    headers = dict.fromkeys((options.columns, *_column_candidates(saved)))
    for columns, encoding, separator in product(headers, encodings, separators):
        yield replace(options, columns=columns, encoding=encoding, separator=separator)


def label_candidates(options: ReadOptions, saved: ReadOptions) -> list[ReadOptions]:
    """Returns the settings with which to try parsing files of labels."""
    column = options.label_column or saved.label_column
    encodings = dict.fromkeys((options.encoding, saved.encoding))
    return [replace(options, encoding=encoding, label_column=column) for encoding in encodings]


def first_success(read: Callable[[ReadOptions], T], candidates: Sequence[ReadOptions]) -> T:
    """Returns the result for the first settings that work, or raises the error of the last."""
    for options in candidates[:-1]:
        with suppress(UserError):
            return read(options)
    return read(candidates[-1])


def _column_candidates(saved: ReadOptions) -> Iterator[str]:
    """Yields `data.columns`, and then drops the columns that only training needs, one by one."""
    if not (names := items(saved.columns)):
        return
    yield ",".join(names)
    for role in ("label", "subject", "recording"):
        stated = items(getattr(saved, f"{role}_column"))
        names = [
            name
            for name in names
            if usual_role(name)[0] != role and not any(selects(item, name) for item in stated)
        ]
        yield ",".join(names)


def with_saved_roles(table: Table, saved: ReadOptions) -> Table:
    """Applies the saved roles of the columns that the table has, and the saved decimal mark."""
    settings: dict[str, Any] = {}
    for setting in (f"{role}_column" for role in SETTABLE_ROLES):
        names = items(getattr(saved, setting))
        kept = [n for n in names if n.lower() == "none" or any(selects(n, c) for c in table.names)]
        settings |= {setting: ",".join(kept)} if kept else {}
    options = replace(table.options, **settings)
    return replace(table, options=options, decimal=table.decimal or saved.decimal)


def with_saved_time_unit(table: Table, times: Sequence[str], expected: Expected) -> Table:
    """Applies the saved `data.time_unit` if the header has none and it gives a plausible rate."""
    unit, rate = expected.saved_options.time_unit, expected.rate
    unitless = [name for name in times if not (stated_unit(name) or holds_dates(table, name))]
    if not (unit and unitless and rate):
        return table
    step = usual_step(table.numbers(unitless[0])) * SECONDS_PER[unit]
    fits = step and _PLAUSIBLE_RATIOS[0] <= 1 / (step * rate) < _PLAUSIBLE_RATIOS[1]
    return replace(table, options=replace(table.options, time_unit=unit)) if fits else table
