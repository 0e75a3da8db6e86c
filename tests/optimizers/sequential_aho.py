"""The archerfish optimizer as first described, one agent at a time, in plain NumPy.

The tests and `benchmarks.optimizers` compare the batched version with it.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

Cost = Callable[[np.ndarray], float]


def sequential_aho(cost: Cost, first: np.ndarray, budget: int, seed: int) -> float:
    """Returns the best cost of `budget` evaluations, from agents `[population, dimensions]`."""
    return min(islice(_costs(cost, first.astype(float), np.random.default_rng(seed)), budget))


def _costs(cost: Cost, x: np.ndarray, rng: np.random.Generator) -> Iterator[float]:
    """Yields every cost in the order of evaluation, and never stops."""
    costs, unbeaten = [cost(point) for point in x], [0] * len(x)
    yield from costs
    while True:
        for hunter in range(len(x)):
            prey, shot = _prey(x[hunter], rng)
            yield (prey_cost := cost(prey))
            for i in range(len(x)) if shot else [hunter]:
                unbeaten[i] += 1
                if prey_cost < costs[i]:
                    step = np.exp(-np.sum((prey - x[i]) ** 2)) * (prey - x[i])
                elif unbeaten[i] >= x.size:
                    g, h = rng.normal(size=(2, x.shape[1]))
                    step = rng.random() * 0.6965745 * g / np.abs(h) ** (1 / 1.5)
                else:
                    continue
                x[i] = np.clip(x[i] + step, 0, 1)
                costs[i], unbeaten[i] = cost(x[i]), 0
                yield costs[i]


def _prey(point: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    angle, coordinates = rng.uniform(-np.pi, np.pi), rng.permutation(len(point))
    shot = not np.pi / 12 <= abs(angle) <= np.pi - np.pi / 12
    prey = point + rng.uniform(-0.1, 0.1, len(point))
    prey[coordinates[0]] += 0.01 * np.sin(2 * angle)
    prey[coordinates[-1]] += 0 if shot else 0.01 * np.sin(angle) ** 2
    return np.clip(prey, 0, 1), shot
