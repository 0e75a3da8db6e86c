"""Chooses the window, the stride and whether to classify clips whole, and says why."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxhar.data.recording import Dataset, Stream
from jaxhar.data.stretches import (
    FEWEST_STEPS,
    USUAL_SECONDS,
    Stretches,
    affordable_windows,
    fitting_stride,
    lone_runs,
)
from jaxhar.data.windows import Index
from jaxhar.experiments.config import AUTO, DataOptions
from jaxhar.features.preprocess import find_skeleton

_CAMERA_RATE, _SENSOR_RATE = 25.0, 50.0  # What the usual length takes an unknown rate for.
_CLASS_WINDOWS = 300

Choice = tuple[dict[str, Any], list[str]]  # Values by dotted key, and the reasons.


def usual_span(lead: Stream) -> int:
    rate = lead.rate or (_CAMERA_RATE if find_skeleton(lead.channels) else _SENSOR_RATE)
    return max(round(USUAL_SECONDS * rate), FEWEST_STEPS)


def stretches_of(dataset: Dataset, runs: Index, lead: Stream, tested: np.ndarray) -> Stretches:
    span = usual_span(lead)
    alone = lone_runs(dataset, runs, lead.rate, dropout=span / 2)
    pieces = Counter(recording.name for recording in dataset.recordings)
    uncut = np.array([pieces[name] == 1 for name in runs.name])
    ready = all(".npz:" in name.lower() for name in pieces)  # As the reader names their windows.
    return Stretches(runs.stop - runs.start, runs.label, alone, uncut, tested, span, ready)


def choose_cut(data: DataOptions, stretches: Stretches, lead: Stream, filmed: bool) -> Choice:
    """Values for the open keys that go with those which `data` sets."""
    if (filmed or _whole(data, stretches)) if data.clips == AUTO else data.clips:
        return _clips(data, stretches, lead.rate)
    length, why = data.window or int(stretches.sizes.max()), ""
    if data.window == AUTO:
        length, why = _window(stretches, lead.rate)
    most = affordable_windows(data.most_windows, length, len(lead.channels))
    stride, half = data.stride or max(1, length // 2), max(1, length // 2)
    if data.stride == AUTO:
        lone = length == 1 or length == stretches.sizes.max()
        stride = half if lone else fitting_stride(stretches.sizes, length, most)
    coarsened = data.stride == AUTO and stride > half
    rare = min(_CLASS_WINDOWS, most // (4 * len(stretches.classes))) if coarsened else 0
    reasons = [f"data.window={length}{_seconds(length, lead.rate)}: {why}"] if why else []
    if data.stride == AUTO and 1 < length < stretches.sizes.max():
        reasons += _stride_reason(stride, half, most, rare if data.class_windows == AUTO else 0)
    if data.clips == AUTO and not why and stretches.are_clips:
        reasons.append("data.clips=false, as data.window is set; true takes each recording whole")
    values = {"window": length, "stride": stride, "clips": False, "class_windows": rare}
    return _dotted(values), [*(f"chose {reason}" for reason in reasons), *_no_rate(lead, length)]


def _whole(data: DataOptions, stretches: Stretches) -> bool:
    """A stride asks for windows, and so does a window that every recording can hold."""
    if data.stride not in (AUTO, 0):
        return False
    shortest, longest = stretches.sizes.min(), stretches.sizes.max()
    length = longest if data.window in (AUTO, 0) else data.window
    return bool(shortest < length) and (stretches.are_clips or not data.window)


def _clips(data: DataOptions, stretches: Stretches, rate: float | None) -> Choice:
    length = stretches.clip_length if data.window == AUTO else data.window
    length = length or int(stretches.sizes.max())
    reasons = []
    if data.clips == AUTO:
        reasons.append("data.clips=true: each recording has one label, and is classified whole")
    if data.window == AUTO:
        longer = int((stretches.sizes > length).sum())
        why = f"{longer:,} longer clips are squeezed to it" if longer else "the longest clip"
        reasons.append(f"data.window={length}{_seconds(length, rate)}: {why}")
    values = {"window": length, "stride": 0, "clips": True, "class_windows": 0}
    unknown = [] if rate else ["the data has no rate, so lengths count samples"]
    return _dotted(values), [*(f"chose {reason}" for reason in reasons), *unknown]


def _window(stretches: Stretches, rate: float | None) -> tuple[int, str]:
    sizes = stretches.sizes
    if stretches.are_clips and sizes.min() == sizes.max():
        return int(sizes[0]), "every recording has this length and one label, and is one example"
    if not rate and stretches.are_rows:
        return 1, "the label changes from row to row, so each row is one example"
    length, why = min(_limits(stretches, rate), key=lambda limit: limit[0])
    if (shorter := stretches.sparing_recordings(length)) < length:
        return shorter, "a longer one would lose the shortest recordings"
    return length, why


def _limits(stretches: Stretches, rate: float | None) -> Iterator[tuple[int, str]]:
    if stretches.usual < stretches.span:
        yield stretches.usual, "the most samples that it chooses; data.resample lowers the rate"
    if rate and stretches.usual > round(USUAL_SECONDS * rate):
        yield stretches.usual, "a shorter one would hold too few samples at this rate"
    yield stretches.usual, "the usual length for continuous recordings"
    for label, limit in stretches.class_limits().items():
        yield limit, f"a longer one would lose much of {label}, whose stretches are short"
    yield stretches.scarce_limit, "there is too little of each class for a longer one"


def _stride_reason(stride: int, half: int, most: int, rare: int) -> Iterator[str]:
    if stride < half:
        yield f"data.stride={stride}: under half a window, as there is little data"
    elif stride == half:
        yield f"data.stride={stride}: half a window"
    else:
        finer = f", and less for a class that would have under {rare}" if rare else ""
        yield f"data.stride={stride}: to keep to about {most:,} windows{finer}"


def _no_rate(lead: Stream, length: int) -> Iterator[str]:
    if not lead.rate and length > 1:
        yield (
            "the data has no times or rate, so lengths count samples; set data.rate if you know "
            "it, or data.window=1 if each row is an example"
        )


def _seconds(samples: int, rate: float | None) -> str:
    return f" ({samples / rate:.3g} s at {rate:g} Hz)" if rate else " samples" * (samples > 1)


def _dotted(values: dict[str, Any]) -> dict[str, Any]:
    return {f"data.{name}": value for name, value in values.items()}
