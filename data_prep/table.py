"""Your own tables: a file, a folder or a zip. docs/your-data.md says how to lay them out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.table import read_table, reader

GENERIC = True


def read(path: Path, options: ReadOptions) -> list[Recording]:
    return read_table(path, options)


def read_frames(frames: Mapping[str, Any], options: ReadOptions) -> list[Recording]:
    return reader.read_frames(frames, options)
