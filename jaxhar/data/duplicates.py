"""Leaves out recordings that repeat others, which a split could put on both of its sides."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.recording import Recording

_log = logging.getLogger(__name__)

COPY = "copy of another recording"
DISPUTED = "one recording under several people or classes"
_FEWEST_VALUES = 20  # Recordings with fewer distinct values may be equal by chance.


def without_copies(recordings: Sequence[Recording], origin: str) -> tuple[Recording, ...]:
    """Keeps one of equal recordings; or none, if they disagree on who did what."""
    reasons: dict[int, str] = {}
    reports: dict[str, list[str]] = defaultdict(list)
    for group in _equal_groups(recordings):
        reason = COPY if _agree([recordings[index] for index in group]) else DISPUTED
        labelled_first = sorted(group, key=lambda index: not recordings[index].runs)
        reasons |= dict.fromkeys(labelled_first[1:] if reason == COPY else group, reason)
        reports[reason].append(" = ".join(recordings[index].name for index in labelled_first))
    if len(reasons) == len(recordings):
        raise UserError(
            f"{origin}: every recording is there under several people or classes "
            f"({listing(reports[DISPUTED], 2)}). Give a path that holds each once."
        )
    for reason, groups in reports.items():
        verdict = "counted once" if reason == COPY else "left out, as people or labels differ"
        _log.warning("Equal recordings, %s: %s.", verdict, listing(dict.fromkeys(groups), 3))
    return _without(recordings, reasons)


def _equal_groups(recordings: Sequence[Recording]) -> Iterator[list[int]]:
    by_content = defaultdict(list)
    for index, recording in enumerate(recordings):
        digests = (hashlib.sha256(s.values.data).digest() for s in recording.streams.values())
        by_content[recording.video_digest or tuple(digests)].append(index)
    for group in by_content.values():
        clip, values = recordings[group[0]].video_digest, recordings[group[0]].first.values
        if len(group) > 1 and (clip or len(np.unique(values)) >= _FEWEST_VALUES):
            yield group


def _agree(equals: Sequence[Recording]) -> bool:
    """Copies of one clip may have keypoint files of different lengths."""
    runs = {r.runs[0].label if r.video_digest else r.runs for r in equals if r.runs}
    return len({r.subject for r in equals}) == 1 and len(runs) <= 1


def _without(recordings: Sequence[Recording], reasons: dict[int, str]) -> tuple[Recording, ...]:
    """The first recording that remains takes over the counts of those that go."""
    first, *others = (r for index, r in enumerate(recordings) if index not in reasons)
    dropped = Counter(first.dropped)
    for index, reason in reasons.items():
        dropped.update(recordings[index].dropped)
        dropped[reason] += len(recordings[index].first.values)
    return (replace(first, dropped=dict(dropped)), *others)
