"""Finds a skeleton's joints in channel names."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxhar.data.channels import Columns, Joint, joint_columns, joint_words

_LIMBS = {"shoulder", "elbow", "wrist", "hand", "hip", "knee", "ankle", "foot"}
# Fewer limb joints than this are more likely sensors named after where they are worn.
_FEWEST_LIMB_JOINTS = 8
# Each entry is a set of joints whose mean marks the place; the first that is present wins.
_HIPS = [["hip center"], ["spine base"], ["pelvis"], ["waist"], ["hips"], ["left hip", "right hip"]]
_SHOULDERS = [["left shoulder", "right shoulder"], ["shoulder center"], ["neck"]]


@dataclass(frozen=True)
class Skeleton:
    """Which channels hold which coordinates."""

    joints: tuple[Columns, ...]
    hips: tuple[Columns, ...]
    shoulders: tuple[Columns, ...]


def find_skeleton(channels: Sequence[str]) -> Skeleton | None:
    """The skeleton in these channels, or None if they hold none."""
    joints = joint_columns(channels)
    limb_joints = [joint for joint in joints if len(joint) == 2 and joint & _LIMBS]
    hips, shoulders = _first_present(_HIPS, joints), _first_present(_SHOULDERS, joints)
    if len(limb_joints) < _FEWEST_LIMB_JOINTS or not hips or not shoulders:
        return None
    return Skeleton(tuple(joints.values()), hips, shoulders)


def _first_present(choices: list[list[str]], joints: dict[Joint, Columns]) -> tuple[Columns, ...]:
    for names in choices:
        if all(joint_words(name) in joints for name in names):
            return tuple(joints[joint_words(name)] for name in names)
    return ()
