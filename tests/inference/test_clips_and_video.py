"""Models of clips, of several streams and of video."""

import numpy as np
import pytest

import jaxhar
from jaxhar.core.errors import UserError
from jaxhar.data.video.decode import sample_parts
from jaxhar.inference.scores import summarise
from tests.clips import NAMED, brightening, standing, write_clip
from tests.inference.conftest import labels_at, train, write_columns

READER = f"""
import numpy as np
from jaxhar.data.recording import Recording, Run, Stream

def read(path):
    for name, both in np.load(path / "clips.npz").items():
        label, person, _ = name.split("_")
        streams = dict(body=Stream(both[:, :-1], {NAMED}), grip=Stream(both[:, -1:], ("grip",)))
        yield Recording(name, streams, (Run(0, len(both), label),), person)
"""
ARMS = {"left": NAMED.index("left_wrist_y"), "right": NAMED.index("right_wrist_y")}


def gesture(label, frames, seed):
    """`[frames, 35]`: a skeleton that waves one arm, and a force."""
    both = np.c_[standing(frames).reshape(frames, -1), np.full(frames, 2.0 + len(label))]
    both[:, ARMS[label]] -= 6 + 4 * np.sin(np.arange(frames) * 0.7 + seed)
    return both + np.random.default_rng(seed).normal(0, 0.2, both.shape)


def streams(both):
    return {"body": both[:, :-1], "grip": both[:, -1:]}


@pytest.fixture(scope="module")
def gestures(tmp_path_factory):
    """Trained without a rate, on clips of 12 to 20 frames from a reader of the user's own."""
    folder = tmp_path_factory.mktemp("gestures")
    clips = {
        f"{label}_p{person}_{take}": gesture(label, 12 + 4 * take, 3 * person + take)
        for label in ARMS
        for person, take in np.ndindex(6, 3)
    }
    np.savez(folder / "clips.npz", **clips)
    (folder / "reader.py").write_text(READER)
    settings = {"data.source": str(folder / "reader.py"), "data.streams": "body,grip"}
    train(folder / "run", folder, settings | {"data.clips": True, "data.window": 18})
    return jaxhar.load(folder / "run"), folder


def test_short_recordings_are_classified_whole(gestures, tmp_path):
    model, folder = gestures
    clips = {("left", 7): None, ("right", 24): None, ("left", 15): None}
    for label, frames in clips:
        clips[label, frames] = gesture(label, frames, 50) * ([1.5] * 34 + [1])  # Nearer the camera.
        write_columns(tmp_path / f"{frames:02}.csv", [*NAMED, "grip"], *clips[label, frames].T)
    timelines = model.timelines(tmp_path)
    found = [segment[:3] for timeline in timelines for segment in timeline.segments]
    assert found == [(0, 7, "left"), (0, 15, "left"), (0, 24, "right")]
    assert "works in samples" in summarise(timelines, model)["notes"][0]
    lists = {name: [streams(clip)[name] for clip in clips.values()] for name in model.inputs}
    assert model.predict(lists).tolist() == ["left", "right", "left"]
    summary = summarise(model.timelines(folder), model)
    assert (len(summary["recordings"]), summary["scores"]["accuracy"]) == (36, 1)


def test_a_long_recording_slides_and_streams(gestures):
    model, _ = gestures
    long = streams(np.r_[gesture("left", 70, 60), gesture("right", 50, 61)])
    assert (model.window, model.stride, model.whole_clips) == (16, 8, True)
    left, right = model.timeline(long)
    assert (left.label, right.label, right.end) == ("left", "right", 120)
    assert left.end == pytest.approx(70, abs=3)
    stream = model.stream()
    assert not stream.push({"body": long["body"]})
    results = stream.push({"grip": long["grip"]})
    offline = model.predict_proba(long)
    np.testing.assert_allclose([result.probabilities for result in results], offline, atol=1e-5)


def test_a_skeleton_in_another_unit_is_refused(gestures):
    with pytest.raises(UserError, match=r"nose_x.* times larger .* named no unit"):
        gestures[0].timeline(streams(gesture("left", 16, 0) * ([100] * 34 + [1])))


def film(colours, seed):
    pixels = np.random.default_rng(seed).integers(0, 40, (len(colours), 16, 16, 3), np.uint8)
    pixels[np.arange(len(colours)), :, :, colours] = 220
    return pixels


def test_short_videos_are_classified_whole_and_long_ones_slide(tmp_path):
    for person, colour in np.ndindex(6, 2):
        path = tmp_path / "clips" / ["red", "green"][colour] / f"p{person}_1.mp4"
        write_clip(path, film([colour] * 12, person))
    settings = {"data.source": "video", "data.pattern": "{label}/{subject}_*", "data.clips": True}
    settings |= {"data.frames": 2, "data.frame_size": 16, "model.name": "two_stream"}
    settings |= {"model.filters": "4", "model.subtract_background": False, "train.epochs": 12}
    settings |= {"train.learning_rate": 0.05, "train.validate": False}
    train(tmp_path / "run", tmp_path / "clips", settings)
    model = jaxhar.load(tmp_path / "run")
    write_clip(tmp_path / "new/a.mp4", film([1] * 15, 7))
    write_clip(tmp_path / "new/b.mp4", film([0] * 45 + [1] * 45, 8))
    truth = write_columns(tmp_path / "t.csv", ["file", "label"], ["a.mp4"], ["green"])
    short, long = timelines = model.timelines(tmp_path / "new", labels=truth)
    assert [segment[:3] for segment in short.segments] == [(0, 0.5, "green")]
    assert labels_at(long.segments, [0, 1.2, 1.8, 2.99]).tolist() == ["red"] * 2 + ["green"] * 2
    assert summarise(timelines, model)["scores"]["samples"] == 15
    with pytest.raises(UserError, match=r"Use timeline\(path\)"):
        model.stream()


def test_parts_of_a_clip_get_their_own_frames(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", brightening(20))
    shares = np.array([[0, 5], [2, 7], [15, 20]]) / 20
    levels = [part[:, 8, 8, 0] for part in sample_parts(clip, shares, 3, 16)]
    np.testing.assert_allclose(levels, 20 + 10 * (20 * shares[:, :1] + [0, 2, 4]), atol=4)
