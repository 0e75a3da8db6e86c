"""Minimises a cost that JAX can trace, with the whole run compiled as one program."""

from collections.abc import Callable

import jax
from jax import Array

from jaxhar.optimizers.base import Optimizer, State
from jaxhar.optimizers.catalog import find_optimizer


def minimise_traced(
    cost: Callable[[Array], Array],
    key: Array,
    dimensions: int,
    optimizer: str | Optimizer = "eaho",
    population: int = 10,
    iterations: int = 50,
) -> State:
    """Minimises `cost` over the unit cube. It works under `jit`, and under `vmap` over keys.

    Args:
        cost: Maps a point `[dimensions]` to a scalar. It is also computed for the invalid points
            of a batch, whose costs are then ignored and do not count towards the budget.
        key: A JAX random key.
        dimensions: The number of coordinates of a point.
        optimizer: "eaho", "aho", "geo", "gto", "hsoa", "random", or your own `Optimizer`.
        population: The number of agents, at least 2.
        iterations: The budget is `population * iterations` evaluations.

    Returns:
        The final state, whose `best` is the best point, `[dimensions]`, and `cost` its cost.
    """
    algorithm = find_optimizer(optimizer)

    def step(state: State) -> State:
        return algorithm.tell(state, jax.vmap(cost)(algorithm.ask(state).points))

    initial = algorithm.init(key, dimensions, population, iterations)
    return jax.lax.while_loop(lambda state: ~state.done, step, initial)
