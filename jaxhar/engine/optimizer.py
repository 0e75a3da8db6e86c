"""The optimizers and learning-rate schedules that `train.optimizer` and `train.schedule` name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from jaxhar.core.errors import UserError
from jaxhar.engine.runtime import jit_for_setup, on_host
from jaxhar.models.stages import Gradient, State, Training

# These are all of Optax's optimizers that need only a learning rate, and follow a changing one.
_OPTAX_NAMES = """adabelief adadelta adafactor adagrad adamax adamaxw adamw adan amsgrad fromage
lamb lars lion nadam nadamw novograd optimistic_adam_v2 optimistic_gradient_descent radam rmsprop
sgd sign_sgd sm3 yogi"""
# Each maps a learning rate, which may be traced, to an Optax transformation.
OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": functools.partial(optax.adam, eps=1e-7),  # Keras's epsilon, as in the papers.
    "momentum": functools.partial(optax.sgd, momentum=0.9),
    **{name: getattr(optax, name) for name in _OPTAX_NAMES.split()},
}
# Each maps the learning rate and the number of steps to an Optax schedule.
SCHEDULES: dict[str, Callable[[float, int], optax.Schedule]] = {
    "constant": lambda rate, steps: optax.constant_schedule(rate),
    "cosine": optax.cosine_decay_schedule,
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0.0, steps),
    "exponential": lambda rate, steps: optax.exponential_decay(rate, steps, 0.01),
    "step": lambda rate, steps: optax.exponential_decay(rate, -(-steps // 3), 0.1, staircase=True),
    # With under four steps, the rising part would have none, and Optax would divide by zero.
    "onecycle": lambda rate, steps: optax.cosine_onecycle_schedule(max(steps, 4), rate),
}
_SCHEDULE_BLOCK = 4096  # Schedules are evaluated in blocks of one size, which compile only once.


def make_optimizer(
    optimizer: str | Callable, rate: Any, weight_decay: Any = None, clip_norm: Any = None
) -> optax.GradientTransformation:
    """Builds the transformation for one step. Its state does not depend on the last two arguments.

    Args:
        optimizer: One of `OPTIMIZERS`, or a function from the learning rate to a transformation.
        rate: The learning rate. Like the other numbers, it may be traced.
        weight_decay: Each step shrinks the weights by `rate * weight_decay`, as in AdamW. A named
            optimizer that has a weight decay of its own gets this value instead.
        clip_norm: Gradients with a larger global norm are scaled down to it.
    """
    factory = OPTIMIZERS[optimizer] if isinstance(optimizer, str) else optimizer
    if isinstance(optimizer, str) and "weight_decay" in inspect.signature(factory).parameters:
        tx = factory(rate, weight_decay=0.0 if weight_decay is None else weight_decay)
        weight_decay = None
    else:
        tx = factory(rate)

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if clip_norm is not None:
            grads, _ = optax.clip_by_global_norm(clip_norm).update(grads, optax.EmptyState())
        updates, state = tx.update(grads, state, params)
        if weight_decay is not None:
            updates = jax.tree.map(lambda u, p: u - rate * weight_decay * p, updates, params)
        return updates, state

    return optax.GradientTransformation(tx.init, update)


def ignores_padding(optimizer: str | Callable) -> bool:
    """Whether units of zeros leave the other weights' updates unchanged, as masked widths need."""
    return optimizer in OPTIMIZERS and optimizer != "adafactor"


def trainable(stage: Gradient, layers: State) -> State:
    """Returns the entries of `layers` that the stage trains."""
    return {name: layers[name] for name in layers if name in (stage.trainable or layers)}


def initial_optimizer_state(stage: Gradient, params: State, rate: float) -> Any:
    """Returns the optimizer's state before the first step, as host arrays."""
    with on_host():
        state = _init(stage.training.optimizer, trainable(stage, params), np.float32(rate))
        return jax.device_get(state)


@jit_for_setup
def _init(optimizer: str | Callable, params: State, rate: jax.Array) -> Any:
    return make_optimizer(optimizer, rate).init(params)


def has_schedule(training: Training) -> bool:
    """Whether the learning rate changes within an epoch."""
    return training.schedule != "constant" or training.warmup > 0


@functools.lru_cache(maxsize=64)
def learning_rates(training: Training, steps_per_epoch: int) -> np.ndarray:
    """Returns the rate of every step, `[epochs, steps_per_epoch]`, before `training.decay`.

    Optax's schedules need their lengths as plain numbers. So they are evaluated here on the host,
    and members with any schedules and lengths share one compiled program.
    """
    shape = training.epochs, steps_per_epoch
    if not has_schedule(training) or not training.epochs:
        return np.broadcast_to(np.float32(training.learning_rate), shape)
    steps = training.epochs * steps_per_epoch
    warmup = min(round(training.warmup * steps), steps - 1)
    factory = SCHEDULES.get(training.schedule, training.schedule)  # type: ignore[arg-type]
    schedule = jax.vmap(factory(training.learning_rate, steps - warmup))
    blocks = np.arange(0, steps, _SCHEDULE_BLOCK)[:, None] + np.arange(_SCHEDULE_BLOCK)
    with on_host():
        rates = np.concatenate([schedule(block) for block in blocks])[: steps - warmup]
    if not (np.isfinite(rates) & (rates >= 0)).all():
        raise UserError("train.schedule gave a learning rate that is negative or not finite.")
    ramp = rates[0] * np.arange(1, warmup + 1) / (warmup + 1)
    return np.concatenate([ramp, rates]).astype(np.float32).reshape(shape)
