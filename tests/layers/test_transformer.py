import jax
import numpy as np
import pytest
from scipy.special import softmax

from jaxhar.layers.attention import AdaptiveFusion, Transformer

RNG = np.random.default_rng(0)
X, MEMORY = RNG.normal(size=(2, 5, 6)), RNG.normal(size=(2, 3, 6))


def drawn(module, *inputs):
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))["params"]
    return jax.tree.map(lambda leaf: RNG.normal(0, 0.5, leaf.shape), shapes)


def linear(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def test_fusion_is_algorithm_2():
    params = drawn(AdaptiveFusion(), X, MEMORY)
    c, t = X[1], MEMORY[1]
    alpha = softmax(c @ linear(params["first_query"], t.mean(axis=0)) / 6**0.5)
    beta = softmax(t @ linear(params["second_query"], c.mean(axis=0)) / 6**0.5)
    ours = jax.jit(AdaptiveFusion().apply)({"params": params}, X, MEMORY)
    np.testing.assert_allclose(ours[1], alpha @ c + beta @ t, atol=1e-5)


def norm(x):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-3)


def attention(*parts):
    """One example, and two heads in turn."""
    heads = zip(*(np.hsplit(part, 2) for part in parts), strict=True)
    return np.hstack([softmax(q @ k.T / 3**0.5, axis=1) @ v for q, k, v in heads])


def by_hand(w, x, dense, residual):
    """Two encoder blocks and a decoder block."""

    def attended(block, x):
        parts = np.hsplit(norm(x) @ w[f"{block}_query_key_value"], 3)
        return residual * x + attention(*parts) @ w[f"{block}_attended"]

    def fed(block, x):
        return residual * x + np.maximum(norm(x) @ w[f"{block}_expand"], 0) @ w[f"{block}_project"]

    def joined(*outputs):
        return np.hstack(outputs) @ w[f"join_{len(outputs) - 1}"] if dense else outputs[-1]

    first = fed("encoder_0", attended("encoder_0", x))
    second = fed("encoder_1", attended("encoder_1", joined(x, first)))
    y = attended("decoder_0", joined(x, first, second))
    pairs = np.hsplit(norm(np.vstack([first, second])) @ w["decoder_0_level_key_value"], 2)
    levels = attention(norm(y) @ w["decoder_0_level_query"], *pairs)
    third = fed("decoder_0", residual * y + levels @ w["decoder_0_level_attended"])
    return fed("last", joined(x, first, second, third))


@pytest.mark.parametrize(("dense", "residual"), [(True, False), (False, True), (True, True)])
def test_each_kind_of_connection_matches_numpy(dense, residual):
    module = Transformer(2, 1, 2, dense, residual)
    params = drawn(module, X)
    ours = jax.jit(module.apply)({"params": params}, X)
    np.testing.assert_allclose(ours[1], by_hand(params, X[1], dense, residual), atol=1e-3)
