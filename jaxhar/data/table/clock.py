"""Cleans the time axis of one sensor: sorts its rows, measures its rate, and cuts at gaps."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.resample import interpolate
from jaxhar.data.table.takes import Sensor

# A gap is a step that is longer than both GAP_SECONDS and GAP_STEPS usual steps.
GAP_SECONDS = 0.2
GAP_SAMPLES = 5  # Takes the place of GAP_SECONDS if there is no rate.
GAP_STEPS = 2.5
_BATCH_SECONDS = 0.0025  # Shorter steps may lie inside a batch of samples that arrived together.

# A burst is a backlog of samples that queued up during a stall and were stamped when it ended.
_BURST_ROWS = 50
_BURST_DENSITY = 4  # Times the usual density of rows.
_BUFFER_SECONDS = 20.0  # This much may be flushed without a visible stall, as at a file's start.


class Samples(NamedTuple):
    """Rows of one sensor. Methods that drop rows count them in `dropped`, by reason."""

    times: np.ndarray  # [rows] seconds, or sample numbers if there is no rate.
    values: np.ndarray  # [rows, channels]
    labels: np.ndarray | None  # [rows]

    def pick(self, rows: np.ndarray | slice) -> "Samples":
        labels = None if self.labels is None else self.labels[rows]
        return Samples(self.times[rows], self.values[rows], labels)

    def keep(self, mask: np.ndarray, reason: str, dropped: Counter[str]) -> "Samples":
        if mask.all():
            return self
        dropped[reason] += int((~mask).sum())
        return self.pick(mask)

    def cut(self, between: np.ndarray) -> list["Samples"]:
        """Cuts after each row where the `[rows - 1]` mask is set."""
        edges = [0, *(np.flatnonzero(between) + 1).tolist(), len(self.times)]
        return [self.pick(slice(a, b)) for a, b in pairwise(edges) if b > a]


@dataclass(frozen=True)
class Span:
    """Finite samples at rising times, with no gap between them."""

    rows: Samples
    rate: float  # Hz, or 1 if there is no rate.
    even: bool  # Whether the stamps are evenly spaced, apart from rounding.
    resets: int = 0  # How often the clock was reset before this span.
    margin: float = 0.0  # For how long its first and last values hold beyond its ends.


def unbroken_spans(
    sensor: Sensor, rate: float | None, gap: float, place: str, dropped: Counter[str]
) -> list[Span]:
    """Cuts a sensor's rows into spans.

    Args:
        sensor: The rows as the file has them.
        rate: The rate of a sensor that has no times, if it is known.
        gap: The longest hole to fill in, or 0 for the default.
        place: The file, for messages.
        dropped: Counts the rows that are left out, by reason. It is updated in place.
    """
    rows = _with_times(sensor, rate)
    if sensor.times is None and sensor.frames is None and not np.isnan(rows.values).any():
        return [Span(rows, rate or 1, even=True)] if len(rows.times) else []
    rows = rows.keep(np.isfinite(rows.times), "missing time", dropped)
    rows = _oldest_first(rows, place)
    timed = sensor.times is not None
    jump = _jump_threshold(rows.times, GAP_SECONDS if timed or rate else GAP_SAMPLES)
    rows = rows.keep(~_stray_stamps(rows.times, jump), "stray time", dropped)
    gap = max(gap, _jump_threshold(rows.times, 0) * 1.5 / GAP_STEPS) * (1 + 1e-4) if gap else jump
    spans = []
    for resets, part in enumerate(_cut_at_resets(rows, jump, place)):
        burst = _bursts(part.times, jump) if timed else np.zeros(len(part.times), bool)
        for piece in _cut_at_bursts_and_gaps(part, burst, gap, dropped):
            for filled in _fill_holes(piece, gap, dropped):
                if timed and len(filled.times) == 1:
                    dropped["alone between gaps"] += 1
                else:
                    span = _measure(filled, None if timed else rate or 1)
                    if not timed and (skipped := len(span.rows.times) - len(filled.times)) > 0:
                        dropped["skipped by the counter, interpolated"] += skipped
                    margin = 0.999 / span.rate if sensor.hold_ends else 0.0
                    spans.append(replace(span, resets=resets, margin=margin))
    return spans


def nearest(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns, for each wanted time, the index of the nearest of the rising `known` times."""
    return np.searchsorted(known[:-1] + np.diff(known) / 2, wanted)


def _with_times(sensor: Sensor, rate: float | None) -> Samples:
    values = np.asarray(sensor.values, np.float32)
    labels = None if sensor.labels is None else np.asarray(sensor.labels)
    if sensor.times is not None:
        return Samples(np.asarray(sensor.times, np.float64), values, labels)
    frames = np.arange(len(values)) if sensor.frames is None else sensor.frames
    return Samples(frames / (rate or 1.0), values, labels)


def _oldest_first(rows: Samples, place: str) -> Samples:
    steps = np.diff(rows.times)
    if len(steps) > 1 and not steps.any():
        raise UserError(
            f"{place}: the time never moves. Export it with more digits, or set "
            "data.time_column=none and data.rate."
        )
    return rows.pick(slice(None, None, -1)) if (steps < 0).sum() > 9 * (steps > 0).sum() else rows


def _jump_threshold(times: np.ndarray, minimum: float) -> float:
    """Returns the step beyond which the clock counts as having jumped."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    usual = np.median(steps) if len(steps) else 0
    if 0 < usual < _BATCH_SECONDS:
        usual = np.quantile(steps, 0.9, method="lower")
    return max(minimum, GAP_STEPS * float(usual)) * (1 + 1e-4)


def _stray_stamps(times: np.ndarray, jump: float) -> np.ndarray:
    """Marks single stamps that are far from two neighbours which agree with each other."""
    strays = np.zeros(len(times), bool)
    far = np.abs(np.diff(times)) > jump
    strays[1:-1] = far[:-1] & far[1:] & (np.abs(times[2:] - times[:-2]) <= jump)
    return strays


def _cut_at_resets(rows: Samples, jump: float, place: str) -> list[Samples]:
    steps = np.diff(rows.times)
    resets = steps < -jump
    if len(steps) >= 10 and (resets.mean() > 0.15 or (steps < 0).mean() > 0.4):
        raise UserError(
            f"{place}: the time goes back in {(steps < 0).sum():,} of {len(rows.times):,} rows. "
            "Sort the rows by time, or set data.time_column, data.subject_column or "
            "data.recording_column."
        )
    return rows.cut(resets)


def _bursts(times: np.ndarray, jump: float) -> np.ndarray:
    """Marks the rows in bursts, whose stamps say nothing about when they were sampled."""
    found = np.zeros(len(times), bool)
    if len(times) <= _BURST_ROWS:
        return found
    times = np.maximum.accumulate(times)
    if not (rate := _usual_density(times, jump)):
        return found
    width = max(_BURST_ROWS, round(2 * jump * rate))  # More rows than any ordinary batch has.
    dense = np.flatnonzero(times[width:] - times[:-width] < width / rate / _BURST_DENSITY)
    for firsts in np.split(dense, np.flatnonzero(np.diff(dense) > 2 * width) + 1):
        if len(firsts):
            start, stop = int(firsts[0]), int(firsts[-1]) + width + 1
            stall = times[stop - 1] - times[max(0, start - width)]
            # If there are more rows than the stall can explain, the sensor really did speed up.
            found[start:stop] = (stop - start) / rate <= max(2 * stall, _BUFFER_SECONDS)
    return found


def _usual_density(times: np.ndarray, bin_width: float) -> float:
    """Returns the median rows a second over bins of time, which a burst cannot skew; or 0."""
    bins = np.floor((times - times[0]) / bin_width)
    firsts = np.flatnonzero(np.diff(bins, prepend=-1))
    counts = np.diff(firsts)[1:][bins[firsts[2:]] - bins[firsts[:-2]] == 2]
    return float(np.median(counts)) / bin_width if len(counts) else 0.0


def _cut_at_bursts_and_gaps(
    rows: Samples, burst: np.ndarray, gap: float, dropped: Counter[str]
) -> list[Samples]:
    if not burst.any():
        return _cut_at_gaps(rows, gap, dropped)
    dropped["stamped in a burst"] += int(burst.sum())
    parts = rows.cut(burst[1:] != burst[:-1])[int(burst[0]) :: 2]
    return [piece for part in parts for piece in _cut_at_gaps(part, gap, dropped)]


def _cut_at_gaps(rows: Samples, gap: float, dropped: Counter[str]) -> list[Samples]:
    """Returns the pieces between gaps, each with strictly rising times."""
    steps = np.diff(rows.times)
    if batch_step := _batch_step(rows, steps, gap):
        rows = rows._replace(times=np.maximum.accumulate(rows.times))
        pieces = rows.cut(np.diff(rows.times) > gap)
        return [_drop_repeats(_spread_batches(piece, batch_step), dropped) for piece in pieces]
    if (steps < 0).any():
        rows = rows.pick(np.argsort(rows.times, kind="stable"))
    rows = _drop_repeats(rows, dropped)
    return rows.cut(np.diff(rows.times) > gap)


def _drop_repeats(rows: Samples, dropped: Counter[str]) -> Samples:
    return rows.keep(np.diff(rows.times, prepend=-np.inf) > 0, "repeated time", dropped)


def _batch_step(rows: Samples, steps: np.ndarray, gap: float) -> float:
    """If samples are stamped in batches, returns the largest step inside a batch; otherwise 0."""
    inside = steps[steps <= gap]
    threshold = 0.3 * inside.mean() if len(inside) > 4 else 0.0
    shared = steps < threshold
    if threshold <= 0 or shared.mean() < 0.45:
        return 0.0
    copies = (rows.values[1:] == rows.values[:-1]).all(axis=1)
    return 0.0 if copies[shared].mean() > 0.9 and copies[~shared].mean() < 0.5 else threshold


def _spread_batches(rows: Samples, batch_step: float) -> Samples:
    """Spaces the samples of each batch evenly. The first may be partial, so it is not measured."""
    firsts = np.flatnonzero(np.diff(rows.times, prepend=-np.inf) >= batch_step)
    firsts = firsts[1:] if len(firsts) > 2 else firsts
    if len(firsts) < 2:
        return rows
    stamps, index = rows.times[firsts], np.arange(len(rows.times))
    line = stamps[0] + (index - firsts[0]) * (stamps[-1] - stamps[0]) / (firsts[-1] - firsts[0])
    error = stamps - line[firsts]
    steady = np.abs(error).max() < np.diff(stamps).mean() / 2
    return rows._replace(times=line if steady else line + np.interp(index, firsts, error))


def _fill_holes(rows: Samples, gap: float, dropped: Counter[str]) -> list[Samples]:
    """Interpolates missing values across holes of at most `gap`, and cuts at longer ones."""
    missing = np.isnan(rows.values)
    if not missing.any():
        return [rows]
    values = rows.values.copy()
    for channel in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        holes = missing[:, channel]
        known, wanted = rows.times[~holes], rows.times[holes]
        bounds, after = np.r_[-np.inf, known, np.inf], np.searchsorted(known, wanted)
        filled = np.interp(wanted, known, values[~holes, channel])
        values[holes, channel] = np.where(bounds[after + 1] - bounds[after] <= gap, filled, np.nan)
    lost = np.isnan(values).any(axis=1)
    dropped["missing values"] += int(lost.sum())
    dropped["missing values, interpolated"] += int((missing.any(axis=1) & ~lost).sum())
    pieces = rows._replace(values=values).cut(lost[1:] != lost[:-1])
    return [piece for piece in pieces if not np.isnan(piece.values[0]).any()]


def _measure(rows: Samples, rate: float | None) -> Span:
    """Measures the rate unless it is given, and fills in the rows that an even clock skipped."""
    count, elapsed = len(rows.times), rows.times - rows.times[0]
    if rate:
        return Span(_fill_skipped(rows, np.rint(elapsed * rate), rate), rate, even=True)
    if _is_even(elapsed, np.arange(count)):
        return Span(rows, (count - 1) / elapsed[-1], even=True)
    steps = np.diff(elapsed) / np.median(np.diff(elapsed))
    whole_steps = np.rint(steps)
    if (np.abs(steps - whole_steps) < 0.2).mean() < 0.9 or not 1 <= whole_steps.mean() < 1.6:
        return Span(rows, (count - 1) / elapsed[-1], even=False)
    slots = np.r_[0, np.cumsum(whole_steps)]
    rate = float(slots[-1] / elapsed[-1])
    even = bool(whole_steps.all()) and _is_even(elapsed, slots)
    return Span(_fill_skipped(rows, slots, rate) if even else rows, rate, even)


def _is_even(elapsed: np.ndarray, slots: np.ndarray) -> bool:
    """Whether the stamps lie on these slots of an even clock, up to rounding to milliseconds."""
    step = elapsed[-1] / slots[-1]
    return bool(np.abs(elapsed - slots * step).max() <= max(0.1 * step, min(1.01e-3, 0.45 * step)))


def _fill_skipped(rows: Samples, slots: np.ndarray, rate: float) -> Samples:
    if slots[-1] + 1 == len(slots):
        return rows
    every = np.arange(slots[-1] + 1)
    labels = None if rows.labels is None else rows.labels[nearest(slots, every)]
    return Samples(rows.times[0] + every / rate, interpolate(every, slots, rows.values), labels)
