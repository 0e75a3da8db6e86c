"""PAR-Net: a CNN and a reservoir side by side, joined by attention."""

from typing import ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.features.batch import zero_padding
from jaxhar.layers.attention import TimeAttention
from jaxhar.layers.dense import Conv, Dense
from jaxhar.layers.recurrent import EchoCell
from jaxhar.models.network import Mask, Network


class ParNet(Network):
    """PAR-Net. See `Network` for how to call it.

    Attributes:
        first_filters: The channels of the first convolution, whose width is 3.
        second_filters: The channels of the second convolution, whose width is 1.
        cnn_units: The size of the dense layer after the convolutions.
        reservoir_units: The size of the reservoir.
        hidden_units: The size of the classifier's hidden layer.
    """

    first_filters: int = 64
    second_filters: int = 128
    cnn_units: int = 128
    reservoir_units: int = 32
    hidden_units: int = 64
    maskable: ClassVar[tuple[str, ...]] = ("first_filters", "second_filters", "hidden_units")
    use_attention: ClassVar[bool] = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        chex.assert_rank(x, 3)
        x, options = zero_padding(x, mask), self.layer_options
        spatial = nn.relu(Conv(self.first_filters, 3, "same", name="first_conv", **options)(x))
        spatial = nn.relu(Conv(self.second_filters, 1, name="second_conv", **options)(spatial))
        spatial = nn.relu(Dense(self.cnn_units, name="cnn_dense", **options)(spatial))
        temporal = EchoCell(self.reservoir_units, dtype=self.dtype, name="reservoir")(x)
        joined = jnp.concatenate([spatial, temporal], axis=-1)  # [batch, time, features]
        if self.use_attention:
            joined = TimeAttention(name="attention", **options)(joined, mask)
        return self.dense_head(zero_padding(joined, mask), self.hidden_units)


class DualStream(ParNet):
    """The dual-stream CNN-ESN, which is PAR-Net without its attention."""

    use_attention: ClassVar[bool] = False
