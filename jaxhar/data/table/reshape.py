"""Handles layouts that many exports share: headers of several rows, and several clocks a file."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.options import SECONDS_PER, items
from jaxhar.data.table.cells import Table, is_number, starts_with_numbers
from jaxhar.data.table.columns import SETTABLE_ROLES, changes, mostly_rises
from jaxhar.data.table.names import (
    bare,
    hints_at_time,
    key,
    selects,
    split_unit,
    unique_names,
    usual_role,
    without_shared_prefix,
)
from jaxhar.data.table.paths import SENSOR_NAME

_RATE_CELL = re.compile(r"(\d+(?:\.\d+)?) ?Hz", re.IGNORECASE)
_PERIOD_CELL = re.compile(r"[\d.]+(?:E-\d+)? ?s", re.IGNORECASE)
_KIND_COLUMNS = ("type", "kind", "source", "name", "tag", "stream", "datatype")
_MAX_SENSORS = 200
_MIN_SENSOR_ROWS = 3


def renamed(table: Table, headers: Sequence[str]) -> Table:
    """Renames all columns, except those that the user's settings refer to by their old names.

    A unit in a new header applies in either case. Nothing changes if the count does not fit.
    """
    if len(headers) != len(table.names):
        return table
    options = table.options
    roles = (getattr(options, f"{role}_column") for role in SETTABLE_ROLES)
    settings = [i for text in (*roles, options.channels, options.ignore) for i in items(text)]

    def choose(old: str, new: str) -> str:
        is_named = any(selects(item, old) and not selects(item, new) for item in settings)
        return old if options.columns or is_named else new

    names = unique_names(map(choose, table.names, headers))
    units = {}
    for old, header, name in zip(table.names, headers, names, strict=True):
        implied = "" if split_unit(name)[1] else split_unit(header)[1]
        units[name] = table.units.get(old) or implied
    unnamed = table.unnamed & (set(headers) if options.columns else set(names))
    return replace(table, names=names, units=units, unnamed=frozenset(unnamed))


def join_header_rows(table: Table) -> Table:
    """Completes repeated names such as `x,y,x,y` from the rows above them, as in `nose_x`."""
    if len(table.names) == 1 and len(re.split("[,;\t]", table.names[0])) > 2:
        raise UserError(
            f"{table.path}: no channel has values. The header is {table.names[0][:60]!r}, but each "
            "row has only one cell. Export the recording again."
        )
    rows, original = [*table.above, table.header], table
    while len(rows) > 1 and any(_all_match(cell, rows[-1]) for cell in (_RATE_CELL, _PERIOD_CELL)):
        rows.pop()
    *above, header = rows
    if len(header) != len(table.names):
        return table
    if header != table.header:
        names = unique_names(new or old for new, old in zip(header, table.names, strict=True))
        table = renamed(table, names)
    elif above and all(above[-1]) and not any(map(is_number, above[-1])):
        cells = zip(header, table.names, above[-1], strict=True)  # Names that take two lines.
        table = renamed(table, [name if cell else upper for cell, name, upper in cells])
    counts = Counter(header)
    repeated = [i for i, cell in enumerate(header) if cell and (counts[cell] > 1 or cell in "XYZ")]
    if repeated and (prefixes := _distinguishing_prefixes(header, above, repeated)):
        headers = list(table.names)
        for index, prefix in zip(repeated, prefixes, strict=True):
            name, unit = split_unit(header[index])
            unit = unit or split_unit(re.sub(r"_\d+$", "", table.names[index]))[1]
            headers[index] = f"{prefix}_{name}" + (f" ({unit})" if unit else "")
        table = renamed(table, headers)
    elif above and any(counts[header[index]] > 1 for index in repeated):
        note = (
            "The header repeats names, and the rows above it do not tell them apart, so such "
            "columns are matched between files by their order. Name them in data.columns."
        )
        table = table if table.options.columns else replace(table, notes=(*table.notes, note))
    if table.names == original.names:
        return table
    return replace(table, read_as=table.read_as or "a table with a header of several rows")


def _all_match(pattern: re.Pattern[str], row: Sequence[str]) -> bool:
    return any(row) and all(pattern.fullmatch(cell) for cell in row if cell)


def _distinguishing_prefixes(
    header: Sequence[str], above: Sequence[Sequence[str]], repeated: list[int]
) -> list[str]:
    """Joins rows from the header upwards until the names differ. Returns [] if they never do."""
    names = [header[index] for index in repeated]
    prefixes = [""] * len(names)
    for row in reversed(above):
        # A cell spans the empty ones to its right.
        cells = [next(filter(None, row[index::-1]), "") for index in repeated]
        if not all(cells) or any(map(is_number, cells)):
            continue
        if len(set(names)) < len(names):
            useful = len(set(cells)) > 1
        else:  # A single marker, whose name stands right above its X.
            useful = row is above[-1] and [cell for cell in row if cell] == [row[repeated[0]]]
            useful = useful and not row[0]
        if useful:
            pairs = zip(without_shared_prefix(cells), prefixes, strict=True)
            prefixes = [f"{cell}_{rest}".strip("_") for cell, rest in pairs]
            if len(set(zip(prefixes, names, strict=True))) == len(names):
                return prefixes
    return []


def split_sensors(table: Table) -> list[Table]:
    """Returns one table for each sensor that has its own clock, or else the table itself."""
    parts = _split_by_rows(table) or _split_by_clocks(table) or _split_by_rates(table)
    read_as = table.read_as or "a file of several sensors"
    return [replace(part, read_as=read_as) for part in parts] or [table]


def _split_by_rows(table: Table) -> list[Table]:
    """Splits a long table, in which a column says which sensor or joint each row is from."""
    for name in table.names:
        is_sensor_column = usual_role(name)[0] == "sensor"
        if not (is_sensor_column or bare(name) in _KIND_COLUMNS) or _has_stated_role(table, name):
            continue
        if not 1 < len(table.raw(name).unique()) <= _MAX_SENSORS:
            continue
        texts = table.texts(name)
        counts = Counter(texts.tolist())
        sensors = [text for text, count in counts.items() if text and count >= _MIN_SENSOR_ROWS]
        strays = len(table) - sum(counts[sensor] for sensor in sensors)
        dropped = {**table.dropped, "from no regular sensor": strays}
        ignored = any(selects(item, name) for item in items(table.options.ignore))
        alternates = changes(texts).sum() >= max(4 * len(sensors), 0.02 * len(table))
        is_signal = all(map(is_number, sensors)) and not all(map(str.isdigit, sensors))
        names_sensors = sum(bool(SENSOR_NAME.search(sensor)) for sensor in sensors) > 1
        interleaved = is_sensor_column and len(sensors) > 1 and alternates
        if names_sensors or (interleaved and not (ignored or is_signal)):
            rest = table.select([other for other in table.names if other != name])
            word = key(name).partition("_")[0]
            return [
                replace(
                    rest.take(np.flatnonzero(texts == sensor)),
                    sensor=f"{word}_{sensor}" if sensor.isdigit() else key(sensor),
                    rate=None,
                    dropped={} if index else dropped,
                )
                for index, sensor in enumerate(sensors)
            ]
    return []


def _has_stated_role(table: Table, name: str) -> bool:
    stated = (items(getattr(table.options, f"{role}_column")) for role in SETTABLE_ROLES)
    return any(selects(item, name) for names in stated for item in names)


def _split_by_clocks(table: Table) -> list[Table]:
    """Splits columns such as `time,emg,time,x,y,z`, where each time serves the columns after it."""
    names = table.names
    units = [split_unit(re.sub(r"_\d+$", "", name))[1] for name in names]
    starts = [i for i, name in enumerate(names) if hints_at_time(name) or units[i] in SECONDS_PER]
    if len(starts) < 2 or starts[0] or table.options.time_column:
        return []
    groups = [_signals(table, names[a + 1 : b]) for a, b in pairwise([*starts, len(names)])]
    if not all(groups) or not all(starts_with_numbers(table.raw(i)[:2]) for i in starts):
        return []
    clocks = [table.numbers(index) for index in starts]
    ranges = np.array([(np.nanmin(clock), np.nanmax(clock)) for clock in clocks])
    shared = (ranges[:, 1].min() - ranges[:, 0].max()) > np.ptp(ranges) / 2
    if not shared or not all(map(mostly_rises, clocks)):
        return []
    by_clock: dict[bytes, list[str]] = {}
    for index, clock, group in zip(starts, clocks, groups, strict=True):
        by_clock.setdefault(clock.tobytes(), [names[index]]).extend(group)
    time = f"time ({units[0]})" if units[0] else "time"
    parts = _parts(table, list(by_clock.values()), skip=[names[index] for index in starts])
    return [replace(part, names=(time, *part.names[1:]), rate=None) for part in parts]


def _split_by_rates(table: Table) -> list[Table]:
    """Splits a table with a row such as `1000 Hz,100 Hz`, whose slow columns end early."""
    rates = next((r for r in (table.header, *table.above[::-1]) if _all_match(_RATE_CELL, r)), ())
    if len(rates) != len(table.names):
        return []
    by_rate = defaultdict(list)
    for name, cell in zip(table.names, rates, strict=True):
        if (match := _RATE_CELL.fullmatch(cell)) and float(match[1]):
            by_rate[float(match[1])].append(name)
    parts = _parts(table, list(by_rate.values()))
    return [
        replace(part, rate=rate).with_column("time (s)", np.arange(len(part)) / rate)
        for part, rate in zip(parts, by_rate, strict=True)
    ]


def _signals(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if not (usual_role(name)[0] or _has_stated_role(table, name))]


def _parts(table: Table, groups: list[list[str]], skip: Sequence[str] = ()) -> list[Table]:
    """Makes a table of each group of columns, without the empty rows at its end.

    The remaining columns, such as the subject, go to every part. The label goes to the first only.
    """
    used = {*skip, *(name for group in groups for name in group)}
    others = [name for name in table.names if name not in used]
    ids = [name for name in others if usual_role(name)[0] != "label"]
    ids = [n for n in ids if not any(selects(i, n) for i in items(table.options.label_column))]
    parts = []
    for index, group in enumerate(groups):
        filled = np.flatnonzero(np.isfinite(table.numbers(group[0])))
        part = table.select([*group, *(ids if index else others)])
        part = part.take(slice(0, filled[-1] + 1 if len(filled) else None))
        parts.append(replace(part, dropped={} if index else table.dropped))
    return parts
