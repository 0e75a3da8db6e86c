"""Times a whole `search` command, compiling and the winner's run included, beside a peer.

The peer takes the same distinct candidates in turn: reservoirpy for the ESN, PyTorch for AHDAN.
Its start-up and preprocessing are not counted. Run it on an otherwise idle machine.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

# This process and those it starts share the accelerator, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from jaxhar.experiments.members import first_member, roles

from benchmarks.jobs import head, markdown, preprocessed, timed, write_job
from benchmarks.networks import time_command
from jaxhar.core.cli import OVERRIDES_HELP, parse_with_overrides, run
from jaxhar.engine.cores import device_name
from jaxhar.engine.initial import initial_variables
from jaxhar.experiments.config_file import read_config_file
from jaxhar.experiments.dataset import DataCache
from jaxhar.experiments.experiment import resolve
from jaxhar.experiments.run_folder import RunFolder
from jaxhar.experiments.searches.job import SearchJob, make_job
from jaxhar.models.stages import Gradient

# By model: the peer's name, module and modes.
PEERS = {
    "esn": ("reservoirpy", "reservoirpy_search", ["jax-1", "numpy-1", f"numpy-{os.cpu_count()}"]),
    "ahdan": ("PyTorch", "torch_search", ["eager"]),
}


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False)
    flags.add_argument("--config", default="esn_utd_mhad", help="of the model esn or ahdan")
    flags.add_argument("--python", default=sys.executable, help="the Python that has the peers")
    flags.add_argument("--modes", nargs="+", help="default: all of the peer's")
    flags.add_argument(
        "--every", type=int, default=1, help="give the peer each Nth candidate, and scale its time"
    )
    return flags


def main(argv: Sequence[str]) -> None:
    flags, changes = parse_with_overrides(parser(), argv)
    job = make_job(read_config_file(flags.config), changes)
    peer, module, modes = PEERS[job.base.model["name"]]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        ours = time_command("search", flags.config, changes, scratch / "run", scratch / "cache")
        with (scratch / "run" / "trials.csv").open() as file:
            trials = [row for row in csv.DictReader(file) if not row["repeats"]]
        sample = trials[:: flags.every]
        genes = [{g.key: json.loads(row[g.key]) for g in job.search.space} for row in sample]
        title = _write_job(job, genes, scratch / "job.npz")
        rows = {"jaxhar": (ours.seconds, [float(row["accuracy"] or 0) for row in sample])}
        for mode in flags.modes or modes:
            command = [flags.python, "-m", f"benchmarks.peers.{module}", scratch / "job.npz", mode]
            theirs = json.loads(timed(command).output.splitlines()[-1])
            seconds = theirs["seconds"] * len(trials) / len(sample)
            rows[f"{peer} {mode}"] = seconds, theirs["accuracies"]
    best = min(seconds for who, (seconds, _) in rows.items() if who != "jaxhar")
    cells = [
        (who, f"{time:.1f} s", f"{best / time:.2f}", f"{np.mean(own):.1%}", f"{max(own):.1%}")
        for who, (time, own) in rows.items()
    ]
    print(f"{device_name()}\n\n{title}: {len(trials)} candidates, {len(sample)} run by the peer\n")
    print(markdown(["", "time", "speed", "mean validation accuracy", "best"], cells))


def _write_job(job: SearchJob, genes: list[dict], path: Path) -> str:
    material = DataCache().material(job.base)
    base = resolve(job.base, RunFolder(path.parent), material)
    member, last = first_member(roles(base)[0]), base.recipe[-1]
    stages = [stage for stage in base.recipe if "statistics" in stage.name]
    batches = preprocessed(
        material, {"train": member.train, "validation": member.validation}, stages
    )
    stream, variables, arrays = material.task.only_stream(), {}, dict[str, Any]()
    for role, batch in batches.items():
        whole = np.full(len(batch.labels), batch.streams[stream].shape[1])
        arrays[f"{role}/lengths"] = batch.lengths.get(stream, whole)
    if isinstance(last, Gradient):
        variables = initial_variables(last, 0, head(batches["train"]))
        arrays["expected"] = last.network.apply(variables, head(batches["train"]), False)
    else:
        arrays["folds"] = member.folds
    settings = {"genes": genes, "padded": material.task.inputs[stream].padded}
    write_job(path, job.base, batches, variables, settings=settings, **arrays)
    return f"{job.base.model['name']} on {material.examples.dataset.name}"


if __name__ == "__main__":
    run(main)
