"""The plain networks that the papers compare with. The papers do not give their sizes.

See `Network` for how to call them.
"""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.features.batch import zero_padding
from jaxhar.layers.dense import Conv, Dense, max_pool
from jaxhar.layers.recurrent import Bidirectional, EchoCell, Recurrent
from jaxhar.models.network import Mask, Network, require_steps


class Mlp(Network):
    """Two hidden layers, of `first_units` and `hidden_units`, on the flattened window."""

    first_units: int = 128
    hidden_units: int = 64
    maskable: ClassVar[tuple[str, ...]] = ("first_units", "hidden_units")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        flat = zero_padding(x, mask).reshape(len(x), -1)
        x = nn.relu(Dense(self.first_units, name="first", **self.layer_options)(flat))
        return self.dense_head(x, self.hidden_units)


class _Convolutional(Network):
    """A network that starts with two convolutions of width 3 and a max pool of 2."""

    first_filters: int = 64
    second_filters: int = 128
    maskable: ClassVar[tuple[str, ...]] = ("first_filters", "second_filters")

    @nn.nowrap
    def convolve(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, Mask]:
        """Returns `[batch, time // 2 - 2, second_filters]` and its mask."""
        require_steps(x.shape[1], 6)
        x, options = zero_padding(x, mask), self.layer_options
        x = nn.relu(Conv(self.first_filters, 3, name="first_conv", **options)(x))
        x = nn.relu(max_pool(Conv(self.second_filters, 3, name="second_conv", **options)(x)))
        # An output is real if the last sample that it saw is. Even the shortest clip keeps one.
        return x, None if mask is None else jnp.asarray(mask)[:, 5::2].at[:, 0].set(True)


class Cnn(_Convolutional):
    """Two convolutions and a max pool, then a hidden layer of `hidden_units`."""

    hidden_units: int = 64
    maskable: ClassVar[tuple[str, ...]] = (*_Convolutional.maskable, "hidden_units")
    small_products: ClassVar[bool] = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        return self.dense_head(zero_padding(*self.convolve(x, mask)), self.hidden_units)


class CnnEsn(_Convolutional):
    """`Cnn` with PAR-Net's reservoir, of `reservoir_units`, before the hidden layer."""

    reservoir_units: int = 32
    hidden_units: int = 64
    maskable: ClassVar[tuple[str, ...]] = (*Cnn.maskable, "reservoir_units")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        x, mask = self.convolve(x, mask)
        x = EchoCell(self.reservoir_units, dtype=self.dtype, name="reservoir")(x)
        return self.dense_head(zero_padding(x, mask), self.hidden_units)


class Lstm(Network):
    """A stack of `layers` LSTMs of `units` each, classified by the final output."""

    units: int = 64
    layers: int = 2
    maskable: ClassVar[tuple[str, ...]] = ("units",)
    cell: ClassVar[str] = "lstm"
    bidirectional: ClassVar[bool] = False
    small_products: ClassVar[bool] = True

    @nn.nowrap
    def recurrent_input(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, Mask]:
        return zero_padding(x, mask), mask

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        x, mask = self.recurrent_input(x, mask)
        layer = Bidirectional if self.bidirectional else Recurrent
        for depth in range(self.layers):
            name = f"recurrent_{depth}"
            x = layer(self.cell, self.units, name=name, **self.layer_options)(x, mask)
        # The backward direction, if there is one, ends at the first time step.
        x = x.swapaxes(0, 1)
        return self.logits(jnp.concatenate([x[-1, :, : self.units], x[0, :, self.units :]], -1))


class Gru(Lstm):
    """`Lstm` with GRU layers."""

    cell: ClassVar[str] = "gru"


class BiLstm(Lstm):
    """`Lstm` with bidirectional layers, of `units` in each direction."""

    bidirectional: ClassVar[bool] = True


class BiGru(Gru):
    """`Gru` with bidirectional layers, of `units` in each direction."""

    bidirectional: ClassVar[bool] = True


class CnnLstm(Lstm, _Convolutional):
    """Two convolutions and a max pool, then `Lstm`."""

    maskable: ClassVar[tuple[str, ...]] = (*_Convolutional.maskable, "units")

    @nn.nowrap
    def recurrent_input(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, Mask]:
        return self.convolve(x, mask)


class CnnGru(CnnLstm):
    """Two convolutions and a max pool, then `Gru`."""

    cell: ClassVar[str] = "gru"
