"""PER: MediaPipe's 33 landmarks in 448 videos of 5 exercises.

Each video is a recording. The files name no people and give no frame rate.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.layout import only_file, parse_fixed, partial_copy
from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.table import Sensor, Table, Take, parse_table, to_recordings

SOURCE = "https://www.kaggle.com/datasets/muhannadtuameh/exercise-recognition-time-series"
LICENCE = "CC BY-NC-SA 4.0, by a third party's account. Check the page."
CITATION = "Physical Exercise Recognition, Time Series Dataset. Kaggle, user muhannadtuameh."
SETTINGS = ("gap",)

LANDMARKS = 33


def read(path: Path, options: ReadOptions) -> list[Recording]:
    labels_file = only_file(path, "labels.csv")
    labels = video_labels(parse_table(labels_file))
    table = parse_fixed(only_file(path, "landmarks.csv"), 2 + 3 * LANDMARKS)
    channels = [channel_name(name) for name in table.names[2:]]
    values, frames = table.matrix(table.names[2:]), table.numbers("frame_order")
    values[~values.any(axis=1)] = np.nan  # Nobody was found in the frame.
    rows_by_video = defaultdict(list)
    for row, video in enumerate(table.texts("vid_id")):
        rows_by_video[video].append(row)
    takes = []
    for video, rows in rows_by_video.items():
        if not labels.get(video):
            place = table.place(rows[0], "vid_id")
            raise UserError(f"{place}: {labels_file} gives no class for {video!r}. Add it.")
        sensor = Sensor(values[rows], channels, frames=frames[rows])
        takes.append(Take(f"video {video}", (sensor,), label=labels[video], origin=str(table.path)))
    return to_recordings(takes, ReadOptions(gap=options.gap), stream="pose")


def notes(recordings: Sequence[Recording]) -> list[str]:
    videos = len({recording.name for recording in recordings})
    return partial_copy(videos=(videos, 448), slack=0.01)  # The paper counts 447.


def video_labels(table: Table) -> dict[str, str]:
    classes = (label.replace("_", " ") for label in table.texts("class"))
    return dict(zip(table.texts("vid_id"), classes, strict=True))


def channel_name(column: str) -> str:
    """Turns a column name such as `x_left_pinky_1` into `left_pinky_x`."""
    return re.sub(r"^([xyz])_(.+?)(_\d)?$", r"\2_\1", column)
