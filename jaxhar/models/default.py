"""The default recipe: reservoirs, random convolutions and spectra under one ridge readout."""

import functools
from collections import OrderedDict
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxhar.core.errors import UserError
from jaxhar.features.batch import Batch, Streams
from jaxhar.features.joints import find_skeleton
from jaxhar.features.vectors import find_vectors
from jaxhar.models.preprocessing import centring
from jaxhar.models.stages import Hyper, Map, Recipe, Solve, Standardising, State, Training
from jaxhar.models.task import Task
from jaxhar.models.views import SHARES, StreamFeatures

_POOLED = "pooled"
_SAMPLE = 256
_LEAST_PENALTY = 1e-3
_HYPER = {"input_scale": 1.0, "spectral_radius": 1.0}  # The settings that only shape a draw.


@dataclass(frozen=True)
class Settings:
    units: int = 96
    kernels: int = 256
    input_scale: float = 1.0
    spectral_radius: float = 0.9
    penalties: tuple[float, ...] = (0.002, 0.01, 0.05, 0.25)

    def __post_init__(self) -> None:
        if min(self.penalties) < _LEAST_PENALTY:
            raise UserError(f"model.penalties must be {_LEAST_PENALTY} or more for this model.")


@dataclass(frozen=True)
class _Drawing:
    streams: tuple[StreamFeatures, ...]

    def __call__(self, key: jax.Array, sample: Batch, hyper: Hyper) -> State:
        return {
            own.stream: own.draw(jax.random.fold_in(key, place), sample, hyper)
            for place, own in enumerate(self.streams)
        }


@dataclass(frozen=True)
class _Pooling(Standardising):
    streams: tuple[StreamFeatures, ...]

    def __call__(self, state: State, batch: Batch) -> Streams:
        blocks = [x for own in self.streams for x in own(state[own.stream], batch).values()]
        return {_POOLED: jnp.concatenate(blocks, axis=-1)}

    def moments(self, state: State, stream: str) -> State | None:
        return state[stream]["signals"] if stream in state else None


@dataclass(frozen=True)
class _Reading:
    streams: tuple[StreamFeatures, ...]
    shapes: tuple[tuple[int, int, bool], ...]  # Steps, channels, and whether it is padded.

    def __call__(self) -> list[tuple[int, float]]:
        each = zip(self.streams, self.shapes, strict=True)
        return [block for features, shape in each for block in _blocks(features, *shape)]


@functools.cache
def _blocks(features: StreamFeatures, steps: int, channels: int, padded: bool) -> list[tuple]:
    """Each block's size and share, in order."""

    def blocks(x: jax.Array) -> OrderedDict:
        ids = jnp.ones(1, int)
        batch = Batch({features.stream: x}, {features.stream: ids} if padded else {}, ids, ids, ids)
        return OrderedDict(features(features.draw(jax.random.key(0), batch, _HYPER), batch))

    shapes = jax.eval_shape(blocks, jax.ShapeDtypeStruct((1, steps, channels), "float32"))
    return [(block.shape[1], SHARES[name]) for name, block in shapes.items()]


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    """Several streams share the units and kernels, and have an equal say."""
    before = centring(task)
    units, kernels = (-(-size // len(task.inputs)) for size in (settings.units, settings.kernels))
    streams = tuple(
        StreamFeatures(
            name, find_vectors(spec.channels), bool(find_skeleton(spec.channels)), units, kernels
        )
        for name, spec in task.inputs.items()
    )
    hyper = tuple((name, getattr(settings, name)) for name in _HYPER)
    shapes = tuple((spec.length, len(spec.channels), spec.padded) for spec in task.inputs.values())
    readout = _Reading(streams, shapes)
    return (
        *before,
        Map("features", _Pooling(streams), _Drawing(streams), hyper, _SAMPLE, cached=False),
        Solve("readout", _POOLED, len(task.classes), settings.penalties, blocks=readout),
    )
