"""Cross-validates the candidates of an ESN search one by one, in reservoirpy and scikit-learn."""

import importlib
import time

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale

from benchmarks.peers.job import Job, print_results


def accuracy(job: Job, genes: dict) -> float:
    """Scores one candidate. The mode is the back end and the number of workers, as in `jax-1`."""
    (backend, workers), (x, y) = job.mode.split("-"), job.examples("train")
    nodes = importlib.import_module(f"reservoirpy{'.jax' if backend == 'jax' else ''}.nodes")
    model = job.settings["model"] | {key.removeprefix("model."): genes[key] for key in genes}
    rng, units, channels = np.random.default_rng(0), model["units"], x.shape[-1]
    matrix = np.zeros((units, units), np.float32)
    sources = rng.integers(units, size=(model["fan_in"], units))
    matrix[np.arange(units), sources] = rng.normal(size=sources.shape)
    node = nodes.Reservoir(
        units,
        W=matrix * model["spectral_radius"] / np.abs(np.linalg.eigvals(matrix)).max(),
        Win=rng.uniform(-1, 1, (units, channels)) * model["input_scale"] * (3 / channels) ** 0.5,
        bias=rng.uniform(-1, 1, units) * model["bias_scale"],
        lr=model["leak"],
    )
    states, lengths = np.asarray(node.run(x, workers=int(workers))), job.arrays["train/lengths"]
    weights = ((np.arange(x.shape[1]) < lengths[:, None]) / lengths[:, None]).astype(states.dtype)
    mean, squares = ((weights[:, None] @ values)[:, 0] for values in (states, states * states))
    features = scale(np.hstack([mean, np.sqrt(np.maximum(squares - mean * mean, 0))]).astype(float))
    ridge, folds = RidgeClassifier(model["penalties"]), PredefinedSplit(job.arrays["folds"])
    return float(np.mean(cross_val_predict(ridge, features, y, cv=folds) == y))


def main() -> None:
    job, began = Job(), time.perf_counter()
    accuracies = [accuracy(job, genes) for genes in job.settings["genes"]]
    print_results(accuracies=accuracies, seconds=time.perf_counter() - began)


if __name__ == "__main__":
    main()
