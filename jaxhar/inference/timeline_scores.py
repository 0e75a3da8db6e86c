"""Scores timelines against their recordings' own labels, by sample and by segment."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxhar.core.errors import listing
from jaxhar.data.table.names import identity
from jaxhar.inference.timeline import Segment, Timeline, unknown_label
from jaxhar.numerics.metrics import class_scores
from jaxhar.numerics.segments import Spans, overlaps, segment_hits

LEAST_IOUS = (0.1, 0.25, 0.5, 0.75)


def true_labels(timelines: Sequence[Timeline]) -> set[str]:
    return {segment.label for timeline in timelines for segment in timeline.truth}


def score_timelines(timelines: Sequence[Timeline], classes: Sequence[str]) -> dict[str, Any]:
    """Over the labelled time. Having no answer is an error there, and is no segment."""
    unknown, labelled = unknown_label(classes), [own for own in timelines if own.truth]
    names = list(dict.fromkeys([*classes, *sorted(true_labels(labelled)), unknown]))
    numbers = {name: number for number, name in enumerate(names)}
    counts, hits, segments = np.zeros((len(names),) * 2), np.zeros(len(LEAST_IOUS)), 0
    for timeline in labelled:
        truth, predicted = (_spans(own, numbers) for own in (timeline.truth, timeline.segments))
        shared = overlaps(truth, predicted)
        cells = truth.labels[shared.true], predicted.labels[shared.predicted]
        np.add.at(counts, cells, shared.lengths * (timeline.rate or 1))
        claimed = (cells[1] != numbers[unknown]) | (cells[0] == cells[1])
        segments += len(truth.labels) + len(np.unique(shared.predicted[claimed]))
        hits += [segment_hits(truth, predicted, shared, least) for least in LEAST_IOUS]
    confusion = np.rint(counts).astype(int)
    each, present = class_scores(confusion), np.flatnonzero(confusion.sum(axis=1))
    each["samples"] = confusion.sum(axis=1)
    return {
        "samples": int(confusion.sum()),
        "accuracy": float(np.trace(counts) / counts.sum()),
        "macro_f1": float(each["f1"][present].mean()),
        "unknown": float(counts[:, numbers[unknown]].sum() / counts.sum()),
        "segments": sum(len(timeline.truth) for timeline in labelled),
        "segment_f1": dict(zip(map(str, LEAST_IOUS), (2 * hits / segments).tolist(), strict=True)),
        "per_class": {names[at]: {k: own[at].item() for k, own in each.items()} for at in present},
        "classes": names,
        "confusion": confusion.tolist(),
    }


def _spans(segments: Sequence[Segment], numbers: Mapping[str, int]) -> Spans:
    rows = [(segment.start, segment.end, numbers[segment.label]) for segment in segments]
    return Spans(*map(np.array, zip(*rows, strict=True)))


def score_notes(
    timelines: Sequence[Timeline], classes: Sequence[str], trained_on: Collection[str]
) -> Iterator[str]:
    """What the scores mean: whether these people are new, and which labels the model lacks."""
    people = dict.fromkeys(timeline.subject for timeline in timelines if timeline.truth)
    known = set(map(identity, trained_on))
    if met := [person for person in people if identity(person) in known]:
        yield f"not a score on unseen people: the model was trained or validated on {listing(met)}"
    elif known and all(people):
        yield f"nobody with these ids trained the model: {listing(people)}"
    else:
        yield "no people are named, so nothing shows that this data is new to the model"
    if strange := sorted(true_labels(timelines) - {*classes, unknown_label(classes)}):
        yield f"the model does not know {listing(strange)}; that time counts as errors"
