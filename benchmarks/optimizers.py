"""Every optimizer beside random search, and the batched AHO beside a sequential one.

All get the same evaluations. A seed sets the first batch and moves the optimum, alike for all.
A cell is the median best cost over the seeds, and in brackets the seeds on which it beat the
table's control.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from benchmarks.jobs import markdown
from benchmarks.landscapes import LANDSCAPES
from jaxhar.core.cli import run
from jaxhar.core.errors import UserError
from jaxhar.optimizers.catalog import OPTIMIZERS, display_name
from jaxhar.optimizers.traced import minimise_traced
from tests.optimizers.sequential_aho import sequential_aho

POPULATION = 10


class Size(NamedTuple):
    dimensions: int
    iterations: int


SIZES = Size(4, 50), Size(10, 50), Size(30, 500)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--seeds", type=int, default=20)
    return flags


def main(argv: Sequence[str]) -> None:
    seeds = parser().parse_args(argv).seeds
    if seeds < 1:
        raise UserError(f"--seeds: got {seeds}. Give at least 1.")
    with jax.enable_x64(True):
        costs = {name: [_batched(name, size, seeds) for size in SIZES] for name in OPTIMIZERS}
        sequential = [_sequential(size, seeds) for size in SIZES]
    rivals = {display_name(name): own for name, own in costs.items() if name != "random"}
    print(f"Median best cost of {seeds} seeds (seeds on which it beat the last column).")
    print("", _table(rivals, display_name("random"), costs["random"]), sep="\n")
    print("", _table({"batched AHO": costs["aho"]}, "sequential AHO", sequential), sep="\n")


def _optima(size: Size, seeds: int) -> np.ndarray:
    """`[seeds, dimensions]`, away from the faces, which clipping would find."""
    return np.random.default_rng(0).uniform(0.1, 0.9, (seeds, size.dimensions))


def _batched(name: str, size: Size, seeds: int) -> np.ndarray:
    """Best costs, `[landscapes, seeds]`, from one compiled program."""

    def best(landscape: Array, seed: Array, optimum: Array) -> Array:
        def cost(point: Array) -> Array:
            return jax.lax.switch(landscape, LANDSCAPES, point - optimum)

        key = jax.random.key(seed)
        return minimise_traced(cost, key, size.dimensions, name, POPULATION, size.iterations).cost

    over_seeds = jax.jit(jax.vmap(best, in_axes=(None, 0, 0)))
    runs = np.arange(seeds), _optima(size, seeds)
    return np.array([over_seeds(np.array(which), *runs) for which in range(len(LANDSCAPES))])


def _sequential(size: Size, seeds: int) -> np.ndarray:
    """Best costs, `[landscapes, seeds]`, from the same first batches."""
    aho, budget = OPTIMIZERS["aho"], POPULATION * size.iterations
    costs = np.empty((len(LANDSCAPES), seeds))
    for seed, optimum in enumerate(_optima(size, seeds)):
        state = aho.init(jax.random.key(seed), size.dimensions, POPULATION, size.iterations)
        for which, landscape in enumerate(LANDSCAPES):
            cost = functools.partial(_shifted, landscape, optimum)
            costs[which, seed] = sequential_aho(cost, np.array(aho.ask(state).points), budget, seed)
    return costs


def _shifted(landscape: Callable, optimum: np.ndarray, point: np.ndarray) -> float:
    return landscape(point - optimum)


def _table(rivals: dict[str, list[np.ndarray]], control: str, controls: list[np.ndarray]) -> str:
    rows = []
    for place, size in enumerate(SIZES):
        for which, landscape in enumerate(LANDSCAPES):
            base = controls[place][which]
            cells = [_cell(costs[place][which], base) for costs in rivals.values()]
            sizes = str(size.dimensions), f"{POPULATION * size.iterations:,}"
            rows.append([landscape.__name__, *sizes, *cells, _median(base)])
    return markdown(["function", "dimensions", "evaluations", *rivals, control], rows)


def _cell(costs: np.ndarray, control: np.ndarray) -> str:
    return f"{_median(costs)} ({np.sum(costs < control)})"


def _median(costs: np.ndarray) -> str:
    return f"{float(f'{np.median(costs):.3g}'):g}"


if __name__ == "__main__":
    run(main)
