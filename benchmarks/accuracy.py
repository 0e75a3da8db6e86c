"""The default recipe beside MiniRocket on six tasks, with the same windows and test people.

It needs uci_har, utd_mhad, hugadb and ui_prmd.zip under `$JAXHAR_DATA`. Our fit includes compiling;
MiniRocket's does not. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.jobs import markdown, timed
from benchmarks.networks import time_command
from jaxhar.core.cli import run
from jaxhar.data.windows import Windows
from jaxhar.engine.cores import device_name
from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.dataset import DataCache, PreparedData

_CLIP_STEPS = 64
_HIP = [f"hip_center_{axis}" for axis in "xyz"]


def _windows(length: int, people: str) -> dict[str, str]:
    cut = {"data.window": length, "data.stride": length // 2, "data.class_windows": 0}
    return {key: str(value) for key, value in cut.items()} | {"split.test_subjects": people}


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
    flags.add_argument("--seed", default="0")
    return flags


def main(argv: Sequence[str]) -> None:
    flags, rows, ratios = parser().parse_args(argv), [], []
    for name in flags.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            pair = _pair(TASKS[name] | {"seed": flags.seed}, flags, Path(scratch))
        ratios.append((1 - pair[0]["accuracy"]) / (1 - pair[1]["accuracy"]))
        scores = [f"{100 * own['accuracy']:.1f}" for own in pair]
        times = [f"{own[step]:.1f} s" for step in ("fit", "predict") for own in pair]
        rows.append([name, *scores, f"{ratios[-1]:.2f}", *times])
        print(*rows[-1], file=sys.stderr)
    header = "task", "accuracy", "MiniRocket", "error ratio", "fit", "MiniRocket", "predict"
    table = markdown([*header, "MiniRocket"], rows)
    print(device_name(), table, f"mean error ratio {np.mean(ratios):.2f}", sep="\n\n")


def _pair(changes: dict[str, str], flags: argparse.Namespace, scratch: Path) -> tuple[dict, dict]:
    _write_job(DataCache().material(load_config("custom", changes)), scratch / "job.npz")
    time_command("train", "custom", changes, scratch / "run", scratch / "cache")
    (member,) = json.loads((scratch / "run" / "metrics.json").read_bytes())["members"]
    ours = member["test"] | {"fit": member["seconds"], "predict": member["test_seconds"]}
    peer = flags.python, "-m", "benchmarks.peers.minirocket", scratch / "job.npz", flags.seed
    return ours, json.loads(timed(peer).output.splitlines()[-1])


def _write_job(material: PreparedData, path: Path) -> None:
    split = material.splits[0]
    rows = {"train": split.non_test, "test": split.test}
    arrays = {role: _array(material, material.examples.windows(own)) for role, own in rows.items()}
    arrays |= {"labels": material.class_numbers(split.non_test)}
    np.savez(path, **arrays | {"truth": material.class_numbers(split.test)})  # type: ignore[arg-type]


def _array(material: PreparedData, windows: Windows) -> np.ndarray:
    """Clips are stretched, a skeleton is measured from its first hip centre, and streams join."""
    parts = []
    for name, x in windows.streams.items():
        if name in windows.lengths:
            x = np.stack([_stretched(c[:n]) for c, n in zip(x, windows.lengths[name], strict=True)])
        if set(_HIP) <= set(channels := material.task.inputs[name].channels):
            x = x - np.tile(x[:, :1, [channels.index(axis) for axis in _HIP]], len(channels) // 3)
        parts.append(x)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def _stretched(clip: np.ndarray) -> np.ndarray:
    places = np.linspace(0, len(clip) - 1, _CLIP_STEPS)
    return np.stack([np.interp(places, np.arange(len(clip)), own) for own in clip.T], axis=1)


if __name__ == "__main__":
    run(main)
