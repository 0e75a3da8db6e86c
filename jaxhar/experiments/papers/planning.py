"""From a paper's figures to the searches and cells that give ours."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd
from pathlib import Path
from typing import NamedTuple

from jaxhar.core.errors import UserError, listing
from jaxhar.data.splits import SplitOptions
from jaxhar.experiments.config import Config
from jaxhar.experiments.config_file import SEARCH
from jaxhar.experiments.dataset import DataCache
from jaxhar.experiments.papers.declaration import Changes, Figure, Scores
from jaxhar.experiments.papers.request import Request
from jaxhar.experiments.searches.job import SearchJob, make_job
from jaxhar.experiments.searches.space import Genes
from jaxhar.experiments.trials import Trial, make_trials

PROTOCOLS = ("paper", "unseen")


class Line(NamedTuple):
    """A model on some data under one protocol. A searched model has a line for each seed."""

    dataset: str
    protocol: str
    model: str
    seed: int | None


@dataclass(frozen=True)
class Entry:
    """One figure of ours, or one seed's share of it where each seed has a search of its own."""

    figure: Figure
    dataset: str
    protocol: str
    cell: Trial
    step: int | None  # The epoch whose checkpoint is scored, in a table from one run's history.


@dataclass(frozen=True)
class Plan:
    request: Request
    library: DataCache
    places: Sequence[tuple[Figure, Line]]
    absent: Mapping[str, str]  # Why each data set that cannot be had is not run.

    def jobs(self) -> dict[Line, SearchJob]:
        lines = dict.fromkeys(line for _, line in self.places if line.seed is not None)
        return {line: _job(self.request, line) for line in lines if line.dataset not in self.absent}

    def entries(self, workdir: Path, genes: Callable[[Line], Genes] = lambda _: {}) -> list[Entry]:
        """`genes` gives what a line's search has chosen."""
        figures = {(figure.table, figure.setting, line): figure for figure, line in self.places}
        made = [_config(self.request, own, key[-1], genes(key[-1])) for key, own in figures.items()]
        cells = make_trials([config for config, _ in made], workdir, self.library)
        found = dict(zip(figures, zip(cells, (step for _, step in made), strict=True), strict=True))
        return [
            Entry(figure, line.dataset, line.protocol, *found[figure.table, figure.setting, line])
            for figure, line in self.places
        ]


def plan(request: Request) -> Plan:
    request.check()
    library, places = DataCache(), list(_places(request))
    if not places:
        raise UserError(
            f"Table {listing(request.tables)} has no such row on this data. Choose another "
            "--table, --model or --data."
        )
    needed = dict.fromkeys(line.dataset for _, line in places)
    return Plan(request, library, places, _absent(request, needed, library))


def _absent(request: Request, datasets: Iterable[str], library: DataCache) -> dict[str, str]:
    """A path that was given must be right."""
    absent = {}
    for dataset in datasets:
        data = request.common_config(dataset).data
        try:
            library.dataset(data)
        except UserError as error:
            if request.data:
                raise
            how = str(error).splitlines()[0]  # The rest speaks of train's flags.
            absent[dataset] = f"{how} (then give --data PATH --config.data.source={dataset})"
    return absent


def _places(request: Request) -> Iterator[tuple[Figure, Line]]:
    """Other data takes the places of the paper's first data set."""
    paper = request.paper
    needed = {getattr(paper.tables[number], "over", number) for number in request.tables}
    for figure in request.figures():
        for dataset in request.datasets:
            wanted = figure.table in needed and figure.dataset == request.stands_for(dataset)
            if wanted and figure.model in paper.models:  # Other authors' rows are only quoted.
                searched = f"{SEARCH}optimizer" in paper.models[figure.model]
                first = request.common_config(dataset).seed
                for protocol in PROTOCOLS:
                    for seed in range(first, first + request.seeds) if searched else [None]:
                        yield figure, Line(dataset, protocol, figure.model, seed)


def _changes(request: Request, line: Line) -> Changes:
    paper = request.paper
    own = {} if line.seed is None else {"seed": line.seed, "train.seeds": 1}
    changes = {**request.changes(line.dataset), **paper.models[line.model], **own}
    changes |= paper.protocols[line.protocol]
    split = request.config(line.dataset, changes).split
    return changes | ({"split.test_subjects": ""} if split.random_windows else {})


def _job(request: Request, line: Line) -> SearchJob:
    """The budget's epochs are for the other models, where a gene sets a candidate's."""
    changes, file = _changes(request, line), request.file(line.dataset)
    space = changes.get(f"{SEARCH}space", file.search[f"{SEARCH}space"])
    genes = {gene.key for gene in space}
    return make_job(file, {key: value for key, value in changes.items() if key not in genes})


def _config(
    request: Request, figure: Figure, line: Line, genes: Genes
) -> tuple[Config, int | None]:
    paper, (name, _, value) = request.paper, figure.setting.partition("=")
    changes = dict(_changes(request, line))
    changes |= {paper.settings[name]: value} if name in paper.settings else {}
    table, step = paper.tables[figure.table], None
    if isinstance(table, Scores) and table.history:
        step, longer = _history(request, figure, line.dataset)
        changes |= longer
    config = request.config(line.dataset, changes, genes)
    return replace(config, split=_plain(config.split)), step


def _plain(split: SplitOptions) -> SplitOptions:
    """With no validation, `paper` may be `official`."""
    validates = split.validation_fraction or split.validation_folds
    if split.protocol == "paper" and not split.random_windows and not validates:
        return replace(split, protocol="official")
    return split


def _history(request: Request, figure: Figure, dataset: str) -> tuple[int, Changes]:
    """The figure's epoch, scaled as the budget is, and settings for a run that keeps each."""
    epochs = request.common_config(dataset).train.epochs

    def scaled(own: Figure) -> int:
        published = int(own.setting.partition("=")[2])
        return -(-published * epochs // request.file(dataset).values["train.epochs"])

    steps = [scaled(own) for own in request.paper.figures() if own.table == figure.table]
    every = gcd(*steps)
    keeping = {"train.checkpoint_every": every, "train.keep_checkpoints": max(steps) // every}
    return scaled(figure), {"train.epochs": max(steps), **keeping}
