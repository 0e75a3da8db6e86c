"""Searches a config's settings on validation people, then trains and tests the winner."""

import argparse
from collections.abc import Sequence
from typing import Any

from jaxhar.core.cli import config_parser, parse_with_overrides, run
from jaxhar.core.files import user_path
from jaxhar.engine.distributed import as_job


def parser() -> argparse.ArgumentParser:
    flags = config_parser("search", __doc__)
    flags.add_argument("--workdir", type=user_path, required=True, help="the winner's run folder")
    flags.add_argument(
        "--gene",
        action="append",
        default=[],
        metavar="KEY=KIND:A,B",
        help="real, log or integer from A to B, or a choice of A, B, ...; may be repeated, and "
        "replaces the config's space",
    )
    flags.add_argument("--dry-run", action="store_true", help="estimate the time")
    return flags


@as_job
def main(argv: Sequence[str]) -> None:
    flags, changes = parse_with_overrides(parser(), argv)

    from jaxhar.experiments.config_file import read_config_file
    from jaxhar.experiments.library import Library
    from jaxhar.experiments.searches.forecast import forecast
    from jaxhar.experiments.searches.job import make_job
    from jaxhar.experiments.searches.searching import search_and_train
    from jaxhar.experiments.searches.space import parse_gene
    from jaxhar.report.terminal import run_summary, search_summary

    space: dict[str, Any] = {"search.space": [*map(parse_gene, flags.gene)]} if flags.gene else {}
    job = make_job(read_config_file(flags.config), changes | space)
    if flags.dry_run:
        print(forecast([job], Library()))
        return
    record, metrics = search_and_train(job, flags.workdir)
    print(search_summary(record, flags.workdir), run_summary(metrics, flags.workdir), sep="\n")


if __name__ == "__main__":
    run(main)
