"""Recognises and converts units."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxhar.data.options import SECONDS_PER

STANDARD_GRAVITY = 9.80665
# The ratios between the units that are most often confused, for values whose unit is unknown.
COMMON_FACTORS = (STANDARD_GRAVITY, 180 / math.pi, 100, 1000)

# For each quantity, its units by their standard name: the size in the first unit, and the other
# spellings.
_QUANTITIES: tuple[dict[str, tuple[float, str]], ...] = (
    {
        "m/s^2": (1.0, "m/s2 m/s/s ms-2 m/sec2 mps2 ms2 mss"),
        "g": (STANDARD_GRAVITY, "gs g's"),
        "mg": (STANDARD_GRAVITY / 1000, "milli-g"),
    },
    {
        "rad/s": (1.0, "rad/sec rads rads-1 radians/s radps"),
        "deg/s": (math.pi / 180, "°/s °/sec dps deg/sec degs degrees/s"),
        "mdeg/s": (math.pi / 180_000, "mdps"),
    },
    {"rad": (1.0, "radians"), "deg": (math.pi / 180, "° degrees")},
    {"m": (1.0, "meters metres"), "cm": (0.01, ""), "mm": (0.001, "")},
    {"uT": (1.0, "microtesla"), "nT": (0.001, ""), "mT": (1000.0, ""), "gauss": (100.0, "")},
    {"V": (1.0, "volts"), "mV": (1e-3, ""), "uV": (1e-6, "")},
    {"Pa": (1.0, ""), "hPa": (100.0, "mbar"), "kPa": (1000.0, "")},
    {
        "s": (SECONDS_PER["s"], "sec secs second seconds"),
        "ms": (SECONDS_PER["ms"], "msec millis millisecond milliseconds"),
        "us": (SECONDS_PER["us"], "usec micros microseconds"),
        "ns": (SECONDS_PER["ns"], "nsec nanos nanoseconds"),
        "min": (SECONDS_PER["min"], "minutes"),
        "h": (SECONDS_PER["h"], "hours"),
        "d": (SECONDS_PER["d"], "days"),
    },
    {"px": (1.0, "pixels")},
    {"°C": (1.0, "degc")},
    *({name: (1.0, "")} for name in ("m/s", "N", "Nm", "kg", "bpm", "lux", "Hz", "%")),
)


def _normalise(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s^*·()]", "", text).replace("\u03bc", "u").replace("\u2212", "-")


_BY_SPELLING = {
    _normalise(spelling): name
    for quantity in _QUANTITIES
    for name, (_, others) in quantity.items()
    for spelling in (name, *others.split())
}


def known_unit(text: str) -> str:
    """Returns the standard name of the unit that `text` spells, or "" if it is not a known unit."""
    return _BY_SPELLING.get(_normalise(text), "")


def conversion_factor(unit: str, target: str) -> float | None:
    """Returns the multiplier from `unit` to `target`, or None if they measure different things."""
    unit, target = known_unit(unit) or unit, known_unit(target) or target
    for quantity in _QUANTITIES:
        if unit in quantity and target in quantity:
            return quantity[unit][0] / quantity[target][0]
    return 1.0 if unit == target else None


def assign_units(given: Sequence[str], units: Sequence[str]) -> list[str]:
    """Returns the channels' `units`, each replaced by the `given` unit of the same quantity.

    `given` has one unit for each channel, or one for each quantity that it changes.
    """
    given = [known_unit(unit) or unit for unit in given]
    fitting = [{new for new in given if unit and conversion_factor(new, unit)} for unit in units]
    if len(given) == len(units) and any(len(found) > 1 for found in fitting):
        return given
    return [min(found, default=unit) for found, unit in zip(fitting, units, strict=True)]


def alternatives(unit: str) -> dict[str, float]:
    """Returns the other units of the same quantity, each with the multiplier from `unit` to it."""
    sizes = next((quantity for quantity in _QUANTITIES if unit in quantity), {})
    return {other: sizes[unit][0] / size for other, (size, _) in sizes.items() if other != unit}


def likely_unit(unit: str, factor: float) -> str:
    """Returns the unit in which values are about `factor` times those in `unit`, or else ""."""
    others = alternatives(unit)
    closest = min(others, key=lambda other: abs(math.log(others[other] / factor)), default="")
    return closest if closest and 1 / 3 < others[closest] / factor < 3 else ""


def describe_factor(factor: float) -> str:
    """Returns words such as "9.81 times larger" or "100 times smaller"."""
    return f"{factor:.3g} times larger" if factor > 1 else f"{1 / factor:.3g} times smaller"


def sensor_name(channel: str) -> str:
    """Returns a channel's name without its axis: `acc` for `acc_x`, `AccX`, `accx` or `x_acc2`."""
    spaced = unicodedata.normalize("NFKC", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", channel))
    parts = [re.sub(r"\d", "", part) for part in re.findall(r"[^\W_]+", spaced.casefold())]
    return re.sub("[xyz]$", "", "".join(part for part in parts if part not in ("x", "y", "z")))


def magnitudes(x: np.ndarray, real: np.ndarray | bool = True) -> np.ndarray:
    """Measures the size of one sensor's vector in each window.

    Args:
        x: The sensor's channels, `[windows, time, axes]`.
        real: A mask `[windows, time, 1]` that is false at padding.

    Returns:
        `[windows, 3]`: the root mean square length of the vector, the length of its mean (the
        steady part, such as gravity), and the root mean square length of the rest (the movement).
    """
    x = x.astype(float)
    steady = np.square(x.mean(axis=1, where=real)).sum(axis=1)
    moving = x.var(axis=1, where=real).sum(axis=1)
    return np.sqrt(np.stack([steady + moving, steady, moving], axis=1))
