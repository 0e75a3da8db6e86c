"""What every optimizer in the catalog promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxhar.optimizers.catalog import OPTIMIZERS
from jaxhar.optimizers.traced import minimise_traced
from tests.optimizers.runs import ITERATIONS, TINY, USUAL, bowl, recorded, rough

pytestmark = pytest.mark.parametrize("name", OPTIMIZERS)

COSTS = {
    "bowl": bowl,
    "rough": rough,
    "flat": lambda points: np.ones(len(points)),
    "zero": lambda points: np.zeros(len(points)),
    "steps": lambda points: (3 * points).round().sum(axis=1),
    "vast": lambda points: 1.7e308 * np.cos(20 * points[:, 0]),
    "failing": lambda points: np.full(len(points), np.nan),
}


@pytest.mark.parametrize("size", [USUAL, TINY])
def test_the_budget_is_spent_inside_the_cube_whatever_the_costs(name, size):
    dimensions, population = size
    for cost in COSTS.values():
        result, asks = recorded(name, cost, size)
        assert all(1 <= len(points) <= population for points in asks)
        assert result.points.shape == (population * ITERATIONS, dimensions)
        assert ((result.points >= 0) & (result.points <= 1)).all()
        np.testing.assert_array_equal(result.points, np.concatenate(asks))
        np.testing.assert_array_equal(result.costs, cost(result.points))


def test_the_best_is_the_lowest_finite_cost(name):
    result, _ = recorded(name, rough)
    assert not np.isfinite(result.costs).all()
    so_far = [result.costs[: 6 * (i + 1)] for i in range(ITERATIONS)]
    assert result.history.tolist() == [costs[np.isfinite(costs)].min() for costs in so_far]
    assert result.cost == result.history[-1] == rough(result.best[None])[0]


def test_a_run_of_failures_has_no_best(name):
    result, _ = recorded(name, COSTS["failing"])
    assert np.isnan(result.best).all()
    assert (result.cost, set(result.history)) == (np.inf, {np.inf})


def test_it_recovers_when_the_first_batches_fail(name):
    failures = iter([np.nan, np.inf, -np.inf] * 6)
    result, _ = recorded(name, lambda points: [next(failures, cost) for cost in bowl(points)])
    assert np.isfinite(result.history).tolist() == [False] * 3 + [True] * (ITERATIONS - 3)
    assert result.cost < 0.05


def test_ties_do_not_stop_the_search(name):
    result, _ = recorded(name, COSTS["flat"])
    assert len(np.unique(result.points[-120:], axis=0)) > 40


def test_the_seed_fixes_the_run_and_all_optimizers_share_its_first_batch(name):
    (first, asks), (again, _) = recorded(name, rough, seed=5), recorded(name, rough, seed=5)
    np.testing.assert_array_equal(first.points, again.points)
    np.testing.assert_array_equal(asks[0], recorded("random", bowl, seed=5)[1][0])
    assert (asks[0] != recorded(name, rough, seed=6)[1][0]).all()


def test_costs_are_told_apart_in_double_precision(name):
    def best(scale):
        return recorded(name, lambda points: scale * bowl(points))[0].best

    np.testing.assert_allclose(best(2.0**600), best(1), atol=1e-9)


def test_seeds_run_under_vmap_as_they_do_alone(name):
    """The costs are rounded, so that single and double precision rank them alike."""

    def cost(point):
        return jnp.where(point[0] < 0.2, jnp.nan, (50 * bowl(point)).round())

    def run(seed):
        state = minimise_traced(cost, jax.random.key(seed), 3, name, 6, ITERATIONS)
        return state.best, state.cost, state.evaluations, state.pending.valid

    best, costs, evaluations, valid = jax.device_get(jax.jit(jax.vmap(run))(np.arange(3)))
    assert evaluations.tolist() == [6 * ITERATIONS] * 3
    assert not valid.any()
    for seed in range(3):
        alone, _ = recorded(
            name, lambda x: np.where(x[:, 0] < 0.2, np.nan, (50 * bowl(x)).round()), seed=seed
        )
        assert costs[seed] == alone.cost
        np.testing.assert_allclose(best[seed], alone.best, atol=1e-3)
