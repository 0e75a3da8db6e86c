import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate

from jaxhar.engine.initial import initial_variables
from jaxhar.layers.dense import Conv, Dense, max_pool
from jaxhar.models.adapter import BatchAdapter
from jaxhar.models.baselines import CnnLstm
from jaxhar.models.stages import Gradient, Training
from tests.support import assert_trees_close, batch_of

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


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    ("width", "strides", "dilation"), [(3, 2, 1), (4, 3, 2), ((2,), (1,), (3,)), (1, 5, 1)]
)
def test_conv_and_its_gradients_match_flax(width, strides, dilation, padding):
    options = {"strides": strides, "kernel_dilation": dilation}
    ours = Conv(2, width, padding, **options)
    flax = nn.Conv(2, width, padding=padding.upper(), **options)
    shapes = jax.eval_shape(flax.init, KEY, X)
    variables = jax.tree.map(lambda leaf: np.float32(RNG.normal(size=leaf.shape)), shapes)

    def result(layer):
        y, pull_back = jax.vjp(layer.apply, variables, X)
        return y, pull_back(y)

    with jax.default_matmul_precision("highest"):
        assert_trees_close(*jax.jit(lambda: (result(ours), result(flax)))(), atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Conv(2, 3, "SAME"), "Write 'valid' or 'same'"),
        (Conv(2, 3, strides=0), "strides is 0"),
        (Conv(2, 4, kernel_dilation=3), "spans 10 time steps, but its input has 9"),
    ],
)
def test_conv_refuses_impossible_settings(layer, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(layer.init, KEY, X)


def test_weights_stored_with_another_padding_still_apply_without_any():
    variables = {"params": {"kernel": RNG.normal(size=(3, 3, 2)), "bias": np.zeros(2)}}
    stored, valid = (Conv(2, 3, padding).apply(variables, X) for padding in ("SAME", "valid"))
    np.testing.assert_array_equal(stored, valid)


def test_flax_initialisers_and_dtype_act_as_in_flax():
    options = {"kernel_init": nn.initializers.he_normal(), "bias_init": nn.initializers.ones}
    ours, flax = (
        jax.jit(layer(2, dtype=jnp.bfloat16, **options).init_with_output)(KEY, X)
        for layer in (Dense, nn.Dense)
    )
    assert (ours[0].dtype, ours[1]["params"]["kernel"].dtype) == (jnp.bfloat16, jnp.float32)
    assert_trees_close(ours[1], flax[1], atol=0)
    np.testing.assert_allclose(np.float32(ours[0]), np.float32(flax[0]), atol=0.04)


def test_max_pool():
    np.testing.assert_array_equal(max_pool(X), X[:, :8].reshape(4, 4, 2, 3).max(axis=2))


def test_initial_weights_follow_keras_whether_the_engine_or_flax_draws_them():
    network, batch = (
        BatchAdapter(CnnLstm(3, units=40, layers=1), "x"),
        batch_of(x=np.zeros((1, 8, 50))),
    )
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
