"""Reads a published metric from one of our finished cells, once for each seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxhar.core.files import write_json
from jaxhar.core.formats import read_json
from jaxhar.experiments.evaluation import evaluate
from jaxhar.experiments.papers.declaration import Paper
from jaxhar.experiments.papers.planning import Entry
from jaxhar.experiments.trials import Trial

Member = Mapping[str, Any]  # An entry of the metrics' `members`.

_SCORES = {
    "accuracy": "accuracy",
    "precision": "macro_precision",
    "recall": "macro_recall",
    **{name: f"macro_{name}" for name in ("f1", "specificity", "npv", "fpr", "fnr", "fdr")},
    "mcc": "mcc",
    "auc": "auc",
}


def _curve(member: Member, name: str) -> list[float]:
    return list(member["stages"].values())[-1][name]


def _train_ms(member: Member, batch: int) -> float:
    """The median leaves out the first epoch's compilation."""
    seconds = _curve(member, "epoch_seconds")
    return 1000 * float(np.median(seconds[1:] or seconds)) * batch / member["windows"]["train"]


# From a member and the batch size.
_OF_MEMBERS: dict[str, Callable[[Member, int], float]] = {
    "train_ms": _train_ms,
    "test_ms": lambda m, batch: 1000 * m["test_seconds"] * batch / m["windows"]["test"],
    "train_accuracy": lambda m, _: 100 * _curve(m, "train_accuracy")[-1],
    **{
        f"validation_{name}": lambda m, _, key=key: 100 * m["validation"][key]
        for name, key in _SCORES.items()
    },
}
TIMES = ("train_ms", "test_ms")


@dataclass
class Reader:
    paper: Paper
    seeds: int
    known: dict[Trial, dict[str, Any]] = field(default_factory=dict)

    def metrics(self, cell: Trial) -> dict[str, Any]:
        if cell not in self.known:
            self.known[cell] = cell.folder.metrics()
        return self.known[cell]

    def wanted(self, cell: Trial, entries: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """The seeds or members that were asked for; a cell may hold more."""
        return [entry for entry in entries if entry["seed"] < cell.config.seed + self.seeds]

    def values(self, entry: Entry) -> list[float]:
        """In the published unit; none if the cell is not done."""
        cell, metric = entry.cell, entry.figure.metric
        if not cell.done:
            return []
        seeds = self.seed_scores(entry)
        if metric in _OF_MEMBERS:
            return [self._over_folds(cell, seed["seed"], metric) for seed in seeds]
        if entry.figure.setting.startswith("class="):
            name = entry.figure.setting.removeprefix("class=")
            scores = [seed["per_class"].get(self.paper.classes.get(name, name)) for seed in seeds]
            return [100 * own[metric] for own in scores if own]
        scale = 100 if metric in _SCORES else 1
        values = [seed["test"][_SCORES.get(metric, metric)] for seed in seeds]
        return [scale * value for value in values if value is not None]

    def seed_scores(self, entry: Entry) -> list[Mapping[str, Any]]:
        """The metrics' `seeds`, for the output and the checkpoint that the entry names."""
        seeds = self.wanted(entry.cell, self._seeds(entry))
        output = self.paper.outputs.get(entry.figure.model)
        return [{**seed, **seed["outputs"][output]} if output else seed for seed in seeds]

    def _over_folds(self, cell: Trial, seed: int, metric: str) -> float:
        members = [m for m in self.metrics(cell)["members"] if m["seed"] == seed and m["test"]]
        batch = cell.config.train.batch_size
        return float(np.mean([_OF_MEMBERS[metric](member, batch) for member in members]))

    def _seeds(self, entry: Entry) -> list[Mapping[str, Any]]:
        """A checkpoint's scores are kept beside the run's own, so that each is computed once."""
        seeds, folder = self.metrics(entry.cell)["seeds"], entry.cell.folder.path
        if entry.step is None:
            return seeds
        path = folder / f"scores_{len(seeds)}_seeds.json"
        if not path.exists():
            write_json(path, evaluate(folder, entry.cell.config.data.path, "all")["steps"])
        return read_json(path).get(str(entry.step), {}).get("seeds", [])
