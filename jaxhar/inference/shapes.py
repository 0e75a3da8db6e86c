"""Tells whether weights are those of a recipe, from their shapes alone."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from jaxhar.engine.data import as_batch
from jaxhar.features.batch import Batch
from jaxhar.models.stages import LOGITS, Gradient, Recipe, State
from jaxhar.models.task import Task


def misfit(recipe: Recipe, state: Mapping[str, State], task: Task) -> str:
    """Why they are not; else empty. It traces the recipe, once for all members of a run."""
    try:
        _check.trace(recipe, len(task.classes), state, as_batch(task.blank()))
    except Exception as error:  # Flax, chex, JAX and a user's file each raise their own.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        return f"it lacks {reason}" if isinstance(error, KeyError) else reason
    return ""


@functools.partial(jax.jit, static_argnums=(0, 1))
def _check(recipe: Recipe, classes: int, state: Mapping[str, State], batch: Batch) -> None:
    for stage in recipe:
        own = state.get(stage.name, {})
        if isinstance(stage, Gradient):  # A network would pass over layers that it does not have.
            _compare(stage.name, own, stage.network.init(jax.random.key(0), batch, False))
        batch = batch.add(stage.apply(own, batch))
    if (found := batch.streams[LOGITS].shape[1]) != classes:
        raise ValueError(f"it has {found} classes, not {classes}")


def _compare(stage: str, found: State, expected: Any) -> None:
    ours, theirs = _shapes(stage, found), _shapes(stage, expected)
    for name in theirs | ours:
        if name not in theirs:
            raise ValueError(f"the model has no {name}")
        if ours[name] != theirs[name]:
            raise ValueError(f"{name} has the shape {ours[name]}, not {theirs[name]}")


def _shapes(stage: str, variables: State) -> dict[str, tuple[int, ...]]:
    weights = {stage: {kind: variables.get(kind, {}) for kind in ("params", "constants")}}
    return {name: jnp.shape(leaf) for name, leaf in flatten_dict(weights, sep="/").items()}
