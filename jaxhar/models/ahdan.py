"""AHDAN: a 1D CNN, a GRU and attention, joined by window statistics at the classifier."""

from dataclasses import dataclass, replace
from typing import ClassVar

import flax.linen as nn
import jax

from jaxhar.features.batch import Batch, Streams, time_mean, zero_padding
from jaxhar.features.statistics import window_features
from jaxhar.layers.attention import AdditiveAttention
from jaxhar.layers.dense import Conv, Dense, max_pool
from jaxhar.layers.recurrent import Recurrent
from jaxhar.layers.regularisers import Dropout
from jaxhar.models.network import Network, check_dropout, require_steps, row_as_sequence
from jaxhar.models.preprocessing import preprocessing, scaling
from jaxhar.models.stages import Gradient, Map, Recipe, State, Training
from jaxhar.models.task import Task

_STATISTICS = "statistics"
_CONVOLUTIONS = {"first_conv": 5, "second_conv": 3}


@dataclass(frozen=True)
class Settings:
    cnn_units: int = 64
    gru_units: int = 64
    cnn_epochs: int = 10  # The GRU's, in which the whole network trains, are `train.epochs`.
    dropout: float = 0.3
    maskable: ClassVar = ("cnn_units", "gru_units")

    def __post_init__(self) -> None:
        check_dropout(self.dropout)


class Cnn(Network):
    """The first phase: the convolutions under a head of their own."""

    cnn_units: int
    maskable: ClassVar[tuple[str, ...]] = ("cnn_units",)
    shares_batches: ClassVar[bool] = True

    @nn.compact
    def __call__(self, batch: Batch, train: bool) -> jax.Array:
        return Dense(self.classes, name="head")(time_mean(*self.convolved(batch)))

    @nn.nowrap
    def convolved(self, batch: Batch) -> tuple[jax.Array, jax.Array | None]:
        x, mask = batch.streams[self.stream], batch.time_mask(self.stream)
        require_steps(x.shape[1], 2 ** len(_CONVOLUTIONS))
        for name, width in _CONVOLUTIONS.items():
            x = nn.relu(max_pool(Conv(self.cnn_units, width, "same", name=name)(x)))
            mask = None if mask is None else mask[:, :-1:2]
            x = zero_padding(x, mask)
        return x, mask


class Ahdan(Cnn):
    gru_units: int
    dropout: float
    maskable: ClassVar[tuple[str, ...]] = Settings.maskable

    @nn.compact
    def __call__(self, batch: Batch, train: bool) -> jax.Array:
        x, mask = jax.tree.map(lambda part: part.swapaxes(0, 1), self.convolved(batch))
        states = Recurrent("gru", self.gru_units, name="recurrent_0")(x, mask)
        parts = {
            "from_context": AdditiveAttention(name="attention")(states, mask),
            "from_statistics": batch.streams[_STATISTICS],
        }
        # One dense layer over both, kept in two so that the context's width can be masked.
        first, second = (
            Dense(self.classes, name=name)(Dropout(self.dropout)(part, batch, train))
            for name, part in parts.items()
        )
        return first + second


@dataclass(frozen=True)
class _Statistics:
    stream: str

    def __call__(self, _: State, batch: Batch) -> Streams:
        """A single row is a set of statistics already."""
        x, mask = batch.streams[self.stream], batch.time_mask(self.stream)
        return {_STATISTICS: x[:, 0] if x.shape[1] == 1 else window_features(x, mask)}


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    stream = task.only_stream()
    cnn = Cnn(stream, len(task.classes), settings.cnn_units)
    whole = Ahdan(stream, cnn.classes, cnn.cnn_units, settings.gru_units, settings.dropout)
    return (
        *preprocessing(task),
        Map(_STATISTICS, _Statistics(stream)),
        scaling(_STATISTICS),
        *row_as_sequence(task),
        Gradient("cnn", cnn, replace(training, epochs=settings.cnn_epochs, keep="last"), None),
        Gradient("network", whole, training, start_from="cnn"),
    )
