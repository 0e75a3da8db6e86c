import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxhar.layers.echo_cell import EchoCell, stable_gain
from tests.support import lapack_batch_ranks

X = np.random.default_rng(0).normal(size=(3, 25, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def cell():
    return jax.device_get(jax.jit(EchoCell(units=16).init)(jax.random.key(1), X))


def blended(cell, alpha):
    r = cell["constants"]["fixed"]["gaussian"].astype(float)
    return (alpha * (r + r.T) + (1 - alpha) * (r - r.T)) / 2


def exact_gain(matrix, d):
    z = np.linalg.eigvals(matrix)
    x, m = z.real, np.abs(z) ** 2
    return np.min((np.sqrt((1 - d) ** 2 * x**2 + m * (1 - (1 - d) ** 2)) - (1 - d) * x) / (d * m))


def test_the_cell_follows_its_equation(cell):
    matrix = blended(cell, 0.5)
    recurrent, state, outputs = 0.99 * exact_gain(matrix, 0.1) * matrix, np.zeros((3, 16)), []
    for u in X.swapaxes(0, 1):
        state += 0.1 * (
            u @ cell["constants"]["fixed"]["input"] + np.tanh(state) @ recurrent - state
        )
        outputs.append(np.tanh(state))
    np.testing.assert_allclose(EchoCell(units=16).apply(cell, X), np.stack(outputs, 1), atol=2e-4)


def test_the_interpolated_gain_keeps_the_cell_just_stable(cell):
    logits = np.random.default_rng(0).uniform(-5, 5, (200, 2)).astype(np.float32)
    gains = jax.vmap(stable_gain, (None, 0, 0))(
        cell["constants"]["fixed"]["inverse_gains"], *logits.T
    )
    for (alpha, decay), gain in zip(expit(logits), np.array(gains), strict=True):
        matrix = blended(cell, alpha)
        assert gain == pytest.approx(exact_gain(matrix, decay), rel=0.03)
        leaky = (1 - decay) * np.eye(16) + decay * 0.99 * gain * matrix
        assert np.abs(np.linalg.eigvals(leaky)).max() < 1


def test_exactly_four_scalars_train_and_none_through_the_gain(cell):
    def energy(params):
        return (EchoCell(units=16).apply({**cell, "params": params}, X) ** 2).sum()

    grads = jax.jit(jax.grad(energy))(cell["params"])
    assert set(grads) == {"alpha_logit", "decay_logit", "rho", "sw"}
    assert all(grad.shape == () and grad != 0 for grad in grads.values())
    table = cell["constants"]["fixed"]["inverse_gains"]
    assert jax.grad(stable_gain, (1, 2))(table, 0.3, -1.0) == (0, 0)


def test_the_cell_makes_no_batched_lapack_call():
    assert lapack_batch_ranks(EchoCell(units=4).init, jax.random.key(0), X) == {0}
