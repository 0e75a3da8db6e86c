import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from jaxhar.layers.recurrent import Bidirectional, EchoCell, Recurrent, stable_gain
from jaxhar.numerics import backend
from tests.support import assert_trees_close, lapack_batch_ranks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 5, 2)).astype(np.float32)
LONG = RNG.normal(size=(3, 19, 2)).astype(np.float32)  # Two unrolled iterations and a remainder.
LENGTHS = np.array([5, 3, 1])


def textbook(cell, params, x):
    """One clip `[time, features]`, written out step by step for automatic differentiation."""
    squash, sigmoid = jax.nn.relu if cell == "relu_lstm" else jnp.tanh, jax.nn.sigmoid
    h = c = jnp.zeros(4)
    for u in x:
        drive, echo = u @ params["kernel"] + params["bias"], h @ params["recurrent"]
        if cell == "gru":
            drive, echo = drive.reshape(3, 4), (echo + params["echo_bias"]).reshape(3, 4)
            z, r = sigmoid(drive[0] + echo[0]), sigmoid(drive[1] + echo[1])
            h = z * h + (1 - z) * jnp.tanh(drive[2] + r * echo[2])
        else:
            i, f, g, o = (drive + echo).reshape(4, 4)
            c = sigmoid(f) * c + sigmoid(i) * squash(g)
            h = sigmoid(o) * squash(c)
        yield h


@pytest.mark.parametrize(("cell", "reverse"), [("lstm", False), ("relu_lstm", True), ("gru", True)])
def test_outputs_and_gradients_match_the_textbook_on_each_clip_alone(cell, reverse):
    layer, mask = Recurrent(cell, 4, reverse), np.arange(5) < LENGTHS[:, None]
    shapes = jax.eval_shape(layer.init, jax.random.key(0), X)["params"]
    params = jax.tree.map(lambda leaf: RNG.normal(size=leaf.shape).astype(np.float32), shapes)
    weights, way = RNG.normal(size=(3, 5, 4)) * mask[..., None], -1 if reverse else 1

    def ours(params, x):
        return (layer.apply({"params": params}, x, mask) * weights).sum()

    def theirs(params, x):
        clips = [
            list(textbook(cell, params, x[b, :n][::way]))[::way] for b, n in enumerate(LENGTHS)
        ]
        return sum((jnp.stack(h) * weights[b, : len(h)]).sum() for b, h in enumerate(clips))

    results = (jax.jit(jax.value_and_grad(loss, (0, 1)))(params, X) for loss in (ours, theirs))
    assert_trees_close(*results, atol=2e-5)


def test_the_lstm_starts_as_in_keras():
    params = Recurrent("lstm", 4).init(jax.random.key(0), X)["params"]
    np.testing.assert_array_equal(params["bias"], np.repeat([0, 1, 0, 0], 4))
    np.testing.assert_allclose(params["recurrent"] @ params["recurrent"].T, np.eye(4), atol=1e-5)


@pytest.fixture(scope="module")
def cell():
    return jax.device_get(jax.jit(EchoCell(units=16).init)(jax.random.key(1), LONG))


def blended(cell, alpha):
    r = cell["constants"]["fixed"]["gaussian"].astype(float)
    return (alpha * (r + r.T) + (1 - alpha) * (r - r.T)) / 2


def exact_gain(matrix, d):
    z = np.linalg.eigvals(matrix)
    x, m = z.real, np.abs(z) ** 2
    return np.min((np.sqrt((1 - d) ** 2 * x**2 + m * (1 - (1 - d) ** 2)) - (1 - d) * x) / (d * m))


def test_the_echo_cell_follows_its_equation(cell):
    matrix = blended(cell, 0.5)
    recurrent, state, outputs = 0.99 * exact_gain(matrix, 0.1) * matrix, np.zeros((3, 16)), []
    for u in LONG.swapaxes(0, 1):
        state += 0.1 * (
            u @ cell["constants"]["fixed"]["input"] + np.tanh(state) @ recurrent - state
        )
        outputs.append(np.tanh(state))
    np.testing.assert_allclose(
        EchoCell(units=16).apply(cell, LONG), np.stack(outputs, 1), atol=2e-4
    )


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
        return (EchoCell(units=16).apply({**cell, "params": params}, LONG) ** 2).sum()

    grads = jax.jit(jax.grad(energy))(cell["params"])
    assert set(grads) == {"alpha_logit", "decay_logit", "rho", "sw"}
    assert all(grad.shape == () and grad != 0 for grad in grads.values())
    table = cell["constants"]["fixed"]["inverse_gains"]
    assert jax.grad(stable_gain, (1, 2))(table, 0.3, -1.0) == (0, 0)


def test_the_echo_cell_makes_no_batched_lapack_call():
    assert lapack_batch_ranks(EchoCell(units=4).init, jax.random.key(0), LONG) == {0}


def test_the_echo_cells_gradients_match_automatic_differentiation(cell):
    fixed, weights = cell["constants"]["fixed"], RNG.normal(size=(3, 5, 16))

    def ours(params, x):
        return (EchoCell(units=16).apply({**cell, "params": params}, x) * weights).sum()

    def by_steps(params, x):
        logits, r = (params["alpha_logit"], params["decay_logit"]), fixed["gaussian"]
        alpha, decay = map(jax.nn.sigmoid, logits)
        scale = params["rho"] * 0.99 * stable_gain(fixed["inverse_gains"], *logits)
        matrix, state, total = scale * (alpha * (r + r.T) + (1 - alpha) * (r - r.T)) / 2, 0, 0
        for step in range(5):
            echo = jnp.tanh(state) @ matrix if step else 0
            state += decay * (params["sw"] * x[:, step] @ fixed["input"] + echo - state)
            total += (jnp.tanh(state) * weights[:, step]).sum()
        return total

    for decay_logit in -5.5, 1.0:
        params = {**cell["params"], "decay_logit": np.float32(decay_logit)}
        assert_trees_close(*(jax.jit(jax.grad(f, (0, 1)))(params, X) for f in (ours, by_steps)))


def test_the_eigenvalues_that_an_accelerator_asks_the_host_for_are_the_same(cell, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, cpu, default: default(x))
    traced = jax.jit(EchoCell(units=16).init).trace(jax.random.key(1), LONG)
    assert "pure_callback" in str(traced.jaxpr)
    assert_trees_close(traced.lower().compile()(jax.random.key(1), LONG), cell, atol=1e-4)


@pytest.mark.parametrize("layer", [EchoCell(32), Bidirectional("gru", 4), Recurrent("lstm", 4)])
def test_the_accelerators_mapping_gives_the_same_outputs_and_gradients(layer):
    mask = () if isinstance(layer, EchoCell) else (np.arange(19) < np.array([[19], [9], [1]]),)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), LONG)
    variables = jax.tree.map(lambda leaf: np.float32(RNG.uniform(-0.3, 0.3, leaf.shape)), shapes)

    if isinstance(layer, EchoCell):
        variables = jax.jit(layer.init)(jax.random.key(0), LONG)

    @jax.jit
    def result(params, x):
        y, pull_back = jax.vjp(
            lambda p, x: layer.apply(variables | {"params": p}, x, *mask), params, x
        )
        return y, pull_back(y)

    results, products = [], []
    for mapping in backend.CPU, backend.ACCELERATOR:
        with backend.use(mapping), jax.default_matmul_precision("highest"):
            results.append(result(variables["params"], LONG))
            products.append(str(result.trace(variables["params"], LONG).jaxpr).count("dot_general"))
    assert_trees_close(*results, atol=1e-4)
    assert products[1] < products[0]
