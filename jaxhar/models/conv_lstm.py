"""DeepConvLSTM and TinyHAR, which convolve each sensor channel separately and then run an LSTM."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.features.batch import zero_padding
from jaxhar.layers.attention import AdditiveAttention, softmax
from jaxhar.layers.dense import Dense, affine, make_param, zeros
from jaxhar.layers.norm import BatchNorm, Dropout
from jaxhar.layers.recurrent import Recurrent
from jaxhar.layers.time_major import TimeMajorConv, batch_norm, row_weights
from jaxhar.models.network import Mask, Network, check_dropout, require_steps

_WIDTH = 5  # Of every convolution.


class DeepConvLstm(Network):
    """DeepConvLSTM (Ordóñez and Roggen, 2016). See `Network` for how to call it.

    Attributes:
      filters: The filters of each of the four convolutions, which all sensor channels share.
      units: The size of each LSTM.
      layers: The number of LSTMs.
      dropout: The dropout rate on the input of each LSTM and of the classifier.
    """

    filters: int = 64
    units: int = 128
    layers: int = 2
    dropout: float = 0.5
    maskable: ClassVar[tuple[str, ...]] = ("units",)
    small_products: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        require_steps(x.shape[1], 17)
        options = self.layer_options
        x = zero_padding(x, mask).swapaxes(0, 1)[..., None]  # [time, batch, channels, filters]
        for depth in range(4):
            x = nn.relu(TimeMajorConv(self.filters, _WIDTH, name=f"conv_{depth}", **options)(x))
            mask = _convolved_mask(mask, 1)
        x = x.reshape(*x.shape[:2], -1).swapaxes(0, 1)
        for depth in range(self.layers):
            x = Dropout(self.dropout)(x, train)
            x = Recurrent("lstm", self.units, name=f"recurrent_{depth}", **options)(x, mask)
        return self.logits(Dropout(self.dropout)(x[:, -1], train))


class TinyHar(Network):
    """TinyHAR (Zhou and others, 2022). See `Network` for how to call it.

    After four convolutions, the sensor channels attend to each other at every time step, and a
    dense layer fuses them. The classifier reads the LSTM's last output plus a learned multiple of
    its attention-weighted mean over time.

    Attributes:
      filters: The filters of each convolution. The fused features and the LSTM are twice as wide.
      dropout: The dropout rate before the channels are fused.
    """

    filters: int = 20
    dropout: float = 0.1
    small_products: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        mask: Mask = None,
        example_weights: jax.Array | None = None,
    ) -> jax.Array:
        require_steps(x.shape[1], 25)
        options, width = self.layer_options, 2 * self.filters
        x = zero_padding(x, mask).transpose(1, 2, 0)[..., None]  # [time, channels, batch, filters]
        for depth, stride in enumerate((1, 2, 1, 2)):
            conv = TimeMajorConv(
                self.filters, _WIDTH, stride=stride, name=f"conv_{depth}", **options
            )
            norm = BatchNorm(0.9, 1e-5, dtype=self.dtype, name=f"norm_{depth}")
            mask = _convolved_mask(mask, stride)
            x = batch_norm(norm, nn.relu(conv(x)), train, row_weights(mask, example_weights))
        x = self._attend_across_channels(x.transpose(2, 0, 1, 3))
        x = Dropout(self.dropout)(x.reshape(*x.shape[:2], -1), train)
        x = nn.relu(Dense(width, name="fusion", **options)(x))
        x = Recurrent("lstm", width, name="recurrent_0", **options)(x, mask)
        context = AdditiveAttention(name="time_attention", **options)(x, mask)
        return self.logits(x[:, -1] + make_param(self, "time_gain", zeros, 1) * context)

    @nn.nowrap
    def _attend_across_channels(self, x: jax.Array) -> jax.Array:
        """Self-attention with a skip connection, on `[batch, time, channels, filters]`."""
        kernels = make_param(self, "channel_attention", self.kernel_init, 3, *[self.filters] * 2)
        # `x Q (x K)'` is `x (Q K') x'`, which saves the keys' product.
        query, key, value = kernels.astype(x.dtype)
        attended = softmax(affine(x, query @ key.T) @ x.mT) @ affine(x, value)
        return x + make_param(self, "channel_gain", zeros, 1).astype(x.dtype) * attended


def _convolved_mask(mask: Mask, stride: int) -> Mask:
    """An output is real if the last step that it saw is. Even the shortest clip keeps one."""
    return None if mask is None else jnp.asarray(mask)[:, _WIDTH - 1 :: stride].at[:, 0].set(True)
