"""Rounds a candidate's widths up, so that many candidates share one compiled program."""

import math
from dataclasses import replace
from pathlib import Path

from jaxhar.core.errors import UserError
from jaxhar.experiments.config import Config
from jaxhar.experiments.estimate import training_operations
from jaxhar.experiments.folder import RunFolder
from jaxhar.experiments.library import Library
from jaxhar.experiments.material import Material
from jaxhar.experiments.run import Run, make_run
from jaxhar.experiments.searches.job import Job
from jaxhar.experiments.searches.space import Search, extremes
from jaxhar.models.registry import width_settings

WIDEST = 2**20  # A step that takes every width to the top of its range.
_STEPS = [*(2**power for power in range(4, 12)), WIDEST]
# What a core computes while it compiles a bucket. It is not measured on the spot, so that a
# resumed search has the same buckets, and with them the same rounding.
_COMPILING_OPERATIONS = 6e11


def bucketed_run(config: Config, material: Material, search: Search, step: int) -> Run:
    """The candidate as a masked member of a model whose widths are multiples of `step`."""
    exact = make_run(config, RunFolder(Path()), material)
    widths = {
        name: min(most, -(-config.model[name] // step) * step)
        for name, most in _searched_widths(config, search).items()
    }
    wide = make_run(replace(config, model={**config.model, **widths}), exact.folder, material)
    return replace(wide, config=exact.config, hyper=exact.hyper)


def cheapest_step(job: Job, library: Library) -> int:
    """For candidates that take turns: fine steps cost compilations, and coarse ones padding."""
    try:
        middle = job.typical_run(library)
        work = job.search.evaluations * training_operations([middle])
    except UserError:  # Its neighbours may yet do.
        return _STEPS[1]
    limits = _searched_widths(middle.config, job.search).values()

    def operations(step: int) -> float:
        buckets = min(job.search.evaluations, math.prod(-(-most // step) for most in limits))
        padded = math.prod(1 + min(1, step / most) for most in limits)
        return buckets * _COMPILING_OPERATIONS + work * padded

    return min(_STEPS, key=operations)


def _searched_widths(config: Config, search: Search) -> dict[str, int]:
    """The top of each one's range."""
    values = {gene.key: extremes(gene) for gene in search.space}
    names = [name for name in width_settings(config.model["name"]) if f"model.{name}" in values]
    return {name: max(map(int, values[f"model.{name}"])) for name in names}
