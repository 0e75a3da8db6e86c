"""Slides a model along recordings, and makes their timelines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.recording import VIDEO, Dataset, Recording
from jaxhar.data.windows import Index, Windows, cut_windows
from jaxhar.engine.prediction import ModelOnDevices
from jaxhar.inference.assembly import Piece, assemble
from jaxhar.inference.deciding import Answers, Choices, decide
from jaxhar.inference.restoring import recorded_rates
from jaxhar.inference.scale import probe_rows, scale_problem
from jaxhar.inference.sliding import blocks, index_of, slide
from jaxhar.inference.timeline import Timeline
from jaxhar.inference.usage import Usage
from jaxhar.models.stages import LOGITS
from jaxhar.models.task import Task

_ROUNDS = 4  # Of the devices, in a block.
_FEWEST_TO_JUDGE = 8  # Windows. The scale of shorter recordings is judged together.


def make_timelines(
    dataset: Dataset, task: Task, usage: Usage, resident: ModelOnDevices, choices: Choices
) -> list[Timeline]:
    """One for each name among the recordings, which are `adapted` to the model."""
    filled = tuple(_filled(recording, usage) for recording in dataset.recordings)
    spans = [_spans(recording, usage, choices) for recording in filled]
    ready, index = replace(dataset, recordings=filled), index_of(spans)
    if not len(index):
        raise _too_short(dataset, usage)
    if not choices.any_scale:
        _check_scale(ready, index, task, usage)
    if choices.smoothing is None:  # Rows of features need not follow one another in time.
        rows = usage.pace.window == 1 and not filled[0].first.rate
        choices = replace(choices, smoothing=0 if rows else 1)
    edges = np.cumsum(list(map(len, spans)))[:-1]
    each = (np.split(own, edges) for own in _answers(ready, index, task, usage, resident))
    pieces = [
        Piece(own, answers, decide(answers, _signal(own), choices) if len(answers.spans) else [])
        for own, answers in zip(dataset.recordings, map(Answers, spans, *each), strict=True)
    ]
    return assemble(pieces, task.classes)


def _filled(recording: Recording, usage: Usage) -> Recording:
    """Mirrors a recording of at least half a window out to a whole one."""
    count, window = len(recording.first.values), usage.pace.window_for(recording.first)
    if not window / 2 <= count < window:
        return recording
    streams = {}
    for name, own in recording.streams.items():
        added = len(own.values) * window // count - len(own.values)
        streams[name] = replace(own, values=np.pad(own.values, ((0, added), (0, 0)), "reflect"))
    return replace(recording, streams=streams)


def _spans(recording: Recording, usage: Usage, choices: Choices) -> np.ndarray:
    window = usage.pace.window_for(recording.first)
    stride = choices.stride or max(1, window // 2)
    return slide(len(recording.first.values), window, stride, to_the_end=True)


def _too_short(dataset: Dataset, usage: Usage) -> UserError:
    longest = max(len(recording.first.values) for recording in dataset.recordings)
    return UserError(
        f"{dataset.path or dataset.name}: its longest unbroken stretch has {longest} samples at "
        f"the model's rate, less than half of its window of {usage.pace.window}. Record for "
        "longer, or check the times and data.gap."
    )


def _check_scale(dataset: Dataset, index: Index, task: Task, usage: Usage) -> None:
    for rows in _rows_by_name(dataset.recordings, index):
        probes = index.take(rows[probe_rows(len(rows))])
        if problem := scale_problem(usage.profile, cut_windows(dataset, probes, task.inputs)):
            names = dict.fromkeys(dataset.recordings[place].name for place in probes.recording)
            raise UserError(f"{listing(names, 3)}: {problem} If they are right, add --any-scale.")


def _rows_by_name(recordings: Sequence[Recording], index: Index) -> Iterator[np.ndarray]:
    by_name, short = defaultdict(list), []
    for row, place in enumerate(index.recording.tolist()):
        by_name[recordings[place].name].append(row)
    for rows in by_name.values():
        if len(rows) < _FEWEST_TO_JUDGE:
            short += rows
        else:
            yield np.array(rows)
    if short:
        yield np.array(short)


def _answers(
    dataset: Dataset, index: Index, task: Task, usage: Usage, resident: ModelOnDevices
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's probabilities and strangeness."""
    devices, each = resident.round_shape(
        cut_windows(dataset, index.take(np.arange(1)), task.inputs)
    )
    parts = [
        (resident.streams(windows)[LOGITS], usage.profile.strangeness(windows))
        for windows in _restored(dataset, index, task, usage, _ROUNDS * devices * each)
    ]
    probabilities, strangeness = map(np.concatenate, zip(*parts, strict=True))
    strangeness[~np.isfinite(probabilities).all(axis=1)] = np.inf
    return np.nan_to_num(probabilities), strangeness


def _restored(
    dataset: Dataset, index: Index, task: Task, usage: Usage, size: int
) -> Iterator[Windows]:
    """The indexed windows in order, in blocks that were each recorded at one rate."""
    spectra = usage.profile.spectra
    shares = [spectra.shares(recorded_rates(recording)) for recording in dataset.recordings]
    for own, rows in groupby(range(len(index)), lambda row: shares[index.recording[row]]):
        for windows in blocks(dataset, index.take(np.fromiter(rows, int)), task.inputs, size):
            yield spectra.restored(windows, own)


def _signal(recording: Recording) -> np.ndarray:
    """The samples in which a change of activity may show. A video's stream only counts time."""
    values = recording.first.values
    return np.zeros((len(values), 1)) if next(iter(recording.streams)) == VIDEO else values
