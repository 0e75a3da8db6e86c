"""A member's first weights, at its true widths, laid into the shapes of its population.

Added units have no weights in or out. They put out zero and get no gradient, so their weights
stay zero and the mask needs no applying.
"""

import functools
import zlib
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxhar.engine.members import stage_key
from jaxhar.engine.runtime import host_device, jit_for_setup
from jaxhar.features.batch import Batch
from jaxhar.features.draws import NOTES, Draw
from jaxhar.models.stages import Gradient, State, widths_of, with_widths

Path = tuple[str, ...]


def initial_variables(
    stage: Gradient, seed: int, example: Batch, widths: dict[str, Any] | None = None
) -> State:
    """Host arrays. A slice of a wider draw would have neither the right scale nor orthogonality."""
    if not widths or widths == widths_of(stage.network):
        return unflatten_dict(_drawn(stage.network, stage.name, seed, example))
    narrow = _drawn(with_widths(stage.network, widths), stage.name, seed, example)
    # At width 1, an axis has as many entries as it has blocks: gates, directions, time steps.
    ones: dict[str, Any] = dict.fromkeys(widths, 1)
    wide = _outline(stage.network, example)[0]
    blocks = _outline(with_widths(stage.network, ones), example)[0]
    return unflatten_dict({at: _pad_blocks(narrow[at], wide[at], blocks[at]) for at in narrow})


def _drawn(network: nn.Module, stage: str, seed: int, example: Batch) -> dict[Path, np.ndarray]:
    shapes, draws = _outline(network, example)
    arrays = {
        path: draw([seed, zlib.crc32("/".join([stage, *path]).encode())])
        for path, draw in draws.items()
    }
    if rest := tuple(path for path in shapes if path not in draws):
        with jax.default_device(host_device()):
            arrays |= jax.device_get(_by_flax((network, stage, rest), np.uint32(seed), example))
    return arrays


@jit_for_setup
def _by_flax(static: tuple[nn.Module, str, tuple], seed: jax.Array, example: Batch) -> dict:
    network, stage, paths = static
    key = jax.random.fold_in(stage_key(seed, stage), 0)  # Epochs count from 1.
    variables = flatten_dict(network.init(key, example, False))
    return {path: variables[path] for path in paths}


def _outline(network: nn.Module, example: Batch) -> tuple[dict[Path, tuple], dict[Path, Draw]]:
    """Every variable's shape, and the draws that the layers have noted."""
    leaves, structure = jax.tree.flatten(example)
    inputs = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _traced_outline(network, structure, inputs)


@functools.lru_cache(maxsize=256)
def _traced_outline(network: nn.Module, structure: Any, inputs: tuple) -> tuple[dict, dict]:
    variables = jax.eval_shape(
        lambda example: dict(network.init(jax.random.key(0), example, False, mutable=True)),
        jax.tree.unflatten(structure, inputs),
    )
    notes = flatten_dict(variables.pop(NOTES, {}))
    draws = {
        ("params", *path[:-1], path[-1].removesuffix("_draw")): note
        for path, note in notes.items()
        if isinstance(note, Draw)
    }
    shapes = {path: getattr(own, "shape", None) for path, own in flatten_dict(variables).items()}
    # A layer that Flax has lifted may have more axes than it noted.
    return shapes, {path: draw for path, draw in draws.items() if shapes.get(path) == draw.shape}


def _pad_blocks(array: np.ndarray, wide: tuple[int, ...], blocks: tuple[int, ...]) -> np.ndarray:
    def by_block(shape: tuple[int, ...]) -> list[int]:
        pairs = zip(blocks, shape, strict=True)
        return [size for count, length in pairs for size in (count, length // count)]

    padded = np.zeros(by_block(wide), array.dtype)
    padded[tuple(map(slice, by_block(array.shape)))] = array.reshape(by_block(array.shape))
    return padded.reshape(wide)
