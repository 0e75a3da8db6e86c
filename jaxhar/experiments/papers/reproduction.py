"""Runs a paper's searches and cells, and writes its tables and figures."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxhar.core.cli import Shard, lock_trials
from jaxhar.experiments.dry_run import dry_run
from jaxhar.experiments.papers.outputs import outputs, write_outputs
from jaxhar.experiments.papers.planning import Entry, plan
from jaxhar.experiments.papers.readings import TIMES, Reader
from jaxhar.experiments.papers.request import Request
from jaxhar.experiments.papers.sheets import Reading
from jaxhar.experiments.papers.statements import Statements
from jaxhar.experiments.searches.search import estimate_searches, run_search
from jaxhar.experiments.trials import Trial, failures, group_trials, train_trials
from jaxhar.report.tables import Table


@dataclass(frozen=True)
class Reproduction:
    tables: Sequence[Table]
    trained: int  # Cells and searches' candidates.
    failed: Sequence[Trial]


def preview(request: Request, workdir: Path) -> str:
    """The cells and a rough time. It trains and writes nothing."""
    planned, labels = plan(request), dict[Trial, str]()
    for entry in (own for own in planned.entries(workdir) if own.dataset not in planned.absent):
        parts = entry.dataset, entry.figure.model, entry.figure.setting, entry.protocol
        labels.setdefault(entry.cell, " ".join(filter(None, parts)))
    lines = [dry_run(labels)]
    if jobs := list(planned.jobs().values()):
        lines.append(f"Before them, {estimate_searches(jobs, planned.library)}.")
        lines.append("Above, the config's own genes stand in for all the searches' winners.")
    return "\n".join([*lines, *(f"{n} is not run: {why}" for n, why in planned.absent.items())])


def reproduce(request: Request, workdir: Path) -> Reproduction:
    planned = plan(request)
    jobs, library, absent = planned.jobs(), planned.library, planned.absent
    with lock_trials(workdir):
        courses = {line: run_search(job, workdir / "trials", library) for line, job in jobs.items()}
        entries = planned.entries(workdir, lambda at: courses[at].best.genes if at in jobs else {})
        present = [entry for entry in entries if entry.dataset not in absent]
        trained = _train(present) + sum(course.trained for course in courses.values())
        statements = Statements(request, Reader(request.paper, request.seeds), absent, jobs)
        made = list(outputs(statements, _readings(statements.reader, entries, absent), courses))
        write_outputs(request, made, workdir)
    failed = list(dict.fromkeys(entry.cell for entry in present if entry.cell.error))
    return Reproduction([output.table for output in made], trained, failed)


def reproduce_share(request: Request, workdir: Path, shard: Shard) -> tuple[int, list[str]]:
    """Runs one shard's searches and cells. Returns how much was left to train, and what has failed.

    The searches' winners wait for the last call, since two searches may choose the same cell.
    """
    planned = plan(request)
    jobs, library = planned.jobs(), planned.library
    with lock_trials(workdir, shard):
        courses = [run_search(jobs[at], workdir / "trials", library) for at in shard.share(jobs)]
        entries = [
            entry
            for entry, (_, line) in zip(planned.entries(workdir), planned.places, strict=True)
            if line not in jobs and line.dataset not in planned.absent
        ]
        cells = shard.share(entry.cell for entry in entries)
        trained = _train([entry for entry in entries if entry.cell in cells])
    return trained + sum(course.trained for course in courses), failures(cells)


def _train(entries: Sequence[Entry]) -> int:
    """Cells whose times a table shows have the machine to themselves."""
    timed = {entry.cell for entry in entries if entry.figure.metric in TIMES}
    groups = group_trials(entry.cell for entry in entries)
    train_trials([group for group in groups if timed.intersection(group)], side_by_side=False)
    train_trials([group for group in groups if not timed.intersection(group)])
    return sum(map(len, groups))


def _readings(reader: Reader, entries: Sequence[Entry], absent: Collection[str]) -> list[Reading]:
    seeds = defaultdict(list)
    for entry in entries:
        seeds[entry.figure, entry.dataset, entry.protocol].append(entry)
    return [_read(reader, own, own[0].dataset in absent) for own in seeds.values()]


def _read(reader: Reader, entries: Sequence[Entry], absent: bool) -> Reading:
    """A figure is left out if any of its seeds' cells has failed."""
    if failed := [entry for entry in entries if entry.cell.error]:
        return Reading([*failed, *entries], [], "not run" if absent else "failed", "")
    values = [value for entry in entries for value in reader.values(entry)]
    unit = reader.metrics(entries[0].cell)["split_by"] if values else ""
    return Reading(entries, values, "" if values else "none", unit)
