"""Trains every model on the same folds of every data set, and writes the tables for a paper."""

import argparse
import sys
from collections.abc import Sequence

from jaxhar.core.cli import (
    OVERRIDES_HELP,
    add_dry_run_and_shard_flags,
    finish_shard,
    parse_with_overrides,
    run,
)
from jaxhar.core.errors import UserError
from jaxhar.core.files import user_path
from jaxhar.engine.distributed import as_job


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        "jaxhar leaderboard", description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False
    )
    for name, metavar, text in (
        ("--model", "NAME_OR_FILE", "built-in models, or Python files with your own"),
        ("--data", "NAME_OR_PATH", "public data sets, or files, folders and zips of your own"),
    ):
        flags.add_argument(
            name, nargs="+", action="extend", required=True, metavar=metavar, help=text
        )
    flags.add_argument(
        "--workdir", type=user_path, required=True, metavar="DIR", help="the folder to write"
    )
    flags.add_argument("--folds", type=int, metavar="N", help="folds of people (default: 5)")
    flags.add_argument("--seeds", type=int, metavar="N", help="seeds for each fold (default: 1)")
    add_dry_run_and_shard_flags(flags)
    return flags


@as_job
def main(argv: Sequence[str]) -> None:
    flags, overrides = parse_with_overrides(parser(), argv)
    for flag, key in (("folds", "split.folds"), ("seeds", "train.seeds")):
        value = getattr(flags, flag)
        if value is not None and overrides.setdefault(key, str(value)) != str(value):
            raise UserError(f"--{flag} and --config.{key} disagree. Give only one of them.")

    from jaxhar.experiments.dry_run import dry_run
    from jaxhar.experiments.leaderboard import plan_leaderboard, run_leaderboard, train_shard
    from jaxhar.report.leaderboard import leaderboard_summary

    plan = plan_leaderboard(flags.model, flags.data, overrides, flags.workdir)
    if flags.dry_run:
        print(dry_run(plan.labels, merge=False))
    elif flags.shard:
        finish_shard(flags.shard, *train_shard(plan, flags.shard))
    else:
        board = run_leaderboard(plan)
        print(leaderboard_summary(board, flags.workdir))
        if board.has_failures:
            sys.exit(1)


if __name__ == "__main__":
    run(main)
