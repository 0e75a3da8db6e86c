import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.windows import Windows
from jaxhar.inference.model import check_finite, load_model, save_models
from jaxhar.models.custom import model_sources
from tests.onnx.untrained import WINDOWS, untrained

MODEL_FILE = """
import flax.linen as nn
from parts.gains import GAIN

class Model(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x):
        return GAIN * nn.Dense(self.classes)(x.mean(axis=1))
"""


def test_a_saved_model_holds_the_users_code_but_not_its_path(tmp_path):
    file, gains = tmp_path / "private/mine.py", tmp_path / "private/parts/gains.py"
    gains.parent.mkdir(parents=True)
    gains.write_text("GAIN = 1")
    file.write_text(MODEL_FILE)
    model = untrained({"name": str(file)}, x=WINDOWS)
    windows = Windows({"x": np.random.default_rng(0).random((4, 22, 3), np.float32)}, {})
    expected = model.predict_proba(windows)
    save_models(tmp_path / "model", {0: model}, model_sources(str(file)))

    gains.write_text("GAIN = -5")
    assert (
        abs(untrained({"name": str(file)}, x=WINDOWS).predict_proba(windows) - expected).max() > 0.1
    )
    np.testing.assert_allclose(load_model(tmp_path / "model").predict_proba(windows), expected)
    assert "private" not in (tmp_path / "model/model.json").read_text()


def test_the_first_output_that_is_not_finite_is_named():
    check_finite(np.ones((2, 3)))
    with pytest.raises(UserError, match="output for clip 1 is not finite"):
        check_finite(np.array([[1, 0], [np.inf, 0], [0, np.nan]]), "clip {}".format)
