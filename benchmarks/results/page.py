"""Writes `results/README.md`. Every score on it is read from a finished job's folder."""

import csv
from dataclasses import dataclass
from pathlib import Path

import jinja2

from benchmarks.results import plan
from benchmarks.results.work import core_minutes
from jaxhar.core.files import write_text
from jaxhar.experiments.run_folder import RunFolder


@dataclass(frozen=True)
class Finished:
    """What the page's template may ask. Scores are accuracies in percent."""

    workdir: Path

    def figure(self, job: str, table: str, model: str, source: str, setting: str = "") -> str:
        row = self._row(job, table, model, source, setting)
        return _with_spread(float(row["value"]), float(row["std"]) if row["std"] else None)

    def run(self, job: str) -> str:
        test = RunFolder(self.workdir / job).metrics()["test"]
        spread = test.get("accuracy_std")
        return _with_spread(100 * test["accuracy"], spread and 100 * spread)

    def rival(self, run: str, job: str, table: str, model: str, setting: str = "") -> str:
        """A run's score, if it met the very test windows of that figure on unseen people."""
        cell = self.cell(job, table, model, "ours, unseen", setting)
        folders = RunFolder(self.workdir / run), cell
        if len({(own.identity()["test_digest"], own.metrics()["dataset"]) for own in folders}) > 1:
            raise ValueError(f"{run} and {job} are tested on different windows.")
        return self.run(run)

    def cell(self, job: str, table: str, model: str, source: str, setting: str = "") -> RunFolder:
        name = self._row(job, table, model, source, setting)["cell"].split()[0]
        return RunFolder(self.workdir / job / "cells" / name)

    def minutes(self, job: str) -> str:
        minutes = core_minutes(self.workdir / job)
        return f"{minutes:.0f}" if minutes >= 10 else f"{minutes:.1f}"

    def hours(self) -> str:
        return f"{sum(core_minutes(self.workdir / job) for job in plan.JOBS) / 60:.1f}"

    def _row(self, job: str, table: str, model: str, source: str, setting: str) -> dict[str, str]:
        with (self.workdir / job / f"{table}.csv").open(encoding="utf-8") as file:
            (row,) = (
                row
                for row in csv.DictReader(file)
                if (row["model"], row["setting"], row["metric"]) == (model, setting, "accuracy")
                and row["source"].startswith(source)
            )
        return row


def _with_spread(mean: float, deviation: float | None) -> str:
    return f"{mean:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


def write_page(workdir: Path, target: Path) -> None:
    text = Path(__file__).with_name("page.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(
        text, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    write_text(target, template.render(done=Finished(workdir), plan=plan))
