"""What happened when in a recording."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxhar.data.table.names import identity

# Why a stretch has no answer.
GAP, TOO_SHORT = "no samples", "too short"
UNFAMILIAR, UNSURE = "unlike the training data", "low confidence"


class Segment(NamedTuple):
    """Times count from the recording's start. An unknown stretch has a confidence of 0."""

    start: float
    end: float
    label: str
    confidence: float
    recording: str


class Curve(NamedTuple):
    """Few enough points to draw. NaN breaks the line."""

    times: np.ndarray  # [points]
    values: np.ndarray  # [points]


@dataclass(frozen=True)
class Timeline:
    recording: str
    subject: str
    rate: float | None  # Hz. Without one, times count samples.
    segments: tuple[Segment, ...]  # Each starts where the one before ends.
    unanswered: Mapping[str, float]  # Time, by reason.
    truth: tuple[Segment, ...]  # From the recording's own labels, if it has any.
    confidence: Curve
    signals: Mapping[str, Curve]
    recorded: Mapping[str, float | None]  # By stream, its Hz before resampling.

    @property
    def duration(self) -> float:
        return self.segments[-1].end


def unknown_label(classes: Iterable[str]) -> str:
    """`unknown`, unless that is a class, which must stay apart from having no answer."""
    taken, label = set(map(identity, classes)), "unknown"
    while identity(label) in taken:
        label = "no answer" if label == "unknown" else f"({label})"
    return label


def merged(segments: Iterable[Segment]) -> tuple[Segment, ...]:
    """Joins neighbours that touch and share a label, and drops those of no length."""
    joined: list[Segment] = []
    for own in (segment for segment in segments if segment.end > segment.start):
        if joined and (last := joined[-1]).label == own.label and last.end == own.start:
            share = (own.end - own.start) / (own.end - last.start)
            confidence = last.confidence + share * (own.confidence - last.confidence)
            joined[-1] = last._replace(end=own.end, confidence=confidence)
        else:
            joined.append(own)
    return tuple(joined)
