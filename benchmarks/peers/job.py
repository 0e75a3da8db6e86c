"""Reads the job that a peer is given, and prints the peer's results.

A peer is the same model written with another library. It runs in an environment of its own, so it
imports nothing from jaxhar. It is started as `python -m benchmarks.peers.NAME JOB.npz ... MODE`,
where `benchmarks.jobs` has written the files, and prints its results as one line of JSON.
"""

import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class Job:
    """Preprocessed windows, the training settings, and jaxhar's initial weights and outputs."""

    def __init__(self, path: str = "") -> None:
        self.arrays = dict(np.load(path or sys.argv[1]))
        self.settings = json.loads(str(self.arrays["settings"]))
        self.mode = sys.argv[-1]
        self.epoch_ends: list[float] = []
        self.untimed_seconds = 0.0

    def examples(self, role: str) -> tuple[np.ndarray, ...]:
        """Returns a split's windows, their statistics if the model uses any, and the labels."""
        keys = (f"{role}/{name}" for name in ("x", "statistics", "y"))
        return tuple(self.arrays[key] for key in keys if key in self.arrays)

    def weights(self, *layer: str) -> dict[str, np.ndarray]:
        """Returns the arrays whose Flax path holds all of these names, by the path's last part."""
        paths = ((key.split("/"), value) for key, value in self.arrays.items())
        return {path[-1]: value for path, value in paths if set(layer) <= set(path[1:-1])}

    def check_outputs(self, outputs: np.ndarray) -> None:
        """Raises unless the peer's `outputs` for the `probe` windows equal jaxhar's."""
        tolerance = self.settings["tolerance"]
        np.testing.assert_allclose(outputs, self.arrays["expected"], tolerance, tolerance)

    @property
    def probe(self) -> np.ndarray:
        """The first few training windows, on which the outputs are compared."""
        return self.arrays["train/x"][: len(self.arrays["expected"])]

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Leaves out of the peer's time any work that a real user would not do."""
        began = time.perf_counter()
        yield
        self.untimed_seconds += time.perf_counter() - began

    def epoch_done(self) -> None:
        self.epoch_ends.append(time.perf_counter())

    @property
    def median_epoch_seconds(self) -> float:
        return float(np.median(np.diff(self.epoch_ends)))


def run_jobs(work: Callable[[Job], dict[str, Any]]) -> None:
    """Calls `work` on each job on the command line, and prints the results or errors."""
    results = []
    for path in sys.argv[1:-1]:
        began, job = time.perf_counter(), Job(path)
        try:
            result = work(job)
        except Exception:
            result = {"error": traceback.format_exc()}
        elapsed = time.perf_counter() - began
        results.append(result | {"elapsed": elapsed, "timed": elapsed - job.untimed_seconds})
    print_results(results=results)


def print_results(**results: Any) -> None:
    print(json.dumps(results))
