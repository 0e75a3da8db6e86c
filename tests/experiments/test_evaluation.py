import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from jaxhar.__main__ import dispatch
from jaxhar.data.sources import load_dataset
from jaxhar.experiments.evaluation import evaluate
from tests.experiments.conftest import SMALL_ESN, SMALL_PARNET, train, train_flags
from tests.support import wave_rows, write_table

pytestmark = pytest.mark.usefixtures("plain_report")


def best(result):
    return result["steps"]["best"]["test"]


def test_it_gives_the_runs_own_figures(run, table, capsys):
    metrics = json.loads((run / "metrics.json").read_text())
    assert best(evaluate(run)) == best(evaluate(run, str(table))) == metrics["test"]
    dispatch(["evaluate", "--workdir", str(run)])
    assert f"accuracy {metrics['test']['accuracy']:.2%}" in capsys.readouterr().out


def test_a_checkpoint_scores_as_a_run_that_stopped_there(run, table, tmp_path):
    steps = evaluate(run, step="all")["steps"]
    assert list(steps) == ["2", "4", "6", "best"]
    assert evaluate(run, step="last")["steps"] == {"last": steps["6"]}
    shorter = train(tmp_path, table, SMALL_PARNET | {"train.epochs": 2})
    assert evaluate(run, step="2")["steps"]["2"]["confusion"] == shorter["confusion"]
    assert shorter["confusion"] != steps["6"]["confusion"]


@pytest.mark.parametrize("protocol", ["kfold", "paper"])
def test_each_member_is_scored_on_its_own_test_set(table, tmp_path, protocol):
    metrics = train(tmp_path, table, SMALL_ESN | {"split.protocol": protocol, "split.folds": 2})
    assert best(evaluate(tmp_path)) == metrics["test"]
    for member in metrics["members"]:
        result = evaluate(tmp_path, step="last", member=member["member"])
        assert result["steps"]["last"]["test"] == member["test"]


def test_other_data_is_matched_by_channel_name(run, tmp_path):
    rows = [[f"new_{row[0]}", *row[1:]] for row in wave_rows(people=2, seed=5)]
    plain = evaluate(run, str(write_table(tmp_path / "plain.csv", rows)))
    header = ["label", "AZ", "AY", "AX", "subject"]
    turned = write_table(tmp_path / "turned.csv", [row[::-1] for row in rows], header)
    assert plain["subjects"] == ["new_s1", "new_s2"]
    assert best(plain)["accuracy"] > 0.8
    assert evaluate(run, str(turned))["steps"] == plain["steps"]


def test_people_who_trained_the_model_are_left_out_of_other_data(run, tmp_path):
    result = evaluate(run, str(write_table(tmp_path / "more.csv", wave_rows(people=9))))
    assert result["subjects"] == ["s2", "s5", "s9"]
    only_seen = evaluate(run, str(write_table(tmp_path / "seen.csv", wave_rows(people=1))))
    expected = "This is not a score on unseen people: the run trained or validated on s1."
    assert expected in only_seen["notes"]


def test_copies_of_training_data_under_a_new_id_are_left_out(run, tmp_path):
    person = json.loads((run / "metrics.json").read_text())["subjects"]["train"][0]
    rows = [row for row in wave_rows() if row[0] == person][1:]
    copy = [["copy", *np.round(row[1:4], 3), row[4]] for row in rows]
    fresh = [["fresh", *row[1:]] for row in wave_rows(people=1, seed=5)]
    result = evaluate(run, str(write_table(tmp_path / "both.csv", copy + fresh)))
    assert (result["subjects"], result["windows"]) == (["fresh"], 33)
    assert "32 windows that are copies" in result["notes"][-1]
    alone = evaluate(run, str(write_table(tmp_path / "copy.csv", copy)))
    assert alone["notes"][-1].startswith("This is not a score on unseen people")


def test_without_people_the_test_set_is_the_stored_one_whatever_the_files_are_called(
    tmp_path, refusal
):
    folder, settings = tmp_path / "data", SMALL_ESN | {"split.test_fraction": 0.4}
    folder.mkdir()
    for number in range(8):
        rows = [row[1:] for row in wave_rows(people=1, seed=number)]
        write_table(folder / f"session_{'abcdefgh'[number]}.csv", rows, ["x", "y", "z", "label"])
    metrics = train(tmp_path / "run", folder, settings)
    for path in list(folder.iterdir()):
        path.rename(path.with_name(path.name.replace("session", "take")))
    assert best(evaluate(tmp_path / "run", str(folder))) == metrics["test"]
    assert "on another split" in refusal(train_flags(tmp_path / "run", folder, settings))
    (folder / "take_a.csv").unlink()
    notes = str(evaluate(tmp_path / "run", str(folder))["notes"])
    assert "nothing shows that this data is from new people" in notes
    assert "was not checked for copies" in notes


def test_refusals(run, tmp_path, refusal):
    command = ["evaluate", "--workdir", run]
    assert "holds no run" in refusal(["evaluate", "--workdir", tmp_path])
    assert "Choose from best, all, 2, 4, 6, last" in refusal([*command, "--step", "3"])
    assert "--member 1 is not in this run" in refusal([*command, "--member", "1"])
    assert "cannot set data.window" in refusal([*command, "--config.data.window=9"])
    header = ["subject", "ax", "ay", "other", "label"]
    lacking = write_table(tmp_path / "a.csv", wave_rows(), header)
    assert "lacks the channels az" in refusal([*command, "--data", lacking])
    foreign = write_table(tmp_path / "b.csv", wave_rows(classes={"x": 1, "y": 2}))
    assert "none of the model's classes" in refusal([*command, "--data", foreign])
    slow = write_table(tmp_path / "c.csv", wave_rows(seed=3))
    assert "runs at 10 Hz" in refusal([*command, "--data", slow, "--config.data.rate=10"])


def test_a_later_format_is_refused(run, tmp_path, refusal):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "run.json").write_text(json.dumps({"format": 99}))
    assert "format 99" in refusal(["evaluate", "--workdir", copy])


KAPPA = """
import numpy as np
from sklearn.metrics import cohen_kappa_score

def metrics(labels, probabilities, classes, subjects):
    predicted = probabilities.argmax(axis=1)
    return {
        "kappa": cohen_kappa_score(labels, predicted),
        "walks_of_s1": np.sum((labels == classes.index("walk")) & (subjects == "s1")),
        "undefined": float("nan"),
    }
"""


def test_a_users_metrics_get_each_seeds_folds_together(table, tmp_path, capsys):
    settings = {"split.protocol": "kfold", "split.folds": 2, "train.seeds": 2, "model.units": 3}
    train(tmp_path, table, SMALL_ESN | settings)
    (file := tmp_path / "mine.py").write_text(KAPPA)
    with (tmp_path / "predictions.csv").open() as lines:
        rows = [(row["member"], row["label"], row["predicted"]) for row in csv.DictReader(lines)]
    kappas = [
        cohen_kappa_score(*zip(*(row[1:] for row in rows if row[0] in members), strict=True))
        for members in ("01", "23")
    ]
    scores = best(evaluate(tmp_path, metrics_file=file))
    assert scores["kappa"] == pytest.approx(np.mean(kappas))
    assert scores["kappa_std"] == pytest.approx(np.std(kappas, ddof=1))
    assert (scores["walks_of_s1"], scores["undefined"]) == (11, None)
    dispatch(["evaluate", f"--workdir={tmp_path}", f"--metrics={file}"])
    assert f"kappa {np.mean(kappas):.4f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def metric(): pass", "defines no function metrics"),
        ("def metrics(**given):\n    return 1 / 0", "mine.py, line 2: ZeroDivisionError"),
        ("def metrics(**given): return 0.5", "Return a dict of single numbers"),
        ("def metrics(**given): return {'a': given['labels']}", "Return a dict of single numbers"),
        ("def metrics(**given): return {'accuracy': 1}", "Choose another name"),
    ],
)
def test_faults_in_a_users_metrics(run, tmp_path, refusal, code, message):
    (tmp_path / "mine.py").write_text(code)
    assert message in refusal(["evaluate", "--workdir", run, "--metrics", tmp_path / "mine.py"])


def with_sleeping_sensor(rows):
    """Gravity lies along z, except while the sensor sleeps and writes zeros."""
    return [
        [person, 0, 0, 0, label] if i % 96 < 30 else [person, x, y, z + 9.8, label]
        for i, (person, x, y, z, label) in enumerate(rows)
    ]


def with_copied_stretch(rows):
    return [*rows, *(["s9", *row[1:]] for row in rows[1:288])]


@pytest.mark.parametrize("spoil", [with_sleeping_sensor, with_copied_stretch])
def test_a_run_on_a_reading_that_was_since_corrected_evaluates_resumes_and_says_so(
    spoil, tmp_path, monkeypatch, capsys
):
    def as_release_0_1(source, path, options, stand_in, screen):
        return load_dataset(source, path, replace(options, format="plain"), screen=False)

    header = ["subject", "acc_x", "acc_y", "acc_z", "label"]
    table = write_table(tmp_path / "t.csv", spoil(list(wave_rows())), header)
    workdir, settings = tmp_path / "run", SMALL_ESN | {"data.rate": 20}
    with monkeypatch.context() as patch:
        patch.setattr("jaxhar.experiments.dataset.load_dataset", as_release_0_1)
        metrics = train(workdir, table, settings)
    advice = "again with another --workdir"

    assert train(workdir, table, settings) == metrics
    assert advice in capsys.readouterr().err
    (tmp_path / "moved").mkdir()
    for data in ("", str(shutil.copy(table, tmp_path / "moved"))):
        result = evaluate(workdir, data)
        assert (best(result), advice in result["notes"][0]) == (metrics["test"], True)

    (workdir / "metrics.json").unlink()
    resumed = train(workdir, table, settings)
    assert (resumed["test"], advice in resumed["notes"][0]) == (metrics["test"], True)
    retrained = train(tmp_path / "new", table, settings)
    assert sum(retrained["windows"].values()) < sum(metrics["windows"].values())
    assert advice not in str(retrained["notes"])
