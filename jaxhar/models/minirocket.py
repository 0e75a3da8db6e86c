"""MiniRocket (Dempster, Schmidt and Webb, 2021): fixed convolutions under a ridge classifier.

There are 84 kernels of nine taps, in which three taps are 2 and the others -1. At each dilation,
each kernel reads the sum of a few random channels. A feature is the fraction of its responses that
exceed a threshold, which is a quantile of its responses to one random training window.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.features.batch import Batch, Streams
from jaxhar.features.preprocess import stretch_clips
from jaxhar.models.network import require_steps, row_as_sequence
from jaxhar.models.preprocessing import preprocessing
from jaxhar.models.stages import Hyper, Map, Recipe, Solve, State, Training
from jaxhar.models.task import Task
from jaxhar.numerics import backend

_TAPS = 9
_KERNELS = np.array(
    [np.isin(range(_TAPS), high) * 3 - 1 for high in itertools.combinations(range(_TAPS), 3)],
    np.float32,
)
_MAX_DILATIONS = 32
_MAX_MIXED_CHANNELS = 9  # In one kernel.
_SAMPLE_SIZE = 256  # Training windows from which the thresholds are taken.
# A response that repeats exactly, as at rest, must not fall on either side of its threshold by
# rounding alone.
_THRESHOLD_MARGIN = 1e-4
_GROUP_SIZE = 8  # Thresholds that are compared with one set of responses.
_PARTS = 16
_FEATURES = "pooled"
_MIN_PENALTY = 1e-4


@dataclass(frozen=True)
class Settings:
    """The model's config keys.

    Attributes:
        features: The number of features, which the streams share. Each stream's part is rounded
            down to a multiple of 84, and is at least 84.
        penalties: Ridge penalties to choose from. Features are standardised and then scaled to unit
            mean squared norm, so 0.1 equals the paper's largest penalty, 1,000.
    """

    features: int = 10_000
    penalties: tuple[float, ...] = (0.001, 0.01, 0.1)

    def __post_init__(self) -> None:
        if min(self.penalties) < _MIN_PENALTY:
            raise UserError(
                f"model.penalties must be {_MIN_PENALTY} or more for this model, but includes "
                f"{min(self.penalties)}. Raise that value or leave it out."
            )


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    """Builds the model's stages: scaling, the features of each stream, and the ridge classifier."""
    streams = tuple(task.inputs)
    per_kernel = max(1, settings.features // (len(_KERNELS) * len(streams)))
    features = _Features(streams, per_kernel)
    blocks = _OneBlock(per_kernel * len(_KERNELS) * len(streams))
    return (
        *preprocessing(task),
        *(row_as_sequence(task) if len(streams) == 1 else ()),
        Map("features", features, _Draw(features), sample=_SAMPLE_SIZE, cached=False),
        Solve("readout", _FEATURES, len(task.classes), settings.penalties, blocks=blocks),
    )


@dataclass(frozen=True)
class _Features:
    streams: tuple[str, ...]
    per_kernel: int

    def __call__(self, state: State, batch: Batch) -> Streams:
        parts = [transform(state[name], _unpadded(batch, name)) for name in self.streams]
        return {_FEATURES: jnp.concatenate(parts, axis=-1)}


@dataclass(frozen=True)
class _Draw:
    features: _Features

    def __call__(self, key: jax.Array, sample: Batch, hyper: Hyper) -> State:
        count = self.features.per_kernel
        return {
            name: draw(jax.random.fold_in(key, number), _unpadded(sample, name), count)
            for number, name in enumerate(self.features.streams)
        }


@dataclass(frozen=True)
class _OneBlock:
    """Makes the readout standardise the features."""

    size: int

    def __call__(self) -> list[tuple[int, float]]:
        return [(self.size, 1.0)]


def _unpadded(batch: Batch, stream: str) -> jax.Array:
    x = jnp.asarray(batch.streams[stream])
    require_steps(x.shape[1], _TAPS)
    return stretch_clips(x, batch.lengths[stream]) if stream in batch.lengths else x


@functools.cache
def dilations(steps: int, per_kernel: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the dilations, which grow geometrically, and a kernel's thresholds at each."""
    count = min(per_kernel, _MAX_DILATIONS)
    widest = math.log2((steps - 1) / (_TAPS - 1))
    sizes, repeats = np.unique((2 ** np.linspace(0, widest, count)).astype(int), return_counts=True)
    thresholds = repeats * per_kernel // count
    thresholds[: per_kernel - thresholds.sum()] += 1
    return sizes, thresholds


def draw(key: jax.Array, sample: jax.Array, per_kernel: int) -> State:
    """Draws each kernel's channels, and takes its thresholds from training windows.

    Args:
        key: A random key.
        sample: Training windows `[examples, time, channels]`.
        per_kernel: The number of thresholds of each kernel, over all dilations.

    Returns:
        `channels [dilations, 84, channels]`, which is 1 for those that a kernel sums, and
        `thresholds [per_kernel, 84]`, in the order of the dilations.
    """
    examples, steps, channels = sample.shape
    sizes, counts = dilations(steps, per_kernel)
    uniform = jax.random.uniform(key, (len(sizes), len(_KERNELS), 2 + channels))
    exponent, example, order = uniform[..., :1], uniform[..., 1], uniform[..., 2:]
    mixed = jnp.floor((min(channels, _MAX_MIXED_CHANNELS) + 1) ** exponent)
    chosen = (order.argsort(axis=-1) < mixed).astype(sample.dtype)
    signals = (sample[(example * examples).astype(int)] * chosen[:, :, None]).sum(axis=-1)

    def sorted_responses(dilation: tuple) -> jax.Array:
        signal, size = dilation
        return jnp.sort(_responses(_pad_time(signal[..., None]), steps, size)[..., 0])

    responses = backend.map_items(sorted_responses, (signals, sizes))  # [dilations, 84, time]
    # Multiples of the golden ratio spread any run of consecutive quantiles evenly.
    numbers = np.split(
        1 + np.arange(counts.sum() * len(_KERNELS)), counts.cumsum()[:-1] * len(_KERNELS)
    )
    quantiles = np.vstack([n.reshape(len(_KERNELS), -1).T for n in numbers]) * (1 + 5**0.5) / 2 % 1
    fraction, below = np.modf(quantiles * (steps - 1))
    rows = np.repeat(np.arange(len(sizes)), counts)[:, None], np.arange(len(_KERNELS))
    lower, upper = (responses[*rows, below.astype(int) + step] for step in (0, 1))
    thresholds = lower + fraction.astype(np.float32) * (upper - lower) + _THRESHOLD_MARGIN
    return {"channels": chosen, "thresholds": thresholds}


def transform(state: State, x: jax.Array) -> jax.Array:
    """Computes the features `[batch, per_kernel * 84]` of windows `[batch, time, channels]`.

    Every second kernel counts only the responses that do not reach beyond the window's ends.
    """
    examples, steps, channels = x.shape
    sizes, counts = dilations(steps, len(state["thresholds"]))
    # Each dilation's thresholds are cut into groups of one size, so that one loop serves them all.
    groups = -(-counts // _GROUP_SIZE)
    numbers = np.repeat(np.arange(len(sizes)), groups)
    firsts = (groups.cumsum() - groups) * _GROUP_SIZE
    places = np.concatenate([first + np.arange(n) for first, n in zip(firsts, counts, strict=True)])
    rows = np.zeros(len(numbers) * _GROUP_SIZE, int)
    rows[places] = np.arange(len(places))
    padded = _pad_time(x).transpose(2, 1, 0).reshape(channels, -1)

    def fractions(group: tuple) -> jax.Array:
        chosen, thresholds, dilation, number = group
        # A GPU's default precision would move responses across their thresholds.
        signals = jnp.dot(chosen, padded, precision="highest").reshape(len(_KERNELS), -1, examples)
        margin = (number + np.arange(len(_KERNELS)))[:, None] % 2 * (_TAPS // 2 * dilation)
        counted = (np.arange(steps) >= margin) & (np.arange(steps) < steps - margin)
        responses = jnp.where(counted[..., None], _responses(signals, steps, dilation), -jnp.inf)
        return _count_above(responses, thresholds) / (steps - 2 * margin).astype(x.dtype)

    thresholds = jnp.asarray(state["thresholds"])[rows.reshape(-1, _GROUP_SIZE)]
    inputs = jnp.asarray(state["channels"])[numbers], thresholds, sizes[numbers], numbers
    # A group is large enough to fill an accelerator, and all at once would take gigabytes.
    features = jax.lax.map(fractions, inputs).reshape(len(rows), -1, examples)
    return features[places].reshape(-1, examples).T


def _pad_time(x: jax.Array) -> jax.Array:
    """Adds the zeros that the widest kernel reaches to both ends of the second axis."""
    return jnp.pad(x, [(0, 0), (x.shape[1] // 2,) * 2, (0, 0)])


def _responses(signals: jax.Array, steps: int, dilation: jax.Array) -> jax.Array:
    """Convolves each kernel's padded signal `[84, time, batch]`, giving `[84, steps, batch]`."""
    starts = (steps // 2 + (tap - _TAPS // 2) * dilation for tap in range(_TAPS))
    taps = (
        jax.lax.dynamic_slice_in_dim(signals, start, steps, axis=1, allow_negative_indices=False)
        for start in starts
    )
    terms = (tap * weight[:, None, None] for tap, weight in zip(taps, _KERNELS.T, strict=True))
    return functools.reduce(jnp.add, terms)


def _count_above(responses: jax.Array, thresholds: jax.Array) -> jax.Array:
    """Counts over the time of `[84, time, batch]`, for each row of `thresholds [rows, 84]`.

    A plain sum would make XLA store every comparison, so parts of the window are added first. They
    are added as integers, which XLA's CPU back end does in one loop with the comparisons.
    """
    extra = -responses.shape[1] % _PARTS
    padded = jnp.pad(responses, [(0, 0), (0, extra), (0, 0)], constant_values=-jnp.inf)
    parts = jnp.split(jax.lax.optimization_barrier(padded), _PARTS, axis=1)
    above = sum((part > thresholds[..., None, None]).astype(jnp.int32) for part in parts)
    return jnp.sum(jnp.asarray(above, jnp.float32), axis=2)
