"""HSOA, our RECONSTRUCTION of the Humboldt squid optimizer (Anaraki and Farzin 2023).

It follows the published list of operators, but the equations are ours, so its scores are not
evidence about the original. The better half of the agents are squid and the rest are fish. Two
kinds of batch alternate:

    hunt      every squid:             best + F (a fish - a point of the population or archive)
              every fish:              x + F (a top agent - x) + F (x_a - x_b)
    rivalry   each squid but the best: x + F (a stronger squid - x)
              the worst fish:          s + F (a top agent - s),  where s is a squid

The top agents are the best fifth, and at least two. The step `F` is drawn from the positive part of
Cauchy(mu, 0.1) and capped at 1. An agent moves only if that lowers its cost, and its old point then
enters an archive of the last `population` such points. As in adaptive differential evolution, a
batch whose steps lowered the costs by `w` sets `mu = sum(w F²) / sum(w F)`.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhar.optimizers.base import (
    Ask,
    Optimizer,
    ask_all,
    to_index,
    to_other_index,
    tree_where,
    uniforms,
)

INITIAL_MU = 0.5
STEP_SCALE = 0.1  # Of the Cauchy distribution of F.


class Shoal(NamedTuple):
    points: Array  # [population, dimensions], sorted by cost, so an index is a rank.
    costs: Array  # [population]
    steps: Array  # [population], each agent's F in the pending batch.
    mu: Array
    archive: Array  # [population, dimensions], a ring buffer.
    displaced: Array  # How many points have entered the archive.
    hunting: Array  # Whether the pending batch is a hunt or a rivalry.


class Draws(NamedTuple):
    """One step's random numbers, each `[population]`. All but the first two index agents."""

    step: Array  # From U(0, 1): the quantile of F.
    member: Array  # From U(0, 1): picks a point of the population or the archive.
    squid: Array
    fish: Array
    top: Array
    stronger: Array
    a: Array
    b: Array


def start(points: Array, costs: Array) -> Shoal:
    order = jnp.argsort(costs)
    return Shoal(
        points=points[order],
        costs=costs[order],
        steps=jnp.zeros_like(costs),
        mu=jnp.array(INITIAL_MU, float),
        archive=jnp.zeros_like(points),
        displaced=jnp.zeros((), int),
        hunting=jnp.ones((), bool),
    )


def draw(key: Array, population: int, dimensions: int) -> Draws:
    raw = uniforms(key, **dict.fromkeys(Draws._fields, (population,)))
    squid, a = population // 2, to_index(raw["a"], population)
    return Draws(
        step=raw["step"],
        member=raw["member"],
        squid=to_index(raw["squid"], squid),
        fish=squid + to_index(raw["fish"], population - squid),
        top=to_index(raw["top"], max(2, population // 5)),
        stronger=to_index(raw["stronger"], jnp.arange(population)),
        a=a,
        b=to_other_index(raw["b"], a, population),
    )


def propose(shoal: Shoal, draws: Draws, progress: Array) -> tuple[Shoal, Ask]:
    shoal = shoal._replace(steps=_steps(shoal.mu, draws.step))
    return shoal, tree_where(shoal.hunting, _hunt(shoal, draws), _rivalry(shoal, draws))


def update(shoal: Shoal, asked: Ask, costs: Array) -> Shoal:
    better, size = costs < shoal.costs, len(costs)
    slots = jnp.where(better, (shoal.displaced + jnp.cumsum(better) - 1) % size, size)
    ranked = start(tree_where(better, asked.points, shoal.points), jnp.minimum(costs, shoal.costs))
    return ranked._replace(
        mu=_next_mu(shoal, costs),
        archive=shoal.archive.at[slots].set(shoal.points, mode="drop"),
        displaced=shoal.displaced + better.sum(),
        hunting=~shoal.hunting,
    )


def _steps(mu: Array, quantile: Array) -> Array:
    """Returns F: a quantile of the positive part of Cauchy(mu, 0.1), capped at 1."""
    at_zero = jnp.arctan(-mu / STEP_SCALE)
    steps = mu + STEP_SCALE * jnp.tan(at_zero + quantile * (math.pi / 2 - at_zero))
    return jnp.minimum(jnp.abs(steps), 1)  # Rounding can flip the sign at either end.


def _hunt(shoal: Shoal, draws: Draws) -> Ask:
    x, step, size = shoal.points, shoal.steps[:, None], len(shoal.points)
    member = to_index(draws.member, size + jnp.minimum(shoal.displaced, size))
    attack = x[0] + step * (x[draws.fish] - jnp.concatenate([x, shoal.archive])[member])
    escape = x + step * (x[draws.top] - x) + step * (x[draws.a] - x[draws.b])
    return ask_all(tree_where(jnp.arange(size) < size // 2, attack, escape))


def _rivalry(shoal: Shoal, draws: Draws) -> Ask:
    x, step, size = shoal.points, shoal.steps[:, None], len(shoal.points)
    rank = jnp.arange(size)
    weaker, worst = (rank > 0) & (rank < size // 2), rank == size - 1
    approach = x + step * (x[draws.stronger] - x)
    blend = x[draws.squid] + step * (x[draws.top] - x[draws.squid])
    return Ask(tree_where(worst, blend, approach), weaker | worst)


def _next_mu(shoal: Shoal, costs: Array) -> Array:
    """Returns the Lehmer mean of the successful steps, weighted by how much each lowered the cost.

    Improving on a failed point is an infinite gain, so such a step is left out.
    """
    gains = jnp.where(costs < shoal.costs, shoal.costs - costs, 0)
    gains = jnp.where(gains < jnp.inf, gains, 0)
    weights = shoal.steps * gains / jnp.where(gains.max() > 0, gains.max(), 1)
    mean = jnp.sum(weights * shoal.steps) / weights.sum()
    return jnp.where(weights.sum() > 0, mean, shoal.mu)


HSOA = Optimizer(start, draw, propose, update)
