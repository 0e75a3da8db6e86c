"""Trains the trials of a sweep and ranks them on validation. No test score affects a choice."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.cli import Shard, lock_trials
from jaxhar.core.errors import UserError, listing
from jaxhar.core.files import csv_header, json_with_keys, refuse_overwrite, write_json, write_text
from jaxhar.core.formats import NOT_SAVED
from jaxhar.core.processes import on_main
from jaxhar.data.splits import SplitOptions
from jaxhar.experiments.classifiers import ClassifierExperiment
from jaxhar.experiments.config import grid
from jaxhar.experiments.config_file import read_config_file
from jaxhar.experiments.dataset import DataCache
from jaxhar.experiments.metrics import MemberMetrics, validation_accuracy
from jaxhar.experiments.run_folder import OTHER_WORKDIR
from jaxhar.experiments.training import train_and_evaluate
from jaxhar.experiments.trials import Trial, failures, group_trials, make_trials, train_trials
from jaxhar.report.tables import csv_text
from jaxhar.report.terminal import settings_text

Settings = Mapping[str, Any]  # Config values by dotted key.

MAX_TRIALS = 10_000
# The columns of `sweep.csv` after those of the swept keys.
_COLUMNS = (
    *("validation_accuracy", "test_accuracy", "members", "diverged", "seconds"),
    *("cells", "error", "notes"),
)
# Trials that differ in these keys have different test sets, so their scores cannot be compared.
_TEST_SET_KEYS = (
    *("data.source", "data.path", "split.protocol", "split.seed", "split.test_subjects"),
    *("split.test_fraction", "split.folds", "split.paper"),
)


def sweep_trials(
    spec: str, overrides: Settings, axes: Mapping[str, Sequence[Any]], workdir: Path
) -> dict[Trial, Settings]:
    """Combines each entry of the config's `sweep` with each point of the grid `axes`.

    Returns:
        The distinct trials, each with its values of the swept keys.
    """
    file = read_config_file(spec)
    declared = file.sweep or ([{}] if axes else [])
    if not declared or not all(isinstance(entry, Mapping) for entry in declared):
        raise UserError(
            f"{spec} declares no trials. Set config.sweep to grid({{KEY: [VALUE, ...]}}) or to a "
            "list of {KEY: VALUE}, or add --grid KEY=VALUE,VALUE."
        )
    if (count := len(declared) * math.prod(map(len, axes.values()))) > MAX_TRIALS:
        raise UserError(
            f"The sweep has {count:,} trials, but the limit is {MAX_TRIALS:,}. Divide it into "
            "several sweeps."
        )
    entries = [{**entry, **point} for entry in declared for point in grid(axes)]
    if clashes := sorted({key for entry in entries for key in entry} & set(overrides)):
        raise UserError(
            f"{clashes[0]} is swept, so it cannot be set. Remove --config.{clashes[0]}."
        )
    # Ranking needs validation data, even if the config trains without it.
    fraction = file.values.get("split.validation_fraction") or SplitOptions.validation_fraction
    common = {"split.validation_fraction": fraction, **overrides}
    trials = make_trials(
        [file.config({**common, **entry}) for entry in entries], workdir, DataCache()
    )
    result: dict[Trial, Settings] = {}
    for trial, entry in zip(trials, entries, strict=True):
        values = trial.config.flat()
        result[trial] = {key: values[key] for key in entry}
    return result


def run_sweep(trials: Mapping[Trial, Settings], workdir: Path) -> dict[str, Any]:
    """Trains the unfinished trials, writes `sweep.json` and `sweep.csv`, and returns the JSON."""
    _check_outputs(workdir)
    _raise_common_error(trials)
    groups = group_trials(trials)
    with lock_trials(workdir):
        train_trials(groups)
        result = _rank_and_deploy(trials) | {"trained": sum(map(len, groups))}
        _write_ranking(result, workdir)
    return result


def run_shard(trials: Collection[Trial], workdir: Path, shard: Shard) -> tuple[int, list[str]]:
    """Trains one shard's trials. Returns how many needed training, and a line for each failure."""
    _check_outputs(workdir)
    _raise_common_error(trials)
    groups = group_trials(share := shard.share(trials))
    with lock_trials(workdir, shard):
        train_trials(groups)
    return sum(map(len, groups)), failures(share)


def _check_outputs(workdir: Path) -> None:
    """Refuses a folder in which the ranking would replace a file that no sweep wrote."""

    def is_sweep_csv(path: Path) -> bool:
        return csv_header(path)[-len(_COLUMNS) :] == list(_COLUMNS)

    is_sweep_json = json_with_keys("winner", "ranking", "failed")
    refuse_overwrite(workdir / "sweep.json", is_sweep_json, OTHER_WORKDIR)
    refuse_overwrite(workdir / "sweep.csv", is_sweep_csv, OTHER_WORKDIR)


def _raise_common_error(trials: Iterable[Trial]) -> None:
    """An error that every trial has, such as a wrong path, is reported once."""
    if len(errors := {trial.error for trial in trials}) == 1 and (error := errors.pop()):
        raise UserError(error)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A row of the ranking: the finished trials that differ only in `seed`."""

    settings: Settings
    metrics: Mapping[Trial, Mapping[str, Any]]

    @property
    def first_trial(self) -> Trial:
        return next(iter(self.metrics))

    @property
    def members(self) -> list[MemberMetrics]:
        return [member for run in self.metrics.values() for member in run["members"]]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for run in self.metrics.values() for note in run["notes"]))

    def summary(self) -> dict[str, Any]:
        """Returns its entry in the `ranking` of `sweep.json`."""
        tests = [seed["test"]["accuracy"] for run in self.metrics.values() for seed in run["seeds"]]
        return {
            "settings": self.settings,
            "cells": [trial.name for trial in self.metrics],
            "members": len(self.members),
            "diverged": sum(member["diverged"] for member in self.members),
            "validation_accuracy": validation_accuracy(self.members),
            "test_accuracy": float(np.mean(tests)),
            "seconds": sum(member["seconds"] for member in self.members),
            "notes": self.notes,
        }

    def members_by_test_set(self) -> dict[int, list[MemberMetrics]]:
        """With `split.validation_folds`, that many consecutive folds share one test set."""
        folds_per_test_set = self.first_trial.config.split.validation_folds or 1
        result = defaultdict(list)
        for member in self.members:
            if not member["diverged"]:
                result[member["fold"] // folds_per_test_set].append(member)
        return result


def ranked(trials: Mapping[Trial, Settings]) -> list[Candidate]:
    """Sorts the finished trials by validation accuracy. Ties keep the order of declaration."""
    by_settings: dict[tuple, dict[Trial, Any]] = defaultdict(dict)
    for trial, settings in trials.items():
        if trial.done:
            key = tuple(item for item in settings.items() if item[0] != "seed")
            by_settings[key][trial] = trial.folder.metrics()
    candidates = [Candidate(dict(key), metrics) for key, metrics in by_settings.items()]
    return sorted(candidates, key=lambda candidate: -_validation_score(candidate.members))


def winner(candidates: Sequence[Candidate]) -> dict[str, Any] | None:
    """Returns the best settings, and an unbiased test accuracy for choosing settings this way.

    Under cross-validation, one fold's validation people are another fold's test people. Each test
    set is therefore scored by the candidate that won on that fold's validation people alone.

    Args:
        candidates: The result of `ranked`.

    Returns:
        `settings`, `test_accuracy` and the number of `folds`. None if the trials have no validation
        scores or have different test sets.
    """
    configs = [trial.config.flat() for candidate in candidates for trial in candidate.metrics]
    same_test = all(config[key] == configs[0][key] for config in configs for key in _TEST_SET_KEYS)
    if not candidates or not same_test or validation_accuracy(candidates[0].members) is None:
        return None
    tables = [candidate.members_by_test_set() for candidate in candidates]
    winners = [
        max((table[test_set] for table in tables if test_set in table), key=_validation_score)
        for test_set in sorted({test_set for table in tables for test_set in table})
    ]
    accuracies = [np.mean([m["test"]["accuracy"] for m in members]) for members in winners]
    sizes = [members[0]["windows"]["test"] for members in winners]
    return {
        "settings": candidates[0].settings,
        "test_accuracy": float(np.average(accuracies, weights=sizes)),
        "folds": len(winners),
    }


def _validation_score(members: Sequence[MemberMetrics]) -> float:
    return validation_accuracy(members) or 0


def _rank_and_deploy(trials: Mapping[Trial, Settings]) -> dict[str, Any]:
    """Returns the content of `sweep.json`. With `train.deploy`, only the winner is deployed."""
    candidates, remarks = ranked(trials), []
    if chosen := winner(candidates):
        best = candidates[0].first_trial
        deploy = best.experiment and best.experiment.config.train.deploy
        if deploy and isinstance(best.experiment, ClassifierExperiment):
            remarks.append(f"Nothing is deployed, because the winner {NOT_SAVED}")
        elif deploy:
            train_and_evaluate(best.config, best.folder.path)
            candidates = ranked(trials)  # Deploying has added a note to the winner.
            remarks.append(f"{best.folder.path} holds the deployed model.")
    runs = [run for candidate in candidates for run in candidate.metrics.values()]
    return {
        "winner": chosen,
        "ranking": [candidate.summary() for candidate in candidates],
        "failed": [
            {"settings": settings, "cell": trial.name, "error": trial.error}
            for trial, settings in trials.items()
            if trial.error
        ],
        "notes": [*_labelled_notes(candidates), *remarks],
        "datasets": sorted({run["dataset"] for run in runs}),
    }


def _labelled_notes(candidates: Sequence[Candidate]) -> list[str]:
    """Lists the notes that all rows share, and then the others, each after its rows' settings."""
    holders = defaultdict(list)
    for candidate in candidates:
        for note in candidate.notes:
            holders[note].append(candidate)
    shared = [note for note, rows in holders.items() if len(rows) == len(candidates)]
    return shared + [
        f"{_name_rows(rows, candidates)}: {note}"
        for note, rows in holders.items()
        if note not in shared
    ]


def _name_rows(rows: Sequence[Candidate], candidates: Sequence[Candidate]) -> str:
    """Names rows by one setting that only they have, or failing that by all their settings."""
    for key, value in rows[0].settings.items():
        if [other for other in candidates if other.settings.get(key) == value] == rows:
            return settings_text({key: value})
    return listing((settings_text(row.settings) for row in rows), most=3)


@on_main
def _write_ranking(result: Mapping[str, Any], workdir: Path) -> None:
    _check_outputs(workdir)  # Again, since training may have taken hours.
    entries = [
        {**entry, "cells": " ".join(entry["cells"]), "notes": "; ".join(entry["notes"])}
        for entry in result["ranking"]
    ]
    entries += [{**entry, "cells": entry["cell"]} for entry in result["failed"]]
    keys = list(dict.fromkeys(key for entry in entries for key in entry["settings"]))
    rows = [[*map(entry["settings"].get, keys), *map(entry.get, _COLUMNS)] for entry in entries]
    write_json(workdir / "sweep.json", result)
    write_text(workdir / "sweep.csv", csv_text([*keys, *_COLUMNS], rows))
