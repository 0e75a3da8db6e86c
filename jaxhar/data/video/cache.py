"""Caches each clip's frames and detected pose, under the digest of the clip's content.

A file holds the bytes of one array, followed by their checksum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxhar.core.files import atomic, cache_dir, checksum
from jaxhar.data.faults import cache_error

VERSION = 2  # Raise it whenever decoding or detection starts to give different results.
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class FrameOptions:
    """How a model sees a clip. Each field is the config key `data.<field>`."""

    frames: int = 10  # Evenly spaced over the clip.
    frame_size: int = 32  # The side of a square frame, in pixels.


def frames_file(digest: str, count: int, size: int) -> Path:
    """Returns where a clip's frames are cached."""
    return cache_dir() / "video" / f"frames-{count}x{size}-v{VERSION}" / f"{digest}.rgb"


def pose_file(digest: str) -> Path:
    """Returns where a clip's detected pose is cached."""
    return cache_dir() / "video" / f"pose-v{VERSION}" / f"{digest}.f32"


def read_frames(digests: Sequence[str], count: int, size: int) -> np.ndarray:
    """Returns the cached frames of these clips, as uint8 `[clips, count, size, size, 3]`."""
    frames = np.empty((len(digests), count, size, size, 3), np.uint8)
    for clip, digest in zip(frames, digests, strict=True):
        clip[:] = read_array(frames_file(digest, count, size), np.uint8).reshape(clip.shape)
    return frames


def is_cached(path: Path) -> bool:
    """Returns whether the file exists and is undamaged."""
    content = path.read_bytes() if path.is_file() else b""
    array, stored = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    return bool(array) and checksum(array) == int.from_bytes(stored)


def write_array(path: Path, array: np.ndarray) -> None:
    """Writes atomically, so several processes may fill the cache at once."""
    content = array.tobytes()
    try:
        with atomic(path) as draft:
            draft.write_bytes(content + checksum(content).to_bytes(_CHECKSUM_BYTES))
    except OSError as error:
        raise cache_error(path.parent, error) from error


def read_array(path: Path, dtype: type) -> np.ndarray:
    """Returns the flattened array in a file for which `is_cached` is true."""
    return np.fromfile(path, np.uint8)[:-_CHECKSUM_BYTES].view(dtype)
