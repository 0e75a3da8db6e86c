"""Checks each algorithm against its reference, and its draws against their distributions."""

import functools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxhar.optimizers import aho, eaho
from jaxhar.optimizers.catalog import OPTIMIZERS
from tests.optimizers import by_hand
from tests.optimizers.runs import ITERATIONS, TINY, USUAL, bowl, recorded, rough
from tests.optimizers.sequential_aho import sequential_aho

ARCHERFISH = {"shot", "jump", "own pull", "other's pull", "flight", "no move"}
BRANCHES = {
    "eaho": ARCHERFISH | {"no ratio"},
    "aho": ARCHERFISH,
    "geo": {"attack", "at its prey"},
    "gto": {"migrate", "to another", "to a known place", "follow", "vector", "scalar"},
    "hsoa": {"archive", "population", "gain", "no gain"},
    "random": set(),
}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _all_draws(draw, size, seed):
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), np.arange(1000))
    return jax.vmap(lambda key: draw(key, size[1], size[0]))(keys)


def all_draws(name, size=USUAL, seed=0):
    """Returns the draws that a run would use after 0, 1, ..., 999 evaluations."""
    with jax.enable_x64(True):
        return jax.device_get(_all_draws(OPTIMIZERS[name].draw, size, seed))


def compare_by_hand(name, size, seed):
    _, asks = recorded(name, rough, size, seed)
    draws = all_draws(name, size, seed)
    run = by_hand.Replay(
        rough, lambda spent: jax.tree.map(lambda x: x[spent], draws), asks[0], size[1] * ITERATIONS
    )
    with pytest.raises(by_hand.BudgetSpent):
        getattr(by_hand, name)(run)
    for ours, theirs in zip(asks, run.asks, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8, strict=True)
    return run.branches


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_whole_runs_match_the_hand_calculation(name):
    branches = sum((compare_by_hand(name, USUAL, seed) for seed in range(3)), Counter())
    assert set(branches) == BRANCHES[name]


@pytest.mark.parametrize("name", ["aho", "geo"])
def test_one_dimension_has_no_second_coordinate_and_no_cruise(name):
    assert compare_by_hand(name, TINY, seed=0)


def test_eaho_takes_the_ratio_of_the_finite_costs():
    @jax.jit
    def prey(costs):
        zeros, column = np.zeros((4, 2)), np.zeros(4, int)
        draws = aho.Draws(*np.ones((3, 4)), column, column + 1, zeros, zeros, zeros + 1)
        return eaho.propose(aho.start(zeros + 0.5, costs), draws, 0.0)[1].points

    # u = 0.7 is a jump at 126 degrees: sin 252 = -0.95106, sin² 126 = 0.65451.
    points = prey(np.array([1.2, 1.05, np.inf, 1.5]))
    np.testing.assert_allclose(points, [[0.4904894, 0.5065451]] * 4, atol=1e-6)


def follows(values, distribution):
    return stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-4


def is_uniform_over(values, choices):
    found, counts = np.unique(values, return_counts=True)
    return found.tolist() == list(choices) and stats.chisquare(counts).pvalue > 1e-4


def test_archerfish_draws():
    drawn = all_draws("aho")
    ratio = special.gamma(2.5) * np.sin(0.75 * np.pi) / (special.gamma(1.25) * 1.5 * 2**0.25)
    assert follows([drawn.u, drawn.r], stats.uniform())
    assert follows(drawn.eps, stats.uniform(-0.1, 0.2))
    assert follows(drawn.g, stats.norm(scale=ratio ** (1 / 1.5)))
    assert follows(drawn.h, stats.norm())
    assert is_uniform_over(drawn.sign, [-1, 1])
    assert is_uniform_over(3 * drawn.k + drawn.m, [1, 2, 3, 5, 6, 7])


def test_eagle_draws():
    drawn = all_draws("geo")
    assert (np.sort(drawn.prey) == np.arange(6)).all()
    assert is_uniform_over(drawn.prey[:, 0], range(6))
    assert follows([drawn.r1, drawn.r2], stats.uniform())
    assert follows(drawn.direction, stats.norm())


def test_gorilla_draws():
    drawn = all_draws("gto")
    assert stats.binomtest(drawn.migrate.sum(), drawn.migrate.size, 0.03).pvalue > 1e-4
    assert is_uniform_over(drawn.coin, [False, True])
    assert is_uniform_over(6 * drawn.a + drawn.b, range(36))
    assert all(follows(x, stats.uniform()) for x in (drawn.c_factor, drawn.r, drawn.fresh))
    assert all(follows(x, stats.uniform(-1, 2)) for x in (drawn.l_factor, drawn.z))
    assert follows(drawn.e, stats.norm())


def test_squid_draws():
    drawn = all_draws("hsoa")
    assert follows([drawn.step, drawn.member], stats.uniform())
    assert is_uniform_over(drawn.squid, [0, 1, 2])
    assert is_uniform_over(drawn.fish, [3, 4, 5])
    assert is_uniform_over(drawn.top, [0, 1])
    assert is_uniform_over(drawn.stronger[:, 2], [0, 1])
    assert is_uniform_over(6 * drawn.a + drawn.b, [pair for pair in range(36) if pair % 7])


def test_random_search_is_uniform():
    assert follows(all_draws("random"), stats.uniform())


def test_batched_aho_ends_near_the_sequential_one():
    runs = [recorded("aho", bowl, seed=seed) for seed in range(10)]
    batched = np.median([result.cost for result, _ in runs])
    sequential = np.median(
        [sequential_aho(bowl, asks[0], 6 * ITERATIONS, seed) for seed, (_, asks) in enumerate(runs)]
    )
    assert 0.2 < batched / sequential < 5


def test_sequential_aho_spends_the_same_budget():
    seen = []
    best = sequential_aho(lambda x: seen.append(bowl(x)) or seen[-1], np.eye(3), 100, seed=0)
    assert (len(seen), best) == (100, min(seen))
