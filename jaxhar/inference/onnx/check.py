"""Runs an exported file in onnxruntime, and compares it with the model that it came from."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import onnxruntime

from jaxhar.engine.data import as_batch
from jaxhar.inference.model import Model
from jaxhar.inference.onnx.signature import OUTPUT, as_windows, example_inputs
from jaxhar.models.stages import Standardising, predict

WINDOWS = 16
BATCH_SIZES = (1, 5, WINDOWS)
# Rounding can carry a value over a threshold, so that a few windows differ more than the rest.
_MOST_FOR_ANY, _MOST_FOR_HALF = 0.02, 0.002
_TINY = 1e-30


class Difference(NamedTuple):
    largest: float  # In any probability.
    usual: float  # The median window's largest in a log-probability; relative, beyond -1.

    @property
    def acceptable(self) -> bool:
        return self.largest <= _MOST_FOR_ANY and self.usual <= _MOST_FOR_HALF  # Not if NaN.


def compare(path: Path, model: Model) -> Difference:
    """The worst over several batch sizes."""
    inputs = plausible_inputs(model)
    batch = as_batch(as_windows(model.task, inputs))
    with jax.default_matmul_precision("highest"):  # A GPU would multiply with fewer digits.
        expected = np.asarray(jax.jit(predict, static_argnums=0)(model.recipe, model.state, batch))
    session = open_session(str(path))
    found = [difference(run_in_batches(session, inputs, size), expected) for size in BATCH_SIZES]
    return Difference(*np.max(found, axis=0).tolist())


def difference(actual: np.ndarray, expected: np.ndarray) -> Difference:
    """Of probabilities `[windows, classes]`. Logarithms still differ where a model is certain."""
    ours, theirs = np.log(np.maximum([actual, expected], _TINY))
    relative = np.abs(ours - theirs) / np.maximum(-theirs, 1)
    return Difference(np.abs(actual - expected).max(), np.median(relative.max(axis=1)))


def open_session(source: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A few windows are not worth a pool of spinning threads.
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_in_batches(
    session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray], size: int
) -> np.ndarray:
    feeds = ({n: x[at : at + size] for n, x in inputs.items()} for at in range(0, WINDOWS, size))
    return np.concatenate([session.run([OUTPUT], feed)[0] for feed in feeds])


def plausible_inputs(model: Model) -> dict[str, np.ndarray]:
    """Seeded windows at the level and scale of the training data, and unequal lengths."""
    rng, inputs = np.random.default_rng(0), {}
    steps = 0
    for name, example in example_inputs(model.task).items():
        shape = WINDOWS, *example.shape
        if name not in model.task.inputs:  # The lengths of the stream before.
            values = rng.permutation(np.linspace(steps, -(-steps // 4), WINDOWS))
        elif example.dtype == np.uint8:
            values = np.clip(128 + 50 * _waves(rng, shape), 0, 255)
        else:
            steps, (mean, scale) = shape[1], _scaling(model, name)
            values = mean + scale * _waves(rng, shape)
        inputs[name] = values.astype(example.dtype)
    return inputs


def _waves(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """`[windows, time, ...]` of variance near 1: a level, a wave and noise for each channel."""
    each = shape[0], 1, *shape[2:]
    time = np.expand_dims(np.linspace(0, 1, shape[1]), tuple(range(1, len(shape) - 1)))
    wave = np.sin(2 * np.pi * (rng.uniform(0.5, 6, each) * time + rng.random(each)))
    return rng.normal(0, 0.6, each) + wave + rng.normal(0, 0.3, shape)


def _scaling(model: Model, stream: str) -> tuple[Any, Any]:
    """The mean and scale by which the model standardises the stream's channels, if it does."""
    channels = len(model.task.inputs[stream].channels)
    for stage in model.recipe:
        apply, state = stage.apply, model.state.get(stage.name, {})
        if isinstance(apply, Standardising) and (found := apply.moments(state, stream)):
            return found["mean"][:channels], found["scale"][:channels]
    return 0.0, 1.0
