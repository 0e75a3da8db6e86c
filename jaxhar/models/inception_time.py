"""InceptionTime (Ismail Fawaz and others, 2020): residual modules of wide parallel convolutions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.layers.dense import Layer, make_param
from jaxhar.layers.norm import BatchNorm
from jaxhar.layers.time_major import (
    TimeMajorConv,
    batch_norm,
    convolve,
    fill_padding,
    mean_over_time,
    row_weights,
)
from jaxhar.models.network import Mask, Network

_MODULES_PER_SHORTCUT = 3


class InceptionTime(Network):
    """One network of the paper's ensemble of five. See `Network` for how to call it.

    Attributes:
      filters: The filters of the bottleneck and of each of a module's four branches.
      depth: The number of modules. A shortcut spans every three.
      kernel_width: The width of the widest convolution. The others have a half and a quarter of it.
    """

    filters: int = 32
    depth: int = 6
    kernel_width: int = 40

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        mask: Mask = None,
        example_weights: jax.Array | None = None,
    ) -> jax.Array:
        options, weights = self.layer_options, row_weights(mask, example_weights)

        def normalised(x: jax.Array, name: str) -> jax.Array:
            return batch_norm(BatchNorm(dtype=self.dtype, name=name), x, train, weights)

        x = skipped = fill_padding(x.swapaxes(0, 1), mask)
        for depth in range(self.depth):
            module = _Inception(self.filters, self.kernel_width, name=f"module_{depth}", **options)
            x = nn.relu(normalised(module(x, mask), f"norm_{depth}"))
            if (depth + 1) % _MODULES_PER_SHORTCUT == 0:
                name = f"shortcut_{depth}"
                shortcut = TimeMajorConv(x.shape[-1], 1, use_bias=False, name=name, **options)
                x = skipped = nn.relu(x + normalised(shortcut(skipped), f"{name}_norm"))
        return self.logits(mean_over_time(x, mask))


class _Inception(Layer):
    """Maps `[time, batch, channels]` to `[time, batch, 4 * filters]`."""

    filters: int
    kernel_width: int

    @nn.compact
    def __call__(self, x: jax.Array, mask: Mask) -> jax.Array:
        def pointwise(x: jax.Array, name: str) -> jax.Array:
            return TimeMajorConv(self.filters, 1, use_bias=False, name=name, **self.layer_options)(
                x
            )

        pooled = pointwise(
            fill_padding(_max_of_three(fill_padding(x, mask, -jnp.inf)), mask), "pool"
        )
        x = fill_padding(pointwise(x, "bottleneck") if x.shape[-1] > 1 else x, mask)
        # Padded with zeros to one width, the three kernels share one transform of the input.
        before, after = _same_padding(self.kernel_width)
        kernels = []
        for number in range(3):
            width = max(1, self.kernel_width // 2**number)
            shape = width, x.shape[-1], self.filters
            kernel = make_param(self, f"kernel_{number}", self.kernel_init, *shape)
            start, end = _same_padding(width)
            kernels.append(jnp.pad(kernel, [(before - start, after - end), (0, 0), (0, 0)]))
        joined = jnp.concatenate(kernels, axis=-1).astype(pooled.dtype)
        return jnp.concatenate(
            [convolve(x.astype(pooled.dtype), joined, (before, after)), pooled], -1
        )


def _same_padding(width: int) -> tuple[int, int]:
    return (width - 1) // 2, width // 2


def _max_of_three(x: jax.Array) -> jax.Array:
    """The largest of each time step and its two neighbours."""
    padded = jnp.pad(x, [(1, 1), (0, 0), (0, 0)], constant_values=-jnp.inf)
    neighbour = jnp.where(padded[:-2] >= padded[2:], padded[:-2], padded[2:])
    return jnp.where(x >= neighbour, x, neighbour)
