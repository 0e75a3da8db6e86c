"""Figures that show one example of each class: as signals, as video frames or as spectrograms."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from jaxhar.core.errors import shortened
from jaxhar.data.recording import VIDEO, Dataset, Recording, Run
from jaxhar.data.video.cache import FrameOptions, read_frames
from jaxhar.data.video.source import cache_frames
from jaxhar.data.windows import Index, cut_windows
from jaxhar.report.figures import open_frame, save_figure

if TYPE_CHECKING:
    from jaxhar.models.task import Task

Example = tuple[Recording, Run]  # A recording, and a run of one label in it.

MAX_PANELS = 36
_MAX_CHANNELS = 9
_MAX_SECONDS = 6
_MAX_SAMPLES = 300  # Used in place of `_MAX_SECONDS` when the sampling rate is unknown.
_MAX_SIGNAL_COLUMNS = 4
_MAX_SPECTROGRAM_COLUMNS = 6
_FILM_STRIP = FrameOptions(frames=8, frame_size=128)
_COLOUR_LIMIT = 2.5  # Of a spectrogram, in standard deviations.


def save_examples(dataset: Dataset, target: Path) -> None:
    """Draws one example of each class, and saves the figure in the format of `target`'s suffix."""
    is_video = next(iter(dataset.recordings[0].streams)) == VIDEO and dataset.has_clips
    save_figure(frames_figure(dataset) if is_video else examples_figure(dataset), target)


def typical_examples(dataset: Dataset) -> list[Example]:
    """Picks each class's run of median length. Data without labels gives its longest recording."""
    by_label = defaultdict(list)
    for recording in dataset.recordings:
        for run in recording.runs:
            by_label[run.label].append((recording, run))
    if not by_label:
        longest = max(dataset.recordings, key=lambda recording: len(recording.first.values))
        return [(longest, Run(0, len(longest.first.values), "(no label)"))]
    ranked = [sorted(by_label[label], key=_length) for label in sorted(by_label)]
    return [examples[len(examples) // 2] for examples in ranked]


def _length(example: Example) -> int:
    return example[1].stop - example[1].start


def examples_figure(dataset: Dataset) -> Figure:
    """Plots the first stream in one panel per class, all with the same channels and scales."""
    examples = typical_examples(dataset)
    shown = examples[:MAX_PANELS]
    excerpts = [_middle_excerpt(*example) for example in shown]
    channels = _most_variable_channels(excerpts)
    columns = min(_MAX_SIGNAL_COLUMNS, math.ceil(math.sqrt(len(shown))))
    rows = math.ceil(len(shown) / columns)
    height = 1.1 + 0.2 * max(len(channels), 5)
    figure = Figure(figsize=(2.5 + 3 * columns, 0.6 + height * rows), layout="constrained")
    stacked = _stack_channels([excerpt[:, channels] for excerpt in excerpts])
    names = [shortened(dataset.recordings[0].first.channels[i], 28) for i in channels]
    for index, ((recording, run), traces) in enumerate(zip(shown, stacked, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_signals(axes, traces, recording, run)
        _label_channels(axes, names if index % columns == 0 else [])
    counts = f"{len(channels)} of {excerpts[0].shape[1]} channels, each at one scale in all panels"
    if len(shown) < len(examples):
        counts += f"; {len(shown)} of {len(examples)} classes"
    figure.suptitle(f"{shortened(dataset.name, 40)}\n{counts}", parse_math=False, fontsize=10)
    return figure


def _middle_excerpt(recording: Recording, run: Run) -> np.ndarray:
    """Returns a few seconds from the middle of the run, `[time, channels]`."""
    rate = recording.first.rate
    length = max(round(_MAX_SECONDS * rate), 30) if rate else _MAX_SAMPLES
    start = max(run.start, (run.start + run.stop - length) // 2)
    return recording.first.values[start : min(start + length, run.stop)].astype(float)


def _most_variable_channels(excerpts: list[np.ndarray]) -> np.ndarray:
    """Picks the channels that vary most over time or, for single samples, between classes."""
    centred = [excerpt - excerpt.mean(axis=0) for excerpt in excerpts if len(excerpt) > 1]
    std = np.concatenate(centred or excerpts).std(axis=0)
    return np.sort(np.argsort(-std, kind="stable")[:_MAX_CHANNELS])


def _stack_channels(excerpts: list[np.ndarray]) -> list[np.ndarray]:
    """Scales the channels and moves them one unit apart.

    An excerpt is not centred on its own mean, because the offsets are what tells postures apart.
    """
    joined = np.concatenate(excerpts)
    low, high = joined.min(axis=0), joined.max(axis=0)
    span = np.where(high > low, high - low, 1)
    return [1.3 * (x - (low + high) / 2) / span - np.arange(len(span)) for x in excerpts]


def _draw_signals(axes: Axes, traces: np.ndarray, recording: Recording, run: Run) -> None:
    rate, (steps, channels) = recording.first.rate, traces.shape
    axes.hlines(-np.arange(channels), 0, 1, "0.9", lw=0.6, transform=axes.get_yaxis_transform())
    axes.plot(np.arange(steps) / (rate or 1), traces, "-" if steps > 1 else "o", lw=0.9)
    axes.set_title(shortened(run.label, 30), parse_math=False, fontsize=10, weight="bold", pad=16)
    axes.text(
        0.5,
        1.02,
        shortened(recording.name, 40, keep_end=True),
        transform=axes.transAxes,
        ha="center",
        color="0.45",
        fontsize=7,
        parse_math=False,
    )
    axes.set_xlabel("seconds" if rate else "samples", fontsize=8, labelpad=1)
    axes.set_ylim(0.3 - channels, 0.7)
    axes.tick_params(labelsize=8)
    open_frame(axes)


def _label_channels(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(-np.arange(len(names)), names, parse_math=False, fontsize=8)
    for label, line in zip(axes.get_yticklabels(), axes.lines, strict=False):
        label.set_color(line.get_color())


def frames_figure(dataset: Dataset) -> Figure:
    """Draws a strip of frames per class, rotated and cropped as they are for a model."""
    shown = typical_examples(dataset)[:MAX_PANELS]
    recordings = [recording for recording, _ in shown]
    cache_frames(dataset, recordings, _FILM_STRIP)
    digests = [recording.video_digest for recording in recordings]
    clips = read_frames(digests, _FILM_STRIP.frames, _FILM_STRIP.frame_size)
    figure = Figure(figsize=(10, 0.4 + 1.5 * len(shown)), layout="constrained")
    for index, ((recording, run), frames) in enumerate(zip(shown, clips, strict=True)):
        axes = figure.add_subplot(len(shown), 1, index + 1)
        axes.imshow(np.hstack(frames))
        axes.set_axis_off()
        title = f"{shortened(run.label, 30)}: {shortened(recording.name, 60, keep_end=True)}"
        axes.set_title(title, loc="left", parse_math=False, fontsize=9)
    figure.suptitle(shortened(dataset.name, 40), parse_math=False, fontsize=10)
    return figure


def spectrogram_figure(
    dataset: Dataset, index: Index, task: "Task", model: Mapping[str, Any]
) -> Figure:
    """Draws DRTN's input image for the middle window of each class.

    Args:
        dataset: The recordings.
        index: The windows to choose from.
        task: The streams and channels that the model reads.
        model: The `model` section of a DRTN config.
    """
    # These import JAX, which `prepare` does not need for the other figures.
    from jaxhar.engine.data import as_batch
    from jaxhar.features.spectral import tile_grid
    from jaxhar.models import drtn

    keys = {field.name for field in fields(drtn.Settings)}
    settings = drtn.Settings(**{key: value for key, value in model.items() if key in keys})
    classes = sorted(set(index.label))
    class_rows = (np.flatnonzero(index.label == label) for label in classes[:MAX_PANELS])
    shown = index.take(np.array([rows[len(rows) // 2] for rows in class_rows]))
    images = drtn.images(task, settings, as_batch(cut_windows(dataset, shown, task.inputs)))
    rows = math.ceil(len(shown) / _MAX_SPECTROGRAM_COLUMNS)
    columns = math.ceil(len(shown) / rows)
    figure = Figure(figsize=(max(6, 0.9 + 2.2 * columns), 0.4 + 2.4 * rows), layout="constrained")
    channels = task.inputs[task.only_stream()].channels
    for panel, (label, image) in enumerate(zip(shown.label, np.asarray(images), strict=True)):
        axes = figure.add_subplot(rows, columns, panel + 1)
        names = channels if panel == 0 and len(channels) <= _MAX_CHANNELS else ()
        drawn = _draw_tiles(axes, image, tile_grid(len(channels)), names)
        axes.set_title(textwrap.fill(label, 26, max_lines=2), parse_math=False, fontsize=10)
    figure.colorbar(drawn, ax=figure.axes, label="log power, z-scored", aspect=15 * rows, pad=0.02)
    caption = "One tile per channel, row by row. In a tile, time runs right and frequency up."
    if len(shown) < len(classes):
        caption += f" {len(shown)} of {len(classes)} classes."
    figure.supxlabel(caption, fontsize=8)
    return figure


def _draw_tiles(
    axes: Axes, image: np.ndarray, grid: tuple[int, int], names: Sequence[str]
) -> AxesImage:
    """Draws an image of `grid` = (rows, columns) tiles, in coordinates that count tiles."""
    rows, columns = grid
    extent = 0, columns, rows, 0
    drawn = axes.imshow(image, "magma", vmin=-_COLOUR_LIMIT, vmax=_COLOUR_LIMIT, extent=extent)
    axes.vlines(range(1, columns), 0, rows, "white", lw=0.5)
    axes.hlines(range(1, rows), 0, columns, "white", lw=0.5)
    style: dict[str, Any] = {"c": "white", "va": "top", "fontsize": 7, "parse_math": False}
    for tile, name in enumerate(names):
        row, column = divmod(tile, columns)
        axes.text(column + 0.05, row + 0.04, name[:10], **style)
    axes.set_aspect(columns / rows)
    axes.set_axis_off()
    return drawn
