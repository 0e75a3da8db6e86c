"""Lets the engine, which works with `Batch`es, train any Flax module that takes plain arrays."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.features.batch import Batch
from jaxhar.layers.norm import BatchNorm, Dropout


class BatchAdapter(nn.Module):
    """Unpacks a `Batch` for a Flax module, so that the module can be a `Gradient` stage's network.

    The module's first argument gets the stream, or the whole batch if it is named `batch`. Further
    arguments are passed only if its `__call__` has them:

    - `train` or `training`: true in a training step. `deterministic` gets the opposite.
    - `mask`: `[batch, time]`, true at real time steps, or None if the stream has no padding.
    - `example_ids`: `[batch]`, for randomness that does not depend on an example's place.
    - `example_weights`: `[batch]`, zero for examples that only fill the batch.

    Batch norm and dropout inside the module, Flax's and ours, are told which examples are real and
    which devices share the batch. The adapter adds no level to the names of the variables, so they
    also work with `module.apply`, unless it holds an `nn.BatchNorm`, which ours replaces.

    Attributes:
        module: Returns logits `[batch, classes]`.
        stream: The name of the stream that it reads.
        extra_streams: Pairs of a keyword argument and the stream to pass in it.
        train_dtype: The type that training steps compute in. `Gradient` sets it from `train.dtype`.
            It goes into the module's field `dtype`. A module without that field gets its input and
            its parameters in this type. Outside training steps the module runs as it is.
    """

    module: nn.Module
    stream: str
    extra_streams: tuple[tuple[str, str], ...] = ()
    train_dtype: str = "float32"

    def setup(self) -> None:
        nn.share_scope(self, self.module)

    def __call__(self, batch: Batch, train: bool) -> jax.Array:
        """Returns the module's logits `[batch, classes]`, in float32."""
        call: Callable = self.module
        if train and self.train_dtype != "float32" and not self.is_initializing():
            call, batch = _in_lower_precision(self.module, batch, jnp.dtype(self.train_dtype))
        first, *others = inspect.signature(self.module.__call__).parameters
        offered = self.offered_arguments(batch, train)
        arguments = {name: offered[name] for name in others if name in offered}
        arguments |= {name: batch.streams[stream] for name, stream in self.extra_streams}
        with nn.intercept_methods(functools.partial(_supply_batch, batch)):
            logits = call(batch if first == "batch" else batch.streams[self.stream], **arguments)
        return _cast(logits, jnp.float32)

    @nn.nowrap
    def offered_arguments(self, batch: Batch, train: bool) -> dict[str, Any]:
        """The keyword arguments that the module gets if it has them."""
        modes = {"train": train, "training": train, "deterministic": not train}
        examples = {"example_ids": batch.ids, "example_weights": batch.weights}
        return {**modes, **examples, "mask": batch.time_mask(self.stream)}


def _in_lower_precision(module: Any, batch: Batch, dtype: Any) -> tuple[Callable, Batch]:
    """Returns a form of the bound `module` that computes in `dtype`, and the batch to give it."""
    if any(field.name == "dtype" for field in fields(module)):
        return module.copy(parent=module.scope.rewound(), dtype=dtype), batch

    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        return module(*args, **kwargs)

    # Flax's layers and ours compute in the type that their input and parameters have.
    cast_call = nn.map_variables(call, "params", functools.partial(_cast, dtype=dtype))
    return functools.partial(cast_call, module), batch.add(_cast(batch.streams, dtype))


def _cast(tree: Any, dtype: Any) -> Any:
    """Casts the floating-point arrays. Scalars stay, since casting them would save nothing."""

    def cast(leaf: Any) -> Any:
        is_float_array = getattr(leaf, "ndim", 0) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return leaf.astype(dtype) if is_float_array else leaf

    return jax.tree.map(cast, tree)


def _supply_batch(batch: Batch, call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    """Intercepts batch norm and dropout, to make them independent of padding and devices.

    Their input may have several rows for each example, as after `x.reshape(-1, features)`.
    """
    layer, examples = context.module, len(batch.labels)
    known = type(layer) in (BatchNorm, Dropout, nn.BatchNorm, nn.Dropout)
    if not (known and context.method_name == "__call__" and args) or len(args[0]) % examples:
        return call(*args, **kwargs)
    x, *rest = args
    if isinstance(layer, BatchNorm):
        weights = jnp.repeat(batch.weights, len(x) // examples)
        return call(*args, **{"weights": weights, "axis_name": batch.axis, **kwargs})
    by_example = x.reshape(examples, -1, x.shape[-1])
    if isinstance(layer, Dropout) and "ids" not in kwargs:
        return call(by_example, *rest, ids=batch.ids, **kwargs).reshape(x.shape)
    if replacement := _replace_flax_layer(layer, rest, kwargs):
        return replacement(by_example).reshape(x.shape)
    return call(*args, **kwargs)


def _replace_flax_layer(layer: nn.Module, args: list, kwargs: dict) -> Callable | None:
    """Returns our layer for this call of Flax's, or None if it uses a mask or another axis."""
    make: Callable[[], nn.Module]
    if isinstance(layer, nn.Dropout) and not layer.broadcast_dims and layer.rate != 1:
        flag, make = "deterministic", functools.partial(Dropout, layer.rate)
    elif isinstance(layer, nn.BatchNorm) and layer.axis == -1:
        names = "momentum", "epsilon", "use_scale", "use_bias", "scale_init", "bias_init"
        settings = {name: getattr(layer, name) for name in names}
        flag, make = "use_running_average", functools.partial(BatchNorm, **settings)
    else:
        return None
    if len(args) > 1 or kwargs.keys() - {flag}:
        return None
    frozen = nn.merge_param(flag, getattr(layer, flag), args[0] if args else kwargs.get(flag))
    return functools.partial(make(), train=not frozen)
