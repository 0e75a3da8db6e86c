"""Finds the bones of a skeleton from the names of its joints.

Each joint is assigned a body part by the words in its name, and is linked to the nearest part
towards the upper spine that the data has. That covers Kinect, COCO, OpenPose, MediaPipe and the
usual names in motion capture.
"""

from collections.abc import Sequence

import numpy as np

from jaxhar.core.errors import UnsuitableModelError, listing
from jaxhar.data.channels import Joint, joint_words

Bones = tuple[tuple[int, int], ...]  # Pairs of joint numbers, the outer joint first.

_ROOT = "upper spine"
# Each part, with the next part inwards and its other names. A joint belongs to the name that shares
# the most words with it, and of several such names to the first. Limbs have a side, and the trunk
# has none, so that `left_hip` is a limb and `hip_center` is not.
_TRUNK = {
    _ROOT: ("", "spine shoulder", "shoulder center"),
    "chest": (_ROOT, "thorax", "sternum"),
    "spine": ("chest", "torso"),
    "pelvis": ("spine", "spine base", "hip", "hips", "waist", "root"),
    "neck": (_ROOT,),
    "head": ("neck",),
    "nose": ("head",),
}
_LIMBS = {
    "eye": ("nose",),
    "ear": ("eye",),
    "mouth": ("nose",),
    "collar": (_ROOT, "clavicle"),
    "shoulder": ("collar",),
    "arm": ("shoulder", "upperarm"),
    "elbow": ("arm", "forearm", "fore arm", "lower arm"),
    "wrist": ("elbow",),
    "thumb": ("hand", "hand thumb"),
    "index": ("hand", "hand index"),
    "pinky": ("hand", "hand pinky"),
    "hand tip": ("hand", "handtip"),
    "hand": ("wrist",),
    "hip": ("pelvis", "thigh", "up leg", "upper leg"),
    "knee": ("hip", "shin", "leg"),
    "ankle": ("knee",),
    "heel": ("ankle",),
    "foot": ("ankle", "foot index"),
    "toe": ("foot", "toes"),
}
_SIDES = ("left", "right")


def find_bones(joints: Sequence[Joint]) -> Bones:
    """Links the joints of a skeleton.

    Several joints of one part, such as `spine_1` and `spine_2`, form a chain in their given order.
    If there is no upper spine, the chest or else the neck takes its place. If there is none of
    these, the shoulders are linked to each other, and the hips and the head to them.

    Args:
        joints: The words of each joint's name, as in the keys of `joint_columns`.

    Returns:
        The bones. A bone between the shoulders is listed in both directions.

    Raises:
        UnsuitableModelError: If a name is not that of a known body part.
    """
    found = [_side_and_part(joint) for joint in joints]
    named = zip(joints, found, strict=True)
    if unknown := [" ".join(sorted(joint)) for joint, (_, part) in named if not part]:
        raise UnsuitableModelError(
            f"The skeleton's graph cannot be built, because these joints are not known body parts: "
            f"{listing(unknown)}. Rename them like `left_elbow`, or leave their channels out."
        )
    centre = next((("", part) for part in (_ROOT, "chest", "neck") if ("", part) in found), None)
    found = [("", _ROOT) if place == centre else place for place in found]
    inward = [_inward_joint(found, number) for number in range(len(found))]
    bones = [(outer, inner) for outer, inner in enumerate(inward) if inner is not None]
    loose = [number for number, inner in enumerate(inward) if inner is None]
    roots = [number for number in loose if found[number][1] in (_ROOT, "collar", "shoulder")]
    for number in loose:
        others = [root for root in roots if root != number]
        bones += [(number, root) for root in _same_side(found, number, others) or others]
    return tuple(bones)


def _same_side(found: list[tuple[str, str]], number: int, others: list[int]) -> list[int]:
    return [other for other in others if found[other][0] == found[number][0]]


def _side_and_part(joint: Joint) -> tuple[str, str]:
    """The part is empty if the name is unknown."""
    side = next((side for side in _SIDES if side in joint), "")
    matches = [
        (len(words), part)
        for part, (_, *names) in (_LIMBS if side else _TRUNK).items()
        for words in map(joint_words, (part, *names))
        if words <= joint
    ]
    return side, max(matches, key=lambda match: match[0], default=(0, ""))[1]


def _inward_joint(found: list[tuple[str, str]], number: int) -> int | None:
    """The number of the next joint towards the upper spine, or None if there is none."""
    side, part = found[number]
    while part:
        place = side if part in _LIMBS else "", part
        chain = [other for other, candidate in enumerate(found) if candidate == place]
        if part == "spine":  # Its joints are numbered upwards, which is inwards.
            chain.reverse()
        if inner := chain[: chain.index(number)] if number in chain else chain:
            return inner[-1]
        part = (_LIMBS | _TRUNK)[part][0]
    return None


def spatial_partitions(bones: Bones, joints: int) -> np.ndarray:
    """Builds ST-GCN's three adjacency matrices.

    Args:
        bones: The result of `find_bones`.
        joints: The number of joints.

    Returns:
        `[3, source, target]`: each joint itself, its neighbours further out, and its neighbours
        further in. The weights into each target sum to 1.
    """
    outer = np.zeros((joints, joints))
    outer[tuple(np.transpose(bones))] = 1
    parts = np.stack([np.eye(joints), outer, outer.T * (1 - outer)])
    return parts / parts.sum(axis=(0, 1))
