"""The figures of runs and tables. Users' labels are drawn as typed, never as mathematics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxhar.core.errors import shortened

Point = tuple[float, float, float]  # x, y and the spread of y.
Record = Mapping[str, Any]  # One member's entry for one stage in the metrics.

_COLOURS = {"train": "#2563a8", "validation": "#d9730d"}
_MOST_MEMBERS = 16
_MOST_NUMBERED_CLASSES = 30
_MOST_NAMED_CLASSES = 80
_LONGEST_LABEL = 28
_MOST_COLUMNS = 5


def learning_curves(records: Sequence[Record]) -> Figure:
    """Loss and accuracy by epoch, a line a member, with a dot on the chosen epoch."""
    figure = Figure(figsize=(8, 3.2))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.15, top=0.9, wspace=0.22)
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for role in _COLOURS:
            _curves(axes, records[:_MOST_MEMBERS], role, measure)
        axes.set(title=measure.capitalize(), xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False)
    return figure


def _curves(axes: Axes, records: Sequence[Record], role: str, measure: str) -> None:
    label, colour = role, _COLOURS[role]
    for record in records:
        values = np.array(record[f"{role}_{measure}"], float)
        if np.isfinite(values).any():
            chosen = [record["chosen_epoch"] - 1] if record["chosen_epoch"] else []
            epochs, alpha = np.arange(1, len(values) + 1), max(0.4, len(records) ** -0.5)
            axes.plot(epochs, values, "-o", c=colour, markevery=chosen, alpha=alpha, label=label)
            label = "_"  # Keeps later lines out of the legend.


def penalty_curves(records: Sequence[Record]) -> Figure:
    """Out-of-fold accuracy by ridge penalty, with a dot on the chosen one."""
    figure = Figure(figsize=(6, 3.2))
    figure.subplots_adjust(left=0.14, right=0.97, bottom=0.16, top=0.9)
    axes = figure.subplots()
    for record in records[:_MOST_MEMBERS]:
        penalties, scores = zip(
            *sorted(zip(record["penalties"], record["out_of_fold_accuracy"], strict=True)),
            strict=True,
        )
        chosen = [penalties.index(record["chosen_penalty"])]
        axes.semilogx(penalties, scores, "-o", c=_COLOURS["validation"], markevery=chosen)
    axes.set(title="Accuracy out of fold", xlabel="ridge penalty")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def confusion_figure(confusion: Sequence[Sequence[int]], classes: Sequence[str]) -> Figure:
    """Counts, shaded by their share of the true class."""
    counts = np.array(confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [shortened(label, _LONGEST_LABEL) for label in classes]
    side, margin = np.clip(0.4 * len(names), 2.5, 12), 0.6 + 0.09 * max(map(len, names))
    whole = side + margin + 0.15
    figure = Figure(figsize=(whole, whole))
    axes = figure.add_axes((margin / whole, margin / whole, side / whole, side / whole))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    ticks = range(0, len(names), -(-len(names) // _MOST_NAMED_CLASSES))
    axes.set_xticks(ticks, names[:: ticks.step], parse_math=False, rotation=90, fontsize=9)
    axes.set_yticks(ticks, names[:: ticks.step], parse_math=False, fontsize=9)
    axes.set(xlabel="predicted", ylabel="true")
    numbered = np.argwhere(counts).tolist() if len(names) <= _MOST_NUMBERED_CLASSES else []
    for true, predicted in numbered:
        colour = "white" if shares[true, predicted] > 0.55 else "black"
        count = str(counts[true, predicted])
        axes.text(predicted, true, count, ha="center", va="center", c=colour, fontsize=8)
    return figure


def roc_figure(curves: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A line a class, from a seed's `roc` in the metrics."""
    figure = Figure(figsize=(7.4, 4.2))
    figure.subplots_adjust(left=0.09, right=0.58, bottom=0.13, top=0.97)
    axes, lines = figure.subplots(), []
    axes.plot([0, 1], [0, 1], ":", c="0.6", lw=1)
    for place, curve in enumerate(curves.values()):
        rates = curve["false_positive_rate"], curve["true_positive_rate"]
        lines += axes.plot(*rates, c=f"C{place}", ls=["-", "--", "-."][place // 10 % 3], lw=1.3)
    axes.set(xlabel="false-positive rate", ylabel="true-positive rate")
    axes.spines[["top", "right"]].set_visible(False)
    names = [
        f"AUC {own['auc']:.3f}  {shortened(name, _LONGEST_LABEL)}" for name, own in curves.items()
    ]
    legend = figure.legend(lines, names, loc="center right", frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def score_lines(
    panels: Mapping[str, Mapping[str, Sequence[Point]]],
    across: str,
    up: str,
    one_scale: bool = True,
) -> Figure:
    """A line a model in each panel. The last model stands out."""
    columns = min(len(panels), _MOST_COLUMNS)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(2.4 + (3 if one_scale else 2.4) * columns, 2 + 2.2 * rows))
    share, gap = 1.9 / figure.get_figwidth(), 0.08 if one_scale else 0.3
    figure.subplots_adjust(0.35 * share, 0.13, 1 - share, 0.92, wspace=gap, hspace=0.4)
    models = list(dict.fromkeys(model for lines in panels.values() for model in lines))
    grid = figure.subplots(rows, columns, sharey=one_scale, squeeze=False).ravel()
    for axes, (title, lines) in zip(grid, panels.items(), strict=False):
        for model, points in lines.items():
            x, y, spread = zip(*points, strict=True)
            place = models.index(model)
            look: dict[str, Any] = {"c": f"C{place}", "marker": "os^"[place // 10 % 3], "lw": 1}
            look |= {"c": "black", "lw": 2.2} if model == models[-1] else {}
            axes.errorbar(x, y, spread, label=model, ms=3.5, elinewidth=0.7, **look)
            axes.set_xticks(x)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel(across)
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].set_ylabel(up)
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="center right", frameon=False, fontsize=8
    )
    return figure
