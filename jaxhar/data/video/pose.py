"""Gets the pose in a clip from a keypoint file beside it, or else from MediaPipe.

A keypoint file is a table with a row for each frame, and x and y of each joint. MediaPipe runs in
a separate process and environment, because its releases that work offline pin a version of
protobuf that Orbax does not accept.
"""

import os
import struct
import subprocess
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from jaxhar.core.errors import UserError, listing, say
from jaxhar.data.channels import Columns, joint_columns, joint_words
from jaxhar.data.options import ReadOptions
from jaxhar.data.table import Table, parse_table
from jaxhar.data.video.cache import is_cached, pose_file, read_array, write_array
from jaxhar.data.video.decode import (
    MAX_FRAMES,
    MIN_FRAMES,
    ClipInfo,
    decode_frames,
    evenly_spaced,
    map_clips,
    probe,
    require_av,
)
from jaxhar.data.video.joints import COCO_18, LAYOUTS, MEDIAPIPE, Track, make_track

_KEYPOINT_SUFFIXES = (".csv", ".tsv", ".parquet")
_JOINT_NAMES = {joint_words(name): name for name in COCO_18} | {joint_words("head"): "nose"}
_FRAME_COLUMNS = {
    joint_words(f"frame {word}")
    for word in ("", "id", "idx", "index", "no", "num", "number", "order")
}
_MAX_FRACTION = 3  # Coordinates that stay below this are fractions of the picture, not pixels.

REQUIREMENT = "mediapipe==0.10.14"  # It carries its model, and sends no usage metrics.
_DETECTED_FRAMES = 32  # For each clip, evenly spaced.
_SHAPE = _DETECTED_FRAMES, len(MEDIAPIPE), 2
_LONGEST_SIDE = 640
_INSTALL = "run pip install '.[pose]' in jaxhar's folder"
_SET_PYTHON = f"set JAXHAR_POSE_PYTHON to a Python 3.9 to 3.12 that has {REQUIREMENT}"


# Keypoint files.


def keypoint_files(clips: Mapping[str, Path]) -> dict[str, Path]:
    """Returns the keypoint file of each clip that has one. Its suffix may be in any letter case."""
    folders = {clip.parent for clip in clips.values()}
    files = [file for folder in folders for file in folder.iterdir()]
    beside = {(_stem(file), file.suffix.lower()): file for file in files}
    return {
        name: beside[_stem(clip), suffix]
        for name, clip in clips.items()
        for suffix in reversed(_KEYPOINT_SUFFIXES)  # So that the first suffix wins.
        if (_stem(clip), suffix) in beside
    }


def _stem(file: Path) -> Path:
    """Drops the suffix and normalises accents, which macOS stores differently from others."""
    return file.parent / unicodedata.normalize("NFC", file.stem)


def read_keypoints(file: Path, clip: ClipInfo, options: ReadOptions) -> Track:
    """Reads a keypoint file. An empty cell, a zero, or -1 in both axes means "not found"."""
    table = parse_table(file, replace(options, max_missing=1.0))
    joints = _find_joints(table)
    if len(table) < MIN_FRAMES:
        raise UserError(
            f"{file} has only {len(table)} of the {MIN_FRAMES} filled rows that a clip "
            "needs. Detect its joints again, or remove the file."
        )
    points = table.matrix([column for axes in joints.values() for column in axes[:2]])
    points = points.reshape(len(table), -1, 2)
    found = (np.isfinite(points) & (points != 0)).all(axis=2, keepdims=True)
    found &= (points != -1).any(axis=2, keepdims=True)
    if np.abs(points).max(where=found, initial=0) < _MAX_FRACTION:
        points = points * np.array([clip.width, clip.height], np.float32)
    return make_track(_one_row_per_frame(table, np.where(found, points, np.nan)), list(joints))


def _find_joints(table: Table) -> dict[str, Columns]:
    """Identifies joints by name, or by number if a known layout has that many joints."""
    points = joint_columns(table.names)
    if named := {
        _JOINT_NAMES[joint]: axes for joint, axes in points.items() if joint in _JOINT_NAMES
    }:
        return named
    numbers = [(int(n), axes) for joint, axes in points.items() for n in joint if n.isdecimal()]
    if len(numbered := dict(numbers)) != len(numbers) or len(numbers) not in LAYOUTS:
        raise UserError(
            f"{table.path}: found no joints in its columns ({listing(table.names, 5) or 'none'}). "
            f"Name them as in left_wrist_x, or number {listing(LAYOUTS)} joints as in x_0."
        )
    pairs = zip(LAYOUTS[len(numbers)], sorted(numbered), strict=True)
    return {name: numbered[number] for name, number in pairs if name}


def _one_row_per_frame(table: Table, points: np.ndarray) -> np.ndarray:
    """Inserts NaN for the frames that the table skips, which had nobody in them."""
    if (frames := _frame_numbers(table)) is None:
        # The parser drops a row of empty cells, but the line numbers reveal it.
        frames = np.arange(len(table)) if table.lines is None else table.lines - table.lines[0]
    placed = np.full((frames[-1] + 1, *points.shape[1:]), np.nan, np.float32)
    placed[frames] = points
    return placed


def _frame_numbers(table: Table) -> np.ndarray | None:
    """Returns each row's frame number, counted from 0, or None if no column holds them."""
    column = next((name for name in table.names if joint_words(name) in _FRAME_COLUMNS), None)
    if column is None:
        return None
    try:
        frames = table.numbers(column)
    except UserError:  # It holds names, such as those of picture files.
        return None
    frames = frames - frames[0]
    valid = (np.diff(frames, prepend=-1) > 0) & (frames % 1 == 0) & (frames < MAX_FRAMES)
    if not valid.all():
        raise UserError(
            f"{table.place(int(valid.argmin()), column)}: frame numbers must be whole and rise. "
            "Keep one row per frame, for one person."
        )
    return frames.astype(int)


# MediaPipe.


def detected_track(digest: str) -> Track:
    """Returns the pose that `detect_poses` has cached for a clip."""
    return make_track(read_array(pose_file(digest), np.float32).reshape(_SHAPE), MEDIAPIPE)


def detect_poses(digests: Mapping[Path, str]) -> None:
    """Detects and caches the pose in each clip, unless it is cached already."""
    clips = [clip for clip, digest in digests.items() if not is_cached(pose_file(digest))]
    if not clips:
        return
    command = _python_command(clips[0])
    require_av()
    with _start_worker(command) as worker:

        def detect(clip: Path) -> None:
            write_array(pose_file(digests[clip]), worker.landmarks(clip))

        map_clips(detect, clips, "finding poses", threads=1)


def _python_command(clip: Path) -> list[str]:
    """Returns the command for a Python that has MediaPipe: the user's, or one that uv sets up."""
    if python := os.environ.get("JAXHAR_POSE_PYTHON"):
        return [python]
    try:
        from uv import find_uv_bin
    except ImportError:
        raise UserError(
            f"{clip} has no keypoint file {clip.stem}.csv beside it, and finding its pose needs "
            f"MediaPipe. Either {_INSTALL}, or {_SET_PYTHON}, or use data.streams=video."
        ) from None
    say(f"Starting {REQUIREMENT}, which uv downloads the first time.")
    isolated = "--no-project", "--isolated", "--python", ">=3.9,<3.13", "--with", REQUIREMENT
    return [find_uv_bin(), "run", "--quiet", *isolated, "python"]


@dataclass(frozen=True)
class _Worker:
    """The pipes to and from `worker.py`."""

    requests: IO[bytes]
    answers: IO[bytes]

    def landmarks(self, clip: Path) -> np.ndarray:
        info = probe(clip)
        longest = min(max(info.width, info.height), _LONGEST_SIDE)
        pictures = decode_frames(clip, evenly_spaced(info.times, _DETECTED_FRAMES), longest)
        fractions = [self._detect(picture, n == 0) for n, picture in enumerate(pictures)]
        return np.reshape(fractions, _SHAPE) * np.array([info.width, info.height], np.float32)

    def _detect(self, picture: np.ndarray, new_clip: bool) -> np.ndarray:
        self.requests.write(struct.pack("3i", new_clip, *picture.shape[:2]) + picture.tobytes())
        self.requests.flush()
        return np.frombuffer(self.read(8 * len(MEDIAPIPE)), np.float32)

    def read(self, size: int) -> bytes:
        if len(answer := self.answers.read(size)) < size:
            raise BrokenPipeError
        return answer


@contextmanager
def _start_worker(python: list[str]) -> Iterator[_Worker]:
    command = [*python, "-I", str(Path(__file__).with_name("worker.py"))]
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        except OSError as error:
            raise _mediapipe_error(f"{python[0]}: {error.strerror}") from None
        assert process.stdin
        assert process.stdout
        try:
            worker = _Worker(process.stdin, process.stdout)
            worker.read(1)
            yield worker
        except BrokenPipeError:
            process.wait()
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise _mediapipe_error(last.strip() or f"exit status {process.returncode}") from None
        finally:
            with suppress(BrokenPipeError):
                process.communicate()  # Closing its input makes it exit.


def _mediapipe_error(reason: str) -> UserError:
    return UserError(
        f"MediaPipe did not run ({reason}). Either {_SET_PYTHON}, or leave that unset and "
        f"{_INSTALL}. On Linux it needs libGL and GLib."
    )
