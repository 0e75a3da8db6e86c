"""Compares finished runs in a table, with a paired t-test of each against the first on its data."""

import argparse
from collections.abc import Sequence

from jaxhar.core.cli import run


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("jaxhar compare", description=__doc__, allow_abbrev=False)
    flags.add_argument(
        "runs",
        nargs="+",
        metavar="[NAME=]RUN_DIR",
        help="the folder of a run, sweep or leaderboard, optionally after a name for its row",
    )
    flags.add_argument(
        "--over",
        choices=["people", "seeds"],
        default="",
        help="what the t-tests are paired over (default: people, if two or more were tested)",
    )
    flags.add_argument("--format", choices=["text", "markdown", "csv", "latex"], default="text")
    return flags


def main(argv: Sequence[str]) -> None:
    flags = parser().parse_args(argv)

    from jaxhar.report.statistics import comparison, read_runs
    from jaxhar.report.tables import FORMATS

    print(FORMATS[flags.format](comparison(read_runs(flags.runs), flags.over)).rstrip())


if __name__ == "__main__":
    run(main)
