"""Finished runs side by side. It reads their JSON files and needs no JAX."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.core.formats import StoredRun, read_json
from jaxhar.report.significance import half_interval, holm, p_text, paired_p_value
from jaxhar.report.tables import Table

_MOST_SHOWN_SETTINGS = 4
_INPUT = ("data", "split_digest", "model_digest")
_UNSHOWN = ("note", "seed", "train.seeds", "data.path", "model.name")


@dataclass(frozen=True)
class Finished:
    path: Path
    config: Mapping[str, Any]  # By dotted key.
    metrics: Mapping[str, Any]
    identity: Mapping[str, Any]

    @property
    def digest(self) -> str:
        return self.identity["data"]["digest"]

    @property
    def tested(self) -> tuple:
        """Equal for two runs that were scored on the same people, or else the same windows."""
        if self.metrics["split_by"] == "person":
            return self.digest, self.metrics["subjects"]["test"]
        cut = self.config["data.window"], self.config["data.stride"]
        return self.digest, cut, self.identity["test_digest"]


Entry = list[Finished]  # Runs that differ only in their seeds.


def read_runs(paths: Sequence[Path]) -> list[Finished]:
    folders = dict.fromkeys(folder for path in paths for folder in _run_folders(path))
    runs = map(StoredRun, folders)
    return [Finished(run.path, run.settings(), run.metrics(), run.identity()) for run in runs]


def _run_folders(path: Path) -> list[Path]:
    """A sweep's folder stands for its cells, best on validation first."""
    folders = [path] if (path / "run.json").exists() else []
    if (path / "sweep.json").exists():
        remedy = "The sweep's command writes it again."
        ranking = read_json(path / "sweep.json", {"ranking": [{"cells": [str]}]}, remedy)["ranking"]
        folders += [path / "cells" / cell for entry in ranking for cell in entry["cells"]]
    if not folders:
        raise UserError(f"{path} holds no finished run. Give folders that train or sweep wrote.")
    return folders


def comparison(runs: Sequence[Finished], over: str = "") -> Table:
    """Tests each entry's accuracy against the first's, paired over `people` or `seeds`."""
    entries = _entries(runs)
    over = over or ("people" if len(_accuracies(entries[0], "people")) > 1 else "seeds")
    first, *others = entries
    pairs = [_pairs(first, other, over) for other in others]
    p_values = [paired_p_value(*own) for own in pairs]
    tests = [
        [
            f"{100 * np.mean(own[1] - own[0]):+.2f}" if own.size else "-",
            p_text(p),
            p_text(corrected),
        ]
        for own, p, corrected in zip(pairs, p_values, holm(p_values), strict=True)
    ]
    rows = [
        [*_describe(entry, entries), *_scores(entry), *test]
        for entry, test in zip(entries, [[""] * 3, *tests], strict=True)
    ]
    header = ["run", "model", "seeds", "accuracy", "by person", "macro F1", "weights", "s/model"]
    notes = list(_notes(entries, over))
    return Table("", [*header, "difference", "p", "Holm p"], rows, notes, text_columns=2)


def _entries(runs: Sequence[Finished]) -> list[Entry]:
    entries: list[Entry] = []
    for run in runs:
        alike = (
            e
            for e in entries
            if _same_but_seeds(e[0], run) and not _seeds(e).keys() & _seeds([run]).keys()
        )
        if entry := next(alike, None):
            entry.append(run)
        else:
            entries.append([run])
    return entries


def _same_but_seeds(one: Finished, other: Finished) -> bool:
    seeds = {"seed": 0, "train.seeds": 0}
    same_input = all(one.identity[key] == other.identity[key] for key in _INPUT)
    return same_input and {**one.config, **seeds} == {**other.config, **seeds}


def _seeds(entry: Entry) -> dict[int, Any]:
    return {seed["seed"]: seed for run in entry for seed in run.metrics["seeds"]}


def _accuracies(entry: Entry, over: str) -> dict[Any, float]:
    """By seed, or by person and averaged over seeds."""
    seeds = _seeds(entry)
    if over == "seeds":
        return {number: seed["test"]["accuracy"] for number, seed in seeds.items()}
    tables = [seed["per_person"] for seed in seeds.values()]
    return {
        person: float(np.mean([own[person]["accuracy"] for own in tables if person in own]))
        for person in entry[0].metrics["per_person"]
    }


def _pairs(first: Entry, other: Entry, over: str) -> np.ndarray:
    """`[2, pairs]`; none unless both met the same test set."""
    ours, theirs = _accuracies(first, over), _accuracies(other, over)
    shared = [key for key in ours if key in theirs and first[0].tested == other[0].tested]
    return np.array([[ours[key] for key in shared], [theirs[key] for key in shared]])


def _describe(entry: Entry, entries: Sequence[Entry]) -> list[str]:
    """The folder, and the model with the settings in which the entries differ."""
    config = entry[0].config
    differing = [
        f"{key}={value}"
        for key, value in config.items()
        if key not in _UNSHOWN and any(e[0].config.get(key, value) != value for e in entries)
    ]
    name = entry[0].path.resolve().name + (f" (+{len(entry) - 1})" if len(entry) > 1 else "")
    return [name, f"{entry[0].metrics['model']} {listing(differing, _MOST_SHOWN_SETTINGS)}".strip()]


def _scores(entry: Entry) -> list[str]:
    seeds = _seeds(entry).values()
    seconds = [member["seconds"] for run in entry for member in run.metrics["members"]]
    return [
        str(len(seeds)),
        _interval(list(_accuracies(entry, "seeds").values())),
        _interval(list(_accuracies(entry, "people").values())),
        _interval([seed["test"]["macro_f1"] for seed in seeds]),
        f"{entry[0].metrics['parameters']:,}",
        f"{np.mean(seconds):.1f}",
    ]


def _interval(values: Sequence[float]) -> str:
    if not values:
        return "-"
    half = half_interval(values)
    return f"{100 * np.mean(values):.2f}" + ("" if half is None else f" ± {100 * half:.2f}")


def _notes(entries: Sequence[Entry], over: str) -> Iterator[str]:
    yield "Test scores in percent, with 95% intervals over seeds or, by person, over people."
    if len(entries) > 1:
        yield f"The difference and t-test are against the first run, paired over {over}."
    first = entries[0][0]
    for run, *_ in entries[1:]:
        if run.tested != first.tested:
            yield (
                f"{run.path} did not meet the same test people or data as {first.path} "
                f"({_tested(run)} against {_tested(first)}), so their scores are not comparable."
            )
    runs = [run for entry in entries for run in entry]
    for note in dict.fromkeys(note for run in runs for note in run.metrics["notes"]):
        holders = [run.path.resolve().name for run in runs if note in run.metrics["notes"]]
        yield f"note ({'all' if len(holders) == len(runs) else listing(holders, 3)}): {note}"


def _tested(run: Finished) -> str:
    metrics = run.metrics
    by_person = metrics["split_by"] == "person"
    who = listing(metrics["subjects"]["test"]) if by_person else f"a draw by {metrics['split_by']}"
    return f"{who} of {metrics['dataset']}"
