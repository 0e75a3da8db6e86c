"""A Transformer encoder (Vaswani and others, 2017) that classifies a window of short patches."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.features.batch import time_mean, zero_padding
from jaxhar.layers.attention import softmax
from jaxhar.layers.dense import Dense, make_param, ones, zeros
from jaxhar.layers.norm import Dropout, layer_norm
from jaxhar.models.network import Mask, Network, check_dropout


class TransformerClassifier(Network):
    """An encoder with sinusoidal positions, pooled by its mean. See `Network` for how to call it.

    Each block equals PyTorch's `TransformerEncoderLayer` with `norm_first=True`.

    Attributes:
      patch: The number of time steps in one token.
      width: The size of a token.
      heads: The number of attention heads, which must divide the width.
      layers: The number of encoder blocks.
      hidden_units: The size of each block's feed-forward layer.
      dropout: The dropout rate on the tokens, the attention weights and each layer's output.
    """

    patch: int = 4
    width: int = 64
    heads: int = 4
    layers: int = 3
    hidden_units: int = 128
    dropout: float = 0.1
    maskable: ClassVar[tuple[str, ...]] = ("hidden_units",)
    small_products: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(
                f"model.width is {self.width}, but must be a multiple of model.heads, which is "
                f"{self.heads}."
            )
        check_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        def drop(x: jax.Array) -> jax.Array:
            return Dropout(self.dropout)(x, train)

        x = jnp.pad(zero_padding(x, mask), [(0, 0), (0, -x.shape[1] % self.patch), (0, 0)])
        x = self._dense(x.reshape(len(x), x.shape[1] // self.patch, -1), self.width, "embedding")
        x = drop(x + _sinusoids(*x.shape[1:]).astype(x.dtype))
        mask = None if mask is None else mask[:, :: self.patch]
        for block in (f"block_{depth}" for depth in range(self.layers)):
            attended = self._attend(self._norm(x, f"{block}_attention_norm"), train, mask, block)
            x += drop(self._dense(attended, self.width, f"{block}_attended"))
            normalised = self._norm(x, f"{block}_hidden_norm")
            hidden = nn.relu(self._dense(normalised, self.hidden_units, f"{block}_hidden"))
            x += drop(self._dense(drop(hidden), self.width, f"{block}_projection"))
        return self.logits(time_mean(self._norm(x, "last_norm"), mask))

    @nn.nowrap
    def _attend(self, x: jax.Array, train: bool, mask: Mask, block: str) -> jax.Array:
        parts = self._dense(x, 3 * self.width, f"{block}_query_key_value")
        query, key, value = parts.reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = query @ key.mT / query.shape[-1] ** 0.5  # [batch, heads, tokens, tokens]
        weights = softmax(scores, where=None if mask is None else mask[:, None, None])
        return (Dropout(self.dropout)(weights, train) @ value).swapaxes(1, 2).reshape(x.shape)

    @nn.nowrap
    def _dense(self, x: jax.Array, features: int, name: str) -> jax.Array:
        return Dense(features, name=name, **self.layer_options)(x)

    @nn.nowrap
    def _norm(self, x: jax.Array, name: str) -> jax.Array:
        scale = make_param(self, f"{name}_scale", ones, self.width)
        return layer_norm(x) * scale + make_param(self, f"{name}_bias", zeros, self.width)


def _sinusoids(tokens: int, width: int) -> np.ndarray:
    """The position codes `[tokens, width]`: sines in even columns, and cosines in odd ones."""
    columns = np.arange(width)
    angles = np.arange(tokens)[:, None] / 10_000 ** (columns // 2 * 2 / width)
    return np.where(columns % 2, np.cos(angles), np.sin(angles))
