"""Times reading and windowing a folder of HARTH's size and layout, beside pandas.

python -m benchmarks.reading [--rows 6500000] [--repeats 3]
"""

import argparse
import importlib.util
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import in_new_process

PEOPLE = 22
CHANNELS = [f"{place}_{axis}" for place in ("back", "thigh") for axis in "xyz"]
WINDOW, STRIDE = 150, 75
RUN_ROWS = 2000  # The label changes after this many rows.


def write_folder(folder: Path, rows: int) -> None:
    """Writes one CSV per person at 50 Hz, with dates and full-precision numbers, like HARTH's."""
    import pyarrow as pa
    from pyarrow import csv

    rng, count = np.random.default_rng(0), rows // PEOPLE
    stamps = np.datetime64("2019-01-12T00:00:00.000") + 20 * np.arange(count)
    for person in range(PEOPLE):
        values = dict(zip(CHANNELS, rng.normal(size=(len(CHANNELS), count)), strict=True))
        table = pa.table({"timestamp": stamps, **values, "label": np.arange(count) // RUN_ROWS % 8})
        csv.write_csv(table, folder / f"S{person:03}.csv")


def with_jaxhar(folder: Path) -> np.ndarray:
    from jaxhar.data.options import ReadOptions
    from jaxhar.data.recording import Dataset
    from jaxhar.data.table import read_table
    from jaxhar.data.windows import Windowing, cut_windows, index_windows, input_specs

    dataset = Dataset("table", tuple(read_table(folder, ReadOptions(pattern="{subject}.csv"))))
    windowing = Windowing(WINDOW, STRIDE)
    index = index_windows(dataset, "signal", windowing)
    return cut_windows(dataset, index, input_specs(dataset, (), windowing)).streams["signal"]


def with_pandas(folder: Path, engine: str) -> np.ndarray:
    """Reads as a user who knows the layout would: it cuts at gaps and labels, with no checks."""
    import pandas as pd

    windows = []
    for file in sorted(folder.iterdir()):
        frame = pd.read_csv(file, parse_dates=["timestamp"], engine=engine)
        values = frame[CHANNELS].to_numpy(np.float32)
        cuts = (frame.label.diff() != 0) | (frame.timestamp.diff() > pd.Timedelta("200ms"))
        for start, stop in pairwise([*np.flatnonzero(cuts), len(frame)]):
            windows += [values[i : i + WINDOW] for i in range(start, stop - WINDOW + 1, STRIDE)]
    return np.stack(windows)


def measure(read: Callable[..., np.ndarray], *arguments: Any) -> tuple[float, float, int, float]:
    """Returns the seconds (imports included), peak gigabytes, number of windows and their sum."""
    began = time.perf_counter()
    windows = read(*arguments)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    return seconds, gigabytes, len(windows), float(windows.sum(dtype=np.float64))


def compare(folder: Path, rows: int, repeats: int) -> None:
    readers: dict[str, tuple[Any, ...]] = {"jaxhar": (with_jaxhar, folder)}
    if importlib.util.find_spec("pandas"):
        readers |= {
            f"pandas, {name} engine": (with_pandas, folder, name) for name in ("c", "pyarrow")
        }
    megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    checksums = []
    for name, call in readers.items():
        runs = sorted(in_new_process(measure, *call) for _ in range(repeats))
        seconds, gigabytes, count, checksum = runs[len(runs) // 2]
        checksums.append(checksum)
        cells = f"{rows:,} | {megabytes:.0f} | {name} | {seconds:.1f} | {gigabytes:.2f} | {count:,}"
        print(f"| {cells} |", flush=True)
    if not np.allclose(checksums, checksums[0], rtol=0, atol=1e-2):
        sys.exit(f"The readers' windows differ: their sums are {checksums}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_500_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median run is shown")
    flags = parser.parse_args()
    if not importlib.util.find_spec("pandas"):
        print("Install pandas to time it too.\n")
    print("| rows | MB | reader | seconds | peak GB | windows |\n|---:|---:|---|---:|---:|---:|")
    for rows in (flags.rows // 10, flags.rows):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_folder, Path(folder), rows)
            compare(Path(folder), rows, flags.repeats)


if __name__ == "__main__":
    main()
