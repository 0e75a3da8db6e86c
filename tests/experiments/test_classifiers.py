import json

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.dataset import DataCache
from jaxhar.experiments.sweep import run_sweep, sweep_trials
from tests.experiments.conftest import train_flags
from tests.support import wave_rows, write_table

pytestmark = pytest.mark.usefixtures("plain_report")

SVM = """
from dataclasses import dataclass
from sklearn.svm import LinearSVC

@dataclass(frozen=True)
class Settings:
    c: float = 1.0

def classifier(settings, seed):
    return LinearSVC(C=settings.c, random_state=seed)

def features(task, windows):
    return windows.streams["signal"][:, 0]
"""
DATA = {"data.window": 16, "split.protocol": "kfold", "split.folds": 2}


def sweep(workdir, table, model, axes):
    overrides = DATA | {"data.path": table, "model.name": model}
    return run_sweep(sweep_trials("custom", overrides, axes, workdir), workdir)


def metrics_of(workdir, entry):
    return json.loads((workdir / "cells" / entry["cells"][0] / "metrics.json").read_text())


def test_a_users_classifier_scores_as_it_does_by_hand_on_the_same_folds(table, tmp_path):
    (tmp_path / "svm.py").write_text(SVM)
    result = sweep(tmp_path, table, tmp_path / "svm.py", {"model.c": [0.001, 1.0]})
    data = DataCache().prepared(load_config("custom", DATA | {"data.path": table}))
    x, y = data.examples.windows(np.arange(len(data.labels))).streams["signal"][:, 0], data.labels

    def accuracy(c, train, test):
        return LinearSVC(C=c, random_state=0).fit(x[train], y[train]).score(x[test], y[test])

    assert len(result["ranking"]) == 2
    for entry in result["ranking"]:
        c, members = entry["settings"]["model.c"], metrics_of(tmp_path, entry)["members"]
        for member, split in zip(members, data.splits, strict=True):
            assert member["test"]["accuracy"] == accuracy(c, split.non_test, split.test)
            assert member["validation"]["accuracy"] == accuracy(c, split.train, split.validation)
    assert "Nothing is deployed" in result["notes"][-1]


def test_a_class_that_a_fold_never_saw_does_not_shift_the_others(tmp_path):
    rows = [row for row in wave_rows(people=4) if row[-1] != "run" or row[0] == "s1"]
    table = write_table(tmp_path / "t.csv", rows)
    (entry,) = sweep(tmp_path, table, "forest", {"model.trees": [20]})["ranking"]
    recall = {name: s["recall"] for name, s in metrics_of(tmp_path, entry)["per_class"].items()}
    assert recall["run"] == 0
    assert min(recall["sit"], recall["walk"]) > 0.7


def test_commands_that_need_a_saved_model_say_that_there_is_none(table, tmp_path, refusal):
    (entry,) = sweep(tmp_path, table, "forest", {"model.trees": [2]})["ranking"]
    run = ["--workdir", tmp_path / "cells" / entry["cells"][0]]
    for words in (
        train_flags(tmp_path / "run", table, {"data.source": "table", "model.name": "forest"}),
        ["evaluate", *run],
        ["predict", *run, "--input", table, "--output", tmp_path / "timeline.csv"],
        ["export", *run, "--output", tmp_path / "model.onnx"],
    ):
        assert "leaderboard and sweep can score but jaxhar cannot save" in refusal(words)
    assert not (tmp_path / "run").exists()


def test_a_mistake_in_a_users_classifier_is_reported_with_its_line(table, tmp_path):
    (tmp_path / "bad.py").write_text("def classifier(settings, seed):\n    return Missing()\n")
    (failed,) = sweep(tmp_path, table, tmp_path / "bad.py", {"seed": [0]})["failed"]
    assert "bad.py, line 2: NameError" in failed["error"]


@pytest.mark.parametrize(
    ("model", "weighted"),
    [("make_pipeline(None, DummyClassifier())", True), ("KNeighborsClassifier()", False)],
)
def test_class_weights_are_applied_or_else_noted(table, tmp_path, model, weighted):
    (tmp_path / "mine.py").write_text(
        "from sklearn.dummy import DummyClassifier\n"
        "from sklearn.neighbors import KNeighborsClassifier\n"
        "from sklearn.pipeline import make_pipeline\n"
        f"def classifier(settings, seed): return {model}"
    )
    axes = {"train.class_weights": ["walk=5"]}
    (entry,) = sweep(tmp_path, table, tmp_path / "mine.py", axes)["ranking"]
    only_walks = metrics_of(tmp_path, entry)["per_class"]["walk"]["precision"] == 1 / 3
    assert only_walks == weighted != any("not applied" in note for note in entry["notes"])
