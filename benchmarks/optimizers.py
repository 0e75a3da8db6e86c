"""Compares each optimizer with random search, and the batched AHO with a sequential one.

All get the same number of evaluations. A seed sets the first batch and the position of the optimum,
in the same way for every optimizer. A cell shows the median best cost over the seeds and, in
brackets, on how many seeds the optimizer beat the table's last column.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from benchmarks.timing import markdown_table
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


# Standard test functions, for NumPy or JAX arrays. Each takes a point's offset from the optimum,
# in units of the function's usual range, and is 0 at the optimum.


def sphere(offset: Any) -> Any:
    return ((10.24 * offset) ** 2).sum()


def rosenbrock(offset: Any) -> Any:
    x = 4.096 * offset + 1
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def rastrigin(offset: Any) -> Any:
    xp, x = offset.__array_namespace__(), 10.24 * offset
    return (x**2 + 20 * xp.sin(xp.pi * x) ** 2).sum()


def ackley(offset: Any) -> Any:
    xp, x = offset.__array_namespace__(), 65.536 * offset
    bowl, ripples = -0.2 * xp.sqrt((x**2).mean()), xp.cos(2 * xp.pi * x).mean()
    return -20 * xp.expm1(bowl) - xp.e * xp.expm1(ripples - 1)


def step(offset: Any) -> Any:
    """A sphere on a grid of 45 steps, so that costs tie as they do with integer genes."""
    return ((45 * offset).round() ** 2).sum()


TEST_FUNCTIONS = sphere, rosenbrock, rastrigin, ackley, step


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--seeds", type=int, default=20)
    return flags


def main(argv: Sequence[str]) -> None:
    seeds = parser().parse_args(argv).seeds
    if seeds < 1:
        raise UserError(f"--seeds is {seeds}. Give at least 1.")
    with jax.enable_x64(True):
        costs = {name: [_batched(name, size, seeds) for size in SIZES] for name in OPTIMIZERS}
        sequential = [_sequential(size, seeds) for size in SIZES]
    rivals = {display_name(name): best for name, best in costs.items() if name != "random"}
    print(f"Median best cost of {seeds} seeds (seeds on which it beat the last column).")
    print("", _table(rivals, display_name("random"), costs["random"]), sep="\n")
    print("", _table({"batched AHO": costs["aho"]}, "sequential AHO", sequential), sep="\n")


def _optima(size: Size, seeds: int) -> np.ndarray:
    """Returns optima `[seeds, dimensions]`, away from the faces that clipped points land on."""
    return np.random.default_rng(0).uniform(0.1, 0.9, (seeds, size.dimensions))


def _batched(name: str, size: Size, seeds: int) -> np.ndarray:
    """Returns an optimizer's best costs, `[functions, seeds]`, from one compiled program."""

    def best(function: Array, seed: Array, optimum: Array) -> Array:
        def cost(point: Array) -> Array:
            return jax.lax.switch(function, TEST_FUNCTIONS, point - optimum)

        key = jax.random.key(seed)
        return minimise_traced(cost, key, size.dimensions, name, POPULATION, size.iterations).cost

    over_seeds = jax.jit(jax.vmap(best, in_axes=(None, 0, 0)))
    runs = np.arange(seeds), _optima(size, seeds)
    return np.array([over_seeds(np.array(index), *runs) for index in range(len(TEST_FUNCTIONS))])


def _sequential(size: Size, seeds: int) -> np.ndarray:
    """Returns sequential AHO's best costs, `[functions, seeds]`, from the same first batches."""
    aho, budget = OPTIMIZERS["aho"], POPULATION * size.iterations
    costs = np.empty((len(TEST_FUNCTIONS), seeds))
    for seed, optimum in enumerate(_optima(size, seeds)):
        state = aho.init(jax.random.key(seed), size.dimensions, POPULATION, size.iterations)
        for index, function in enumerate(TEST_FUNCTIONS):
            cost = functools.partial(_shifted, function, optimum)
            costs[index, seed] = sequential_aho(cost, np.array(aho.ask(state).points), budget, seed)
    return costs


def _shifted(function: Callable, optimum: np.ndarray, point: np.ndarray) -> float:
    return function(point - optimum)


def _table(rivals: dict[str, list[np.ndarray]], control: str, controls: list[np.ndarray]) -> str:
    rows = []
    for size_index, size in enumerate(SIZES):
        for index, function in enumerate(TEST_FUNCTIONS):
            base = controls[size_index][index]
            cells = [_cell(costs[size_index][index], base) for costs in rivals.values()]
            sizes = str(size.dimensions), f"{POPULATION * size.iterations:,}"
            rows.append([function.__name__, *sizes, *cells, _median(base)])
    return markdown_table(["function", "dimensions", "evaluations", *rivals, control], rows)


def _cell(costs: np.ndarray, control: np.ndarray) -> str:
    return f"{_median(costs)} ({np.sum(costs < control)})"


def _median(costs: np.ndarray) -> str:
    return f"{float(f'{np.median(costs):.3g}'):g}"


if __name__ == "__main__":
    run(main)
