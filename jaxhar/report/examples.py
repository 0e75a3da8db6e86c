"""A figure with one example of each class."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxhar.core.errors import shortened
from jaxhar.data.recording import VIDEO, Dataset, Recording, Run
from jaxhar.data.video.kept import FrameOptions, clips_of
from jaxhar.data.video.streams import keep_frames
from jaxhar.report.saving import save_figure

MOST_PANELS = 36
MOST_CHANNELS = 9
MOST_SECONDS = 6
MOST_SAMPLES = 300  # Of a stream without a rate.
COLUMNS = 4
UNLABELLED = "(no label)"
STRIP = FrameOptions(frames=8, frame_size=128)

Example = tuple[Recording, Run]


def save_examples(dataset: Dataset, target: Path) -> None:
    """Writes the figure in the format that the target's suffix names."""
    filmed = next(iter(dataset.recordings[0].streams)) == VIDEO and dataset.has_clips
    save_figure((frames_figure if filmed else examples_figure)(dataset), target)


def examples_figure(dataset: Dataset) -> Figure:
    """One panel a class, with the same channels of the first stream at the same scales."""
    examples = typical_examples(dataset)
    shown = examples[:MOST_PANELS]
    clips = [_clip(*example) for example in shown]
    channels = _liveliest_channels(clips)
    columns = min(COLUMNS, math.ceil(math.sqrt(len(shown))))
    rows = math.ceil(len(shown) / columns)
    height = 1.1 + 0.2 * max(len(channels), 5)
    figure = Figure(figsize=(2.5 + 3 * columns, 0.6 + height * rows), layout="constrained")
    traces = _traces([clip[:, channels] for clip in clips])
    names = [shortened(dataset.recordings[0].first.channels[i], 28) for i in channels]
    for place, ((recording, run), lines) in enumerate(zip(shown, traces, strict=True)):
        axes = figure.add_subplot(rows, columns, place + 1)
        _draw(axes, lines, recording, run)
        _name_lines(axes, names if place % columns == 0 else [])
    counts = f"{len(channels)} of {clips[0].shape[1]} channels, each at one scale in all panels"
    if len(shown) < len(examples):
        counts += f"; {len(shown)} of {len(examples)} classes"
    figure.suptitle(f"{shortened(dataset.name, 40)}\n{counts}", parse_math=False, fontsize=10)
    return figure


def frames_figure(dataset: Dataset) -> Figure:
    """A strip of frames a class, upright and framed as a model gets them."""
    shown = typical_examples(dataset)[:MOST_PANELS]
    keep_frames(dataset, [recording for recording, _ in shown], STRIP)
    clips = clips_of([r.video_digest for r, _ in shown], STRIP.frames, STRIP.frame_size).read()
    figure = Figure(figsize=(10, 0.4 + 1.5 * len(shown)), layout="constrained")
    for place, ((recording, run), frames) in enumerate(zip(shown, clips, strict=True)):
        axes = figure.add_subplot(len(shown), 1, place + 1)
        axes.imshow(np.hstack(frames))
        axes.set_axis_off()
        title = f"{shortened(run.label, 30)}: {shortened(recording.name, 60, keep_end=True)}"
        axes.set_title(title, loc="left", parse_math=False, fontsize=9)
    figure.suptitle(shortened(dataset.name, 40), parse_math=False, fontsize=10)
    return figure


def typical_examples(dataset: Dataset) -> list[Example]:
    """Each class's run of median length; or, without labels, the longest recording."""
    by_label = defaultdict(list)
    for recording in dataset.recordings:
        for run in recording.runs:
            by_label[run.label].append((recording, run))
    if not by_label:
        longest = max(dataset.recordings, key=lambda recording: len(recording.first.values))
        return [(longest, Run(0, len(longest.first.values), UNLABELLED))]
    ranked = [sorted(by_label[c], key=lambda e: e[1].stop - e[1].start) for c in sorted(by_label)]
    return [examples[len(examples) // 2] for examples in ranked]


def _clip(recording: Recording, run: Run) -> np.ndarray:
    """The middle of the run, `[time, channels]`."""
    rate = recording.first.rate
    most = max(round(MOST_SECONDS * rate), 30) if rate else MOST_SAMPLES
    start = max(run.start, (run.start + run.stop - most) // 2)
    return recording.first.values[start : min(start + most, run.stop)].astype(float)


def _liveliest_channels(clips: list[np.ndarray]) -> np.ndarray:
    """The channels that move most; or, of single samples such as features, that differ most."""
    moving = [clip - clip.mean(axis=0) for clip in clips if len(clip) > 1]
    spread = np.concatenate(moving or clips).std(axis=0)
    return np.sort(np.argsort(-spread, kind="stable")[:MOST_CHANNELS])


def _traces(clips: list[np.ndarray]) -> list[np.ndarray]:
    """Stacks the channels one unit apart. Offsets stay, since they tell postures apart."""
    joined = np.concatenate(clips)
    low, high = joined.min(axis=0), joined.max(axis=0)
    span = np.where(high > low, high - low, 1)
    return [1.3 * (clip - (low + high) / 2) / span - np.arange(len(span)) for clip in clips]


def _draw(axes: Axes, traces: np.ndarray, recording: Recording, run: Run) -> None:
    rate = recording.first.rate
    axes.hlines(
        -np.arange(traces.shape[1]), 0, 1, "0.9", lw=0.6, transform=axes.get_yaxis_transform()
    )
    axes.plot(np.arange(len(traces)) / (rate or 1), traces, "-" if len(traces) > 1 else "o", lw=0.9)
    axes.set_title(shortened(run.label, 30), parse_math=False, fontsize=10, weight="bold", pad=16)
    origin = shortened(recording.name, 40, keep_end=True)
    axes.text(
        0.5,
        1.02,
        origin,
        transform=axes.transAxes,
        ha="center",
        color="0.45",
        fontsize=7,
        parse_math=False,
    )
    axes.set_xlabel("seconds" if rate else "samples", fontsize=8, labelpad=1)
    axes.set_ylim(0.3 - traces.shape[1], 0.7)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _name_lines(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(-np.arange(len(names)), names, parse_math=False, fontsize=8)
    for name, line in zip(axes.get_yticklabels(), axes.lines, strict=False):
        name.set_color(line.get_color())
