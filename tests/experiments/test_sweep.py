import csv
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import stats

from jaxhar.__main__ import dispatch
from jaxhar.experiments import training
from jaxhar.experiments.config import make_config
from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.dataset import DataCache
from jaxhar.experiments.evaluation import evaluate
from jaxhar.experiments.sweep import Candidate, sweep_trials, winner
from jaxhar.experiments.trials import Trial, trial_name
from jaxhar.report.statistics import comparison, read_runs
from tests.experiments.conftest import SMALL_ESN, timed_table, train, train_flags
from tests.support import OWN_MODEL, wave_rows, write_table

pytestmark = pytest.mark.usefixtures("plain_report")

MLP = {"model.name": "mlp", "model.first_units": 6, "model.hidden_units": 6, "train.epochs": 3}
SETTINGS = {"data.source": "table", "data.window": 16, "train.seeds": 2, **MLP}
RATES = "train.learning_rate=0.00001,0.02"


def sweep_flags(workdir, table, *axes, settings=SETTINGS):
    flags = [f"--config.{key}={value}" for key, value in {"data.path": table, **settings}.items()]
    grid = [f"--grid={axis}" for axis in axes]
    return ["sweep", "--config=parnet_par", "--workdir", str(workdir), *flags, *grid]


def sweep(workdir, *arguments, **keywords):
    dispatch(sweep_flags(workdir, *arguments, **keywords))
    return json.loads((workdir / "sweep.json").read_text())


def scores(result):
    return [
        (e["settings"], e["validation_accuracy"], e["test_accuracy"]) for e in result["ranking"]
    ]


@pytest.fixture
def trained(monkeypatch):
    """The seeds that each call of the engine has left to train."""
    calls, engine = [], training.train_population

    def spy(recipe, data, population, *rest):
        calls.append([member.seed for member in population if not member.folder.exists()])
        return engine(recipe, data, population, *rest)

    monkeypatch.setattr(training, "train_population", spy)
    return calls


@pytest.fixture(scope="module")
def swept(tmp_path_factory, table):
    workdir = tmp_path_factory.mktemp("sweep")
    sweep(workdir, table, RATES)
    return workdir


def test_cells_are_ranked_on_validation_and_equal_runs_of_their_own(swept, table, tmp_path):
    best, worst = json.loads((swept / "sweep.json").read_text())["ranking"]
    assert best["settings"] == {"train.learning_rate": 0.02}
    assert best["validation_accuracy"] > worst["validation_accuracy"]
    alone = train(tmp_path, table, SETTINGS | best["settings"])
    cell = json.loads((swept / "cells" / best["cells"][0] / "metrics.json").read_text())
    assert cell["confusion"] == alone["confusion"]
    assert best["validation_accuracy"] == pytest.approx(alone["validation"]["accuracy"])


def test_the_ranking_ignores_test_scores(swept, table, tmp_path):
    copy = shutil.copytree(swept, tmp_path / "sweep")
    worst = json.loads((copy / "sweep.json").read_text())["ranking"][-1]
    path = copy / "cells" / worst["cells"][0] / "metrics.json"
    metrics = json.loads(path.read_text())
    for seed in metrics["seeds"]:
        seed["test"]["accuracy"] = 1.0
    path.write_text(json.dumps(metrics))
    assert sweep(copy, table, RATES)["ranking"][-1] == worst | {"test_accuracy": 1.0}


def test_one_shape_is_one_population_and_only_what_is_new_trains(swept, table, tmp_path, trained):
    copy = shutil.copytree(swept, tmp_path / "sweep")
    assert sweep(copy, table, RATES)["trained"] == 0
    assert not trained
    sweep(copy, table, RATES, "data.stride=0,5")
    assert trained == [[0, 1, 0, 1]]
    result = sweep(copy, table, RATES, settings=SETTINGS | {"train.seeds": 3})
    assert trained[1:] == [[2, 2]]
    assert [entry["members"] for entry in result["ranking"]] == [3, 3]


def test_one_device_gives_the_table_that_four_do_even_after_a_kill(swept, table, tmp_path):
    command = [sys.executable, "-m", "jaxhar", *sweep_flags(tmp_path, table, RATES)]
    one = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    with subprocess.Popen(command, env=one, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(tmp_path.glob("cells/*/checkpoints/*/3")):
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "sweep.json").exists()
    subprocess.run(command, env=one, check=True, capture_output=True)
    ours, theirs = (json.loads((path / "sweep.json").read_text()) for path in (tmp_path, swept))
    assert scores(ours) == scores(theirs)


def test_failed_cells_are_reported_and_stop_no_other(swept, table, tmp_path, capsys):
    config = tmp_path / "mine.py"
    rate = "train.learning_rate"
    listed = [{rate: 1e38}, {rate: 0.02}, {"data.window": 500}, {"model.name": "cbam"}]
    values = {"data": {"path": str(table), "window": 16}, "sweep": listed}
    values |= {"model": {"name": "mlp", "first_units": 6, "hidden_units": 6}}
    values |= {"train": {"epochs": 3, "seeds": 2}}
    config.write_text(f"def get_config(variant): return {values}")
    with pytest.raises(SystemExit, match="1"):
        dispatch(["sweep", "--config", str(config), "--workdir", str(tmp_path / "s")])
    result = json.loads((tmp_path / "s" / "sweep.json").read_text())
    assert scores(result) == scores(json.loads((swept / "sweep.json").read_text()))[:1]
    for failure, cause in zip(result["failed"], ["diverged", "longest", "44 samples"], strict=True):
        assert cause in failure["error"]
    assert capsys.readouterr().out.count("failed: ") == 3


def test_reservoir_settings_vary_within_one_population(table, tmp_path, trained):
    result = sweep(tmp_path, table, "model.leak=0.01,0.6", "seed=3,4", settings=SMALL_ESN)
    assert trained == [[3, 4, 3, 4]]
    assert [len(entry["cells"]) for entry in result["ranking"]] == [2, 2]
    assert len({entry["validation_accuracy"] for entry in result["ranking"]}) == 2


def test_a_dry_run_lists_cells_and_writes_nothing(swept, table, tmp_path, capsys):
    dispatch([*sweep_flags(swept, table, RATES, "train.learning_rate=0.1"), "--dry-run"])
    out = capsys.readouterr().out
    assert out.count("finished") == 2
    assert "1 of 3 trials to train" in out
    assert len(list((swept / "cells").iterdir())) == 2


def test_refusals(table, tmp_path, refusal):
    assert "declares no trials" in refusal(sweep_flags(tmp_path, table))
    assert "Did you mean train.epochs" in refusal(sweep_flags(tmp_path, table, "train.epoch=1,2"))
    assert "is swept" in refusal(sweep_flags(tmp_path, table, "train.epochs=1,2"))
    assert "nowhere.csv" in refusal(sweep_flags(tmp_path, "nowhere.csv", RATES))
    assert "no finished run" in refusal(["compare", tmp_path])


def test_a_users_model_is_kept_with_its_run_as_it_was_trained(
    table, tmp_path, refusal, monkeypatch
):
    def edit_while_training(*arguments):
        path.write_text(path.read_text().replace("nn.relu", "0 * "))
        return engine(*arguments)

    path, engine = shutil.copyfile(OWN_MODEL, tmp_path / "mine.py"), training.train_population
    settings = {"data.source": "table", "data.window": 16, "data.path": table, "train.epochs": 4}
    settings |= {"model.name": path, "model.width": 5, "train.learning_rate": 0.05}
    name = trial_name(load_config("parnet_par", settings), DataCache())
    monkeypatch.setattr(training, "train_population", edit_while_training)
    metrics = train(tmp_path / "run", table, settings)
    assert (metrics["model"], metrics["parameters"]) == ("mine", 3 * 5 + 2 * 5 + 6 * 3)
    assert metrics["test"]["accuracy"] > 0.6  # The edited network would score a third.
    assert trial_name(load_config("parnet_par", settings), DataCache()) != name
    assert "before an edit" in refusal(train_flags(tmp_path / "run", table, settings))
    path.unlink()
    assert evaluate(tmp_path / "run")["steps"]["best"]["test"] == metrics["test"]


def test_moved_data_trains_nothing_again(swept, table, tmp_path):
    moved = shutil.copyfile(table, tmp_path / "elsewhere.csv")
    assert sweep(shutil.copytree(swept, tmp_path / "sweep"), moved, RATES)["trained"] == 0


def candidate(name, folds, **changes):
    """`folds` is each fold's validation accuracy, test accuracy and test windows."""
    entries = [
        {"fold": fold, "diverged": False, "windows": {"test": windows}}
        | {"validation": {"accuracy": validation}, "test": {"accuracy": test}}
        for fold, (validation, test, windows) in enumerate(folds)
    ]
    return Candidate(
        {"name": name}, {Trial(name, make_config(changes), None): {"members": entries}}
    )


def test_each_fold_is_scored_by_the_winner_of_its_own_validation():
    first, folds = (
        candidate("a", [(0.9, 0.5, 10), (0.7, 1.0, 30)]),
        [(0.6, 1.0, 10), (0.8, 0.7, 30)],
    )
    expected = {"settings": {"name": "a"}, "test_accuracy": pytest.approx(0.65), "folds": 2}
    assert winner([first, candidate("b", folds)]) == expected
    assert winner([first, candidate("b", folds, **{"split.seed": 1})]) is None


def test_a_sweep_validates_even_if_its_config_does_not(table, tmp_path):
    overrides = {"data.source": "table", "data.path": table}
    (cell,) = sweep_trials("cbam_uci_har", overrides, {"seed": [0]}, tmp_path)
    assert cell.config.split.validation_fraction == 0.15
    assert len(sweep_trials("parnet_sweep:quick", overrides, {}, tmp_path)) == 4


@pytest.mark.parametrize("over", ["people", "seeds"])
def test_compare_agrees_with_scipy(swept, over):
    runs = read_runs([swept])
    first, second = (
        [person["accuracy"] for person in run.metrics["per_person"].values()]
        if over == "people"
        else [seed["test"]["accuracy"] for seed in run.metrics["seeds"]]
        for run in runs
    )
    table = comparison(runs, over)
    row = dict(zip(table.header, table.rows[1], strict=True))
    low, high = stats.ttest_1samp(second, 0).confidence_interval()
    interval = f"{100 * np.mean(second):.2f} ± {50 * (high - low):.2f}"
    assert row["by person" if over == "people" else "accuracy"] == interval
    assert float(row["p"]) == pytest.approx(stats.ttest_rel(first, second).pvalue, abs=1e-3)
    assert row["model"] == "mlp train.learning_rate=1e-05"


def test_compare_says_when_runs_were_tested_on_other_people(swept, run, capsys):
    dispatch(["compare", str(run), str(swept)])
    out = capsys.readouterr().out
    assert out.count("was not tested on the same people") == 2
    assert all(line.split()[-3:] == ["-", "-", "-"] for line in out.splitlines()[2:4])


def test_each_row_has_the_notes_of_its_own_data(table, tmp_path, capsys):
    rows = [row[1:] for row in wave_rows()]
    nameless = write_table(tmp_path / "nameless.csv", rows, ["ax", "ay", "az", "label"])
    settings = SMALL_ESN | {"note": "pilot"}
    flags = sweep_flags(tmp_path / "s", table, f"data.path={table},{nameless}", settings=settings)
    dispatch([flag for flag in flags if not flag.startswith("--config.data.path")])
    with (tmp_path / "s" / "sweep.csv").open() as file:
        notes = {row["data.path"]: row["notes"] for row in csv.DictReader(file)}
    assert notes[str(table)] == "pilot"
    assert "split by label run" in notes[str(nameless)]
    printed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("note: ")]
    assert printed[0] == "note: pilot"
    assert printed[1].startswith(f"note: data.path={nameless}: The data is split by label run")


def test_the_same_samples_at_another_rate_are_another_trial(tmp_path):
    settings = {"data.source": "table", "data.window": 16, "model.name": "forest", "model.trees": 2}

    def sweep_at(rate):
        table = timed_table(tmp_path / "t.csv", rate)
        result = sweep(tmp_path / "s", table, "seed=0", settings=settings)
        return result["trained"], result["ranking"][0]["cells"][0]

    (_, first), (trained, second) = sweep_at(20), sweep_at(40)
    config = load_config("parnet_par", settings | {"data.path": tmp_path / "t.csv"})
    assert first == trial_name(config, DataCache()) != second
    assert trained == 1
    assert [sweep_at(20), sweep_at(40)] == [(0, first), (0, second)]
    both = {"data.path": [timed_table(tmp_path / f"{rate}.csv", rate) for rate in (20, 40)]}
    assert len(sweep_trials("parnet_par", settings, both, tmp_path / "new")) == 2


LAYERED_MODEL = """
import flax.linen as nn
from blocks import features

class Model(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.classes)(features(x))
"""


def test_an_edit_to_a_module_that_the_model_imports_is_trained_anew(table, tmp_path, refusal):
    (tmp_path / "mine.py").write_text(LAYERED_MODEL)
    (tmp_path / "blocks.py").write_text("def features(x): return 1 * x.mean(axis=1)")
    settings = {"data.source": "table", "data.window": 16, "model.name": tmp_path / "mine.py"}
    settings |= {"train.epochs": 4, "train.learning_rate": 0.1}
    (before,) = sweep(tmp_path / "s", table, "seed=0", settings=settings)["ranking"]
    (tmp_path / "blocks.py").write_text("def features(x): return 0 * x.mean(axis=1)")
    (after,) = sweep(tmp_path / "s", table, "seed=0", settings=settings)["ranking"]
    assert before["test_accuracy"] > 0.8
    assert after["test_accuracy"] == pytest.approx(1 / 3)
    old_run = tmp_path / "s" / "cells" / before["cells"][0]
    assert "before an edit" in refusal(train_flags(old_run, table, settings))
    assert evaluate(old_run)["steps"]["best"]["test"]["accuracy"] == before["test_accuracy"]


GENERATOR = """
import numpy as np
from jaxhar.data.recording import Recording, Run, Stream

GENERATED = True

def read(path):
    rng = np.random.default_rng(0)
    for person, (level, label) in [(p, c) for p in "abcde" for c in enumerate(["sit", "walk"])]:
        values = np.float32(rng.normal(size=(200, 2)) + 3 * level)
        stream = Stream(values, ("x", "y"), 20.0)
        yield Recording(person + label, {"signal": stream}, (Run(0, 200, label),), person)
"""


def test_an_edit_to_a_users_data_generator_is_trained_anew(tmp_path, refusal):
    (source := tmp_path / "made.py").write_text(GENERATOR)
    settings = SMALL_ESN | {"data.source": source, "data.stand_in": False}
    (before,) = sweep(tmp_path / "s", "", "seed=0", settings=settings)["ranking"]
    old_run = tmp_path / "s" / "cells" / before["cells"][0]
    assert evaluate(old_run)["steps"]["best"]["test"]["accuracy"] == before["test_accuracy"] == 1
    source.write_text(GENERATOR.replace("3 * level", "0 * level"))
    (after,) = sweep(tmp_path / "s", "", "seed=0", settings=settings)["ranking"]
    assert after["test_accuracy"] < 0.8
    assert "other data" in refusal(train_flags(old_run, "", settings))
    assert "has changed since the run" in refusal(["evaluate", "--workdir", old_run])
