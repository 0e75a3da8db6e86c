"""Models with drawn weights, which cost no compilation."""

import jax
import numpy as np

from jaxhar.data.windows import InputSpec
from jaxhar.engine.data import as_batch
from jaxhar.engine.members import Member
from jaxhar.engine.memory import state_shapes
from jaxhar.inference.model import Model
from jaxhar.models.registry import build_recipe
from jaxhar.models.stages import Training
from jaxhar.models.task import Task
from jaxhar.onnx.export import as_windows, example_inputs

CLASSES = ("p", "q", "r")
CLIPS = InputSpec(("a", "b"), ("g", ""), 20.0, 22, padded=True)
WINDOWS = InputSpec(("a", "b", "c"), (), None, 22, padded=False)
_POSITIVE = {"scale", "variance", "inverse_gains", "leak", "rho", "sw", "weighted"}


def untrained(settings, classes=CLASSES, **inputs):
    task, rng = Task(inputs, classes), np.random.default_rng(0)
    recipe, state = build_recipe(settings, task, Training()), {}
    zeros = {name: np.zeros((6, *x.shape), x.dtype) for name, x in example_inputs(task).items()}
    batch, member = as_batch(as_windows(task, zeros)), Member(0, np.arange(6), np.arange(0))
    for stage in recipe:
        shapes = state_shapes(stage, batch, member)
        state[stage.name] = jax.tree.map_with_path(
            lambda path, leaf: _drawn(rng, path, leaf), shapes
        )
        if stage is not recipe[-1]:
            batch = batch.add(jax.eval_shape(stage.apply, shapes, batch))
    return Model(settings, task, recipe, state)


def _drawn(rng, path, leaf):
    if leaf.dtype == bool:
        values = rng.random(leaf.shape) < 0.7
    elif leaf.dtype == np.int32:
        values = rng.integers(leaf.shape[-1], size=leaf.shape)
    elif path[-1].key in _POSITIVE:
        values = rng.uniform(0.5, 1, leaf.shape)
    else:
        values = rng.normal(0, 1.2 / np.sqrt(np.prod(leaf.shape[:-1] or 9)), leaf.shape)
    return np.asarray(values, leaf.dtype)
