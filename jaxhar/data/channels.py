"""Finds the joints and axes that channel names describe."""

import re
from collections.abc import Sequence

AXES = ("x", "y", "z")
_SYNONYMS = {"l": "left", "r": "right", "centre": "center", "mid": "center", "middle": "center"}
_FILLER_WORDS = {"joint", "pos", "position"}

Joint = frozenset[str]  # The words of its name, so that `HipLeft` equals `left_hip`.
Columns = tuple[int, ...]  # The column of each axis.


def joint_columns(channels: Sequence[str]) -> dict[Joint, Columns]:
    """Returns the columns of each point that has x and y. They include z if all points have it."""
    found: dict[Joint, dict[str, int]] = {}
    for column, channel in enumerate(channels):
        parts = joint_words(channel)
        if len(axis := parts.intersection(AXES)) == 1:
            found.setdefault(parts - axis, {})[min(axis)] = column
    points = {joint: axes for joint, axes in found.items() if {"x", "y"} <= axes.keys()}
    shared = AXES if all("z" in axes for axes in points.values()) else AXES[:2]
    return {joint: tuple(axes[axis] for axis in shared) for joint, axes in points.items()}


def joint_words(name: str) -> Joint:
    """Returns a name's words in standard spelling: `{"left", "hip"}` for `LHipJoint`."""
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    return frozenset(_SYNONYMS.get(part.lower(), part.lower()) for part in parts) - _FILLER_WORDS
