"""Convolutions on arrays that have time as their first axis, for deep convolutional networks.

With time first, a Fourier transform over time is one plain matrix product. A wide convolution then
takes a half to a quarter of the multiplications, and no copy of its input for each tap.
"""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype

from jaxhar.layers.dense import Layer, affine, make_param, zeros
from jaxhar.layers.norm import BatchNorm

_MAX_TILE = 256  # The most output steps in one transform.
_MOVE_COST = 32  # Writing and reading one value takes about as long as this many multiplications.


class TimeMajorConv(Layer):
    """`Conv` for `[time, ..., channels]`. It has the same parameters and, up to rounding, results.

    Attributes:
      features: The number of output channels.
      width: The number of time steps in the kernel.
      padding: The number of zeros before and after the input.
      stride: The number of time steps from one output to the next.
      use_bias: Whether to add a bias. See `Layer` for `dtype` and `kernel_init`.
    """

    features: int
    width: int
    padding: tuple[int, int] = (0, 0)
    stride: int = 1
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = make_param(
            self, "kernel", self.kernel_init, self.width, x.shape[-1], self.features
        )
        bias = make_param(self, "bias", zeros, self.features) if self.use_bias else None
        x, kernel, bias = promote_dtype(x, kernel, bias, dtype=self.dtype)
        y = convolve(x, kernel, self.padding, self.stride)
        return y if bias is None else y + bias


def convolve(
    x: jax.Array, kernel: jax.Array, padding: tuple[int, int] = (0, 0), stride: int = 1
) -> jax.Array:
    """Convolves over the first axis, directly or by Fourier transforms, whichever is less work.

    Args:
      x: `[time, ..., inputs]`.
      kernel: `[width, inputs, features]`.
      padding: The number of zeros before and after `x`.
      stride: The number of time steps from one output to the next.

    Returns:
      `[output steps, ..., features]`.
    """
    width, inputs, features = kernel.shape
    outputs = (len(x) + sum(padding) - width) // stride + 1

    def fourier_cost(tiles: int) -> float:
        size = math.ceil(outputs / tiles)
        span = len(x) if tiles == 1 else (size - 1) * stride + width
        planes = 1.5 * (span + max(padding) * (tiles == 1))
        products = inputs * features + span * inputs + size * features
        copies = (span * inputs + size * features) * (tiles > 1)
        return tiles * (
            planes * (products + _MOVE_COST * (inputs + features)) + _MOVE_COST * copies
        )

    tiles = min(range(math.ceil(outputs / _MAX_TILE), outputs + 1), key=fourier_cost)
    if width == 1 or outputs * width * inputs * (features + _MOVE_COST) <= fourier_cost(tiles):
        taps = _windows(x, padding, width, outputs, stride)
        return affine(jnp.concatenate(taps, axis=-1), kernel.reshape(-1, features))
    if tiles == 1:
        return _fourier_convolve(x, kernel, padding, stride)
    size = math.ceil(outputs / tiles)
    span, hop = (size - 1) * stride + width, size * stride
    tiled = jnp.stack(_windows(x, padding, tiles, span, 1, hop), axis=1)
    y = _fourier_convolve(tiled, kernel, (0, 0), stride).swapaxes(0, 1)
    return y.reshape(tiles * size, *y.shape[2:])[:outputs]


def _windows(
    x: jax.Array, padding: tuple[int, int], count: int, length: int, stride: int, hop: int = 1
) -> list[jax.Array]:
    """Cuts `count` slices of `length` steps, `hop` apart. Zeros are added where `x` ends early."""
    span = (length - 1) * stride + 1
    after = max(0, (count - 1) * hop + span - len(x) - padding[0])
    x = jnp.pad(x, [(padding[0], after), *[(0, 0)] * (x.ndim - 1)])
    return [jax.lax.slice_in_dim(x, n * hop, n * hop + span, stride) for n in range(count)]


def _fourier_convolve(
    x: jax.Array, kernel: jax.Array, padding: tuple[int, int], stride: int
) -> jax.Array:
    of_input, of_kernel, inverse = _transforms(len(x), len(kernel), padding, stride)

    def transform(matrix: np.ndarray, array: jax.Array) -> jax.Array:
        result = _product(matrix.astype(array.dtype), array.reshape(len(array), -1))
        return result.reshape(len(matrix), -1, array.shape[-1])

    y = transform(inverse, transform(of_input, x) @ transform(of_kernel, kernel))
    return y.reshape(len(y), *x.shape[1:-1], y.shape[-1])


def _product(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix @ x`. Its gradient uses a stored transpose, for which XLA has a faster product."""

    @jax.custom_gradient
    def multiply(x: jax.Array) -> tuple[jax.Array, Callable]:
        return matrix @ x, lambda gradient: np.ascontiguousarray(matrix.T) @ gradient

    return multiply(x)


@functools.cache
def _transforms(
    steps: int, width: int, padding: tuple[int, int], stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real matrices with which the convolution is `inverse @ ((of_input @ x) * (of_kernel @ w))`.

    Each frequency takes three rows, by Gauss's rule for a complex product:
    `(a + ib)(c + id) = c(a + b) - b(c + d) + i (c(a + b) + a(d - c))`.
    """
    period = (steps + max(padding)) | 1  # An odd period has no Nyquist frequency to treat apart.
    frequencies = 2j * np.pi * np.arange(1, period // 2 + 1)[:, None] / period
    starts = np.arange(0, steps + sum(padding) - width + 1, stride) - padding[0]
    x, w, y = (np.exp(frequencies * n) for n in (-np.arange(steps), np.arange(width), starts))
    of_input = np.vstack([np.ones(steps), x.real + x.imag, x.imag, x.real])
    of_kernel = np.vstack([np.ones(width), w.real, w.real + w.imag, w.imag - w.real])
    inverse = np.vstack([np.full(len(starts), 0.5), y.real - y.imag, -y.real, -y.imag])
    return of_input, of_kernel, np.ascontiguousarray(inverse.T) * 2 / period


def row_weights(mask: jax.Array | None, example_weights: jax.Array | None) -> jax.Array:
    """Combines `mask [batch, time]` and `example_weights [batch]` for `batch_norm`.

    Either may be None. The result broadcasts to `[time, batch]`.
    """
    weights = jnp.ones(1) if example_weights is None else example_weights
    return weights[None] if mask is None else weights * mask.T


def batch_norm(norm: BatchNorm, x: jax.Array, train: bool, weights: jax.Array) -> jax.Array:
    """Applies `norm` to `x [time, ..., batch, channels]`, with the result of `row_weights`."""
    weights = jnp.expand_dims(weights, range(1, x.ndim - 2))
    rows = x.reshape(-1, x.shape[-1])
    return norm(rows, train, weights=jnp.broadcast_to(weights, x.shape[:-1]).ravel()).reshape(
        x.shape
    )


def fill_padding(x: jax.Array, mask: jax.Array | None, value: float = 0) -> jax.Array:
    """Sets `x [time, ..., batch, channels]` to `value` where `mask [batch, time]` is false."""
    if mask is None:
        return x
    return jnp.where(jnp.expand_dims(mask.T, (*range(1, x.ndim - 2), -1)), x, value)


def mean_over_time(x: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Averages `x [time, ..., batch, channels]` over the steps that `mask [batch, time]` marks."""
    steps = len(x) if mask is None else mask.sum(axis=1, keepdims=True)
    return fill_padding(x, mask).sum(axis=0, dtype=jnp.promote_types(x.dtype, jnp.float32)) / steps
