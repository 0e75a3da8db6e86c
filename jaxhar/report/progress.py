"""Shows progress on standard error: as a bar on a terminal, and as plain lines in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from jaxhar.core.errors import say
from jaxhar.engine.members import EpochReport, OnEpoch

_MAX_EPOCH_LINES = 200  # A longer run logs only some of its epochs.
_MAX_SILENT_SECONDS = 30  # A sweep or search logs the current epoch after this long without a line.


@contextmanager
def epoch_progress(callback: OnEpoch | None = None) -> Iterator[OnEpoch]:
    """Yields a function to call after each epoch, which shows progress and calls `callback`."""
    with _epoch_display() as show:

        def on_epoch(report: EpochReport) -> None:
            show(report)
            if callback:
                callback(report)

        yield on_epoch


@contextmanager
def _epoch_display() -> Iterator[OnEpoch]:
    if not sys.stderr.isatty():
        yield _EpochLogger()
        return
    with _progress_bar("epoch") as bar:
        task = bar.add_task("starting", total=None)

        def update(report: EpochReport) -> None:
            # Resetting at the first report keeps resumed epochs out of the speed estimate.
            is_running = bar.tasks[0].total == report.epochs_total and not bar.finished
            move = bar.update if is_running else bar.reset
            move(task, total=report.epochs_total, completed=report.epochs_done)
            bar.update(task, description=_epoch_scores(report))

        yield update


@contextmanager
def trial_progress(total: int) -> Iterator["TrialProgress"]:
    """Shows the progress of a sweep that has `total` trials to train."""
    with _progress_bar("trial") as bar:
        bar.add_task("", total=total)
        yield TrialProgress(bar)


@contextmanager
def search_progress(optimizer: str, total: int) -> Iterator["SearchProgress"]:
    """Shows the progress of a search with a budget of `total` evaluations."""
    with _progress_bar(f"{optimizer}: evaluation") as bar:
        bar.add_task("", total=total)
        yield SearchProgress(bar, optimizer)


class _ManyRunsProgress:
    """Progress over many training runs. Several threads may report to it at once."""

    def __init__(self, bar: Progress) -> None:
        self.bar = bar
        self.task = bar.tasks[0]
        self.last_logged = time.monotonic()
        self.prefix = ""  # Shown before the current epoch.

    def epoch(self, report: EpochReport) -> None:
        """Reports an epoch of whichever run is training."""
        epochs = f"{report.epochs_done}/{report.epochs_total}"
        text = f"{self.prefix}epoch {epochs}  {_epoch_scores(report)}"
        self.bar.update(self.task.id, description=text)
        if time.monotonic() - self.last_logged > _MAX_SILENT_SECONDS:
            self._log(text)

    def _time_left(self, done_by_this_call: float) -> str:
        remaining = (self.task.total or 0) - self.task.completed
        return _time_left((self.task.elapsed or 0) * remaining / done_by_this_call)

    def _log(self, text: str) -> None:
        self.last_logged = time.monotonic()
        if self.bar.disable:
            say(text)


class TrialProgress(_ManyRunsProgress):
    def trial(self, name: str, error: str) -> None:
        """Reports that a trial has ended. `error` is empty if it succeeded."""
        self.bar.advance(self.task.id)
        done, status = self.task.completed, "failed" if error else "done"
        self._log(f"trial {done}/{self.task.total}  {name} {status}  {self._time_left(done)}")


class SearchProgress(_ManyRunsProgress):
    def __init__(self, bar: Progress, optimizer: str) -> None:
        super().__init__(bar)
        self.optimizer = optimizer
        self.resumed = 0  # Evaluations whose scores were read from an earlier call.

    def generation(self, done: int, trained: int, best: float) -> None:
        """Reports that a batch of candidates has been scored.

        Args:
            done: The evaluations so far.
            trained: How many candidates this call has had to train so far.
            best: The lowest cost so far.
        """
        self.prefix = f"best cost {best:.4f}  "
        if not trained:  # Stored scores arrive at once, and would spoil the speed estimate.
            self.resumed = done
            self.bar.reset(self.task.id, completed=done)
            return
        self.bar.update(self.task.id, completed=done, description=self.prefix)
        position = f"{self.optimizer}: evaluation {done}/{self.task.total}"
        self._log(f"{position}  {self.prefix}{self._time_left(done - self.resumed)}")


class _EpochLogger:
    """Logs a line per epoch. The time left is measured from the first, to exclude compilation."""

    def __init__(self) -> None:
        self.first_time = 0.0
        self.first_epoch = math.inf
        self.last_logged_epoch = 0

    def __call__(self, report: EpochReport) -> None:
        done, total, estimate = report.epochs_done, report.epochs_total, ""
        if done <= max(self.last_logged_epoch, self.first_epoch):  # A pass of training begins.
            self.first_time, self.first_epoch = time.monotonic(), done
        elif done < total and done - self.last_logged_epoch < total / _MAX_EPOCH_LINES:
            return
        else:
            epoch_seconds = (time.monotonic() - self.first_time) / (done - self.first_epoch)
            estimate = f"  {_time_left(epoch_seconds * (total - done))}"
        self.last_logged_epoch = done
        say(f"epoch {done}/{total}  {_epoch_scores(report)}{estimate}")


def _progress_bar(unit: str) -> Progress:
    columns = unit, MofNCompleteColumn(), BarColumn(), TimeRemainingColumn(), "left"
    return Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        speed_estimate_period=math.inf,
        disable=not sys.stderr.isatty(),
    )


def _time_left(seconds: float) -> str:
    return f"{timedelta(seconds=round(seconds))} left"


def _epoch_scores(report: EpochReport) -> str:
    accuracy = report.scores["validation_accuracy"]
    validation = "" if math.isnan(accuracy) else f"  validation {accuracy:.1%}"
    return f"loss {report.scores['train_loss']:.4f}{validation}"
