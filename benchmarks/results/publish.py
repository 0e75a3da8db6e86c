"""Runs the jobs behind `results/`, copies their tables there, and writes its front page."""

import csv
import json
import re
import resource
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from benchmarks.results import plan
from jaxhar.core.files import atomic, json_with_keys, refuse_overwrite, write_json, write_text
from jaxhar.core.formats import StoredRun
from jaxhar.experiments.papers.run import is_reproduce_output

_SPECTROGRAMS = "spectrograms_"  # These figures show the data itself, which we may not share.
_FRONT_PAGE_START = "# Results\n\nTest accuracy in percent."
_REMEDY = "choose another --output"


def run_job(job: plan.Job, folder: Path, data: Path) -> None:
    """Runs a job in `folder`, from the folder `data`, and records its processor time.

    The time adds up over interruptions. It stops growing once the job has ended, since a later
    call only writes the job's tables again.
    """
    record_file = folder.with_suffix(".json")
    refuse_overwrite(record_file, json_with_keys("seconds", "ended"), "choose another --workdir")
    record = _read_record(folder)
    module, *flags = shlex.split(job.command)
    command = [sys.executable, "-m", f"jaxhar.{module}", *flags, "--workdir", str(folder)]
    before, ended = _children_cpu_seconds(), False
    try:
        subprocess.run(command, cwd=data, check=True)
        ended = True
    finally:
        if not record["ended"]:
            seconds = record["seconds"] + _children_cpu_seconds() - before
            write_json(record_file, {"seconds": seconds, "ended": ended})


def has_ended(folder: Path) -> bool:
    return _read_record(folder)["ended"]


def core_minutes(folder: Path) -> float:
    return _read_record(folder)["seconds"] / 60


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder.with_suffix(".json")
    return json.loads(path.read_bytes()) if path.exists() else {"seconds": 0, "ended": False}


def _children_cpu_seconds() -> float:
    """Processor time depends far less than elapsed time on what else the machine is doing."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def check_tables_folder(target: Path) -> None:
    """Raises UserError if `publish` would remove a user's file, as it replaces all of `target`."""
    refuse_overwrite(target, Path.is_dir, _REMEDY)
    for path in target.rglob("*"):
        if not path.is_dir():
            refuse_overwrite(path, _is_published_file, _REMEDY)


def _is_published_file(path: Path) -> bool:
    copied = path.name == "README.md" or path.suffix in (".csv", ".png")
    return copied and is_reproduce_output(path)


def publish(folder: Path, target: Path) -> None:
    """Copies a reproduction's page, CSV files and figures, except figures that show the data."""
    check_tables_folder(target)
    page = (folder / "README.md").read_text(encoding="utf-8")
    with atomic(target) as draft:
        private = shutil.ignore_patterns(f"{_SPECTROGRAMS}*")
        shutil.copytree(folder / "figures", draft / "figures", ignore=private)
        write_text(draft / "README.md", re.sub(rf"\n!.*figures/{_SPECTROGRAMS}.*\n", "", page))
        for path in folder.glob("*.csv"):
            shutil.copy(path, draft)


@dataclass(frozen=True)
class FinishedJobs:
    """What the front page's template can look up. Scores are accuracies in percent."""

    workdir: Path

    def table_score(self, job: str, table: str, model: str, source: str, setting: str = "") -> str:
        """Returns a score from a table of a `reproduce` job."""
        row = self._row(job, table, model, source, setting)
        return _with_std(float(row["value"]), float(row["std"]) if row["std"] else None)

    def run_score(self, job: str) -> str:
        """Returns the score of a `train` or `search` job."""
        test = StoredRun(self.workdir / job).metrics()["test"]
        std = test.get("accuracy_std")
        return _with_std(100 * test["accuracy"], std and 100 * std)

    def rival_score(self, run: str, job: str, table: str, model: str, setting: str = "") -> str:
        """Returns a run's score, after checking that it has the test set of that table's row."""
        runs = StoredRun(self.workdir / run), self.trial(job, table, model, "ours, unseen", setting)
        if len({(r.identity()["test_digest"], r.metrics()["dataset"]) for r in runs}) > 1:
            raise ValueError(f"{run} and {job} are tested on different windows.")
        return self.run_score(run)

    def trial(self, job: str, table: str, model: str, source: str, setting: str = "") -> StoredRun:
        """Returns the run behind a table's score."""
        name = self._row(job, table, model, source, setting)["cell"].split()[0]
        return StoredRun(self.workdir / job / "cells" / name)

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


def _with_std(mean: float, std: float | None) -> str:
    return f"{mean:.1f}" + ("" if std is None else f" ± {std:.1f}")


def check_front_page(target: Path) -> None:
    """Raises UserError if `write_front_page` would replace a user's file."""

    def is_front_page(path: Path) -> bool:
        return path.read_text(encoding="utf-8").startswith(_FRONT_PAGE_START)

    refuse_overwrite(target, is_front_page, _REMEDY)


def write_front_page(workdir: Path, target: Path) -> None:
    """Fills `page.md.jinja`. Every score on the page is read from a finished job's folder."""
    check_front_page(target)
    text = Path(__file__).with_name("page.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(
        text, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    write_text(target, template.render(done=FinishedJobs(workdir), plan=plan))
