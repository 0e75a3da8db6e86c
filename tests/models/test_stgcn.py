import numpy as np
import pytest

from data_prep.par import JOINTS
from jaxhar.core.errors import UnsuitableModelError
from jaxhar.data.windows import InputSpec
from jaxhar.engine.data import as_batch
from jaxhar.models.registry import build_recipe
from jaxhar.models.stages import Training, variable_specs
from jaxhar.models.task import Task


def weights(channels):
    task = Task({"x": InputSpec(channels, (), None, 8, padded=False)}, ("k",) * 60)
    network = build_recipe({"name": "stgcn"}, task, Training())[-1].network
    shapes = variable_specs(network, as_batch(task.blank())).shapes
    return sum(np.prod(shape) for path, shape in shapes.items() if path[0] == "params")


def test_it_has_as_many_weights_as_the_authors_code_for_ntu():
    assert weights(tuple(f"{joint}_{axis}" for joint in JOINTS for axis in "xyz")) == 3_098_832


def test_data_without_a_skeleton_is_refused():
    with pytest.raises(UnsuitableModelError, match=r"does not fit this data.*acc_x"):
        weights(("acc_x", "acc_y", "acc_z"))
