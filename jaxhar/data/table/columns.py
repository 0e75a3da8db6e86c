"""Decides which columns are the time, the subject and the label, and which are channels.

A setting decides first, then the column's name, and then its values.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.options import items
from jaxhar.data.table.cells import Table, is_missing, starts_with_numbers
from jaxhar.data.table.names import (
    bare,
    has_axis,
    hints_at_id,
    hints_at_label,
    hints_at_time,
    is_glob,
    key,
    role_before_merge,
    selects,
    usual_role,
)
from jaxhar.data.table.time import epoch_unit, holds_dates

SETTABLE_ROLES = ("time", "subject", "recording", "label")  # Each has a key `data.ROLE_column`.
_ROLES_OF_LABEL_FILES = ("subject", "label")
_STARTS_AS_NUMBER = re.compile(r"""[\s"'(\[]*[+\u2212-]?(?:[.,]?\d|inf\b)""", re.IGNORECASE)
_COMPOUND = re.compile(r"\s*\d+(?:\s*[/|x_-]\s*\d+|\.\d+\.\d+)[\d/|._ -]*")  # `5 / 20` or `1.4.4`.
_MAX_IDS = 200
_JUDGED_ROWS = 20_000


@dataclass
class Roles:
    """The names of a table's columns, by role."""

    time: list[str] = field(default_factory=list)  # The finest of them is used.
    frame: list[str] = field(default_factory=list)
    subject: list[str] = field(default_factory=list)
    recording: list[str] = field(default_factory=list)  # Together they identify a recording.
    label: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # Text or ids that may be a label or a person.
    sensor: list[str] = field(default_factory=list)  # Says which sensor a row comes from.
    note: list[str] = field(default_factory=list)  # Known to be of no use.
    unreadable: list[str] = field(default_factory=list)  # Neither numbers nor names: `5 / 20`.
    required: list[str] = field(default_factory=list)  # Channels that must not be left out.
    warnings: list[str] = field(default_factory=list)  # Guesses that the user should hear about.


def find_roles(
    table: Table,
    *,
    labelled_elsewhere: bool = False,
    prefix: str = "",
    partial: bool = False,
    known: Sequence[str] = (),
) -> Roles:
    """Assigns a role to every column that `data.ignore` does not name.

    Args:
        table: A table of samples.
        labelled_elsewhere: Whether the labels come from the path or from another file.
        prefix: The sensor's name. Settings may name a column with or without it.
        partial: Whether the table has only some of the channels, and other sensors the rest.
        known: Columns that are channels whatever they look like, because a model needs them.
    """
    options = table.options
    stated = _stated_roles(table, labelled_elsewhere)
    wanted, ignored = items(options.channels), items(options.ignore)
    for item in () if partial else wanted:
        table.position(item, " for data.channels")
    roles = Roles()
    for name in table.names:
        if name in known:
            roles.channels.append(name)
            roles.required.append(name)
        elif name in stated:
            getattr(roles, stated[name]).append(name)
        elif _is_listed(name, prefix, [item for item in wanted if not is_glob(item)]):
            roles.channels.append(name)
            roles.required.append(name)
        elif not _is_listed(name, prefix, ignored):
            chosen = bool(wanted or known)
            role = _role_by_name(table, name) or _role_by_values(table, name, chosen)
            roles.warnings += _clock_warning(table, name, role)
            overruled = role in SETTABLE_ROLES and getattr(options, f"{role}_column")
            getattr(roles, "note" if overruled else role).append(name)
    if not (wanted or known or options.is_plain):
        _set_aside_class_columns(table, roles, labelled_elsewhere)
    if not (roles.label or options.label_column or labelled_elsewhere or table.names[-1] in known):
        _take_last_as_label(table, roles)
    if wanted:
        others = [name for name in roles.channels if not _is_listed(name, prefix, wanted)]
        roles.channels = [name for name in roles.channels if name not in others]
        roles.unknown += _grouping_columns(table, others)
    roles.subject = _choose_one(table, roles.subject, "subject")
    roles.label = _choose_one(table, roles.label, "label")
    return roles


def _is_listed(name: str, prefix: str, wanted: list[str]) -> bool:
    return any(selects(item, name) or selects(item, f"{prefix}_{name}") for item in wanted)


def _stated_roles(table: Table, labelled_elsewhere: bool) -> dict[str, str]:
    """Returns the role of each column that a `data.ROLE_column` setting names."""
    stated = {}
    for role in SETTABLE_ROLES:
        optional = role in _ROLES_OF_LABEL_FILES and labelled_elsewhere
        for wanted in items(getattr(table.options, f"{role}_column")):
            present = any(selects(wanted, name) for name in table.names)
            if wanted.lower() != "none" and (present or not optional):
                stated[table.names[table.position(wanted, f" for data.{role}_column")]] = role
    return stated


def _set_aside_class_columns(table: Table, roles: Roles, labelled_elsewhere: bool) -> None:
    """Handles a table without names that ends in three or more columns of class numbers."""
    names = list(takewhile(lambda name: _holds_class_numbers(table, name), reversed(table.names)))
    varying = [name for name in reversed(names) if changes(table.numbers(name)).any()]
    if len(varying) < 3 or len(names) == len(table.names):
        return
    if not (roles.label or table.options.label_column or labelled_elsewhere):
        examples = (f"{name} ({listing(dict.fromkeys(table.sample(name)), 4)})" for name in varying)
        raise UserError(
            f"{table.path}: each of these columns may be the label: {listing(examples)}. Choose "
            "one with data.label_column, and set data.null_labels=0 if 0 means no activity. If "
            "another names the person, set data.subject_column."
        )
    roles.note += [name for name in roles.channels if name in names]
    roles.channels = [name for name in roles.channels if name not in names]


def _take_last_as_label(table: Table, roles: Roles) -> None:
    """Makes the last column the label if it holds text, or class numbers and has no name."""
    last = table.names[-1]
    is_text = last in roles.unknown and column_kind(table, last) == "text"
    if is_text:
        roles.unknown.remove(last)
    elif roles.channels[1:][-1:] == [last] and _holds_class_numbers(table, last):
        roles.channels.pop()
    else:
        return
    roles.label.append(last)
    if not (is_text and last in table.unnamed):
        roles.warnings.append(
            f"The last column, {last!r}, is read as the label. If it is not, set data.label_column."
        )


def _holds_class_numbers(table: Table, name: str) -> bool:
    if name not in table.unnamed or table.options.channels:
        return False
    if column_kind(table, name) != "number":
        return False
    numbers = table.numbers(name)
    return _is_stepwise(numbers) and _is_id(numbers) and not _is_still_axis(table, numbers)


def _is_still_axis(table: Table, numbers: np.ndarray) -> bool:
    """Whether rarely changing whole numbers are a sensor's raw counts, and not ids or classes."""
    if table.options.is_plain:
        return False
    numbers = numbers[:_JUDGED_ROWS]
    runs = np.diff(np.flatnonzero(changes(numbers)))
    if len(runs) >= 3 and (runs <= 5).mean() > 0.25:
        return True  # It flickers between neighbouring values.
    first_rows = (table.raw(name)[:100] for name in table.names)
    is_triaxial = len(table.names) == 3 and all(map(starts_with_numbers, first_rows))
    return is_triaxial and all(is_whole(table.numbers(name)) for name in table.names)


def _choose_one(table: Table, names: list[str], role: str) -> list[str]:
    """Chooses among columns that carry the same information, preferring text to numbers."""
    if len(names) < 2:
        return names
    names = [name for name in names if table.sample(name)] or names
    names.sort(key=lambda name: (column_kind(table, name) != "text", usual_role(name)[1]))
    first, *others = (changes(table.texts(name)) for name in names)
    if any((first != other).any() for other in others):
        raise UserError(
            f"{table.path}: the columns {listing(map(repr, names))} differ, and each may be the "
            f"{role}. Choose one with data.{role}_column."
        )
    return names[:1]


# Guessing the role of a column that no setting names


def _role_by_name(table: Table, name: str) -> str:
    """Returns the role that this name usually has, or "" if the values contradict it."""
    if role := role_before_merge(name):
        return role if _values_fit_role(table, name, role) else ""
    role = usual_role(name)[0]
    if role == "label" and not table.options.is_plain and _holds_activity_counts(table, name):
        return "channels"
    may_be_a_signal = role in ("frame", "note", "recording", "sensor")
    if role == "frame" and not table.options.is_plain and holds_dates(table, name):
        return "time"  # The index of a data frame.
    if not may_be_a_signal or column_kind(table, name) != "number":
        return role
    try:
        numbers = table.numbers(name)
    except UserError:
        return role
    if role == "sensor":
        return role if _is_id(numbers) else "channels"
    if role == "recording":
        return "frame" if counts_rows(numbers) else role
    return role if is_whole(numbers) else ""  # `index` may be a finger.


def _holds_activity_counts(table: Table, name: str) -> bool:
    """Whether a column `activity` measures how much the wearer moves, as on an actigraph."""
    if bare(name) != "activity" or not starts_with_numbers(table.raw(name)):
        return False
    texts = table.texts(name)[:_JUDGED_ROWS]
    distinct = len(set(texts))
    return distinct > min(_MAX_IDS, max(20, len(texts) / 2)) and changes(texts).mean() > 0.1


def _values_fit_role(table: Table, name: str, role: str) -> bool:
    """Whether a column such as `time_x` holds what `role` needs, and not a coordinate."""
    if column_kind(table, name) != "number":
        return True
    tests = {"time": mostly_rises, "frame": counts_rows}
    numbers = table.numbers(name)
    varies = len(np.unique(numbers)) > 1  # A joint that was never found is all zeros.
    return (varies or role == "label") and tests.get(role, _is_stepwise)(numbers)


def _role_by_values(table: Table, name: str, channels_chosen: bool) -> str:
    if has_axis(name) and key(name) != "y":
        return "channels"
    kind = column_kind(table, name)
    if key(name) == "y":  # Beside an x it is an axis. Alone, it is the usual name of a target.
        alone = not any(bare(other) in ("x", "z") for other in table.names)
        is_label = alone and (kind == "text" or _is_stepwise(table.numbers(name)))
        return "label" if is_label else "channels"
    if kind != "number":
        return "time" if kind == "date" else "recording" if bare(name) == "id" else "unknown"
    try:
        return _numeric_role(table, name, table.numbers(name))
    except UserError:
        if channels_chosen:  # If this column is among them, the error recurs when it is read.
            return "channels"
        if hints_at_id(name):
            return "unknown"
        if all(_COMPOUND.fullmatch(cell) for cell in table.sample(name) if not is_missing(cell)):
            return "unreadable"
        raise


def _numeric_role(table: Table, name: str, numbers: np.ndarray) -> str:
    if counts_rows(numbers):
        return "time" if hints_at_time(name) else "frame"
    if hints_at_time(name) and mostly_rises(numbers):
        return "time"
    if bare(name) == "id" and _is_stepwise(numbers):
        return "recording"
    if (hints_at_id(name) or hints_at_label(name)) and is_whole(numbers):
        return "unknown" if _is_stepwise(numbers) else "note"
    if _rises_like_a_clock(numbers, expected=name == table.names[0]):
        return "time"
    if not table.options.is_plain and _is_rounded_clock(numbers):
        return "time"
    if name == table.names[0] and name in table.unnamed and is_whole(numbers):
        if any(other not in table.unnamed for other in table.names[1:2]):
            return "note"  # The index of a data frame that was filtered or shuffled.
        if _is_stepwise(numbers) and changes(numbers).any() and not _is_still_axis(table, numbers):
            return "unknown"
    return "channels"


def _clock_warning(table: Table, name: str, role: str) -> list[str]:
    """Warns if only its values made a column the time or the frame number."""
    if role not in ("time", "frame") or usual_role(name)[0] or hints_at_time(name):
        return []
    if hints_at_id(name) or holds_dates(table, name) or epoch_unit(table.numbers(name)):
        return []
    if name in table.unnamed and role == "frame":
        return []
    return [
        f"Column {name!r} rises like a clock, so it is not used as a channel. If it is one, name "
        "it in data.channels."
    ]


# What the values of a column look like


def column_kind(table: Table, name: str) -> str:
    """Returns `number`, `date` or `text`.

    A tenth of numbers is enough for `number`, so that the other cells are reported as faults.
    """
    if holds_dates(table, name):
        return "date"
    if starts_with_numbers(table.raw(name)):
        return "number"
    cells = [cell for cell in table.sample(name) if not is_missing(cell)]
    numbers = sum(_STARTS_AS_NUMBER.match(cell) is not None for cell in cells)
    return "number" if 10 * numbers >= len(cells) else "text"


def changes(values: np.ndarray) -> np.ndarray:
    """Returns a `[rows - 1]` mask of the rows that differ from the one before."""
    return np.asarray(values[1:] != values[:-1], bool)


def is_whole(numbers: np.ndarray) -> bool:
    numbers = numbers[np.isfinite(numbers)]
    return bool((numbers == np.rint(numbers)).all())


def counts_rows(numbers: np.ndarray) -> bool:
    """Whether these are whole numbers that mostly go up by 1."""
    steps = _steps(numbers)
    return len(steps) > 1 and (steps == 1).mean() >= 0.8 and is_whole(numbers)


def _steps(numbers: np.ndarray) -> np.ndarray:
    numbers = numbers[:_JUDGED_ROWS]
    return np.diff(numbers[np.isfinite(numbers)])


def mostly_rises(numbers: np.ndarray) -> bool:
    steps = _steps(numbers)
    return bool((steps > 0).any() and (steps < 0).sum() <= 0.1 * (steps > 0).sum())


def _rises_like_a_clock(numbers: np.ndarray, *, expected: bool) -> bool:
    """Whether the numbers rise steadily. Where a clock is `expected`, less evidence is needed."""
    steps = _steps(numbers)
    if len(steps) < (4 if expected else 20) or (steps > 0).mean() < 0.9:
        return False
    usual = np.median(steps)
    if (np.abs(steps / usual - 1) < (0.05 if expected else 0.01)).mean() >= 0.8:
        return True
    # A clock's jitter cancels out over many steps, whereas the slope of a signal drifts.
    inside = steps[np.abs(steps) < 20 * usual]
    drift = np.abs(np.cumsum(inside - inside.mean())).max()
    allowed = max(4 * np.abs(np.diff(inside)).mean(), 0.005 * inside.sum())
    return len(steps) >= (20 if expected else 200) and bool(drift < allowed)


def _is_rounded_clock(numbers: np.ndarray) -> bool:
    """Whether the numbers lie on a rising line, but for their rounding."""
    steps = _steps(numbers)
    if len(steps) < 20 or not (steps > 0).all():
        return False
    return bool(np.abs(np.cumsum(steps - steps.mean())).max() < steps.mean() / 2)


def _is_stepwise(numbers: np.ndarray) -> bool:
    """Whether these are whole numbers that stay the same for long runs, as ids do."""
    filled = numbers[np.isfinite(numbers)]
    return len(filled) > 1 and changes(filled).mean() <= 0.1 and is_whole(filled)


def _is_id(numbers: np.ndarray) -> bool:
    return is_whole(numbers) and len(np.unique(numbers)) <= _MAX_IDS


def _grouping_columns(table: Table, names: list[str]) -> list[str]:
    """Returns the columns in which each whole number has one long run, as people's ids do."""

    def is_grouping(numbers: np.ndarray) -> bool:
        runs = int(changes(numbers).sum()) + 1
        is_coarse = 1 < runs <= len(numbers) / 20
        return is_coarse and is_whole(numbers) and runs == len(np.unique(numbers))

    steady = (n for n in names if not has_axis(n) and len(table.raw(n)[:5].unique()) == 1)
    numeric = (name for name in steady if starts_with_numbers(table.raw(name)))
    return [name for name in numeric if is_grouping(table.numbers(name))]


# Columns without a role, which may hide a sensor, a label or a person


def check_one_sensor(table: Table, roles: Roles) -> None:
    for name in roles.sensor:
        if changes(table.texts(name)).any():
            raise UserError(
                f"{table.path}: column {name!r} changes, so rows seem to come from different "
                "sensors. If they recorded at the same time, give each its own columns or file. "
                "If it only says which device was worn, name it in data.ignore."
            )


def check_unassigned_columns(table: Table, roles: Roles) -> None:
    """Refuses columns that could mix up people or classes if they were silently left out."""
    options = table.options
    has_subject = roles.subject or options.subject_column or "{subject}" in options.pattern
    has_label = roles.label or options.label_column or "{label}" in options.pattern
    if options.channels or (has_subject and has_label):
        return
    groupings = _grouping_columns(table, roles.channels) if has_label and not has_subject else []
    for name in (*roles.unknown, *groupings):
        if not _is_harmless(table, name, roles):
            _refuse_interleaved_rows(table, name, roles)
            raise UserError(
                f"{table.path}: column {name!r} ({listing(dict.fromkeys(table.sample(name)), 3)}) "
                "is not a signal, and its name does not say what it is. Name it in "
                "data.label_column, data.subject_column, data.recording_column or data.ignore."
            )


def _refuse_interleaved_rows(table: Table, name: str, roles: Roles) -> None:
    """Ignoring a column that takes turns among a few values would mix several signals into one."""
    texts = table.texts(name)
    if roles.time and changes(texts).mean() > 0.5 and 10 * len(set(texts)) <= len(texts):
        raise UserError(
            f"{table.path}: column {name!r} ({listing(dict.fromkeys(table.sample(name)), 3)}) "
            "changes on most rows, so the rows seem to come from different sources. If these are "
            "sensors or axes, rename the column to `sensor`, in the header or with data.columns. "
            "If they are people, set data.subject_column. Only if it says nothing about where a "
            "row comes from, name it in data.ignore."
        )


def possible_subjects(table: Table, roles: Roles) -> dict[str, frozenset[str]]:
    """Returns the values of each column without a role that could be the missing subject."""
    columns = {} if roles.subject else {name: table.texts(name) for name in roles.unknown}
    return {
        name: frozenset(texts)
        for name, texts in columns.items()
        if (texts != "").all() and not (changes(texts).any() and _is_harmless(table, name, roles))
    }


def _is_harmless(table: Table, name: str, roles: Roles) -> bool:
    """Whether the column is constant, mostly empty, or determined by the label or the subject."""
    texts = table.texts(name)
    changed = changes(texts)
    if not changed.any() or (texts == "").mean() > 0.5:
        return True
    rows = np.r_[0, np.flatnonzero(changed) + 1]
    for known in (table.texts(other) for other in (*roles.label, *roles.subject)):
        starts = np.union1d(rows, np.flatnonzero(changes(known)) + 1)
        if len(set(zip(known[starts], texts[starts], strict=True))) == len(set(known[starts])):
            return True
    return False
