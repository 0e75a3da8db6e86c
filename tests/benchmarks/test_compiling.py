"""Every program of every model lowers for a GPU and a TPU, which needs neither."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks.compiling import count_launches, intercept_programs
from jaxhar.data.windows import InputSpec, Uncut, Windows
from jaxhar.engine.data import as_batch
from jaxhar.engine.members import Member
from jaxhar.engine.population import train_population
from jaxhar.engine.prediction import predict_windows
from jaxhar.models.registry import MODELS, build_recipe
from jaxhar.models.stages import Training
from jaxhar.models.task import Task

SIGNAL = InputSpec(("a", "b"), (), None, 26, padded=False)
JOINTS = [
    f"{side}_{joint}_{axis}"
    for side in ("left", "right")
    for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for axis in "xy"
]
POSE_AND_VIDEO = {
    "pose": replace(SIGNAL, channels=tuple(JOINTS)),
    "video": InputSpec(("r", "g", "b"), (), None, 2, padded=False, frame_size=4),
}
SMALL = {
    "cbam": {"parts": 2},
    "ahdan": {"cnn_epochs": 1},
    "parnet": {"reservoir_units": 4},
    "drtn": {"weights": "random", "encoder_blocks": 1, "image_size": 32, "segment": 8, "hop": 8},
    "two_stream": {"filters": (4,)},
    "inceptiontime": {"depth": 3},
    "transformer": {"layers": 1},
    "stgcn": {"filters": (64,), "blocks": 1},
    "minirocket": {"features": 168},
}
INPUTS = {"two_stream": POSE_AND_VIDEO, "stgcn": {"pose": POSE_AND_VIDEO["pose"]}}


@pytest.mark.parametrize("name", MODELS)
def test_training_and_predicting_lower_for_cuda_and_tpu(name):
    def lower(jitted, args):
        text = jax.export.export(jitted, platforms=["cuda", "tpu"])(*args).mlir_module()
        assert not re.search("callback|geev", text)  # Neither would run on a TPU.
        lowered.add(jitted.__name__)

    task = Task(INPUTS.get(name, {"x": SIGNAL}), ("p", "q"))
    recipe = build_recipe({"name": name, **SMALL.get(name, {})}, task, Training(epochs=1))
    windows, lowered = task.blank().take(np.zeros(24, int)), set()
    streams = dict(windows.streams)
    if "video" in streams:  # As frames that stay on disk do.
        streams["video"] = Uncut(
            streams["video"].shape, streams["video"].__getitem__, np.dtype("u1")
        )
    data = as_batch(Windows(streams, {}), np.arange(24) % 2)
    member = Member(0, np.arange(16), np.arange(16, 24), np.arange(16) // 4)
    with intercept_programs(lower):
        (trained,) = train_population(recipe, data, [member], devices=jax.devices()[:1])
        predict_windows(recipe, trained.state, windows)
    assert "probabilities" in lowered
    assert lowered & {"train_epoch", "train_rows", "ridge_solve"}


PROGRAM = """
%fused (p: f32[4]) -> f32[4] {
  ROOT %a = f32[4]{0} copy(%p)
}
%inner (p: (f32[4])) -> (f32[4]) {
  %a = f32[4]{0} fusion(%p), kind=kLoop, calls=%fused
  ROOT %b = (f32[4]{0}) tuple(%a)
}
%outer (p: (f32[4])) -> (f32[4]) {
  %a = (f32[4]{0}, s8[9]{0}) custom-call(%p), custom_call_target="gemm"
  %b = f32[4]{0} all-reduce-start(%a)
  %c = f32[4]{0} all-reduce-done(%b)
  ROOT %d = (f32[4]{0}) while(%c), body=%inner, backend_config={"known_trip_count":{"n":"3"}}
}
ENTRY %main (p: f32[4]) -> (f32[4]) {
  %a = f32[4]{0} sort(%p)
  ROOT %b = (f32[4]{0}) while(%a), body=%outer, backend_config={"known_trip_count":{"n":"10"}}
}
"""


def test_launches_are_multiplied_by_the_lengths_of_the_loops_around_them():
    assert count_launches(PROGRAM) == (1 + 10 * (2 + 3 * 1), {3: 1, 10: 5})


def test_a_loop_of_unknown_length_is_an_error():
    with pytest.raises(ValueError, match="not known when compiling"):
        count_launches(PROGRAM.replace('"known_trip_count":{"n":"3"}', ""))
