"""Measures the peak memory of `train` on more and more generated clips. For Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.jobs import markdown
from benchmarks.sources import write_clip
from jaxhar.core.cli import run

FRAMES, SIZE = 10, 128
SETTINGS = {  # Large frames and a tiny network, so that the frames are what counts.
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
    print(markdown(["clips", "their frames", "peak memory"], rows))


def _peak(clips: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(clips):
            frames = np.random.default_rng(number).integers(255, size=(FRAMES, 16, 16, 3))
            write_clip(Path(scratch, "clips", f"class {number % 2}", f"{number}.avi"), frames)
        settings = SETTINGS | {"data.path": f"{scratch}/clips"}
        command = [sys.executable, "-m", "jaxhar.train", "--config=two_stream_utd_mhad:quick"]
        command += [f"--workdir={scratch}/run", *(f"--config.{k}={v}" for k, v in settings.items())]
        environment = os.environ | {"JAXHAR_CACHE": f"{scratch}/cache"}
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    run(main)
