import os
import shutil
import sys
import zipfile

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data import windows
from jaxhar.data.compatibility import conform
from jaxhar.data.options import ReadOptions
from jaxhar.data.sources import load_dataset, prepare_dataset
from jaxhar.data.video import cache, source
from jaxhar.data.video.cache import FrameOptions
from jaxhar.data.video.joints import COCO_17
from jaxhar.data.video.source import with_clip_streams
from jaxhar.data.windows import InputSpec, Uncut, concatenate_examples, whole_recordings
from jaxhar.report.examples import frames_figure
from tests.clips import NAMED, STANDING, brightening, standing, write_clip, write_keypoints

FRAMES = FrameOptions(3, 16)
VIDEO = {"video": InputSpec(("red", "green", "blue"), (), None, 3, False, 16)}
# Sees nobody in a dark frame, and else landmark n at (n / 100, a half).
MOCK_MEDIAPIPE = """
from contextlib import nullcontext
from types import SimpleNamespace as Record

def process(picture):
    print("chatter")
    points = Record(landmark=[Record(x=n / 100, y=0.5) for n in range(33)])
    return Record(pose_landmarks=points if picture.mean() > 45 else None)

def Pose(**settings):
    return nullcontext(Record(process=process, reset=lambda: None))
"""


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXHAR_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def clips(tmp_path):
    write_clip(tmp_path / "clips/walk/ann_1.mp4", brightening(21))
    write_clip(tmp_path / "clips/wave/bob_1.avi", brightening(21, first=30))
    return tmp_path / "clips"


def use_python(folder, monkeypatch, pose_module):
    """Points JAXHAR_POSE_PYTHON at a Python whose MediaPipe is `pose_module`."""
    (folder / "mediapipe/python/solutions").mkdir(parents=True)
    (folder / "mediapipe/python/solutions/pose.py").write_text(pose_module)
    (folder / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" "{sys.executable}" "$2"\n')
    (folder / "python").chmod(0o755)
    monkeypatch.setenv("JAXHAR_POSE_PYTHON", str(folder / "python"))


def load(path, **options):
    return load_dataset("video", str(path), ReadOptions(**options))


def channel(recording, name):
    pose = recording.streams["pose"]
    return pose.values[:, pose.channels.index(name)]


def test_paths_give_labels_and_people(clips):
    assert [(r.runs, r.subject) for r in load(clips).recordings] == [
        (((0, 21, "walk"),), None),
        (((0, 21, "wave"),), None),
    ]
    (ann,) = load(clips, pattern="{label}/{subject}_*", files="*.mp4").recordings
    assert (ann.subject, ann.video) == ("ann", "walk/ann_1.mp4")
    with pytest.raises(UserError, match=r"no path fits .* walk/ann_1\.mp4"):
        load(clips, pattern="{label}-{subject}.mp4")


def test_a_copy_of_a_clip_counts_once(clips):
    shutil.copy(clips / "walk/ann_1.mp4", clips / "walk/ann_2.mp4")
    assert len(load(clips).recordings) == 2


def test_one_message_names_every_bad_clip(clips):
    (clips / "walk/empty.mp4").touch()
    (clips / "wave/text.mov").write_text("no video")
    (clips / "wave/link.mov").symlink_to(clips / "gone.mov")
    with pytest.raises(UserError, match=r"empty\.mp4 is empty.*errors too: .*link.*text\.mov"):
        load(clips)


def test_unused_clips_are_named(clips):
    write_clip(clips / "loose.mp4", brightening(9))
    (clips / "walk/tape.MXF").touch()
    (clips / "walk/._ann_1.mp4").touch()
    unread, unlabelled = load(clips).notes
    assert "not supported: walk/tape.MXF" in unread
    assert "no label: loose.mp4" in unlabelled
    with pytest.raises(UserError, match=r"ann_1\.mp4 has 'walk' for \{part\}"):
        load(clips, pattern="{part}/{label}_*")


@pytest.mark.parametrize("damage", [lambda _: b"cut", lambda whole: bytes(len(whole))])
def test_clips_in_a_zip_are_decoded_once_unless_the_cache_is_damaged(clips, monkeypatch, damage):
    decoded, sample = [], source.sample_frames
    monkeypatch.setattr(source, "sample_frames", lambda *a: decoded.append(a[0].name) or sample(*a))
    dataset = with_clip_streams(load(shutil.make_archive(clips, "zip", clips)), ["video"], FRAMES)
    with_clip_streams(load(clips), ["video"], FRAMES)
    assert sorted(decoded) == ["ann_1.mp4", "bob_1.avi"]
    file = cache.frames_file(dataset.recordings[0].video_digest, 3, 16)
    file.write_bytes(damage(file.read_bytes()))
    frames = whole_recordings(conform(dataset, VIDEO), VIDEO).streams["video"]
    assert decoded[2:] == ["ann_1.mp4"]
    np.testing.assert_allclose(frames[:, :, 8, 8, 1], [[20, 120, 220], [30, 130, 230]], atol=3)


def test_frames_too_large_for_memory_are_read_by_row(clips, monkeypatch):
    dataset = conform(load(clips), VIDEO)
    resident = whole_recordings(dataset, VIDEO).streams["video"]
    monkeypatch.setattr(windows, "RESIDENT_FRAME_BYTES", resident.nbytes - 1)
    on_disk = whole_recordings(dataset, VIDEO).streams["video"]
    assert (type(on_disk), on_disk.shape, on_disk.dtype) == (Uncut, resident.shape, np.uint8)
    both = concatenate_examples([on_disk, resident])
    assert both.dtype == both[np.array([0])].dtype == np.uint8
    np.testing.assert_array_equal(both[np.array([1, 2, 0])], resident[[1, 0, 0]])


def test_a_full_disk_is_named_and_leaves_no_frames(clips, tmp_path, full_disk):
    dataset = load(clips)
    with pytest.raises(UserError, match=r"frames-3x16.* was not stored"), full_disk(1000):
        with_clip_streams(dataset, ["video"], FRAMES)
    assert not list(tmp_path.glob("cache/video/*/*"))


def test_a_lone_clip_needs_no_label(clips):
    dataset = conform(load(clips / "walk/ann_1.mp4"), VIDEO)
    assert dataset.recordings[0].runs == ()
    assert whole_recordings(dataset, VIDEO).streams["video"].shape == (1, 3, 16, 16, 3)


def test_the_figure_has_one_strip_per_class(clips):
    titles = [axes.get_title("left") for axes in frames_figure(load(clips)).axes]
    assert titles == ["walk: walk/ann_1.mp4", "wave: wave/bob_1.avi"]


def test_keypoints_by_name_or_number_and_in_pixels_or_fractions_agree(clips):
    write_keypoints(clips / "walk/ann_1.csv", standing())
    numbered = [f"{axis}{number}" for axis in "xy" for number in range(17)]
    write_keypoints(clips / "wave/bob_1.csv", (standing() / [64, 32]).swapaxes(1, 2), numbered)
    ann, bob = load(clips).recordings
    np.testing.assert_allclose(ann.streams["pose"].values, bob.streams["pose"].values, rtol=1e-5)
    assert channel(bob, "right_knee_y")[0] == STANDING["right_knee"][1]
    assert channel(bob, "neck_x")[0] == 16


def test_a_frame_with_nobody_is_marked_and_never_zero(clips):
    points = standing() + np.arange(12)[:, None, None]
    points[2], points[3] = 0, np.nan
    rows = np.column_stack([np.arange(12), points.reshape(12, -1)])
    write_keypoints(clips / "walk/ann_1.csv", np.delete(rows, 6, axis=0), ["frame", *NAMED])
    (ann,) = load(clips / "walk").recordings
    assert channel(ann, "person_found").tolist() == [1, 1, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1]
    assert channel(ann, "nose_x").tolist() == list(range(16, 28))


def test_a_joint_that_one_clip_never_shows_changes_no_other_clip(clips):
    points = standing()
    write_keypoints(clips / "walk/ann_1.csv", points)
    points[:, [COCO_17.index(joint) for joint in ("left_ankle", "left_knee", "right_ear")]] = 0
    write_keypoints(clips / "wave/bob_1.csv", points)
    dataset, (alone,) = load(clips), load(clips / "walk").recordings
    (ann, bob), trained = dataset.recordings, alone.streams["pose"]
    np.testing.assert_array_equal(ann.streams["pose"].values, trained.values)
    assert channel(bob, "left_ankle_y")[0] == STANDING["left_hip"][1]
    assert "left_knee, left_ankle, in wave/bob_1.avi" in dataset.notes[0]
    inputs = {"pose": InputSpec(trained.channels, trained.units, None, 12, True)}
    examples = whole_recordings(conform(load(clips / "wave"), inputs), inputs)
    assert examples.streams["pose"].shape == (1, 12, 37)


@pytest.mark.parametrize("nobody", ["", "-1"])
def test_a_row_without_joints_keeps_its_place_in_time(clips, nobody):
    rows = [NAMED, *standing().reshape(12, -1).astype(str).tolist()]
    rows[4] = rows[5] = [nobody] * len(NAMED)
    (clips / "walk/ann_1.csv").write_text("\n".join(map(",".join, rows)))
    (ann,) = load(clips / "walk").recordings
    assert channel(ann, "person_found").tolist() == [1, 1, 1, 0, 0] + [1] * 7


def test_keypoints_as_other_programs_save_them(tmp_path):
    write_clip(tmp_path / "clips/wave/Zoe\u0308 1.MOV", brightening())
    header = ["Frame", "box_x", "box_y", *(f"{axis}{n}" for n in range(17) for axis in "xy")]
    cells = [f"{value + 0.5}".replace(".", ",") for value in standing(1).ravel()]
    rows = [header, *([f"{n}.jpg", "1", "2", *cells] for n in range(12))]
    (tmp_path / "clips/wave/Zo\xeb 1.CSV").write_text("\n".join(map(";".join, rows)), "utf-16")
    (zoe,) = load(tmp_path / "clips", encoding="utf-16").recordings
    assert channel(zoe, "left_wrist_x").tolist() == [STANDING["left_wrist"][0] + 0.5] * 12


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        (0 * standing(), NAMED, r"found nobody .*ann_1\.mp4"),
        (standing(2), NAMED, r"ann_1\.csv has only 2 of the 8 filled rows"),
        (np.ones((9, 2)), ["a", "b"], r"ann_1\.csv: found no joints"),
        (np.ones((9, 35)), ["Frame No", *NAMED], r"line 3.*one row per frame, for one person"),
    ],
)
def test_bad_keypoints_are_named(clips, rows, header, message):
    write_keypoints(clips / "walk/ann_1.csv", rows, header)
    with pytest.raises(UserError, match=message):
        load(clips / "walk")


def test_mediapipe_runs_once_on_the_clips_without_keypoints(clips, tmp_path, monkeypatch):
    use_python(tmp_path, monkeypatch, MOCK_MEDIAPIPE)
    write_keypoints(clips / "wave/bob_1.csv", standing())
    dataset = with_clip_streams(load(clips), ["pose"], FRAMES)
    (note,) = dataset.notes
    assert note.endswith("MediaPipe finds their pose: walk/ann_1.mp4")
    ann, bob = dataset.recordings
    assert channel(bob, "left_wrist_x")[0] == STANDING["left_wrist"][0]
    np.testing.assert_allclose(channel(ann, "left_wrist_x"), 0.15 * 64, rtol=1e-6)
    np.testing.assert_allclose(channel(ann, "right_ankle_x"), 0.28 * 64, rtol=1e-6)
    assert channel(ann, "person_found").tolist() == [0] * 4 + [1] * 28
    (tmp_path / "python").unlink()
    (again,) = with_clip_streams(load(clips / "walk"), ["pose"], FRAMES).recordings
    np.testing.assert_array_equal(again.streams["pose"].values, ann.streams["pose"].values)


def test_without_mediapipe_the_remedy_is_given(clips, tmp_path, monkeypatch):
    monkeypatch.delenv("JAXHAR_POSE_PYTHON", raising=False)
    monkeypatch.setitem(sys.modules, "uv", None)
    write_keypoints(clips / "wave/bob_1.csv", standing())
    assert len(with_clip_streams(load(clips), ["video"], FRAMES).recordings) == 2
    with pytest.raises(UserError, match=r"ann_1\.mp4 has no keypoint .*install '\.\[pose\]'"):
        with_clip_streams(prepare_dataset("video", str(clips))[0], ["pose"], FRAMES)
    use_python(tmp_path, monkeypatch, "raise ImportError('libGL.so.1')")
    with pytest.raises(UserError, match=r"MediaPipe did not run \(ImportError: libGL"):
        with_clip_streams(load(clips), ["pose"], FRAMES)


@pytest.mark.skipif("JAXHAR_POSE_PYTHON" not in os.environ, reason="needs JAXHAR_POSE_PYTHON")
def test_mediapipe_agrees_with_openpose_on_a_real_clip(real_data, tmp_path):
    with zipfile.ZipFile(real_data("utd_mhad.zip")) as archive:
        clip = archive.extract("RGB/a1_s1_t1_color.avi", tmp_path)
        theirs = np.loadtxt(archive.open("OpenPose/a1_s1_t1_coco.csv"), delimiter=",", skiprows=1)
    (recording,) = with_clip_streams(load(clip), ["pose"], FRAMES).recordings
    ours = recording.streams["pose"].values[:, :-1].reshape(32, 18, 2)
    theirs = theirs[np.linspace(0, len(theirs) - 1, 32).round().astype(int), 1:].reshape(32, 2, 18)
    assert np.median(np.linalg.norm(ours - theirs.mT, axis=-1), axis=0).max() < 25  # Pixels.
