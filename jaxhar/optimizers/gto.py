"""GTO, the gorilla troops optimizer, with all gorillas acting at once.

Batches alternate between exploring and exploiting. Each such pair of batches shares the factors
`C = (cos 2r + 1)(1 - t/T)` and `L = C U(-1, 1)`, where `t/T` is the fraction of the budget spent.
Below, `G` holds the points of the previous batch, `S` (the silverback) is the best point, `a` and
`b` are random gorillas, and each `r` is a new draw from U(0, 1).

    explore, with probability p:    a uniform point
        otherwise, half the time:   (r - C) x_a + L Z x,  with Z ~ U(-C, C) for each coordinate
        and the other half:         x - L (L (x - G_a) + r (x - G_b))
    exploit, if C >= w:             x + L |mean G| (x - S)
        otherwise:                  S - (2r - 1)(S - x) beta E

`E` is a normal scalar half the time, and a normal vector otherwise. A gorilla moves to its new
point only if that lowers its cost.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhar.optimizers.base import (
    Ask,
    Optimizer,
    ask_all,
    to_index,
    to_normal,
    to_signed,
    tree_where,
    uniforms,
)

MIGRATION_PROBABILITY = 0.03  # p
COMPETITION_SCALE = 3.0  # beta
FOLLOW_THRESHOLD = 0.8  # w


class Troop(NamedTuple):
    points: Array  # [population, dimensions]
    costs: Array  # [population]
    candidates: Array  # G, [population, dimensions]
    exploring: Array  # Whether the pending batch explores or exploits.
    c_factor: Array  # C
    l_factor: Array  # L


class Draws(NamedTuple):
    """One step's random numbers. A step either explores or exploits, so both use `coin` and `r`."""

    c_factor: Array  # A scalar from U(0, 1), for C.
    l_factor: Array  # A scalar from U(-1, 1), for L.
    migrate: Array  # [population], true with probability p.
    coin: Array  # [population], true with probability 1/2.
    a: Array  # [population], the index of a random gorilla.
    b: Array  # [population], likewise.
    r: Array  # [population, 1]
    fresh: Array  # [population, dimensions], a uniform point.
    z: Array  # [population, dimensions], from U(-1, 1).
    e: Array  # [population, dimensions], from N(0, 1). Its first column is the scalar E.


def start(points: Array, costs: Array) -> Troop:
    return Troop(points, costs, points, jnp.ones((), bool), jnp.zeros(()), jnp.zeros(()))


def draw(key: Array, population: int, dimensions: int) -> Draws:
    per_agent = dict.fromkeys(("migrate", "coin", "a", "b"), (population,))
    per_coordinate = dict.fromkeys(("fresh", "z", "e"), (population, dimensions))
    raw = uniforms(key, c_factor=(), l_factor=(), r=(population, 1), **per_agent, **per_coordinate)
    return Draws(
        c_factor=raw["c_factor"],
        l_factor=to_signed(raw["l_factor"]),
        migrate=raw["migrate"] < MIGRATION_PROBABILITY,
        coin=raw["coin"] < 0.5,
        a=to_index(raw["a"], population),
        b=to_index(raw["b"], population),
        r=raw["r"],
        fresh=raw["fresh"],
        z=to_signed(raw["z"]),
        e=to_normal(raw["e"]),
    )


def propose(troop: Troop, draws: Draws, progress: Array) -> tuple[Troop, Ask]:
    c_factor = (jnp.cos(2 * draws.c_factor) + 1) * (1 - progress)
    c_factor, l_factor = tree_where(
        troop.exploring, (c_factor, c_factor * draws.l_factor), (troop.c_factor, troop.l_factor)
    )
    troop = troop._replace(c_factor=c_factor, l_factor=l_factor)
    return troop, ask_all(
        tree_where(troop.exploring, _explore(troop, draws), _exploit(troop, draws))
    )


def update(troop: Troop, asked: Ask, costs: Array) -> Troop:
    return troop._replace(
        points=tree_where(costs < troop.costs, asked.points, troop.points),
        costs=jnp.minimum(costs, troop.costs),
        candidates=asked.points,
        exploring=~troop.exploring,
    )


def _explore(troop: Troop, draws: Draws) -> Array:
    x, g, c_factor, l_factor = troop.points, troop.candidates, troop.c_factor, troop.l_factor
    to_another = (draws.r - c_factor) * x[draws.a] + l_factor * c_factor * draws.z * x
    to_known = x - l_factor * (l_factor * (x - g[draws.a]) + draws.r * (x - g[draws.b]))
    return tree_where(draws.migrate, draws.fresh, tree_where(draws.coin, to_another, to_known))


def _exploit(troop: Troop, draws: Draws) -> Array:
    x, silverback = troop.points, troop.points[jnp.argmin(troop.costs)]
    follow = x + troop.l_factor * jnp.abs(troop.candidates.mean(axis=0)) * (x - silverback)
    e = tree_where(draws.coin, draws.e, draws.e[:, :1])
    compete = silverback - to_signed(draws.r) * (silverback - x) * COMPETITION_SCALE * e
    return tree_where(troop.c_factor >= FOLLOW_THRESHOLD, follow, compete)


GTO = Optimizer(start, draw, propose, update)
