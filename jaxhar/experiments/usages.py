"""Notes down what predicting on new files needs to know of a member's training."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from statistics import median_low

import numpy as np

from jaxhar.data.adapting import duration
from jaxhar.data.grouping import coarsest_groups
from jaxhar.data.options import ReadOptions
from jaxhar.data.windows import Index, InputSpec, Windows
from jaxhar.experiments.config import part
from jaxhar.experiments.material import Examples
from jaxhar.experiments.members import Outcome
from jaxhar.experiments.run import Run
from jaxhar.experiments.scoring import people_in
from jaxhar.inference.metadata import ModelMetadata
from jaxhar.inference.novelty import MAX_PROFILE_WINDOWS, TrainingProfile, fit_profile
from jaxhar.inference.windows import WindowSpec

SIMULATED_NOTE = "the model was trained on simulated data"


def usages(outcomes: Mapping[int | str, Outcome]) -> dict[int | str, ModelMetadata]:
    """By member. Those that have met the same windows share one."""
    made: dict[bytes, ModelMetadata] = {}

    def usage(outcome: Outcome) -> ModelMetadata:
        if (key := outcome.rows_met.tobytes()) not in made:
            made[key] = _usage(outcome.role.run, outcome.rows_met)
        return made[key]

    return {member: usage(outcome) for member, outcome in outcomes.items()}


def array_usage(inputs: Mapping[str, InputSpec], windows: Windows, index: Index) -> ModelMetadata:
    """For a member that learned from arrays of one stream, and no files."""
    ((stream, spec),) = inputs.items()
    lengths = windows.lengths[stream].tolist() if spec.padded else [spec.length]
    usual = median_low(lengths)
    pace = WindowSpec(usual, max(1, usual // 2), max(lengths) if spec.padded else 0)
    profile = _profile(inputs, index, windows.take, np.arange(len(index)))
    return ModelMetadata(
        "table", asdict(ReadOptions()), [], people_in(index.subject), pace, profile
    )


def _usage(run: Run, rows: np.ndarray) -> ModelMetadata:
    examples, data = run.material.examples, run.config.data
    simulated = SIMULATED_NOTE if examples.dataset.name == "simulated" else ""
    return ModelMetadata(
        source=data.source,
        reading=asdict(part(ReadOptions, data)),
        notes=[note for note in (simulated, run.config.note) if note],
        people=people_in(examples.index.subject[rows]),
        pace=_pace(examples, rows),
        profile=_profile(examples.inputs, examples.index, examples.windows, rows),
    )


def _pace(examples: Examples, rows: np.ndarray) -> WindowSpec:
    (lead, spec), index = next(iter(examples.inputs.items())), examples.index
    if not (spec.padded or spec.frame_size):
        steps = np.diff(index.start)[np.diff(index.run) == 0]
        return WindowSpec(spec.length, int(steps.min()) if len(steps) else max(1, spec.length // 2))
    lengths = (index.stop - index.start)[rows]
    usual, recordings = median_low(lengths.tolist()), examples.dataset.recordings
    ticks = [
        (duration(r, lead) or 0) / len(r.streams.get(lead, r.first).values) for r in recordings
    ]
    seconds = median_low((lengths * np.take(ticks, index.recording[rows])).tolist())
    return WindowSpec(usual, max(1, usual // 2), int(lengths.max()), seconds)


def _profile(
    inputs: Mapping[str, InputSpec],
    index: Index,
    windows: Callable[[np.ndarray], Windows],
    rows: np.ndarray,
) -> TrainingProfile:
    rows = rows[_even_sample(index.take(rows))]
    groups = coarsest_groups(index.take(rows))
    return fit_profile(inputs, windows(rows), groups.of, groups.kind == "person")


def _even_sample(index: Index) -> np.ndarray:
    """Rising places. Classes take turns, so that a rare one stays familiar."""
    order = np.random.default_rng(0).permutation(len(index))
    turn = np.empty(len(order), int)
    for label in set(index.label):
        own = index.label[order] == label
        turn[own] = np.arange(own.sum())
    return np.sort(order[np.argsort(turn, kind="stable")[:MAX_PROFILE_WINDOWS]])
