"""PAR: 20 people doing 12 exercises in front of a Kinect v2, as x and y of 25 joints.

By the paper's account the files are CSV with a row per frame and the class number last. Without a
header, the columns are taken as x and y of each joint in turn. The paper does not say that they
alternate, so for another order name the columns in `data.columns`. A table with a header is read as
the source `table` reads it, and may have columns for subject and recording.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxhar.core.errors import UserError
from jaxhar.data.archive import visible_files
from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.table import parse_table, read_table

SOURCE = "PAR is not public. Ask the authors of https://doi.org/10.3390/s22010323"
LICENCE = "None is known."
CITATION = (
    "I. U. Khan, S. Afzal and J. W. Lee. Human Activity Recognition via Hybrid Deep Learning "
    "Based Model. Sensors 22(1), 323, 2022."
)
STAND_IN = "simulated"

JOINTS = (
    "head", "neck", "spine_shoulder", "spine_mid", "spine_base",
    "shoulder_right", "shoulder_left", "hip_right", "hip_left",
    "elbow_right", "wrist_right", "hand_right", "hand_tip_right", "thumb_right",
    "elbow_left", "wrist_left", "hand_left", "hand_tip_left", "thumb_left",
    "knee_right", "ankle_right", "foot_right", "knee_left", "ankle_left", "foot_left",
)  # fmt: skip
CHANNELS = tuple(f"{joint}_{axis}" for joint in JOINTS for axis in "xy")
CLASSES = (
    "overhead arm raise", "front arm raise", "arm curl", "chair stand", "balance walk",
    "side leg raise", "shoulder", "chest", "leg raise", "arm circle", "side twist", "squats",
)  # fmt: skip


def read(path: Path, options: ReadOptions) -> list[Recording]:
    headerless = not options.columns and is_headerless_par(path, options)
    if headerless:
        options = replace(options, columns=",".join([*CHANNELS, "label"]))
    recordings = read_table(path, options, stream="skeleton")
    # Class numbers in any other table need not mean PAR's classes.
    return with_class_names(recordings) if headerless or has_par_shape(recordings) else recordings


def recognises(recordings: Sequence[Recording]) -> bool:
    return has_par_shape(recordings) or set() < labels(recordings) <= set(CLASSES)


def notes(recordings: Sequence[Recording]) -> list[str]:
    if has_par_shape(recordings):
        return []
    channels, classes = len(recordings[0].first.channels), len(labels(recordings))
    return [f"not PAR as published: {channels} channels and {classes} classes, not 50 and 12"]


def is_headerless_par(path: Path, options: ReadOptions) -> bool:
    """Whether the smallest table has PAR's 51 columns and no names for them."""
    files = [file for file in visible_files(path) if file == path or ".csv" in file.name.lower()]
    sizes = {file: size for file in files if (size := file.stat().st_size)}
    if not sizes:
        return False
    try:
        table = parse_table(min(sizes, key=sizes.__getitem__), options)
    except UserError:  # `read_table` reports it, unless a setting leaves this file out.
        return False
    return len(table.names) == len(CHANNELS) + 1 and len(table.unnamed) >= len(CHANNELS)


def labels(recordings: Sequence[Recording]) -> set[str]:
    return {run.label for recording in recordings for run in recording.runs}


def has_par_shape(recordings: Sequence[Recording]) -> bool:
    shape = len(recordings[0].first.channels), len(labels(recordings))
    return shape == (len(CHANNELS), len(CLASSES))


def with_class_names(recordings: list[Recording]) -> list[Recording]:
    """Names the classes if they are numbered from 1, as in the paper, or else from 0."""
    for first in (1, 0):
        names = {str(number): name for number, name in enumerate(CLASSES, first)}
        if labels(recordings) <= names.keys():
            return [
                replace(r, runs=tuple(run._replace(label=names[run.label]) for run in r.runs))
                for r in recordings
            ]
    return recordings
