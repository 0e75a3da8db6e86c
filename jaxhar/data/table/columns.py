"""One parsed file: named columns that become numbers or text when asked."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxhar.core.errors import UserError, shortened, suggestion
from jaxhar.data.options import ReadOptions
from jaxhar.data.table.cells import CellError, plain_numbers, to_numbers
from jaxhar.data.table.names import selects
from jaxhar.data.table.spelling import tidy, usual_spellings

Column = str | int

_SHORT = 1000  # Rows.
_LARGEST = float(np.finfo(np.float32).max)
_EMPTY = pa.scalar("")
_NO_TEXT = ("nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "\\N")


@dataclass(frozen=True)
class Table:
    path: Path
    names: tuple[str, ...]
    cells: tuple[pa.ChunkedArray, ...]
    options: ReadOptions
    lines: np.ndarray | None = None  # [rows] line numbers; None for Parquet.
    unnamed: frozenset[str] = frozenset()  # Columns whose names are ours or only count.
    preamble: tuple[str, ...] = ()
    decimal: str = ""
    restarts: tuple[int, ...] = ()  # Rows that follow a repeated header or many blank lines.
    dropped: Mapping[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells[0]) if self.cells else 0

    def position(self, column: Column, remedy: str = "") -> int:
        """The index of a column, given by name in any letter case or by position."""
        if isinstance(column, int):
            if not -len(self.names) <= column < len(self.names):
                raise UserError(
                    f"{self.path}: has {len(self.names)} columns, but column {column + 1} is "
                    "needed. Check that it is the right file."
                )
            return column % len(self.names)
        if column in self._positions:
            return self._positions[column]
        for index, name in enumerate(self.names):
            if selects(column, name):
                return index
        raise UserError(
            f"{self.path}: no column {column!r}{remedy}. {suggestion(column, self.names)}"
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def place(self, row: int, column: Column | None = None) -> str:
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        name = "" if column is None else f", column {self.names[self.position(column)]!r}"
        return f"{self.path}, {where}{name}"

    def raw(self, column: Column) -> pa.ChunkedArray:
        cells = self.cells[self.position(column)]
        if pa.types.is_nested(cells.type):
            raise self._unusable(column)
        return cells

    def sample(self, column: Column, most: int = 32) -> list[str]:
        """Filled cells from all over the column, as text."""
        cells = self.raw(column).drop_null()
        picked = cells.take(np.arange(0, len(cells), max(1, len(cells) // most)))
        return [str(cell) for cell in self._as(picked, pa.string(), column).to_pylist()]

    def numbers(self, column: Column) -> np.ndarray:
        """`[rows]` float64, NaN where missing."""
        cells = self.raw(column)
        with self.placing(column):
            if pa.types.is_string(cells.type):
                numbers = to_numbers(cells, self.decimal, certain=bool(self.options.decimal))
            else:
                numbers = self._as(cells, pa.float64(), column).to_numpy()
            huge = np.abs(numbers) > _LARGEST
            if huge.any():
                row = int(huge.argmax())
                problem = "is infinite or too large. Correct it or empty the cell."
                raise CellError(row, f"{shortened(str(cells[row]), 40)} {problem}")
        return numbers

    def matrix(self, columns: Sequence[Column] | None = None) -> np.ndarray:
        """`[rows, columns]` float32, NaN where missing. No column may be largely missing."""
        columns = range(len(self.names)) if columns is None else columns
        if (clean := self._clean_matrix(columns)) is not None:
            return clean
        by_column = np.empty((len(columns), len(self)), np.float32)
        for index, column in enumerate(columns):
            by_column[index] = self.numbers(column)
            self.check_filled(column, np.isnan(by_column[index]))
        return np.ascontiguousarray(by_column.T)

    def _clean_matrix(self, columns: Sequence[Column]) -> np.ndarray | None:
        """A short table of plain numbers in one cast, which costs less than one a column."""
        parts = [self.raw(column) for column in columns]
        short_text = len(self) < _SHORT and {part.type for part in parts} == {pa.string()}
        if not short_text or not len(self) or self.decimal == ",":
            return None
        numbers = plain_numbers(pa.concat_arrays([c for part in parts for c in part.chunks]))
        if numbers is None or not (np.abs(numbers) <= _LARGEST).all():
            return None
        return np.ascontiguousarray(numbers.reshape(len(parts), -1).T, np.float32)

    def check_filled(self, column: Column, missing: np.ndarray) -> None:
        count = int(missing.sum())
        if count > self.options.max_missing * len(self) and (count > 2 or count == len(self)):
            raise UserError(
                f"{self.place(int(missing.argmax()), column)}: the first of {count:,} missing "
                f"values in {len(self):,} rows. Leave the column out with data.ignore, or raise "
                "data.max_missing to read the rest."
            )

    def texts(self, column: Column) -> np.ndarray:
        """`[rows]` of str as typed, "" where missing. The spellings of one name are made one."""
        cells = self._as(self.raw(column), pa.string(), column).fill_null(_EMPTY)
        distinct = pc.unique(cells)
        codes = pc.index_in(cells, distinct).to_numpy()
        names = ["" if (name := tidy(cell)) in _NO_TEXT else name for cell in distinct.to_pylist()]
        counts: Counter[str] = Counter()
        for name, count in zip(names, np.bincount(codes).tolist(), strict=True):
            counts[name] += count
        place = f"{self.path.name}, column {self.names[self.position(column)]!r}"
        usual = usual_spellings(counts, place)
        return np.array([usual[name] for name in names], object)[codes]

    @contextmanager
    def placing(self, column: Column) -> Iterator[None]:
        """Restates a `CellError` with its file, line and column."""
        try:
            yield
        except CellError as error:
            raise UserError(f"{self.place(error.row, column)}: {error}") from None

    def _as(self, cells: pa.ChunkedArray, kind: pa.DataType, column: Column) -> pa.ChunkedArray:
        try:
            # Numbers may be rounded, but bytes must be valid text.
            return cells if cells.type == kind else pc.cast(cells, kind, safe=kind == pa.string())
        except pa.ArrowException:
            raise self._unusable(column) from None

    def _unusable(self, column: Column) -> UserError:
        index = self.position(column)
        return UserError(
            f"{self.path}: column {self.names[index]!r} holds {self.cells[index].type}. "
            "Store one number or text a cell, or leave it out with data.ignore."
        )
