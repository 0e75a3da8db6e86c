"""A video stream on the device: its frames, or the keys by which a step reads them from disk."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxhar.data.video.cache import Clips

RESIDENT_BYTES = 2**26  # More frames than this stay on disk.

jax.tree_util.register_dataclass(Clips, data_fields=["keys"], meta_fields=["count", "size"])


def for_device(stream: Any) -> Any:
    """Few clips are read at once, since a program that reads files is compiled at every start."""
    few = isinstance(stream, Clips) and stream.nbytes <= RESIDENT_BYTES
    return stream.read() if few else stream


def frames_of(stream: Any) -> jax.Array:
    """`[batch, time, height, width, 3]` bytes."""
    if not isinstance(stream, Clips):
        return stream
    blank = replace(stream, keys=np.empty(0))

    def read(keys: jax.Array) -> np.ndarray:
        return replace(blank, keys=np.asarray(keys)).read()

    shape = jax.ShapeDtypeStruct(stream.shape, np.uint8)
    return jax.pure_callback(read, shape, stream.keys, vmap_method="broadcast_all")
