"""Prepares windows for a model: channel statistics, skeletons, vectors and resampling in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.data.channels import Columns, Joint, joint_columns, joint_words
from jaxhar.features.batch import time_mean

# A channel whose standard deviation is below this fraction of its mean holds only rounding error.
_CONSTANT_TOLERANCE = 1e-6

_LIMBS = {"shoulder", "elbow", "wrist", "hand", "hip", "knee", "ankle", "foot"}
# With fewer limb joints, the channels are more likely sensors named after where they are worn.
_MIN_LIMB_JOINTS = 8
# Each entry lists joints whose mean position is used. The first entry that the data has is taken.
_HIPS = [["hip center"], ["spine base"], ["pelvis"], ["waist"], ["hips"], ["left hip", "right hip"]]
_SHOULDERS = [["left shoulder", "right shoulder"], ["shoulder center"], ["neck"]]

_MAX_PAIRS = 48
# If a vector's mean is shorter than this fraction of its usual length, its direction is noise.
_MIN_RELATIVE_MEAN = 1e-3


class Moments(NamedTuple):
    """Statistics of blocks of examples, from which those of all examples can be computed."""

    weight: jax.Array  # [blocks]
    mean: jax.Array  # [blocks, channels]
    variance: jax.Array  # [blocks, channels]


def channel_moments(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Computes the mean and scale that standardise each channel.

    Args:
        x: Values `[..., channels]`.
        weights: The weight of each sample, `[...]`.

    Returns:
        The mean and the scale, each `[channels]`. The scale is the standard deviation, or 1 for a
        constant channel.
    """
    return _mean_and_scale(*mean_and_variance(x, weights))


def block_moments(x: jax.Array, weights: jax.Array) -> Moments:
    """Summarises one block, `x [..., channels]` with `weights [...]`, for `combine_moments`."""
    mean, variance = mean_and_variance(x, weights)
    return Moments(weights.sum()[None], mean[None], variance[None])


def combine_moments(blocks: Moments) -> tuple[jax.Array, jax.Array]:
    """Returns what `channel_moments` would for the examples of all blocks together."""
    mean, between_blocks = mean_and_variance(blocks.mean, blocks.weight)
    return _mean_and_scale(mean, between_blocks + _weighted_mean(blocks.variance, blocks.weight))


def mean_and_variance(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weighted mean and variance of each channel of `x [..., channels]`, in two passes.

    The second pass corrects the first one's rounding error, which is large far from zero.
    """
    rough_mean = _weighted_mean(x, weights)
    correction = _weighted_mean(x - rough_mean, weights)
    variance = _weighted_mean(jnp.square(x - rough_mean), weights) - jnp.square(correction)
    return rough_mean + correction, variance


def _mean_and_scale(mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
    deviation = jnp.sqrt(jnp.maximum(variance, 0))
    return mean, jnp.where(deviation > _CONSTANT_TOLERANCE * jnp.abs(mean), deviation, 1)


def _weighted_mean(x: jax.Array, weights: jax.Array) -> jax.Array:
    # Sum over examples first: long rows vectorise well, and a row of a few channels does not.
    columns = (x * weights[..., None]).reshape(len(x), -1).sum(axis=0)
    total = weights.sum()  # Zero if the block holds only padding.
    return columns.reshape(-1, x.shape[-1]).sum(axis=0) / jnp.where(total > 0, total, 1)


@dataclass(frozen=True)
class Skeleton:
    """The channel indices of a skeleton's coordinates, as one tuple of axes for each joint."""

    joints: tuple[Columns, ...]
    hips: tuple[Columns, ...]
    shoulders: tuple[Columns, ...]


def find_skeleton(channels: Sequence[str]) -> Skeleton | None:
    """Recognises a skeleton by its channel names.

    Args:
        channels: Names such as `left_hip_x` or `HipLeft.X`.

    Returns:
        The skeleton, or None unless the names include hips, shoulders and eight limb joints.
    """
    joints = joint_columns(channels)
    limb_joints = [joint for joint in joints if len(joint) == 2 and joint & _LIMBS]
    hips, shoulders = _first_present(_HIPS, joints), _first_present(_SHOULDERS, joints)
    if len(limb_joints) < _MIN_LIMB_JOINTS or not hips or not shoulders:
        return None
    return Skeleton(tuple(joints.values()), hips, shoulders)


def _first_present(choices: list[list[str]], joints: dict[Joint, Columns]) -> tuple[Columns, ...]:
    for names in choices:
        if all(joint_words(name) in joints for name in names):
            return tuple(joints[joint_words(name)] for name in names)
    return ()


def centre_skeleton(x: jax.Array, mask: jax.Array | None, skeleton: Skeleton) -> jax.Array:
    """Removes where a person stands and how tall they are.

    Args:
        x: Windows `[batch, time, channels]`.
        mask: True at real steps, `[batch, time]`, or None if there is no padding.
        skeleton: The result of `find_skeleton` for these channels.

    Returns:
        Windows of the same shape, with joints measured from the window's mean hip position in
        units of its mean torso length. Channels that are not coordinates are unchanged.
    """
    hips = x[..., np.array(skeleton.hips)].mean(axis=-2)  # [batch, time, axes]
    shoulders = x[..., np.array(skeleton.shoulders)].mean(axis=-2)
    torso = time_mean(jnp.linalg.norm(shoulders - hips, axis=-1, keepdims=True), mask)
    channel_axes = np.full(x.shape[-1], -1)  # -1 marks a channel that is not a coordinate.
    channel_axes[np.array(skeleton.joints)] = np.arange(hips.shape[-1])
    origin = jnp.where(channel_axes >= 0, time_mean(hips, mask)[:, channel_axes], 0)
    scale = jnp.where((channel_axes >= 0) & (torso > 0), torso, 1)
    return (x - origin[:, None]) / scale[:, None]


def find_vectors(channels: Sequence[str]) -> tuple[Columns, ...]:
    """Groups channels into vectors, such as joints or the three axes of a sensor.

    Args:
        channels: Channel names. If none names an axis, every three in a row form a vector.

    Returns:
        The channel indices of each vector.
    """
    if named := tuple(joint_columns(channels).values()):
        return named
    return tuple((first, first + 1, first + 2) for first in range(0, len(channels) - 2, 3))


def vector_geometry(vectors: jax.Array) -> jax.Array:
    """Computes signals that do not depend on how a sensor is rotated.

    They are each vector's length, and its components along and across its mean over the window.
    For an accelerometer the mean is gravity, so these are the vertical and horizontal components.
    If the mean is zero, the whole vector counts as across.

    Args:
        vectors: Values `[batch, time, vectors, axes]`.

    Returns:
        The lengths, then the components along and then across, `[batch, time, 3 * vectors]`.
    """
    mean, lengths = vectors.mean(axis=1, keepdims=True), _length(vectors)
    has_direction = _length(mean) > _MIN_RELATIVE_MEAN * lengths.mean(axis=1, keepdims=True)
    direction = mean / jnp.where(has_direction, _length(mean), jnp.inf)[..., None]
    along = (vectors * direction).sum(axis=-1)
    across = _length(vectors - along[..., None] * direction)
    return jnp.concatenate([lengths, along, across], axis=-1)


def joint_distances(joints: jax.Array) -> jax.Array:
    """Computes the distances between pairs of joints.

    Args:
        joints: Positions `[batch, time, joints, axes]`.

    Returns:
        Distances `[batch, time, pairs]`. Of more than 48 pairs, 48 evenly spaced ones are used.
    """
    first, second = np.triu_indices(joints.shape[2], 1)
    chosen = np.linspace(0, len(first) - 1, min(len(first), _MAX_PAIRS)).astype(int)
    return _length(joints[:, :, first[chosen]] - joints[:, :, second[chosen]])


def _length(vectors: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(vectors).sum(axis=-1))


def stretch_clips(x: jax.Array, lengths: jax.Array) -> jax.Array:
    """Interpolates each clip linearly, so that its real steps fill the whole time axis.

    Args:
        x: Padded clips `[batch, time, channels]`.
        lengths: The number of real steps in each, `[batch]`.

    Returns:
        Clips `[batch, time, channels]` without padding.
    """
    last = lengths[:, None] - 1
    positions = np.linspace(0, 1, x.shape[1], dtype=np.float32) * last
    before = jnp.floor(positions).astype(jnp.int32)
    left, right = (
        jnp.take_along_axis(x, steps[..., None], axis=1, mode="promise_in_bounds")
        for steps in (before, jnp.minimum(before + 1, last))
    )
    return left + (positions - before)[..., None] * (right - left)


def downsample(x: jax.Array, steps: int) -> jax.Array:
    """Averages windows over equal spans of time.

    Args:
        x: Windows `[batch, time, channels]`.
        steps: The number of spans. A window that is no longer than this is unchanged.

    Returns:
        Windows `[batch, min(time, steps), channels]`.
    """
    if x.shape[1] <= steps:
        return x
    edges = np.linspace(0, x.shape[1], steps + 1)[:, None]
    overlap = np.diff(np.clip(edges - np.arange(x.shape[1]), 0, 1), axis=0)
    return multiply_over_time(overlap * steps / x.shape[1], x)


def differences(x: jax.Array, lag: int = 1) -> jax.Array:
    """Subtracts from each step of `x [batch, time, channels]` the step `lag` earlier.

    The first step stands in for those before the window, so the shape is unchanged.
    """
    return x - x[:, np.maximum(np.arange(x.shape[1]) - lag, 0)]


def multiply_over_time(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Applies `matrix [outputs, time]` to the time axis of `x [batch, time, channels]`."""
    return jnp.einsum("st,btc->bsc", matrix.astype(np.float32), x, precision="highest")
