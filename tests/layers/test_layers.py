import dataclasses

import jax
import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import expit, softmax

from jaxhar.engine.initial import initial_variables
from jaxhar.layers.attention import ChannelAttention, SpatialAttention, TimeAttention
from jaxhar.layers.dense import Conv, max_pool
from jaxhar.layers.norm import BatchNorm, Dropout
from jaxhar.models.baselines import CnnLstm
from jaxhar.models.stages import Gradient, Training
from tests.support import batch_of

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(4, 9, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("width", "padding", "pad"), [(3, "same", (1, 1)), (4, "same", (1, 2)), (4, "valid", (0, 0))]
)
def test_conv_matches_scipy(width, padding, pad):
    params = {"kernel": RNG.normal(size=(width, 3, 2)), "bias": np.array([1.0, -2.0])}
    ours = Conv(2, width, padding).apply({"params": params}, X)
    for feature in range(2):
        padded = np.pad(X, ((0, 0), pad, (0, 0)))
        expected = correlate(padded, params["kernel"][None, :, :, feature], "valid")[..., 0]
        np.testing.assert_allclose(
            ours[..., feature], expected + params["bias"][feature], atol=1e-5
        )


def test_attention_is_a_softmax_over_the_real_steps_of_each_feature():
    params = {"kernel": RNG.normal(size=(9, 9)), "bias": RNG.normal(size=9)}
    ours = TimeAttention().apply({"params": params}, X, np.tile(np.arange(9) < 6, (4, 1)))
    series = X[2, :6, 1]
    weights = softmax(series @ params["kernel"][:6, :6] + params["bias"][:6])
    np.testing.assert_allclose(ours[2, :, 1], [*(series * weights), 0, 0, 0], atol=1e-6)


def test_batch_norm_counts_only_real_examples_and_steps():
    batch = dataclasses.replace(batch_of(x=X), weights=np.array([1, 1, 0, 1], np.float32))
    mask = np.arange(9) < np.array([9, 4, 9, 7])[:, None]
    layer = BatchNorm(momentum=0.9)
    variables = layer.init(KEY, X, batch, False)
    variables["batch_stats"]["steps"] += 1000
    y, changed = layer.apply(variables, X, batch, True, mask, mutable=True)
    real = np.concatenate([X[0], X[1, :4], X[3, :7]])
    np.testing.assert_allclose(y, (X - real.mean(0)) / np.sqrt(real.var(0) + 1e-3), atol=1e-5)
    np.testing.assert_allclose(changed["batch_stats"]["mean"], 0.1 * real.mean(0), atol=1e-6)
    np.testing.assert_allclose(
        changed["batch_stats"]["variance"], 0.9 + 0.1 * real.var(0), atol=1e-6
    )


def test_batch_norm_predicts_with_its_own_statistics_after_one_step():
    batch, layer = batch_of(x=X), BatchNorm()
    trained, variables = layer.apply(
        layer.init(KEY, X, batch, False), X + 7, batch, True, mutable=True
    )
    np.testing.assert_allclose(layer.apply(variables, X + 7, batch, False), trained, atol=1e-5)


def test_max_pool():
    np.testing.assert_array_equal(max_pool(X), X[:, :8].reshape(4, 4, 2, 3).max(axis=2))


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


def dropped(ids, units):
    ones = np.ones((len(ids), 40, units), np.float32)
    batch = dataclasses.replace(batch_of(x=ones), ids=np.array(ids))
    return np.array(Dropout(0.2).apply({}, ones, batch, True, rngs={"dropout": KEY}))


def test_dropout_follows_the_example_and_the_unit():
    wide = dropped([5, 6, 7], 64)
    assert set(np.unique(wide)) == {0, 1.25}
    assert (wide == 0).mean() == pytest.approx(0.2, abs=0.015)
    assert (wide[0] != wide[1]).mean() == pytest.approx(0.32, abs=0.03)
    np.testing.assert_array_equal(dropped([7, 5], 10), wide[[2, 0], :, :10])


def test_initial_weights_are_keras_s_whether_the_engine_or_flax_draws_them():
    network, batch = CnnLstm("x", 3, units=40, layers=1), batch_of(x=np.zeros((1, 8, 50)))
    stage = Gradient("net", network, Training())
    by_flax = jax.jit(network.init, static_argnums=2)(jax.random.key(0), batch, False)
    first, second = (initial_variables(stage, seed, batch) for seed in (0, 1))
    assert jax.tree.structure(first) == jax.tree.structure(by_flax)
    assert first["params"]["output"]["kernel"][0, 0] != second["params"]["output"]["kernel"][0, 0]
    for params in (first["params"], by_flax["params"]):
        kernel, lstm = params["first_conv"]["kernel"], params["recurrent_0"]
        assert np.abs(kernel).max() == pytest.approx((6 / (3 * 50 + 3 * 64)) ** 0.5, rel=0.01)
        np.testing.assert_allclose(lstm["recurrent"] @ lstm["recurrent"].T, np.eye(40), atol=1e-5)
        np.testing.assert_array_equal(lstm["bias"], np.repeat([0, 1, 0, 0], 40))
