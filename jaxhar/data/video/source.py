"""A user's clips as recordings."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.archive import visible_files
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.recording import POSE, VIDEO, Recording, Run, Stream
from jaxhar.data.table.names import tidy, usual_spellings
from jaxhar.data.table.paths import fits_any, match_pattern, path_fields, report_misfits
from jaxhar.data.video.decode import Probe, probe, require_av
from jaxhar.data.video.each import each_clip
from jaxhar.data.video.joints import PENDING, pose_streams
from jaxhar.data.video.keypoints import keypoint_files, read_keypoints

_log = logging.getLogger(__name__)

SUFFIXES = (
    ".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".3gp", ".mpg", ".mpeg", ".mts", ".m2ts",
    ".ts", ".wmv", ".flv", ".ogv", ".gif",
)  # fmt: skip
_UNREAD = (".3g2", ".dv", ".f4v", ".h264", ".h265", ".hevc", ".mod", ".mxf", ".qt", ".vob")

Fields = dict[str, str]


def read_clips(root: Path, options: ReadOptions) -> list[Recording]:
    """A recording a clip. If any has a keypoint file they have a `pose`, pending for the others."""
    files = _clip_files(root, options)
    fields = _tidied(_fields(root, files, options.pattern), str(root))
    _check_fields(root, fields)
    clips = {name: files[name] for name in fields}
    require_av()
    found = each_clip(probe, list(clips.values()), "checking", joblib.cpu_count())
    probes = dict(zip(clips, found, strict=True))
    recordings = [_recording(name, fields[name], probes[name]) for name in clips]
    if not (poses := _poses(root, keypoint_files(clips), probes, options)):
        return recordings
    if lacking := [name for name in clips if name not in poses]:
        _log.warning("No keypoint file, so any pose is MediaPipe's: %s.", listing(lacking, 5))
    return [
        replace(recording, streams={**recording.streams, POSE: poses.get(name, PENDING)})
        for name, recording in zip(clips, recordings, strict=True)
    ]


def _clip_files(root: Path, options: ReadOptions) -> dict[str, Path]:
    if not root.is_dir():
        return {root.name: root}
    files = {file.relative_to(root).as_posix(): file for file in visible_files(root)}
    globs = items(options.files)
    names = [name for name in files if not globs or fits_any(globs, name)]
    chosen = {name: files[name] for name in names if name.lower().endswith(SUFFIXES)}
    if not chosen:
        fitting = f" that fits data.files {options.files!r}" if globs else ""
        raise UserError(
            f"{root} holds no clip ({listing(SUFFIXES, 6)}){fitting}. "
            f"It holds {listing(files, 5) or 'nothing'}. Check data.path."
        )
    if unread := [name for name in names if name.lower().endswith(_UNREAD)]:
        _log.warning(
            "Left out, as their format is not read: %s. Save them as MP4.", listing(unread, 5)
        )
    return chosen


def _fields(root: Path, files: dict[str, Path], pattern: str) -> dict[str, Fields]:
    """What each path says. Without a pattern, a clip's folder is its label."""
    if not pattern:
        return {name: match_pattern("{label}/*", name) or {} for name in files}
    fitting = path_fields(files, pattern)
    report_misfits(root, pattern, files, fitting)
    return fitting


def _tidied(fields: Mapping[str, Fields], origin: str) -> dict[str, Fields]:
    tidied = {name: {key: tidy(own[key]) for key in own} for name, own in fields.items()}
    for key in ("label", "subject"):
        holders = [own for own in tidied.values() if key in own]
        usual = usual_spellings(Counter(own[key] for own in holders), origin)
        for own in holders:
            own[key] = usual[own[key]]
    return tidied


def _check_fields(root: Path, fields: Mapping[str, Fields]) -> None:
    for name, own in fields.items():
        if own.get("part", "train").lower() not in ("train", "test"):
            raise UserError(
                f"{root}: {name} has {own['part']!r} for {{part}}, which must be train or test. "
                "Move it to one of those; validation clips are drawn from train."
            )
    loose = [name for name, own in fields.items() if not own.get("label")]
    if 0 < len(loose) < len(fields):
        _log.warning(
            "Neither trained on nor scored, as their paths give no label: %s.", listing(loose, 5)
        )


def _recording(path: str, fields: Fields, about: Probe) -> Recording:
    """Until frames are asked for, the stream `video` is their times."""
    times = Stream(about.times[:, None].astype(np.float32), ("frame_time",), None, ("s",))
    return Recording(
        name=fields.get("recording", path),
        streams={VIDEO: times},
        runs=(Run(0, len(about.times), fields["label"]),) if fields.get("label") else (),
        subject=fields.get("subject") or None,
        part=fields.get("part", "").lower() or None,
        video=path,
    )


def _poses(
    root: Path, files: Mapping[str, Path], probes: Mapping[str, Probe], options: ReadOptions
) -> dict[str, Stream]:
    """For the clips that have a keypoint file."""
    tracks = {name: read_keypoints(file, probes[name], options) for name, file in files.items()}
    return pose_streams(tracks, str(root))
