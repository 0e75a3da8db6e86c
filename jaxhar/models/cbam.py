"""CNN-CBAM-BiLSTM: a CNN on each part of a window, a BiLSTM across the parts, and attention."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.core.errors import UserError, listing
from jaxhar.features.batch import time_mean, zero_padding
from jaxhar.layers.attention import ChannelAttention, SpatialAttention
from jaxhar.layers.dense import Conv, max_pool
from jaxhar.layers.norm import BatchNorm, Dropout
from jaxhar.layers.recurrent import Bidirectional
from jaxhar.models.network import Mask, Network, check_dropout, require_steps

_ATTENTIONS = ("both", "channel", "spatial", "none")
_CONV_WIDTH = 4


class Cbam(Network):
    """CNN-CBAM-BiLSTM. See `Network` for how to call it.

    The paper puts CBAM's channel attention before the BiLSTM and its spatial attention after it.
    `layers.attention.CBAM` has both in one block.

    Attributes:
        parts: The number of parts that a window is cut into. Each needs 11 samples or more.
        filters: The channels of both convolutions.
        units: The size of the BiLSTM in each direction.
        hidden_units: The size of the classifier's hidden layer.
        dropout: The dropout rate after the convolutions and after the BiLSTM.
        attention: Which attention layers to use: "both", "channel", "spatial" or "none".
        relu: Whether the BiLSTM uses ReLU in place of tanh, as in the paper's Table 4.
    """

    parts: int = 4
    filters: int = 128
    units: int = 100
    hidden_units: int = 100
    dropout: float = 0.5
    attention: str = "both"
    relu: bool = False
    maskable: ClassVar[tuple[str, ...]] = ("filters", "hidden_units")

    def __post_init__(self) -> None:
        if self.attention not in _ATTENTIONS:
            known = listing(_ATTENTIONS)
            raise UserError(f"model.attention is {self.attention!r}. Choose from {known}.")
        check_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        x, mask = self._cut_into_parts(zero_padding(x, mask), mask)
        x = self._encode_parts(x, train)
        cell = "relu_lstm" if self.relu else "lstm"
        x = Bidirectional(cell, self.units, name="recurrent_0", **self.layer_options)(x, mask)
        x = time_mean(Dropout(self.dropout)(x, train), mask)
        x = BatchNorm(dtype=self.dtype, name="norm")(x, train)
        if self.attention in ("both", "spatial"):
            x = SpatialAttention(name="spatial", **self.layer_options)(x)
        return self.dense_head(x, self.hidden_units)

    @nn.nowrap
    def _cut_into_parts(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, Mask]:
        """Returns `[batch, parts, time, channels]`, padded with zeros, and which parts are real."""
        require_steps(x.shape[1], self.parts * (3 * _CONV_WIDTH - 1))
        length = -(-x.shape[1] // self.parts)
        x = jnp.pad(x, ((0, 0), (0, self.parts * length - x.shape[1]), (0, 0)))
        if mask is not None:
            mask = length * jnp.arange(self.parts) < mask.sum(axis=1, keepdims=True)
        return x.reshape(len(x), self.parts, length, -1), mask

    @nn.nowrap
    def _encode_parts(self, parts: jax.Array, train: bool) -> jax.Array:
        """Runs the CNN on each part separately, and returns `[batch, parts, features]`."""
        x, options = parts.reshape(-1, *parts.shape[2:]), self.layer_options
        x = nn.relu(max_pool(Conv(self.filters, _CONV_WIDTH, name="first_conv", **options)(x)))
        x = nn.relu(Conv(self.filters, _CONV_WIDTH, name="second_conv", **options)(x))
        x = Dropout(self.dropout)(x, train)
        if self.attention in ("both", "channel"):
            x = ChannelAttention(name="channel", **options)(x)
        return x.reshape(*parts.shape[:2], -1)
