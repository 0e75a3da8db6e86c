"""The manual tells users to copy `models/esn.py`, and a run stores that copy.

So every name that a released `esn.py` imports must keep its module and its signature.
"""

import json

import numpy as np
import pytest

import jaxhar
from tests.stored.conftest import FORMATS, examples, unpack


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request, tmp_path, monkeypatch):
    """The current folder, with the run, its config, its data and the user's `my_esn.py`."""
    monkeypatch.chdir(unpack(request.param / "copied_esn.tar.xz", tmp_path))
    return tmp_path


def assert_stored_probabilities(folder, run, atol):
    expected = np.load(folder / "probabilities.npy")
    assert np.ptp(expected, axis=0).max() > 0.1  # The answers depend on the input.
    found = jaxhar.load(run).predict_proba(examples(folder))
    np.testing.assert_allclose(found, expected, atol=atol)


def test_the_run_evaluates_and_predicts_the_same_without_the_users_file(folder, command):
    (folder / "my_esn.py").unlink()
    expected = json.loads((folder / "run/metrics.json").read_bytes())["test"]
    result = json.loads(command("evaluate", "--workdir=run", "--json"))
    (scores,) = result["steps"].values()
    assert {key: scores["test"][key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert_stored_probabilities(folder, "run", atol=1e-4)


def test_the_users_file_still_trains_to_the_same_model(folder, command):
    command("train", "--config=config.py", "--workdir=again")
    assert_stored_probabilities(folder, "again", atol=0.01)
