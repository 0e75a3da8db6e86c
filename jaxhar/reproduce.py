"""Makes a paper's tables and figures: published, ours under its protocol, ours on unseen people."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxhar.core.cli import (
    OVERRIDES_HELP,
    SHARD_HELP,
    finish_shard,
    parse_shard,
    parse_with_overrides,
    run,
)
from jaxhar.core.files import user_path
from jaxhar.engine.distributed import as_job

PAPERS = ("parnet", "ahdan", "cbam", "two_stream", "drtn")
SEEDS = {"quick": 2, "paper": 3}


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        "jaxhar reproduce", description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False
    )
    flags.add_argument("--paper", required=True, choices=PAPERS)
    flags.add_argument("--budget", choices=SEEDS, default="quick", help="default: quick")
    flags.add_argument("--workdir", type=user_path, help="default: runs/PAPER-BUDGET")
    flags.add_argument("--data", default="", help="a file, folder or zip to run the tables on")
    flags.add_argument(
        "--table", type=int, action="extend", nargs="+", metavar="N", help="default: all"
    )
    flags.add_argument(
        "--model", action="extend", nargs="+", default=[], metavar="ROW", help="default: all"
    )
    flags.add_argument(
        "--gene", action="append", default=[], metavar="KEY=KIND:A,B", help="as for search"
    )
    flags.add_argument("--seeds", type=int, metavar="N", help="default: 2 if quick, else 3")
    only = flags.add_mutually_exclusive_group()
    only.add_argument("--dry-run", action="store_true", help="list the cells and estimate the time")
    only.add_argument("--shard", type=parse_shard, metavar="I/N", help=SHARD_HELP)
    return flags


@as_job
def main(argv: Sequence[str]) -> None:
    flags, changes = parse_with_overrides(parser(), argv)

    from jaxhar.experiments.papers.reproduction import preview, reproduce, reproduce_share
    from jaxhar.experiments.papers.request import Request
    from jaxhar.report.tables import plain_text

    paper = importlib.import_module(f"jaxhar.experiments.papers.{flags.paper}").PAPER
    seeds = SEEDS[flags.budget] if flags.seeds is None else flags.seeds
    tables = sorted(set(flags.table or paper.tables))
    request = Request(
        paper, flags.budget, seeds, flags.data, tables, changes, flags.model, flags.gene
    )
    workdir = flags.workdir or Path("runs", f"{flags.paper}-{flags.budget}")
    if flags.dry_run:
        print(preview(request, workdir))
        return
    if flags.shard:
        finish_shard(flags.shard, *reproduce_share(request, workdir, flags.shard))
        return
    result = reproduce(request, workdir)
    print(*map(plain_text, result.tables), sep="\n\n", end="\n\n")
    print(f"{result.trained} cells or trials were left to train. See {workdir / 'README.md'}")
    if result.failed:
        sys.exit(f"{len(result.failed)} cells failed; the tables say why.")


if __name__ == "__main__":
    run(main)
