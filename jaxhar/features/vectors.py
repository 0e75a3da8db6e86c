"""Features of joints and sensor triads that do not depend on how the axes are turned."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.data.channels import Columns, joint_columns

_MOST_PAIRS = 48
_LEAST_MEAN = 1e-3  # Of a vector's length. Only rounding gives a smaller mean its direction.


def find_vectors(channels: Sequence[str]) -> tuple[Columns, ...]:
    """The channels of each vector, by their axes' names; failing that, each three in a row."""
    if named := tuple(joint_columns(channels).values()):
        return named
    return tuple((at, at + 1, at + 2) for at in range(0, len(channels) - 2, 3))


def lengths_and_parts(vectors: jax.Array) -> jax.Array:
    """Each vector's length, and its parts along and across its own mean over time.

    For an accelerometer those are the vertical and the horizontal. Without a mean, all is across.
    `[batch, time, vectors, axes]` to `[batch, time, 3 * vectors]`.
    """
    mean, lengths = vectors.mean(axis=1, keepdims=True), _length(vectors)
    points = _length(mean) > _LEAST_MEAN * lengths.mean(axis=1, keepdims=True)
    direction = mean / jnp.where(points, _length(mean), jnp.inf)[..., None]
    along = (vectors * direction).sum(axis=-1)
    across = _length(vectors - along[..., None] * direction)
    return jnp.concatenate([lengths, along, across], axis=-1)


def distances(vectors: jax.Array) -> jax.Array:
    """Between pairs of `[batch, time, vectors, axes]`: all, or an even choice among many."""
    first, second = np.triu_indices(vectors.shape[2], 1)
    chosen = np.linspace(0, len(first) - 1, min(len(first), _MOST_PAIRS)).astype(int)
    return _length(vectors[:, :, first[chosen]] - vectors[:, :, second[chosen]])


def _length(vectors: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(vectors).sum(axis=-1))
