"""A rough time for populations that are yet to train, from their operations and this device."""

import functools
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

import jax
import jax.numpy as jnp

from jaxhar.engine.data import as_batch
from jaxhar.engine.memory import state_shapes
from jaxhar.engine.runtime import device_name
from jaxhar.experiments.cells import Cell, populations
from jaxhar.experiments.members import first_member, refits, roles
from jaxhar.experiments.operations import product_operations
from jaxhar.experiments.run import Run
from jaxhar.models.stages import Gradient
from jaxhar.report.tables import Table, plain_text

# Measured on two CPU cores: the share of a large product's speed that training reaches, and
# the seconds that it takes to compile a population and to write a run folder.
_EFFICIENCY = 0.45
_COMPILING = 7.0
_WRITING = 1.0


def dry_run(labels: Mapping[Cell, str]) -> str:
    """Lists the cells, each with its state or its share of the estimated time."""
    groups = populations(labels)
    seconds = estimate_seconds(groups)
    left = {cell: own / len(g) for g, own in zip(groups, seconds, strict=True) for cell in g}
    rows = [
        [
            label,
            cell.folder.path.name,
            cell.error or (f"about {left[cell]:,.0f} s" if cell in left else "finished"),
        ]
        for cell, label in labels.items()
    ]
    total = (
        f"{len(left)} of {len(labels)} cells to train, in {len(groups)} populations: "
        f"about {timedelta(seconds=round(sum(seconds)))} on {device_name()}, roughly"
    )
    return plain_text(Table("", ["settings", "cell", "state"], rows, [total], text_columns=3))


def estimate_seconds(groups: Sequence[Sequence[Cell]]) -> list[float]:
    """One figure a population."""
    runs = [[cell.run for cell in group if cell.run] for group in groups]
    return [_COMPILING + _WRITING * len(own) + training_seconds(own) for own in runs]


def training_seconds(runs: Sequence[Run]) -> float:
    """For runs of one shape, once compiled."""
    return training_operations(runs) / (_EFFICIENCY * _product_speed() * jax.local_device_count())


def training_operations(runs: Sequence[Run]) -> float:
    """A gradient step costs three passes of the network; any other stage, one."""
    total, passes = 0.0, _pass_operations(runs[0])
    for role in (role for run in runs for role in roles(run)):
        member = first_member(role)
        for stage, operations in zip(role.run.recipe, passes, strict=True):
            epochs = member.settings(stage.name)["epochs"] if isinstance(stage, Gradient) else 0
            examples = max(
                epochs * (3 * len(member.train) + len(member.validation)), len(member.train)
            )
            total += operations * examples * (1 + refits(role))
    return total


def _pass_operations(run: Run) -> list[int]:
    """For one example through each stage."""
    batch, counts = as_batch(run.material.examples.windows(run.material.splits[0].train[:1])), []
    for stage in run.recipe:
        state = state_shapes(stage, batch, first_member(roles(run)[0]))
        traced, added = jax.make_jaxpr(stage.apply, return_shape=True)(state, batch)
        counts.append(product_operations(traced.jaxpr))
        batch = batch.add(added)
    return counts


@functools.cache
def _product_speed() -> float:
    """Operations a second."""
    square, times = jnp.ones((1024, 1024)), []
    for _ in range(4):
        began = time.perf_counter()
        (square @ square).block_until_ready()
        times.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(times)
