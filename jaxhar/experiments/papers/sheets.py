"""Sets our figures beside the published ones, as tables of text and as rows of numbers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxhar.experiments.papers.declaration import Figure, Scores
from jaxhar.experiments.papers.planning import PROTOCOLS, Entry
from jaxhar.experiments.papers.request import Request
from jaxhar.report.statistics import format_p_value, holm, paired_p_value
from jaxhar.report.tables import Table

_AS_THE_PAPER = "ours, paper's protocol"


@dataclass(frozen=True)
class Reading:
    entries: Sequence[Entry]  # One, or one a seed.
    values: Sequence[float]  # One a seed.
    status: str  # Why there are none.
    split_by: str

    @property
    def entry(self) -> Entry:
        return self.entries[0]

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.values)) if self.values else None

    @property
    def deviation(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None

    def text(self) -> str:
        digits = 4 if self.entry.figure.metric == "loss" else 2
        spread = "" if self.deviation is None else f" ± {self.deviation:.{digits}f}"
        return self.status or f"{self.mean:.{digits}f}{spread}"


def by_source(readings: Sequence[Reading]) -> dict[str, list[Reading]]:
    """By protocol, under a name that says "people" only where the data named them."""
    paper, unseen = ([r for r in readings if r.entry.protocol == own] for own in PROTOCOLS)
    units = {f"{reading.split_by}s" for reading in unseen if reading.values} or {"persons"}
    held_out = " or ".join(sorted(units)).replace("persons", "people")
    return {_AS_THE_PAPER: paper, f"ours, unseen {held_out}": unseen}


@dataclass(frozen=True)
class Sheet:
    """One table on one data set. Its lines are the published figures, then our two protocols."""

    request: Request
    number: int
    dataset: str  # The paper's name for it, or "" for other data.
    readings: Sequence[Reading]

    @property
    def declared(self) -> Scores:
        table = self.request.paper.tables[self.number]
        assert isinstance(table, Scores)
        return table

    @property
    def stem(self) -> str:
        return f"{self.declared.kind.lower()}_{self.number}"

    @property
    def suffix(self) -> str:
        return self.dataset or "other_data"

    def published(self) -> dict[str, list[Figure]]:
        """By the name of their line."""
        lines = defaultdict(list)
        for figure in self.request.figures():
            ours = not self.dataset or figure.dataset in ("", self.dataset)
            if figure.table == self.number and figure.value and ours:
                which = f" ({figure.dataset})" if figure.dataset else ""
                other = "" if self.dataset else f", on other data{which}"
                lines[f"published{other}"].append(figure)
        return lines

    def place(self, figure: Figure) -> tuple[str, str]:
        """A figure's row and column."""
        if self.declared.columns == "setting":
            return figure.model, figure.setting.replace("=", " ").replace("_", " ")
        if figure.setting.startswith("class="):
            return figure.setting.removeprefix("class="), metric_name(figure.metric)
        row = ", ".join(filter(None, [figure.model, figure.setting.replace("=", " ")]))
        return row, metric_name(figure.metric)


def metric_name(metric: str) -> str:
    """Short words are abbreviations."""
    words = metric.split("_")
    return " ".join(word.upper() if len(word) < 4 and word != "ms" else word for word in words)


def scores_table(sheet: Sheet, title: str, notes: Sequence[str]) -> Table:
    texts = {
        line: {sheet.place(figure): figure.value for figure in figures}
        for line, figures in sheet.published().items()
    }
    for line, readings in by_source(sheet.readings).items():
        texts[line] = {sheet.place(reading.entry.figure): reading.text() for reading in readings}
    places = [*texts[_AS_THE_PAPER], *(place for own in texts.values() for place in own)]
    rows, columns = (list(dict.fromkeys(own)) for own in zip(*places, strict=True))
    body = []
    for row in rows:
        lines = [[line, *(own.get((row, c), "") for c in columns)] for line, own in texts.items()]
        filled = [line for line in lines if any(line[1:])]
        body += [["" if number else row, *line] for number, line in enumerate(filled)]
    return Table(title, ["", "source", *columns], body, [*_history_note(sheet), *notes], 2)


def _history_note(sheet: Sheet) -> Iterator[str]:
    if steps := [
        str(r.entry.step) for r in by_source(sheet.readings)[_AS_THE_PAPER] if r.entry.step
    ]:
        yield f"Ours come from one run's checkpoints, after epochs {', '.join(steps)}."


def scores_rows(sheet: Sheet) -> Iterator[dict[str, Any]]:
    for line, figures in sheet.published().items():
        yield from (_row(figure, line, value=float(figure.value)) for figure in figures)
    for line, readings in by_source(sheet.readings).items():
        for own in readings:
            numbers = {"value": own.mean, "std": own.deviation, "seeds": len(own.values)}
            names = dict.fromkeys(entry.cell.folder.path.name for entry in own.entries)
            cell = "" if own.status == "not run" else " ".join(names)
            yield _row(own.entry.figure, line, **numbers, status=own.status, cell=cell)


def _row(figure: Figure, source: str, **more: Any) -> dict[str, Any]:
    place = {"model": figure.model, "setting": figure.setting, "metric": figure.metric}
    return {**place, "source": source, **more}


def significance(
    request: Request, number: int, readings: Sequence[Reading]
) -> list[dict[str, Any]]:
    """A row for each published test, and for ours under each protocol."""
    figures = [figure for figure in request.figures() if figure.table == number]
    source = "published" if all(request.datasets) else "published, on other data"
    rows = [_row(figure, source, value=float(figure.value)) for figure in figures]
    for line, own in by_source(readings).items():
        pairs = [_pairs(own, *figure.model.split(" vs. ")) for figure in figures]
        p_values = [paired_p_value(*pair) for pair in pairs]
        for figure, pair, p, corrected in zip(
            figures, pairs, p_values, holm(p_values), strict=True
        ):
            gain = float(np.mean(pair[0] - pair[1])) if pair.size else None
            numbers = {"value": p, "holm": corrected, "difference": gain, "pairs": pair.shape[1]}
            rows.append(_row(figure, line, **numbers, status="" if pair.size else "not run"))
    return rows


def _pairs(readings: Iterable[Reading], first: str, second: str) -> np.ndarray:
    """`[2, cells]`: the two models' means, wherever both have one."""
    means: dict[tuple, dict[str, Any]] = defaultdict(dict)
    for reading in readings:
        if reading.values:
            entry = reading.entry
            means[entry.dataset, entry.figure.setting][entry.figure.model] = reading.mean
    both = [own for own in means.values() if first in own and second in own]
    return np.array([[own[model] for own in both] for model in (first, second)])


def tests_table(rows: Sequence[Mapping[str, Any]], title: str, notes: Sequence[str]) -> Table:
    def line(row: Mapping[str, Any]) -> list[str]:
        if "pairs" not in row:
            return [row["model"], row["source"], format_p_value(row["value"]), "", "", ""]
        if row["status"]:
            return ["", row["source"], row["status"], "", "", ""]
        numbers = (
            format_p_value(row["value"]),
            format_p_value(row["holm"]),
            f"{row['difference']:+.2f}",
        )
        return ["", row["source"], *numbers, str(row["pairs"])]

    models = dict.fromkeys(row["model"] for row in rows)
    body = [line(row) for model in models for row in rows if row["model"] == model]
    return Table(title, ["", "source", "p", "Holm p", "mean difference", "pairs"], body, notes, 2)
