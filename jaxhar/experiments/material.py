"""From a config to what there is to learn from: the data, its windows and its splits."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.recording import POSE, Dataset
from jaxhar.data.sources import load_dataset
from jaxhar.data.splits import Split, SplitOptions, coarsest_groups, make_splits
from jaxhar.data.video.cache import FrameOptions
from jaxhar.data.video.source import with_clip_streams
from jaxhar.data.windows import (
    Index,
    InputSpec,
    Windowing,
    Windows,
    cut_windows,
    index_windows,
    input_specs,
    longest_run,
    require_labels,
)
from jaxhar.experiments.choices import Choices, after_cutting, before_cutting, choose_streams
from jaxhar.experiments.config import Config, DataOptions, part
from jaxhar.experiments.other_sources import naming_other_sources, require_path
from jaxhar.models.task import Task

_UNSEEN = "so the people in the test set are not known to be unseen"
_UNIT_NOTES = {
    "recording": f"split by recording, {_UNSEEN}",
    "label run": f"split by label run, {_UNSEEN}",
    "time block": f"split into blocks of time within each recording, {_UNSEEN}",
    "window": "the paper's split by random windows: test people are in training too, which "
    "flatters the score",
}


@dataclass(frozen=True)
class Examples:
    """A data set with its windows placed."""

    dataset: Dataset
    inputs: Mapping[str, InputSpec]
    index: Index

    def windows(self, rows: np.ndarray) -> Windows:
        return cut_windows(self.dataset, self.index.take(rows), self.inputs)

    @cached_property
    def digest(self) -> str:
        """Changes when a sample, a channel, a label or a person does."""
        digest = hashlib.sha256(repr([spec.channels for spec in self.inputs.values()]).encode())
        for recording in self.dataset.recordings:
            runs = [(int(start), int(stop), label) for start, stop, label in recording.runs]
            digest.update(repr((recording.subject, recording.part, runs)).encode())
            # Generated samples may differ in their last bits from machine to machine.
            for name, spec in self.inputs.items() if self.dataset.path else ():
                if spec.frame_size:
                    digest.update(recording.video_digest.encode())
                else:
                    digest.update(np.ascontiguousarray(recording.streams[name].values).data)
        return digest.hexdigest()

    @cached_property
    def groups(self) -> np.ndarray:
        """Each window's person, or the next best thing, as a number."""
        return coarsest_groups(self.index).of.astype(np.int32)

    @property
    def notes(self) -> Iterator[str]:
        yield from self.dataset.notes
        runs = [run for recording in self.dataset.recordings for run in recording.runs]
        if short := len(runs) - len(np.unique(self.index.run)):
            lost = sorted({run.label for run in runs} - set(self.index.label))
            yield (
                f"{short:,} of {len(runs):,} labelled stretches are shorter than the window and "
                f"are left out{f', among them all of {listing(lost)}' if lost else ''}; "
                "data.clips=true classifies each stretch whole"
            )


@dataclass(frozen=True, eq=False)
class Material:
    examples: Examples
    splits: list[Split]
    task: Task
    chosen: Mapping[str, Any] = field(default_factory=dict)  # For the config's open keys.
    reasons: tuple[str, ...] = ()

    def class_numbers(self, rows: np.ndarray) -> np.ndarray:
        """Each row's place among the task's classes; -1 for a class that only test data has."""
        number = {label: place for place, label in enumerate(self.task.classes)}
        return np.array([number.get(label, -1) for label in self.examples.index.label[rows]])

    @property
    def notes(self) -> Iterator[str]:
        yield from self.examples.notes
        yield from self.reasons
        if (unit := self.splits[0].unit) in _UNIT_NOTES:
            yield _UNIT_NOTES[unit]
        labels, classes = self.examples.index.label, set(self.task.classes)
        if unlearned := sorted(set(labels) - classes):
            yield f"only test data has {listing(unlearned)}; its windows count as errors"
        tested = [set(labels[split.test]) & classes for split in self.splits]
        if untested := sorted(classes.difference(*tested)):
            yield f"no test data has {listing(untested)}, so the score says nothing of it"
        pairs = zip(tested, self.splits, strict=True)
        if lone := {name for own, split in pairs for name in own - set(labels[split.non_test])}:
            yield (
                f"a single fold has {listing(sorted(lone))}, so the member that is tested on it "
                "never saw it; its windows count as errors"
            )


def read_dataset(data: DataOptions) -> Dataset:
    require_path(data)
    with naming_other_sources(data):
        return load_dataset(data.source, data.path, part(ReadOptions, data), stand_in=data.stand_in)


def _with_streams(config: Config, dataset: Dataset) -> Dataset:
    names, frames = items(config.data.streams), part(FrameOptions, config.data)
    if set(names) != {POSE}:  # Refuses a wrong name or cut before any clip is decoded.
        cut = Windowing(1, 1, clips=config.data.clips is not False)
        input_specs(dataset, [name for name in names if name != POSE], cut, frames)
    return with_clip_streams(dataset, names, frames)


def _place_windows(config: Config, dataset: Dataset) -> Examples:
    names, frames = items(config.data.streams), part(FrameOptions, config.data)
    cut = config.windowing(longest_run(dataset, names))
    inputs = input_specs(dataset, names, cut, frames)
    return Examples(dataset, inputs, index_windows(dataset, next(iter(inputs)), cut))


def make_material(config: Config, dataset: Dataset) -> Material:
    with naming_other_sources(config.data):
        require_labels(dataset)
    choices = choose_streams(Choices(config), dataset)
    dataset = _with_streams(choices.config, dataset)
    choices = before_cutting(choices, dataset)
    examples = _place_windows(choices.config, dataset)
    labels = examples.index.label
    _require_two_classes(labels, f"the windows of {dataset.path or dataset.name}")
    choices = after_cutting(choices, examples.index, dataset.path or dataset.name)
    splits = make_splits(examples.index, split_options(choices.config, dataset))
    for split in splits:
        _require_two_classes(labels[split.train], "the training windows of this split")
    classes = sorted({label for split in splits for label in labels[split.non_test]})
    task = Task(examples.inputs, tuple(classes), config.data.centre)
    return Material(examples, splits, task, choices.config.flat(), choices.reasons)


def split_options(config: Config, dataset: Dataset) -> SplitOptions:
    """A user's own files go by person, unless they have an official split to go by."""
    split, parts = config.split, any(recording.part for recording in dataset.recordings)
    official = "official" in (split.protocol, split.protocol == "paper" and split.paper)
    if official and config.data.source in ("table", "video") and not parts:
        return replace(split, protocol="subject")
    return split


def _require_two_classes(labels: np.ndarray, holder: str) -> None:
    if len(classes := set(labels)) < 2:
        raise UserError(
            f"There is a single class, {listing(map(repr, classes))}, in {holder}. Training needs "
            "two or more: add recordings of others, or check data.label_column and data.window."
        )
