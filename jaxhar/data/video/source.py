"""Reads video clips as recordings, and supplies their frames and poses when a model needs them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.archive import open_source, visible_files
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.recording import POSE, VIDEO, Dataset, Recording, Run, Stream
from jaxhar.data.table.names import tidy, usual_spellings
from jaxhar.data.table.paths import fits_any, match_pattern, path_fields, report_misfits
from jaxhar.data.video.cache import FrameOptions, frames_file, is_cached, pose_file, write_array
from jaxhar.data.video.decode import ClipInfo, map_clips, probe, require_av, sample_frames
from jaxhar.data.video.joints import PENDING, is_pending, pose_streams
from jaxhar.data.video.pose import detect_poses, detected_track, keypoint_files, read_keypoints

_log = logging.getLogger(__name__)

SUFFIXES = (
    ".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".3gp", ".mpg", ".mpeg", ".mts", ".m2ts",
    ".ts", ".wmv", ".flv", ".ogv", ".gif",
)  # fmt: skip
_UNSUPPORTED_SUFFIXES = (
    ".3g2",
    ".dv",
    ".f4v",
    ".h264",
    ".h265",
    ".hevc",
    ".mod",
    ".mxf",
    ".qt",
    ".vob",
)

_FRAME_LIMITS = {"frames": (2, 64), "frame_size": (16, 256)}

Fields = dict[str, str]  # What a path says, such as its label and subject.


def read_clips(root: Path, options: ReadOptions) -> list[Recording]:
    """Reads each video clip as one recording, without decoding its frames yet.

    Args:
        root: A clip, or a folder of clips at any depth.
        options: `files` chooses clips, and `pattern` finds labels and people in their paths. By
            default, the name of a clip's folder is its label.

    Returns:
        Recordings with the stream `video`, which holds the frame times `[frames, 1]`. If any clip
        has a keypoint file, they all have the stream `pose` too; MediaPipe fills in the others.
    """
    files = _clip_files(root, options)
    fields = _with_usual_spellings(_path_fields(root, files, options.pattern), str(root))
    _check_fields(root, fields)
    clips = {name: files[name] for name in fields}
    require_av()
    found = map_clips(probe, list(clips.values()), "checking")
    probes = dict(zip(clips, found, strict=True))
    recordings = [_recording(name, fields[name], probes[name]) for name in clips]
    if not (poses := _keypoint_streams(root, keypoint_files(clips), probes, options)):
        return recordings
    if lacking := [name for name in clips if name not in poses]:
        _log.warning(
            "These clips have no keypoint file, so MediaPipe finds their pose: %s.",
            listing(lacking, 5),
        )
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
    if unsupported := [name for name in names if name.lower().endswith(_UNSUPPORTED_SUFFIXES)]:
        _log.warning(
            "These clips are left out, as their format is not supported: %s. Save them as MP4.",
            listing(unsupported, 5),
        )
    return chosen


def _path_fields(root: Path, files: dict[str, Path], pattern: str) -> dict[str, Fields]:
    """Returns the fields in each path. Without a pattern, a clip's folder is its label."""
    if not pattern:
        return {name: match_pattern("{label}/*", name) or {} for name in files}
    fitting = path_fields(files, pattern)
    report_misfits(root, pattern, files, fitting)
    return fitting


def _with_usual_spellings(fields: Mapping[str, Fields], origin: str) -> dict[str, Fields]:
    tidied = {name: {key: tidy(clip[key]) for key in clip} for name, clip in fields.items()}
    for key in ("label", "subject"):
        clips = [clip for clip in tidied.values() if key in clip]
        usual = usual_spellings(Counter(clip[key] for clip in clips), origin)
        for clip in clips:
            clip[key] = usual[clip[key]]
    return tidied


def _check_fields(root: Path, fields: Mapping[str, Fields]) -> None:
    for name, clip in fields.items():
        if clip.get("part", "train").lower() not in ("train", "test"):
            raise UserError(
                f"{root}: {name} has {clip['part']!r} for {{part}}, which must be train or test. "
                "Move it to one of those; validation clips are drawn from train."
            )
    unlabelled = [name for name, clip in fields.items() if not clip.get("label")]
    if 0 < len(unlabelled) < len(fields):
        _log.warning(
            "These clips are not used, as their paths give no label: %s.", listing(unlabelled, 5)
        )


def _recording(path: str, fields: Fields, info: ClipInfo) -> Recording:
    times = Stream(info.times[:, None].astype(np.float32), ("frame_time",), None, ("s",))
    return Recording(
        name=fields.get("recording", path),
        streams={VIDEO: times},
        runs=(Run(0, len(info.times), fields["label"]),) if fields.get("label") else (),
        subject=fields.get("subject") or None,
        part=fields.get("part", "").lower() or None,
        video=path,
    )


def _keypoint_streams(
    root: Path, files: Mapping[str, Path], probes: Mapping[str, ClipInfo], options: ReadOptions
) -> dict[str, Stream]:
    tracks = {name: read_keypoints(file, probes[name], options) for name, file in files.items()}
    return pose_streams(tracks, str(root))


def with_clip_streams(dataset: Dataset, names: Collection[str], options: FrameOptions) -> Dataset:
    """Decodes frames and detects poses, if the streams in `names` must come from video clips.

    In that case, recordings without a clip are left out.
    """
    streams = dataset.recordings[0].streams
    wants_pose = POSE in names and any(map(_needs_detection, dataset.recordings))
    wants_frames = VIDEO in (names or [next(iter(streams))])
    if not dataset.has_clips or not (wants_pose or wants_frames):
        return dataset
    dataset = _only_recordings_with_clips(dataset)
    if wants_frames:
        _check_frame_options(options)
    dataset = _with_detected_poses(dataset) if wants_pose else dataset
    if wants_frames:
        cache_frames(dataset, dataset.recordings, options)
    return dataset


def cache_frames(dataset: Dataset, recordings: Sequence[Recording], options: FrameOptions) -> None:
    """Decodes the recordings' clips into the cache, unless they are there already."""
    shape = options.frames, options.frame_size
    new = [r for r in recordings if not is_cached(frames_file(r.video_digest, *shape))]
    if not new:
        return
    require_av()
    with _open_clips(dataset, new) as digests:

        def decode(clip: Path) -> None:
            write_array(frames_file(digests[clip], *shape), sample_frames(clip, *shape))

        map_clips(decode, list(digests), "decoding")


def _check_frame_options(options: FrameOptions) -> None:
    for name, (low, high) in _FRAME_LIMITS.items():
        if not low <= (value := getattr(options, name)) <= high:
            raise UserError(f"data.{name} is {value}, but must be from {low} to {high}.")


def _only_recordings_with_clips(dataset: Dataset) -> Dataset:
    with_clip = tuple(recording for recording in dataset.recordings if recording.video)
    for recording in with_clip:
        if not recording.video_digest:
            raise UserError(f"{dataset.path} holds no {recording.video}. Add that clip.")
        if [run[:2] for run in recording.runs] not in ([], [(0, len(recording.first.values))]):
            raise UserError(
                f"{dataset.path}: {recording.video} has more than one activity, or a part with "
                "none. Cut it into one clip for each activity."
            )
    if len(with_clip) == len(dataset.recordings):
        return dataset
    classes = len({run.label for recording in with_clip for run in recording.runs})
    note = (
        f"only the {len(with_clip):,} of {len(dataset.recordings):,} recordings that have a video "
        f"are used ({classes} classes)"
    )
    return replace(dataset, recordings=with_clip, notes=(*dataset.notes, note))


def _needs_detection(recording: Recording) -> bool:
    return is_pending(recording.streams.get(POSE, PENDING))


def _with_detected_poses(dataset: Dataset) -> Dataset:
    waiting = list(filter(_needs_detection, dataset.recordings))
    if new := [r for r in waiting if not is_cached(pose_file(r.video_digest))]:
        with _open_clips(dataset, new) as digests:
            detect_poses(digests)
    tracks = {str(r.video): detected_track(r.video_digest) for r in waiting}
    poses = pose_streams(tracks, dataset.path)
    recordings = tuple(
        replace(r, streams={**r.streams, POSE: poses[r.video]}) if r.video in poses else r
        for r in dataset.recordings
    )
    # If only some clips needed MediaPipe, `read_clips` has already named them in a note.
    notes = ["the poses were detected by MediaPipe"] * (len(waiting) == len(recordings))
    return replace(dataset, recordings=recordings, notes=(*dataset.notes, *notes))


@contextmanager
def _open_clips(dataset: Dataset, recordings: Sequence[Recording]) -> Iterator[dict[Path, str]]:
    """Yields the digest of each clip by its file, which is unpacked if it is in a zip."""
    with open_source(dataset.path) as root:
        yield {recording.clip_file(root): recording.video_digest for recording in recordings}
