"""Minimises a plain Python function, which JAX never traces.

The optimizer's steps run on the CPU in double precision, so that it can rank any two costs that
Python can. The function itself runs under the caller's JAX settings, on any device.
"""

import functools
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxhar.core.errors import UserError
from jaxhar.optimizers.base import Optimizer, State, check_integer, check_sizes, failures_to_inf
from jaxhar.optimizers.catalog import find_optimizer

_MAX_SEED = 2**32 - 1
# A step takes microseconds even without XLA's optimisations, which would only slow compiling.
_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@dataclass(frozen=True)
class Result:
    """The outcome of a run.

    Attributes:
        best: `[dimensions]`, the first point that reached the lowest cost. NaN if none was finite.
        cost: The cost of `best`, or inf if none was finite.
        history: `[iterations]`, the best cost so far after every `population` evaluations.
        points: `[evaluations, dimensions]`, every point in the order of evaluation.
        costs: `[evaluations]`, their costs as the function returned them.
    """

    best: np.ndarray
    cost: np.float64
    history: np.ndarray
    points: np.ndarray
    costs: np.ndarray


def minimise(
    function: Callable[[np.ndarray], Any],
    bounds: ArrayLike,
    optimizer: str | Optimizer = "eaho",
    population: int = 10,
    iterations: int = 50,
    seed: int = 0,
) -> Result:
    """Minimises a function of one vector within bounds.

    Args:
        function: Maps a point `[dimensions]` to a number. NaN, inf or -inf marks a failed point,
            and an exception ends the run. The same point may come up more than once.
        bounds: A finite `(low, high)` pair for each dimension. Equal ends fix that coordinate.
        optimizer: "eaho", "aho", "geo", "gto", "hsoa", "random", or your own `Optimizer`.
        population: The number of agents, at least 2.
        iterations: `function` is called exactly `population * iterations` times.
        seed: The same seed and costs give the same points.

    Returns:
        The best point and every evaluation, in the units of `bounds`.

    Raises:
        UserError: If an argument is invalid, or `function` does not return one real number.
    """
    _check_callable("function", function)
    low, high = _parse_bounds(bounds)

    def to_bounds(points: np.ndarray) -> np.ndarray:
        return np.clip(low + points * (high - low), low, high)

    def costs(points: np.ndarray) -> np.ndarray:
        return np.concatenate([_parse_costs("function", function(x), 1) for x in to_bounds(points)])

    result = minimise_batches(costs, len(low), optimizer, population, iterations, seed)
    return replace(result, best=to_bounds(result.best), points=to_bounds(result.points))


def minimise_batches(
    costs: Callable[[np.ndarray], ArrayLike],
    dimensions: int,
    optimizer: str | Optimizer = "eaho",
    population: int = 10,
    iterations: int = 50,
    seed: int = 0,
) -> Result:
    """Minimises over the unit cube, with a function that scores several points at once.

    Args:
        costs: Maps points `[n, dimensions]` to their costs `[n]`, where `1 <= n <= population`.
            NaN, inf or -inf marks a failed point.
        dimensions: The number of coordinates of a point.
        optimizer: "eaho", "aho", "geo", "gto", "hsoa", "random", or your own `Optimizer`.
        population: The number of agents, at least 2.
        iterations: Exactly `population * iterations` points are evaluated in all.
        seed: The same seed and costs give the same points.

    Returns:
        The best point and every evaluation.

    Raises:
        UserError: If an argument is invalid, or `costs` does not return one real number per point.
    """
    _check_callable("costs", costs)
    check_sizes(dimensions, population, iterations)
    _check_seed(seed)
    algorithm = find_optimizer(optimizer)
    with _cpu_float64():
        state = _init(algorithm, np.uint32(seed), dimensions, population, iterations)
    all_points: list[np.ndarray] = []
    all_costs: list[np.ndarray] = []
    while True:
        points, valid = (np.asarray(array) for array in algorithm.ask(state))
        if not valid.any():
            return _result(np.concatenate(all_points), np.concatenate(all_costs), population)
        batch_costs = np.full(population, np.inf)
        batch_costs[valid] = _parse_costs("costs", costs(points[valid]), valid.sum())
        all_points.append(points[valid])
        all_costs.append(batch_costs[valid])
        with _cpu_float64():
            state = _tell(algorithm, state, batch_costs)


@contextmanager
def _cpu_float64() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


@functools.partial(_jit, static_argnums=(0, 2, 3, 4))
def _init(algorithm: Optimizer, seed: Any, *sizes: int) -> State:
    return algorithm.init(jax.random.key(seed), *sizes)


_tell = _jit(Optimizer.tell, static_argnums=0)


def _result(points: np.ndarray, costs: np.ndarray, population: int) -> Result:
    comparable = failures_to_inf(costs)
    history = np.minimum.accumulate(comparable.reshape(-1, population).min(axis=1))
    best = np.where(history[-1] < np.inf, points[comparable.argmin()], np.nan)
    return Result(best, history[-1], history, points, costs)


def _check_seed(seed: int) -> None:
    check_integer("seed", seed, minimum=0)
    if seed > _MAX_SEED:
        raise UserError(f"seed is {seed}, which is too large. Give at most {_MAX_SEED}.")


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise UserError(f"{name} is {reprlib.repr(function)}. Give a function.")


def _parse_bounds(bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lower and the upper bounds, each `[dimensions]`."""
    pairs = _to_floats(bounds)
    if pairs is None or pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise UserError(
            f"bounds is {reprlib.repr(bounds)}. Give a (low, high) pair of numbers for each "
            "dimension, such as [(-5, 5), (0, 1)]."
        )
    for i, (low, high) in enumerate(pairs.tolist()):
        if not np.isfinite(high - low):
            raise UserError(f"bounds[{i}] is ({low}, {high}). Give a range of finite width.")
        if low > high:
            raise UserError(f"bounds[{i}] is ({low}, {high}). Put the lower bound first.")
    return pairs[:, 0], pairs[:, 1]


def _parse_costs(name: str, returned: Any, count: int) -> np.ndarray:
    """Converts what the argument `name` returned for `count` points to floats `[count]`."""
    costs = _to_floats(returned)
    if costs is None or costs.size != count:
        points = "one point" if count == 1 else f"{count} points"
        raise UserError(
            f"{name} returned {reprlib.repr(returned)} for {points}. "
            "Return one real number for each point, or NaN if its evaluation failed."
        )
    return costs.reshape(count)


def _to_floats(values: Any) -> np.ndarray | None:
    """Copies real numbers as floats. A plain cast would also accept None and numeric text."""
    try:
        return np.asarray(values).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        return None
