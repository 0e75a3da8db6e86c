"""Converts a column of numbers, dates or times of day to seconds."""

import re
from datetime import date, datetime, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxhar.core.errors import UserError
from jaxhar.data.options import SECONDS_PER, ReadOptions, parse_time_zone
from jaxhar.data.table.cells import CellError, Column, Table, starts_with_numbers, trimmed
from jaxhar.data.table.names import split_unit, words
from jaxhar.data.units import known_unit

DAY = 86400.0

_GUESSED_UNITS = ("s", "ms", "us", "ns")
_USUAL_RATES = (4.0, 600.0)  # Hz. They are less than 1000 times apart, so at most one unit fits.
_EPOCH_SECONDS = (6e8, 4e9)  # The years 1989 to 2096, in seconds since 1970.
_SPREADSHEET_DAYS = (32_000, 73_000)  # The same years, as spreadsheets count days.

_DATE_AND_TIME = (
    r"(?i)^(?P<date>.*?)(?:(?:^|[ T_,]+)(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d))?(?:[.,:](?P<fraction>\d+))?\s*(?P<half>[AP]M)?"
    r"\s*(?P<utc>Z|UTC|GMT)?"
    r"\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_DATE_LIKE = re.compile(
    r"\d:\d\d|^\d{1,4}([-/.])\w{1,9}\1\d{2,4}$|^\d{4}[-/]\d\d?[-/]\d$|^\d+ [a-z]+ \d{4}$", re.I
)
_DATE_ORDERS = ("mdy", "dmy")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def read_seconds(table: Table, column: Column, options: ReadOptions | None = None) -> np.ndarray:
    """Reads a time column, whatever its unit.

    Args:
        table: A parsed file.
        column: The name or position of a column of numbers, dates or times of day.
        options: Settings such as `time_unit` and `date_order`. The default is the table's.

    Returns:
        `[rows]` float64 seconds, with NaN where a time is missing. Dates count from 1970, and
        times of day from the first midnight.
    """
    options = options or table.options
    if not holds_dates(table, column):
        numbers = table.numbers(column)
        return ticks_to_seconds(numbers, seconds_per_tick(table, column, numbers, options))
    cells = table.raw(column)
    if pa.types.is_temporal(cells.type):
        return _temporal_seconds(cells)
    with table.locating_errors(column):
        return _text_seconds(cells, options.date_order)


def holds_dates(table: Table, column: Column) -> bool:
    """Whether the column holds dates or times of day, and not plain numbers."""
    if pa.types.is_temporal(table.raw(column).type):
        return True
    if starts_with_numbers(table.raw(column)):
        return False
    cells = table.sample(column)
    return 2 * sum(bool(_DATE_LIKE.search(cell.strip())) for cell in cells) > len(cells)


def utc_offsets(table: Table, column: Column, seconds: np.ndarray) -> np.ndarray | None:
    """Returns what to add to a column's `seconds` to get the local time.

    Returns:
        `[rows]` seconds, or None if the column holds local or elapsed times already. They are NaN
        if it holds UTC and `data.time_zone` does not say where the data was recorded.
    """
    cells = table.raw(column)
    zone = parse_time_zone(table.options.time_zone) if table.options.time_zone else None
    offsets: np.ndarray | float = np.nan
    if pa.types.is_temporal(cells.type):
        if not (stated := getattr(cells.type, "tz", None)):
            return None
        zone = zone or parse_time_zone("" if stated in ("UTC", "+00:00") else stated)
    elif holds_dates(table, column):
        parts = _split_dates(pa.chunked_array([table.sample(column)]))
        if not any(pc.any(pc.not_equal(_text(parts, g), "")).as_py() for g in ("utc", "sign")):
            return None
        if (found := _zone_seconds(parts)).any():
            offsets = _zone_seconds(_split_dates(cells)) if np.ptp(found) else found[0]
    elif epoch_unit(seconds[:1000]) != "s":
        return None
    return _offsets_in(zone, seconds) if zone else np.broadcast_to(offsets, seconds.shape)


def _offsets_in(zone: tzinfo, seconds: np.ndarray) -> np.ndarray:
    """Looks the offset up once for each quarter of an hour, as it changes with summer time."""
    plausible = np.clip(np.nan_to_num(seconds), 0, _EPOCH_SECONDS[1])
    quarters, rows = np.unique(plausible // 900, return_inverse=True)
    offsets = (datetime.fromtimestamp(900 * quarter, zone).utcoffset() for quarter in quarters)
    return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[rows]


# Times as numbers. A tick is one unit of the column, such as a millisecond.


def ticks_to_seconds(numbers: np.ndarray, tick: float) -> np.ndarray:
    """Divides where possible: 20 / 1000 equals the parsed 0.02, but 20 * 0.001 need not."""
    return numbers / round(1 / tick) if tick < 1 else numbers * tick


def stated_unit(header: str) -> str:
    """Returns the unit of time in a name such as `Time (ms)`, `t_ns` or `seconds_elapsed`."""
    units = [split_unit(header)[1], *(known_unit(word) for word in words(header))]
    return next((unit for unit in units if unit in SECONDS_PER), "")


def epoch_unit(numbers: np.ndarray) -> str:
    """Returns the unit in which these numbers are plausible Unix times, or "" if there is none."""
    size = np.median(numbers[np.isfinite(numbers)]) if np.isfinite(numbers).any() else 0
    low, high = _EPOCH_SECONDS
    return next((unit for unit in _GUESSED_UNITS if low < size * SECONDS_PER[unit] < high), "")


def seconds_per_tick(
    table: Table, column: Column, numbers: np.ndarray, options: ReadOptions
) -> float:
    """Takes the unit from the settings, the column's name, the file's rate or the `numbers`."""
    name = table.names[table.position(column)]
    step = usual_step(numbers)
    unit = options.time_unit or stated_unit(name)
    if not (unit or options.is_plain) and (tick := _stated_tick(table, name, numbers, step)):
        return tick
    if not (unit := unit or _likely_unit(numbers, step, options)):
        raise UserError(
            f"{table.path}: column {name!r} moves by {step:g} a row, which does not tell its unit. "
            "Set data.time_unit to s, ms, us or ns, or data.time_column=none with data.rate."
        )
    return SECONDS_PER[unit]


def usual_step(numbers: np.ndarray) -> float:
    """Returns the mean step, ignoring gaps. The median would be 0 if most rows share a stamp."""
    steps = np.abs(np.diff(numbers[np.isfinite(numbers)][:100_000]))
    if not steps.any():
        return 0.0
    return float(steps[steps <= 3 * np.quantile(steps[steps > 0], 0.9, method="lower")].mean())


def _stated_tick(table: Table, name: str, numbers: np.ndarray, step: float) -> float | None:
    """Returns the power of ten that gives the rate which the file states, or its format's tick."""
    if table.rate and step >= 1 and not epoch_unit(numbers[:1000]):
        exponent = -np.log10(step * table.rate)
        if abs(exponent - round(exponent)) < 0.02 and -9 <= round(exponent) <= 0:
            return 10.0 ** round(exponent)
    return table.ticks.get(name)


def _likely_unit(numbers: np.ndarray, step: float, options: ReadOptions) -> str:
    if not step:
        return epoch_unit(numbers) or "s"
    rates = {unit: 1 / (step * SECONDS_PER[unit]) for unit in _GUESSED_UNITS}
    usual = [unit for unit in rates if _USUAL_RATES[0] <= rates[unit] <= _USUAL_RATES[1]]
    given = [unit for unit in rates if 0.5 < options.rate / rates[unit] < 2]
    if units := usual or given:
        return units[0]
    if _SPREADSHEET_DAYS[0] < np.nanmedian(numbers) < _SPREADSHEET_DAYS[1] and step < 2e-5:
        return "d"
    # Whole numbers that repeat may as well be milliseconds at over 1000 Hz as seconds.
    is_ambiguous = not options.is_plain and not np.nan_to_num(numbers[:1000] % 1).any()
    return epoch_unit(numbers) or ("s" if 1e-4 <= step < 1 and not is_ambiguous else "")


# Dates and times of day


def _text_seconds(cells: pa.ChunkedArray, order: str) -> np.ndarray:
    if (seconds := _iso_seconds(cells)) is not None:
        return seconds
    parts, cells = _split_dates(cells), trimmed(cells)
    dates = _text(parts, "date")
    clock = _time_of_day(parts, cells)
    if pc.any(pc.not_equal(dates, "")).as_py():
        return _days(dates, cells, order) * DAY + clock
    midnights = np.cumsum(np.diff(clock, prepend=clock[:1]) < 3600 - DAY)
    return clock + DAY * midnights


def _iso_seconds(cells: pa.ChunkedArray) -> np.ndarray | None:
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            pc.cast(cells[:100], kind)  # A cast that fails on every row is slow, so try a few.
            return _temporal_seconds(pc.cast(cells, kind))
        except pa.ArrowInvalid:
            continue
    return None


def _temporal_seconds(cells: pa.ChunkedArray) -> np.ndarray:
    """Converts Arrow's time stamps, dates, durations and times of day."""
    if pa.types.is_date(cells.type):
        cells = pc.cast(cells, pa.timestamp("s"))
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[cells.type.unit]
    ticks = pc.cast(cells, pa.int32() if pa.types.is_time32(cells.type) else pa.int64())
    whole, rest = np.divmod(ticks.fill_null(0).to_numpy(), per_second)
    return np.where(cells.is_null().to_numpy(), np.nan, whole + rest / per_second)


def _split_dates(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns the groups of `_DATE_AND_TIME` in each cell."""
    return pc.extract_regex(trimmed(cells), _DATE_AND_TIME)


def _text(parts: pa.ChunkedArray, group: str) -> pa.ChunkedArray:
    return pc.struct_field(parts, group).fill_null("")


def _number(parts: pa.ChunkedArray, group: str, prefix: str = "0") -> np.ndarray:
    digits = pc.binary_join_element_wise(prefix, _text(parts, group), "")
    return pc.cast(digits, pa.float64()).to_numpy()


def _zone_seconds(parts: pa.ChunkedArray) -> np.ndarray:
    sign = np.where(pc.equal(_text(parts, "sign"), "-").to_numpy(), -1, 1)
    return sign * (_number(parts, "zone_hour") * 3600 + _number(parts, "zone_minute") * 60)


def _time_of_day(parts: pa.ChunkedArray, cells: pa.ChunkedArray) -> np.ndarray:
    """Returns `[rows]` seconds since midnight, from the groups of `_DATE_AND_TIME`."""

    def equals(name: str, value: str) -> np.ndarray:
        return pc.equal(pc.ascii_lower(_text(parts, name)), value).to_numpy()

    hour, minute, second = (_number(parts, group) for group in ("hour", "minute", "second"))
    if (wrong := (minute > 59) | (second > 60)).any():
        raise _date_error(int(wrong.argmax()), cells)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    seconds = (hour * 60 + minute) * 60 + second - _zone_seconds(parts)
    two_parts = equals("second", "") & equals("half", "") & equals("date", "") & ~equals("hour", "")
    if two_parts.any() and equals("fraction", "").all():
        row = int(two_parts.argmax())
        problem = f"{str(cells[row])!r} may be hours or minutes. Write it as h:mm:ss. "
        raise CellError(
            row, problem + "Samples can instead use data.time_column=none and data.rate."
        )
    seconds = np.where(two_parts, hour * 60 + minute, seconds)  # 12:30.5 is minutes and seconds.
    seconds += _number(parts, "fraction", "0.")
    return np.where(cells.is_null().to_numpy(), np.nan, seconds)


def _days(dates: pa.ChunkedArray, cells: pa.ChunkedArray, order: str) -> np.ndarray:
    """Returns `[rows]` days since 1970. All rows must have one order of day, month and year."""
    distinct = pc.unique(dates.filter(cells.is_valid()))
    texts = distinct.to_pylist()
    orders = [order] if order else _DATE_ORDERS
    readings = [[_day(text, candidate) for text in texts] for candidate in orders]
    valid = [days for days in readings if None not in days]
    if not valid:
        best = min(readings, key=lambda days: days.count(None))
        raise _date_error(pc.index(dates, texts[best.index(None)]).as_py(), cells)
    if len(texts) > 1 and valid[0] != valid[-1]:
        text = next(text for text, a, b in zip(texts, valid[0], valid[-1], strict=True) if a != b)
        raise CellError(
            pc.index(dates, text).as_py(),
            f"{text!r} may have the day or the month first. Set data.date_order to dmy or mdy.",
        )
    return np.array(valid[0], float)[pc.index_in(dates, distinct).fill_null(0).to_numpy()]


def _day(text: str, order: str) -> int | None:
    """Returns days since 1970, or None if `text` is not a date in this order."""
    numbers = re.findall(r"\d+", text)
    named = [word[:3] for word in re.findall("[a-z]+", text.lower()) if word[:3] in _MONTHS]
    if len(numbers) == 1 and len(numbers[0]) == 8:
        numbers = [numbers[0][:4], numbers[0][4:6], numbers[0][6:]]
    if len(numbers) + len(named) != 3 or len(named) > 1:
        return None
    order = "ymd" if len(numbers[0]) == 4 else order
    fields = dict(zip(order.replace("m", "") if named else order, map(int, numbers), strict=True))
    month = _MONTHS.index(named[0]) + 1 if named else fields["m"]
    year = fields["y"] + (2000 if fields["y"] < 100 else 0)
    try:
        return (date(year, month, fields["d"]) - date(1970, 1, 1)).days
    except (ValueError, OverflowError):
        return None


def _date_error(row: int, cells: pa.ChunkedArray) -> CellError:
    return CellError(
        row,
        f"{str(cells[row])[:40]!r} is not a date or time. Write it like 2024-01-31 13:45:00.250, "
        "or check data.time_column and data.date_order.",
    )
