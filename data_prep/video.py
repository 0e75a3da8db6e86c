"""Your own video clips: a file, a folder or a zip. docs/video.md says how to lay them out."""

from pathlib import Path

from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording
from jaxhar.data.video.source import SUFFIXES, read_clips

GENERIC = True
FILE_KIND, FILE_SUFFIXES = "video clips", SUFFIXES
# The last three are for keypoint files.
SETTINGS = ("files", "pattern", "separator", "decimal", "encoding")


def read(path: Path, options: ReadOptions) -> list[Recording]:
    return read_clips(path, options)
