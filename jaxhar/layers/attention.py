"""Attention layers, the CBAM block, and DRTN's transformer.

All are batch-first, and take the keyword arguments `dtype` and `kernel_init` of `Layer`.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype

from jaxhar.features.batch import time_mean, zero_padding
from jaxhar.layers.dense import Conv, Dense, Layer, affine, make_param, zeros
from jaxhar.layers.norm import layer_norm

_EXPANSION = 2  # How many times wider a feed-forward layer's hidden units are than the tokens.


def softmax(scores: jax.Array, axis: int = -1, where: jax.Array | None = None) -> jax.Array:
    """Computes in float32 at least, and returns the type of `scores`."""
    precise = scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
    return jax.nn.softmax(precise, axis, where).astype(scores.dtype)


class TimeAttention(Layer):
    """PAR-Net's attention, which weights the time steps of each feature separately.

    The weights are the softmax of a dense layer across time, which all features share. So the
    number of time steps is fixed once the layer is initialised.
    """

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Multiplies `x` by its attention weights.

        Args:
            x: `[batch, time, features]`.
            mask: `[batch, time]`, true at real time steps.

        Returns:
            `[batch, time, features]`, with zeros where the mask is false.
        """
        steps = x.shape[1]
        kernel = make_param(self, "kernel", self.kernel_init, steps, steps)
        bias = make_param(self, "bias", zeros, steps)
        x, kernel, bias = promote_dtype(x, kernel, bias, dtype=self.dtype)
        # With time first, it is one plain product, and the softmax runs along whole rows.
        x = zero_padding(x, mask).swapaxes(0, 1)
        scores = (kernel.T @ x.reshape(steps, -1) + bias[:, None]).reshape(x.shape)
        where = None if mask is None else mask.T[..., None]
        return (x * softmax(scores, 0, where)).swapaxes(0, 1)


class AdditiveAttention(Layer):
    """Pools a sequence `h` into `sum_t softmax_t(v' tanh(W h_t + b)) h_t`."""

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Takes a weighted mean over time.

        Args:
            x: `[batch, time, units]`.
            mask: `[batch, time]`, true at real time steps.

        Returns:
            `[batch, units]`.
        """
        query = make_param(self, "query", self.kernel_init, x.shape[-1], 1)
        x, query = promote_dtype(x, query, dtype=self.dtype)
        x = x.swapaxes(0, 1)  # This cancels the transpose at the end of a recurrent layer.
        keys = jnp.tanh(Dense(x.shape[-1], name="keys", **self.layer_options)(x))
        scores = (keys * query[:, 0]).sum(axis=-1)
        return (softmax(scores, 0, None if mask is None else mask.T)[..., None] * x).sum(axis=0)


class ChannelAttention(Layer):
    """Gates each channel by a dense layer over all channels' means and maxima over time."""

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Multiplies each channel by a gate between 0 and 1.

        Args:
            x: `[batch, time, channels]`.
            mask: `[batch, time]`, true at real time steps. Each example needs at least one.

        Returns:
            An array of the same shape as `x`.
        """
        (x,) = promote_dtype(x, dtype=self.dtype)
        maxima = (x if mask is None else jnp.where(mask[..., None], x, -jnp.inf)).max(axis=1)
        summary = jnp.concatenate([time_mean(x, mask), maxima], axis=-1)
        gate = Dense(x.shape[-1], name="gate", **self.layer_options)(summary)
        return x * nn.sigmoid(gate)[:, None]


class SpatialAttention(Layer):
    """Gates each position along the second axis by a convolution over its neighbours.

    For `[batch, time, channels]` the convolution reads the mean and the maximum over the channels.
    For `[batch, features]` it reads the features themselves. The shape stays as it is.

    Attributes:
        width: The width of the convolution.
    """

    width: int = 7

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        (x,) = promote_dtype(x, dtype=self.dtype)
        conv = Conv(1, self.width, "same", name="gate", **self.layer_options)
        if x.ndim == 2:
            return x * nn.sigmoid(conv(x[..., None])[..., 0])
        return x * nn.sigmoid(conv(jnp.stack([x.mean(axis=-1), x.max(axis=-1)], axis=-1)))


class CBAM(Layer):
    """A convolutional block attention module: `ChannelAttention`, then `SpatialAttention`.

    Attributes:
        width: The width of the spatial attention's convolution.
    """

    width: int = 7

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Gates the channels, and then the time steps.

        Args:
            x: `[batch, time, channels]`, such as the output of a convolution.
            mask: `[batch, time]`, true at real time steps. Each example needs at least one.

        Returns:
            An array of the same shape as `x`, with zeros where the mask is false.
        """
        x = ChannelAttention(name="channel", **self.layer_options)(zero_padding(x, mask), mask)
        return SpatialAttention(self.width, name="spatial", **self.layer_options)(x)


class AdaptiveFusion(Layer):
    """DRTN's fusion of two sets of tokens, each pooled by how well it matches the other.

    For tokens `C` and `T` the result is `sum_i a_i C_i + sum_j b_j T_j`. The weights are
    `a = softmax_i(C_i . query(mean T) / sqrt(width))`, and `b` is the same with `C` and `T` swapped
    and a second query layer.
    """

    @nn.compact
    def __call__(self, first: jax.Array, second: jax.Array) -> jax.Array:
        """Fuses `first [batch, n, width]` and `second [batch, m, width]` into `[batch, width]`."""

        def pooled(tokens: jax.Array, other: jax.Array, name: str) -> jax.Array:
            query = Dense(tokens.shape[-1], name=name, **self.layer_options)(other.mean(axis=1))
            scores = (tokens * query[:, None]).sum(axis=-1) / math.sqrt(tokens.shape[-1])
            return (softmax(scores)[..., None] * tokens).sum(axis=1)

        first, second = promote_dtype(first, second, dtype=self.dtype)
        return pooled(first, second, "first_query") + pooled(second, first, "second_query")


def _multi_head_attention(
    query: jax.Array, key: jax.Array, value: jax.Array, heads: int
) -> jax.Array:
    """All are `[batch, tokens, width]`, and the result has the query's shape."""
    q, k, v = (part.reshape(*part.shape[:2], heads, -1) for part in (query, key, value))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    return jnp.einsum("bhqk,bkhd->bqhd", softmax(scores), v).reshape(query.shape)


class Transformer(Layer):
    """DRTN's transformer: an encoder, and a decoder that attends to every encoder block's output.

    `[batch, tokens, width]` keeps its shape. The layers have no biases and the norms no scales: the
    next product makes a scale redundant, and each array of parameters adds to the compile time.

    Attributes:
        encoder_blocks: The number of encoder blocks.
        decoder_blocks: The number of decoder blocks.
        heads: The number of attention heads, which must divide the width.
        dense: Whether each block reads a projection of the input and all earlier blocks' outputs.
        residual: Whether each attention and feed-forward layer has a skip connection around it.
    """

    encoder_blocks: int
    decoder_blocks: int
    heads: int
    dense: bool
    residual: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        outputs = promote_dtype(x, dtype=self.dtype)
        for number in range(self.encoder_blocks):
            x = self._self_attention(self._block_input(outputs), f"encoder_{number}")
            outputs.append(self._feed_forward(x, f"encoder_{number}"))
        levels = layer_norm(jnp.concatenate(outputs[1:], axis=1))
        for number in range(self.decoder_blocks):
            x = self._self_attention(self._block_input(outputs), f"decoder_{number}")
            x = self._level_attention(x, levels, f"decoder_{number}")
            outputs.append(self._feed_forward(x, f"decoder_{number}"))
        return self._feed_forward(self._block_input(outputs), "last")

    @nn.nowrap
    def _block_input(self, outputs: list[jax.Array]) -> jax.Array:
        if not self.dense or len(outputs) == 1:
            return outputs[-1]
        joined, width = jnp.concatenate(outputs, axis=-1), outputs[0].shape[-1]
        return self._linear(joined, width, f"join_{len(outputs) - 1}")

    @nn.nowrap
    def _self_attention(self, x: jax.Array, block: str) -> jax.Array:
        parts = self._linear(layer_norm(x), 3 * x.shape[-1], f"{block}_query_key_value")
        query, key, value = jnp.split(parts, 3, axis=-1)
        attended = _multi_head_attention(query, key, value, self.heads)
        return self._project(x, attended, f"{block}_attended")

    @nn.nowrap
    def _level_attention(self, x: jax.Array, levels: jax.Array, block: str) -> jax.Array:
        query = self._linear(layer_norm(x), x.shape[-1], f"{block}_level_query")
        pairs = self._linear(levels, 2 * x.shape[-1], f"{block}_level_key_value")
        key, value = jnp.split(pairs, 2, axis=-1)
        attended = _multi_head_attention(query, key, value, self.heads)
        return self._project(x, attended, f"{block}_level_attended")

    @nn.nowrap
    def _feed_forward(self, x: jax.Array, block: str) -> jax.Array:
        hidden = self._linear(layer_norm(x), _EXPANSION * x.shape[-1], f"{block}_expand")
        return self._project(x, nn.relu(hidden), f"{block}_project")

    @nn.nowrap
    def _project(self, x: jax.Array, inner: jax.Array, name: str) -> jax.Array:
        change = self._linear(inner, x.shape[-1], name)
        return x + change if self.residual else change

    @nn.nowrap
    def _linear(self, x: jax.Array, features: int, name: str) -> jax.Array:
        kernel = make_param(self, name, self.kernel_init, x.shape[-1], features)
        return affine(*promote_dtype(x, kernel, dtype=self.dtype))
