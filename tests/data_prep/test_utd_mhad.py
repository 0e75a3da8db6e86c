import shutil

import numpy as np
import pytest
from scipy.io import savemat

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset
from jaxhar.data.summary import summarise

rng = np.random.default_rng(0)
INERTIAL, SKELETON = rng.normal(size=(12, 6)), rng.normal(size=(20, 3, 7))


@pytest.fixture
def release(tmp_path):
    for folder in ("Inertial", "Skeleton", "RGB"):
        (tmp_path / folder).mkdir()
    for shift, clip in enumerate(("a2_s1_t1", "a27_s8_t4")):
        savemat(tmp_path / f"Inertial/{clip}_inertial.mat", {"d_iner": INERTIAL + shift})
        savemat(tmp_path / f"Skeleton/{clip}_skeleton.mat", {"d_skel": SKELETON})
    (tmp_path / "RGB/a2_s1_t1_color.avi").write_bytes(b"video")
    return tmp_path


def add_pose(release, left_wrist_x):
    """Frame t has joint j at (100 + j, 200 + 10 t), but for the left wrist's x."""
    time, joint = np.mgrid[: len(left_wrist_x), :18]
    x = 100 + joint
    x[:, 7] = left_wrist_x
    header = ",".join(["frame", *(f"rgb_{axis}_{n}" for axis in "xy" for n in range(18))])
    rows = np.hstack([time[:, :1], x, np.where(x == 0, 144, 200 + 10 * time)])
    for clip in ("a2_s1_t1", "a27_s8_t4"):
        np.savetxt(release / f"{clip}_coco.csv", rows, "%d", ",", header=header, comments="")


def channel(stream, name):
    return stream.values[:, stream.channels.index(name)]


def test_a_folder_of_the_official_zips(release):
    for folder in list(release.iterdir()):
        shutil.make_archive(folder, "zip", folder)
        shutil.rmtree(folder)
    first, last = load_dataset("utd_mhad", str(release)).recordings
    assert (first.subject, first.part, first.runs) == ("1", "train", ((0, 12, "swipe right"),))
    assert (last.subject, last.part, last.runs) == ("8", "test", ((0, 12, "squat"),))
    assert (first.video, last.video) == ("RGB/a2_s1_t1_color.avi", None)
    assert list(first.streams) == ["inertial", "skeleton"]
    np.testing.assert_allclose(first.first.values, INERTIAL, rtol=1e-6)
    np.testing.assert_allclose(
        channel(first.streams["skeleton"], "hip_center_z"), SKELETON[3, 2], 1e-6
    )


def test_a_joint_that_was_not_found_is_interpolated_in_both_axes(release):
    add_pose(release, [0, 300, 0, 320, 330])
    pose = load_dataset("utd_mhad", str(release)).recordings[0].streams["pose"]
    assert channel(pose, "left_wrist_x").tolist() == [300, 300, 310, 320, 330]
    assert channel(pose, "left_wrist_y").tolist() == [210, 210, 220, 230, 240]
    assert channel(pose, "right_hip_x").tolist() == [108] * 5


def test_a_joint_that_was_seldom_found_is_refused(release):
    add_pose(release, [0, 300, 0, 0])
    with pytest.raises(UserError, match=r"coco\.csv: left_wrist was found in only 1 of 4"):
        load_dataset("utd_mhad", str(release))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), r"lacks a27_s8_t4_skeleton\.mat"),
        (lambda file: file.write_bytes(file.read_bytes()[:300]), r"skeleton\.mat: cannot read"),
        (lambda file: savemat(file, {"d_skel": SKELETON[..., :0]}), "found in only 0 of 0"),
        (lambda file: savemat(file, {"d_skel": SKELETON.T}), r"has the shape \(7, 3, 20\)"),
    ],
)
def test_a_damaged_copy_is_refused(release, damage, message):
    damage(release / "Skeleton/a27_s8_t4_skeleton.mat")
    with pytest.raises(UserError, match=message):
        load_dataset("utd_mhad", str(release))


def test_the_real_copy(real_data):
    dataset = load_dataset("utd_mhad", str(real_data("utd_mhad.zip")))
    summary = summarise(dataset)
    assert (len(summary["people"]), len(summary["classes"]), summary["videos"]) == (8, 27, 160)
    assert summary["parts"] == {"train": 431, "test": 430}
    assert summary["notes"] == ["partial copy: 160 of the release's 861 videos"]
    lengths = [(s["kind"], s["shortest"], s["longest"]) for s in summary["streams"]]
    assert lengths == [("inertial", 107, 326), ("skeleton", 41, 125), ("pose", 32, 96)]
    for recording in dataset.recordings:  # The names fit the body. Pixels count downwards.
        skeleton, pose = recording.streams["skeleton"], recording.streams["pose"]
        heights = [channel(skeleton, f"{j}_y").mean() for j in ("head", "left_hip", "right_foot")]
        depths = [channel(pose, f"{j}_y").mean() for j in ("right_ankle", "left_hip", "nose")]
        assert heights == sorted(heights, reverse=True)
        assert depths == sorted(depths, reverse=True)
        assert pose.values.min() > 0
