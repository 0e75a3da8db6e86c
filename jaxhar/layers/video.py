"""(2+1)D convolution layers for video, on `[batch, time, height, width, channels]`.

They take the keyword arguments `dtype` and `kernel_init` of `Layer`.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype

from jaxhar.layers.dense import Layer, affine, make_param
from jaxhar.layers.norm import ClipNorm

_TIME, _HEIGHT, _WIDTH = 1, 2, 3
_KERNEL_SIZES = ((1, 3, 3), (3, 1, 1), (1, 1, 1))


class Conv3D(Layer):
    """A spatial, temporal or pointwise convolution, with "same" padding and no bias.

    Like `dense.Conv` it is one matrix product. Neighbours in width are stacked before the product,
    and those in height or time are summed after it. That moves a third of the data that stacking
    all nine neighbours would.

    Attributes:
        features: The number of output channels.
        kernel_size: The sizes in time, height and width: (1, 3, 3), (3, 1, 1) or (1, 1, 1).
    """

    features: int
    kernel_size: tuple[int, int, int]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        size = frames, rows, columns = tuple(self.kernel_size)
        if size not in _KERNEL_SIZES:
            raise ValueError(f"Conv3D's kernel_size is {size}. Choose from {_KERNEL_SIZES}.")
        kernel = make_param(self, "kernel", self.kernel_init, *size, x.shape[-1], self.features)
        x, kernel = promote_dtype(x, kernel, dtype=self.dtype)
        x = _spread(_WIDTH, x) if columns > 1 else x
        matrix = kernel.reshape(frames * rows, x.shape[-1], -1).swapaxes(0, 1)
        y = affine(x, matrix.reshape(x.shape[-1], -1))
        return _collect(_TIME if frames > 1 else _HEIGHT, y) if frames * rows > 1 else y


class Conv2Plus1D(Layer):
    """A 3 x 3 convolution within each frame, a ReLU, one of width 3 across frames, and a norm.

    Attributes:
        features: The number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Conv3D(self.features, (1, 3, 3), name="spatial", **self.layer_options)(x)
        x = Conv3D(self.features, (3, 1, 1), name="temporal", **self.layer_options)(nn.relu(x))
        return ClipNorm(self.dtype, name="norm")(x)


class ResidualBlock(Layer):
    """Two `Conv2Plus1D` layers with a skip connection around them.

    Attributes:
        features: The number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        (x,) = promote_dtype(x, dtype=self.dtype)
        y = nn.relu(Conv2Plus1D(self.features, name="first", **self.layer_options)(x))
        y = Conv2Plus1D(self.features, name="second", **self.layer_options)(y)
        if x.shape[-1] != self.features:
            x = Conv3D(self.features, (1, 1, 1), name="projection", **self.layer_options)(x)
        return nn.relu(x + y)


def fold_pixels(x: jax.Array) -> jax.Array:
    """Halves height and width by moving each 2 x 2 patch into the channels."""
    patches = _patches(x).swapaxes(3, 4)
    return patches.reshape(*patches.shape[:4], -1)


def average_pool(x: jax.Array) -> jax.Array:
    """Halves height and width by the mean of each 2 x 2 patch."""
    patches = _patches(x)
    return sum(patches[:, :, :, row, :, column] for row in (0, 1) for column in (0, 1)) / 4  # type: ignore[return-value]


def _patches(x: jax.Array) -> jax.Array:
    """`[batch, time, rows, 2, columns, 2, channels]`, without an odd last row or column."""
    rows, columns = x.shape[2] // 2, x.shape[3] // 2
    return x[:, :, : 2 * rows, : 2 * columns].reshape(*x.shape[:2], rows, 2, columns, 2, -1)


def _shifted(x: jax.Array, axis: int, offset: int) -> jax.Array:
    """Gives position `i` the value at `i + offset`, or zero beyond the edge."""
    edges = [(-offset, offset, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges) if offset else x


def _stack_neighbours(x: jax.Array, axis: int, step: int) -> jax.Array:
    return jnp.concatenate([_shifted(x, axis, offset) for offset in (-step, 0, step)], axis=-1)


def _sum_neighbours(x: jax.Array, axis: int, step: int) -> jax.Array:
    before, centre, after = jnp.split(x, 3, axis=-1)
    return _shifted(before, axis, -step) + centre + _shifted(after, axis, step)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _spread(axis: int, x: jax.Array) -> jax.Array:
    """Joins the channels of the previous, this and the next position, which triples them."""
    return _stack_neighbours(x, axis, 1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _collect(axis: int, x: jax.Array) -> jax.Array:
    """Sums three thirds of the channels: from the previous, this and the next position."""
    return _sum_neighbours(x, axis, 1)


# The gradient of each is the other one, mirrored.
_spread.defvjp(
    lambda axis, x: (_spread(axis, x), None),
    lambda axis, saved, grad: (_sum_neighbours(grad, axis, -1),),
)
_collect.defvjp(
    lambda axis, x: (_collect(axis, x), None),
    lambda axis, saved, grad: (_stack_neighbours(grad, axis, -1),),
)
