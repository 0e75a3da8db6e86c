"""What every table and figure says about itself: command, data, budget and device."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxhar.experiments.config_file import SEARCH
from jaxhar.experiments.papers.planning import Line
from jaxhar.experiments.papers.readings import Reader
from jaxhar.experiments.papers.request import Request
from jaxhar.experiments.papers.sheets import Reading, by_source
from jaxhar.experiments.searches.job import SearchJob
from jaxhar.experiments.searches.space import Search, extremes

_NO_BUDGET = {"data.source", "seed", "split.seed", "split.test_subjects"}


@dataclass(frozen=True)
class Statements:
    request: Request
    reader: Reader
    absent: Mapping[str, str]
    jobs: Mapping[Line, SearchJob]
    CAPTIONED = ("command", "data", "budget", "device")

    def of(self, readings: Sequence[Reading]) -> dict[str, str]:
        """By topic, for a table made of these readings."""
        metrics = [self.reader.metrics(r.entry.cell) for r in readings if r.values]
        data = [", ".join([own["dataset"], *own["data"]["notes"]]) for own in metrics]
        missing = {r.entry.dataset for r in readings} & set(self.absent)
        return {
            "command": self._command(),
            "data": _each([*data, *(f"{n} is not run. {self.absent[n]}" for n in sorted(missing))]),
            "budget": self._budget(readings),
            "device": _each([own["device"] for own in metrics]) or "none",
            "splits": _each(list(self._splits(readings))),
            "remarks": _each(list(self._remarks(readings))),
        }

    def lines(self, statement: Mapping[str, str]) -> list[str]:
        return [f"{topic.capitalize()}: {text}" for topic, text in statement.items() if text]

    def data_name(self, readings: Sequence[Reading]) -> str:
        return readings[0].entry.dataset or Path(self.request.data).name

    def _command(self) -> str:
        """Paths are cut to their names, so that a table can be shared."""
        request = self.request
        words = ["--paper", request.paper.name, "--budget", request.budget]
        words += ["--seeds", str(request.seeds)]
        words += ["--data", Path(request.data).name] if request.data else []
        if set(request.tables) != set(request.paper.tables):
            words += ["--table", *map(str, request.tables)]
        words += ["--model", *request.models] if request.models else []
        words += [f"--gene={gene}" for gene in request.genes]
        words += [f"--config.{key}={value}" for key, value in request.overrides.items()]
        return f"python -m jaxhar.reproduce {shlex.join(words)}"

    def _budget(self, readings: Sequence[Reading]) -> str:
        request, dataset = self.request, readings[0].entry.dataset
        config = request.common_config(dataset)
        jobs = [job for line, job in self.jobs.items() if line.dataset == dataset][:1]
        short = any(map(_is_short, jobs))
        changed = request.genes or set(request.overrides) - _NO_BUDGET
        if request.budget == "quick":
            name = "quick (reduced)" + ", changed by the command" * bool(changed)
        elif short or "reduced budget" in config.note:
            name = "reduced by the command"
        else:
            name = "changed by the command" if changed else "the paper's"
        facts = [
            f"{config.train.epochs} epochs at a learning rate of {config.train.learning_rate:g}",
            f"{config.split.train_fraction:.0%} of the training windows",
            f"mean ± standard deviation of {request.seeds} seeds"
            if request.seeds > 1
            else "1 seed",
        ]
        if size := config.model.get("image_size"):
            facts.insert(1, f"images of {size} pixels, a stride of {config.data.stride}")
        return "; ".join([f"{name}: {', '.join(facts)}", *map(_search, jobs)])

    def _splits(self, readings: Sequence[Reading]) -> Iterator[str]:
        sources = by_source([reading for reading in readings if reading.values])
        for line, own in sources.items():
            for reading in own:
                people = ", ".join(self.reader.metrics(reading.entry.cell)["subjects"]["test"])
                unit = reading.split_by
                yield f"{line}: " + (
                    f"tested on {people}" if unit == "person" else f"split by {unit}"
                )
        paper, unseen = ({reading.entry.cell for reading in own} for own in sources.values())
        if paper & unseen:
            yield "the paper's test people are unseen, so the two are the same runs"

    def _remarks(self, readings: Sequence[Reading]) -> Iterator[str]:
        for reading in readings:
            entry = reading.entry
            place = " ".join(filter(None, [entry.figure.model, entry.figure.setting]))
            if reading.status == "failed":
                yield f"{place} failed: {entry.cell.error}"
            for note in self.reader.metrics(entry.cell)["notes"] if reading.values else ():
                if "diverged" in note:
                    yield f"{place}: {note}"
                elif "left out" in note or "count as errors" in note:
                    yield f"at window {entry.cell.config.data.window}, {note}"


def _is_short(job: SearchJob) -> bool:
    declared = Search(**{key.removeprefix(SEARCH): v for key, v in job.file.search.items()})
    return job.search.evaluations < declared.evaluations


def _search(job: SearchJob) -> str:
    search = job.search
    genes = ", ".join(f"{g.key} {' to '.join(map(str, extremes(g)))}" for g in search.space)
    return f"a search a seed, of {search.population} x {search.iterations} evaluations over {genes}"


def _each(texts: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(texts))
