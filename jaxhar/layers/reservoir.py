"""Echo state reservoirs: recurrent layers with fixed, sparse, random weights.

`Reservoir` is the classic single reservoir, as a Flax module. A *bank* is the default model's set
of many small reservoirs. Arguments and results are batch-first. Inside the loop over time the
batch axis is last, so that a sparse product gathers whole rows.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike

from jaxhar.features.batch import zero_padding
from jaxhar.numerics import backend

Weights = dict[str, jax.Array]

_POWER_ITERATIONS = 1000

BANK_LEAKS = (0.15, 0.6)
_BANK_FAN_IN = 4  # Recurrent connections into each unit.
_BANK_INPUTS = 3  # Input channels that each unit reads.
_BANK_BIAS_SCALE = 0.5
_VARIANCE_EPSILON = 1e-6  # Keeps the square root from magnifying a variance's rounding error.


class Reservoir(nn.Module):
    """A leaky echo state reservoir: `h <- (1 - leak) h + leak tanh(W_in u + b + W h)`.

    The state `h` starts at zero. Nothing is trained: the weights and the leak rate are drawn by
    `init` and kept in the collection `constants`, where `apply` reads them.

    Example:
        >>> reservoir = Reservoir(units=64)
        >>> variables = reservoir.init(jax.random.key(0), x)
        >>> features = reservoir.apply(variables, x)  # [batch, 128]
        >>> states = reservoir.apply(variables, x, return_states=True)  # [batch, time, 64]

    Attributes:
        units: The size of the state.
        fan_in: Recurrent connections into each unit. A step costs `units * fan_in` operations,
            where a dense matrix would cost `units ** 2`.
        leak: The leak rate, above 0 and at most 1. A lower rate gives a longer memory.
        spectral_radius: The largest absolute eigenvalue of `W`, met to within 1%.
        input_scale: The standard deviation of `W_in u` for standardised inputs.
        bias_scale: Biases are uniform between minus and plus this.
        size: If given, only the first `size` units are active and the rest stay at zero. This lets
            reservoirs of different sizes run together under `vmap`.
        dtype: The type of the states. By default it follows the input and the float32 weights.
    """

    units: int = 512
    fan_in: int = 4
    leak: float = 0.3
    spectral_radius: float = 0.9
    input_scale: float = 1.0
    bias_scale: float = 1.0
    size: int | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(
        self, x: jax.Array, mask: jax.Array | None = None, *, return_states: bool = False
    ) -> jax.Array:
        """Runs the reservoir over time.

        Args:
            x: Inputs `[batch, time, channels]`.
            mask: True at real steps and false at the padding after them, `[batch, time]`.
            return_states: Whether to return every state instead of their statistics.

        Returns:
            Each unit's mean and then its standard deviation over the real steps,
            `[batch, 2 * units]`, in at least float32. With `return_states`, the states
            `[batch, time, units]`, which are zero at padded steps.
        """
        weights = self.variable("constants", "weights", self._draw_weights, x.shape[-1]).value
        chex.assert_shape([weights["links"], weights["sources"]], (self.fan_in, self.units))
        names = "links", "input", "bias", "leak"
        x, *converted = promote_dtype(x, *(weights[name] for name in names), dtype=self.dtype)
        weights = {**weights, **dict(zip(names, converted, strict=True))}
        if return_states:
            return zero_padding(all_states(weights, x), mask)
        return pooled_states(weights, x, mask)

    def _draw_weights(self, channels: int) -> Weights:
        # Units are the first axis of each draw, so a unit's weights do not depend on `units`.
        link_key, source_key, input_key = jax.random.split(self.make_rng("params"), 3)
        size, shape = self.units if self.size is None else self.size, (self.units, self.fan_in)
        active = jnp.arange(self.units)[:, None] < size
        links = (active * jax.random.normal(link_key, shape)).T
        sources = jax.random.randint(source_key, shape, 0, size).T
        drive = active * jax.random.uniform(input_key, (self.units, 1 + channels), minval=-1)
        return {
            "links": links * self.spectral_radius / _spectral_radius(links, sources),
            "sources": sources,
            "bias": drive[:, :1] * self.bias_scale,
            "input": drive[:, 1:] * self.input_scale * (3 / channels) ** 0.5,
            "leak": jnp.float32(self.leak),
        }


def all_states(weights: Weights, x: jax.Array) -> jax.Array:
    """Returns a `Reservoir`'s states `[batch, time, units]` for `x [batch, time, channels]`."""
    advance = _recurrence(weights)

    def run_block(state: jax.Array, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        states = advance(state, _dense_drives(weights, inputs))
        return states[-1], jnp.stack(states)

    zeros = jnp.zeros((len(weights["bias"]), len(x)), x.dtype)
    _, states = backend.scan_blocks(run_block, zeros, x.transpose(1, 2, 0))
    return states.transpose(2, 0, 1)


def pooled_states(weights: Weights, x: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Returns the mean and standard deviation of `all_states` over time, `[batch, 2 * units]`.

    The sums are kept inside the loop, so memory does not grow with the number of steps.
    """
    advance = _recurrence(weights)

    def run_block(carry: tuple, block: tuple) -> tuple[tuple, None]:
        (state, total, squares), (inputs, is_real) = carry, block
        states = advance(state, _dense_drives(weights, inputs))
        for step, state in enumerate(states):
            counted = state if is_real is None else jnp.where(is_real[step], state, 0)
            counted = counted.astype(total.dtype)
            total, squares = total + counted, squares + counted * counted
        return (states[-1], total, squares), None

    zeros = jnp.zeros((len(weights["bias"]), len(x)), jnp.promote_types(x.dtype, jnp.float32))
    by_time = x.transpose(1, 2, 0), None if mask is None else mask.T
    start = zeros.astype(x.dtype), zeros, zeros
    (_, total, squares), _ = backend.scan_blocks(run_block, start, by_time)
    count = x.shape[1] if mask is None else mask.sum(axis=1)
    mean = total / count
    variance = squares / count - mean * mean
    is_constant = variance <= 0  # There the square root's gradient would be infinite.
    deviation = jnp.where(is_constant, 0, jnp.sqrt(jnp.where(is_constant, 1, variance)))
    return jnp.concatenate([mean, deviation]).T


def recurrent_matrix(weights: Weights) -> jax.Array:
    """Returns a `Reservoir`'s `W` as a dense matrix, `[units, units]`."""
    return _sparse_matrix(weights["links"], weights["sources"])(jnp.eye(len(weights["bias"])))


def _dense_drives(weights: Weights, inputs: jax.Array) -> jax.Array:
    """Computes `W_in u`, `[steps, units, batch]`, for `inputs [steps, channels, batch]`."""
    # By default a GPU would multiply with only ten bits of each float32's mantissa. With `einsum`
    # the result would be transposed, which takes a CPU twice as long.
    return jnp.dot(weights["input"], inputs, precision="highest").swapaxes(0, 1)


def _recurrence(weights: Weights) -> Callable[[jax.Array, jax.Array], list[jax.Array]]:
    """Builds the function that runs a reservoir through a few steps.

    It takes a state `[units, batch]` and `W_in u` for each step, and returns each step's state.
    """
    recurrent = _sparse_matrix(weights["links"], weights["sources"])

    def advance(state: jax.Array, drives: jax.Array) -> list[jax.Array]:
        states = []
        for drive in drives:
            target = jnp.tanh(drive + weights["bias"] + recurrent(state))
            state = state + weights["leak"] * (target - state)
            states.append(state)
        return states

    return advance


def _sparse_matrix(values: jax.Array, columns: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Builds the product of a sparse matrix with an array `[size, batch]`.

    Row `i` of the matrix has `values[:, i]` in `columns[:, i]`. They are sliced here, before any
    loop, where a GPU would otherwise spend a launch on each slice in every iteration.
    """
    terms = [(value[:, None], column) for value, column in zip(values, columns, strict=True)]

    def multiply(x: jax.Array) -> jax.Array:
        # Adding the terms one by one lets XLA fuse the whole product into one loop.
        return reduce(jnp.add, (value * _take_rows(x, column) for value, column in terms))

    return multiply


def _take_rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.asarray(x).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _spectral_radius(links: jax.Array, sources: jax.Array) -> jax.Array:
    """Estimates the spectral radius, to within 1%, as the rate at which `W` grows a vector."""
    recurrent = _sparse_matrix(links, sources)

    def multiply(vector: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        vector = recurrent(vector)
        norm = jnp.linalg.norm(vector)
        return vector / norm, jnp.log(norm)

    _, growth = jax.lax.scan(multiply, jnp.ones((links.shape[1], 1)), length=_POWER_ITERATIONS)
    return jnp.exp(growth[_POWER_ITERATIONS // 2 :].mean())


def draw_bank(
    key: jax.Array, spans: Sequence[range], units: int, input_scale: float, spectral_radius: float
) -> Weights:
    """Draws a bank of small reservoirs, whose input weights are sparse too.

    Args:
        key: A random key.
        spans: Ranges of input channels. Each gets one reservoir for each leak rate in `BANK_LEAKS`.
        units: The size of each reservoir.
        input_scale: The standard deviation of `W_in u` for standardised inputs.
        spectral_radius: The expected spectral radius. It is not measured for each reservoir.

    Returns:
        The weights for `pooled_bank`. The first axis of each array counts the reservoirs.
    """
    count, (value_key, index_key) = len(spans) * len(BANK_LEAKS), jax.random.split(key)
    normal = jax.random.normal(value_key, (count, _BANK_FAN_IN + _BANK_INPUTS + 1, units))
    uniform = jax.random.uniform(index_key, (count, _BANK_FAN_IN + _BANK_INPUTS, units))
    bounds = np.repeat([(span.start, len(span)) for span in spans], len(BANK_LEAKS), axis=0)
    first_channel, channel_count = bounds.T[..., None, None]
    return {
        "links": normal[:, :_BANK_FAN_IN] * spectral_radius / _BANK_FAN_IN**0.5,
        "sources": (uniform[:, :_BANK_FAN_IN] * units).astype(int),
        "input": normal[:, _BANK_FAN_IN:-1] * input_scale / _BANK_INPUTS**0.5,
        "channels": first_channel + (uniform[:, _BANK_FAN_IN:] * channel_count).astype(int),
        "bias": normal[:, -1, :, None] * _BANK_BIAS_SCALE,
        "leak": jnp.tile(jnp.array(BANK_LEAKS), len(spans)),
    }


class _BankCarry(NamedTuple):
    """One reservoir's state and its running statistics, each `[units, batch]`."""

    state: jax.Array
    total: jax.Array
    squares: jax.Array
    maximum: jax.Array
    positives: jax.Array
    trends: jax.Array  # [2, units, batch]


def pooled_bank(weights: Weights, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Runs a bank of reservoirs, and pools each unit's states over time.

    Args:
        weights: The result of `draw_bank`.
        x: Inputs `[batch, time, channels]` without padding.

    Returns:
        The statistics `[batch, reservoirs, 4 * units]`, which are the mean, standard deviation,
        maximum and fraction of positive states, and the trends `[batch, reservoirs, 2 * units]`,
        which are the first two coefficients of the states' cosine transform after the mean.
    """
    # Without the barrier, a GPU's compiler takes seconds to tile this together with what made `x`.
    by_time, steps = jax.lax.optimization_barrier(x).transpose(1, 2, 0), x.shape[1]
    cosines = np.cos(np.pi * np.outer((np.arange(steps) + 0.5) / steps, [1, 2])).astype(np.float32)

    def run_reservoir(reservoir: Weights) -> tuple[jax.Array, jax.Array]:
        advance = _recurrence(reservoir)
        project = jax.vmap(_sparse_matrix(reservoir["input"], reservoir["channels"]))

        def run_block(carry: _BankCarry, block: tuple) -> tuple[_BankCarry, None]:
            inputs, cosine = block
            states = jnp.stack(advance(carry.state, project(inputs)))
            return _BankCarry(
                states[-1],
                carry.total + states.sum(axis=0),
                carry.squares + (states * states).sum(axis=0),
                jnp.maximum(carry.maximum, states.max(axis=0)),
                carry.positives + (states > 0).sum(axis=0, dtype=states.dtype),
                carry.trends + (cosine[..., None, None] * states[:, None]).sum(axis=0),
            ), None

        zeros = jnp.zeros((len(reservoir["bias"]), x.shape[0]), x.dtype)
        start = _BankCarry(zeros, zeros, zeros, zeros - 1, zeros, jnp.stack([zeros, zeros]))
        end, _ = backend.scan_blocks(run_block, start, (by_time, cosines))
        mean = end.total / steps
        deviation = jnp.sqrt(jnp.maximum(end.squares / steps - mean * mean, 0) + _VARIANCE_EPSILON)
        statistics = jnp.concatenate([mean, deviation, end.maximum, end.positives / steps])
        return statistics, jnp.vstack(end.trends) / steps

    statistics, trends = backend.map_items(run_reservoir, weights)
    return statistics.transpose(2, 0, 1), trends.transpose(2, 0, 1)
