"""The gradient optimizers that `train.optimizer` can name."""

from typing import Any

import jax
import optax

from jaxhar.engine.runtime import jit_for_setup, on_host
from jaxhar.models.stages import Gradient, State

# Each maps a learning rate, which may be traced, to an Optax transformation.
OPTIMIZERS = {
    "adam": lambda rate: optax.adam(rate, eps=1e-7),  # Keras's epsilon, as in the papers.
    "sgd": optax.sgd,
}


def trainable(stage: Gradient, layers: State) -> State:
    """Returns the entries of `layers` that the stage trains."""
    return {name: layers[name] for name in layers if name in (stage.trainable or layers)}


def initial_optimizer_state(stage: Gradient, params: State) -> Any:
    """Returns the optimizer's state before the first step, as host arrays."""
    with on_host():
        return jax.device_get(_init(stage.training.optimizer, trainable(stage, params)))


@jit_for_setup
def _init(name: str, params: State) -> Any:
    return OPTIMIZERS[name](0.0).init(params)
