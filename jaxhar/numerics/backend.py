"""How arithmetic is mapped onto the hardware. This is the only place that asks which it is.

Layers and features are written once, for one item of a batch of work. On a GPU or TPU every
kernel launch costs microseconds however little it does, so items run together under `vmap`, blocks
are large and loops are unrolled. On a CPU they run in turn and in small blocks, which stay in the
cache. Both mappings give the same results, up to rounding.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax


@dataclass(frozen=True)
class Backend:
    """The settings that suit one kind of hardware."""

    wide: bool  # Whether independent items, such as members or reservoirs, run under `vmap`.
    unroll: int  # Time steps in one iteration of a loop over time.
    block_examples: int  # The most examples that are processed at once outside a training step.
    block_values: int  # The most input values in such a block.


CPU = Backend(wide=False, unroll=1, block_examples=128, block_values=2**20)
ACCELERATOR = Backend(wide=True, unroll=8, block_examples=2048, block_values=2**25)

_override = jax.make_user_context(default_value=None)  # It is part of every `jit` cache key.


def current() -> Backend:
    """The mapping for JAX's default back end, unless `use` has chosen another."""
    return _override.value or (CPU if jax.default_backend() == "cpu" else ACCELERATOR)


def use(backend: Backend) -> AbstractContextManager:
    """Makes this thread trace with another mapping, to test it or to compile for other hardware."""
    return _override(backend)


def map_items(function: Callable[[Any], Any], items: Any) -> Any:
    """Applies `function` along the leading axis of `items`, all at once or in turn."""
    return jax.vmap(function)(items) if current().wide else jax.lax.map(function, items)


def scan_time(step: Callable, carry: Any, inputs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """`jax.lax.scan` over the time steps of `inputs`, unrolled as suits the back end."""
    return jax.lax.scan(step, carry, inputs, reverse=reverse, unroll=current().unroll)
