"""A saved model rebuilds its recipe from today's code, and must still answer as it did.

If a change to a layer, a feature or a default fails here, it would change users' models. Make it a
new setting, and have `load_model` give the models that lack it the value with the old behaviour.
"""

import json

import numpy as np
import pytest

import jaxhar
from jaxhar.core.formats import FORMAT
from jaxhar.models.registry import MODELS
from tests.stored.conftest import FORMATS, examples, stored_cases

CASES = [(folder.name, name) for folder in FORMATS for name in stored_cases(folder)]
REMEDY = "run python -m tests.stored.make"


def test_every_format_is_stored():
    expected = {f"format_{number}" for number in range(1, FORMAT + 1)}
    assert {folder.name for folder in FORMATS} == expected, REMEDY


def test_every_model_in_the_registry_is_stored(models):
    files = [file for folder in models.values() for file in folder.glob("*/model/model.json")]
    names = {json.loads(file.read_bytes())["model"]["name"] for file in files}
    assert names >= set(MODELS), REMEDY


@pytest.mark.parametrize(("version", "name"), CASES)
def test_it_gives_the_stored_probabilities(models, version, name):
    case = models[version] / name
    expected, model = np.load(case / "probabilities.npy"), jaxhar.load(case)
    assert "simulated" in " ".join(model.metadata.notes)
    assert np.ptp(expected, axis=0).max() > 0.1  # The answers depend on the input.
    # Logarithms differ where a model is certain too. On another CPU, rounding may carry a value
    # of one example over a threshold.
    error = np.abs(np.log(model.predict_proba(examples(case)) / expected)).max(axis=1)
    assert np.median(error) < 2e-4
    assert error.max() < 0.05
