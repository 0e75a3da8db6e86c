"""Trains one member on clips in memory, with no run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data import grouping
from jaxhar.data.recording import Dataset, Recording, Stream
from jaxhar.data.resample import interpolate
from jaxhar.data.stretches import clip_length
from jaxhar.data.table.names import split_unit, unique_names
from jaxhar.data.windows import Index, InputSpec, Windows, whole_recordings
from jaxhar.engine.chunk import Execution
from jaxhar.engine.data import as_batch, round_up
from jaxhar.engine.members import Member, Progress
from jaxhar.engine.population import train_population
from jaxhar.engine.runtime import start_jax
from jaxhar.experiments import refitting
from jaxhar.experiments.config import Config, part
from jaxhar.models.registry import build_recipe
from jaxhar.models.stages import Recipe, Training, separate
from jaxhar.models.task import Task

STREAM = "signal"
_LENGTH_STEP = 16  # Clips are padded to a multiple, so that folds share compiled programs.


def input_spec(
    clips: Sequence[np.ndarray], labels: np.ndarray, names: Sequence[str], rate: float | None
) -> InputSpec:
    """Names may hold units, as a table's header does."""
    names = names or [f"channel_{number + 1}" for number in range(clips[0].shape[1])]
    channels, units = zip(*map(split_unit, names), strict=True)
    sizes = np.array([len(clip) for clip in clips])
    length, padded = int(sizes[0]), bool(np.ptp(sizes))
    if padded:
        length = clip_length(sizes, [sizes[labels == label] for label in np.unique(labels)])
        length = round_up(length, _LENGTH_STEP)
    return InputSpec(unique_names(channels), units, rate, length, padded)


def as_windows(clips: Sequence[np.ndarray], spec: InputSpec) -> Windows:
    """Longer clips are squeezed. Shorter ones are padded, or stretched if `spec` has no padding."""

    def recording(clip: np.ndarray) -> Recording:
        if not spec.padded and len(clip) < spec.length:
            places, steps = np.linspace(0, len(clip) - 1, spec.length), np.arange(len(clip))
            clip = interpolate(places, steps, clip)
        return Recording("", {STREAM: Stream(clip, spec.channels)})

    return whole_recordings(Dataset("", tuple(map(recording, clips))), {STREAM: spec})


def example_index(labels: np.ndarray, groups: np.ndarray | None) -> Index:
    """Each example is a recording. Groups that share no class cannot be held out, and count not."""
    rows, nobody = np.arange(len(labels)), np.full(len(labels), "", object)
    index = Index(rows, rows, 0 * rows, 0 * rows + 1, labels, rows, nobody, nobody)
    if groups is None:
        return index
    named = replace(index, subject=groups.astype(str).astype(object))
    return named if grouping.groups_per_class(grouping.people(named), labels).max() > 1 else index


def recipe_of(config: Config, task: Task) -> tuple[Recipe, Mapping]:
    """Its shape, and a member's own values."""
    return separate(build_recipe(config.model, task, part(Training, config.train)))


def train_member(config: Config, task: Task, windows: Windows, index: Index) -> Progress:
    """Fits on all examples, for as many epochs as held-out groups chose."""
    start_jax()
    (recipe, hyper), groups = recipe_of(config, task), grouping.coarsest_groups(index)
    people: Any = groups.of.astype(np.int32)
    data = replace(as_batch(windows, index.label), groups=people)

    def member(held: np.ndarray) -> Member:
        rows = np.flatnonzero(~held)
        folds = refitting.solve_folds(recipe, index, rows, config.split)
        return Member(config.seed, rows, np.flatnonzero(held), folds, hyper)

    def train(stages: Recipe, members: Mapping[int, Member]) -> list[Progress]:
        return train_population(stages, data, [*members.values()], part(Execution, config.train))

    held = _held_out(config, recipe, groups)
    regains = held.any() and not refitting.needs_validation(recipe)
    again = {0: member(np.zeros_like(held))} if regains else {}
    ((_, final, selection),) = refitting.choose_and_refit(recipe, [member(held)], again, train)
    if final.diverged:
        raise UserError(
            "Training diverged (its numbers stopped being finite). Lower learning_rate, and "
            "look for extreme values in X."
        )
    return replace(final, record=(selection or final).record)


def _held_out(config: Config, recipe: Recipe, groups: grouping.Groups) -> np.ndarray:
    """`[examples]`, true for validation. None is, unless there is something to choose."""
    needed, share = refitting.needs_validation(recipe), config.split.validation_fraction
    chooses = config.train.keep == "best" and config.train.validate
    held = np.zeros(len(groups.of), bool)
    if share and (needed or (chooses and refitting.uses_validation(recipe))):
        held = grouping.hold_out(groups, share, config.split.seed + 1)
    if needed and not held.any():
        raise UserError("This model fits weights on validation. Raise validation_fraction.")
    return held
