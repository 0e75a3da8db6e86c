"""Scores candidates, each once: a folder keeps every score under a digest of what was trained."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from jaxhar.core.errors import DamageError, UserError, say
from jaxhar.core.files import write_json
from jaxhar.core.formats import read_json
from jaxhar.experiments.cells import cell_name
from jaxhar.experiments.config import Config
from jaxhar.experiments.library import Library
from jaxhar.experiments.material import Material
from jaxhar.experiments.members import Devices, OnEpoch
from jaxhar.experiments.run import Run
from jaxhar.experiments.searches.buckets import WIDEST, bucketed_run, cheapest_step
from jaxhar.experiments.searches.costs import Score, cost, score_runs
from jaxhar.experiments.searches.job import Job
from jaxhar.experiments.searches.space import Genes
from jaxhar.experiments.workers import borne, on_one_cpu, work_through
from jaxhar.models.registry import width_settings

_COSTED = {"cost": float, "accuracy": float, "fpr": float, "seconds": float, "error": str}
_FAILED = _COSTED | dict.fromkeys(("cost", "accuracy", "fpr"))


@dataclass(frozen=True)
class Trial:
    genes: Genes
    score: Score
    name: str  # The same for the same point.

    @property
    def cost(self) -> float:
        return math.inf if self.score.cost is None else self.score.cost


@dataclass
class Trials:
    job: Job
    folder: Path
    library: Library
    on_epoch: OnEpoch
    trained: int = 0
    refused: dict[str, Score] = field(default_factory=dict)  # Not kept: the cause may pass.

    def score(self, generation: Sequence[Genes]) -> list[Trial]:
        configs = [self.job.trial(genes) for genes in generation]
        names = [trial_name(config, self.library) for config in configs]
        distinct = dict(zip(names, configs, strict=True))
        self._train({name: config for name, config in distinct.items() if not self._known(name)})
        return [
            Trial(genes, self.refused.get(name) or _read_score(self._path(name)), name)
            for genes, name in zip(generation, names, strict=True)
        ]

    def _known(self, name: str) -> bool:
        if self._path(name).exists():
            try:
                _read_score(self._path(name))
                return True
            except DamageError as error:
                say(str(error))
        return name in self.refused

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _train(self, configs: dict[str, Config]) -> None:
        groups: dict[Hashable, dict[str, Run]] = defaultdict(dict)
        for name, config in configs.items():
            with self._bearing_errors([name]):
                run = self._run(config)
                groups[run.shape if self._together else name][name] = run
        longest_first = sorted(groups.values(), key=lambda own: -sum(map(_effort, own.values())))
        work_through(self._train_group, longest_first, self.on_epoch, apart=not self._together)
        self.trained += len(configs.keys() - self.refused)

    def _train_group(self, runs: dict[str, Run], on_epoch: OnEpoch, devices: Devices) -> None:
        names = sorted(runs, key=lambda name: _effort(runs[name]))  # A chunk pays for its longest.
        room = self.job.search.population if self._together else 1
        with self._bearing_errors(names):
            scores = score_runs([runs[name] for name in names], on_epoch, devices, room)
            for name, score in zip(names, scores, strict=True):
                write_json(self._path(name), asdict(score))

    def _bearing_errors(self, names: Iterable[str]) -> AbstractContextManager[None]:
        """Settings that the model or the data refuses fail these candidates, not the search."""
        return borne(lambda text: self.refused.update(dict.fromkeys(names, Score(error=text))))

    def _run(self, config: Config) -> Run:
        material = self.library.material(config)
        if _tested(material) != self._tested:
            raise UserError("These data settings would lose a class or draw another test set.")
        return bucketed_run(config, material, self.job.search, self._step)

    @cached_property
    def _tested(self) -> Hashable:
        return _tested(self.library.material(self.job.typical(self.library)))

    @property
    def _together(self) -> bool:
        """A CPU's cores each take one candidate at a time. Other devices take a generation."""
        return not on_one_cpu() or self.job.base.train.chunk > 1

    @cached_property
    def _step(self) -> int:
        return WIDEST if self._together else cheapest_step(self.job, self.library)


def trial_name(config: Config, library: Library) -> str:
    """A cell may grow by seeds, but a cost is the mean over just so many."""
    return f"{cell_name(config, library)}-{config.train.seeds}"


def _read_score(path: Path) -> Score:
    remedy = "That candidate trains again."
    content = read_json(path, (_COSTED, _FAILED), remedy)
    score = Score(**{name: content[name] for name in _COSTED})
    expected = None if score.accuracy is None else cost(content["accuracy"], content["fpr"])
    if score.cost != expected or bool(score.error) != (expected is None):
        raise DamageError(f"{path} is damaged (its cost does not follow from the rest). {remedy}")
    return score


def _tested(material: Material) -> Hashable:
    """On what classes and on whom, in terms that do not depend on how windows are cut."""
    index, split = material.examples.index, material.splits[0]
    groups = {"person": index.subject, "recording": index.name, "label run": index.run}
    held_out = frozenset(groups[split.unit][split.test]) if split.unit in groups else material
    return material.task.classes, held_out


def _effort(run: Run) -> float:
    """Enough to tell a long candidate from a short one."""
    epochs = sum(value for key, value in run.hyper.items() if key.endswith(".epochs"))
    model = run.config.model
    return (1 + epochs) * (1 + sum(model[name] for name in width_settings(model["name"]))) ** 2
