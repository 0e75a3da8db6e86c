"""What apps and devices leave out of their columns: units, and a rate above the header."""

import re
from collections.abc import Sequence

from jaxhar.data.table.cells import Table
from jaxhar.data.table.names import squashed

_CORE_MOTION = {"attitude": "rad", "gravity": "g", "rotationrate": "rad/s", "useracceleration": "g"}
_SENSOR_LOGGER = {
    "accelerometer": "m/s^2",
    "totalacceleration": "m/s^2",
    "gravity": "m/s^2",
    "gyroscope": "rad/s",
    "magnetometer": "uT",
}
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_STATED_RATES = (
    re.compile(
        rf"(?:sampl\w*[ _-]?(?:rate|freq\w*)|frame[ _]?rate|measurement frequency|^\W*rate|\bfs)"
        rf"[^\d\n]{{0,12}}{_NUMBER}\s*(khz|ms\b|)",
        re.IGNORECASE,
    ),
    re.compile(rf"(?<![\d.,]){_NUMBER}\s*(k?hz|fps)\b", re.IGNORECASE),
)
_FILTER = re.compile(
    r"(?:filter|cut-?off|pass|notch|bandwidth)\D{0,15}[\d.-]+\s*hz"
    r"|(?<![\d.])[\d.]+\s*hz\W+(?:low|high|notch)",
    re.IGNORECASE,
)


def implied_units(table: Table, channels: list[str]) -> list[str]:
    """One unit a channel, "" unless the file is the export of a known app."""
    header = {squashed(name) for name in table.names}
    names = [squashed(name) for name in channels]
    if any("actigraph" in line.lower() for line in table.preamble):
        return ["g" if name.startswith("accelerometer") else "" for name in names]
    if {"time", "secondselapsed"} <= header:
        unit = _SENSOR_LOGGER.get(squashed(table.path.name.partition(".")[0]), "")
        return [unit if name in ("x", "y", "z") else "" for name in names]
    if {"useraccelerationx", "rotationratex"} <= header:
        return [next((u for k, u in _CORE_MOTION.items() if n.startswith(k)), "") for n in names]
    return [""] * len(channels)


def stated_rate(preamble: Sequence[str]) -> float | None:
    """The rate in Hz that the lines above the header give, if they give only one."""
    lines = [_FILTER.sub("", line) for line in preamble]
    for pattern in _STATED_RATES:
        found = [match.groups() for line in lines for match in pattern.finditer(line)]
        if rates := {_hertz(float(n.replace(",", ".")), unit.lower()) for n, unit in found} - {0}:
            return rates.pop() if len(rates) == 1 else None
    return None


def _hertz(number: float, unit: str) -> float:
    return 1000 / number if unit == "ms" and number else number * (1000 if unit == "khz" else 1)
