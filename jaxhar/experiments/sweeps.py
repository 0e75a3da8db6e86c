"""A sweep: a config's cells, trained and then ranked on validation."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxhar.core.cli import Shard, lock_trials
from jaxhar.core.errors import UserError
from jaxhar.core.files import write_json, write_text
from jaxhar.data.splits import SplitOptions
from jaxhar.experiments.cells import Cell, failures, make_cells, populations, train_cells
from jaxhar.experiments.config import grid
from jaxhar.experiments.config_file import read_config_file
from jaxhar.experiments.library import Library
from jaxhar.experiments.ranking import Changes, ranked, winner
from jaxhar.experiments.training import train_and_evaluate
from jaxhar.report.tables import csv_text

MOST_CELLS = 10_000


def sweep_cells(
    spec: str, overrides: Changes, axes: Mapping[str, Sequence[Any]], workdir: Path
) -> dict[Cell, Changes]:
    """The config's `sweep` times the grid of `axes`: each cell, with the values that make it."""
    file = read_config_file(spec)
    listed = file.sweep or ([{}] if axes else [])
    if not listed or not all(isinstance(changes, Mapping) for changes in listed):
        raise UserError(
            f"{spec} declares no cells. Set config.sweep to grid({{KEY: [VALUE, ...]}}) or to a "
            "list of {KEY: VALUE}, or add --grid KEY=VALUE,VALUE."
        )
    if (count := len(listed) * math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise UserError(f"The sweep has {count:,} cells; the limit is {MOST_CELLS:,}. Split it.")
    each = [{**changes, **point} for changes in listed for point in grid(axes)]
    if fixed := sorted({key for changes in each for key in changes} & set(overrides)):
        raise UserError(f"{fixed[0]} is swept, so --config.{fixed[0]} cannot also set it.")
    # Ranking needs validation people, even where the config's own run does without them.
    share = file.values.get("split.validation_fraction") or SplitOptions.validation_fraction
    common = {"split.validation_fraction": share, **overrides}
    cells = make_cells([file.config({**common, **changes}) for changes in each], workdir, Library())
    flats = [cell.config.flat() for cell in cells]
    return {
        cell: {key: flat[key] for key in changes}
        for cell, flat, changes in zip(cells, flats, each, strict=True)
    }


def run_sweep(cells: Mapping[Cell, Changes], workdir: Path) -> dict[str, Any]:
    """Trains what is left, writes `sweep.json` and `sweep.csv`, and returns what they hold."""
    groups = populations(cells)
    _refuse_common_error(cells)
    with lock_trials(workdir):
        train_cells(groups)
        result = _conclude(cells) | {"trained": sum(map(len, groups))}
        write_json(workdir / "sweep.json", result)
        write_text(workdir / "sweep.csv", _csv(result))
    return result


def sweep_share(cells: Collection[Cell], workdir: Path, shard: Shard) -> tuple[int, list[str]]:
    """Trains one shard's cells. Returns how many were left to train, and what has failed."""
    _refuse_common_error(cells)
    groups = populations(own := shard.share(cells))
    with lock_trials(workdir, shard):
        train_cells(groups)
    return sum(map(len, groups)), failures(own)


def _conclude(cells: Mapping[Cell, Changes]) -> dict[str, Any]:
    """Ranks the finished cells, and deploys the winner if that is asked for."""
    metrics = {cell: cell.folder.metrics() for cell in cells if cell.done}
    candidates, remarks = ranked(cells, metrics), []
    chosen = winner(candidates)
    best = next(iter(candidates[0].metrics)) if chosen else None
    if best and best.run and best.run.config.train.deploy:  # No other cell needs that member.
        metrics[best] = train_and_evaluate(best.config, best.folder.path)
        remarks.append(f"{best.folder.path} holds the deployed model")
    notes = dict.fromkeys(note for own in metrics.values() for note in own["notes"])
    return {
        "winner": chosen,
        "ranking": [candidate.summary() for candidate in candidates],
        "failed": [
            {"settings": changes, "cell": cell.folder.path.name, "error": cell.error}
            for cell, changes in cells.items()
            if cell.error
        ],
        "notes": [*notes, *remarks],
        "datasets": sorted({own["dataset"] for own in metrics.values()}),
    }


def _refuse_common_error(cells: Iterable[Cell]) -> None:
    if len(errors := {cell.error for cell in cells}) == 1 and (error := errors.pop()):
        raise UserError(error)


def _csv(result: Mapping[str, Any]) -> str:
    entries = [{**entry, "cells": " ".join(entry["cells"])} for entry in result["ranking"]]
    entries += [{**entry, "cells": entry["cell"]} for entry in result["failed"]]
    keys = list(dict.fromkeys(key for entry in entries for key in entry["settings"]))
    facts = [
        "validation_accuracy",
        "test_accuracy",
        "members",
        "diverged",
        "seconds",
        "cells",
        "error",
    ]
    notes = "; ".join(result["notes"])
    rows = [[*map(e["settings"].get, keys), *map(e.get, facts), notes] for e in entries]
    return csv_text([*keys, *facts, "notes"], rows)
