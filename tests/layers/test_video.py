import jax
import numpy as np
import pytest

from jaxhar.layers.video import Conv3D, average_pool, fold_pixels
from tests.support import assert_trees_close

rng = np.random.default_rng(0)
X = rng.normal(size=(2, 4, 5, 6, 3)).astype(np.float32)


@pytest.mark.parametrize("size", [(1, 3, 3), (3, 1, 1)])
def test_the_convolution_and_its_gradients_match_xlas(size):
    kernel, weights = np.float32(rng.normal(size=(*size, 3, 2))), np.float32(X[..., :2] ** 2)

    def ours(x, kernel):
        return Conv3D(2, size).apply({"params": {"kernel": kernel}}, x)

    def theirs(x, kernel):
        layout = "NTHWC", "THWIO", "NTHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1,) * 3, "SAME", dimension_numbers=layout)

    @jax.jit
    def results():
        pairs = jax.vjp(ours, X, kernel), jax.vjp(theirs, X, kernel)
        return [(value, pull_back(weights)) for value, pull_back in pairs]

    with jax.default_matmul_precision("highest"):
        assert_trees_close(*results(), atol=1e-4)


def test_halving_takes_whole_patches():
    patch = X[1, 2, 2:4, 4:6]
    assert average_pool(X).shape == (2, 4, 2, 3, 3)
    np.testing.assert_allclose(average_pool(X)[1, 2, 1, 2], patch.mean(axis=(0, 1)), atol=1e-6)
    np.testing.assert_array_equal(fold_pixels(X)[1, 2, 1, 2], patch.ravel())
