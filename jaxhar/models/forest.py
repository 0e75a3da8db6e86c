"""A random forest on hand-made features, the usual classical baseline.

It is a scikit-learn classifier and not a recipe of stages, so it is scored but not saved. Any other
scikit-learn classifier can read the same features.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.windows import Windows
from jaxhar.features.batch import Batch, Streams
from jaxhar.features.preprocess import stretch_clips
from jaxhar.features.spectral import band_powers
from jaxhar.features.statistics import channel_correlations, temporal_statistics
from jaxhar.models.preprocessing import centring
from jaxhar.models.stages import Recipe, apply_recipe
from jaxhar.models.task import Task

FEATURE_SETS = ("standard", "minimal")
_BLOCK_VALUES = 2**20  # The most input values whose features are computed at once.


@dataclass(frozen=True)
class Settings:
    """The model's config keys.

    Attributes:
        trees: The number of trees.
        max_depth: The most splits between a tree's root and a leaf.
        min_leaf: The fewest training windows in a leaf.
        features: "standard" or "minimal". See `window_features`.
    """

    trees: int = 100
    max_depth: int = 100
    min_leaf: int = 1
    features: str = "standard"

    def __post_init__(self) -> None:
        if self.features not in FEATURE_SETS:
            known = listing(FEATURE_SETS)
            raise UserError(f"model.features is {self.features!r}. Choose from {known}.")


def classifier(settings: Settings, seed: int) -> Any:
    """Returns an unfitted `RandomForestClassifier`, for the result of `window_features`."""
    from sklearn.ensemble import RandomForestClassifier  # It takes a second to import.

    return RandomForestClassifier(
        settings.trees,
        max_depth=settings.max_depth,
        min_samples_leaf=settings.min_leaf,
        random_state=seed,
        n_jobs=-1,
    )


def window_features(task: Task, windows: Windows, kind: str = "standard") -> np.ndarray:
    """Summarises each window by statistics of its channels. Nothing is fitted to the data.

    Skeletons are first centred, and clips are stretched to one length. A window of a single step
    is already a row of features, and is returned as it is.

    Args:
        task: The input streams.
        windows: Raw windows of those streams.
        kind: "minimal" gives each channel's mean, standard deviation, median, minimum, maximum,
            largest magnitude and root mean square. "standard" adds the quartiles and their
            distance, skewness, the mean absolute change, the rate of crossing the mean, log band
            powers, and the correlations of each channel with the next eight.

    Returns:
        Float32 `[windows, features]`.
    """
    stages, count = centring(task), len(windows)
    values = sum(spec.length * len(spec.channels) for spec in task.inputs.values())
    size, blocks = max(1, min(count, _BLOCK_VALUES // values)), []
    for start in range(0, count, size):
        # The last block repeats its last window, so that all blocks share one compiled program.
        block = windows.take(np.minimum(np.arange(start, start + size), count - 1))
        signals = _signals(stages, dict(block.streams), dict(block.lengths))
        blocks.append(np.hstack([_stream_features(signals[name], kind) for name in task.inputs]))
    return np.concatenate(blocks, dtype=np.float32)[:count]


@functools.partial(jax.jit, static_argnums=0)
def _signals(stages: Recipe, streams: Streams, lengths: Streams) -> Streams:
    ones = jnp.ones(len(next(iter(streams.values()))), int)
    batch = Batch(streams, lengths, labels=ones, weights=ones, ids=ones)
    centred = apply_recipe(stages, {}, batch).streams
    return centred | {name: stretch_clips(centred[name], lengths[name]) for name in lengths}


def _stream_features(signal: jax.Array, kind: str) -> np.ndarray:
    if signal.shape[1] == 1:
        return np.asarray(signal)[:, 0]
    x = np.sort(np.asarray(signal).swapaxes(1, 2).copy())  # NumPy sorts much faster than XLA.
    low, lower, median, upper, high = np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=-1)
    mean, deviation = x.mean(axis=-1), x.std(axis=-1)
    shared = [median, np.maximum(-low, high), np.hypot(mean, deviation)]
    if kind == "minimal":
        return np.hstack([mean, deviation, low, high, *shared])
    return np.hstack([_dynamics(signal), *shared, lower, upper, upper - lower])


@jax.jit
def _dynamics(x: jax.Array) -> jax.Array:
    """Band powers are of the standardised window, so that they do not depend on the units."""
    valid = jnp.ones((*x.shape[:2], 1), bool)
    shifted = x - x[:, :1]  # This makes a constant channel exactly zero.
    powers = band_powers(jax.nn.standardize(shifted, axis=1, epsilon=1e-12))
    return jnp.hstack([temporal_statistics(x, valid), channel_correlations(x, valid), powers])
