"""From a job to a run folder for its winner, with the search's record beside it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from jaxhar.core.errors import UserError
from jaxhar.core.files import lock_folder, write_json, write_text
from jaxhar.core.formats import FORMAT, read_versioned
from jaxhar.engine.runtime import device_name, start_jax
from jaxhar.experiments.folder import RunFolder
from jaxhar.experiments.library import Library
from jaxhar.experiments.members import roles
from jaxhar.experiments.run import make_run
from jaxhar.experiments.scoring import people_in
from jaxhar.experiments.searches.costs import Score, trial_member
from jaxhar.experiments.searches.course import Course, run_course
from jaxhar.experiments.searches.job import Job
from jaxhar.experiments.searches.space import describe
from jaxhar.experiments.searches.trials import trial_name
from jaxhar.experiments.training import complete, prepare_run
from jaxhar.report.figures import save_png, search_figure
from jaxhar.report.tables import csv_text

Record = dict[str, Any]  # The content of `search.json`.
_REMEDY = (
    "Choose another --workdir; a copy of the folder `trials` there keeps the points that are "
    "scored."
)


def search_and_train(job: Job, workdir: Path) -> tuple[Record, dict[str, Any]]:
    """The search's record and the winner's metrics, which are the one look at the test people."""
    start_jax()
    library, folder = Library(), RunFolder(workdir)
    identity = _identity(job, library)
    with lock_folder(workdir):
        _check(folder, job, identity)
        course = run_course(job, workdir / "trials", library)
        winner = prepare_run(job.winner(course.best.genes), folder, library)
        record = {"format": FORMAT, **identity, **_setting(course, library), **_outcome(course)}
        write_text(workdir / "trials.csv", _trials_csv(course, record["notes"]))
        _draw(course, record, workdir / "convergence.png")
        write_json(workdir / "search.json", record)
        return record, complete(winner)


def _identity(job: Job, library: Library) -> Record:
    space = [describe(gene) for gene in job.search.space]
    return {
        **vars(job.search),
        "space": space,
        "config_digest": trial_name(job.typical(library), library),
    }


def _check(folder: RunFolder, job: Job, identity: Mapping[str, Any]) -> None:
    """Until a winner has begun to train, a search may change and keeps the points it has scored."""
    if not folder.holds_work:
        folder.check_config(job.base)
        return
    path = folder.path / "search.json"
    held = read_versioned(path, remedy=_REMEDY) if path.exists() else {}
    if changed := [key for key, value in identity.items() if repr(held.get(key)) != repr(value)]:
        other = changed[0].removesuffix("_digest")
        what = f"a search with another {other}" if held else "no search"
        raise UserError(f"{folder.path} holds a run from {what}. {_REMEDY}")


def _setting(course: Course, library: Library) -> Record:
    config = course.job.trial(course.best.genes)
    material = library.material(config)
    members = map(trial_member, roles(make_run(config, RunFolder(Path()), material)))
    costed = [row for m in members for row in (m.validation if len(m.validation) else m.train)]
    return {
        "dataset": material.examples.dataset.name,
        "validation_subjects": people_in(material.examples.index.subject[costed]),
        "notes": [note for note in (*material.notes, config.note) if note],
        "device": device_name(),
    }


def _outcome(course: Course) -> Record:
    best, distinct = course.best, {trial.name: trial.score for trial in course.trials}.values()
    scores = {"cost": best.cost, "accuracy": best.score.accuracy, "fpr": best.score.fpr}
    return {
        "best": {"genes": best.genes, **scores},
        "history": [cost if cost < math.inf else None for cost in course.history.tolist()],
        "evaluations": len(course.trials),
        "distinct": len(distinct),
        "failed": sum(bool(score.error) for score in distinct),
        "seconds": sum(score.seconds for score in distinct),
    }


def _trials_csv(course: Course, notes: list[str]) -> str:
    def rows() -> Iterator[list]:
        first: dict[str, int] = {}
        for number, trial in enumerate(course.trials, start=1):
            iteration = 1 + (number - 1) // course.job.search.population
            repeats = first.setdefault(trial.name, number)
            facts = [*asdict(trial.score).values(), None if repeats == number else repeats]
            yield [number, iteration, *trial.genes.values(), *facts, "; ".join(notes)]

    scores = [field.name for field in fields(Score)]
    return csv_text(["trial", "iteration", *course.best.genes, *scores, "repeats", "notes"], rows())


def _draw(course: Course, record: Record, path: Path) -> None:
    figure = search_figure([trial.cost for trial in course.trials], course.job.search.population)
    title = f"{record['optimizer']} on {record['dataset']}"
    save_png(figure, path, title, [f"note: {note}" for note in record["notes"]])
