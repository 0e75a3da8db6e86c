"""Detects the separator, the header and the first row of data from the first lines of a file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jaxhar.data.table.cells import decimal_mark, is_missing, is_number
from jaxhar.data.units import known_unit

SPACES = " "  # Any run of white space.
_SEPARATORS = ("\t", ";", "|", ",")  # A tie goes to the earlier.
_DATE_OR_TIME = re.compile(r"\d+[-/.:]\d[\d\s/.:,+TZ-]*(?:[AP]M|UTC)?", re.IGNORECASE)
_NOT_A_COMMENT = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|\d)")  # A spreadsheet's error, or `#1`.
_SAMPLE_ROWS = 8

Row = list[str]


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out."""

    separator: str
    decimal: str  # "" if the first lines do not show it.
    preamble: tuple[str, ...]
    header: tuple[str, ...]  # Empty if there is none.
    units: tuple[str, ...]  # From a row of units under the header.
    first_row: int  # The index of the first line of data.
    width: int  # The usual number of cells in a row.
    numeric: frozenset[int]  # The columns that hold numbers or times.
    filled_width: int  # `width` without the empty cells that a trailing separator makes.


def split(line: str, separator: str) -> Row:
    if separator == SPACES and '"' not in line:
        return line.split()
    line = line.strip() if separator == SPACES else line.rstrip("\n")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def without_empty_end(row: Sequence[str]) -> Row:
    end = len(row)
    while end and not row[end - 1]:
        end -= 1
    return list(row[:end])


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "%", "//")) and not _NOT_A_COMMENT.match(line)


def has_content(line: str) -> bool:
    return bool(line.strip(' \t\n,;|"\x1a\u00a0'))


def find_layout(lines: Sequence[str], separator: str = "") -> Layout:
    """Returns the layout of a file that starts with `lines`. At least one must have content."""
    filled = [line for line in lines if has_content(line)]
    body = [line for line in filled if not is_comment(line)] or filled
    sample = body[len(body) // 2 :][-_SAMPLE_ROWS:]
    separator = {"tab": "\t", "space": SPACES}.get(separator, separator) or _separator(sample)
    rows = [split(line, separator) for line in sample]
    if separator == SPACES and max(map(len, rows)) == 1 and _is_value(body[0].strip()):
        separator = "\t"  # A single column, whose first cell may be a date with a space in it.
    numeric = _numeric_columns(rows)
    width = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
    top, header, units, first_row = _find_header(lines, separator, numeric, width)
    cells = [cell for row in rows for cell in row]
    decimal = decimal_mark(cells) if any("," in cell for cell in cells) else _decimal_point(cells)
    preamble = tuple(line.rstrip("\n") for line in lines[:top])
    width = max(width, len(without_empty_end(header)))
    filled_width = max(len(without_empty_end(row)) for row in (header, *rows))
    return Layout(
        separator, decimal, preamble, (*header,), (*units,), first_row, width, numeric, filled_width
    )


def _decimal_point(cells: Row) -> str:
    return decimal_mark([cell for cell in cells if "." in cell][:20])


def _is_value(cell: str) -> bool:
    return is_number(cell) or _DATE_OR_TIME.fullmatch(cell) is not None


def _separator(sample: Sequence[str]) -> str:
    """Returns the separator that splits the lines into the most numbers."""

    def score(separator: str) -> tuple[int, int]:
        rows = [split(line, separator) for line in sample if separator in line]
        rows = [row for row in rows if len(without_empty_end(row)) > 1]
        numbers = sum(is_number(cell) for row in rows for cell in row[:50])
        return numbers, len(rows)

    present = [separator for separator in _SEPARATORS if any(separator in line for line in sample)]
    if len(present) == 1 and all(" " not in line and present[0] in line[:-2] for line in sample):
        return present[0]
    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if best == "," and all(map(_has_spaced_numbers, sample)):
        return SPACES  # The commas are decimal marks.
    if scores[best][1] * 2 >= len(sample):
        return best
    return SPACES if any(map(_is_value, sample[-1].replace('"', " ").split())) else best


def _has_spaced_numbers(line: str) -> bool:
    cells = line.split()
    marked = (is_number(cell) and cell.count(",") == 1 for cell in cells if "," in cell)
    return ", " not in line and sum(map(is_number, cells)) > 1 and all(marked)


def _numeric_columns(rows: Sequence[Row]) -> frozenset[int]:
    votes: Counter[int] = Counter()
    for row in rows:
        for column, cell in enumerate(row):
            votes[column] += 1 if _is_value(cell) else 0 if is_missing(cell) else -1
    return frozenset(column for column, vote in votes.items() if vote > 0)


def _find_header(
    lines: Sequence[str], separator: str, numeric: frozenset[int], width: int
) -> tuple[int, Row, Row, int]:
    """Returns the preamble's length, the header, its units, and the first data line's index."""
    above: list[tuple[int, Row]] = []
    # Lines that look like data. If a header follows they were not, as in `Start,2024-01-31,10:00`.
    data: list[int] = []
    for index, line in enumerate(lines):
        if not has_content(line):
            continue
        row = split(line.lstrip("#%/ ") if is_comment(line) else line, separator)
        values = sum(_is_value(row[column]) for column in numeric if column < len(row))
        is_setting = not data and _is_setting(row, numeric)
        if (
            is_setting
            or is_comment(line)
            or (2 * values <= len(numeric) and (numeric or not above))
        ):
            above.append((index, row))
            data = [] if _is_header(row, numeric, width) and not is_comment(line) else data
        elif _counts_columns(row, width) and not any(
            _is_header(r, numeric, width) for _, r in above
        ):
            return index, row, [], index + 1
        else:
            data.append(index)
            if _has_only_values(row, numeric):
                break
    end = min(data, default=len(lines))
    return _header_among([item for item in above if item[0] < end], lines, numeric, width, end)


def _header_among(
    above: list[tuple[int, Row]],
    lines: Sequence[str],
    numeric: frozenset[int],
    width: int,
    end: int,
) -> tuple[int, Row, Row, int]:
    """Chooses the header among the rows `above` the data, which starts at the line `end`."""
    if above and _is_setting(last := above[-1][1], numeric) and any(map(_is_value, last)):
        return end, [], [], end  # The data follows a list of settings, and has no header.
    headers = [
        (index, row)
        for index, row in above
        if _is_header(row, numeric, width) and (not is_comment(lines[index]) or len(row) == width)
    ]
    if not headers:
        sparse = [index for index, row in above if _is_sparse_data(row, numeric, width)]
        first = min([end, *(index for index in sparse if not is_comment(lines[index]))])
        return first, [], [], first
    index, header = headers[-1]
    after = [(later, row) for later, row in above if later > index][:1]
    legend = (i for i, row in above if i > index and _is_legend(row, numeric, lines[i]))
    first_row = max(legend, default=index) + 1
    units: Row = []
    while len(headers) > 1 and headers[-2][0] == index - 1 and _is_units(header):
        units = headers.pop()[1]  # Of several rows of units, the one next to the names counts.
        index, header = headers[-1]
    if units:
        return index, header, units, first_row
    if after and _is_units(after[0][1]):
        return index, header, after[0][1], max(first_row, after[0][0] + 1)
    return index, header, [], first_row


def _is_setting(row: Row, numeric: frozenset[int]) -> bool:
    """Whether the row is like `Sample rate:,10,10`, with its name over a column of values."""
    return 0 in numeric and row[0].endswith(":") and not _is_value(row[0])


def _is_legend(row: Row, numeric: frozenset[int], line: str) -> bool:
    """Whether a row under the header has no values, but text over a column of numbers."""
    cells = [row[column] for column in numeric if column < len(row)]
    return not (is_comment(line) or any(map(_is_value, cells)) or all(map(is_missing, cells)))


def _is_header(row: Row, numeric: frozenset[int], width: int) -> bool:
    """Whether the row has names over most columns of numbers."""
    cells = [row[column] for column in numeric if column < len(row)]
    named = sum(not _is_value(cell) and not is_missing(cell) for cell in cells)
    wide = 2 * len(without_empty_end(row)) > width or len(row) == width
    return wide and (
        2 * named > len(numeric) or not numeric or (named == 1 and _unnamed_first(row))
    )


def _unnamed_first(row: Row) -> bool:
    return len(row) > 1 and not row[0] and bool(row[1])


def _has_only_values(row: Row, numeric: frozenset[int]) -> bool:
    return all(c < len(row) and (_is_value(row[c]) or is_missing(row[c])) for c in numeric)


def _is_sparse_data(row: Row, numeric: frozenset[int], width: int) -> bool:
    """Whether the row is data in which most values are missing."""
    is_title = 0 not in numeric and not any(row[1:])
    return bool(numeric) and len(row) == width and _has_only_values(row, numeric) and not is_title


def _is_units(row: Row) -> bool:
    if set(row) <= {"", "-"}:
        return True
    cells = [cell for cell in row if not is_missing(cell)]
    units = sum(bool(known_unit(cell.strip("[]"))) or cell[0] in "([" for cell in cells)
    return 2 * units >= len(cells) > 0 and not any(map(is_number, cells))


def _counts_columns(row: Row, width: int) -> bool:
    """Whether the row is a header like `0,1,2,label`, as pandas writes for an array."""
    numbers = [cell for cell in row if is_number(cell)]
    counts = ([str(first + n) for n in range(len(numbers))] for first in (0, 1))
    return len(row) == width and len(numbers) >= 3 and numbers in counts
