"""Which channels measure one thing together, and how large that thing is in a window."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxhar.data.adapting import units_of
from jaxhar.data.table.names import words
from jaxhar.data.windows import InputSpec, Windows
from jaxhar.features.preprocess import find_skeleton

_KINDS = re.compile("acc|gyr|mag")


@dataclass(frozen=True)
class Sensor:
    """The axes of one sensor, or all joints of a skeleton."""

    stream: str
    columns: tuple[int, ...]
    channels: tuple[str, ...]
    unit: str
    kind: str  # Sensors of a kind are likely to share a unit.
    axes: int = 0  # Of each joint, if it is a skeleton.

    def values(self, windows: Windows) -> np.ndarray:
        """`[windows, time, columns]`. Joints are measured from the window's mean point."""
        x, real = windows.streams[self.stream][..., self.columns], real_steps(windows, self.stream)
        if not self.axes:
            return x
        joints = x.reshape(*x.shape[:2], -1, self.axes)
        origin = joints.mean(axis=(1, 2), where=real[..., None, None], keepdims=True)
        return (joints - origin).reshape(x.shape)

    def sizes(self, windows: Windows) -> np.ndarray:
        """`[windows, 3]` lengths of the vector: in all, of its steady part, and of the rest."""
        x, real = self.values(windows).astype(float), real_steps(windows, self.stream)[..., None]
        steady = np.square(x.mean(axis=1, where=real)).sum(axis=1)
        moving = x.var(axis=1, where=real).sum(axis=1)
        points = len(self.columns) // self.axes if self.axes else 1
        return np.sqrt(np.stack([steady + moving, steady, moving], axis=1) / points)


def real_steps(windows: Windows, stream: str) -> np.ndarray:
    """`[windows, time]`, false at padding."""
    count, time = windows.streams[stream].shape[:2]
    return np.arange(time) < windows.lengths.get(stream, np.full(count, time))[:, None]


def sensors_of(inputs: Mapping[str, InputSpec]) -> list[Sensor]:
    """Every channel but a video's belongs to one."""
    signals = (item for item in inputs.items() if not item[1].frame_size)
    return [sensor for stream, spec in signals for sensor in _sensors(stream, spec)]


@functools.cache
def _sensors(stream: str, spec: InputSpec) -> list[Sensor]:
    units = units_of(spec)

    def sensor(columns: list[int], kind: str, axes: int = 0) -> Sensor:
        names = tuple(spec.channels[column] for column in columns)
        return Sensor(stream, tuple(columns), names, units[columns[0]], kind, axes)

    joints = skeleton.joints if (skeleton := find_skeleton(spec.channels)) else ()
    body, others = [column for joint in joints for column in joint], defaultdict(list)
    for column, name in enumerate(spec.channels):
        if column not in body:
            others[_stem(name), units[column]].append(column)
    found = [sensor(own, _kind(*key)) for key, own in others.items()]
    return [sensor(body, "body", len(joints[0])), *found] if joints else found


def _stem(channel: str) -> str:
    """`acc` for `acc_x`, `AccX`, `accx` and `x_acc2`."""
    parts = [re.sub(r"\d", "", word) for word in words(channel)]
    return re.sub("[xyz]$", "", "".join(part for part in parts if part not in ("x", "y", "z")))


def _kind(stem: str, unit: str) -> str:
    return f"{match[0]} {unit}" if (match := _KINDS.search(stem)) else unit or stem
