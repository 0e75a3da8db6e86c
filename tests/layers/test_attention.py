import jax
import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import expit, softmax

from jaxhar.layers.attention import (
    CBAM,
    AdaptiveFusion,
    AdditiveAttention,
    ChannelAttention,
    SpatialAttention,
    TimeAttention,
    Transformer,
)

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(4, 9, 3)).astype(np.float32)
TOKENS, MEMORY = RNG.normal(size=(2, 5, 6)), RNG.normal(size=(2, 3, 6))


def drawn(module, *inputs):
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))["params"]
    return jax.tree.map(lambda leaf: RNG.normal(0, 0.5, leaf.shape), shapes)


def linear(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def test_fusion_is_algorithm_2():
    params = drawn(AdaptiveFusion(), TOKENS, MEMORY)
    c, t = TOKENS[1], MEMORY[1]
    alpha = softmax(c @ linear(params["first_query"], t.mean(axis=0)) / 6**0.5)
    beta = softmax(t @ linear(params["second_query"], c.mean(axis=0)) / 6**0.5)
    ours = jax.jit(AdaptiveFusion().apply)({"params": params}, TOKENS, MEMORY)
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
    params = drawn(module, TOKENS)
    ours = jax.jit(module.apply)({"params": params}, TOKENS)
    np.testing.assert_allclose(ours[1], by_hand(params, TOKENS[1], dense, residual), atol=1e-3)


def test_attention_is_a_softmax_over_the_real_steps_of_each_feature():
    params = {"kernel": RNG.normal(size=(9, 9)), "bias": RNG.normal(size=9)}
    ours = TimeAttention().apply({"params": params}, X, np.tile(np.arange(9) < 6, (4, 1)))
    series = X[2, :6, 1]
    weights = softmax(series @ params["kernel"][:6, :6] + params["bias"][:6])
    np.testing.assert_allclose(ours[2, :, 1], [*(series * weights), 0, 0, 0], atol=1e-6)


def test_channel_attention_by_hand():
    gate = {"kernel": RNG.normal(size=(6, 3)), "bias": RNG.normal(size=3)}
    expected = X[1] * expit(np.r_[X[1].mean(0), X[1].max(0)] @ gate["kernel"] + gate["bias"])
    ours = ChannelAttention().apply({"params": {"gate": gate}}, X)
    np.testing.assert_allclose(ours[1], expected, atol=1e-5)


def test_spatial_attention_by_hand():
    gate, x = {"kernel": RNG.normal(size=(7, 1, 1)), "bias": np.ones(1)}, X[..., 0]
    expected = x[1] * expit(np.correlate(x[1], gate["kernel"].ravel(), "same") + 1)
    ours = SpatialAttention().apply({"params": {"gate": gate}}, x)
    np.testing.assert_allclose(ours[1], expected, atol=1e-5)


def test_additive_attention_by_hand():
    params, x = drawn(AdditiveAttention(), X), X[1, :6]
    expected = softmax(np.tanh(linear(params["keys"], x)) @ params["query"][:, 0]) @ x
    ours = AdditiveAttention().apply({"params": params}, X, np.tile(np.arange(9) < 6, (4, 1)))
    np.testing.assert_allclose(ours[1], expected, atol=1e-5)


def test_the_cbam_block_by_hand_on_the_real_steps():
    params, x = drawn(CBAM(3), X), X[1, :6]
    x = x * expit(linear(params["channel"]["gate"], np.r_[x.mean(0), x.max(0)]))
    gate, summary = params["spatial"]["gate"], np.c_[x.mean(1), x.max(1)]
    scores = correlate(np.pad(summary, ((1, 1), (0, 0))), gate["kernel"][..., 0], "valid")
    ours = jax.jit(CBAM(3).apply)({"params": params}, X, np.tile(np.arange(9) < 6, (4, 1)))
    np.testing.assert_allclose(ours[1, :6], x * expit(scores + gate["bias"]), atol=1e-5)
    np.testing.assert_array_equal(ours[:, 6:], 0)
