"""Hands a config's windows and initial weights to the peers, and times commands."""

import json
import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from jaxhar.engine.feed import as_batch
from jaxhar.engine.members import Member
from jaxhar.engine.population import train_population
from jaxhar.experiments.config import Config
from jaxhar.experiments.dataset import PreparedData
from jaxhar.features.batch import Batch
from jaxhar.models.preprocessing import preprocessing
from jaxhar.models.stages import Stage

PROBE = 8  # Windows on which a peer must give jaxhar's outputs.
# With this in its environment, a command logs each program that it needs, and each cache hit.
LOG_COMPILING = {"JAX_LOG_COMPILES": "1"}
_NEEDED = re.compile(r"Finished XLA compilation of (.*) in ")
_CACHE_HIT = "Persistent compilation cache hit"
_LOGGED = re.compile(r"Finished (tracing|jaxpr|XLA)|Compiling .* with|Persistent compilation")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def raw_batch(material: PreparedData, rows: np.ndarray) -> Batch:
    return as_batch(material.examples.windows(rows), material.class_numbers(rows))


def preprocessed(
    material: PreparedData, rows: Mapping[str, np.ndarray], more: Sequence[Stage] = ()
) -> dict[str, Batch]:
    """Centred and scaled for the peers, who are not charged for it."""
    stages, batches = (*preprocessing(material.task), *more), {}
    member = Member(0, np.arange(len(rows["train"])), np.arange(0))
    state = train_population(stages, raw_batch(material, rows["train"]), [member])[0].state
    for role, own in rows.items():
        batch = raw_batch(material, own if len(own) else rows["train"][:1])
        for stage in stages:
            batch = batch.add(jax.jit(stage.apply)(state[stage.name], batch))
        batches[role] = head(batch, len(own))
    return batches


def head(batch: Batch, count: int = PROBE) -> Batch:
    return jax.tree.map(lambda leaf: leaf[:count], batch)


def write_job(
    path: Path, config: Config, batches: Mapping[str, Batch], variables: Any, **more: Any
) -> None:
    """`more` holds arrays, and `settings` beyond the config's."""
    train = config.train
    settings = {"model": config.model, "epochs": train.epochs}
    settings |= {"batch_size": train.batch_size, "rate": train.learning_rate}
    # Accelerators round the factors of a float32 product.
    settings |= {"members": train.seeds, "tolerance": 2e-3 if on_cpu() else 2e-2}
    arrays = flatten_dict(variables, sep="/") | more
    for role, batch in batches.items():
        streams = dict(batch.streams)
        if "statistics" in streams:
            arrays[f"{role}/statistics"] = streams.pop("statistics")
        arrays[f"{role}/x"] = next(iter(streams.values()))
        arrays[f"{role}/y"] = np.asarray(batch.labels, np.int64)
    np.savez(path, **arrays | {"settings": json.dumps(settings | more.get("settings", {}))})


@dataclass(frozen=True)
class Timing:
    seconds: float  # The whole command.
    epoch: float  # The median time from one epoch's line to the next, for one member.
    output: str
    compiled: tuple[str, ...] = ()  # The programs that it compiled, under `LOG_COMPILING`.


def timed(command: Sequence[object], **environment: str) -> Timing:
    words, began = [str(word) for word in command], time.perf_counter()
    pipe, ends, errors = subprocess.PIPE, [], []
    with subprocess.Popen(
        words, stdout=pipe, stderr=pipe, text=True, env=os.environ | environment
    ) as run:
        assert run.stderr
        assert run.stdout
        for line in run.stderr:
            errors.append(line)
            if line.startswith("epoch "):
                ends.append((int(line.split()[1].partition("/")[0]), time.perf_counter()))
        output = run.stdout.read()
    if run.returncode:
        told = [line for line in errors if not _LOGGED.search(line)]
        raise RuntimeError(f"{' '.join(words)} failed:\n{''.join(told[-30:])}")
    epochs, times = np.diff(np.reshape(ends, (-1, 2)), axis=0).T
    pace = float(np.median(times / epochs)) if len(times) else np.nan
    return Timing(time.perf_counter() - began, pace, output, _compiled(errors))


def _compiled(lines: Sequence[str]) -> tuple[str, ...]:
    """A hit is logged before its program is finished. Other threads' lines may come between."""
    names, hits = [], 0
    for line in lines:
        hits += _CACHE_HIT in line
        if found := _NEEDED.search(line):
            names += [] if hits else [found[1]]
            hits = max(hits - 1, 0)
    return tuple(names)


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
