"""Times `predict` on a minute's and a day's recording, and the latency of streaming.

The model is trained on generated waves of six channels at 50 Hz, so this says nothing about
accuracy. Run it on an otherwise idle machine.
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

import jaxhar
from benchmarks.sources import BOUT_SECONDS, PEOPLE, RATE, WAVE_CLASSES, waves, write_recording
from benchmarks.timing import device, in_new_process
from jaxhar.core.cli import OVERRIDES_HELP, parse_with_overrides, run

STREAMED_WINDOWS = 200


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False)
    flags.add_argument("--config", default="custom", help="as for train, but the data is generated")
    flags.add_argument("--hours", type=float, default=24, help="the length of the long recording")
    return flags


def measure(command: str, *flags: object) -> tuple[float, float]:
    """Returns a command's seconds, and the peak gigabytes of it and its children together."""
    words, peak = [sys.executable, "-m", f"jaxhar.{command}", *map(str, flags)], 0
    began, process = time.perf_counter(), psutil.Popen(words, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed.")
    return time.perf_counter() - began, peak / 1e9


def streamed_seconds(workdir: Path) -> np.ndarray:
    """Streams a recording, and returns the time of each push that completes a window."""
    model, seconds = jaxhar.load(workdir), []
    stream, values = (
        model.stream(),
        waves((model.window + STREAMED_WINDOWS * model.stride) / RATE, 99)[0],
    )
    for first in range(0, len(values), model.stride):
        began = time.perf_counter()
        if stream.push(values[first : first + model.stride]):
            seconds.append(time.perf_counter() - began)
    return np.array(seconds)


def main(argv: Sequence[str]) -> None:
    flags, overrides = parse_with_overrides(parser(), argv)
    with tempfile.TemporaryDirectory() as scratch:
        people, workdir = Path(scratch, "people"), Path(scratch, "run")
        people.mkdir()
        for seed in range(PEOPLE):
            write_recording(
                people / f"{seed}.csv", 2 * len(WAVE_CLASSES) * BOUT_SECONDS, seed, f"p{seed}"
            )
        settings = {"data.source": "table", "data.path": people, "split.protocol": "subject"}
        config_flags = [f"--config.{key}={value}" for key, value in (settings | overrides).items()]
        measure("train", f"--config={flags.config}", f"--workdir={workdir}", *config_flags)
        print("| job | time | peak memory |\n|---|---:|---:|")
        lengths = {"a minute's file": 60, f"{flags.hours:g} h": 3600 * flags.hours}
        for job, length in lengths.items():
            source = write_recording(Path(scratch, "new.csv"), length, PEOPLE)
            paths = f"--workdir={workdir}", f"--input={source}", f"--output={scratch}/timeline.csv"
            seconds, gigabytes = measure("predict", *paths)
            print(f"| {job} | {seconds:.1f} s | {gigabytes:.2f} GB |", flush=True)
        median, slow = 1000 * np.quantile(in_new_process(streamed_seconds, workdir), (0.5, 0.95))
    print(f"| a streamed window | {median:.1f} ms; 95% within {slow:.1f} | |\n\n{device().name}")


if __name__ == "__main__":
    run(main)
