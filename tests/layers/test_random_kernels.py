import jax
import numpy as np
import pytest

from jaxhar.layers.random_kernels import draw_kernels, pooled_responses


def test_kernels_match_a_plain_convolution():
    x = np.random.default_rng(0).normal(size=(4, 30, 2)).astype("f")
    weights = jax.device_get(jax.jit(draw_kernels, static_argnums=2)(jax.random.key(0), x, 3))
    np.testing.assert_allclose(weights["kernels"].reshape(6, 3, 7, 2).sum(axis=2), 0, atol=1e-5)
    fractions, magnitudes = jax.jit(pooled_responses)(weights, x)
    padded = np.pad(x[1], ((12, 12), (0, 0)), "edge")  # The last dilation is 4.
    kernel = weights["kernels"][-1, -1].reshape(7, 2)
    y = np.array([(padded[step : step + 25 : 4] * kernel).sum() for step in range(30)])
    assert fractions[1, -1] == pytest.approx(np.mean(y > weights["thresholds"][-1, -1]))
    assert magnitudes[1, -1] == pytest.approx(np.log(np.abs(y).mean() + 1e-3), abs=1e-5)
