"""Summarises a data set in plain values that can be written as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from jaxhar.data.recording import Dataset, Recording, Run


class ClassSummary(TypedDict):
    label: str
    people: int
    recordings: int
    samples: int
    seconds: float | None  # None without a rate.


class StreamSummary(TypedDict):
    kind: str
    channels: list[str]
    units: list[str]  # One for each channel, "" where unknown.
    rate: float | None
    shortest: int  # The samples in the shortest recording.
    longest: int
    constant: list[str]  # Channels that never change.


class Summary(TypedDict):
    """Samples and seconds are those of the first stream. Overlapping samples count once."""

    name: str
    path: str
    citation: str
    notes: list[str]
    people: list[str]
    parts: dict[str, int]  # The number of stretches in each part of the official split.
    recordings: int  # The number of distinct recording names.
    stretches: int  # The number of pieces into which gaps cut them.
    videos: int
    samples: int
    seconds: float | None
    unlabelled: int
    gaps: int
    dropped: dict[str, int]
    classes: list[ClassSummary]
    streams: list[StreamSummary]


def summarise(dataset: Dataset) -> Summary:
    """Counts the people, recordings, samples and classes of a data set."""
    recordings = dataset.recordings
    rate = recordings[0].first.rate
    gaps = _gap_sizes(recordings)
    overlaps = [max(0, -(gap or 0)) for gap in gaps]
    samples = sum(
        max(0, len(r.first.values) - n) for r, n in zip(recordings, overlaps, strict=True)
    )
    classes = _summarise_classes(recordings, overlaps)
    return Summary(
        name=dataset.name,
        path=dataset.path,
        citation=dataset.citation,
        notes=list(dataset.notes),
        people=sorted({r.subject for r in recordings if r.subject}, key=lambda s: (len(s), s)),
        parts=dict(Counter(r.part for r in recordings if r.part)),
        recordings=len({(r.subject, r.name) for r in recordings}),
        stretches=len(recordings),
        videos=len({r.video for r in recordings if r.video}),
        samples=samples,
        seconds=samples / rate if rate else None,
        unlabelled=samples - sum(entry["samples"] for entry in classes),
        gaps=sum(gap is not None and gap > 0 for gap in gaps),
        dropped=dict(sum((Counter(r.dropped) for r in recordings if r.dropped), Counter[str]())),
        classes=classes,
        streams=[_summarise_stream(recordings, kind) for kind in recordings[0].streams],
    )


def _gap_sizes(recordings: Sequence[Recording]) -> list[int | None]:
    """Returns the samples missing between each recording and the previous one of its name.

    The count is negative where the two overlap, and None for the first recording of a name.
    """
    previous: dict[tuple[str | None, str], tuple[int, int]] = {}
    gaps = []
    for recording in recordings:
        start = round(recording.start * (recording.first.rate or 1))
        key = (recording.subject, recording.name)
        began, ended = previous.get(key, (start, start))
        gaps.append(start - ended if start > began else None)
        previous[key] = (start, start + len(recording.first.values))
    return gaps


def _runs_after(recording: Recording, overlap: int) -> Iterator[Run]:
    for start, stop, label in recording.runs:
        yield Run(max(start, overlap), max(stop, overlap), label)


def _summarise_classes(
    recordings: Sequence[Recording], overlaps: Sequence[int]
) -> list[ClassSummary]:
    samples: Counter[str] = Counter()
    found_in = defaultdict(set)
    for recording, overlap in zip(recordings, overlaps, strict=True):
        for start, stop, label in _runs_after(recording, overlap):
            samples[label] += stop - start
            found_in[label].add((recording.subject, recording.name))
    rate = recordings[0].first.rate
    return [
        ClassSummary(
            label=label,
            people=len({subject for subject, _ in found_in[label] if subject}),
            recordings=len(found_in[label]),
            samples=samples[label],
            seconds=samples[label] / rate if rate else None,
        )
        for label in sorted(samples)
    ]


def _summarise_stream(recordings: Sequence[Recording], kind: str) -> StreamSummary:
    first = recordings[0].streams[kind]
    arrays = [recording.streams[kind].values for recording in recordings]
    varies = np.zeros(len(first.channels), bool)
    for values in arrays:
        varies |= (values != first.values[0]).any(axis=0)
        if varies.all():
            break
    return StreamSummary(
        kind=kind,
        channels=list(first.channels),
        units=list(first.units or [""] * len(first.channels)),
        rate=first.rate,
        shortest=min(map(len, arrays)),
        longest=max(map(len, arrays)),
        constant=[first.channels[i] for i in np.flatnonzero(~varies)],
    )
