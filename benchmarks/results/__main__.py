"""Makes `results/` again, from the data sets in the folder `$JAXHAR_DATA`. It resumes."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from benchmarks.results.page import write_page
from benchmarks.results.plan import JOBS
from benchmarks.results.work import has_ended, publish, run_job
from jaxhar.core.cli import run
from jaxhar.core.errors import UserError, say
from jaxhar.core.files import user_path


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("benchmarks.results", description=__doc__, allow_abbrev=False)
    flags.add_argument("--only", nargs="+", choices=JOBS, metavar="JOB", help=", ".join(JOBS))
    flags.add_argument("--workdir", type=Path, default=Path("runs/results"))
    flags.add_argument("--output", type=Path, default=Path("results"))
    return flags


def main(argv: Sequence[str]) -> None:
    flags = parser().parse_args(argv)
    if not (data := os.environ.get("JAXHAR_DATA")):
        raise UserError("Set JAXHAR_DATA to the folder of the data sets. See results/README.md.")
    workdir = flags.workdir.resolve()
    for name in flags.only or JOBS:
        say(f"{name}: python -m jaxhar.{JOBS[name].command}")
        run_job(JOBS[name], workdir / name, user_path(data))
        if JOBS[name].makes_tables:
            publish(workdir / name, flags.output / name)
    if all(has_ended(workdir / name) for name in JOBS):
        write_page(workdir, flags.output / "README.md")


if __name__ == "__main__":
    run(main)
