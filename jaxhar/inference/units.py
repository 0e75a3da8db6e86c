"""Detects values in the wrong unit, without mistaking a quiet or vigorous recording for them.

A unit is wrong if gravity or a skeleton's size is over four times off; if a sensor moves 300 times
more than in any training window; or if the sensors together move as in no training window, but
would in other units, as with a gyroscope in deg/s beside an accelerometer that hardly moves.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from jaxhar.core.errors import listing
from jaxhar.data.units import COMMON_FACTORS, alternatives, describe_factor, likely_unit
from jaxhar.data.windows import Windows
from jaxhar.inference.novelty import TrainingProfile
from jaxhar.inference.sensors import MEAN, MOVEMENT, TOTAL, Sensor, has_constant_magnitude

_PROBE_WINDOWS = 48  # Enough windows to judge a recording by.
_MAX_CONSTANT_RATIO = 4  # Gravity, or a body's size, is never this far from its training value.
_MAX_MOVEMENT_RATIO = 300  # Running is less than this many times the tremor of standing.
# How far a recording's log movement must be from that of the training windows to suspect its units.
_MISMATCH = math.log(2)
_COMMON_MISMATCH = math.log(5)  # The same, if all sensors are off by one factor.
_MAX_KINDS = 3  # With more kinds of sensor, there are too many combinations of units to try.
_DEAD_SENSOR, _TINY = 1e-6, 1e-30

Factors = Mapping[Sensor, float]  # How many times too large each sensor's values look.


def probe_rows(count: int) -> np.ndarray:
    """The rows of an evenly spread sample of `count` windows."""
    return np.linspace(0, count - 1, min(count, _PROBE_WINDOWS)).astype(int)


def unit_problem(profile: TrainingProfile, windows: Windows) -> str:
    """Says which values look to be in the wrong unit and what to do, or returns ""."""
    sensors = [sensor for sensor in profile.sensors if sensor.unit != "px"]
    factors = {s: _factor_from_magnitude(profile.magnitudes(s), s, windows) for s in sensors}
    wrong: Factors = {sensor: factor for sensor, factor in factors.items() if factor != 1}
    wrong = wrong or _factors_from_movement(profile, sensors, windows)
    return _message(wrong, sensors) if wrong else ""


def _has_constant_magnitude(training: np.ndarray, sensor: Sensor) -> bool:
    return len(sensor.columns) > 2 and has_constant_magnitude(training)


def _factor_from_magnitude(training: np.ndarray, sensor: Sensor, windows: Windows) -> float:
    """The factor by which one sensor is off, judged on its own; 1 if it looks right."""
    found = sensor.magnitudes(windows)
    found = found[found[:, MOVEMENT] > _DEAD_SENSOR * found[:, TOTAL]]
    if not len(found) or not training[:, TOTAL].any():
        return 1
    total, mean, _ = np.median(found, axis=0)
    if not _has_constant_magnitude(training, sensor):
        factor = total / training[:, TOTAL].max()
        return float(factor) if factor > _MAX_MOVEMENT_RATIO else 1
    too_large = mean > _MAX_CONSTANT_RATIO * np.quantile(training[:, MEAN], 0.9)
    least = np.quantile(training[:, TOTAL], 0.1) / _MAX_CONSTANT_RATIO
    too_small = mean > total / 2 and total < least
    return float(total / np.median(training[:, TOTAL])) if too_large or too_small else 1


def _factors_from_movement(
    profile: TrainingProfile, sensors: Sequence[Sensor], windows: Windows
) -> Factors:
    """Looks for units in which the sensors, taken together, would move as they did in training."""
    by_kind = defaultdict(list)
    for sensor in sensors:
        by_kind[sensor.kind].append(sensor)
    kinds = list(by_kind.values())
    if not 0 < len(kinds) <= _MAX_KINDS:
        return {}
    training = _log_movement([[profile.magnitudes(sensor) for sensor in kind] for kind in kinds])
    found = _log_movement([[sensor.magnitudes(windows) for sensor in kind] for kind in kinds])
    found = found[(found > math.log(2 * _TINY)).all(axis=1)]

    def mismatch(factors: Sequence[float]) -> float:
        """How far most windows are from any movement that is common in training."""
        distances = np.abs((found - np.log(factors))[:, None] - training).max(axis=2)
        return float(np.quantile(np.quantile(distances, 0.02, axis=1), 0.9))

    if not len(found) or (before := mismatch([1] * len(kinds))) < _MISMATCH:
        return {}
    candidates = product(*(_candidate_factors(profile, kind, windows) for kind in kinds))
    suspects = (factors for factors in candidates if not _effort_explains(factors, before))
    best = min(suspects, key=mismatch, default=None)
    if best is None or mismatch(best) > before / 3:
        return {}
    wrong = {s: factor for kind, factor in zip(kinds, best, strict=True) for s in kind}
    wrong = {sensor: factor for sensor, factor in wrong.items() if factor != 1}
    as_given = profile.novelty_score(windows)
    converted = profile.novelty_score(_divide(windows, wrong))
    return wrong if np.median(converted) < 1 and converted.mean() < as_given.mean() else {}


def _effort_explains(factors: Sequence[float], mismatch: float) -> bool:
    """Rest and effort scale all sensors together, and effort does so only up to a point."""
    least, most = min(factors), max(factors)
    return most <= 3 * least and not (least == most > 1 and mismatch > _COMMON_MISMATCH)


def _log_movement(magnitudes: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """`[windows, kinds]`, from the magnitudes of each kind's sensors."""
    movement = [np.mean([sensor[:, MOVEMENT] for sensor in kind], axis=0) for kind in magnitudes]
    return np.log(np.stack(movement, axis=1) + _TINY)


def _candidate_factors(
    profile: TrainingProfile, kind: Sequence[Sensor], windows: Windows
) -> list[float]:
    """The factors by which a kind of sensor may be off, starting with 1."""
    factors = list(alternatives(kind[0].unit).values())
    factors = factors or [factor**sign for factor in COMMON_FACTORS for sign in (1, -1)]
    for sensor in kind:
        if _has_constant_magnitude(training := profile.magnitudes(sensor), sensor):
            ratio = np.median(sensor.magnitudes(windows)[:, TOTAL]) / np.median(training[:, TOTAL])
            factors = [factor for factor in factors if factor / 2 < ratio < 2 * factor]
    return [1, *factors]


def _divide(windows: Windows, factors: Factors) -> Windows:
    streams = {sensor.stream: windows.streams[sensor.stream].copy() for sensor in factors}
    for sensor, factor in factors.items():
        streams[sensor.stream][..., sensor.columns] /= factor
    return Windows({**windows.streams, **streams}, windows.lengths)


def _message(wrong: Factors, sensors: Sequence[Sensor]) -> str:
    """Describes the first kind of sensor that is wrong."""
    first, factor = next(iter(wrong.items()))
    names = listing((name for s in sensors if s.kind == first.kind for name in s.channels), 6)
    problem = f"the values of {names} look about {describe_factor(factor)} than in training"
    if not first.unit:
        return f"{problem}. The training files named no unit, so convert the values to theirs."
    if not (likely := likely_unit(first.unit, factor)):
        return f"{problem}, where they were in {first.unit}. Convert them to that unit."
    return (
        f"{problem}, where they were in {first.unit}. If they are in {likely}, say so in the "
        f"header, as in `{first.channels[0]} ({likely})`, or with --config.data.units='{likely}'."
    )
