"""Your own tables: a file, a folder or a zip. docs/your-data.md says how to lay them out."""

from pathlib import Path

from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.table import read_table

GENERIC = True


def read(path: Path, options: ReadOptions) -> list[Recording]:
    return read_table(path, options)
