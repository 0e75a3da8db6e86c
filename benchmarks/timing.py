"""Runs and times commands, and formats what was measured.

A TPU admits only one process at a time, and JAX reserves most of a GPU's memory when it starts. So
the process that drives a benchmark never starts JAX itself: whatever needs a device runs as a
command (`run_timed`) or in a short-lived child (`in_new_process`), one after another.
"""

import functools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# One contender's measurement, with times in seconds per member. A failure has only "error".
#   steady:    an epoch, or fitting and predicting, once everything is compiled
#   first:     the whole command, with no compiled programs in the cache
#   second:    the whole command again, for jaxhar only
#   compiled:  the names of the programs that "first" and "second" compiled, for jaxhar only
#   accuracy:  on the test set
Result = dict[str, Any]

# With this in its environment, JAX logs each program that it needs, and each cache hit.
LOG_COMPILES = {"JAX_LOG_COMPILES": "1"}
_PROGRAM_READY = re.compile(r"Finished XLA compilation of (.*) in ")
_CACHE_HIT = "Persistent compilation cache hit"
_COMPILE_LOG = re.compile(r"Finished (tracing|jaxpr|XLA)|Compiling .* with|Persistent compilation")


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a module-level function in a new process, which has ended when this returns."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Device(NamedTuple):
    name: str  # As a run reports it, such as "2 CPU cores".
    platform: str  # "cpu", "gpu" or "tpu".
    jax_version: str

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"


@functools.cache
def device() -> Device:
    """Describes the device that jaxhar's commands use, without starting JAX in this process."""
    return in_new_process(_describe_device)


def _describe_device() -> Device:
    import jax

    from jaxhar.engine.runtime import device_name, start_jax

    start_jax()
    return Device(device_name(), jax.default_backend(), jax.__version__)


@dataclass(frozen=True)
class Timing:
    seconds: float  # The whole command.
    epoch_seconds: float  # The median time of one member's epoch, from the progress lines.
    output: str  # Standard output.
    compiled: tuple[str, ...] = ()  # The programs that it compiled, if run with `LOG_COMPILES`.


def run_timed(command: Sequence[object], **environment: str) -> Timing:
    """Runs a command with extra environment variables. Raises RuntimeError if it fails."""
    words, began = [str(word) for word in command], time.perf_counter()
    pipe, epoch_ends, log = subprocess.PIPE, [], []
    with subprocess.Popen(
        words, stdout=pipe, stderr=pipe, text=True, env=os.environ | environment
    ) as process:
        assert process.stderr
        assert process.stdout
        for line in process.stderr:
            log.append(line)
            if line.startswith("epoch "):
                epoch_ends.append((int(line.split()[1].partition("/")[0]), time.perf_counter()))
        output = process.stdout.read()
    if process.returncode:
        messages = [line for line in log if not _COMPILE_LOG.search(line)]
        raise RuntimeError(f"{' '.join(words)} failed:\n{''.join(messages[-30:])}")
    epochs, seconds = np.diff(np.reshape(epoch_ends, (-1, 2)), axis=0).T
    epoch_seconds = float(np.median(seconds / epochs)) if len(seconds) else np.nan
    return Timing(time.perf_counter() - began, epoch_seconds, output, _compiled_programs(log))


def _compiled_programs(log: Sequence[str]) -> tuple[str, ...]:
    """Lists the programs that did not come from the cache.

    JAX logs a cache hit before it logs that program as finished, but other threads' lines may come
    in between, so the hits are counted.
    """
    names, pending_hits = [], 0
    for line in log:
        pending_hits += _CACHE_HIT in line
        if match := _PROGRAM_READY.search(line):
            if pending_hits:
                pending_hits -= 1
            else:
                names.append(match[1])
    return tuple(names)


def jaxhar_command(
    name: str, config: str, overrides: Mapping[str, Any], workdir: Path
) -> list[str]:
    """Returns the command line of `train`, `sweep` or `search`."""
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    module = f"jaxhar.{name}"
    return [sys.executable, "-m", module, f"--config={config}", f"--workdir={workdir}", *flags]


def time_jaxhar(
    name: str, config: str, overrides: Mapping[str, str], workdir: Path, cache: Path
) -> Timing:
    """Times `train` or `search` without refitting. It keeps its compiled programs in `cache`."""
    return run_timed(
        jaxhar_command(name, config, {"train.refit": "never", **overrides}, workdir),
        JAX_COMPILATION_CACHE_DIR=str(cache),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        **LOG_COMPILES,
    )


def run_peer(python: str, module: str, *arguments: object, **environment: str) -> tuple[Any, float]:
    """Runs a module of `benchmarks.peers`. Returns the JSON that it printed, and its seconds."""
    timing = run_timed([python, "-m", f"benchmarks.peers.{module}", *arguments], **environment)
    return json.loads(timing.output.splitlines()[-1]), timing.seconds


class ResourceUse(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    log: str  # Standard output and standard error.


def measure_cold_training(config: str, overrides: Mapping[str, Any]) -> ResourceUse:
    """Runs `train` with an empty cache of data and compiled programs. It needs Linux."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        command = jaxhar_command("train", config, overrides, Path(scratch, "run"))
        environment, began = os.environ | {"JAXHAR_CACHE": f"{scratch}/cache"}, time.perf_counter()
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        log.seek(0)
        text = log.read()
    if status:
        raise RuntimeError(f"{' '.join(command)} failed:\n{text}")
    return ResourceUse(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, text)


def read_metrics(workdir: Path) -> dict[str, Any]:
    return json.loads((workdir / "metrics.json").read_bytes())


def capture_errors(measure: Callable[[], Result]) -> Result:
    """Returns an exception as a result, so that one failure does not stop other measurements."""
    try:
        return measure()
    except Exception:
        return {"error": traceback.format_exc()}


def format_seconds(result: Result, key: str) -> str:
    if "error" in result:
        return "failed"
    if key not in result:
        return ""
    return f"{result[key]:.3g} s" if result[key] < 100 else f"{result[key]:,.0f} s"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Unlike `jaxhar.report.tables.markdown`, this lets a cell hold markup."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
