"""Turns new recordings into a timeline and its picture, and scores it if they have labels."""

import argparse
from collections.abc import Sequence

from jaxhar.core.cli import parse_with_overrides, run
from jaxhar.core.files import user_path


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        "jaxhar predict",
        description=__doc__,
        epilog="--config.data.KEY=VALUE says how to read --input, where it differs from training.",
        allow_abbrev=False,
    )
    add = flags.add_argument
    add("--workdir", type=user_path, required=True, help="a run folder, or its model folder")
    add("--input", type=user_path, required=True, help="a file, folder or zip")
    add("--output", type=user_path, default="timeline.csv", help="the picture goes beside it")
    add("--labels", type=user_path, help="a file of start,end,label to score against")
    add("--member", type=int, help="default: the deployed member, or else the first")
    add(
        "--min-confidence",
        type=float,
        help="below this the label is unknown (default: a fifth of the way from chance to 1)",
    )
    add("--smoothing", type=float, help="0 is none; above the usual 1 gives longer segments")
    add("--stride", type=int, help="samples between windows (default: half a window)")
    add("--any-scale", action="store_true", help="accept values that look like another unit")
    return flags


def main(argv: Sequence[str]) -> None:
    flags, changes = parse_with_overrides(parser(), argv)

    from jaxhar.report.timeline_files import Outputs, start_painter
    from jaxhar.report.timeline_text import timeline_summary

    outputs = Outputs(flags.output)
    outputs.check(flags.input, flags.labels)
    with start_painter() as painter:
        from jaxhar.engine.runtime import start_jax
        from jaxhar.inference.deciding import Choices
        from jaxhar.inference.outcome import describe
        from jaxhar.inference.predictor import load

        start_jax()
        predictor = load(flags.workdir, flags.member)
        choices = Choices(flags.min_confidence, flags.smoothing, flags.stride, flags.any_scale)
        settings = {key.removeprefix("data."): value for key, value in changes.items()}
        dataset = predictor.read(flags.input, settings, flags.labels)
        timelines = predictor.timelines_of(dataset, choices)
        outcome = describe(timelines, predictor)
        written = outputs.write(timelines, predictor.classes, outcome, painter)
    print(timeline_summary(outcome, written))


if __name__ == "__main__":
    run(main)
