from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.optimizers.base import ask_all
from jaxhar.optimizers.catalog import OPTIMIZERS
from jaxhar.optimizers.minimise import minimise, minimise_batches
from tests.optimizers.runs import ITERATIONS, bowl, recorded

SIZES = {"population": 6, "iterations": ITERATIONS}
BOX = [(-5, 5), (100, 200), (3, 3)]


def test_a_plain_function_is_minimised_in_its_own_units():
    seen = []

    def function(x):
        seen.append(x.tolist())
        cost = abs(float(x[0]) + 2) + abs(float(x[1]) - 170) / 10
        x[:] = 0  # It may change its argument.
        return cost

    result = minimise(function, BOX, "gto", **SIZES)
    assert result.points.tolist() == seen
    assert len(seen) == 6 * ITERATIONS
    assert ((result.points >= [-5, 100, 3]) & (result.points <= [5, 200, 3])).all()
    np.testing.assert_allclose(result.best, [-2, 170, 3], rtol=0.02)
    assert function(result.best.copy()) == result.cost


def test_one_dimension_may_return_an_array_of_one():
    result = minimise(lambda x: (x - 1) ** 2, [(-3, 3)], "random", 2, ITERATIONS)
    assert result.best == pytest.approx([1], abs=0.2)


def test_the_function_runs_under_the_callers_jax_settings():
    settings = set()

    def costs(points):
        settings.add((jnp.result_type(float).name, jax.config.jax_default_device))
        return bowl(points)

    recorded("random", costs)
    assert settings == {("float32", None)}


def test_an_error_in_the_function_is_not_taken_for_a_failed_point():
    with pytest.raises(ZeroDivisionError):
        minimise(lambda x: 1 / 0, BOX, **SIZES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bounds": (0, 1)}, r"bounds is \(0, 1\). Give a \(low, high\) pair"),
        ({"bounds": []}, "bounds is"),
        ({"bounds": [(0, 1), (0,)]}, "bounds is"),
        ({"bounds": [(0, None)]}, "bounds is"),
        ({"bounds": [("0", "1")]}, "bounds is"),
        ({"bounds": [(0, 1), (2, 1)]}, r"bounds\[1\] is \(2.0, 1.0\). Put the lower bound first"),
        ({"bounds": [(0, np.inf)]}, r"bounds\[0\] is .* finite width"),
        ({"bounds": [(np.nan, 1)]}, "finite width"),
        ({"bounds": [(-1e308, 1e308)]}, "finite width"),
        ({"population": 1}, "population is 1. Give a whole number of at least 2"),
        ({"population": 6.0}, "population is 6.0"),
        ({"iterations": 0}, "iterations is 0"),
        ({"iterations": True}, "iterations is True"),
        ({"iterations": 10**9}, "over the limit of 100,000,000"),
        ({"seed": -1}, "seed is -1"),
        ({"seed": 2**32}, "seed is 4294967296, which is too large"),
        ({"optimizer": "EAHO"}, "Did you mean eaho?"),
        ({"optimizer": ["pso"]}, "Choose from eaho, aho, geo, gto, hsoa, random"),
        ({"function": 3}, "function is 3. Give a function"),
        ({"function": lambda x: None}, "function returned None for one point"),
        ({"function": lambda x: x}, "function returned array"),
        ({"function": lambda x: 1j}, "Return one real number"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        minimise(**{"function": bowl, "bounds": BOX, **SIZES, **change})


def test_bad_batches_are_refused():
    with pytest.raises(UserError, match="dimensions is 0"):
        minimise_batches(bowl, 0)
    with pytest.raises(UserError, match=r"costs returned 1\.0 for 6 points"):
        minimise_batches(lambda points: 1.0, 3, **SIZES)
    aho = OPTIMIZERS["aho"]
    with pytest.raises(UserError, match=r"shape \(2,\), but must have \(6,\)"):
        jax.eval_shape(lambda: aho.tell(aho.init(jax.random.key(0), 3, 6, 5), np.ones(2)))


def test_an_optimizer_of_ones_own_can_replace_a_name():
    def propose(agents, draws, progress):
        return agents, ask_all(jnp.full_like(draws, 0.25))

    fixed = replace(OPTIMIZERS["random"], propose=propose)
    result = minimise(lambda x: x[0], [(0, 8)], fixed, population=2, iterations=3)
    assert result.points[2:].tolist() == [[2]] * 4
