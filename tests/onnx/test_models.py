"""Every kind of model, exported at a tiny size."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from jaxhar.data.windows import InputSpec
from jaxhar.engine.data import as_batch
from jaxhar.engine.members import Member
from jaxhar.engine.population import train_population
from jaxhar.inference.model import Model
from jaxhar.models.registry import MODELS, build_recipe
from jaxhar.models.stages import Training, separate
from jaxhar.models.task import Task
from jaxhar.numerics import backend
from jaxhar.onnx.export import as_windows, open_session, plausible_inputs, run_in_batches, to_onnx
from tests.clips import NAMED
from tests.models.test_contract import NEEDS, small
from tests.onnx.untrained import CLASSES, CLIPS, WINDOWS, untrained

FLAX_MODEL = str(Path(__file__).with_name("flax_model.py"))
SKELETON = InputSpec(tuple(NAMED), (), 30.0, 9, padded=False)
POSE = InputSpec((*NAMED, "person_found"), (), 15.0, 9, padded=True)
VIDEO = InputSpec(("red", "green", "blue"), (), None, 2, padded=False, frame_size=4)
PLAIN = {"filters": (2,), "smoothing": 0.0, "select": False}


def assert_exports(model, atol=2e-5):
    proto, inputs = to_onnx(model), plausible_inputs(model)
    onnx.checker.check_model(proto, full_check=True)
    assert [(opset.domain, opset.version) for opset in proto.opset_import] == [("", 18)]
    expected = model.predict_proba(as_windows(model.task, inputs))
    assert expected.std(axis=0).max() > max(2e-3, 10 * atol)  # The answers depend on the input.
    session = open_session(proto.SerializeToString())
    for size in (1, 7):
        np.testing.assert_allclose(run_in_batches(session, inputs, size), expected, atol=atol)


def fitted(settings, **inputs):
    """For a model whose state has a structure that a draw would not give."""
    task = Task(inputs, CLASSES)
    recipe, hyper = separate(build_recipe(settings, task, Training()))
    model = Model(settings, task, recipe, {})
    windows = as_windows(task, plausible_inputs(model))
    rows = np.arange(len(windows))
    data = as_batch(windows, rows % 3)
    # Each window is in both folds, so the model learns it by heart.
    member = Member(0, rows.repeat(2), rows[:0], np.tile([0, 1], len(rows)), hyper)
    (result,) = train_population(recipe, data, [member])
    return replace(model, state=result.state)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "two_stream"])
def test_every_model_on_padded_clips(name, shallow_mobilenet):
    settings = {key: 1 if key == "layers" else value for key, value in small(name).items()}
    if name in ("default", "minirocket"):
        assert_exports(fitted(settings, x=CLIPS), atol=5e-3)  # A sample may cross a threshold.
    else:
        spec = POSE if name == "stgcn" else replace(CLIPS, **NEEDS.get(name, {}))
        assert_exports(untrained(settings, x=spec))


@pytest.mark.parametrize(
    ("settings", "inputs"),
    [
        (small("parnet"), {"x": SKELETON}),
        (small("deepconvlstm") | {"filters": 64}, {"x": replace(WINDOWS, length=60)}),
        ({"name": FLAX_MODEL}, {"x": WINDOWS}),
        (small("two_stream") | {"fusion": "sum"}, {"skeleton": POSE, "inertial": CLIPS}),
        (small("two_stream") | PLAIN, {"video": VIDEO, "pose": POSE}),
    ],
    ids=[
        "skeleton windows",
        "tiled Fourier",
        "flax layers",
        "skeleton and inertial",
        "video and pose",
    ],
)
def test_other_inputs(settings, inputs):
    assert_exports(untrained(settings, **inputs))


def test_the_file_is_the_same_whatever_hardware_exports_it():
    model = untrained(small("gru") | {"layers": 1}, x=WINDOWS)
    with backend.use(backend.ACCELERATOR):
        on_an_accelerator = to_onnx(model)
    assert on_an_accelerator == to_onnx(model)
