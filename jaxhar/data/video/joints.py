"""Converts the keypoints of any pose detector to one stream, with the joints of COCO-18."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.recording import FOUND, Stream

_log = logging.getLogger(__name__)

Track = dict[str, np.ndarray]  # Each joint's position in pixels, [time, 2]; NaN if not found.


def _sides(*parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts for side in ("left", "right"))


_LIMBS = _sides("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_TORSO = _sides("shoulder", "hip")
COCO_17 = ("nose", *_sides("eye", "ear"), *_LIMBS)
COCO_18 = (
    "nose", "neck", "right_shoulder", "right_elbow", "right_wrist",
    "left_shoulder", "left_elbow", "left_wrist", "right_hip", "right_knee", "right_ankle",
    "left_hip", "left_knee", "left_ankle", "right_eye", "left_eye", "right_ear", "left_ear",
)  # fmt: skip
# An empty name is a point that COCO-18 does not have.
BODY_25 = (*COCO_18[:8], "", *COCO_18[8:], *[""] * 6)
MEDIAPIPE = (
    "nose", "", "left_eye", "", "", "right_eye", "", *_sides("ear"), "", "",
    *_LIMBS[:6], *[""] * 6, *_LIMBS[6:], *[""] * 4,
)  # fmt: skip
LAYOUTS = {len(names): names for names in (COCO_17, COCO_18, BODY_25, MEDIAPIPE)}

# A joint that is never found in a clip gets the position of the next joint towards the torso.
_INWARDS = {
    "nose": "neck",
    **dict.fromkeys(_sides("eye", "ear"), "nose"),
    **dict(zip(_sides("elbow", "wrist"), _sides("shoulder", "elbow"), strict=True)),
    **dict(zip(_sides("knee", "ankle"), _sides("hip", "knee"), strict=True)),
}
_CHANNELS = (*(f"{joint}_{axis}" for joint in COCO_18 for axis in "xy"), FOUND)
_UNITS = tuple("" if channel == FOUND else "px" for channel in _CHANNELS)
# A placeholder for a pose that MediaPipe has yet to detect.
PENDING = Stream(np.zeros((1, len(_CHANNELS)), np.float32), _CHANNELS, None, _UNITS)


def is_pending(pose: Stream) -> bool:
    """Returns whether the stream is the placeholder, which may have come from the cache."""
    return pose.channels == _CHANNELS and not pose.values.any()


def make_track(points: np.ndarray, names: Sequence[str]) -> Track:
    """Makes a track of the joints in `points [time, joints, 2]` that were found at least once.

    If there is no neck, it is placed between the shoulders.
    """
    shown = np.isfinite(points).all(axis=2).any(axis=0)
    track = {name: points[:, i] for i, name in enumerate(names) if name and shown[i]}
    if "neck" not in track and set(_TORSO) <= track.keys():
        neck = (track["left_shoulder"] + track["right_shoulder"]) / 2
        track |= make_track(neck[:, None], ["neck"])
    return track


def pose_streams(tracks: Mapping[str, Track], origin: str) -> dict[str, Stream]:
    """Converts each clip's track to a stream with all joints.

    A stream depends on its clip alone, so test clips cannot influence training, and a saved model
    accepts any clip.
    """
    if empty := [clip for clip, track in tracks.items() if not {"neck", *_TORSO} <= track.keys()]:
        raise UserError(
            f"{origin}: found nobody with shoulders and hips in {listing(empty, 5)}. Remove "
            "such clips, or give each a keypoint file that has those joints."
        )
    _warn_of_missing_joints(tracks)
    return {clip: _to_stream(track) for clip, track in tracks.items()}


def _warn_of_missing_joints(tracks: Mapping[str, Track]) -> None:
    """Eyes and ears are not reported, since they are hidden whenever the head is turned."""
    used = "nose", *_LIMBS
    if clips := [clip for clip, track in tracks.items() if not set(used) <= track.keys()]:
        joints = [joint for joint in used if any(joint not in tracks[clip] for clip in clips)]
        _log.warning(
            "These joints were never found, so they follow the next joint towards the torso: "
            "%s, in %s.",
            listing(joints),
            listing(clips, 3),
        )


def bridge(points: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Fills in joints that a detector missed, by linear interpolation over time.

    Args:
        points: The positions, `[time, joints, axes]`.
        found: A mask `[time, joints]`. Every joint must be found at least once.

    Returns:
        The filled positions, `[time, joints * axes]`.
    """
    points, time = points.copy(), np.arange(len(points))
    for joint in np.flatnonzero(~found.all(axis=0)).tolist():
        seen = found[:, joint]
        for coordinate in points[:, joint].T:
            coordinate[:] = np.interp(time, time[seen], coordinate[seen])
    return points.reshape(len(points), -1)


def _positions(track: Track, joint: str) -> np.ndarray:
    return track[joint] if joint in track else _positions(track, _INWARDS[joint])


def _to_stream(track: Track) -> Stream:
    """A frame with nobody in it gets interpolated joints, and 0 in the channel `FOUND`."""
    points = np.stack([_positions(track, joint) for joint in COCO_18], axis=1)
    found = np.isfinite(points).all(axis=2)
    values = np.column_stack([bridge(points, found), found.any(axis=1)]).astype(np.float32)
    return replace(PENDING, values=values)
