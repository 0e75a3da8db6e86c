"""The four kinds of stage that a recipe is made of. They describe; the engine runs them.

A stage has a state, a tree of arrays that each member fits for itself, and a pure
`apply(state, batch)` that returns the streams it adds or replaces.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import flax.linen as nn
import jax
import optax

from jaxhar.features.batch import Batch, Streams

LOGITS = "logits"  # The stream that a recipe must end with, `[batch, classes]`.
DTYPES = ("float32", "bfloat16")

State = dict[str, Any]
Hyper = Mapping[str, Any]
Apply = Callable[[State, Batch], Streams]


class Blockwise(ABC):
    """A transform's `fit` that needs only a summary of each block, never all examples at once."""

    @abstractmethod
    def part(self, batch: Batch) -> Any:
        """Arrays `[1, ...]` that sum up a block, which may hold only padding."""

    @abstractmethod
    def join(self, parts: Any) -> State:
        """The state, from all blocks' parts end to end."""

    def __call__(self, batch: Batch) -> State:
        return self.join(self.part(batch))


class Standardising(ABC):
    """An `apply` that can say at what level and scale it expects a stream."""

    @abstractmethod
    def moments(self, state: State, stream: str) -> State | None:
        """A `mean` and a `scale`, which begin with the stream's channels; None if it has none."""


@dataclass(frozen=True)
class Transform:
    """Fitted in one pass over a member's examples, and cheap enough to apply in every step."""

    name: str
    fit: Callable[[Batch], State]
    apply: Apply
    on: Literal["train", "validation"] = "train"


@dataclass(frozen=True)
class Map:
    """Frozen, so computed once for each example. `init` draws its state from a member's key.

    `init` is given `sample` of the member's training examples, or with none a batch of zeros.
    """

    name: str
    apply: Apply
    init: Callable[[jax.Array, Batch, Hyper], State] | None = None
    hyper: tuple[tuple[str, float], ...] = ()  # For `init`; a member may set `<stage>.<name>`.
    sample: int = 0
    cached: bool = True  # Not worth it where only a solve reads the output.


@dataclass(frozen=True)
class Training:
    """A member may set its own `<stage>.<field>`, but for those that shape the program."""

    epochs: int = 100
    batch_size: int = 32  # Over all devices.
    learning_rate: float = 1e-4
    optimizer: str = "adam"
    keep: str = "best"  # Which epoch: "best" on validation, or "last".
    decay: float = 0.0  # The share of the learning rate that it loses evenly over the epochs.
    validate: bool = True  # After each epoch; without that the last is kept.
    dtype: str = "float32"  # Of the arithmetic in training steps; one of `DTYPES`.


def cross_entropy(logits: jax.Array, batch: Batch) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)


@dataclass(frozen=True)
class Gradient:
    """Trains `network(batch, train) -> [batch, classes]` by gradient descent.

    A member may set smaller `<stage>.widths`, and then learns what that network would.
    """

    name: str
    network: nn.Module
    training: Training
    output: str | None = LOGITS  # None for a phase that only prepares a later one.
    loss: Callable[[jax.Array, Batch], jax.Array] = cross_entropy  # One value an example.
    trainable: tuple[str, ...] = ()  # Names of the network's own layers; empty for all.
    start_from: str | None = None  # An earlier stage, whose layers of the same name carry over.

    def apply(self, state: State, batch: Batch) -> Streams:
        if self.output is None:
            return {}
        return {self.output: self.network.apply(state, batch, False)}  # type: ignore[dict-item]


@dataclass(frozen=True)
class Solve:
    """A ridge classifier on `stream [batch, features]`. A member may set `<stage>.penalties`."""

    name: str
    stream: str
    classes: int
    penalties: tuple[float, ...]
    output: str = LOGITS
    # Gives the size and weight of each block of features, in order. With it, the engine scales
    # the features by block before the solve.
    blocks: Callable[[], Sequence[tuple[int, float]]] | None = None

    def apply(self, state: State, batch: Batch) -> Streams:
        product = jax.numpy.dot(batch.streams[self.stream], state["kernel"], precision="highest")
        return {self.output: product + state["bias"]}


Stage = Transform | Map | Gradient | Solve
Recipe = tuple[Stage, ...]


def separate(recipe: Recipe) -> tuple[Recipe, dict[str, Any]]:
    """A recipe's shape, and its values that a member may set for itself.

    Recipes of equal shape train as one population.
    """
    shapes = []
    hyper: dict[str, Any] = {}
    for stage in recipe:
        shape, values = _separate_stage(stage)
        shapes.append(shape)
        hyper |= {f"{stage.name}.{name}": value for name, value in values.items()}
    return tuple(shapes), hyper


def _separate_stage(stage: Stage) -> tuple[Stage, dict[str, Any]]:
    match stage:
        case Map():
            return replace(stage, hyper=()), dict(stage.hyper)
        case Gradient(training=own):
            shape = Training(
                batch_size=own.batch_size,
                optimizer=own.optimizer,
                validate=own.validate,
                dtype=own.dtype,
            )
            names = "epochs", "learning_rate", "decay", "keep"
            values = {name: getattr(own, name) for name in names}
            return replace(stage, training=shape), values | {"widths": widths_of(stage.network)}
        case Solve():
            return replace(stage, penalties=()), {"penalties": stage.penalties}
    return stage, {}


def widths_of(network: nn.Module) -> dict[str, int]:
    """The fields that its class names in `maskable`: there, added units of zeros do nothing."""
    return {name: getattr(network, name) for name in getattr(network, "maskable", ())}


def with_widths(network: nn.Module, widths: Mapping[str, int]) -> nn.Module:
    """The same network at other values of the fields that `widths_of` lists."""
    return network.clone(**widths)


def has_small_products(network: nn.Module) -> bool:
    """Whether its matrix products are too small for XLA to spread over a CPU's cores."""
    return getattr(network, "shares_batches", False)


def predict(recipe: Recipe, state: Mapping[str, State], batch: Batch) -> jax.Array:
    """Class probabilities `[batch, classes]` for raw windows. Pure."""
    return jax.nn.softmax(apply_recipe(recipe, state, batch).streams[LOGITS])


def apply_recipe(recipe: Recipe, state: Mapping[str, State], batch: Batch) -> Batch:
    for stage in recipe:
        batch = batch.add(stage.apply(state.get(stage.name, {}), batch))
    return batch
