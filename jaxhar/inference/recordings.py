"""Runs a model along whole recordings, from checking them to building their timelines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.recording import VIDEO, Dataset, Recording
from jaxhar.data.windows import Index, Windows, cut_windows
from jaxhar.engine.prediction import ModelOnDevices
from jaxhar.inference.bandwidth import recorded_rates
from jaxhar.inference.metadata import ModelMetadata
from jaxhar.inference.model import non_finite_rows
from jaxhar.inference.novelty import TrainingProfile
from jaxhar.inference.smoothing import TimelineOptions, WindowPredictions, smooth
from jaxhar.inference.timeline import Piece, Timeline, build_timelines
from jaxhar.inference.units import probe_rows, unit_problem
from jaxhar.inference.windows import (
    index_from_spans,
    pad_to_window,
    sliding_spans,
    window_blocks,
)
from jaxhar.models.stages import LOGITS

_BATCHES_PER_BLOCK = 4  # For each device.
_MIN_WINDOWS_ALONE = 8  # Recordings with fewer windows are checked together.


def predict_timelines(
    dataset: Dataset,
    classes: Sequence[str],
    metadata: ModelMetadata,
    resident: ModelOnDevices,
    options: TimelineOptions,
) -> list[Timeline]:
    """Makes a timeline for each named recording.

    Args:
      dataset: Recordings in the model's streams, channels, units and rates.
      classes: The model's classes.
      metadata: What the model knows about its training data.
      resident: The model, on its devices.
      options: The user's options.
    """
    profile, window_spec = metadata.profile, metadata.window_spec
    padded, spans = [], []
    for recording in dataset.recordings:
        window = window_spec.window_for(recording.first)
        padded.append(pad_to_window(recording, window))
        samples, stride = len(padded[-1].first.values), options.stride or max(1, window // 2)
        spans.append(sliding_spans(samples, window, stride, cover_end=True))
    prepared, index = replace(dataset, recordings=tuple(padded)), index_from_spans(spans)
    if not len(index):
        raise _too_short(dataset, window_spec.window)
    if not options.any_scale:
        _check_units(prepared, index, profile)
    if options.smoothing is None:  # Rows of features need not follow one another in time.
        feature_rows = window_spec.window == 1 and not padded[0].first.rate
        options = replace(options, smoothing=0 if feature_rows else 1)
    edges = np.cumsum(list(map(len, spans)))[:-1]
    outputs = (np.split(output, edges) for output in _predict(prepared, index, profile, resident))
    pieces = []
    for recording, *arrays in zip(dataset.recordings, spans, *outputs, strict=True):
        found = WindowPredictions(*arrays)
        stretches = smooth(found, _change_signal(recording), options) if len(found.spans) else []
        pieces.append(Piece(recording, found, stretches))
    return build_timelines(pieces, classes)


def _too_short(dataset: Dataset, window: int) -> UserError:
    longest = max(len(recording.first.values) for recording in dataset.recordings)
    return UserError(
        f"{dataset.path or dataset.name}: its longest unbroken stretch has {longest} samples at "
        f"the model's rate, less than half of its window of {window}. Record for longer, or check "
        "the time column and data.gap."
    )


def _check_units(dataset: Dataset, index: Index, profile: TrainingProfile) -> None:
    for rows in _rows_by_name(dataset.recordings, index):
        probes = index.take(rows[probe_rows(len(rows))])
        if problem := unit_problem(profile, cut_windows(dataset, probes, profile.inputs)):
            names = dict.fromkeys(dataset.recordings[number].name for number in probes.recording)
            raise UserError(f"{listing(names, 3)}: {problem} If they are right, add --any-scale.")


def _rows_by_name(recordings: Sequence[Recording], index: Index) -> Iterator[np.ndarray]:
    """Yields the windows of each named recording, and last those of all the short ones."""
    by_name, short = defaultdict(list), []
    for row, number in enumerate(index.recording.tolist()):
        by_name[recordings[number].name].append(row)
    for rows in by_name.values():
        if len(rows) < _MIN_WINDOWS_ALONE:
            short += rows
        else:
            yield np.array(rows)
    if short:
        yield np.array(short)


def _predict(
    dataset: Dataset, index: Index, profile: TrainingProfile, resident: ModelOnDevices
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's probabilities and novelty score."""
    example = cut_windows(dataset, index.take(np.arange(1)), profile.inputs)
    devices, batch_size = resident.round_shape(example)
    blocks = _restored_blocks(dataset, index, profile, _BATCHES_PER_BLOCK * devices * batch_size)
    parts = [(resident.streams(block)[LOGITS], profile.novelty_score(block)) for block in blocks]
    probabilities, novelty_score = map(np.concatenate, zip(*parts, strict=True))
    novelty_score[non_finite_rows(probabilities)] = np.inf
    return np.nan_to_num(probabilities), novelty_score


def _restored_blocks(
    dataset: Dataset, index: Index, profile: TrainingProfile, size: int
) -> Iterator[Windows]:
    """Yields the windows in order, with the high frequencies of slow recordings restored."""
    slow = [profile.spectra.slow_streams(recorded_rates(r)) for r in dataset.recordings]
    for streams, rows in groupby(range(len(index)), lambda row: slow[index.recording[row]]):
        same_rate = index.take(np.fromiter(rows, int))
        for windows in window_blocks(dataset, same_rate, profile.inputs, size):
            yield profile.spectra.restore(windows, streams)


def _change_signal(recording: Recording) -> np.ndarray:
    """The samples in which a change of activity may show. A video's stream holds only times."""
    values = recording.first.values
    return np.zeros((len(values), 1)) if next(iter(recording.streams)) == VIDEO else values
