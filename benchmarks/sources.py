"""The benchmarks' data: real data sets under `$JAXHAR_DATA`, and generated ones."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from jaxhar.data.sources import find_local_copy


class _Shape(NamedTuple):
    people: int
    windows_per_person: int
    steps: int
    channels: int
    classes: int
    rate: int


_SHAPES = {"uci_har": _Shape(30, 343, 128, 9, 6, 50), "ku_har": _Shape(19, 140, 300, 6, 7, 100)}
_CLIP_PEOPLE, _ACTIONS, _TAKES, _FRAMES, _PIXELS = 8, 5, 4, 12, 48

# Continuous recordings of waves.
PEOPLE, RATE, BOUT_SECONDS = 6, 50, 30
WAVE_CLASSES = np.array([(0.5, 0.02), (1.0, 0.1), (1.8, 0.3), (2.8, 0.9)])  # In Hz and g.
_CHANNELS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]


def has_real_data(name: str) -> bool:
    return find_local_copy(name, "") is not None


def real_data(name: str) -> dict[str, str]:
    """Returns the overrides with which a case's config reads the real data set."""
    if name != "ui_prmd":
        return {}
    path = str(find_local_copy(name, ""))
    return {"data.source": "table", "data.path": path, "split.test_subjects": "s03,s06,s09"}


def generated_data(name: str, folder: Path) -> dict[str, str]:
    """Writes a stand-in for a data set into `folder`, and returns the overrides that read it."""
    if name == "ui_prmd":
        return {"data.source": "simulated"}
    folder.mkdir(parents=True, exist_ok=True)
    if name == "utd_mhad":
        if not (path := folder / "simulated_clips").exists():
            write_clips(path)
        clips = {"data.source": "video", "data.path": str(path)}
        return clips | {"data.pattern": "{label}/{subject}_*.avi", "split.test_fraction": "0.5"}
    if not (path := folder / f"simulated_{name}.npz").exists():
        _write_windows(path, _SHAPES[name])
    windows = {"data.source": "table", "data.path": str(path), "split.protocol": "subject"}
    return windows | {"split.test_fraction": "0.3"}


def waves(seconds: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns values `[time, 6]` and class numbers `[time]`. The class changes after each bout."""
    rng, times = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    labels = (times // BOUT_SECONDS).astype(int) % len(WAVE_CLASSES)
    hertz, amplitude = WAVE_CLASSES[labels].T[..., None] * rng.uniform(0.9, 1.1, (2, 1, 1))
    values = amplitude * np.sin(2 * np.pi * hertz * times[:, None] + np.arange(6)) + np.eye(6)[2]
    return values + rng.normal(0, 0.02, values.shape), labels


def write_recording(path: Path, seconds: float, seed: int, person: str = "") -> Path:
    """Writes `waves` as CSV with timestamps. It has labels only if a `person` is named."""
    values, labels = waves(seconds, seed)
    stamps = np.datetime64("2025-01-01T00:00:00.000") + 1000 // RATE * np.arange(len(values))
    annotations = {"subject": [person] * len(values), "label": labels} if person else {}
    columns = dict(zip(_CHANNELS, values.round(6).T, strict=True))
    csv.write_csv(pa.table({"time": stamps, **columns, **annotations}), path)
    return path


def _write_windows(path: Path, shape: _Shape) -> None:
    """Writes windows of noisy sine waves, whose frequency gives the class."""
    people, windows_per_person, steps, channels, classes, rate = shape
    rng, count = np.random.default_rng(0), people * windows_per_person
    labels = rng.integers(classes, size=count)
    hertz = (1 + labels) * rng.lognormal(0, 0.1, count)
    cycles = hertz[:, None, None] * np.arange(steps)[:, None] / rate + rng.random((count, 1, 1))
    x = np.sin(2 * np.pi * cycles + np.arange(channels)) + rng.normal(size=(count, steps, channels))
    subjects = np.repeat(np.arange(1, people + 1), windows_per_person)
    np.savez(path, X=x.astype(np.float32), y=labels, subjects=subjects, rate=rate)


def write_clips(folder: Path) -> None:
    """Writes clips of a square that crosses a noisy background. Its direction gives the class."""
    for person, action, take in itertools.product(*map(range, (_CLIP_PEOPLE, _ACTIONS, _TAKES))):
        rng = np.random.default_rng([person, action, take])
        frames = np.repeat(rng.integers(99, size=(1, _PIXELS, _PIXELS, 3)), _FRAMES, axis=0)
        start, angle = rng.uniform(18, 22, 2), 2 * np.pi * action / _ACTIONS
        for number, frame in enumerate(frames):
            row, column = map(int, start + 1.5 * number * np.array([np.sin(angle), np.cos(angle)]))
            frame[row : row + 8, column : column + 8] = 255
        write_clip(folder / f"action{action}" / f"s{person}_{take}.avi", frames)


def write_clip(path: Path, frames: np.ndarray) -> None:
    """Encodes `frames`, `[time, height, width, 3]` with values from 0 to 255."""
    import av  # From the extra `video`, which the other benchmarks do not need.

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 30, height=frames.shape[1], width=frames.shape[2])
        for pixels in frames.astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
