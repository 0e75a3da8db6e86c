"""The classic echo state network: a fixed random reservoir on each stream, and a ridge readout.

This file is also the template for a model with several stages. Copy it, edit it, and train it with
`--config.model.name=my_model.py`. Such a file defines two names:

- `Settings`, a frozen dataclass. Each field becomes the config key `model.<field>`.
- `recipe(task, settings, training)`, which returns the stages to run, in order.

Each stage reads named arrays, called streams, from a batch, and adds or replaces some. The last
stage must add the class logits. `jaxhar.models.stages` describes the four kinds of stage.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxhar.core.errors import UserError
from jaxhar.features.batch import Batch, Streams
from jaxhar.layers.reservoir import Reservoir
from jaxhar.models.preprocessing import preprocessing, scaling
from jaxhar.models.stages import Hyper, Map, Recipe, Solve, State, Training
from jaxhar.models.task import Task

FEATURES = "pooled"  # The name of the stream that the reservoirs write and the readout reads.


@dataclass(frozen=True)
class Settings:
    """The model's config keys.

    Attributes:
        units: The size of each stream's reservoir.
        fan_in: The number of recurrent connections into each unit.
        leak: The leak rate, above 0 and at most 1. A lower rate gives a longer memory.
        spectral_radius: The largest absolute eigenvalue of the recurrent weights.
        input_scale: The scale of the input weights.
        bias_scale: The scale of the biases.
        penalties: The ridge penalties that cross-validation chooses from.
    """

    units: int = 512
    fan_in: int = 4
    leak: float = 0.3
    spectral_radius: float = 0.9
    input_scale: float = 1.0
    bias_scale: float = 1.0
    penalties: tuple[float, ...] = (1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4)

    # A search may run a small reservoir as a large one with some units switched off.
    maskable: ClassVar = ("units",)

    def __post_init__(self) -> None:
        if not 0 < self.leak <= 1:
            raise UserError(f"model.leak is {self.leak}. Give a value above 0 and at most 1.")


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    """Builds the model's stages.

    Args:
        task: The input streams and the classes.
        settings: The values of the config's `model` section.
        training: The settings for gradient descent, which only a `Gradient` stage needs.

    Returns:
        The stages, in the order in which they are fitted and applied.
    """
    streams, reservoir = tuple(task.inputs), Reservoir(settings.units, settings.fan_in)
    # These values change the random weights but not their shapes. Because they are passed as
    # `hyper`, runs that differ only in them share one compiled program.
    hyper = (
        ("size", settings.units),
        ("leak", settings.leak),
        ("spectral_radius", settings.spectral_radius),
        ("input_scale", settings.input_scale),
        ("bias_scale", settings.bias_scale),
    )
    return (
        *preprocessing(task),  # Centres skeletons, and standardises each input channel.
        Map(
            "reservoir",
            apply=PoolStates(streams, reservoir),
            init=DrawWeights(streams, reservoir),
            hyper=hyper,
        ),
        scaling(FEATURES),
        Solve("readout", FEATURES, len(task.classes), settings.penalties),
    )


# A stage's functions are frozen dataclasses, not closures, so that equal settings give equal
# stages. JAX then reuses their compiled programs.


@dataclass(frozen=True)
class DrawWeights:
    """The reservoir stage's `init`. It runs once for each seed, and its result is saved."""

    streams: tuple[str, ...]
    reservoir: Reservoir

    def __call__(self, key: jax.Array, batch: Batch, hyper: Hyper) -> State:
        """Returns the Flax variables of each stream's reservoir. Only `batch`'s shapes matter."""
        reservoir = self.reservoir.clone(**hyper)
        return {
            name: reservoir.init(jax.random.fold_in(key, number), batch.streams[name])
            for number, name in enumerate(self.streams)
        }


@dataclass(frozen=True)
class PoolStates:
    """The reservoir stage's `apply`. It must be pure, and treat each example on its own."""

    streams: tuple[str, ...]
    reservoir: Reservoir

    def __call__(self, state: State, batch: Batch) -> Streams:
        """Returns each unit's mean and deviation over time, `[batch, streams * 2 * units]`."""
        pooled = [
            self.reservoir.apply(state[name], batch.streams[name], batch.time_mask(name))
            for name in self.streams
        ]
        return {FEATURES: jnp.concatenate(pooled, axis=-1)}  # type: ignore[arg-type]
