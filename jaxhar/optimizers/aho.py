"""AHO, the archerfish hunting optimizer (Zitouni et al. 2022).

In the original the agents act one after another. Here they all act at once, so that a batch can
train as one population, and two kinds of batch alternate.

The first holds a prey `p` near every agent `x`. With an angle `a = ±u pi`, two random coordinates
`k != m`, and noise `eps` that is uniform in ±0.1:

    shoot, if |a| < theta or |a| > pi - theta:  p = x + omega sin(2a) e_k + eps
    jump, otherwise:                            p = x + omega sin(2a) e_k + omega sin²(a) e_m + eps

The prey of a shot is compared with every agent, and that of a jump only with the agent that jumped.
The second batch holds the agents that move:

    towards the best prey that beat the agent:  x <- x + exp(-|p - x|²) (p - x)
    by a Lévy flight, if the agent has won
    dimensions * population comparisons:        x <- x + r g / |h|^(1/1.5)

Here `u` and `r` are U(0, 1), and `g` and `h` are normal. A move is kept even if its cost is worse.
If no agent moves, the next batch is prey again.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.nn import one_hot

from jaxhar.optimizers.base import (
    Ask,
    Optimizer,
    ask_all,
    to_index,
    to_normal,
    to_other_index,
    to_signed,
    tree_where,
    uniforms,
)

SWAP_ANGLE = math.pi / 12  # theta
ATTRACTIVENESS = 0.01  # omega
NOISE = 0.1  # The half-width of eps.
LEVY_INDEX = 1.5
LEVY_DEVIATION = 0.6965745  # Of g. Mantegna's formula gives this for an index of 1.5.


class School(NamedTuple):
    """The agents. Each field is `[population]` unless noted."""

    points: Array  # [population, dimensions]
    costs: Array
    unbeaten: Array  # Comparisons that the agent has won since it last moved.
    shooting: Array  # Whether its latest prey came from a shot, not a jump.
    pulled: Array  # Whether it is about to move towards its target.
    flying: Array  # Whether it is about to make a Lévy flight.
    targets: Array  # [population, dimensions], the best prey that it was compared with.


class Draws(NamedTuple):
    """One step's random numbers, named as in the equations. `[population]` unless noted."""

    u: Array
    r: Array
    sign: Array
    k: Array
    m: Array  # Equals k if there is only one dimension.
    eps: Array  # [population, dimensions]
    g: Array  # [population, dimensions]
    h: Array  # [population, dimensions]


def start(points: Array, costs: Array) -> School:
    no_agent = jnp.zeros(len(points), bool)
    return School(points, costs, jnp.zeros(len(points), int), no_agent, no_agent, no_agent, points)


def draw(key: Array, population: int, dimensions: int) -> Draws:
    per_agent = dict.fromkeys(("u", "r", "sign", "k", "m"), (population,))
    per_coordinate = dict.fromkeys(("eps", "g", "h"), (population, dimensions))
    raw = uniforms(key, **per_agent, **per_coordinate)
    k = to_index(raw["k"], dimensions)
    return Draws(
        u=raw["u"],
        r=raw["r"],
        sign=jnp.sign(to_signed(raw["sign"])),
        k=k,
        m=to_other_index(raw["m"], k, dimensions),
        eps=NOISE * to_signed(raw["eps"]),
        g=LEVY_DEVIATION * to_normal(raw["g"]),
        h=to_normal(raw["h"]),
    )


def propose(school: School, draws: Draws, progress: Array) -> tuple[School, Ask]:
    prey, shooting = _prey(school.points, draws)
    moving = school.pulled | school.flying
    asked = tree_where(moving.any(), Ask(_moves(school, draws), moving), ask_all(prey))
    return school._replace(shooting=shooting), asked


def update(school: School, asked: Ask, costs: Array) -> School:
    moved = (school.pulled | school.flying).any()
    return tree_where(
        moved, _accept_moves(school, asked, costs), _compare(school, asked.points, costs)
    )


def _prey(points: Array, draws: Draws) -> tuple[Array, Array]:
    """Returns each agent's prey, and whether the agent shot at it."""
    angle, dimensions = draws.sign * draws.u * math.pi, points.shape[1]
    shooting = (jnp.abs(angle) < SWAP_ANGLE) | (jnp.abs(angle) > math.pi - SWAP_ANGLE)
    shot = jnp.sin(2 * angle)[:, None] * one_hot(draws.k, dimensions)
    jump = jnp.where(shooting, 0, jnp.sin(angle) ** 2)[:, None] * one_hot(draws.m, dimensions)
    return points + ATTRACTIVENESS * (shot + jump) + draws.eps, shooting


def _moves(school: School, draws: Draws) -> Array:
    gap = school.targets - school.points
    pull = jnp.exp(-jnp.sum(gap**2, axis=1, keepdims=True)) * gap
    flight = draws.r[:, None] * draws.g / jnp.abs(draws.h) ** (1 / LEVY_INDEX)
    return school.points + tree_where(school.pulled, pull, flight)


def _compare(school: School, prey: Array, costs: Array) -> School:
    """Decides which agents move. Each one's target is its own prey or the best shot's prey."""
    shot_costs = jnp.where(school.shooting, costs, jnp.inf)
    targets = tree_where(costs < shot_costs.min(), prey, prey[jnp.argmin(shot_costs)])
    pulled = jnp.minimum(costs, shot_costs.min()) < school.costs
    unbeaten = school.unbeaten + school.shooting.sum() + ~school.shooting
    flying = ~pulled & (unbeaten >= prey.size)
    unbeaten = jnp.where(pulled | flying, 0, unbeaten)
    return school._replace(unbeaten=unbeaten, pulled=pulled, flying=flying, targets=targets)


def _accept_moves(school: School, asked: Ask, costs: Array) -> School:
    points, costs = tree_where(asked.valid, (asked.points, costs), (school.points, school.costs))
    return start(points, costs)._replace(unbeaten=school.unbeaten)


AHO = Optimizer(start, draw, propose, update)
