from itertools import pairwise

import numpy as np
import pytest

from data_prep.par import JOINTS as KINECT_25
from jaxhar.core.errors import UnsuitableModelError
from jaxhar.data.channels import joint_words
from jaxhar.data.video.joints import COCO_17, COCO_18
from jaxhar.features.skeleton_graph import find_bones, spatial_partitions

LIMBS = "@_wrist @_elbow @_shoulder, @_ankle @_knee @_hip"
FACE = "@_ear @_eye nose"
MOCAP = (
    "LeftHand LeftForeArm LeftArm LeftShoulder Neck, Head Neck, "
    "LeftToeBase LeftFoot LeftLeg LeftUpLeg Hips Spine Spine1 Spine2 Neck"
)


def linked(joints):
    return {(joints[a], joints[b]) for a, b in find_bones([*map(joint_words, joints)])}


def chains(text):
    """The bones along each comma-separated chain of joints. `@` stands for both sides."""
    names = [c.split() for side in ("left", "right") for c in text.replace("@", side).split(",")]
    return {bone for chain in names for bone in pairwise(chain)}


@pytest.mark.parametrize(
    ("joints", "expected"),
    [
        (
            KINECT_25,
            "hand_tip_@ hand_@ wrist_@ elbow_@ shoulder_@ spine_shoulder, thumb_@ hand_@, "
            "foot_@ ankle_@ knee_@ hip_@ spine_base spine_mid spine_shoulder, "
            "head neck spine_shoulder",
        ),
        (COCO_18, f"{LIMBS}, {FACE} neck, @_hip neck, @_shoulder neck"),
        (
            COCO_17,
            f"{LIMBS}, {FACE} @_shoulder, @_hip @_shoulder, "
            "left_shoulder right_shoulder left_shoulder",
        ),
        ([*dict.fromkeys(MOCAP.replace(",", "").split())], MOCAP),
    ],
    ids=["Kinect", "OpenPose", "COCO", "motion capture"],
)
def test_the_bones_of_common_skeletons(joints, expected):
    assert linked(joints) == chains(expected)


def test_an_unknown_joint_is_named():
    with pytest.raises(UnsuitableModelError, match="not known body parts: racket"):
        linked([*COCO_17, "racket"])


def test_partitions_of_a_chain():
    itself, outer, inner = spatial_partitions(((1, 0), (2, 1)), 3)
    np.testing.assert_allclose(itself, np.diag([1 / 2, 1 / 3, 1 / 2]))
    np.testing.assert_allclose(outer, [[0, 0, 0], [1 / 2, 0, 0], [0, 1 / 3, 0]])
    np.testing.assert_allclose(inner, [[0, 1 / 3, 0], [0, 0, 1 / 2], [0, 0, 0]])
