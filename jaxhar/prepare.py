"""Fetches and reads a data set, stores it, and says what it holds."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from jaxhar.core.cli import run
from jaxhar.core.errors import UserError
from jaxhar.core.files import user_path
from jaxhar.core.plugins import plugin_names
from jaxhar.data.options import ReadOptions

USAGE = "%(prog)s NAME [--path PATH] [--config.data.KEY=VALUE ...] [options]"
FIGURE_FORMATS = (".png", ".svg", ".pdf")


def figure_path(text: str) -> Path:
    if Path(text).suffix.lower() not in FIGURE_FORMATS or Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"name a file ending in {', '.join(FIGURE_FORMATS)}")
    return user_path(text)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("jaxhar prepare", USAGE, __doc__, allow_abbrev=False)
    names = ", ".join(plugin_names("data_prep"))
    flags.add_argument("name", metavar="NAME", help=f"one of {names}; or your own .py file")
    flags.add_argument("--path", "--config.data.path", default="", help="a file, folder or zip")
    flags.add_argument("--figure", type=figure_path, help="where to draw one example of each class")
    flags.add_argument("--json", action="store_true", help="print the summary as JSON")
    flags.add_argument("--rebuild", action="store_true", help="parse even if the store is current")
    settings = flags.add_argument_group("how to read the files, as for train (docs/your-data.md)")
    for field in fields(ReadOptions):
        kind = type(field.default)
        settings.add_argument(
            f"--config.data.{field.name}",
            dest=field.name,
            type=kind,
            default=field.default,
            metavar="TEXT" if kind is str else "NUMBER",
        )
    return flags


def main(argv: Sequence[str]) -> None:
    flags = parser().parse_args(argv)

    from jaxhar.core.files import cache_dir
    from jaxhar.data.sources import prepare_dataset
    from jaxhar.data.summary import summarise
    from jaxhar.report.examples import save_examples
    from jaxhar.report.terminal import dataset_summary, fact_line

    options = ReadOptions(**{f.name: getattr(flags, f.name) for f in fields(ReadOptions)})
    dataset, store = prepare_dataset(flags.name, flags.path, options, rebuild=flags.rebuild)
    figure = flags.figure or cache_dir() / "examples" / f"{dataset.name}.png"
    try:
        save_examples(dataset, figure)
    except OSError as error:
        remedy = "Make room there, or name another place with --figure."
        raise UserError(f"{figure}: cannot be written ({error.strerror}). {remedy}") from error
    summary = summarise(dataset)
    made = {"figure": str(figure), **({"store": str(store)} if store else {})}
    if flags.json:
        print(json.dumps({**summary, **made}, indent=2))
    else:
        print(dataset_summary(summary), "", *(fact_line(*fact) for fact in made.items()), sep="\n")


if __name__ == "__main__":
    run(main)
