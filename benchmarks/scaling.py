"""Times `train` on more and more generated data, resident and streamed. For Linux.

python -m benchmarks.scaling [--data 1 10 harth] [--models esn] [--modes streamed] [--shrink 10]

Times are of the whole command: starting, reading, compiling, training, scoring and writing.
The default recipe takes minutes at these sizes, so it runs in full only with `--models custom`.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks import reading
from benchmarks.jobs import markdown
from jaxhar.core.cli import run
from jaxhar.engine.runtime import device_name

WINDOWS, WINDOW, CHANNELS, PEOPLE, CLASSES = 10_299, 128, 9, 30, 6  # As in UCI-HAR.
HARTH, HARTH_ROWS = "harth", 6_500_000
_ONE_SPLIT = {"split.protocol": "subject", "train.deploy": False}
_FIXED = {**_ONE_SPLIT, "data.window": WINDOW, "data.stride": WINDOW // 2, "data.class_windows": 0}
_NETWORK = {"model.name": "mlp", "train.epochs": 2, "train.batch_size": 128}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {  # A config, and changes to it.
    "network": ("custom", _FIXED | _NETWORK),
    "esn": ("custom", _FIXED | {"model.name": "esn", "model.units": 64}),
    "custom:quick": ("custom:quick", _ONE_SPLIT),
    "custom": ("custom", _ONE_SPLIT),
}
MODES = {"resident": 0, "streamed": 0.25}  # `train.device_memory`, as a share of the samples.
HEADER = ["data", "model", "mode", "windows", "time", "CPU time", "time a window", "peak memory"]


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    sizes = ["1", "3", "10", HARTH]
    flags.add_argument("--data", nargs="+", choices=sizes, default=sizes, help="times UCI-HAR")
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
            # In a process of its own, since a command's peak memory starts from this one's.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                size = pool.submit(write_data, Path(scratch), data, flags.shrink).result()
            source = {"data.path": scratch, "data.pattern": "{subject}.*"}
            models = flags.models or ["network", "esn", *["custom:quick"] * (data == HARTH)]
            for model, mode in product(models, flags.modes):
                config, changes = MODELS[model]
                kept = size / 5 if config.endswith("quick") else size  # It thins the windows.
                memory = {"train.device_memory": MODES[mode] * kept / 1e9}
                name = "HARTH" if data == HARTH else f"{data} x UCI-HAR"
                rows.append([name, model, mode, *measure(config, source | changes | memory)])
                print(*rows[-1], sep=", ", file=sys.stderr)
    shrunk = f", at 1/{flags.shrink:g} of the size" if flags.shrink != 1 else ""
    print(f"{device_name()}; generated data{shrunk}", markdown(HEADER, rows), sep="\n\n")


def write_data(folder: Path, data: str, shrink: float) -> int:
    """Writes a file a person, and returns the bytes of all samples as float32."""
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
        channels = {f"channel_{number}": own for number, own in enumerate(values)}
        table = pa.table({"time": times, **channels, "label": labels})
        parquet.write_table(table, folder / f"s{person:02}.parquet", use_dictionary=False)
    return 4 * runs * run_rows * CHANNELS


def measure(config: str, settings: Mapping[str, Any]) -> list[str]:
    """The last columns of `HEADER`, for one command that starts with no compiled programs."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "jaxhar.train", f"--config={config}"]
        command += [f"--workdir={scratch}/run", *(f"--config.{k}={v}" for k, v in settings.items())]
        environment, began = os.environ | {"JAXHAR_CACHE": f"{scratch}/cache"}, time.perf_counter()
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if status or not (found := re.search(r"\(([\d,]+)\s+windows", output)):
        raise RuntimeError(f"{' '.join(command)} failed:\n{output}")
    return [
        found[1],
        f"{seconds:.1f} s",
        f"{usage.ru_utime + usage.ru_stime:.1f} s",
        f"{1e6 * seconds / int(found[1].replace(',', '')):,.0f} µs",
        f"{usage.ru_maxrss * 1024 / 1e6:,.0f} MB",
    ]


if __name__ == "__main__":
    run(main)
