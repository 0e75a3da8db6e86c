"""The files that `predict` writes."""

import importlib
import multiprocessing
import signal
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxhar.core.errors import UserError
from jaxhar.core.files import write_json, write_text
from jaxhar.report.tables import csv_text
from jaxhar.report.timeline_text import score_lines

if TYPE_CHECKING:
    from jaxhar.inference.timeline import Timeline

_HEADER = b"start,end,label,confidence"


@dataclass(frozen=True)
class Outputs:
    table: Path

    @property
    def picture(self) -> Path:
        return self.table.with_suffix(".png")

    @property
    def scores(self) -> Path:
        return self.table.with_suffix(".scores.json")

    def check(self, source: Path, labels: Path | None) -> None:
        """Refuses to replace an input. In an input folder, only an earlier timeline is none."""
        if self.table.is_dir() or self.table.suffix.lower() != ".csv":
            raise UserError(f"--output is {self.table}. Name a file that ends in .csv.")
        if not self.table.exists():
            return
        named = any(own.exists() and self.table.samefile(own) for own in (source, labels) if own)
        places = self.table.resolve(), self.table.parent.resolve() / self.table.name
        with self.table.open("rb") as file:
            foreign = file.read(len(_HEADER)) != _HEADER
        if named or (foreign and any(own.is_relative_to(source.resolve()) for own in places)):
            raise UserError(f"--output {self.table} is an input. Choose another name.")

    def write(
        self,
        timelines: Sequence["Timeline"],
        classes: Sequence[str],
        outcome: Mapping[str, Any],
        painter: Executor,
    ) -> list[Path]:
        """Returns what it wrote. Scores of an earlier timeline of this name are removed."""
        caption = [*score_lines(outcome), *(f"note: {note}" for note in outcome["notes"])]
        picture = timelines, classes, outcome["unknown_label"], caption, self.picture
        drawing = painter.submit(_draw, *picture)
        rows = [segment for timeline in timelines for segment in timeline.segments]
        width = 4 + (len(timelines) > 1)
        write_text(self.table, csv_text(rows[0]._fields[:width], (row[:width] for row in rows)))
        if outcome["scores"]:
            about = {key: outcome[key] for key in ("member", "recordings", "notes")}
            write_json(self.scores, about | outcome["scores"])
        else:
            self.scores.unlink(missing_ok=True)
        drawing.result()
        return [self.table, self.picture, *([self.scores] if outcome["scores"] else [])]


def start_painter() -> Executor:
    """A process that imports Matplotlib while this one imports JAX."""
    painter = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    painter.submit(_get_ready)
    return painter


def _get_ready() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    importlib.import_module("jaxhar.report.timeline_figure")


def _draw(*picture: Any) -> None:
    from jaxhar.report.timeline_figure import save_timeline_figure

    save_timeline_figure(*picture)
