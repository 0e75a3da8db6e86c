"""Compares the default recipe with aeon's MiniRocket, on six tasks with the same test people.

It needs uci_har, utd_mhad, hugadb and ui_prmd.zip under `$JAXHAR_DATA`. jaxhar's time to fit
includes compiling, and aeon's does not. Run it on an otherwise idle machine.

With `--minirocket` it checks our MiniRocket instead, which should come within a point of aeon's and
be at least as fast. Both then get the same arrays in memory, and neither's time includes compiling.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import (
    Result,
    device,
    in_new_process,
    markdown_table,
    read_metrics,
    run_peer,
    time_jaxhar,
)
from jaxhar.core.cli import run
from jaxhar.data.splits import inner_folds
from jaxhar.data.windows import InputSpec, Windows
from jaxhar.engine.data import as_batch
from jaxhar.engine.members import Member
from jaxhar.engine.population import train_population
from jaxhar.engine.prediction import predict_windows
from jaxhar.engine.runtime import start_jax
from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.dataset import DataCache, PreparedData
from jaxhar.models.registry import build_recipe
from jaxhar.models.stages import Training
from jaxhar.models.task import Task

_CLIP_STEPS = 64
_HIP = [f"hip_center_{axis}" for axis in "xyz"]


def _windows(length: int, people: str) -> dict[str, str]:
    windowing = {"data.window": length, "data.stride": length // 2, "data.class_windows": 0}
    return {key: str(value) for key, value in windowing.items()} | {"split.test_subjects": people}


TASKS = {
    "uci_har": {"data.source": "uci_har"},
    "utd_inertial": {"data.source": "utd_mhad", "data.streams": "inertial"},
    "utd_skeleton": {"data.source": "utd_mhad", "data.streams": "skeleton"},
    "utd_both": {"data.source": "utd_mhad", "data.streams": "skeleton,inertial"},
    "ui_prmd": {"data.path": str(Path(os.getenv("JAXHAR_DATA", ""), "ui_prmd.zip"))}
    | _windows(60, "s03,s06,s09"),
    "hugadb": {"data.source": "hugadb"} | _windows(128, "3,6,9,12,15,18"),
}


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--python", default=sys.executable, help="the Python that has aeon")
    flags.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    flags.add_argument("--minirocket", action="store_true", help="compare our MiniRocket instead")
    flags.add_argument("--seed", default="0")
    return flags


def main(argv: Sequence[str]) -> None:
    flags, rows, ratios = parser().parse_args(argv), [], []
    for name in flags.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            pair = _run_both(TASKS[name] | {"seed": flags.seed}, flags, Path(scratch))
        ratios.append((1 - pair[0]["accuracy"]) / (1 - pair[1]["accuracy"]))
        scores = [f"{100 * result['accuracy']:.1f}" for result in pair]
        times = [f"{result[step]:.2f} s" for step in ("fit", "predict") for result in pair]
        rows.append([name, *scores, f"{ratios[-1]:.2f}", *times])
        print(*rows[-1], file=sys.stderr)
    header = "task", "accuracy", "aeon's", "error ratio", "fit", "aeon's", "predict"
    table = markdown_table([*header, "aeon's"], rows)
    print(device().name, table, f"mean error ratio {np.mean(ratios):.2f}", sep="\n\n")


def _run_both(overrides: dict[str, str], flags: argparse.Namespace, scratch: Path) -> list[Result]:
    """Returns jaxhar's and MiniRocket's "accuracy", and their seconds to "fit" and "predict"."""
    in_new_process(_write_job, overrides, scratch / "job.npz")
    if flags.minirocket:
        ours = in_new_process(_our_minirocket, scratch / "job.npz", int(flags.seed))
    else:
        time_jaxhar("train", "custom", overrides, scratch / "run", scratch / "cache")
        (member,) = read_metrics(scratch / "run")["members"]
        ours = member["test"] | {"fit": member["seconds"], "predict": member["test_seconds"]}
    theirs, _ = run_peer(flags.python, "minirocket", scratch / "job.npz", flags.seed)
    return [ours, theirs]


def _our_minirocket(path: Path, seed: int) -> Result:
    """Fits and predicts twice, and reports the second time."""
    start_jax()
    job = dict(np.load(path))
    (_, steps, channels), folds = job["train"].shape, job["folds"]
    spec = InputSpec(tuple(map(str, range(channels))), (), None, steps, padded=False)
    task = Task({"x": spec}, tuple(map(str, range(job["labels"].max() + 1))))
    recipe = build_recipe({"name": "minirocket"}, task, Training())
    train, test = (Windows({"x": job[role]}, {}) for role in ("train", "test"))
    member = Member(seed, np.arange(len(folds)), np.arange(0), folds)
    for _ in range(2):
        began = time.perf_counter()
        (trained,) = train_population(recipe, as_batch(train, job["labels"]), [member])
        fitted = time.perf_counter()
        predicted = predict_windows(recipe, trained.state, test).argmax(axis=1)
        times = {"fit": fitted - began, "predict": time.perf_counter() - fitted}
    return {"accuracy": float(np.mean(predicted == job["truth"])), **times}


def _write_job(overrides: dict[str, str], path: Path) -> None:
    config = load_config("custom", overrides)
    data = DataCache().prepared(config)
    split = data.splits[0]
    rows = {"train": split.non_test, "test": split.test}
    arrays = {role: _as_array(data, data.examples.windows(i)) for role, i in rows.items()}
    arrays |= {"folds": inner_folds(data.examples.index, split.non_test, config.split)}
    arrays |= {"labels": data.class_numbers(split.non_test)}
    np.savez(path, **arrays | {"truth": data.class_numbers(split.test)})  # type: ignore[arg-type]


def _as_array(data: PreparedData, windows: Windows) -> np.ndarray:
    """Joins all streams into the one array `[n, time, channels]` that MiniRocket takes.

    Clips are resampled to one length, and a skeleton is centred on its hip in the first frame.
    """
    parts = []
    for name, x in windows.streams.items():
        if name in windows.lengths:
            x = np.stack([_resampled(c[:n]) for c, n in zip(x, windows.lengths[name], strict=True)])
        if set(_HIP) <= set(channels := data.task.inputs[name].channels):
            x = x - np.tile(x[:, :1, [channels.index(axis) for axis in _HIP]], len(channels) // 3)
        parts.append(x)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def _resampled(clip: np.ndarray) -> np.ndarray:
    positions = np.linspace(0, len(clip) - 1, _CLIP_STEPS)
    return np.stack(
        [np.interp(positions, np.arange(len(clip)), channel) for channel in clip.T], axis=1
    )


if __name__ == "__main__":
    run(main)
