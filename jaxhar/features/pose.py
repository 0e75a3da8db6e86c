"""A clip of joints as a few frames of coordinates, angles and distances."""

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
_STAND_INS = {"head": "nose", "wrist": "hand", "ankle": "foot"}
# The angle is at the middle joint.
_CORNERS = (
    ("shoulder", "elbow", "wrist"),
    ("elbow", "shoulder", "hip"),
    ("shoulder", "hip", "knee"),
    ("hip", "knee", "ankle"),
)
_ANGLES = tuple(tuple(f"{side}_{joint}" for joint in own) for own in _CORNERS for side in _SIDES)
_DISTANCES = (
    *((f"left_{limb}", f"right_{limb}") for limb in ("wrist", "ankle", "knee")),
    *((f"{s}_wrist", other) for s in _SIDES for other in ("head", f"{s}_shoulder", f"{s}_hip")),
)


@dataclass(frozen=True)
class Body:
    """Which channels hold the joints that features are made of."""

    skeleton: Skeleton
    joints: tuple[str, ...]
    columns: tuple[Columns, ...]  # One entry a joint.
    found: int | None  # The channel that says whether anybody is in the frame.

    def present(self, groups: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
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
    """None if the channels hold no skeleton. Features that need an absent joint are left out."""
    if (skeleton := find_skeleton(channels)) is None:
        return None
    points, columns = joint_columns(channels), {}
    for joint in _JOINTS:
        side, _, part = joint.rpartition("_")
        spellings = joint_words(joint), joint_words(f"{side} {_STAND_INS.get(part, part)}")
        if own := next(filter(None, map(points.get, spellings)), None):
            columns[joint] = own
    found = channels.index(FOUND) if FOUND in channels else None
    return Body(skeleton, tuple(columns), tuple(columns.values()), found)


def pose_features(
    x: jax.Array, mask: jax.Array | None, body: Body, frames: int, smoothing: float
) -> jax.Array:
    """`[batch, time, channels]` to `[batch, frames, features]`, from the frames with a person."""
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
    return jnp.concatenate([sampled, *(own[..., None] for own in angles + distances)], axis=-1)


def sample_evenly(x: jax.Array, mask: jax.Array, frames: int, smoothing: float) -> jax.Array:
    """`[batch, frames, channels]`, evenly spaced from the first step in `mask` to the last.

    Each is a Gaussian mean of the steps in `mask`, with a deviation of `smoothing` times the
    spacing; or without smoothing, the nearest of them.
    """
    time = jnp.arange(x.shape[1])
    first, last = mask.argmax(axis=1), jnp.where(mask, time, 0).max(axis=1)
    spacing = ((last - first) / (frames - 1))[:, None, None]
    places = first[:, None, None] + spacing * jnp.arange(frames)[:, None]
    apart = jnp.where(mask[:, None], jnp.abs(time - places), jnp.inf)  # [batch, frames, time]
    if smoothing:
        weights = jax.nn.softmax(-0.5 * jnp.square(apart / jnp.maximum(smoothing * spacing, 1e-2)))
    else:
        weights = jax.nn.one_hot(apart.argmin(axis=-1), len(time))
    return jnp.matmul(weights, zero_padding(x, mask), precision="highest")


def _angle(one: jax.Array, other: jax.Array) -> jax.Array:
    """From 0 to pi, exact for a straight limb too (Kahan's form); 0 where a limb has no length."""
    a = one * jnp.linalg.norm(other, axis=-1, keepdims=True)
    b = other * jnp.linalg.norm(one, axis=-1, keepdims=True)
    return 2 * jnp.arctan2(jnp.linalg.norm(a - b, axis=-1), jnp.linalg.norm(a + b, axis=-1))
