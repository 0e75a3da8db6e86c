"""Turns the predictions of overlapping windows into one label for each stretch of samples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxhar.core.errors import UserError

UNSURE, UNFAMILIAR = -2, -1  # Two further states, in the columns that follow the classes.

_PROBABILITY_FLOOR = 0.02  # Added to every probability, so that no single window is certain.
_SWITCH_COST = 0.5  # At this cost, an activity of one window survives if it has 90% probability.
_ABOVE_CHANCE = 0.2  # The default least confidence lies this far along from chance to 1.
_IMPOSSIBLE = -1e6
_SOME_CHANGE, _CLEAR_CHANGE, _SHARP_CHANGE = 0.15, 0.5, 0.9  # Thresholds on `change_gains`.
_UNUSUAL = 0.5  # A threshold on the novelty score.
_VARIANCE_FLOOR = 1e-3  # Relative to a channel's variance. A few equal samples prove no change.


@dataclass(frozen=True)
class TimelineOptions:
    """What a user may set about a timeline.

    Attributes:
        min_confidence: Below this probability the label is `unknown`. The default is a fifth of the
            way from chance to 1.
        smoothing: The cost of a change of label, as a multiple of the usual cost. 0 is no
            smoothing.
        stride: Samples between windows, at the model's rate. The default is half a window.
        any_scale: Whether to accept values that look as if they were in another unit.
    """

    min_confidence: float | None = None
    smoothing: float | None = None
    stride: int | None = None
    any_scale: bool = False

    def __post_init__(self) -> None:
        if not 0 <= (self.min_confidence or 0) <= 1:
            raise UserError(f"The least confidence is {self.min_confidence}. Give 0 to 1.")
        if not 0 <= (self.smoothing or 0) <= 1000:
            raise UserError(f"The smoothing is {self.smoothing}. Give 0 to 1000.")
        check_stride(self.stride)

    def threshold(self, classes: int) -> float:
        """The least confidence, for a model with this many classes."""
        default = 1 / classes + _ABOVE_CHANCE * (1 - 1 / classes)
        return default if self.min_confidence is None else self.min_confidence


def check_stride(stride: int | None) -> None:
    if stride is not None and not (isinstance(stride, int | np.integer) and stride > 0):
        raise UserError(f"The stride is {stride}. Give a whole number of samples above 0.")


class WindowPredictions(NamedTuple):
    """The model's output for the windows along one unbroken recording."""

    spans: np.ndarray  # [windows, 2], the start and stop in samples.
    probabilities: np.ndarray  # [windows, classes]
    novelty_score: np.ndarray  # [windows]

    @property
    def familiar(self) -> np.ndarray:
        return self.novelty_score <= 1


class Stretch(NamedTuple):
    """Consecutive samples with one state. It starts where the previous stretch stops."""

    stop: int
    state: int  # A class number, `UNSURE` or `UNFAMILIAR`.
    confidence: float


def smooth(
    predictions: WindowPredictions, values: np.ndarray, options: TimelineOptions
) -> list[Stretch]:
    """Decodes the most likely sequence of states, and places the boundaries between them.

    No training window spans a change of activity, so we ignore the windows that do.

    Args:
        predictions: The model's output along the recording.
        values: The recording, `[time, channels]`, in which changes of activity are located.
        options: The least confidence and the amount of smoothing.

    Returns:
        Stretches that cover the whole recording.
    """
    spans, classes = predictions.spans, predictions.probabilities.shape[1]
    window, threshold = int(spans[0, 1] - spans[0, 0]), options.threshold(classes)
    # Overlapping windows repeat their evidence, so each counts only for its new samples.
    weight = min(1, (spans[1, 0] - spans[0, 0]) / window) if len(spans) > 1 else 1
    scores = weight * _state_scores(predictions, threshold)
    cost = _SWITCH_COST * (options.smoothing or 0)
    rows = np.flatnonzero(~_brief_outliers(predictions, values)) if cost else np.arange(len(spans))
    path = viterbi(scores[rows], cost)
    if cost:
        ignored = _next_to_unfamiliar(path, spans[rows], predictions.familiar[rows])
        ignored |= _transitions(path, spans[rows], values)
        rows, path = rows[~ignored], path[~ignored]
    runs, scores, centres = equal_runs(path), scores[rows], spans[rows].mean(axis=1)
    stops = [_crossover(scores, path, centres, stop) for _, stop in runs[:-1]]
    stretches = []
    for (first, last), stop in zip(runs, _snap_to_changes(stops, values, window), strict=True):
        state = int(path[first])
        if state >= classes:
            stretches.append(Stretch(stop, state - scores.shape[1], 0.0))
            continue
        confidence = float(predictions.probabilities[rows[first:last], state].mean())
        sure = confidence >= threshold
        stretches.append(Stretch(stop, state, confidence) if sure else Stretch(stop, UNSURE, 0.0))
    return stretches


def viterbi(scores: np.ndarray, switch_cost: float) -> np.ndarray:
    """The states `[steps]` that maximise the sum of `scores [steps, states]` less switching costs.

    Every switch costs the same, so a step takes time linear in the number of states.
    """
    totals, stays, leaders = np.zeros(scores.shape[1]), np.empty(scores.shape, bool), []
    for step_scores, stay in zip(scores, stays, strict=True):
        leaders.append(totals.argmax())
        switched = totals[leaders[-1]] - switch_cost
        np.greater_equal(totals, switched, out=stay)
        totals = np.maximum(totals, switched) + step_scores
    path, state = np.empty(len(scores), int), totals.argmax()
    for step in reversed(range(len(scores))):
        path[step] = state
        state = state if stays[step, state] else leaders[step]
    return path


def equal_runs(states: np.ndarray) -> np.ndarray:
    """`[runs, 2]`: the start and stop of each run of equal values in `states [steps]`."""
    edges = np.r_[0, np.flatnonzero(states[1:] != states[:-1]) + 1, len(states)]
    return np.stack([edges[:-1], edges[1:]], axis=1)


def change_gains(x: np.ndarray) -> np.ndarray:
    """`[time - 1]`: the evidence that `x [time, channels]` changes after each sample.

    It is the log-likelihood ratio, per value, of two Gaussians split there against a single one.
    """
    x = x - x.mean(axis=0, dtype=float)
    counts, floor = np.arange(1, len(x) + 1)[:, None], _VARIANCE_FLOOR * x.var(axis=0) + 1e-30

    def prefix_costs(x: np.ndarray) -> np.ndarray:
        variances = np.cumsum(x * x, 0) / counts - np.square(np.cumsum(x, 0) / counts)
        return (counts * np.log(np.maximum(variances, 0) + floor)).mean(axis=1) / 2

    before, after = prefix_costs(x), prefix_costs(x[::-1])[::-1]
    return (before[-1] - before[:-1] - after[1:]) / len(x)


def _state_scores(predictions: WindowPredictions, threshold: float) -> np.ndarray:
    """Log scores `[windows, states]`. `UNSURE` competes as a class of probability `threshold`."""
    probabilities, familiar = predictions.probabilities, predictions.familiar
    extra_states = np.broadcast_to([threshold, 0.0], (len(probabilities), 2))
    scores = np.log(np.hstack([probabilities, extra_states]) + _PROBABILITY_FLOOR)
    scores[~familiar] = _IMPOSSIBLE
    scores[:, UNFAMILIAR] = np.where(familiar, _IMPOSSIBLE, 0)
    return scores


def _brief_runs(states: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """`[runs, 2]`: the runs, but for the first and last, whose windows all share a sample."""
    inner = equal_runs(states)[1:-1]
    return inner[spans[inner[:, 1] - 1, 0] < spans[inner[:, 0], 1]]


def _brief_outliers(predictions: WindowPredictions, values: np.ndarray) -> np.ndarray:
    """Marks brief runs of windows that are unfamiliar, or unusual and cut by a sharp change."""
    spans, outlier = predictions.spans, ~predictions.familiar
    for row in np.flatnonzero(predictions.familiar & (predictions.novelty_score > _UNUSUAL)):
        outlier[row] = change_gains(values[slice(*spans[row])]).max(initial=0) > _SHARP_CHANGE
    brief = np.zeros(len(spans), bool)
    for first, stop in _brief_runs(outlier, spans):
        brief[first:stop] = True
    return brief & outlier


def _next_to_unfamiliar(path: np.ndarray, spans: np.ndarray, familiar: np.ndarray) -> np.ndarray:
    """Marks brief runs that border on unfamiliar input, since their windows hold some of it."""
    bordering = np.zeros(len(path), bool)
    for first, stop in _brief_runs(path, spans):
        bordering[first:stop] = not (familiar[first - 1] and familiar[stop])
    return bordering & familiar


def _transitions(path: np.ndarray, spans: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Marks brief runs in which the signal changes only once, from one activity to the next.

    A real activity, however short, changes the signal twice.
    """
    transition = np.zeros(len(path), bool)
    for first, stop in _brief_runs(path, spans):
        start = spans[first - 1, 0]
        nearby = values[start : spans[stop, 1]]
        if path[first - 1] != path[stop] and (gains := change_gains(nearby)).max() > _CLEAR_CHANGE:
            change = int(gains.argmax()) + 1
            in_every_window = spans[stop - 1, 0] < start + change < spans[first, 1]
            second = max(change_gains(half).max(initial=0) for half in np.split(nearby, [change]))
            transition[first:stop] = in_every_window and second < _CLEAR_CHANGE
    return transition


def _crossover(scores: np.ndarray, path: np.ndarray, centres: np.ndarray, step: int) -> int:
    """The sample between two windows' centres at which the earlier state loses its lead."""
    leads = scores[step - 1 : step + 1, path[step - 1]] - scores[step - 1 : step + 1, path[step]]
    before, after = np.maximum(leads * [1, -1], 1e-9)
    distance = centres[step] - centres[step - 1]
    return round(centres[step - 1] + distance * before / (before + after))


def _snap_to_changes(stops: list[int], values: np.ndarray, window: int) -> list[int]:
    """Moves each boundary to a nearby change in the signal, and appends the recording's end.

    A little vigorous activity wins a whole window, so a boundary can be half a window off. None
    moves more than halfway to its neighbour.
    """
    edges, reach = [0, *stops, len(values)], 3 * window // 4
    for number in range(1, len(edges) - 1):
        before, stop, after = edges[number - 1 : number + 2]
        low, high = max(stop - reach, (before + stop) // 2), min(stop + reach, (stop + after) // 2)
        first, last = max(before, low - window // 2), min(after, high + window // 2)
        if first + 2 <= low < high <= last - 2:
            gains = change_gains(values[first:last])[low - first - 1 : high - first]
            if gains.max() > _SOME_CHANGE and 0 < gains.argmax() < len(gains) - 1:
                edges[number] = low + int(gains.argmax())
    return edges[1:]
