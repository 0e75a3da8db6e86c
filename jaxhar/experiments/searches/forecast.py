"""A rough time for searches, from a candidate in the middle of each space."""

from collections.abc import Sequence
from datetime import timedelta

from jaxhar.engine.runtime import device_name, start_jax
from jaxhar.experiments.estimate import training_seconds
from jaxhar.experiments.library import Library
from jaxhar.experiments.searches.job import Job

_OVERHEAD = 0.08  # Seconds a trial beside its products, measured on two CPU cores.


def forecast(jobs: Sequence[Job], library: Library) -> str:
    start_jax()
    each = [_OVERHEAD + training_seconds([job.typical_run(library)]) for job in jobs]
    seconds = sum(job.search.evaluations * own for job, own in zip(jobs, each, strict=True))
    count = "The search has" if len(jobs) == 1 else f"{len(jobs)} searches have"
    return (
        f"{count} {sum(job.search.evaluations for job in jobs):,} evaluations: about "
        f"{timedelta(seconds=round(seconds))} on {device_name()}, roughly, if none is scored yet"
    )
