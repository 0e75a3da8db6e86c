"""Measures the speed targets on this machine's CPU or GPU, and prints them as Markdown.

A ratio is the fastest peer's time over ours. Finished measurements are kept in --workdir, so the
same command resumes, or just prints. Run it on an otherwise idle machine. The paths that need a
GPU have not run on one.
"""

import argparse
import functools
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# This process and those it starts share the accelerator, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

from benchmarks import cases, commands
from benchmarks.cases import Case
from benchmarks.contenders import OURS, Result
from benchmarks.jobs import on_cpu
from benchmarks.measuring import Bench, peak
from benchmarks.records import Records
from benchmarks.target_tables import ratio_tables, restart_table, search_table
from jaxhar.core.cli import OVERRIDES_HELP, parse_with_overrides, run
from jaxhar.engine.runtime import device_name, start_jax

# name: (heading, what is timed)
ROWS = {
    "networks": ("One model", "an epoch"),
    "members": ("Per model in a population", "an epoch"),
    "reservoirs": ("Reservoir and ridge", "fit and predict"),
    "images": ("(2+1)D and DRTN", "an epoch"),
    "search": ("AHDAN's search", ""),
    "restart": ("A second start", ""),
}
MODELS = *cases.PAPERS, *cases.BASELINES, "esn_256", "esn_2048", "video", "drtn"
_RESTARTED = "train", "evaluate", "predict", "sweep", "search"


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False)
    add = flags.add_argument
    add("--python", default=sys.executable, help="the Python that has the peers")
    add("--workdir", type=Path, default="runs/targets", help="default: runs/targets")
    add("--rows", nargs="+", choices=ROWS, help="default: all, but on a CPU not the search")
    add("--models", nargs="+", choices=MODELS, default=[], help="only these, in any row")
    add("--again", choices=["ours", "peers", "all"], help="measure these anew, though finished")
    add("--members", type=int, default=64, help="the population's size (default: 64)")
    add("--all-modes", action="store_true", help="also the peers' slow-starting modes, everywhere")
    return flags


def main(argv: Sequence[str]) -> None:
    flags, changes = parse_with_overrides(parser(), argv)
    start_jax()
    records = Records(flags.workdir)
    ours, peers = (flags.again in (who, "all") for who in ("ours", "peers"))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(records, flags.python, Path(scratch), ours, peers)
        report = "\n\n".join(_sections(bench, flags, changes))
    print(report)
    if failed := sum("error" in result for result in records.fresh.values()):
        sys.exit(f"{failed} measurements failed. The same command tries them again.")


def _sections(bench: Bench, flags: argparse.Namespace, changes: Mapping[str, str]) -> Iterator[str]:
    top = bench.records.measured(bench.records.path("peak", "", "jax"), flags.again == "all", peak)
    speed = "failed" if "error" in top else f"reaches {top['speed'] / 1e9:,.0f} GFLOP/s"
    yield (
        f"{device_name()}, jax {jax.__version__}. The peak is a large float32 product, which "
        f"{speed}. Budgets are reduced: the accuracies only show that both sides learn alike."
    )
    rows = flags.rows or [row for row in ROWS if row != "search" or not on_cpu()]
    starts: dict[str, Result] = {}
    for row in (row for row in ROWS if row in rows):
        heading, unit = ROWS[row]
        if row == "restart":
            starts |= {} if flags.models else _restarted_commands(bench)
            yield from [f"## {heading}", restart_table(starts)] if starts else []
        elif measured := bench.measure(_cases(row, flags, changes)):
            yield f"## {heading}" + f" of {flags.members}" * (row == "members")
            yield search_table(measured) if row == "search" else ratio_tables(measured, unit, top)
            if row not in ("members", "search"):
                starts |= {f"`train`, {case.name}": results[OURS] for case, results in measured}
    if on_cpu():
        yield "**GPU: not measured.**"


def _cases(row: str, flags: argparse.Namespace, changes: Mapping[str, str]) -> list[Case]:
    gpu = not on_cpu()
    found = {
        "networks": cases.networks(gpu, flags.all_modes),
        "members": cases.populations(gpu, flags.members, flags.models),
        "reservoirs": cases.reservoirs(gpu, flags.all_modes),
        "images": cases.image_networks(gpu),
        "search": cases.searches(),
    }[row]
    # The search chooses its own epochs, and nothing else takes its keys.
    foreign = "train.epochs" if row == "search" else "search."
    own = {key: value for key, value in changes.items() if not key.startswith(foreign)}
    return [case.changed(own) for case in found if case.name in (flags.models or MODELS)]


def _restarted_commands(bench: Bench) -> dict[str, Result]:
    """With the cache of compiled programs where jaxhar itself puts it."""
    trial, records = commands.Trial(bench.scratch / "commands", commands.MINUTES[0]), bench.records
    return {
        f"`{name}`, {commands.CONFIGS[name]}, on simulated waves": records.measured(
            records.path("restart", trial.minutes, name),
            bench.ours_again,
            functools.partial(trial.measure, name),
        )
        for name in _RESTARTED
    }


if __name__ == "__main__":
    run(main)
