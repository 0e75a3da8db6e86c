"""Times `train` on growing amounts of generated data, resident and streamed. It needs Linux.

python -m benchmarks.scaling [--data 1 10 harth] [--models esn] [--modes streamed] [--shrink 10]

Times are of the whole command: starting, reading, compiling, training, scoring and writing.
The default recipe takes minutes at these sizes, so it runs in full only with `--models custom`.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks import reading
from benchmarks.timing import device, in_new_process, markdown_table, measure_cold_training
from jaxhar.core.cli import run

WINDOWS, WINDOW, CHANNELS, PEOPLE, CLASSES = 10_299, 128, 9, 30, 6  # As in UCI-HAR.
HARTH, HARTH_ROWS = "harth", 6_500_000
_ONE_SPLIT = {"split.protocol": "subject", "train.deploy": False}
_FIXED = {**_ONE_SPLIT, "data.window": WINDOW, "data.stride": WINDOW // 2, "data.class_windows": 0}
_NETWORK = {"model.name": "mlp", "train.epochs": 2, "train.batch_size": 128}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {  # A config and its overrides.
    "network": ("custom", _FIXED | _NETWORK),
    "esn": ("custom", _FIXED | {"model.name": "esn", "model.units": 64}),
    "custom:quick": ("custom:quick", _ONE_SPLIT),
    "custom": ("custom", _ONE_SPLIT),
}
MODES = {"resident": 0, "streamed": 0.25}  # `train.device_memory`, as a fraction of the data.
HEADER = ["data", "model", "mode", "windows", "time", "CPU time", "time per window", "peak memory"]


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    sizes = ["1", "3", "10", HARTH]
    flags.add_argument(
        "--data", nargs="+", choices=sizes, default=sizes, help="multiples of UCI-HAR"
    )
    flags.add_argument(
        "--models",
        nargs="+",
        choices=list(MODELS),
        help="by default network and esn, and on HARTH custom:quick",
    )
    flags.add_argument("--modes", nargs="+", choices=list(MODES), default=list(MODES))
    flags.add_argument("--shrink", type=float, default=1, help="divides every size")
    return flags


def main(argv: Sequence[str]) -> None:
    flags, rows = parser().parse_args(argv), []
    for data in flags.data:
        with tempfile.TemporaryDirectory() as scratch:
            # A command inherits its parent's peak memory, so this process must stay small.
            size = in_new_process(write_data, Path(scratch), data, flags.shrink)
            source = {"data.path": scratch, "data.pattern": "{subject}.*"}
            models = flags.models or [
                "network",
                "esn",
                *(["custom:quick"] if data == HARTH else []),
            ]
            for model, mode in product(models, flags.modes):
                config, overrides = MODELS[model]
                kept = size / 5 if config.endswith("quick") else size  # It uses fewer windows.
                memory = {"train.device_memory": MODES[mode] * kept / 1e9}
                name = "HARTH" if data == HARTH else f"{data} x UCI-HAR"
                rows.append([name, model, mode, *measure(config, source | overrides | memory)])
                print(*rows[-1], sep=", ", file=sys.stderr)
    shrunk = f", at 1/{flags.shrink:g} of the size" if flags.shrink != 1 else ""
    print(f"{device().name}; generated data{shrunk}", markdown_table(HEADER, rows), sep="\n\n")


def write_data(folder: Path, data: str, shrink: float) -> int:
    """Writes one file per person, and returns the size of all samples as float32, in bytes."""
    if data == HARTH:
        reading.write_folder(folder, rows := int(HARTH_ROWS / shrink))
        return 4 * rows * len(reading.CHANNELS)
    rng, runs = np.random.default_rng(0), PEOPLE * CLASSES
    run_rows = (1 + max(1, round(WINDOWS * int(data) / shrink / runs))) * WINDOW // 2
    labels = np.repeat(np.arange(CLASSES), run_rows)
    times = np.arange(len(labels)) / 50
    wave = np.sin(2 * np.pi * (1 + labels) * times).astype(np.float32)
    for person in range(PEOPLE):
        values = wave + rng.standard_normal((CHANNELS, len(labels)), np.float32)
        channels = {f"channel_{number}": column for number, column in enumerate(values)}
        table = pa.table({"time": times, **channels, "label": labels})
        parquet.write_table(table, folder / f"s{person:02}.parquet", use_dictionary=False)
    return 4 * runs * run_rows * CHANNELS


def measure(config: str, settings: Mapping[str, Any]) -> list[str]:
    """Trains once, and returns the columns of `HEADER` from "windows" on."""
    use = measure_cold_training(config, settings)
    if not (match := re.search(r"\(([\d,]+)\s+windows", use.log)):
        raise RuntimeError(f"train did not say how many windows it has:\n{use.log}")
    return [
        match[1],
        f"{use.seconds:.1f} s",
        f"{use.cpu_seconds:.1f} s",
        f"{1e6 * use.seconds / int(match[1].replace(',', '')):,.0f} µs",
        f"{use.peak_megabytes:,.0f} MB",
    ]


if __name__ == "__main__":
    run(main)
