"""Sizes and costs that the test files share, so that each step is compiled once."""

import numpy as np

from jaxhar.optimizers.minimise import minimise_batches

USUAL, TINY = (3, 6), (1, 2)  # Dimensions and population.
ITERATIONS = 60


def bowl(points):
    return ((points - 0.7) ** 2).sum(axis=-1)


def rough(points):
    """A cost with ties, values of both signs, and failures as NaN, -inf and inf."""
    failures = [points[:, 0] < 0.1, points[:, 0] < 0.15, points[:, -1] > 0.9]
    return np.select(failures, [np.nan, -np.inf, np.inf], (bowl(points) - 0.00213).round(4))


def recorded(name, cost, size=USUAL, seed=0):
    """Runs an optimizer. Returns the result and the batches that `cost` was given."""
    asks = []

    def costs(points):
        asks.append(points.copy())
        return cost(points)

    return minimise_batches(costs, size[0], name, size[1], ITERATIONS, seed), asks
