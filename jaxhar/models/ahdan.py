"""AHDAN: a 1D CNN, a GRU and attention, joined by the window's statistics at the classifier."""

from dataclasses import dataclass, replace
from typing import ClassVar

import flax.linen as nn
import jax

from jaxhar.features.batch import Batch, Streams, time_mean, zero_padding
from jaxhar.features.statistics import window_features
from jaxhar.layers.attention import AdditiveAttention
from jaxhar.layers.dense import Conv, max_pool
from jaxhar.layers.norm import Dropout
from jaxhar.layers.recurrent import Recurrent
from jaxhar.models.adapter import BatchAdapter
from jaxhar.models.network import Mask, Network, check_dropout, require_steps, row_as_sequence
from jaxhar.models.preprocessing import preprocessing, scaling
from jaxhar.models.stages import Gradient, Map, Recipe, State, Training
from jaxhar.models.task import Task

_STATISTICS = "statistics"
_CONV_WIDTHS = {"first_conv": 5, "second_conv": 3}


@dataclass(frozen=True)
class Settings:
    """The config keys `model.<field>`."""

    cnn_units: int = 64
    gru_units: int = 64
    cnn_epochs: int = 10  # The CNN trains alone for these, before the whole network's epochs.
    dropout: float = 0.3
    maskable: ClassVar = ("cnn_units", "gru_units")

    def __post_init__(self) -> None:
        check_dropout(self.dropout)


class AhdanCnn(Network):
    """AHDAN's first phase of training: its convolutions under a temporary classifier."""

    cnn_units: int = Settings.cnn_units
    maskable: ClassVar[tuple[str, ...]] = ("cnn_units",)
    small_products: ClassVar[bool] = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        return self.logits(time_mean(*self.convolve(x, mask)), "head")

    @nn.nowrap
    def convolve(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, Mask]:
        """Returns `[batch, time // 4, cnn_units]` and its mask."""
        require_steps(x.shape[1], 2 ** len(_CONV_WIDTHS))
        for name, width in _CONV_WIDTHS.items():
            conv = Conv(self.cnn_units, width, "same", name=name, **self.layer_options)
            x = nn.relu(max_pool(conv(zero_padding(x, mask))))
            mask = None if mask is None else mask[:, :-1:2]
        return zero_padding(x, mask), mask


class Ahdan(AhdanCnn):
    """The whole AHDAN network.

    Attributes:
        cnn_units: The channels of both convolutions.
        gru_units: The size of the GRU.
        dropout: The dropout rate on both inputs of the classifier.
    """

    gru_units: int = Settings.gru_units
    dropout: float = Settings.dropout
    maskable: ClassVar[tuple[str, ...]] = Settings.maskable

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        mask: Mask = None,
        statistics: jax.Array | None = None,
    ) -> jax.Array:
        """Classifies windows.

        Args:
            x: `[batch, time, channels]`, standardised.
            train: Whether to apply dropout.
            mask: `[batch, time]`, true at real time steps.
            statistics: `[batch, features]`, a summary of each window. By default it is computed
                from `x`. The recipe computes it only once, and standardises it.

        Returns:
            Logits `[batch, classes]`.
        """
        if statistics is None:
            statistics = window_features(zero_padding(x, mask), mask)
        x, mask = self.convolve(x, mask)
        states = Recurrent("gru", self.gru_units, name="recurrent_0", **self.layer_options)(x, mask)
        context = AdditiveAttention(name="attention", **self.layer_options)(states, mask)
        # This is one dense layer over both. It is split so that the context's width can be masked.
        logits = self.logits(Dropout(self.dropout)(context, train), "from_context")
        return logits + self.logits(Dropout(self.dropout)(statistics, train), "from_statistics")


@dataclass(frozen=True)
class _WindowStatistics:
    stream: str

    def __call__(self, state: State, batch: Batch) -> Streams:
        """A window of a single row is taken to be a set of statistics already."""
        x, mask = batch.streams[self.stream], batch.time_mask(self.stream)
        return {_STATISTICS: x[:, 0] if x.shape[1] == 1 else window_features(x, mask)}


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    """Computes the statistics, trains the CNN alone, and then trains the whole network."""
    stream, classes = task.only_stream(), len(task.classes)
    cnn = BatchAdapter(AhdanCnn(classes, settings.cnn_units), stream)
    whole = Ahdan(classes, settings.cnn_units, settings.gru_units, settings.dropout)
    network = BatchAdapter(whole, stream, (("statistics", _STATISTICS),))
    return (
        *preprocessing(task),
        Map(_STATISTICS, _WindowStatistics(stream)),
        scaling(_STATISTICS),
        *row_as_sequence(task),
        Gradient("cnn", cnn, replace(training, epochs=settings.cnn_epochs, keep="last"), None),
        Gradient("network", network, training, start_from="cnn"),
    )
