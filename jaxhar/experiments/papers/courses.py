"""Sets a paper's searches side by side: the optimizers' statistics and convergence."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxhar.experiments.papers.planning import Line
from jaxhar.experiments.searches.search import SearchResult
from jaxhar.report.figures import convergence_figure
from jaxhar.report.tables import Table

Sides = Mapping[str, Mapping[str, Sequence[SearchResult]]]  # By source, then by model; one a seed.

METHOD = (
    "The statistics are over seeds, of each search's best cost on validation: 1 / accuracy + FPR, "
    "which is 1 at best. All optimizers start from the same first candidates."
)
_STATISTICS: dict[str, Callable] = {"best": min, "worst": max, "mean": fmean, "median": median}


def by_side(
    courses: Mapping[Line, SearchResult], dataset: str, sources: Mapping[str, str]
) -> Sides:
    """`sources` names each protocol."""
    sides: dict[str, dict[str, list[SearchResult]]] = defaultdict(lambda: defaultdict(list))
    for line, course in courses.items():
        if line.dataset == dataset:
            sides[sources[line.protocol]][line.model].append(course)
    return sides


def statistics_rows(sides: Sides) -> Iterator[dict[str, Any]]:
    for source, models in sides.items():
        for model, courses in models.items():
            costs = [course.best.cost for course in courses]
            best = courses[costs.index(min(costs))].best
            yield {
                "source": source,
                "model": model,
                **{name: float(statistic(costs)) for name, statistic in _STATISTICS.items()},
                "std": float(np.std(costs, ddof=1)) if len(costs) > 1 else None,
                "distinct": float(np.mean([len({t.name for t in c.trials}) for c in courses])),
                "genes": ", ".join(f"{key}={value}" for key, value in best.genes.items()),
            }


def statistics_table(rows: Sequence[Mapping[str, Any]], title: str, notes: Sequence[str]) -> Table:
    numbers = [*_STATISTICS, "std"]
    body = [
        [
            row["source"],
            row["model"],
            *("" if row[name] is None else f"{row[name]:.4f}" for name in numbers),
            f"{row['distinct']:.1f}",
        ]
        for row in rows
    ]
    return Table(title, ["source", "", *numbers, "distinct candidates"], body, notes, 2)


def convergence(sides: Sides) -> Figure:
    def histories(courses: Sequence[SearchResult]) -> np.ndarray:
        costs = np.array([course.history for course in courses])
        return np.where(np.isfinite(costs), costs, np.nan)

    return convergence_figure(
        {side: {model: histories(c) for model, c in own.items()} for side, own in sides.items()}
    )
