"""Run folders of every earlier release open whole, and those of a later one are left alone."""

import json

import numpy as np
import pytest

import jaxhar
from jaxhar.core.errors import UserError
from jaxhar.core.formats import FORMAT
from tests.stored.conftest import contents

TRAIN = "train", "--config=config.py"
PREDICT = "predict", "--workdir=finished", "--input=new.csv", "--output=timeline.csv"
EXPORT = "export", "--workdir=finished", "--output=model.onnx"


def read(path):
    return json.loads(path.read_bytes())


def test_evaluate_gives_the_stored_scores_at_every_step(runs, command):
    expected = read(runs / "answers.json")["steps"]
    assert expected["best"] == pytest.approx(read(runs / "finished/metrics.json")["test"])
    assert len({scores["loss"] for scores in expected.values()}) > 1
    for step in "all", min(expected):
        result = json.loads(command("evaluate", "--workdir=finished", f"--step={step}", "--json"))
        assert list(result["steps"]) == (list(expected) if step == "all" else [step])
        assert "simulated" in " ".join(result["notes"])
        for name, scores in result["steps"].items():
            found = {key: scores["test"][key] for key in expected[name]}
            assert found == pytest.approx(expected[name], abs=1e-4)


def test_training_a_finished_run_trains_nothing(runs, command):
    before = contents(runs / "finished")
    assert "already finished" in command(*TRAIN, "--workdir=finished")
    after = contents(runs / "finished")
    changed = {path.name for path in before | after if before.get(path) != after.get(path)}
    assert changed <= {"run.json", "config.json", "test_rows.npz"}  # Each start writes these.


def test_an_unfinished_run_resumes_and_ends_as_the_finished_one_did(runs, command):
    assert not (runs / "unfinished/metrics.json").exists()
    selection = contents(runs / "unfinished/checkpoints/selection_0")
    assert "Resuming" in command(*TRAIN, "--workdir=unfinished")
    assert contents(runs / "unfinished/checkpoints/selection_0") == selection
    resumed, finished = (read(runs / name / "metrics.json") for name in ("unfinished", "finished"))
    assert resumed["subjects"] == finished["subjects"]
    assert {key: resumed["test"][key] for key in finished["test"]} == pytest.approx(
        finished["test"], abs=1e-4
    )
    assert "finished" in command("compare", "finished", "unfinished")


def test_novelty_detection_still_works_with_the_stored_profile(runs):
    """Part of the recording is noise, which the model must still find unfamiliar."""
    model, answers = jaxhar.load("finished"), read(runs / "answers.json")
    assert model.member == "deployed"
    segments, expected = model.timeline("new.csv"), answers["timeline"]
    assert [segment.label for segment in segments] == [row[2] for row in expected]
    assert model.unknown in [segment.label for segment in segments]
    np.testing.assert_allclose(
        [segment.end for segment in segments], [row[1] for row in expected], atol=0.2
    )
    slow = np.loadtxt("new.csv", delimiter=",", skiprows=1)[:96:2]
    halved = model.predict_proba(slow, rate=10)
    np.testing.assert_allclose(halved, answers["at half the rate"], rtol=5e-3)


def test_it_exports(runs, command):
    assert "checked in onnxruntime" in command(*EXPORT)


def test_a_later_format_is_refused_and_left_untouched(runs, command):
    """In a later format, only the format number can be relied on."""
    for name in ("finished/run.json", "finished/model/model.json", "unfinished/run.json"):
        (runs / name).write_text(json.dumps({"format": FORMAT + 1}))
    before = contents(runs)
    message = f"has format {FORMAT + 1}, but this jaxhar reads up to format {FORMAT}. Upgrade"
    for argv in (
        (*TRAIN, "--workdir=finished"),
        (*TRAIN, "--workdir=unfinished"),
        ("evaluate", "--workdir=finished"),
        PREDICT,
        EXPORT,
        ("compare", "finished"),
    ):
        (line,) = command(*argv, status=2).splitlines()
        assert message in line
    with pytest.raises(UserError, match=message):
        jaxhar.load("finished")
    assert contents(runs) == before
