"""Normalisation and dropout whose results do not depend on padding or on the number of devices."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from flax.linen.dtypes import canonicalize_dtype
from flax.typing import Dtype, Initializer

from jaxhar.layers.dense import make_param, ones, zeros

_EPSILON = 1e-3  # Keras's value.


class BatchNorm(nn.Module):
    """Batch normalisation over the real examples and time steps of the whole batch.

    `nn.BatchNorm` averages the devices' means, which is wrong when they hold different numbers of
    real examples. The statistics are float32, and the running ones are kept in `batch_stats`.

    Attributes:
        momentum: The decay of the running statistics.
        epsilon: A constant that is added to the variance.
        use_scale: Whether to multiply by a learned scale.
        use_bias: Whether to add a learned bias.
        scale_init: The initialiser of the scale.
        bias_init: The initialiser of the bias.
        dtype: The type of the result. By default it is inferred from the input and the parameters.
    """

    momentum: float = 0.99
    epsilon: float = _EPSILON
    use_scale: bool = True
    use_bias: bool = True
    scale_init: Initializer = ones
    bias_init: Initializer = zeros
    dtype: Dtype | None = None

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool,
        mask: jax.Array | None = None,
        *,
        weights: jax.Array | None = None,
        axis_name: str | None = None,
    ) -> jax.Array:
        """Normalises each feature. Under a `BatchAdapter` the last two arguments are filled in.

        Args:
            x: `[batch, ..., features]`.
            train: Whether to use this batch's statistics, and to update the running ones.
            mask: `[batch, time]`, true at real time steps.
            weights: `[batch]`, zero for examples that only fill the batch.
            axis_name: The mapped axis of the devices that share the batch.

        Returns:
            An array of the same shape as `x`.
        """
        features = x.shape[-1]
        scale = make_param(self, "scale", self.scale_init, features) if self.use_scale else 1
        bias = make_param(self, "bias", self.bias_init, features) if self.use_bias else 0
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, features)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, features)
        steps = self.variable("batch_stats", "steps", jnp.zeros, ())
        dtype = self.dtype or jnp.result_type(x, scale, bias, float)
        x = _at_least_float32(x)
        mean, variance = running_mean.value, running_variance.value
        if train:
            mean, variance = _moments(x, mask, weights, axis_name)
        if train and not self.is_initializing():
            # The first steps count for more, so that a short run has usable statistics too.
            rate = jnp.maximum(1 - self.momentum, 4 / (4 + steps.value))
            for running, value in (running_mean, mean), (running_variance, variance):
                running.value = running.value + rate * (value - running.value)
            steps.value = steps.value + 1  # Not `+=`, which would change a caller's NumPy array.
        return ((x - mean) * (scale * jax.lax.rsqrt(variance + self.epsilon)) + bias).astype(dtype)


def _moments(
    x: jax.Array, mask: jax.Array | None, weights: jax.Array | None, axis_name: str | None
) -> tuple[jax.Array, jax.Array]:
    """The weighted mean and variance of each feature, over all devices."""

    def total(values: jax.Array) -> jax.Array:
        local = values.sum(range(x.ndim - 1))
        return jax.lax.psum(local, axis_name) if axis_name else local

    weights = jnp.ones(len(x)) if weights is None else weights
    weights = weights if mask is None else weights[:, None] * mask
    weights = jnp.expand_dims(weights, range(weights.ndim, x.ndim))
    weights = jnp.broadcast_to(weights, (*x.shape[:-1], 1))
    count = total(weights)
    mean = total(weights * x) / count
    return mean, total(weights * jnp.square(x - mean)) / count


class ClipNorm(nn.Module):
    """Standardises each example over all its values, then scales and shifts each channel.

    The video network uses it because batch statistics from a few people's clips do not carry over
    to another person. `[batch, ..., channels]` keeps its shape.

    Attributes:
        dtype: The type of the result. By default it is inferred from the input and the parameters.
    """

    dtype: Dtype | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = make_param(self, "scale", ones, x.shape[-1])
        bias = make_param(self, "bias", zeros, x.shape[-1])
        flat = jax.nn.standardize(_at_least_float32(x).reshape(len(x), -1), epsilon=_EPSILON)
        dtype = canonicalize_dtype(x, scale, bias, dtype=self.dtype)
        return (flat.reshape(x.shape) * scale + bias).astype(dtype)


def layer_norm(x: jax.Array) -> jax.Array:
    """Standardises the last axis, with no learned scale or bias."""
    precise = _at_least_float32(x)
    centred = precise - precise.mean(axis=-1, keepdims=True)
    variance = jnp.square(centred).mean(axis=-1, keepdims=True)
    return (centred * jax.lax.rsqrt(variance + _EPSILON)).astype(jnp.result_type(x, float))


def _at_least_float32(x: jax.Array) -> jax.Array:
    return jnp.asarray(x, jnp.result_type(x, jnp.float32))


@struct.dataclass
class TracedRate:
    """A dropout rate in the form that `Dropout` computes with, so that it can be traced.

    A float32 rate would round the threshold, and drop other values than the plain number does.
    """

    threshold: Any  # A value is dropped if its 32 random bits are below this.
    gain: Any  # The factor on the other values.

    @classmethod
    def of(cls, rate: float) -> "TracedRate":
        return cls(np.uint32(rate * (2**32 - 1)), np.float32(1) / np.float32(1 - rate))


class Dropout(nn.Module):
    """Dropout whose draws follow the example and the unit, and not their place in the array.

    Each draw is a hash of the `dropout` random key, the example's id, the position and the unit. So
    a wider layer repeats a narrower one's draws, and spreading a batch over devices changes none.

    Attributes:
        rate: The probability that a value is set to zero.
    """

    rate: float | TracedRate

    @nn.compact
    def __call__(self, x: jax.Array, train: bool, *, ids: jax.Array | None = None) -> jax.Array:
        """Drops values at random, and scales the others by `1 / (1 - rate)`.

        Args:
            x: `[batch, ..., units]`.
            train: If false, `x` is returned as it is.
            ids: `[batch]`, a whole number for each example. A `BatchAdapter` fills it in. By
                default the examples are numbered in order.

        Returns:
            An array of the same shape and type as `x`.
        """
        if not train or self.rate == 0:
            return x
        salt = jax.random.key_data(self.make_rng("dropout"))
        ids = jnp.arange(len(x)) if ids is None else ids
        positions = jnp.arange(math.prod(x.shape[1:-1]), dtype=jnp.uint32)
        rows = _hash(_hash(ids.astype(jnp.uint32) ^ salt[0])[:, None] + _hash(positions ^ salt[1]))
        units = jnp.arange(x.shape[-1], dtype=jnp.uint32) * np.uint32(0x9E3779B9)
        draws = _hash(rows.reshape(*x.shape[:-1], 1) + units)
        rate = self.rate if isinstance(self.rate, TracedRate) else TracedRate.of(self.rate)
        gain = rate.gain.astype(jnp.result_type(x, float))
        return jnp.where(draws >= rate.threshold, x * gain, 0)


def _hash(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser. Unlike JAX's generator, it fuses with the operations around it."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
