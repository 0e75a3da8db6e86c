"""Measures the peak memory of `train` on a growing number of generated clips. It needs Linux."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.sources import write_clip
from benchmarks.timing import markdown_table, measure_cold_training
from jaxhar.core.cli import run

FRAMES, SIZE = 10, 128
SETTINGS = {  # Large frames and a tiny network, so that the frames dominate the memory.
    "data.source": "video",
    "data.streams": "video",
    "data.frames": FRAMES,
    "data.frame_size": SIZE,
    "model.filters": 2,
    "train.epochs": 1,
}


def main(argv: Sequence[str]) -> None:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--clips", nargs="+", type=int, default=[300, 1500])
    rows = [
        [f"{count:,}", f"{count * FRAMES * SIZE**2 * 3 / 1e6:,.0f} MB", f"{_peak(count):,.0f} MB"]
        for count in flags.parse_args(argv).clips
    ]
    print(markdown_table(["clips", "their frames", "peak memory"], rows))


def _peak(clips: int) -> float:
    """Trains on this many clips, and returns the peak memory in megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(clips):
            frames = np.random.default_rng(number).integers(255, size=(FRAMES, 16, 16, 3))
            write_clip(Path(scratch, "clips", f"class {number % 2}", f"{number}.avi"), frames)
        settings = SETTINGS | {"data.path": f"{scratch}/clips"}
        return measure_cold_training("two_stream_utd_mhad:quick", settings).peak_megabytes


if __name__ == "__main__":
    run(main)
