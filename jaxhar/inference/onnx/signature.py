"""What an exported model takes, gives and says about itself."""

import json
from typing import Any

import jax
import numpy as np

from jaxhar.data.compatibility import units_of
from jaxhar.data.windows import InputSpec, Windows
from jaxhar.models.task import Task

OUTPUT = "probabilities"
FORMAT = 1  # Of the inputs, the output and the metadata.


def example_inputs(task: Task) -> dict[str, jax.ShapeDtypeStruct]:
    """One example's shapes and types, by the name of the input."""
    inputs, blank = {}, task.blank()
    for name, x in blank.streams.items():
        inputs[name] = jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
        if name in blank.lengths:
            inputs[_lengths_name(name)] = jax.ShapeDtypeStruct((), np.int64)
    return inputs


def as_windows(task: Task, inputs: dict[str, Any]) -> Windows:
    padded = [name for name, spec in task.inputs.items() if spec.padded]
    lengths = {name: inputs[_lengths_name(name)].astype(np.int32) for name in padded}
    return Windows({name: inputs[name] for name in task.inputs}, lengths)


def _lengths_name(stream: str) -> str:
    return f"{stream}_lengths"


def metadata(task: Task) -> dict[str, str]:
    """JSON values. With several streams, those that describe one are objects by stream."""
    values: dict[str, Any] = {"format": FORMAT, "labels": task.classes, "streams": [*task.inputs]}
    described = {name: describe(spec) for name, spec in task.inputs.items()}
    for key, first in next(iter(described.values())).items():
        by_stream = {name: own[key] for name, own in described.items()}
        values[key] = by_stream if len(described) > 1 else first
    return {key: json.dumps(value) for key, value in values.items()}


def describe(spec: InputSpec) -> dict[str, Any]:
    units = units_of(spec)
    return {"rate": spec.rate, "channels": spec.channels, "units": units, "window": spec.length}
