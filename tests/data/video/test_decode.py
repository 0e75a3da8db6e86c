import sys

import av
import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.video import decode
from jaxhar.data.video.decode import probe, sample_frames
from tests.clips import brightening, write_clip


def numbers(frames):
    return np.round((frames[:, 8, 8, 0].astype(float) - 20) / 10).tolist()


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mov", "mpeg4"),
        ("a b:c.avi", "mpeg4"),
        ("a.mkv", "libx264"),
        ("a.webm", "libvpx"),
        ("a.ts", "mpeg2video"),
    ],
)
def test_frames_are_evenly_spaced_and_whole(tmp_path, name, codec):
    frames = sample_frames(write_clip(tmp_path / name, brightening(), codec), 5, 16)
    assert numbers(frames) == [0, 5, 10, 15, 20]
    assert frames.any(axis=(0, 2, 3)).tolist() == [False] * 4 + [True] * 8 + [False] * 4


def test_spacing_is_in_time_where_the_frame_rate_varies(tmp_path):
    stamps = [*range(10), 20, 30, 40]
    clip = write_clip(tmp_path / "a.mp4", brightening(13), stamps=stamps)
    assert numbers(sample_frames(clip, 3, 16)) == [0, 10, 12]


@pytest.mark.parametrize(
    ("rotation", "corner"), [(0, (0, 0)), (90, (1, 0)), (180, (1, 1)), (-90, (0, 1))]
)
def test_a_phones_rotation_is_honoured(tmp_path, rotation, corner):
    """The angle is anticlockwise, so at 90 the stored top left shows at the bottom left."""
    frames = np.zeros((8, 32, 64, 3), np.uint8)
    frames[:, :16, :32] = 255
    clip = write_clip(tmp_path / "a.mov", frames, rotation=rotation)
    quarters = sample_frames(clip, 2, 16)[0].reshape(2, 8, 2, 8, 3).mean(axis=(1, 3, 4))
    assert np.unravel_index(quarters.argmax(), (2, 2)) == corner
    assert probe(clip).width == (32 if rotation % 180 else 64)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("a.mp4", lambda _: b"", "is empty"),
        ("a.mp4", lambda _: b"no video" * 99, "is damaged or is not a video"),
        ("a.mp4", lambda whole: whole[: len(whole) // 2], "is damaged or is not a video"),
        ("a.avi", lambda whole: whole[: len(whole) * 2 // 3], "is cut short"),
        ("a.mp4", lambda _: b"ffconcat version 1.0\nfile b.mp4\n", "is damaged or is not a video"),
    ],
)
def test_a_damaged_clip_is_named(tmp_path, name, damage, message):
    noise = np.random.default_rng(0).integers(0, 255, (30, 32, 32, 3), np.uint8)
    clip = write_clip(tmp_path / name, noise)
    write_clip(tmp_path / "b.mp4", noise)
    clip.write_bytes(damage(clip.read_bytes()))
    with pytest.raises(UserError, match=f"{name} {message}"):
        sample_frames(clip, 4, 16)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "mpeg4"), ("a.webm", "libvpx"), ("a.flv", "flv")]
)
def test_a_cut_off_clip_that_states_only_its_duration_is_named(tmp_path, name, codec):
    noise = np.random.default_rng(0).integers(0, 255, (60, 32, 32, 3), np.uint8)
    clip = write_clip(tmp_path / name, noise, codec)
    assert len(probe(clip).times) == 60
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=rf"{name} is cut short: it holds 1\.\d of its 2\.0 sec"):
        probe(clip)


@pytest.mark.parametrize("options", [{}, {"live": "1"}], ids=["duration", "no duration"])
def test_a_whole_clip_may_have_a_longer_sound_or_a_late_start(tmp_path, options):
    with av.open(str(tmp_path / "a.mkv"), "w", options=options) as container:
        picture, sound = container.add_stream("mpeg4", 30), container.add_stream("pcm_s16le", 8000)
        picture.width, picture.height = 64, 32
        for number, pixels in enumerate(brightening(9).copy()):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = 30 + number
            container.mux(picture.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 24_000), np.int16), "s16", "stereo")
        silence.sample_rate, silence.pts = 8000, 8000
        container.mux([*picture.encode(), *sound.encode(silence), *sound.encode()])
    assert len(probe(tmp_path / "a.mkv").times) == 9


def test_a_clip_too_short_or_too_long_is_named(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"a\.mp4 has only 3 of the 8 frames"):
        probe(write_clip(tmp_path / "a.mp4", brightening(3)))
    monkeypatch.setattr(decode, "MAX_FRAMES", 20)
    with pytest.raises(UserError, match=r"b\.mp4 has over 20 frames"):
        probe(write_clip(tmp_path / "b.mp4", brightening(21)))


def test_without_the_extra_the_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"pip install '\.\[video\]' in jaxhar's folder"):
        probe(tmp_path / "a.mp4")


@pytest.mark.parametrize("name", ["a.avi", "a.mp4"])
def test_a_title_in_a_code_page_of_windows_does_no_harm(tmp_path, name):
    clip = write_clip(tmp_path / name, np.zeros((8, 16, 16, 3), np.uint8), title="Ubung")
    clip.write_bytes(clip.read_bytes().replace(b"Ubung", "Übung".encode("cp1252")))
    assert len(probe(clip).times) == 8
