"""Random search, the baseline for the other optimizers: every point is uniform in the unit cube."""

from jax import Array

from jaxhar.optimizers.base import Ask, Optimizer, ask_all, uniforms


def start(points: Array, costs: Array) -> None:
    """Random search has no state."""


def draw(key: Array, population: int, dimensions: int) -> Array:
    return uniforms(key, points=(population, dimensions))["points"]


def propose(agents: None, draws: Array, progress: Array) -> tuple[None, Ask]:
    return agents, ask_all(draws)


def update(agents: None, asked: Ask, costs: Array) -> None:
    """The costs do not affect later points."""


RANDOM = Optimizer(start, draw, propose, update)
