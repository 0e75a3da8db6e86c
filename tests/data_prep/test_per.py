import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset

JOINTS = ["nose", "left_pinky_1", *(f"joint{letter}" for letter in range(31))]
COLUMNS = ",".join(f"{axis}_{joint}" for joint in JOINTS for axis in "xyz")
VALUES = np.arange(1.0, 41)[:, None] * np.arange(1, 100)  # Linear in time.
FRAMES = np.arange(40)


def write(folder, *videos, columns=COLUMNS, labels="vid_id,class\n0,jumping_jack\n7,squat\n"):
    rows = np.vstack([np.c_[[video] * len(f), f, values] for video, f, values in videos])
    header = f"vid_id,frame_order,{columns}"
    np.savetxt(folder / "landmarks.csv", rows, "%.9g", ",", header=header, comments="")
    (folder / "labels.csv").write_text(labels)
    return str(folder)


def test_each_video_is_a_labelled_recording(tmp_path):
    (tmp_path / "angles.csv").write_text("vid_id,frame_order,angle\n0,0,1\n")
    dataset = load_dataset("per", write(tmp_path, (7, FRAMES, -VALUES), (0, FRAMES, VALUES)))
    squat, jack = dataset.recordings
    assert (squat.runs, jack.runs) == (((0, 40, "squat"),), ((0, 40, "jumping jack"),))
    assert (jack.name, jack.subject, jack.first.rate) == ("video 0", None, None)
    assert jack.streams["pose"].channels[2:4] == ("nose_z", "left_pinky_x")
    np.testing.assert_array_equal(jack.first.values, VALUES)
    assert dataset.notes == ("partial copy: 2 of the release's 448 videos",)


def test_an_empty_frame_is_interpolated_and_a_jump_cuts_the_video(tmp_path):
    values = VALUES * (FRAMES != 5)[:, None]
    path = write(tmp_path, (0, FRAMES + 100 * (FRAMES >= 30), values))
    before, after = load_dataset("per", path).recordings
    np.testing.assert_allclose(before.first.values, VALUES[:30])
    assert (after.name, after.start) == (before.name, 130)


def test_a_video_without_a_class_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"line 2.*gives no class for '3'"):
        load_dataset("per", write(tmp_path, (3, FRAMES, VALUES)))


def test_the_real_labels_and_column_names(real_data, tmp_path):
    labels = real_data("samples/per/labels.csv").read_text()
    header, *rows = real_data("samples/per/single_frame_landmarks.csv").read_text().splitlines()
    values = np.loadtxt(rows, delimiter=",")[:, 1:]
    videos = [(video, np.arange(len(values)), values + video) for video in range(448)]
    path = write(tmp_path, *videos, columns=header.partition(",")[2], labels=labels)
    dataset = load_dataset("per", path)
    assert (len(dataset.recordings), dataset.notes) == (448, ())
    assert sum(r.runs[0].label == "pull up" for r in dataset.recordings) == 101
    assert {"left_hip_x", "right_thumb_z"} < set(dataset.recordings[0].first.channels)
