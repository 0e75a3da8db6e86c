"""Joins the unbroken pieces of a recording, with the gaps between them, into its timeline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxhar.data.recording import VIDEO, Recording
from jaxhar.data.table.clock import GAP_SECONDS
from jaxhar.data.table.names import identity
from jaxhar.inference import deciding, timeline
from jaxhar.inference.deciding import Answers, Stretch
from jaxhar.inference.restoring import recorded_rates
from jaxhar.inference.timeline import Curve, Segment, Timeline, merged, unknown_label

_REASONS = {deciding.UNSURE: timeline.UNSURE, deciding.UNFAMILIAR: timeline.UNFAMILIAR}
_DECIMALS = 4
_POINTS = 1200  # About as many as the picture is wide.
_MOST_SIGNALS = 6


class Piece(NamedTuple):
    recording: Recording
    answers: Answers
    stretches: Sequence[Stretch]  # None at all if it is too short to classify.

    @property
    def samples(self) -> int:
        return len(self.recording.first.values)

    def time(self, sample: np.ndarray) -> np.ndarray:
        return self.recording.start + sample / (self.recording.first.rate or 1)


def assemble(pieces: Sequence[Piece], classes: Sequence[str]) -> list[Timeline]:
    by_name = defaultdict(list)
    for piece in pieces:
        by_name[piece.recording.name, piece.recording.subject or ""].append(piece)
    people = Counter(name for name, _ in by_name)
    return [
        _timeline(f"{name}:{who}" if people[name] > 1 else name, who, _in_turn(own), classes)
        for (name, who), own in by_name.items()
    ]


def _in_turn(pieces: Sequence[Piece]) -> list[Piece]:
    """A piece that does not start after the one before it, as clips of one name, follows that."""
    placed = [pieces[0]]
    for piece in pieces[1:]:
        if piece.recording.start <= (last := placed[-1]).recording.start:
            start = float(last.time(np.array(last.samples)))
            piece = piece._replace(recording=replace(piece.recording, start=start))
        placed.append(piece)
    return placed


def _timeline(name: str, who: str, pieces: Sequence[Piece], classes: Sequence[str]) -> Timeline:
    rate, unknown = pieces[0].recording.first.rate, unknown_label(classes)
    spelling = {identity(label): label for label in (*classes, unknown)}
    segments: list[Segment] = []
    truth: list[Segment] = []
    unanswered: dict[str, float] = defaultdict(float)

    def time(piece: Piece, sample: int) -> float:
        exact = float(piece.time(np.array(sample)))
        return round(exact, _DECIMALS) if rate else round(exact)

    def extend(end: float, label: str, confidence: float = 0.0, reason: str = "") -> None:
        if end > (start := segments[-1].end if segments else 0):
            segments.append(Segment(start, end, label, confidence, name))
            unanswered[reason] += end - start

    for piece in pieces:
        # A phone's sensors start a moment apart, which is no gap.
        covered, slack = (segments[-1].end, 0) if segments else (0, GAP_SECONDS if rate else 0)
        if time(piece, -1) >= covered + slack:
            extend(covered := time(piece, 0), unknown, reason=timeline.GAP)
        for stop, state, confidence in piece.stretches:
            label = unknown if state in _REASONS else classes[state]
            extend(time(piece, stop), label, confidence, _REASONS.get(state, ""))
        extend(time(piece, piece.samples), unknown, reason=timeline.TOO_SHORT)
        for start, stop, label in piece.recording.runs:
            span = max(covered, time(piece, start)) if start else covered, time(piece, stop)
            truth.append(Segment(*span, spelling.get(identity(label), label), 1.0, name))
    unanswered.pop("", None)
    rounded = (own._replace(confidence=round(own.confidence, 4)) for own in merged(segments))
    step = -(-sum(piece.samples for piece in pieces) // _POINTS)
    about = _confidence(pieces), _signals(pieces, step), recorded_rates(pieces[0].recording)
    return Timeline(name, who, rate, tuple(rounded), dict(unanswered), merged(truth), *about)


def _confidence(pieces: Sequence[Piece]) -> Curve:
    """Of each window's own best class, held over the piece's ends."""
    step, parts = max(1, sum(len(piece.answers.spans) for piece in pieces) // _POINTS), []
    for piece in (own for own in pieces if own.stretches):
        (spans, probabilities, _), familiar = piece.answers, piece.answers.familiar
        firsts = np.arange(0, len(spans), step)
        sums = np.add.reduceat(np.c_[spans.mean(1), probabilities.max(1) * familiar], firsts)
        centres, means = sums.T / np.diff(firsts, append=len(spans))
        times = piece.time(np.r_[0, centres, piece.samples])
        parts.append(Curve(times, np.pad(means, 1, "edge")))
    return _joined(parts)


def _signals(pieces: Sequence[Piece], step: int) -> dict[str, Curve]:
    """The extremes of each `step` samples, in a few channels: of many, those that move most."""
    streams = pieces[0].recording.streams
    if not (kind := next((name for name in streams if name != VIDEO), "")):
        return {}
    times, extremes = [], []
    for piece in pieces:
        values = piece.recording.streams[kind].values
        firsts = np.arange(0, len(values), step)
        pairs = [reduce.reduceat(values, firsts) for reduce in (np.minimum, np.maximum)]
        extremes.append(np.stack(pairs, axis=1).reshape(-1, values.shape[1]))
        times.append(piece.time(np.repeat(firsts, 2) * piece.samples / len(values)))
    channels = streams[kind].channels
    moving = np.argsort(-np.concatenate(extremes).std(axis=0, dtype=float), kind="stable")
    shown = sorted(moving[:_MOST_SIGNALS]) if len(channels) > 2 * _MOST_SIGNALS else None
    return {
        channels[c]: _joined([Curve(t, e[:, c]) for t, e in zip(times, extremes, strict=True)])
        for c in shown or range(len(channels))
    }


def _joined(parts: Sequence[Curve]) -> Curve:
    def broken(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([[], *(np.append(own, [np.nan]) for own in arrays)])

    return Curve(broken([part.times for part in parts]), broken([part.values for part in parts]))
