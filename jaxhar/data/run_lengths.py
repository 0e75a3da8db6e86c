"""Statistics of a data set's label runs, from which a window and a stride are chosen.

All lengths count samples.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from jaxhar.data.recording import Dataset
from jaxhar.data.windows import Index, window_counts

DEFAULT_WINDOW_SECONDS = 2.56
MIN_WINDOW_STEPS, MAX_WINDOW_STEPS = 16, 2048  # Bounds on the default window, whatever the rate.
_MAX_CLIP_STEPS = 4096
_CLIP_WINDOWS = 4  # A recording counts as a clip if it lasts up to this many default windows.
_KEPT_SHARE = 0.75  # This much of each class's time must lie in runs that hold a window.
_WINDOWS_PER_CLASS = 10  # The typical class must last this many windows.
_ENOUGH_WINDOWS = 1500
_MAX_VALUES = 2**27  # Half a gigabyte of windows.
_UNIT_COST_STEPS = 256  # A longer window takes more time, so it counts as several in a budget.


@dataclass(frozen=True)
class RunLengths:
    """A data set's label runs. Every array is `[runs]`."""

    sizes: np.ndarray
    labels: np.ndarray
    alone: np.ndarray  # True for a run that is the only one in its recording.
    has_no_gap: np.ndarray  # True where no gap cuts the run's recording.
    in_test: np.ndarray  # True for test runs, whose labels must not influence any choice.
    uncapped_window: int  # The samples in a default window, before `MAX_WINDOW_STEPS` is applied.
    is_windowed: bool = False  # Whether the data came already cut into windows.

    @property
    def default_window(self) -> int:
        """The default window length."""
        return min(self.uncapped_window, MAX_WINDOW_STEPS)

    @cached_property
    def classes(self) -> dict[str, np.ndarray]:
        """The positions of each class's runs, without the test runs."""
        rows = defaultdict(list)
        for row in np.flatnonzero(~self.in_test).tolist():
            rows[self.labels[row]].append(row)
        return {label: np.array(rows[label]) for label in sorted(rows)}

    @property
    def are_clips(self) -> bool:
        """Whether the data is short recordings with one label each, several for each class."""
        longest = max(_CLIP_WINDOWS * self.uncapped_window, _MAX_CLIP_STEPS * self.is_windowed)
        short = self.alone & (self.sizes <= longest)
        return bool(
            len(short) >= 2 * len(self.classes)
            and short[~self.in_test].mean() >= 0.8
            and all(short[rows].mean() >= 0.5 for rows in self.classes.values())
        )

    @property
    def are_rows(self) -> bool:
        """Whether the label changes about every row, as in a shuffled table of features."""
        typical = float(np.median(self.sizes[~self.in_test]))
        return typical <= 2 and max(self.class_limits().values()) <= 4

    @property
    def clip_length(self) -> int:
        """The length to which clips are padded or squeezed."""
        return clip_length(self.sizes, [self.sizes[rows] for rows in self.classes.values()])

    def class_limits(self) -> dict[str, int]:
        """Returns, for each class, the longest window that keeps most of its samples.

        Classes whose runs are so short that they look like stray labels are left out, unless
        most classes are like that.
        """
        limits = {label: _longest_window(self.sizes[rows]) for label, rows in self.classes.items()}
        plausible = {
            label: limit
            for label, limit in limits.items()
            if limit >= self.default_window / (16 if len(self.classes[label]) > 2 else 4)
        }
        return plausible if len(plausible) >= max(2, len(limits) / 2) else limits

    @property
    def data_limit(self) -> int:
        """The longest window that leaves the typical class enough windows to split."""
        totals = [self.sizes[rows].sum() for rows in self.classes.values()]
        return max(int(np.median(totals)) // _WINDOWS_PER_CLASS, self.default_window // 8)

    def fit_short_recordings(self, length: int) -> int:
        """Shortens `length` by up to half, so that short one-label recordings hold a window."""
        nearly_fitting = self.alone & self.has_no_gap & (2 * self.sizes >= length)
        return int(self.sizes[nearly_fitting].min(initial=length))


def clip_length(sizes: np.ndarray, by_class: Iterable[np.ndarray]) -> int:
    """Returns the longest of `sizes`, but at most twice the largest median size of a class."""
    typical = max(np.quantile(class_sizes, 0.5, method="lower") for class_sizes in by_class)
    return int(min(sizes.max(), 2 * typical, _MAX_CLIP_STEPS))


def lone_runs(dataset: Dataset, runs: Index, rate: float | None, dropout: float) -> np.ndarray:
    """Returns a mask `[runs]` of the runs that are alone in their recording.

    Pieces of a file with a gap of under `dropout` samples between them do not count as recordings.
    """
    alone = np.array([len(recording.runs) == 1 for recording in dataset.recordings])
    for number, (before, after) in enumerate(pairwise(dataset.recordings)):
        gap = (after.start - before.start) * (rate or 1) - len(before.first.values)
        if before.name == after.name and 1 < gap < dropout:
            alone[number : number + 2] = False
    return alone[runs.recording]


def affordable_windows(budget: int, length: int, channels: int) -> int:
    """Returns how many windows to train on: `budget`, or fewer if they are long or wide."""
    by_time, by_memory = budget * _UNIT_COST_STEPS // length, _MAX_VALUES // (length * channels)
    return max(1, min(budget, by_time, by_memory))


def fitting_stride(sizes: np.ndarray, length: int, budget: int) -> int:
    """Returns half a window, or down to an eighth for little data, or more to keep to `budget`."""

    def count(stride: int) -> int:
        return int(window_counts(sizes, length, stride).sum())

    half, quarter, eighth = (max(1, length // parts) for parts in (2, 4, 8))
    if count(half) <= budget:
        enough = min(_ENOUGH_WINDOWS, budget // 2)
        return next((stride for stride in (half, quarter) if count(stride) >= enough), eighth)
    # However long the stride, every run that holds a window gives one.
    budget = max(budget, 5 * int((sizes >= length).sum()) // 4)
    strides = range(half, int(sizes.max()) + 1)
    return half + bisect_left(strides, True, key=lambda stride: count(stride) <= budget)


def _longest_window(sizes: np.ndarray) -> int:
    """Returns the longest window that fits into runs holding `_KEPT_SHARE` of the samples."""
    return int(np.quantile(sizes, 1 - _KEPT_SHARE, weights=sizes, method="inverted_cdf"))
