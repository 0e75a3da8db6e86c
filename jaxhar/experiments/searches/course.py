"""Runs an optimizer over a job's trials. It is deterministic, so a second run is a replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.engine.runtime import start_jax
from jaxhar.experiments.library import Library
from jaxhar.experiments.searches.job import Job
from jaxhar.experiments.searches.trials import Trial, Trials
from jaxhar.optimizers.minimise import minimise_batches
from jaxhar.report.progress import search_progress

_PATIENCE = 50  # Evaluations, if all fail.


@dataclass(frozen=True)
class Course:
    """How a search went."""

    job: Job
    trials: Sequence[Trial]  # Every evaluation, in order.
    trained: int  # Of them, by this call.

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.cost)

    @property
    def history(self) -> np.ndarray:
        """The best cost after each iteration."""
        population = self.job.search.population
        so_far = np.minimum.accumulate([trial.cost for trial in self.trials])
        return so_far[population - 1 :: population]


def run_course(job: Job, folder: Path, library: Library) -> Course:
    """`folder` keeps the scores. Searches that share one share the points that they both try."""
    start_jax()
    job.typical(library)  # Bad data ends it here.
    search, done = job.search, list[Trial]()
    with search_progress(search.optimizer, search.evaluations) as progress:
        trials = Trials(job, folder, library, progress.epoch)

        def costs(points: np.ndarray) -> np.ndarray:
            done.extend(trials.score([search.decode(point) for point in points]))
            progress.generation(len(done), trials.trained, min(trial.cost for trial in done))
            if len(done) >= min(_PATIENCE, search.evaluations) and all(t.score.error for t in done):
                raise UserError(f"Every candidate failed. The first: {done[0].score.error}")
            return np.array([trial.cost for trial in done[-len(points) :]])

        sizes = search.population, search.iterations
        minimise_batches(costs, len(search.space), search.optimizer, *sizes, job.base.seed)
    return Course(job, done, trials.trained)
