"""UCI-HAR: 30 people with a phone on the waist, 6 activities, in windows of 128 samples.

Each window is a recording, with the streams `inertial` [128, 9] and `features` [1, 561], as far
as the copy has them. Kaggle's copy (`train.csv`, `test.csv`) has only the features.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.layout import (
    class_names,
    complete_matrix,
    matching_files,
    only_file,
    parse_fixed,
    partial_copy,
)
from jaxhar.data.recording import Recording, Run, Stream
from jaxhar.data.table import Table

SOURCE = "https://archive.ics.uci.edu/dataset/240"
URL = (
    "https://archive.ics.uci.edu/static/public/240/human+activity+recognition+using+smartphones.zip"
)
LICENCE = "The release's README asks for the citation and prohibits commercial use."
CITATION = (
    "D. Anguita, A. Ghio, L. Oneto, X. Parra and J. L. Reyes-Ortiz. A Public Domain Dataset for "
    "Human Activity Recognition Using Smartphones. ESANN 2013."
)

RATE, LENGTH, STRIDE, FEATURES = 50.0, 128, 64, 561
CLASSES = ("walking", "walking upstairs", "walking downstairs", "sitting", "standing", "laying")
SENSORS = {"body_acc": "g", "body_gyro": "rad/s", "total_acc": "g"}
CHANNELS = tuple(f"{sensor}_{axis}" for sensor in SENSORS for axis in "xyz")
UNITS = tuple(unit for unit in SENSORS.values() for _ in "xyz")

Windows = dict[str, list[Stream]]  # For each kind of stream, one `Stream` per window.


def read(path: Path) -> Iterator[Recording]:
    if matching_files(path, r"y_(train|test)\.txt"):
        read_part = read_uci_part
    elif matching_files(path, r"(train|test)\.csv"):
        read_part = read_kaggle_part
    else:
        raise UserError(
            f"{path} holds neither UCI's y_train.txt nor Kaggle's train.csv. "
            f"Give the download from {SOURCE}, or use the source table for your own files."
        )
    for part in ("train", "test"):
        yield from recordings(part, *read_part(path, part))


def notes(recordings: Sequence[Recording]) -> list[str]:
    return partial_copy(windows=(len(recordings), 10_299))


def read_uci_part(path: Path, part: str) -> tuple[Windows, np.ndarray, np.ndarray]:
    """Returns the windows, subjects and labels of the train or test part."""
    numbers = parse_fixed(only_file(path, f"y_{part}.txt"), 1)

    def matrix(stem: str, columns: int) -> np.ndarray:
        table = parse_fixed(only_file(path, f"{stem}_{part}.txt"), columns, len(numbers))
        return complete_matrix(table, range(columns))

    windows = {}
    has_features = bool(matching_files(path, r"X_(train|test)\.txt"))
    if matching_files(path, r"(body|total)_.*\.txt") or not has_features:
        signals = np.stack([matrix(channel, LENGTH) for channel in CHANNELS], axis=-1)
        windows["inertial"] = [Stream(window, CHANNELS, RATE, UNITS) for window in signals]
    if has_features:
        names = feature_names(only_file(path, "features.txt"))
        windows["features"] = feature_streams(matrix("X", FEATURES), names)
    labels = require_labels(class_names(numbers, 0, dict(enumerate(CLASSES, start=1))), numbers)
    return windows, matrix("subject", 1)[:, 0], labels


def read_kaggle_part(path: Path, part: str) -> tuple[Windows, np.ndarray, np.ndarray]:
    table = parse_fixed(only_file(path, f"{part}.csv"), FEATURES + 2)
    if [name.casefold() for name in table.names[FEATURES:]] != ["subject", "activity"]:
        place = table.place(0, FEATURES)
        raise UserError(f"{place}: the last two columns must be subject and Activity.")
    values = complete_matrix(table, range(FEATURES + 1))
    labels = np.array([text.lower().replace("_", " ") for text in table.texts(FEATURES + 1)])
    features = feature_streams(values[:, :FEATURES], table.names[:FEATURES])
    return {"features": features}, values[:, FEATURES], require_labels(labels, table)


def require_labels(labels: np.ndarray, table: Table) -> np.ndarray:
    if len(empty := np.flatnonzero(labels == "")):
        raise UserError(f"{table.place(int(empty[0]), -1)}: the class is missing. Fetch it again.")
    return labels


def feature_names(file: Path) -> list[str]:
    """Does not use the table parser, which would take the commas in a name for separators."""
    names = file.read_text(encoding="latin-1").split()[1::2]
    if len(names) != FEATURES:
        raise UserError(f"{file} names {len(names):,} features, not {FEATURES}. Fetch it again.")
    return names


def feature_streams(values: np.ndarray, names: Sequence[str]) -> list[Stream]:
    """The release repeats 42 names. The repeats get a number, to keep the names unique."""
    seen: Counter[str] = Counter()
    channels = []
    for name in names:
        seen[name] += 1
        channels.append(f"{name}_{seen[name]}" if seen[name] > 1 else name)
    unique = tuple(channels)
    return [Stream(row[None], unique) for row in values]


def recordings(
    part: str, windows: Windows, subjects: np.ndarray, labels: np.ndarray
) -> Iterator[Recording]:
    """Windows that overlap share the name of the first, so that splits keep them together."""
    follows = (subjects[1:] == subjects[:-1]) & (labels[1:] == labels[:-1])
    if signals := windows.get("inertial"):
        halves = np.stack([stream.values for stream in signals]).reshape(len(signals), 2, -1)
        follows &= (halves[1:, 0] == halves[:-1, 1]).all(axis=1)
    first = 0
    for row, label in enumerate(labels):
        first = first if row and follows[row - 1] else row
        yield Recording(
            name=f"{part}/{first + 1}",
            streams={kind: streams[row] for kind, streams in windows.items()},
            runs=(Run(0, LENGTH if signals else 1, str(label)),),
            subject=str(int(subjects[row])),
            part=part,
            start=(row - first) * (STRIDE / RATE if signals else 1),
        )
