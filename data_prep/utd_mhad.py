"""UTD-MHAD: 861 clips of 27 actions by 8 people. Odd subjects train and even subjects test.

Each clip is a recording, with those of the streams `inertial`, `skeleton` and `pose` whose files
are there, and the path of its video. `pose` is COCO-18 keypoints from `<clip>_coco.csv`, which is
no part of the release; without those files, MediaPipe finds it in the videos.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.layout import mat_array, matching_files, parse_fixed, partial_copy
from jaxhar.data.recording import Recording, Run, Stream
from jaxhar.data.video.joints import COCO_18, bridge

SOURCE = "https://personal.utdallas.edu/~kehtar/UTD-MHAD.html (Inertial, Skeleton and RGB zips)"
LICENCE = "None is known; the authors ask for the citation."
CITATION = (
    "C. Chen, R. Jafari and N. Kehtarnavaz. UTD-MHAD: A Multimodal Dataset for Human Action "
    "Recognition Utilizing a Depth Camera and a Wearable Inertial Sensor. ICIP 2015."
)

CLASSES = (
    "swipe left", "swipe right", "wave", "clap", "throw", "cross arms", "basketball shoot",
    "draw x", "draw circle clockwise", "draw circle counter-clockwise", "draw triangle", "bowling",
    "boxing", "baseball swing", "tennis swing", "arm curl", "tennis serve", "push", "knock",
    "catch", "pick up and throw", "jog", "walk", "sit to stand", "stand to sit", "lunge", "squat",
)  # fmt: skip
KINECT_JOINTS = (
    "head", "shoulder_center", "spine", "hip_center",
    "left_shoulder", "left_elbow", "left_wrist", "left_hand",
    "right_shoulder", "right_elbow", "right_wrist", "right_hand",
    "left_hip", "left_knee", "left_ankle", "left_foot",
    "right_hip", "right_knee", "right_ankle", "right_foot",
)  # fmt: skip
INERTIAL = tuple(f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz")
SKELETON = tuple(f"{joint}_{axis}" for joint in KINECT_JOINTS for axis in "xyz")
POSE = tuple(f"{joint}_{axis}" for joint in COCO_18 for axis in "xy")

Clip = tuple[int, int, int]  # Action, subject and trial.


def read(path: Path) -> Iterator[Recording]:
    readers = {"inertial": inertial, "skeleton": skeleton, "pose": pose}
    endings = {"inertial": "inertial.mat", "skeleton": "skeleton.mat", "pose": "coco.csv"}
    found = {kind: files for kind in readers if (files := clip_files(path, endings[kind]))}
    if not found:
        raise UserError(f"{path} holds no file such as a1_s1_t1_inertial.mat. See {SOURCE}.")
    videos = clip_files(path, "color.avi")
    for clip in sorted(set().union(*found.values())):
        action, subject, trial = clip
        name = f"a{action}_s{subject}_t{trial}"
        if lacking := [endings[kind] for kind, files in found.items() if clip not in files]:
            raise UserError(
                f"{path} lacks {name}_{lacking[0]}, though other clips have such a file. "
                "Add it, or remove this clip's other files or all files of that kind."
            )
        streams = {kind: readers[kind](files[clip]) for kind, files in found.items()}
        yield Recording(
            name=name,
            streams=streams,
            runs=(Run(0, len(next(iter(streams.values())).values), CLASSES[action - 1]),),
            subject=str(subject),
            part="train" if subject % 2 else "test",
            video=videos[clip].relative_to(path).as_posix() if clip in videos else None,
        )


def notes(recordings: Sequence[Recording]) -> list[str]:
    videos = sum(recording.video is not None for recording in recordings)
    return partial_copy(clips=(len(recordings), 861), videos=(videos or 861, 861))


def clip_files(path: Path, ending: str) -> dict[Clip, Path]:
    files = matching_files(path, rf"a([1-9]|1\d|2[0-7])_s(\d+)_t(\d+)_{ending}")
    return {(int(m[1]), int(m[2]), int(m[3])): file for file, m in files.items()}


def inertial(file: Path) -> Stream:
    return Stream(mat_array(file, "d_iner", -1, 6), INERTIAL, 50.0, ("g",) * 3 + ("deg/s",) * 3)


def skeleton(file: Path) -> Stream:
    frames = mat_array(file, "d_skel", len(KINECT_JOINTS), 3, -1).transpose(2, 0, 1)
    found = (frames != 0).any(axis=2)
    return Stream(fill_joints(frames, found, KINECT_JOINTS, file), SKELETON, 30.0, ("m",) * 60)


def pose(file: Path) -> Stream:
    """The file has a frame number, all x, then all y. A joint that was not found has a zero."""
    values = parse_fixed(file, 1 + len(POSE)).matrix()[:, 1:]
    frames = values.reshape(-1, 2, len(COCO_18)).transpose(0, 2, 1)
    found = (frames != 0).all(axis=2)
    return Stream(fill_joints(frames, found, COCO_18, file), POSE, None, ("px",) * len(POSE))


def fill_joints(
    frames: np.ndarray, found: np.ndarray, joints: Sequence[str], file: Path
) -> np.ndarray:
    """Flattens `[time, joints, axes]` to `[time, channels]`, interpolating joints not `found`.

    No frame is dropped, since a clip's streams align by relative time.
    """
    found = found & np.isfinite(frames).all(axis=2)
    for joint in np.flatnonzero(2 * found.sum(axis=0) < max(len(found), 1)).tolist():
        raise UserError(
            f"{file}: {joints[joint]} was found in only {found[:, joint].sum()} of {len(found)} "
            "frames. Detect the joints again, or remove this clip's files."
        )
    return bridge(frames, found)
