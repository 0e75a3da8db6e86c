"""Scores what a run has kept, on its own test set or on other data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.compatibility import conform
from jaxhar.data.options import ReadOptions
from jaxhar.data.windows import index_windows
from jaxhar.engine.runtime import start_jax
from jaxhar.experiments import scoring
from jaxhar.experiments.config import Config, make_config
from jaxhar.experiments.folder import RunFolder
from jaxhar.experiments.kept import kept_models
from jaxhar.experiments.material import Examples, read_dataset
from jaxhar.experiments.run_metrics import DEPLOYED_NOTE, MemberMetrics
from jaxhar.experiments.usages import SIMULATED_NOTE
from jaxhar.inference.model import load_model

_READ_KEYS = {f"data.{name}" for name in (*ReadOptions.__dataclass_fields__, "source")}


RowsOf = Callable[[MemberMetrics], np.ndarray]  # Those on which to score a member.


def evaluate(
    workdir: Path | str,
    data: str = "",
    step: str = "best",
    member: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Scores by step. `overrides` are `data.*` keys that say how to read `data`."""
    start_jax()
    folder = RunFolder(Path(workdir))
    metrics = folder.metrics()
    members = _chosen_members(metrics["members"], member)
    config = _reading_config(folder, data, overrides or {})
    examples = _examples(folder, config)
    if data and examples.digest != folder.identity()["data"]["digest"]:
        rows_of, notes = _other_data(examples, config, metrics)
    else:
        rows_of, notes = _own_test_rows(examples, folder), metrics["notes"]
    steps = {}
    for name, models in kept_models(folder, [m["member"] for m in members], step):
        predictions = [
            scoring.predict_rows(models[m["member"]], examples, rows_of(m), m["member"], m["seed"])
            for m in members
        ]
        steps[name] = scoring.all_scores(predictions)
    scored = np.unique(np.concatenate([rows_of(m) for m in members]))
    return {
        "dataset": examples.dataset.name,
        "model": metrics["model"],
        "notes": notes,
        "members": [m["member"] for m in members],
        "subjects": scoring.people_in(examples.index.subject[scored]),
        "windows": len(scored),
        "steps": steps,
    }


def _chosen_members(members: list[MemberMetrics], number: int | None) -> list[MemberMetrics]:
    sound = [member for member in members if not member["diverged"]]
    if number is None:
        return sound
    if number not in (numbers := [member["member"] for member in sound]):
        problem = "diverged" if 0 <= number < len(members) else "is not in this run"
        raise UserError(f"--member {number} {problem}. Choose from {listing(numbers)}.")
    return [members[number]]


def _reading_config(folder: RunFolder, data: str, overrides: Mapping[str, Any]) -> Config:
    """The run's config, pointed at the data to score."""
    if others := sorted(set(overrides) - _READ_KEYS):
        raise UserError(
            f"evaluate cannot set {listing(others)}. It takes only the keys that say how to "
            f"read files: {listing(sorted(_READ_KEYS), most=40)}."
        )
    if overrides and not data:
        raise UserError("--config.data.* says how to read other files. Name them with --data.")
    config, trained_on = folder.config(), folder.identity()["data"]
    if data:
        return make_config(config.flat(), {**overrides, "data.path": data})
    source = config.data.source if trained_on["path"] else trained_on["name"]
    if trained_on["path"] and not Path(trained_on["path"]).exists():
        raise UserError(f"{trained_on['path']} is gone. Say where it is now with --data.")
    return replace(config, data=replace(config.data, source=source, path=trained_on["path"]))


def _examples(folder: RunFolder, config: Config) -> Examples:
    inputs = load_model(folder.model).task.inputs
    dataset = conform(read_dataset(config.data), inputs)
    lead = next(iter(inputs))
    cut = config.windowing(inputs[lead].length)
    return Examples(dataset, inputs, index_windows(dataset, lead, cut))


def _own_test_rows(examples: Examples, folder: RunFolder) -> RowsOf:
    if examples.digest != folder.identity()["data"]["digest"]:
        raise UserError(
            f"{examples.dataset.path} has changed since the run. Name it with --data to score it "
            "as other data."
        )
    folds = folder.test_rows()
    return lambda member: folds[member["fold"]]


def _other_data(
    examples: Examples, config: Config, metrics: Mapping[str, Any]
) -> tuple[RowsOf, list[str]]:
    """All windows but those of people whom a member has met; all of them if that leaves none."""
    subject, source = examples.index.subject, examples.dataset.path
    known = {name for role in ("train", "validation") for name in metrics["subjects"][role]}
    classes = {entry["label"] for entry in metrics["data"]["classes"]}
    if not classes & set(examples.index.label):
        raise UserError(
            f"{source} has none of the model's classes ({listing(sorted(classes))}). Its labels "
            f"are {listing(sorted(set(examples.index.label)))}; spell them as in training."
        )

    def unseen(member: MemberMetrics) -> np.ndarray:
        met = member["subjects"]["train"] + member["subjects"]["validation"]
        return np.flatnonzero(~np.isin(subject, met))

    notes = [*examples.notes, config.note]
    if metrics["dataset"] == "simulated":
        notes.append(SIMULATED_NOTE)
    if metrics["deployed"]:
        notes.append(DEPLOYED_NOTE)
    if not known or not all(subject):
        notes.append("no people are named, so nothing shows that this data is new to the model")
    if unknown := sorted(set(examples.index.label) - classes):
        notes.append(f"the model does not know {listing(unknown)}; those windows count as errors")
    met = listing(scoring.people_in(np.array(list(known & set(subject)))))
    if all(len(unseen(member)) for member in metrics["members"]):
        notes.append(met and f"left out where a member trained or validated on that id: {met}")
        return unseen, [note for note in notes if note]
    notes.append(f"not a score on unseen people: the run trained or validated on {met}")
    return lambda _: np.arange(len(subject)), [note for note in notes if note]
