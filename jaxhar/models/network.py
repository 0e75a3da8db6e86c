"""What the built-in networks have in common."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax

from jaxhar.core.errors import UnsuitableModelError, UserError
from jaxhar.features.batch import Batch, Streams
from jaxhar.layers.dense import Dense, Layer
from jaxhar.layers.norm import TracedRate
from jaxhar.models.stages import Map, Recipe, State
from jaxhar.models.task import Task

Mask = jax.Array | None  # [batch, time], true at real time steps. None if all are real.


class Network(Layer):
    """The base class of the built-in networks, which are ordinary Flax modules.

    Each is called as `network(x, train=False, mask=None)`, and returns float32 logits
    `[batch, classes]`. `x` is `[batch, time, channels]`, and should be standardised. `mask` is
    `[batch, time]`: true at the real time steps, which come first. With `train=True`, a network
    that has dropout needs the random key `dropout`, and one with batch norm updates `batch_stats`.

    A subclass's fields become config keys `model.<field>` if their defaults are numbers or text.

    Attributes:
        classes: The number of classes. See `Layer` for `dtype` and `kernel_init`.
    """

    classes: int
    # Widths at which added units with zero weights change nothing. A search can then train narrow
    # networks side by side as masked copies of a wide one.
    maskable: ClassVar[tuple[str, ...]] = ()
    # True if its matrix products are too small for XLA to spread over a CPU's cores. The engine
    # then splits each batch between the cores.
    small_products: ClassVar[bool] = False
    # True if a field `dropout` is used only as the rate of dropout layers. It is then traced, so
    # that networks which differ in it share one compiled program.
    traces_dropout: ClassVar[bool] = True

    @nn.nowrap
    def logits(self, x: jax.Array, name: str = "output") -> jax.Array:
        """The last dense layer. It gets no `dtype`, so it computes in its parameters' float32."""
        return Dense(self.classes, name=name, kernel_init=self.kernel_init)(x)

    @nn.nowrap
    def dense_head(self, x: jax.Array, hidden_units: int) -> jax.Array:
        """Flattens each example, and classifies it through one hidden layer."""
        hidden = Dense(hidden_units, name="hidden", **self.layer_options)(x.reshape(len(x), -1))
        return self.logits(nn.relu(hidden))


def require_steps(steps: int, minimum: int) -> None:
    if steps < minimum:
        raise UnsuitableModelError(
            f"data.window is {steps}, but this model needs {minimum} samples or more."
        )


def check_dropout(rate: float) -> None:
    if not isinstance(rate, TracedRate) and rate >= 1:
        raise UserError(f"model.dropout is {rate}, but must be below 1.")


@dataclass(frozen=True)
class _Transpose:
    stream: str

    def __call__(self, state: State, batch: Batch) -> Streams:
        return {self.stream: batch.streams[self.stream].swapaxes(1, 2)}


def row_as_sequence(task: Task) -> Recipe:
    """If each window is one row of N features, turns it into N time steps of one channel."""
    stream = task.only_stream()
    is_row = task.inputs[stream].length == 1 and not task.inputs[stream].padded
    return (Map("sequence", _Transpose(stream)),) if is_row else ()
