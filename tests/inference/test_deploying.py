import json
import shutil

import numpy as np

import jaxhar
from jaxhar.experiments.evaluation import evaluate
from jaxhar.experiments.results import DEPLOYED_NOTE
from jaxhar.experiments.sweep import run_sweep, sweep_trials
from jaxhar.experiments.training import train_experiments
from jaxhar.inference.model import load_model
from tests.inference.conftest import MOVES, STRIDE, WINDOW, record, train
from tests.support import OWN_MODEL, assert_trees_close

EVERYONE = [f"p{person}" for person in range(6)]


def test_it_joins_a_finished_run_and_leaves_the_scores_alone(trained, people, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    honest = json.loads((run / "metrics.json").read_text())
    metrics = train(run, people, {"train.deploy": True})
    assert (honest["deployed"], metrics["deployed"]["subjects"]) == (None, EVERYONE)
    assert [metrics[key] for key in ("test", "subjects")] == [honest["test"], honest["subjects"]]
    assert (run / "predictions.csv").read_text() == (trained / "predictions.csv").read_text()
    result = evaluate(run)
    assert (result["steps"]["best"]["test"], result["notes"]) == (honest["test"], [DEPLOYED_NOTE])
    assert DEPLOYED_NOTE in (run / "report.html").read_text()
    assert train(run, people) == metrics

    plan, starts = [(label, 12) for label in MOVES], range(0, 300 - WINDOW + 1, STRIDE)
    runs = np.reshape([record(plan, person)[1] for person in range(6)], (6, 3, 300, 6))
    means = np.mean([runs[:, :, at : at + WINDOW] for at in starts], axis=(0, 2, 3))
    for member, met in {None: 6, 0: 5}.items():
        scaling = load_model(run / "model", member).state["scale_signal"]
        np.testing.assert_allclose(scaling["mean"], means[:met].mean(axis=0), atol=1e-6)
        assert jaxhar.load(run, member).metadata.people == EVERYONE[:met]
    assert_trees_close(load_model(run / "model", 0).state, load_model(trained / "model").state, 0)


def test_a_network_trains_for_the_epochs_that_validation_chose(people, tmp_path, monkeypatch):
    def choosing_the_second(*arguments):
        ((outcome,),) = outcomes = train_experiments(*arguments)
        outcome.final.record["network"]["chosen_epoch"] = np.array(2)
        return outcomes

    monkeypatch.setattr("jaxhar.experiments.training.train_experiments", choosing_the_second)
    settings = {"model.name": OWN_MODEL, "train.epochs": 4, "train.learning_rate": 0.03}
    metrics = train(tmp_path, people, settings | {"train.deploy": True})
    assert metrics["deployed"]["epochs"] == {"network": 2}
    assert jaxhar.load(tmp_path).timeline(record()[1])[-1].end == 38


def test_a_sweep_deploys_its_winner_alone(people, tmp_path):
    settings = {"data.source": "table", "data.path": str(people), "split.test_subjects": "p5"}
    settings |= {"data.window": WINDOW, "data.stride": STRIDE, "model.units": 24}
    axes = {"model.leak": [0.3, 0.9]}
    cells = sweep_trials("esn_uci_har", settings | {"train.deploy": True}, axes, tmp_path)
    ranking = run_sweep(cells, tmp_path)["ranking"]
    members = [jaxhar.load(tmp_path / "cells" / entry["cells"][0]).member for entry in ranking]
    assert members == ["deployed", 0]
