"""A figure with one of DRTN's input images for each class."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from jaxhar.data.recording import Dataset
from jaxhar.data.windows import Index, cut_windows
from jaxhar.engine.feed import as_batch
from jaxhar.features.spectral import tile_grid
from jaxhar.models import drtn
from jaxhar.models.task import Task

_MOST_PANELS = 36
_MOST_COLUMNS = 6
_MOST_NAMED_TILES = 9
_DEVIATIONS = 2.5  # The ends of the colour scale.


def spectrogram_figure(
    dataset: Dataset, index: Index, task: Task, model: Mapping[str, Any]
) -> Figure:
    """The image of each class's middle window. `model` is a config's `model` section."""
    keys = {field.name for field in fields(drtn.Settings)}
    settings = drtn.Settings(**{key: value for key, value in model.items() if key in keys})
    classes = sorted(set(index.label))
    own = (np.flatnonzero(index.label == label) for label in classes[:_MOST_PANELS])
    shown = index.take(np.array([rows[len(rows) // 2] for rows in own]))
    images = drtn.images(task, settings, as_batch(cut_windows(dataset, shown, task.inputs)))
    rows = math.ceil(len(shown) / _MOST_COLUMNS)
    columns = math.ceil(len(shown) / rows)
    figure = Figure(figsize=(max(6, 0.9 + 2.2 * columns), 0.4 + 2.4 * rows), layout="constrained")
    channels = task.inputs[task.only_stream()].channels
    for place, (label, image) in enumerate(zip(shown.label, np.asarray(images), strict=True)):
        axes = figure.add_subplot(rows, columns, place + 1)
        drawn = _draw(axes, image, channels, named=place == 0)
        axes.set_title(textwrap.fill(label, 26, max_lines=2), parse_math=False, fontsize=10)
    figure.colorbar(drawn, ax=figure.axes, label="log power, z-scored", aspect=15 * rows, pad=0.02)
    part = f" {len(shown)} of {len(classes)} classes." if len(shown) < len(classes) else ""
    legend = "A tile a channel, in reading order. In a tile, time runs right and frequency up."
    figure.supxlabel(legend + part, fontsize=8)
    return figure


def _draw(axes: Axes, image: np.ndarray, channels: tuple[str, ...], named: bool) -> AxesImage:
    """In coordinates that count tiles."""
    rows, columns = tile_grid(len(channels))
    extent, limit = (0, columns, rows, 0), _DEVIATIONS
    drawn = axes.imshow(image, "magma", vmin=-limit, vmax=limit, extent=extent)
    axes.vlines(range(1, columns), 0, rows, "white", lw=0.5)
    axes.hlines(range(1, rows), 0, columns, "white", lw=0.5)
    for place, name in enumerate(channels if named and len(channels) <= _MOST_NAMED_TILES else ()):
        row, column = divmod(place, columns)
        look: dict[str, Any] = {"c": "white", "va": "top", "fontsize": 7, "parse_math": False}
        axes.text(column + 0.05, row + 0.04, name[:10], **look)
    axes.set_aspect(columns / rows)
    axes.set_axis_off()
    return drawn
