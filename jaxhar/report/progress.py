"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from jaxhar.core.errors import say
from jaxhar.engine.chunk import EpochReport

_MOST_LINES = 200
_QUIET_SECONDS = 30


@contextmanager
def epoch_progress() -> Iterator[Callable[[EpochReport], None]]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    with _bar("epoch") as bar:
        task = bar.add_task("starting", total=None)

        def update(report: EpochReport) -> None:
            known = bar.tasks[0].total == report.epochs_total and not bar.finished
            change = bar.update if known else bar.reset  # Resumed epochs say nothing of speed.
            change(task, total=report.epochs_total, completed=report.epochs_done)
            bar.update(task, description=_scores(report))

        yield update


@contextmanager
def cell_progress(total: int) -> Iterator["CellProgress"]:
    with _bar("cell") as bar:
        bar.add_task("", total=total)
        yield CellProgress(bar)


@contextmanager
def search_progress(optimizer: str, total: int) -> Iterator["SearchProgress"]:
    with _bar(f"{optimizer}: evaluation") as bar:
        bar.add_task("", total=total)
        yield SearchProgress(bar, optimizer)


class _Counting:
    """A bar over many trainings. Several threads may report to it."""

    def __init__(self, bar: Progress) -> None:
        self.bar, self.task, self.spoke = bar, bar.tasks[0], time.monotonic()
        self.standing = ""

    def epoch(self, report: EpochReport) -> None:
        text = f"{self.standing}epoch {report.epochs_done}/{report.epochs_total}  {_scores(report)}"
        self.bar.update(self.task.id, description=text)
        if time.monotonic() - self.spoke > _QUIET_SECONDS:
            self._line(text)

    def _left(self, worked: float) -> str:
        """At the pace of the `worked` units that this command has done itself."""
        rest = (self.task.total or 0) - self.task.completed
        return f"{timedelta(seconds=round((self.task.elapsed or 0) * rest / worked))} left"

    def _line(self, text: str) -> None:
        self.spoke = time.monotonic()
        if self.bar.disable:
            say(text)


class CellProgress(_Counting):
    def cell(self, name: str, error: str) -> None:
        self.bar.advance(self.task.id)
        done, state = self.task.completed, "failed" if error else "done"
        self._line(f"cell {done}/{self.task.total}  {name} {state}  {self._left(done)}")


class SearchProgress(_Counting):
    def __init__(self, bar: Progress, optimizer: str) -> None:
        super().__init__(bar)
        self.optimizer, self.replayed = optimizer, 0

    def generation(self, done: int, trained: int, best: float) -> None:
        self.standing = f"best cost {best:.4f}  "
        if not trained:  # Scores from an earlier start say nothing of speed.
            self.replayed = done
            self.bar.reset(self.task.id, completed=done)
            return
        self.bar.update(self.task.id, completed=done, description=self.standing)
        place = f"{self.optimizer}: evaluation {done}/{self.task.total}"
        self._line(f"{place}  {self.standing}{self._left(done - self.replayed)}")


def _bar(unit: str) -> Progress:
    columns = unit, MofNCompleteColumn(), BarColumn(), TimeRemainingColumn(), "left"
    return Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        speed_estimate_period=math.inf,
        disable=not sys.stderr.isatty(),
    )


class _Lines:
    """Estimates the time left from the first epoch's end, which leaves compilation out."""

    def __init__(self) -> None:
        self.first_time, self.first_epoch, self.shown = 0.0, math.inf, 0

    def __call__(self, report: EpochReport) -> None:
        done, total, left = report.epochs_done, report.epochs_total, ""
        if done <= max(self.shown, self.first_epoch):
            self.first_time, self.first_epoch = time.monotonic(), done
        elif done < total and done - self.shown < total / _MOST_LINES:
            return
        else:
            pace = (time.monotonic() - self.first_time) / (done - self.first_epoch)
            left = f"  {timedelta(seconds=round(pace * (total - done)))} left"
        self.shown = done
        say(f"epoch {done}/{total}  {_scores(report)}{left}")


def _scores(report: EpochReport) -> str:
    accuracy = report.scores["validation_accuracy"]
    validation = "" if math.isnan(accuracy) else f"  validation {accuracy:.1%}"
    return f"loss {report.scores['train_loss']:.4f}{validation}"
