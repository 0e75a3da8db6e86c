"""Times a whole `search` command against a peer that trains the same candidates one by one.

The peer is reservoirpy for the ESN and PyTorch for AHDAN. jaxhar's time includes compiling and the
winner's run, while the peer's leaves out its start-up and preprocessing. Run it on an otherwise
idle machine.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.jobs import write_search_job
from benchmarks.timing import device, in_new_process, markdown_table, run_peer, time_jaxhar
from jaxhar.core.cli import OVERRIDES_HELP, parse_with_overrides, run
from jaxhar.experiments.config_file import read_config_file
from jaxhar.experiments.searches.job import make_job

# By model: the peer's name, its module in `benchmarks.peers`, and its modes.
PEERS = {
    "esn": ("reservoirpy", "reservoirpy_search", ["jax-1", "numpy-1", f"numpy-{os.cpu_count()}"]),
    "ahdan": ("PyTorch", "torch_search", ["eager"]),
}


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False)
    flags.add_argument("--config", default="esn_utd_mhad", help="a config of esn or ahdan")
    flags.add_argument("--python", default=sys.executable, help="the Python that has the peers")
    flags.add_argument("--modes", nargs="+", help="default: all of the peer's modes")
    flags.add_argument(
        "--every", type=int, default=1, help="give the peer every Nth candidate, and scale its time"
    )
    return flags


def main(argv: Sequence[str]) -> None:
    flags, overrides = parse_with_overrides(parser(), argv)
    job = make_job(read_config_file(flags.config), overrides)
    peer, module, modes = PEERS[job.base.model["name"]]
    with tempfile.TemporaryDirectory() as folder:
        workdir, cache, job_file = (Path(folder, name) for name in ("run", "cache", "job.npz"))
        timing = time_jaxhar("search", flags.config, overrides, workdir, cache)
        with (workdir / "trials.csv").open() as file:
            trials = [row for row in csv.DictReader(file) if not row["repeats"]]
        sample = trials[:: flags.every]
        candidates = [{g.key: json.loads(row[g.key]) for g in job.search.space} for row in sample]
        title = in_new_process(write_search_job, job.base, candidates, job_file)
        results = {"jaxhar": (timing.seconds, [float(row["accuracy"] or 0) for row in sample])}
        for mode in flags.modes or modes:
            printed, _ = run_peer(flags.python, module, job_file, mode)
            scaled_seconds = printed["seconds"] * len(trials) / len(sample)
            results[f"{peer} {mode}"] = scaled_seconds, printed["accuracies"]
    fastest_peer = min(seconds for name, (seconds, _) in results.items() if name != "jaxhar")
    rows = [
        [
            name,
            f"{seconds:.1f} s",
            f"{fastest_peer / seconds:.2f}",
            f"{np.mean(accuracies):.1%}",
            f"{max(accuracies):.1%}",
        ]
        for name, (seconds, accuracies) in results.items()
    ]
    print(f"{device().name}\n\n{title}: {len(trials)} candidates, {len(sample)} run by the peer\n")
    print(markdown_table(["", "time", "speed", "mean validation accuracy", "best"], rows))


if __name__ == "__main__":
    run(main)
