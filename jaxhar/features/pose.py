"""Geometric features of a skeleton, at a few evenly spaced times in a clip.

Each frame has the coordinates of the head and twelve limb joints, and the angles at the elbows,
shoulders, hips and knees. It also has the distances between the wrists, between the ankles and
between the knees, and from each wrist to the head and to its shoulder and hip. That makes 43
features in 2D and 56 in 3D.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.data.channels import AXES, Columns, joint_columns, joint_words
from jaxhar.data.recording import FOUND
from jaxhar.features.batch import zero_padding
from jaxhar.features.preprocess import Skeleton, centre_skeleton, find_skeleton

_SIDES = ("left", "right")
_LIMBS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_JOINTS = ("head", *(f"{side}_{limb}" for limb in _LIMBS for side in _SIDES))
_SUBSTITUTES = {"head": "nose", "wrist": "hand", "ankle": "foot"}
# The angle is at the middle joint.
_CORNERS = (
    ("shoulder", "elbow", "wrist"),
    ("elbow", "shoulder", "hip"),
    ("shoulder", "hip", "knee"),
    ("hip", "knee", "ankle"),
)
_ANGLES = tuple(
    tuple(f"{side}_{joint}" for joint in corner) for corner in _CORNERS for side in _SIDES
)
_DISTANCES = (
    *((f"left_{limb}", f"right_{limb}") for limb in ("wrist", "ankle", "knee")),
    *((f"{s}_wrist", other) for s in _SIDES for other in ("head", f"{s}_shoulder", f"{s}_hip")),
)


@dataclass(frozen=True)
class Body:
    """Which channels hold the joints that features are made of."""

    skeleton: Skeleton
    joints: tuple[str, ...]
    columns: tuple[Columns, ...]  # One entry for each joint.
    found: int | None  # The channel that says whether a person is in the frame.

    def present(self, groups: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
        """Returns those groups of joints that the body has in full."""
        return [group for group in groups if set(group) <= set(self.joints)]

    @property
    def feature_names(self) -> list[str]:
        axes = AXES[: len(self.columns[0])]
        return [
            *(f"{joint}_{axis}" for joint in self.joints for axis in axes),
            *(f"{joint}_angle" for _, joint, _ in self.present(_ANGLES)),
            *(f"{one}_to_{other}" for one, other in self.present(_DISTANCES)),
        ]


def find_body(channels: Sequence[str]) -> Body | None:
    """Finds the joints among the channels' names, or returns None if they are no skeleton."""
    if (skeleton := find_skeleton(channels)) is None:
        return None
    points, columns = joint_columns(channels), {}
    for joint in _JOINTS:
        side, _, part = joint.rpartition("_")
        spellings = joint_words(joint), joint_words(f"{side} {_SUBSTITUTES.get(part, part)}")
        if match := next(filter(None, map(points.get, spellings)), None):
            columns[joint] = match
    found = channels.index(FOUND) if FOUND in channels else None
    return Body(skeleton, tuple(columns), tuple(columns.values()), found)


def pose_features(
    x: jax.Array, mask: jax.Array | None, body: Body, frames: int, smoothing: float
) -> jax.Array:
    """Computes the features from the time steps that show a person.

    Args:
        x: Joint positions `[batch, time, channels]`.
        mask: `[batch, time]`, true at real time steps.
        body: Where the joints are. Features that need an absent joint are left out.
        frames: The number of times to sample.
        smoothing: See `sample_evenly`.

    Returns:
        `[batch, frames, features]`, in the order of `body.feature_names`.
    """
    mask = jnp.ones(x.shape[:2], bool) if mask is None else mask
    if body.found is not None:
        seen = mask & (x[..., body.found] > 0.5)
        mask = jnp.where(seen.any(axis=1, keepdims=True), seen, mask)
    centred = centre_skeleton(zero_padding(x, mask), mask, body.skeleton)
    sampled = sample_evenly(centred[..., np.ravel(body.columns)], mask, frames, smoothing)
    points = sampled.reshape(len(x), frames, len(body.joints), -1)
    at = dict(zip(body.joints, jnp.unstack(points, axis=2), strict=True))
    angles = [_angle(at[a] - at[b], at[c] - at[b]) for a, b, c in body.present(_ANGLES)]
    distances = [jnp.linalg.norm(at[a] - at[b], axis=-1) for a, b in body.present(_DISTANCES)]
    return jnp.concatenate([sampled, *(value[..., None] for value in angles + distances)], axis=-1)


def sample_evenly(x: jax.Array, mask: jax.Array, frames: int, smoothing: float) -> jax.Array:
    """Samples each clip at evenly spaced times, from its first real step to its last.

    Args:
        x: `[batch, time, channels]`.
        mask: `[batch, time]`, true at the steps to use.
        frames: The number of samples.
        smoothing: Each sample is a Gaussian mean over time, whose standard deviation is this many
            spacings. With 0 it is the nearest step.

    Returns:
        `[batch, frames, channels]`.
    """
    time = jnp.arange(x.shape[1])
    first, last = mask.argmax(axis=1), jnp.where(mask, time, 0).max(axis=1)
    spacing = ((last - first) / (frames - 1))[:, None, None]
    times = first[:, None, None] + spacing * jnp.arange(frames)[:, None]
    distance = jnp.where(mask[:, None], jnp.abs(time - times), jnp.inf)  # [batch, frames, time]
    if smoothing:
        weights = jax.nn.softmax(
            -0.5 * jnp.square(distance / jnp.maximum(smoothing * spacing, 1e-2))
        )
    else:
        weights = jax.nn.one_hot(distance.argmin(axis=-1), len(time))
    return jnp.matmul(weights, zero_padding(x, mask), precision="highest")


def _angle(one: jax.Array, other: jax.Array) -> jax.Array:
    """The angle from 0 to pi, or 0 for a zero vector. Kahan's form is exact for straight limbs."""
    a = one * jnp.linalg.norm(other, axis=-1, keepdims=True)
    b = other * jnp.linalg.norm(one, axis=-1, keepdims=True)
    return 2 * jnp.arctan2(jnp.linalg.norm(a - b, axis=-1), jnp.linalg.norm(a + b, axis=-1))
