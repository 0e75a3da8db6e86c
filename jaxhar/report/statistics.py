"""Confidence intervals, paired and rank tests, and the table that `compare` makes.

Runs are compared through their JSON files, so this module does not import JAX.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from jaxhar.core.errors import UserError, listing
from jaxhar.core.formats import StoredRun, read_json
from jaxhar.report.tables import Table

SIGNIFICANCE = 0.05

_MAX_SHOWN_SETTINGS = 4
_HIDDEN_SETTINGS = ("note", "seed", "train.seeds", "data.path", "model.name")
_INPUT_KEYS = ("data", "split_digest", "model_digest")  # In `run.json`.


def half_interval(values: Sequence[float]) -> float | None:
    """Returns half the width of the 95% t interval of the mean, or None for a single value."""
    if len(values) < 2:
        return None
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def paired_p_value(first: ArrayLike, second: ArrayLike) -> float | None:
    """Runs a two-sided paired t-test.

    Args:
        first: Scores, `[pairs]`.
        second: The scores that they are paired with, `[pairs]`.

    Returns:
        The p-value, which is 1 for identical scores. None where the test is undefined: with fewer
        than two pairs, or when all pairs differ by the same non-zero amount.
    """
    differences = np.subtract(first, second)
    if len(differences) < 2:
        return None
    if np.ptp(differences) < 1e-12:
        return None if differences.any() else 1.0
    return float(stats.ttest_rel(first, second).pvalue)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Applies Holm's correction for multiple tests. A None stays None and counts as no test."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    previous = 0.0
    for rank, (p, index) in enumerate(ranked):
        corrected[index] = previous = min(1.0, max(previous, (len(ranked) - rank) * p))
    return corrected


def format_p_value(p: float | None) -> str:
    if p is None:
        return "-"
    return f"{p:.3f}" if p >= 0.001 else f"{p:.0e}"


# Several models on several data sets, as in Demšar (2006) and Benavoli et al. (2016).


@dataclass(frozen=True)
class RankTests:
    """The result of `rank_tests`. Models are known by their columns in the scores.

    Attributes:
        mean_ranks: For each model. The best on a data set has rank 1, and ties share their ranks.
        friedman: The chi-squared statistic and its p-value. None for fewer than three models.
        pairs: The Wilcoxon signed-rank p-value of each pair `i < j`, with Holm's correction.
    """

    mean_ranks: Sequence[float]
    friedman: tuple[float, float] | None
    pairs: Mapping[tuple[int, int], float]

    @property
    def data_sets_needed(self) -> int:
        """The fewest with which a pair can differ. Winning all `n` gives `p = 2 / 2**n` at best."""
        return math.floor(math.log2(2 * max(1, len(self.pairs)) / SIGNIFICANCE)) + 1

    def differ(self, first: int, second: int) -> bool:
        """Whether the pair's test is significant, and the Friedman test before it too."""
        p = self.pairs.get((min(first, second), max(first, second)), 1)
        return max(p, self.friedman[1] if self.friedman else 0) < SIGNIFICANCE

    def indistinguishable(self) -> list[list[int]]:
        """Returns the longest runs of models, in order of rank, within which no pair differs."""
        order, groups = np.argsort(self.mean_ranks, kind="stable").tolist(), list[list[int]]()
        for start in range(len(order)):
            group = [order[start]]
            for model in order[start + 1 :]:
                if any(self.differ(model, other) for other in group):
                    break
                group.append(model)
            if len(group) > 1 and not (groups and group[-1] in groups[-1]):
                groups.append(group)
        return groups


def rank_tests(scores: np.ndarray) -> RankTests:
    """Ranks models on each data set, and tests whether they differ over the data sets.

    Args:
        scores: `[data sets, models]`, where higher is better.

    Returns:
        The ranks, and with two or more data sets the two-sided tests.
    """
    scores = scores.round(12)  # Rounding errors must not break a tie.
    count, models = scores.shape
    mean_ranks = stats.rankdata(-scores, axis=1).mean(axis=0).tolist() if scores.size else []
    if count < 2:
        return RankTests(mean_ranks, None, {})
    friedman = None
    if models > 2:
        all_tied = not np.ptp(scores, axis=1).any()
        statistic, p = (0, 1) if all_tied else stats.friedmanchisquare(*scores.T)
        friedman = float(statistic), float(p)
    pairs = list(combinations(range(models), 2))
    p_values = holm([_wilcoxon_p_value(scores[:, i] - scores[:, j]) for i, j in pairs])
    return RankTests(
        mean_ranks, friedman, {k: p or 0 for k, p in zip(pairs, p_values, strict=True)}
    )


def _wilcoxon_p_value(differences: np.ndarray) -> float:
    """Data sets on which the two models tie are left out, as Wilcoxon proposed."""
    nonzero = differences[differences != 0].round(12)
    return float(stats.wilcoxon(nonzero).pvalue) if len(nonzero) > 1 else 1.0


# The table of `compare`.


@dataclass(frozen=True)
class FinishedRun:
    """The JSON files of a finished run."""

    path: Path
    config: Mapping[str, Any]  # By dotted key.
    metrics: Mapping[str, Any]
    identity: Mapping[str, Any]  # The content of `run.json`.

    @property
    def test_set(self) -> tuple:
        """A key that two runs share if they were tested on the same people or the same windows."""
        data_digest = self.identity["data"]["digest"]
        if self.metrics["split_by"] == "person":
            return data_digest, self.metrics["subjects"]["test"]
        windowing = self.config["data.window"], self.config["data.stride"]
        return data_digest, windowing, self.identity["test_digest"]


RunGroup = list[FinishedRun]  # Runs that differ only in their seeds. They share a row of the table.


def read_runs(paths: Sequence[Path]) -> list[FinishedRun]:
    """Reads run folders. A sweep's folder gives all of its runs, the best on validation first."""
    folders = dict.fromkeys(folder for path in paths for folder in _run_folders(path))
    runs = map(StoredRun, folders)
    return [FinishedRun(run.path, run.settings(), run.metrics(), run.identity()) for run in runs]


def _run_folders(path: Path) -> list[Path]:
    folders = [path] if (path / "run.json").exists() else []
    if (path / "sweep.json").exists():
        remedy = "Delete it, and the sweep's command writes it again."
        ranking = read_json(path / "sweep.json", {"ranking": [{"cells": [str]}]}, remedy)["ranking"]
        folders += [path / "cells" / cell for entry in ranking for cell in entry["cells"]]
    if not folders:
        raise UserError(
            f"{path} holds no finished run. Give a folder that train, sweep or search has written."
        )
    return folders


def comparison(runs: Sequence[FinishedRun], over: str = "") -> Table:
    """Tabulates the runs' test scores, and tests each accuracy against that of the first run.

    Args:
        runs: The runs to compare. Those that differ only in their seeds are pooled into one row.
        over: What the t-tests pair: "people" or "seeds". By default it is people, if the first run
            was tested on at least two.

    Returns:
        The table. A run whose test set differs from the first run's gets a note and no test.
    """
    groups = _group_by_settings(runs)
    first, *others = groups
    over = over or ("people" if len(_accuracies(first, "people")) > 1 else "seeds")
    tests = [["", "", ""], *_test_columns(first, others, over)]
    rows = [
        [*_name_columns(group, groups), *_score_columns(group), *test]
        for group, test in zip(groups, tests, strict=True)
    ]
    header = ["run", "model", "seeds", "accuracy", "by person", "macro F1", "weights", "s/model"]
    notes = list(_notes(groups, over))
    return Table("", [*header, "difference", "p", "Holm p"], rows, notes, text_columns=2)


def _group_by_settings(runs: Sequence[FinishedRun]) -> list[RunGroup]:
    groups: list[RunGroup] = []
    for run in runs:
        if group := next((group for group in groups if _adds_seeds_to(group, run)), None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def _adds_seeds_to(group: RunGroup, run: FinishedRun) -> bool:
    """Whether `run` has the group's data, split, model and settings, but none of its seeds."""
    first, ignored = group[0], {"seed": 0, "train.seeds": 0}
    return (
        all(first.identity[key] == run.identity[key] for key in _INPUT_KEYS)
        and {**first.config, **ignored} == {**run.config, **ignored}
        and _scores_by_seed(group).keys().isdisjoint(_scores_by_seed([run]))
    )


def _scores_by_seed(group: RunGroup) -> dict[int, Any]:
    return {scores["seed"]: scores for run in group for scores in run.metrics["seeds"]}


def _accuracies(group: RunGroup, over: str) -> dict[Any, float]:
    """The test accuracy of each seed, or of each person averaged over seeds."""
    seeds = _scores_by_seed(group)
    if over == "seeds":
        return {seed: scores["test"]["accuracy"] for seed, scores in seeds.items()}
    tables = [scores["per_person"] for scores in seeds.values()]
    return {
        person: float(np.mean([table[person]["accuracy"] for table in tables if person in table]))
        for person in group[0].metrics["per_person"]
    }


def _paired_accuracies(first: RunGroup, other: RunGroup, over: str) -> np.ndarray:
    """Returns `[2, pairs]`, with no pairs unless both groups have the same test set."""
    baseline, candidate = _accuracies(first, over), _accuracies(other, over)
    comparable = first[0].test_set == other[0].test_set
    shared = [key for key in baseline if comparable and key in candidate]
    return np.array([[baseline[key] for key in shared], [candidate[key] for key in shared]])


def _test_columns(first: RunGroup, others: Sequence[RunGroup], over: str) -> Iterator[list[str]]:
    """Yields each other group's mean difference from the first, and its raw and corrected p."""
    pairs = [_paired_accuracies(first, other, over) for other in others]
    p_values = [paired_p_value(*pair) for pair in pairs]
    for (baseline, candidate), p, corrected in zip(pairs, p_values, holm(p_values), strict=True):
        difference = f"{100 * np.mean(candidate - baseline):+.2f}" if baseline.size else "-"
        yield [difference, format_p_value(p), format_p_value(corrected)]


def _name_columns(group: RunGroup, groups: Sequence[RunGroup]) -> list[str]:
    """The folder's name, and the model's name with the settings in which the rows differ."""
    run = group[0]
    differing = [
        f"{key}={value}"
        for key, value in run.config.items()
        if key not in _HIDDEN_SETTINGS
        and any(other[0].config.get(key, value) != value for other in groups)
    ]
    folder = run.path.resolve().name + (f" (+{len(group) - 1})" if len(group) > 1 else "")
    return [folder, f"{run.metrics['model']} {listing(differing, _MAX_SHOWN_SETTINGS)}".strip()]


def _score_columns(group: RunGroup) -> list[str]:
    seeds = _scores_by_seed(group).values()
    seconds = [member["seconds"] for run in group for member in run.metrics["members"]]
    return [
        str(len(seeds)),
        _mean_with_interval(list(_accuracies(group, "seeds").values())),
        _mean_with_interval(list(_accuracies(group, "people").values())),
        _mean_with_interval([scores["test"]["macro_f1"] for scores in seeds]),
        f"{group[0].metrics['parameters']:,}",
        f"{np.mean(seconds):.1f}",
    ]


def _mean_with_interval(values: Sequence[float]) -> str:
    if not values:
        return "-"
    half = half_interval(values)
    return f"{100 * np.mean(values):.2f}" + ("" if half is None else f" ± {100 * half:.2f}")


def _notes(groups: Sequence[RunGroup], over: str) -> Iterator[str]:
    yield (
        "Test scores are in percent. ± is the 95% interval over seeds or, in the column "
        "'by person', over test people."
    )
    if len(groups) > 1:
        yield f"Each difference and t-test is against the first run, paired over {over}."
    first, *others = (group[0] for group in groups)
    for run in others:
        if run.test_set != first.test_set:
            yield (
                f"{run.path} was not tested on the same people or data as {first.path} "
                f"({_describe_test_set(run)} against {_describe_test_set(first)}), so their "
                "scores are not comparable."
            )
    runs = [run for group in groups for run in group]
    for note in dict.fromkeys(note for run in runs for note in run.metrics["notes"]):
        names = [run.path.resolve().name for run in runs if note in run.metrics["notes"]]
        yield f"note ({'all' if len(names) == len(runs) else listing(names, 3)}): {note}"


def _describe_test_set(run: FinishedRun) -> str:
    metrics = run.metrics
    if metrics["split_by"] == "person":
        return f"{listing(metrics['subjects']['test'])} of {metrics['dataset']}"
    return f"a split by {metrics['split_by']} of {metrics['dataset']}"
