import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxhar.layers.norm import BatchNorm, Dropout

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(4, 9, 3)).astype(np.float32)


def test_batch_norm_counts_only_real_examples_and_steps():
    weights = np.array([1, 1, 0, 1], np.float32)
    mask = np.arange(9) < np.array([9, 4, 9, 7])[:, None]
    layer = BatchNorm(momentum=0.9)
    variables = layer.init(KEY, X, False)
    variables["batch_stats"]["steps"] += 1000
    y, changed = layer.apply(variables, X, True, mask, weights=weights, mutable=True)
    real = np.concatenate([X[0], X[1, :4], X[3, :7]])
    np.testing.assert_allclose(y, (X - real.mean(0)) / np.sqrt(real.var(0) + 1e-3), atol=1e-5)
    np.testing.assert_allclose(changed["batch_stats"]["mean"], 0.1 * real.mean(0), atol=1e-6)
    np.testing.assert_allclose(
        changed["batch_stats"]["variance"], 0.9 + 0.1 * real.var(0), atol=1e-6
    )


def test_batch_norm_predicts_with_its_own_statistics_after_one_step():
    layer = BatchNorm()
    trained, variables = layer.apply(layer.init(KEY, X, False), X + 7, True, mutable=True)
    np.testing.assert_allclose(layer.apply(variables, X + 7, False), trained, atol=1e-5)


def dropped(ids, units):
    ones = np.ones((len(ids), 40, units), np.float32)
    return np.array(Dropout(0.2).apply({}, ones, True, ids=np.array(ids), rngs={"dropout": KEY}))


def test_dropout_follows_the_example_and_the_unit():
    wide = dropped([5, 6, 7], 64)
    assert set(np.unique(wide)) == {0, 1.25}
    assert (wide == 0).mean() == pytest.approx(0.2, abs=0.015)
    assert (wide[0] != wide[1]).mean() == pytest.approx(0.32, abs=0.03)
    np.testing.assert_array_equal(dropped([7, 5], 10), wide[[2, 0], :, :10])


def test_batch_norm_keeps_float32_statistics_of_bfloat16_values():
    x, layer = jnp.asarray(X + 100, jnp.bfloat16), BatchNorm(dtype=jnp.bfloat16)
    y, changed = layer.apply(layer.init(KEY, x, True), x, True, mutable=True)
    assert y.dtype == jnp.bfloat16
    np.testing.assert_allclose(changed["batch_stats"]["variance"], np.float64(x).var((0, 1)), 1e-4)
