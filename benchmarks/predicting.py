"""Times a day's timeline, a short file's from a cold command, and a streamed window.

It trains the config on generated waves of six channels at 50 Hz, so it says nothing of accuracy.
Run it on an otherwise idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv

import jaxhar
from jaxhar.core.cli import OVERRIDES_HELP, parse_with_overrides, run
from jaxhar.engine.runtime import device_name

RATE = 50
CHANNELS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
MOVES = np.array([(0.5, 0.02), (1.0, 0.1), (1.8, 0.3), (2.8, 0.9)])  # Hz and g.
BOUT_SECONDS, PEOPLE, STREAMED = 30, 6, 200


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False)
    flags.add_argument("--config", default="custom", help="as for train; it gets its own data")
    flags.add_argument("--hours", type=float, default=24, help="of the long recording")
    return flags


def waves(seconds: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """`[time, 6]` values and `[time]` class numbers, in bouts that take turns."""
    rng, times = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    labels = (times // BOUT_SECONDS).astype(int) % len(MOVES)
    hertz, size = MOVES[labels].T[..., None] * rng.uniform(0.9, 1.1, (2, 1, 1))
    values = size * np.sin(2 * np.pi * hertz * times[:, None] + np.arange(6)) + np.eye(6)[2]
    return values + rng.normal(0, 0.02, values.shape), labels


def write_recording(path: Path, seconds: float, seed: int, person: str = "") -> Path:
    """With dates, and six decimals. Only a `person`'s has labels."""
    values, labels = waves(seconds, seed)
    stamps = np.datetime64("2025-01-01T00:00:00.000") + 1000 // RATE * np.arange(len(values))
    known = {"subject": [person] * len(values), "label": labels} if person else {}
    columns = dict(zip(CHANNELS, values.round(6).T, strict=True))
    csv.write_csv(pa.table({"time": stamps, **columns, **known}), path)
    return path


def measure(command: str, *flags: object) -> tuple[float, float]:
    """Seconds, and the peak gigabytes of the command and its children together."""
    words, peak = [sys.executable, "-m", f"jaxhar.{command}", *map(str, flags)], 0
    began, process = time.perf_counter(), psutil.Popen(words, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(own.memory_info().rss for own in family))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed.")
    return time.perf_counter() - began, peak / 1e9


def streamed_seconds(workdir: Path) -> np.ndarray:
    """Of each push that completes a window."""
    model, seconds = jaxhar.load(workdir), []
    stream, values = model.stream(), waves((model.window + STREAMED * model.stride) / RATE, 99)[0]
    for first in range(0, len(values), model.stride):
        began = time.perf_counter()
        if stream.push(values[first : first + model.stride]):
            seconds.append(time.perf_counter() - began)
    return np.array(seconds)


def main(argv: Sequence[str]) -> None:
    flags, changes = parse_with_overrides(parser(), argv)
    with tempfile.TemporaryDirectory() as scratch:
        people, workdir = Path(scratch, "people"), Path(scratch, "run")
        people.mkdir()
        for seed in range(PEOPLE):
            write_recording(people / f"{seed}.csv", 2 * len(MOVES) * BOUT_SECONDS, seed, f"p{seed}")
        settings = {"data.source": "table", "data.path": people, "split.protocol": "subject"}
        own = [f"--config.{key}={value}" for key, value in (settings | changes).items()]
        measure("train", f"--config={flags.config}", f"--workdir={workdir}", *own)
        print("| job | time | peak memory |\n|---|---:|---:|")
        for job, length in {
            "a minute's file": 60,
            f"{flags.hours:g} h": 3600 * flags.hours,
        }.items():
            source = write_recording(Path(scratch, "new.csv"), length, PEOPLE)
            places = f"--workdir={workdir}", f"--input={source}", f"--output={scratch}/timeline.csv"
            seconds, gigabytes = measure("predict", *places)
            print(f"| {job} | {seconds:.1f} s | {gigabytes:.2f} GB |", flush=True)
        middle, slow = 1000 * np.quantile(streamed_seconds(workdir), (0.5, 0.95))
        print(
            f"| a streamed window | {middle:.1f} ms; 95% within {slow:.1f} | |\n\n{device_name()}"
        )


if __name__ == "__main__":
    run(main)
