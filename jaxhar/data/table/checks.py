"""Steps that need all files at once: choosing the channels, and guarding against leakage."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from jaxhar.core.errors import UserError, listing, suggestion
from jaxhar.data.channels import joint_columns
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.table.columns import changes, is_whole
from jaxhar.data.table.names import has_axis, key, selects, split_unit
from jaxhar.data.table.paths import SENSOR_NAME
from jaxhar.data.table.takes import Take
from jaxhar.data.units import known_unit

_log = logging.getLogger(__name__)

_SIGNAL_CHANGES = 0.3  # A column that changes on more than this share of its rows is a signal.
_MIN_JOINTS = 8
_PERSON_IN_PATH = re.compile(
    r"(?i)(?<![a-z\d])(?:subject|subj|sub|participant|patient|person|user|volunteer|s|p)[ _=-]?\d+"
)


# Choosing the channels


def select_channels(takes: Sequence[Take], options: ReadOptions) -> list[Take]:
    """Applies `data.channels`, `data.ignore` and `data.units`, and drops leaking channels."""
    wanted, ignored = items(options.channels), items(options.ignore)
    useless = _useless_channels(takes, ignored)
    names = list(dict.fromkeys(n for take in takes for s in take.sensors for n in s.channels))
    for item in wanted:
        if not any(_selects_loosely(item, name) for name in names):
            raise UserError(
                f"{takes[0].place} has no channel {item!r} for data.channels. "
                f"{suggestion(item, names)}"
            )
    usable = [name for name in names if key(name) not in useless]
    left_out = useless | (set() if wanted else _leaking_channels(takes, usable))

    def rank(name: str) -> int | None:
        if key(name) in left_out or any(selects(item, name) for item in ignored):
            return None
        tests = (selects, _selects_loosely)
        found = (i for test in tests for i, item in enumerate(wanted) if test(item, name))
        return next(found, None) if wanted else 0

    @cache
    def columns(channels: tuple[str, ...]) -> list[int]:
        ranks = ((rank(name), column) for column, name in enumerate(channels))
        return [column for _, column in sorted(item for item in ranks if item[0] is not None)]

    units = items(options.units)
    takes = [_with_units(_with_channels(take, columns), units) for take in takes]
    _report_unnamed_joints(takes[0])
    return takes


def _useless_channels(takes: Sequence[Take], ignored: list[str]) -> set[str]:
    """Returns the keys of the columns that have no usable values in most files, and warns once."""
    lacking: dict[str, dict[str, None]] = defaultdict(dict)  # By column, the files.
    for take in takes:
        for name in take.useless:
            lacking[name][take.place] = None
    if not (names := [n for n in lacking if not any(selects(item, n) for item in ignored)]):
        return set()
    present = {(take.place, key(n)) for take in takes for s in take.sensors for n in s.channels}
    filled = Counter(name for _, name in present)
    if rare := [name for name in names if len(lacking[name]) <= filled[key(name)]]:
        files = dict.fromkeys(place for name in rare for place in lacking[name])
        raise UserError(
            f"{listing(files, 3)}: there are no values for {listing(rare)}, which the other files "
            "have. Leave these files out with data.exclude, or these columns with data.ignore."
        )
    _log.warning("These columns are left out, as they have no usable values: %s.", listing(names))
    return set(map(key, names))


def _report_unnamed_joints(take: Take) -> None:
    """Points out many x, y pairs whose names are neither a sensor's nor a body's."""
    names = [name for sensor in take.sensors for name in sensor.channels]
    points = joint_columns(names)
    if len(points) < _MIN_JOINTS or any(SENSOR_NAME.search(name) for name in names):
        return
    are_positions = {unit for s in take.sensors for unit in s.units} <= {"", "m", "cm", "mm", "px"}
    if are_positions and not any(point & {"hip", "hips", "pelvis", "waist"} for point in points):
        _log.warning(
            "The channels %s look like joints, but their names do not describe a skeleton, so "
            "poses are not centred or scaled. If they are joints, name them like left_hip_x and "
            "right_shoulder_y, in the header or in data.columns.",
            listing(names, 4),
        )


def _selects_loosely(item: str, name: str) -> bool:
    """Like `selects`, but the setting may add the unit or leave out the sensor."""
    item = item if "*" in item else split_unit(item)[0]
    return selects(item, name) or key(name).endswith(f"_{key(item)}")


def _with_channels(take: Take, columns: Callable[[tuple[str, ...]], list[int]]) -> Take:
    """`columns` maps a sensor's channel names to the indices to keep, in their new order."""
    chosen = [(sensor, columns(tuple(sensor.channels))) for sensor in take.sensors]
    if all(kept == list(range(len(sensor.channels))) for sensor, kept in chosen):
        return take
    if not (sensors := [sensor.with_columns(kept) for sensor, kept in chosen if kept]):
        raise UserError(
            f"{take.place}: no channel is left. Check data.channels and data.ignore, or leave the "
            "file out with data.exclude."
        )
    return replace(take, sensors=sensors)


def _with_units(take: Take, given: list[str]) -> Take:
    if not given:
        return take
    count = sum(len(sensor.channels) for sensor in take.sensors)
    if len(given) not in (1, count):
        raise UserError(
            f"{take.place} has {count} channels, but data.units gives {len(given)} units. "
            "Give one unit for all channels, or one for each."
        )
    defaults = iter([known_unit(unit) or unit for unit in given] * (count // len(given)))
    sensors = [
        replace(
            s, units=[unit or default for unit, default in zip(s.units, defaults, strict=False)]
        )
        for s in take.sensors
    ]
    return replace(take, sensors=sensors)


# Columns of numbers that are not signals, and from which a model could read the answer


@dataclass
class _ChangeCounts:
    """How one column changes from row to row, summed over all files."""

    levels: set[float] = field(default_factory=set)
    whole: bool = True
    steps: int = 0
    changes: int = 0
    changes_within_label: int = 0
    increments: int = 0  # Changes by exactly 1.
    decrements: int = 0
    label_changes: int = 0

    def add(self, values: np.ndarray, label_changed: np.ndarray) -> None:
        steps = np.nan_to_num(np.diff(values))
        self.levels.update(np.unique(values[np.isfinite(values)]).tolist())
        self.whole &= is_whole(values)
        self.steps += len(steps)
        self.changes += int(np.count_nonzero(steps))
        self.changes_within_label += int(np.count_nonzero(steps[~label_changed]))
        self.increments += int((steps == 1).sum())
        self.decrements += int((steps == -1).sum())
        self.label_changes += int(label_changed.sum())

    @property
    def leak(self) -> str:
        """Says how the column could leak the answer, or is "" if it looks like a signal."""
        if len(self.levels) < 2 or self.steps == self.label_changes:
            return ""
        if not self.changes_within_label:
            return "change only with the label, subject or recording"
        if self.whole and self.changes <= 2 * self.label_changes:
            return "hold whole numbers that change about as rarely as the label"
        counted = max(self.increments, self.decrements)
        if self.whole and len(self.levels) > 2 and counted >= max(3, 0.7 * self.changes):
            return "count up or down"
        return ""


@np.errstate(invalid="ignore", over="ignore")  # Infinite values are refused later.
def _leaking_channels(takes: Sequence[Take], names: Sequence[str]) -> set[str]:
    """Returns the keys of the leaking channels, and warns. A name with an axis is exempt."""
    suspects = {key(name): _ChangeCounts() for name in names if not has_axis(name)}
    for name, values, label_changed in _suspect_columns(takes, suspects):
        changed = np.abs(np.diff(values))[~label_changed] > 0
        if len(changed) >= 10 and changed.mean() > _SIGNAL_CHANGES:
            del suspects[name]
        else:
            suspects[name].add(values, label_changed)
    leaks = {name: counts.leak for name, counts in suspects.items() if counts.leak}
    if leaks.keys() == set(map(key, names)):  # Then each row is a whole example, not a sample.
        return set()
    for leak in dict.fromkeys(leaks.values()):
        _log.warning(
            "These columns are not used as channels, because they %s: %s. Name a column in "
            "data.channels to keep it, or in data.subject_column or data.label_column if it has "
            "that role.",
            leak,
            listing(name for name in names if leaks.get(key(name)) == leak),
        )
    return set(leaks)


def _suspect_columns(
    takes: Sequence[Take], suspects: dict[str, _ChangeCounts]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each remaining suspect's key, `[rows]` values, and `[rows - 1]` label changes."""
    for sensor in (sensor for take in takes for sensor in take.sensors):
        if not suspects:
            return
        found = [(i, key(n)) for i, n in enumerate(sensor.channels) if key(n) in suspects]
        if found:
            labels = np.zeros(len(sensor.values)) if sensor.labels is None else sensor.labels
            label_changed = changes(labels)
            yield from ((name, sensor.values[:, column], label_changed) for column, name in found)


# People


def check_people(takes: Sequence[Take], options: ReadOptions) -> None:
    """Checks that no sign of who was recorded goes unused, because splits would then mix people."""
    anonymous = [take for take in takes if not take.subject]
    if 0 < len(anonymous) < len(takes):
        raise UserError(
            f"{anonymous[0].place}: names no subject, but other data does. Add the column, take "
            "it from the paths with data.pattern, or set data.subject_column=none."
        )
    if anonymous and options.subject_column.lower() not in ("", "none"):
        raise UserError(
            f"{anonymous[0].place}: nothing is named {options.subject_column!r}. "
            "Check data.subject_column."
        )
    if not anonymous or options.subject_column:
        return
    found = {match[0]: take.name for take in takes if (match := _PERSON_IN_PATH.search(take.name))}
    if len(found) > 1:
        _log.warning(
            "Paths such as %s seem to name people, but splits do not know that. Say where the "
            "name is with {subject} in data.pattern, or set data.subject_column=none.",
            listing(list(found.values())[:2]),
        )
    values: dict[str, set[str]] = {}
    for take in takes:
        for name, texts in take.unused.items():
            values.setdefault(name, set()).update(texts)
    if names := [name for name, texts in values.items() if len(texts) > 1]:
        _log.warning(
            "These columns are left out, but may name the people: %s. Set data.subject_column to "
            "one of them, or to none.",
            listing(map(repr, names)),
        )
