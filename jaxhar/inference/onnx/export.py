"""A trained model as one ONNX file, which is put in place only if it agrees with the model."""

from pathlib import Path

import jax
import jax.numpy as jnp
from onnx import ModelProto, helper

from jaxhar.core.errors import UserError
from jaxhar.core.files import atomic
from jaxhar.engine.data import as_batch
from jaxhar.inference.model import Model
from jaxhar.inference.onnx.check import Difference, compare
from jaxhar.inference.onnx.signature import OUTPUT, as_windows, example_inputs, metadata
from jaxhar.inference.onnx.translate import translate
from jaxhar.inference.onnx.values import UnsupportedError
from jaxhar.models.stages import predict


def export_model(model: Model, output: Path) -> Difference:
    """Writes `output`, and returns how far onnxruntime's answers are from the model's."""
    if output.suffix.lower() != ".onnx" or output.is_dir():  # So it is no data, nor part of a run.
        problem = "is a folder" if output.is_dir() else "does not end in .onnx"
        raise UserError(f"--output {output} {problem}. Name a file such as model.onnx.")
    content = to_onnx(model).SerializeToString()
    try:
        with atomic(output) as draft:
            draft.write_bytes(content)
            return _checked(draft, model)
    except OSError as error:
        raise UserError(
            f"--output {output} cannot be written ({error.strerror}). Choose another folder."
        ) from error


def _checked(draft: Path, model: Model) -> Difference:
    try:
        found = compare(draft, model)
    except Exception as error:  # onnxruntime's many errors have no nearer base class.
        raise UserError(
            f"{draft.name} was not written, since it could not be checked ({error}). Upgrading "
            "onnxruntime may help."
        ) from error
    if not found.acceptable:
        raise UserError(
            f"{draft.name} was not written: onnxruntime and the model disagree, by up to "
            f"{found.largest:.2g} in a probability and typically by {found.usual:.2g} in its "
            "logarithm. A model of your own must compute in float32, and give each window a "
            "finite answer that does not depend on the rest of the batch."
        )
    return found


def to_onnx(model: Model) -> ModelProto:
    state = jax.tree.map(jnp.asarray, dict(model.state))

    def probabilities(example: dict[str, jax.Array]) -> jax.Array:
        windows = as_windows(model.task, {name: x[None] for name, x in example.items()})
        return predict(model.recipe, state, jax.tree.map(jnp.asarray, as_batch(windows)))[0]

    try:
        proto = translate(probabilities, example_inputs(model.task), OUTPUT)
    except UnsupportedError as error:
        place = f"{error.place}: " if error.place else ""
        raise UserError(
            f"{place}the model uses {error}, for which there is no translation to ONNX. Write "
            "that step with the operations that docs/export.md lists, and train again."
        ) from error
    helper.set_model_props(proto, metadata(model.task))
    return proto
