"""Writes a run's model as one ONNX file, checked against onnxruntime."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec

from jaxhar.core.cli import run
from jaxhar.core.errors import UserError, listing
from jaxhar.core.files import user_path


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("jaxhar export", description=__doc__, allow_abbrev=False)
    flags.add_argument("--workdir", type=user_path, required=True, help="a run, or its model/")
    flags.add_argument("--output", type=user_path, required=True, help="the .onnx file to write")
    flags.add_argument("--member", type=int, help="default: the deployed member, or else the first")
    return flags


def main(argv: Sequence[str]) -> None:
    flags = parser().parse_args(argv)
    if not all(map(find_spec, ("onnx", "onnxruntime"))):
        raise UserError(
            "Export needs onnx and onnxruntime. Run pip install '.[export]' in jaxhar's folder."
        )

    from jaxhar.engine.runtime import start_jax
    from jaxhar.inference.model import (
        DEPLOYED,
        DEPLOYED_MODEL_NOTE,
        load_model,
        model_folder,
        saved_members,
    )
    from jaxhar.onnx.export import check_output, export_model, export_summary

    check_output(flags.output)
    start_jax()
    folder, output = model_folder(flags.workdir), flags.output
    model, members = load_model(folder, flags.member), saved_members(folder)
    print(export_summary(model.task, output, export_model(model, output)))
    if flags.member is None and members[0] == DEPLOYED:
        print(f"note: {DEPLOYED_MODEL_NOTE}")
    elif flags.member is None and len(members) > 1:
        print(f"note: this is the first of the members {listing(members)}; see --member")


if __name__ == "__main__":
    run(main)
