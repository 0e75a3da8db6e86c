"""The picture of timelines. It imports no JAX, so that another process can draw it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxhar.core.errors import printable, shortened
from jaxhar.inference.timeline import Segment, Timeline
from jaxhar.report.figures import save_png
from jaxhar.report.timeline_text import time_unit

_WIDTH, _LEFT, _RIGHT = 12.0, 0.12, 0.99  # Inches, and shares of them.
_LETTERS = 150  # That fit across a strip.
_MOST_IN_FULL = 3
_MOST_NAMED = 60
_LONGEST_LABEL = 26
_NO_ANSWER, _NOT_A_CLASS, _INK = "#d4d4d4", "#555555", "#24364b"
_short = partial(shortened, most=_LONGEST_LABEL)

Colours = Mapping[str, Any]


def save_timeline_figure(
    timelines: Sequence[Timeline],
    classes: Sequence[str],
    unknown: str,
    caption: Sequence[str],
    target: Path,
) -> None:
    figure = timeline_figure(timelines, classes, unknown)
    title = timelines[0].recording if len(timelines) == 1 else f"{len(timelines):,} recordings"
    save_png(figure, target, title, caption)


def timeline_figure(timelines: Sequence[Timeline], classes: Sequence[str], unknown: str) -> Figure:
    """A few recordings in full, or a row for each of many."""
    colours = _colours(classes) | {unknown: _NO_ANSWER}
    draw = _in_full if len(timelines) <= _MOST_IN_FULL else _in_rows
    figure = draw(timelines, colours)
    used = {s.label for timeline in timelines for s in (*timeline.segments, *timeline.truth)}
    keys = {label: colour for label, colour in colours.items() if label in used}
    keys |= {"no class of the model": _NOT_A_CLASS} if used - set(colours) else {}
    handles = [Patch(color=colour) for colour in keys.values()][:_MOST_NAMED]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    columns = -(-len(handles) // int(5 * figure.get_figheight()))
    legend = figure.legend(handles, ["-"] * len(handles), fontsize=8, ncols=columns, **place)
    for text, label in zip(legend.get_texts(), keys, strict=False):
        text.set(text=_short(label), parse_math=False)  # A legend would skip `_label`.
    return figure


def _colours(classes: Sequence[str]) -> dict[str, Any]:
    """No grey, which stands for no answer."""
    paired = [colormaps["tab20"](n) for shade in (0, 1) for n in range(shade, 20, 2) if n // 2 != 7]
    palette = [*paired, *(colormaps["tab20b"](n) for shade in (0, 2) for n in range(shade, 20, 4))]
    return {label: palette[place % len(palette)] for place, label in enumerate(classes)}


def _in_full(timelines: Sequence[Timeline], colours: Colours) -> Figure:
    heights = [0.42 * (len(own.signals) + bool(own.truth)) + 2.0 for own in timelines]
    figure = Figure(figsize=(_WIDTH, sum(heights)))
    top, inch = 1.0, 1 / sum(heights)
    for timeline, inches in zip(timelines, heights, strict=True):
        axes = figure.add_axes(
            (_LEFT, top - (inches - 0.5) * inch, _RIGHT - _LEFT, (inches - 0.75) * inch)
        )
        _panel(axes, timeline, colours)
        if len(timelines) > 1:
            axes.set_title(printable(timeline.recording), loc="left", size=9, parse_math=False)
        top -= inches * inch
    return figure


def _panel(axes: Axes, timeline: Timeline, colours: Colours) -> None:
    """Lanes of height 1, from the top down: signals, labels, and two for the confidence."""
    size, names = _time_axis(axes, timeline.duration, timeline.rate), [*timeline.signals]
    for lane, (times, values) in enumerate(timeline.signals.values()):
        low, high = np.nanmin(values), np.nanmax(values)
        shares = (values - low) / (high - low) if high > low else 0 * values + 0.5
        axes.plot(times / size, lane + 0.95 - 0.9 * shares, c=_INK, lw=0.6)
    _strip(axes, timeline.segments, colours, size, 0, len(names), alpha=0.16)
    for name, segments in {"predicted": timeline.segments, "true": timeline.truth}.items():
        if segments:
            _strip(axes, segments, colours, size, len(names) + 0.12, 0.85)
            _name_segments(axes, segments, size, len(names) + 0.55, timeline.duration)
            names.append(name)
    times, values = timeline.confidence
    bottom = len(names) + 2
    axes.fill_between(times / size, bottom, bottom - 1.7 * values, color=_INK, alpha=0.25, lw=0)
    axes.plot(times / size, bottom - 1.7 * values, c=_INK, lw=0.7)
    axes.axhline(bottom - 1.7, c="0.6", lw=0.5, ls=":")
    ticks = [*(np.arange(len(names)) + 0.5), bottom - 1.7, bottom - 0.85, bottom]
    labels = [*map(_short, names), "1", "confidence", "0"]
    axes.set_yticks(ticks, labels, fontsize=8, parse_math=False)
    axes.set_ylim(bottom, 0)


def _in_rows(timelines: Sequence[Timeline], colours: Colours) -> Figure:
    inches = 0.3 * min(len(timelines), _MOST_NAMED) + 0.7
    figure = Figure(figsize=(_WIDTH, inches))
    axes = figure.add_axes((_LEFT, 0.5 / inches, _RIGHT - _LEFT, 1 - 0.7 / inches))
    longest = max(own.duration for own in timelines)
    size = _time_axis(axes, longest, timelines[0].rate)
    boxes, fills = [], []
    for row, timeline in enumerate(timelines):
        bars = [(own, 0.7, 0.6 * max(own.confidence, 0.35)) for own in timeline.segments]
        for segment, bottom, height in (*bars, *((own, 0.92, 0.17) for own in timeline.truth)):
            boxes.append(_box(segment, size, row + bottom - height, height))
            fills.append(colours.get(segment.label, _NOT_A_CLASS))
        if len(timelines) <= _MOST_NAMED:
            _name_segments(axes, timeline.segments, size, row + 0.42, longest)
    axes.add_collection(PolyCollection(boxes, facecolors=fills, lw=0, antialiased=False))
    named = range(0, len(timelines), -(-len(timelines) // _MOST_NAMED))
    labels = [_short(timelines[row].recording, keep_end=True) for row in named]
    axes.set_yticks(np.add(named, 0.5), labels, fontsize=8, parse_math=False)
    axes.set_ylim(len(timelines), 0)
    truth = "; the thin bars are the true labels" if any(own.truth for own in timelines) else ""
    axes.set_title(f"Taller bars are more confident{truth}", loc="right", size=8, c="0.35")
    return figure


def _time_axis(axes: Axes, duration: float, rate: float | None) -> int:
    """Sets it up, and returns the size of its unit."""
    unit, size = time_unit(duration) if rate else ("samples", 1)
    axes.set(xlim=(0, duration / size), xlabel=f"time ({unit})")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return size


def _box(segment: Segment, size: int, top: float, height: float) -> list[tuple[float, float]]:
    left, right = segment.start / size, segment.end / size
    return [(left, top), (right, top), (right, top + height), (left, top + height)]


def _strip(
    axes: Axes,
    segments: Sequence[Segment],
    colours: Colours,
    size: int,
    top: float,
    height: float,
    alpha: float = 1.0,
) -> None:
    boxes = [_box(segment, size, top, height) for segment in segments]
    fills = [colours.get(segment.label, _NOT_A_CLASS) for segment in segments]
    look: dict[str, Any] = {"lw": 0, "alpha": alpha, "antialiased": False}
    axes.add_collection(PolyCollection(boxes, facecolors=fills, **look))


def _name_segments(
    axes: Axes, segments: Sequence[Segment], size: int, middle: float, duration: float
) -> None:
    """Those that are wide enough."""
    look: dict[str, Any] = {"ha": "center", "va": "center", "size": 7, "parse_math": False}
    backing = {"fc": "white", "alpha": 0.75, "lw": 0, "pad": 1}
    for start, end, label, *_ in segments:
        if (end - start) / duration * _LETTERS > len(text := _short(label)) + 1:
            axes.text((start + end) / 2 / size, middle, text, bbox=backing, **look)
