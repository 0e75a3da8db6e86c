"""The ESN in reservoirpy, given jaxhar's matrices, with scikit-learn's cross-validated ridge."""

import importlib
import time
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.peers.job import Job, run_jobs

_MAX_STATE_VALUES = 2**28  # Limits the memory that a block of windows takes.


def reservoir(job: Job) -> Any:
    """Builds the reservoir. The mode is the back end and the form of `W`, as in `jax-dense`."""
    backend, form = job.mode.split("-")
    nodes = importlib.import_module(f"reservoirpy{'.jax' if backend == 'jax' else ''}.nodes")
    weights, recurrent = job.weights("weights"), job.arrays["recurrent"]
    if form == "sparse":
        import jax.experimental.sparse
        import scipy.sparse

        sparse = (
            jax.experimental.sparse.BCOO.fromdense if backend == "jax" else scipy.sparse.csr_array
        )
        recurrent = sparse(recurrent)
    return nodes.Reservoir(
        len(weights["input"]),
        W=recurrent,
        Win=weights["input"],
        bias=weights["bias"][:, 0],
        lr=float(weights["leak"]),
    )


def pooled_states(node: Any, x: np.ndarray) -> np.ndarray:
    """Returns the mean and standard deviation of each window's states over time."""
    parts = []
    for block in np.array_split(x, -(-x[..., 0].size * node.units // _MAX_STATE_VALUES)):
        if node.initialized:
            node.reset()
        states = node.run(block, workers=-1 if len(block) > 100 else 1)
        parts.append(np.hstack([states.mean(axis=1), states.std(axis=1)]))
    return np.concatenate(parts)


def fit_and_predict(job: Job) -> tuple[float, float]:
    """Returns the seconds taken and the test accuracy."""
    (x, y), (test_x, test_y) = job.examples("train"), job.examples("test")
    began, node = time.perf_counter(), reservoir(job)
    features, test_features = pooled_states(node, x), pooled_states(node, test_x)
    job.check_outputs(features[: len(job.probe)])
    readout = make_pipeline(StandardScaler(), RidgeClassifierCV(job.settings["model"]["penalties"]))
    accuracy = readout.fit(features, y).score(test_features, test_y)
    return time.perf_counter() - began, accuracy


def work(job: Job) -> dict[str, Any]:
    seconds, accuracy = fit_and_predict(job)
    if not job.mode.startswith("jax"):
        return {"steady": seconds, "accuracy": accuracy}
    with job.untimed():
        again, _ = fit_and_predict(job)  # Its programs are now compiled.
    on_cpu = importlib.import_module("jax").default_backend() == "cpu"
    return {"steady": min(seconds, again), "accuracy": accuracy, "on_cpu": on_cpu}


if __name__ == "__main__":
    run_jobs(work)
