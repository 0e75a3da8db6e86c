"""Trains many configs, each into a run folder of its own, with one population for each shape."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax

from jaxhar.core.errors import UserError
from jaxhar.core.files import lock_folder
from jaxhar.engine.runtime import start_jax
from jaxhar.experiments.config import Config, make_config
from jaxhar.experiments.folder import RunFolder
from jaxhar.experiments.identity import what_is_learned
from jaxhar.experiments.library import Library
from jaxhar.experiments.members import Devices, OnEpoch, Outcome, train_deployed, train_runs
from jaxhar.experiments.results import write_results
from jaxhar.experiments.run import Run, make_run
from jaxhar.experiments.workers import borne, on_one_cpu, work_through
from jaxhar.models.registry import model_source, short_name
from jaxhar.report.progress import cell_progress

# Each open cell holds a lock file, and systems limit those.
_MOST_OPEN_CELLS = 128


@dataclass(eq=False)
class Cell:
    config: Config  # As it was asked for; the run's has no open keys.
    folder: RunFolder
    run: Run | None = None  # None if the cell failed before it had one.
    error: str = ""

    @property
    def done(self) -> bool:
        return not self.error and self.run is not None and self.run.finished

    def bearing_errors(self) -> AbstractContextManager[None]:
        return borne(partial(setattr, self, "error"))


def make_cells(configs: Sequence[Config], workdir: Path, library: Library) -> list[Cell]:
    """A cell for each config. Those that learn the same get one, which serves them all."""
    start_jax()
    names, alike = [cell_name(config, library) for config in configs], defaultdict(list)
    for name, config in zip(names, configs, strict=True):
        alike[name].append(config)
    cells = {name: _cell(own, workdir / "cells" / name, library) for name, own in alike.items()}
    return [cells[name] for name in names]


def cell_name(config: Config, library: Library) -> str:
    """Follows what is learned, so that a cell is found again as a grid grows or files move."""
    try:
        material = library.material(config)
        config, data = config.settled(material.chosen), material.examples.digest
    except UserError:
        data = config.data.path
    defaults = make_config({"model.name": config.model["name"]}).flat()
    own = {key: v for key, v in what_is_learned(config.flat()).items() if v != defaults[key]}
    name = short_name(config.model["name"])
    identity = json.dumps([name, data, own], sort_keys=True).encode()
    return (
        f"{name}-{hashlib.sha256(identity + model_source(config.model['name'])).hexdigest()[:10]}"
    )


def _cell(configs: Sequence[Config], path: Path, library: Library) -> Cell:
    cell, trains = Cell(configs[0], RunFolder(path)), [config.train for config in configs]
    with cell.bearing_errors():
        train = replace(
            trains[0],
            seeds=max(cell.folder.scored_seeds, *(own.seeds for own in trains)),
            checkpoint_every=math.gcd(*(own.checkpoint_every for own in trains)),
            keep_checkpoints=max(own.keep_checkpoints for own in trains),
        )
        cell.config = replace(cell.config, train=train)
        cell.run = make_run(cell.config, cell.folder, library.material(cell.config))
        cell.run.check()
    return cell


def populations(cells: Iterable[Cell]) -> list[list[Cell]]:
    """The cells that are left to train, by shape."""
    groups = defaultdict(list)
    for cell in dict.fromkeys(cells):
        if cell.run and not cell.error and not cell.done:
            groups[cell.run.shape].append(cell)
    return [
        group[first : first + _MOST_OPEN_CELLS]
        for group in groups.values()
        for first in range(0, len(group), _MOST_OPEN_CELLS)
    ]


def failures(cells: Iterable[Cell]) -> list[str]:
    return [f"{cell.folder.path.name}: {cell.error}" for cell in cells if cell.error]


def train_cells(groups: Sequence[list[Cell]], side_by_side: bool = True) -> None:
    """Leaves each cell done, or with its error.

    Each population spreads over the devices, unless many wait on a CPU.
    """

    def train(group: list[Cell], on_epoch: OnEpoch, devices: Devices) -> None:
        _train_group(group, on_epoch, devices)
        for cell in group:
            progress.cell(cell.folder.path.name, cell.error)

    apart = side_by_side and on_one_cpu() and len(groups) > jax.local_device_count()
    with cell_progress(sum(map(len, groups))) as progress:
        work_through(train, groups, progress.epoch, apart)


def _train_group(group: list[Cell], on_epoch: OnEpoch, devices: Devices) -> None:
    with ExitStack() as locks:
        runs = {}
        for cell in group:
            with cell.bearing_errors():
                assert cell.run
                locks.enter_context(lock_folder(cell.folder.path))
                cell.run.begin()
                runs[cell] = cell.run
        # If the population fails, each cell goes on alone, so that only the one at fault does.
        trained: dict[Cell, list[Outcome]] = {}
        with borne(lambda _: None):
            outcomes = train_runs(list(runs.values()), on_epoch, devices) if runs else []
            trained = dict(zip(runs, outcomes, strict=True))
        for cell, run in runs.items():
            with cell.bearing_errors():
                own = trained.get(cell) or train_runs([run], on_epoch, devices)[0]
                deployed = train_deployed(own, on_epoch) if run.folder.has_deployed else None
                write_results(own, deployed)
