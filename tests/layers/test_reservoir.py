import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reservoirpy.nodes
from scipy import fft

from jaxhar.layers.reservoir import Reservoir, draw_bank, pooled_bank, recurrent_matrix
from jaxhar.numerics import backend

X = np.random.default_rng(0).normal(size=(3, 25, 5)).astype(np.float32)
RESERVOIR = Reservoir(units=48, leak=0.4, spectral_radius=0.8)


@pytest.fixture(scope="module")
def variables():
    return jax.jit(RESERVOIR.init)(jax.random.key(0), X)


def reservoirpy_states(variables, clip):
    weights = jax.device_get(variables["constants"]["weights"])
    matrix = np.zeros((48, 48))
    np.add.at(matrix, (np.arange(48), weights["sources"]), weights["links"])
    node = reservoirpy.nodes.Reservoir(
        W=matrix, Win=weights["input"], bias=weights["bias"][:, 0], lr=0.4
    )
    return node.run(clip.astype(float))


@pytest.mark.parametrize("mapping", [backend.CPU, backend.ACCELERATOR], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("lengths", [None, [25, 9, 2]])
def test_states_and_their_statistics_match_reservoirpy(variables, mapping, lengths):
    mask = None if lengths is None else np.arange(25) < np.array(lengths)[:, None]

    @jax.jit
    def run(x):
        states = RESERVOIR.apply(variables, x, mask, return_states=True)
        return states, RESERVOIR.apply(variables, x, mask)

    with backend.use(mapping):
        states, pooled = jax.device_get(run(X))
    for clip, length in enumerate(lengths or [25] * 3):
        expected = reservoirpy_states(variables, X[clip, :length])
        np.testing.assert_allclose(states[clip, :length], expected, atol=1e-5)
        assert not states[clip, length:].any()
        np.testing.assert_allclose(
            pooled[clip], np.r_[expected.mean(0), expected.std(0)], atol=1e-4
        )


def test_bfloat16_states_are_pooled_in_float32(variables):
    reservoir = RESERVOIR.clone(dtype=jnp.bfloat16)
    states = jax.eval_shape(lambda: reservoir.apply(variables, X, return_states=True))
    pooled = jax.jit(reservoir.apply)(variables, X)
    assert (states.dtype, pooled.dtype) == (jnp.bfloat16, jnp.float32)
    np.testing.assert_allclose(pooled, jax.jit(RESERVOIR.apply)(variables, X), atol=0.02)


def test_the_gradient_is_finite_where_a_unit_does_not_vary(variables):
    gradient = jax.jit(jax.grad(lambda x: RESERVOIR.apply(variables, x).sum()))(100 * X[:, :1])
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("units", [32, 256])
def test_the_spectral_radius_is_as_asked(units):
    init = jax.jit(Reservoir(units=units, spectral_radius=0.7).init)
    for seed in range(4):
        matrix = recurrent_matrix(init(jax.random.key(seed), X)["constants"]["weights"])
        assert np.abs(np.linalg.eigvals(matrix)).max() == pytest.approx(0.7, rel=0.01)


def test_a_reservoir_in_a_bank_reads_only_its_channels_and_matches_a_plain_loop():
    x, spans = X[:2, :10], (range(2), range(2, 5))
    bank = jax.jit(draw_bank, static_argnums=(1, 2))(jax.random.key(0), spans, 16, 1, 0.9)
    last = {name: np.asarray(values[-1]) for name, values in bank.items()}
    assert set(last["channels"].flat) == {2, 3, 4}
    states = [np.zeros(16)]
    for u in x[1]:
        drive = (last["input"] * u[last["channels"]]).sum(0) + last["bias"][:, 0]
        recurrent = (last["links"] * states[-1][last["sources"]]).sum(0)
        states.append(0.4 * states[-1] + 0.6 * np.tanh(drive + recurrent))
    h, (statistics, trends) = np.array(states[1:]), jax.jit(pooled_bank)(bank, x)
    expected = np.concatenate([h.mean(0), h.std(0), h.max(0), (h > 0).mean(0)])
    np.testing.assert_allclose(statistics[1, -1], expected, atol=1e-4)
    np.testing.assert_allclose(trends[1, -1], fft.dct(h, axis=0)[1:3].ravel() / 20, atol=1e-5)
