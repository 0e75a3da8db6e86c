"""Parses one file, or a data frame, into a `Table`."""

import codecs
import csv
import gzip
import io
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from jaxhar.core.errors import UserError
from jaxhar.data.archive import expansion_limit
from jaxhar.data.faults import reason
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.table.cells import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_FILE_BYTES,
    MAX_LINE_LENGTH,
    Table,
    check_limit,
)
from jaxhar.data.table.clock import GAP_SAMPLES
from jaxhar.data.table.devices import DECODERS, decode, workbook_as_csv
from jaxhar.data.table.names import unique_names
from jaxhar.data.table.paths import OTHER_FORMATS, PARQUET_SUFFIXES, without_gz
from jaxhar.data.table.sniff import (
    SPACES,
    Layout,
    find_layout,
    has_content,
    is_comment,
    split,
    without_empty_end,
)
from jaxhar.data.units import known_unit

_HEAD_LINES = 300  # The sniffer sees at most this many lines,
_HEAD_ROWS = 40  # and stops after this many successive ones that start with a number.
_BLOCK_BYTES = 2**22
_FOOTER_LINES = 3
_HEADER_LINES = 7  # A header of several rows is looked for in so many lines of the preamble.
_TRUE, _FALSE = pa.scalar(True), pa.scalar(False)  # Arrow is slow to infer a constant's type.
_ONE_ROW_A_SAMPLE = "Save the data with one row for each sample."
_SPLIT_IT = "Split it into several files."


def parse_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Reads the columns of one file.

    Args:
        path: Delimited text, which may be gzipped, or a Parquet, Excel or device file. Text may
            be separated by commas, semicolons, tabs, bars or spaces, and may have a preamble and
            `#` comments.
        options: Settings such as `encoding` and `separator`. What is not set is detected.

    Returns:
        The table. An empty file gives one with no columns and no rows.
    """
    table = parse_leniently(Path(path), options or ReadOptions())
    table.check_unbroken()
    return table


def parse_leniently(path: Path, options: ReadOptions) -> Table:
    """Like `parse_table`, but a few lines that cannot be split are listed in `Table.broken`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check data.path, and that the copy is complete.")
    check_limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes", _SPLIT_IT)
    if (suffix := Path(without_gz(path.name)).suffix).lower() in OTHER_FORMATS:
        raise UserError(f"{path}: {suffix} files are not read. Save it as CSV or Parquet.")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _parse_parquet(path, options)
    if path.suffix.lower() in DECODERS:
        columns, rate, notes = decode(path)
        return replace(_from_arrow(path, pa.table(columns), options), rate=rate, notes=notes)
    if path.suffix.lower() == ".xlsx":
        content, notes = workbook_as_csv(path)
        table = _parse_text(path, content, replace(options, encoding="utf-8", separator=","))
        return replace(table, notes=notes)
    return _parse_text(path, _gunzip(path) if path.suffix.lower() == ".gz" else None, options)


def is_frame(value: object) -> bool:
    """Whether this is a data frame of pandas, Polars or Arrow, or a dict of columns."""
    if isinstance(value, Mapping):
        return bool(value) and not any(map(is_frame, value.values()))
    return hasattr(value, "columns")


def parse_frame(frame: Any, name: str, options: ReadOptions) -> Table:
    """Converts a data frame to a `Table`. The index of a pandas frame counts as a column."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UserError(
            f"{name} cannot be read ({reason(error)}). Give each column a name of its own, the "
            "same length, and values of one type."
        ) from None
    pandas_index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    order = sorted(range(table.num_columns), key=lambda i: table.field(i).name not in pandas_index)
    return _from_arrow(Path(name), table.select(order), options)


def column_names(
    path: Path, header: Sequence[str], units: Sequence[str], width: int, options: ReadOptions
) -> tuple[tuple[str, ...], frozenset[str]]:
    """Returns unique names for `width` columns, and those of them that the file left unnamed."""
    if given := items(options.columns):
        if len(given) != width:
            raise UserError(
                f"{path} has {width} columns, but data.columns names {len(given)}. "
                "Give one name for each column, in order."
            )
        header, units = given, ()
    padding = [""] * width
    written = list(map(_with_unit, [*header, *padding][:width], [*units, *padding]))
    names = unique_names(name or f"column_{index + 1}" for index, name in enumerate(written))
    pairs = zip(names, written, strict=True)
    return names, frozenset(name for name, text in pairs if not text or text.isdigit())


def _with_unit(name: str, cell: str) -> str:
    unit = cell and known_unit(cell.strip("[]"))
    return " ".join(name.split()) + (f" ({unit})" if unit else "")


# Parquet, and other typed columns


def _parse_parquet(path: Path, options: ReadOptions) -> Table:
    from pyarrow import parquet  # Slow to import.

    try:
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            columns, rows = file.metadata.num_columns, file.metadata.num_rows
            check_limit(path, columns, MAX_COLUMNS, "columns", _ONE_ROW_A_SAMPLE)
            check_limit(path, columns * rows, MAX_CELLS, "cells", _SPLIT_IT)
            table = file.read()
        table.validate(full=True)
        return _from_arrow(path, table, options)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(
            f"{path} is not a complete Parquet file ({reason(error)}). Copy it again."
        ) from None


def _from_arrow(path: Path, table: pa.Table, options: ReadOptions) -> Table:
    header = tuple(table.column_names)
    names, unnamed = column_names(path, header, (), len(header), options)
    cells = tuple(map(_with_simple_type, table.columns))
    return Table(
        path, names, cells, options, unnamed=unnamed, decimal=options.decimal, header=header
    )


def _with_simple_type(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decodes categories, and gives all kinds of string the same type."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    is_text = pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type)
    return cells.cast(pa.string()) if is_text else cells


# Delimited text


class _RaggedLine(NamedTuple):
    """A line with more or fewer cells than the others."""

    number: int
    text: str
    separator: str


class _Rows(NamedTuple):
    """Columns of strings, with the line on which each row was found."""

    table: pa.Table
    lines: np.ndarray  # [rows]

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(self.table.take(rows), self.lines[rows])

    def without(self, rows: np.ndarray) -> "_Rows":
        return self.take(np.delete(np.arange(len(self.lines)), rows)) if len(rows) else self

    def merged_with(self, other: "_Rows") -> "_Rows":
        both = _Rows(pa.concat_tables([self.table, other.table]), np.r_[self.lines, other.lines])
        return both.take(np.argsort(both.lines, kind="stable"))


class _CleanRows(NamedTuple):
    rows: _Rows
    restarts: list[int]  # The rows that follow a repeated header or many blank lines.
    cut_off: int  # The number of incomplete lines at the end of the file.
    broken: list[str]  # A message for each other line that was left out.


def _parse_text(path: Path, content: bytes | None, options: ReadOptions) -> Table:
    """Parses `content` if it is given, and otherwise the file."""
    try:
        with _open_text(path, content, options.encoding) as file:
            head = _read_head(path, file)
            if not any(map(has_content, head)):
                return Table(path, (), (), options)
            layout = find_layout(head, options.separator)
            check_limit(path, layout.width, MAX_COLUMNS, "columns", _ONE_ROW_A_SAMPLE)
            if layout.separator == SPACES or len(head) <= layout.first_row:
                rows, ragged = _parse_rows(_with_tabs(head, file, layout), "utf-8", "\t", layout)
            else:
                _check_encoding(file)
                raw = pa.OSFile(str(path)) if content is None else pa.BufferReader(content)
                rows, ragged = _parse_rows(raw, options.encoding, layout.separator, layout)
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{path} is not {options.encoding} text ({getattr(error, 'reason', error)}). "
            "Save it as UTF-8, or set data.encoding, such as cp1252 or utf-16."
        ) from None
    except (csv.Error, pa.ArrowInvalid) as error:
        with _open_text(path, content, options.encoding, "replace") as file:
            for number, line in enumerate(file, 1):
                if line.count('"') % 2:
                    raise _open_quote_error(path, number) from None
        raise UserError(f"{path} is not a table ({reason(error)}). Save it as CSV.") from None
    return _to_table(path, layout, _clean_rows(path, rows, ragged, layout, options), options)


def _open_text(path: Path, content: bytes | None, encoding: str, errors: str = "strict") -> TextIO:
    if content is None:
        return path.open(encoding=encoding, errors=errors)
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors)


def _check_encoding(file: TextIO) -> None:
    """Decodes the file first, because Arrow prints a traceback for some invalid bytes."""
    file.buffer.seek(0)
    blocks = iter(lambda: file.buffer.read(2**16), b"")  # Small enough for the CPU's cache.
    for _ in codecs.iterdecode(blocks, file.encoding):
        pass


def _gunzip(path: Path) -> bytes:
    limit = min(MAX_FILE_BYTES, expansion_limit(path.stat().st_size))
    try:
        with gzip.open(path) as file:
            content = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be unpacked ({reason(error)}). Copy it again.") from None
    check_limit(path, len(content), limit, "bytes or more", "If you trust it, unpack it yourself.")
    return content


def _read_head(path: Path, file: TextIO) -> list[str]:
    """Reads enough lines to get past a preamble."""
    lines: list[str] = []
    numeric_lines = 0
    while len(lines) < _HEAD_LINES and numeric_lines < _HEAD_ROWS:
        if not (line := file.readline(MAX_LINE_LENGTH + 1)):
            break
        if len(line) > MAX_LINE_LENGTH or "\0" in line:
            raise UserError(
                f"{path}, line {len(lines) + 1} holds binary data or over {MAX_LINE_LENGTH:,} "
                "characters. Save the file as CSV in UTF-8, with one row for each sample."
            )
        lines.append(line.lstrip("\ufeff"))
        numeric_lines = numeric_lines + 1 if line.lstrip(' "+-')[:1].isdigit() else 0
    return lines


def _with_tabs(head: Sequence[str], rest: TextIO, layout: Layout) -> pa.NativeFile:
    """Rewrites the file with tabs between cells, because Arrow cannot split at runs of spaces."""
    text = pa.BufferOutputStream()
    text.write(b"\n" * layout.first_row)
    for line in chain(head[layout.first_row :], rest):
        text.write(("\t".join(split(line, layout.separator)) + "\n").encode())
    if len(head) <= layout.first_row:
        text.write(b"\n")  # Arrow refuses a file with no lines.
    return pa.BufferReader(text.getvalue())


def _parse_rows(
    file: pa.NativeFile, encoding: str, separator: str, layout: Layout
) -> tuple[_Rows, list[_RaggedLine]]:
    """Returns the rows that have the usual number of cells, and the other lines."""
    ragged: list[_RaggedLine] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(_RaggedLine(row.number, row.text, separator))
        return "skip"

    names = [str(index) for index in range(layout.width)]
    with file:
        table = arrow_csv.read_csv(
            file,
            arrow_csv.ReadOptions(
                column_names=names,
                skip_rows=layout.first_row,
                encoding=encoding,
                use_threads=False,
                block_size=min(_BLOCK_BYTES, 4 * file.size()),
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    first = layout.first_row + 1
    lines = np.arange(first, first + table.num_rows + len(ragged))
    lines = np.delete(lines, [line.number - first for line in ragged]) if ragged else lines
    return _Rows(table, lines), ragged


def _clean_rows(
    path: Path, rows: _Rows, ragged: Sequence[_RaggedLine], layout: Layout, options: ReadOptions
) -> _CleanRows:
    """Removes blank lines, comments and repeated headers, and repairs or drops ragged lines."""
    rows = rows.without(_blank_rows(rows.table))
    rows = rows.without(_comment_rows(rows.table[0])) if 0 in layout.numeric else rows
    ragged = [line for line in ragged if has_content(line.text) and not is_comment(line.text)]
    last_row = rows.lines[-1] if len(rows.lines) else 0
    after = [line for line in ragged if line.number > last_row]
    complete = layout.width if options.is_plain else min(layout.width, layout.filled_width)
    footer = [line for line in after if len(after) <= _FOOTER_LINES and _is_short(line, complete)]
    broken: list[str] = []
    if others := [line for line in ragged if line not in footer]:
        repaired, broken = _repair(path, others, layout, rows.table.schema)
        rows = rows.merged_with(repaired)
    if len(broken) > max(0.01 * len(rows.lines), min(3, 0.05 * len(rows.lines))):
        if len(after) > _FOOTER_LINES and last_row:
            raise UserError(
                f"{path}, line {after[0].number}: a second table with other columns seems to start "
                "here. Save each table as a file of its own, or delete the one that is not needed."
            )
        raise UserError(broken[0])
    _check_quotes(path, rows, layout)
    headers = _header_rows(rows.table, layout.header)
    rows = rows.without(headers)
    after_blanks = np.flatnonzero(np.diff(rows.lines) > GAP_SAMPLES) + 1
    after_headers = headers - np.arange(len(headers))
    restarts = sorted({*after_headers.tolist(), *after_blanks.tolist()})
    return _CleanRows(rows, restarts, len(footer), broken)


def _is_short(line: _RaggedLine, width: int) -> bool:
    return "\n" not in line.text and len(split(line.text, line.separator)) < width


def _repair(
    path: Path, ragged: Sequence[_RaggedLine], layout: Layout, schema: pa.Schema
) -> tuple[_Rows, list[str]]:
    """Pads or trims empty cells at the end, and separates records that end in a semicolon.

    In any other ragged line, columns may have shifted. For those it returns messages instead.
    """
    min_cells = max(layout.numeric, default=0) + 1
    rows, lines, broken = [], [], []
    for line in ragged:
        if "\n" in line.text:
            raise _open_quote_error(path, line.number)
        has_records = line.separator == "," and line.text.rstrip().endswith(";")
        texts = filter(has_content, line.text.split(";")) if has_records else [line.text]
        for cells in (split(text, line.separator) for text in texts):
            if len(cells) < min_cells or len(without_empty_end(cells)) > layout.width:
                broken.append(
                    f"{path}, line {line.number}: has {len(cells)} cells where other rows have "
                    f"{layout.width}. Correct or delete the line, or set data.separator."
                )
            else:
                rows.append([cell or None for cell in [*cells, *[""] * layout.width]])
                lines.append(line.number)
    columns = [[row[column] for row in rows] for column in range(layout.width)]
    return _Rows(pa.table(columns, schema=schema), np.array(lines, int)), broken


def _rows_where(
    table: pa.Table, columns: int, test: Callable[[int, pa.ChunkedArray], pa.ChunkedArray]
) -> np.ndarray:
    """Returns the rows whose first `columns` cells all pass `test(column, cells)`."""
    rows = np.flatnonzero(test(0, table[0]).to_numpy())
    for column in range(1, columns):
        if not len(rows):
            break
        rows = rows[test(column, table[column].take(rows)).to_numpy()]
    return rows


def _blank_rows(table: pa.Table) -> np.ndarray:
    def is_blank(column: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        blank = pc.utf8_is_space(cells)
        return (blank if column else pc.or_(blank, pc.starts_with(cells, "#"))).fill_null(_TRUE)

    return _rows_where(table, table.num_columns, is_blank)


def _comment_rows(first_column: pa.ChunkedArray) -> np.ndarray:
    """Finds comments that happen to have as many cells as a row of data."""
    hashed = np.flatnonzero(pc.starts_with(first_column, "#").fill_null(_FALSE).to_numpy())
    return hashed[[cell.split()[0] == "#" for cell in first_column.take(hashed).to_pylist()]]


def _header_rows(table: pa.Table, header: Sequence[str]) -> np.ndarray:
    def is_name(column: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        same = pc.equal(pc.utf8_trim(cells, " \ufeff"), pa.scalar(header[column], pa.string()))
        return same.fill_null(_FALSE if header[column] else _TRUE)

    if not header or header[0].isdigit():  # A row of data may equal a header of numbers.
        return np.empty(0, np.int64)
    return _rows_where(table, min(len(header), table.num_columns), is_name)


def _check_quotes(path: Path, rows: _Rows, layout: Layout) -> None:
    """Finds a quote left open in the last column, whose cell has swallowed the following rows."""
    cells = rows.table[-1]
    if pc.any(pc.match_substring(cells, "\n")).as_py():
        swallowed = pc.match_substring_regex(cells, rf"\n[^\n]*\d[{layout.separator}]")
        if (row := pc.index(swallowed, True).as_py()) >= 0:
            raise _open_quote_error(path, rows.lines[row])


def _open_quote_error(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: a quote opens and does not close. Close or delete it.")


def _to_table(path: Path, layout: Layout, clean: _CleanRows, options: ReadOptions) -> Table:
    cells = list(clean.rows.table.columns)
    padding = [""] * len(cells)
    header = [*layout.header, *padding][: len(cells)]
    while cells and not header[len(cells) - 1] and _is_blank(cells[-1]):
        cells.pop()
    if not options.columns:
        header = _aligned_header(path, header[: len(cells)], len(layout.header), cells)
    names, unnamed = column_names(path, header, layout.units, len(cells), options)
    kept = [i for i, name in enumerate(names) if name not in unnamed or not _is_blank(cells[i])]
    above = [line for line in layout.preamble if has_content(line)][-_HEADER_LINES:]
    rows_above = ([*split(line, layout.separator), *padding] for line in above)
    dropped = {"incomplete last line": clean.cut_off, "broken line": len(clean.broken)}
    return Table(
        path,
        tuple(names[index] for index in kept),
        tuple(cells[index] for index in kept),
        options,
        clean.rows.lines,
        unnamed,
        layout.preamble,
        options.decimal or layout.decimal,
        tuple(clean.restarts),
        {cause: count for cause, count in dropped.items() if count},
        header=tuple(header[index] for index in kept if layout.header),
        above=tuple(tuple(row[index] for index in kept) for row in rows_above),
        broken=tuple(clean.broken),
    )


def _is_blank(cells: pa.ChunkedArray) -> bool:
    return not pc.any(pc.invert(pc.utf8_is_space(cells))).as_py()


def _aligned_header(
    path: Path, header: list[str], named: int, cells: list[pa.ChunkedArray]
) -> list[str]:
    """Refuses a header that is too short, except R's, which has no name for its row numbers."""
    if not 0 < named < len(cells):
        return header
    if named == len(cells) - 1 and cells[0][:3].to_pylist() == ["1", "2", "3"]:
        return ["", *header[:-1]]
    raise UserError(
        f"{path}: the header has {named} names, but the rows have {len(cells)} cells. Name every "
        "column there or in data.columns, or check data.separator."
    )
