"""GEO, the golden eagle optimizer (Mohammadi-Balani et al. 2021).

Each eagle `x` remembers the best point that it has visited. In every step a random permutation
assigns it one eagle's memory to circle:

    A = that memory - x,    C = a random direction perpendicular to A
    x <- x + r1 pa A + r2 pc |A| C / |C|,    r1, r2 ~ U(0, 1)

As the budget is spent, the attack weight `pa` rises from 0.5 to 2 and the cruise weight `pc` falls
from 1 to 0.5. In one dimension no direction is perpendicular, so there is no cruise term. A move
is kept even if its cost is worse.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhar.optimizers.base import Ask, Optimizer, ask_all, to_normal, tree_where, uniforms

# At the start and at the end of the budget.
ATTACK = 0.5, 2.0  # pa
CRUISE = 1.0, 0.5  # pc


class Flock(NamedTuple):
    points: Array  # [population, dimensions]
    memories: Array  # [population, dimensions], the best point that each eagle has visited.
    memory_costs: Array  # [population]


class Draws(NamedTuple):
    prey: Array  # [population], a permutation that says whose memory each eagle circles.
    r1: Array  # [population, 1]
    r2: Array  # [population, 1]
    direction: Array  # [population, dimensions], from N(0, 1).


def start(points: Array, costs: Array) -> Flock:
    return Flock(points, points, costs)


def draw(key: Array, population: int, dimensions: int) -> Draws:
    column, matrix = (population, 1), (population, dimensions)
    raw = uniforms(key, prey=(population,), r1=column, r2=column, direction=matrix)
    return Draws(jnp.argsort(raw["prey"]), raw["r1"], raw["r2"], to_normal(raw["direction"]))


def propose(flock: Flock, draws: Draws, progress: Array) -> tuple[Flock, Ask]:
    pa, pc = (first + progress * (last - first) for first, last in (ATTACK, CRUISE))
    attack = flock.memories[draws.prey] - flock.points
    cruise = _length(attack) * _perpendicular(attack, draws.direction)
    return flock, ask_all(flock.points + draws.r1 * pa * attack + draws.r2 * pc * cruise)


def update(flock: Flock, asked: Ask, costs: Array) -> Flock:
    memories = tree_where(costs < flock.memory_costs, asked.points, flock.memories)
    return Flock(asked.points, memories, jnp.minimum(costs, flock.memory_costs))


def _perpendicular(attack: Array, direction: Array) -> Array:
    """Removes from each direction its component along the attack, and normalises the rest."""
    if attack.shape[1] == 1:
        return jnp.zeros_like(attack)
    along = _unit(attack)
    return _unit(direction - jnp.sum(direction * along, axis=1, keepdims=True) * along)


def _length(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=1, keepdims=True)


def _unit(vectors: Array) -> Array:
    length = _length(vectors)
    return vectors / jnp.where(length > 0, length, 1)


GEO = Optimizer(start, draw, propose, update)
