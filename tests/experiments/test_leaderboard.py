import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from jaxhar.__main__ import dispatch
from jaxhar.core.cli import Shard
from jaxhar.experiments.config import make_config
from jaxhar.experiments.leaderboard import plan_leaderboard, seconds_left, train_shard
from jaxhar.experiments.trials import Trial
from jaxhar.report.statistics import comparison, format_p_value, read_runs
from tests.experiments.conftest import without_figures
from tests.support import wave_rows, write_table

pytestmark = pytest.mark.usefixtures("plain_report")

GUESS = """
from sklearn.dummy import DummyClassifier

def classifier(settings, seed):
    return DummyClassifier(strategy="uniform", random_state=seed)
"""
PICKY = """
import flax.linen as nn
from jaxhar.core.errors import UnsuitableModelError

class Model(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train):
        if self.classes == 2:
            raise UnsuitableModelError("It needs three classes.")
        return nn.Dense(self.classes)(x.mean(axis=1))
"""
AWKWARD = "*my_#1 & 50% é走"
SETTINGS = ["--config.data.window=16", "--config.model.trees=5", "--config.train.epochs=2"]
OUTPUTS = ["table.md", "table.csv", "table.tex", "critical_difference.png"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / f"{AWKWARD}.py").write_text(GUESS)
    (folder / "picky.py").write_text(PICKY)
    write_table(folder / "waves.csv", wave_rows(people=4))
    write_table(folder / "pair.csv", wave_rows(people=2, classes={"run": 3.0, "sit": 0.3}))
    return folder


def command(files, workdir, *flags, models=("forest", f"{AWKWARD}.py", "picky.py")):
    models = [str(files / name) if name.endswith(".py") else name for name in models]
    data = ["--data", str(files / "waves.csv"), "--data", str(files / "pair.csv")]
    return ["leaderboard", "--model", *models, *data, f"--workdir={workdir}", "--folds=3", *flags]


def rows_of(workdir):
    with (workdir / "table.csv").open(encoding="utf-8") as file:
        return {(row["model"], row["data"]): row for row in csv.DictReader(file)}


def predictions_of(workdir, row):
    with (workdir / "cells" / row["trial"] / "predictions.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def board(files, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("board")
    with without_figures():
        dispatch(command(files, workdir, "--seeds=2", *SETTINGS))
    return workdir


def test_the_scores_are_those_of_the_predictions_of_each_fold_and_seed(board):
    row = rows_of(board)["forest", "waves"]
    predictions, scores = predictions_of(board, row), []
    for member in map(str, range(3 * 2)):
        pairs = [(p["label"], p["predicted"]) for p in predictions if p["member"] == member]
        scores.append(f1_score(*zip(*pairs, strict=True), average="macro"))
    mean, std = np.mean(scores), np.std(scores, ddof=1)
    assert [float(row["macro_f1"]), float(row["macro_f1_std"])] == pytest.approx([mean, std])
    assert f"| waves | **{100 * mean:.1f} ± {100 * std:.1f}** |" in (board / "table.md").read_text()
    guesses = predictions_of(board, rows_of(board)[AWKWARD, "waves"])
    assert len({p["predicted"] for p in guesses}) == 3  # Its probabilities are all equal.
    assert rows_of(board)["picky", "waves"]["weights"] == str(4 * 3)


def test_every_model_is_tested_on_the_same_windows_and_folds(board):
    rows = rows_of(board)
    tested = [
        [(p["member"], p["subject"], p["start"], p["end"]) for p in predictions_of(board, row)]
        for (_, data), row in rows.items()
        if data == "waves"
    ]
    assert tested[0] == tested[1] == tested[2]
    assert [rows["forest", data]["folds"] for data in ("waves", "pair")] == ["3", "2"]


def test_a_model_that_does_not_fit_and_a_reduced_budget_are_marked(board):
    rows = rows_of(board)
    unfit = rows["picky", "pair"]
    assert (unfit["status"], unfit["macro_f1"], unfit["mean_rank"]) == ("n/a", "", "")
    assert "It needs three classes." in unfit["notes"]
    assert [float(rows[model, "pair"]["mean_rank"]) for model in ("forest", AWKWARD)] == [1, 2]
    assert "2 of 30 epochs" in rows["picky", "waves"]["notes"]
    assert "2 of 30 epochs" not in rows["forest", "waves"]["notes"]
    for name in ("table.md", "table.tex"):
        assert "picky: reduced budget: 2 of 30 epochs" in (board / name).read_text()
        assert "2 data sets are too few" in (board / name).read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs,graphicx}"])
def test_the_latex_compiles(board, tmp_path, packages):
    tables = (board / "table.tex").read_text()
    paper = rf"\documentclass{{article}}{packages}\begin{{document}}" + f"\n{tables}"
    (tmp_path / "paper.tex").write_text(paper + r"\end{document}")
    arguments = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout[-600:]


def test_finished_work_is_reused_and_extra_seeds_are_left_out(board, files, tmp_path, capsys):
    shutil.copytree(board, workdir := tmp_path / "copy")
    dispatch(command(files, workdir, *SETTINGS))
    assert "Training" not in capsys.readouterr().err
    row = rows_of(workdir)[AWKWARD, "waves"]
    metrics = json.loads((workdir / "cells" / row["trial"] / "metrics.json").read_text())
    first_seed = [member["test"]["accuracy"] for member in metrics["members"][:3]]
    assert float(row["accuracy"]) == pytest.approx(np.mean(first_seed))


def test_shards_share_the_trials_and_a_dry_run_writes_nothing(files, tmp_path, capsys):
    words = command(files, workdir := tmp_path / "board", *SETTINGS, models=["forest"])
    dispatch([*words, "--dry-run"])
    assert "2 of 2 trials to train" in capsys.readouterr().out
    assert not workdir.exists()
    for number in (1, 2):
        dispatch([*words, f"--shard={number}/2"])
        assert len(list(workdir.glob("cells/*/metrics.json"))) == number
    assert not (workdir / "table.md").exists()


def test_a_failure_is_marked_and_the_other_scores_are_written(files, tmp_path):
    (files / "broken.py").write_text("def classifier(settings, seed):\n    return 1 / 0\n")
    with pytest.raises(SystemExit, match="1"):
        dispatch(command(files, tmp_path, *SETTINGS, models=["forest", "broken.py"]))
    assert [row["status"] for row in rows_of(tmp_path).values()] == ["done", "failed"] * 2
    assert "broken.py, line 2" in (tmp_path / "table.md").read_text()


def test_each_setting_goes_to_the_models_that_have_a_use_for_it(files, tmp_path):
    def trials(**overrides):
        models, data = ["forest", "esn", "gru", "cnn"], [str(files / "waves.csv")]
        return plan_leaderboard(models, data, overrides, tmp_path).trials

    plain = trials()
    for key, expected in {"train.epochs": ["gru", "cnn"], "model.units": ["esn", "gru"]}.items():
        changed = trials(**{key: "7"}).items()
        assert [model for (model, d), t in changed if t.name != plain[model, d].name] == expected


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_users_file_is_not_replaced(files, tmp_path, refusal, name):
    (tmp_path / name).write_text("mine")
    assert "was not written by this command" in refusal(command(files, tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=forrest"], "Did you mean forest?"),
        (["--data=uci-har"], "Did you mean uci_har?"),
        (["--config.model.tree=3"], "Did you mean model.trees?"),
        (["--config.model.name=cnn"], "from --model"),
        (["--config.split.folds=4"], "disagree"),
        (["--config.split.protocol=loso"], "no use for --folds"),
        (["--seeds=0"], "train.seeds"),
    ],
)
def test_a_mistake_is_refused_before_any_training(files, tmp_path, refusal, flags, message):
    assert message in refusal(command(files, tmp_path / "board", *flags))
    assert not (tmp_path / "board").exists()


def test_a_copy_of_a_data_set_is_not_counted_twice(files, tmp_path, refusal):
    copy = shutil.copy(files / "waves.csv", tmp_path / "again.csv")
    assert "the same data" in refusal(command(files, tmp_path / "board", f"--data={copy}"))


def test_the_time_left_learns_from_finished_trials(tmp_path):
    names = "cnn", "gru", "cnn", "esn"
    trials = [Trial(name, make_config({"model.name": name}), tmp_path) for name in names]
    expected = dict.fromkeys(trials, 10.0)
    assert seconds_left(expected, {}) == 40
    assert seconds_left(expected, {trials[0]: 30.0, trials[1]: 10.0}) == 30 + 10


def compared(*arguments):
    table = comparison(read_runs(arguments))
    return [dict(zip(table.header, row, strict=True)) for row in table.rows], table.notes


def test_compare_tests_within_each_data_set(board):
    rows, _ = compared(board)
    assert [(row["data"], row["run"], bool(row["p"])) for row in rows] == [
        *[("waves", "forest", False), ("waves", AWKWARD, True), ("waves", "picky", True)],
        *[("pair", "forest", False), ("pair", AWKWARD, True)],
    ]
    assert rows[-1]["p"] == rows[-1]["Holm p"]  # It is the only test on its data set.


def test_compare_takes_names_and_tests_an_ablation_of_channels(tmp_path):
    def forest(name, rows, header=("subject", "ax", "ay", "az", "label"), **overrides):
        table = write_table(tmp_path / f"{name}.csv", rows, header)
        settings = {"data.window": 16, "model.trees": 5, "split.folds": 2, **overrides}
        plan = plan_leaderboard(["forest"], [str(table)], settings, tmp_path / "lr=0.1")
        train_shard(plan, Shard(1, 1))
        return plan.trials["forest", name].folder

    full = forest("all", waves := list(wave_rows(people=4)))
    by_key = forest("all", waves, **{"data.channels": "az"})
    by_file = forest("az", [[row[0], *row[3:]] for row in waves], ["subject", "z", "label"])
    rows, _ = compared(f"All=3={full.path}", f"Noise={by_key.path}", by_file.path)
    assert [row["run"] for row in rows] == ["All=3", "Noise", by_file.path.name]
    people = [[p["accuracy"] for p in f.metrics()["per_person"].values()] for f in (full, by_key)]
    assert rows[1]["p"] == rows[2]["p"] == format_p_value(stats.ttest_rel(*people).pvalue)
    edited = forest("all", wave_rows(people=4, seed=1))
    rows, notes = compared(full.path, edited.path)
    assert [(row["data"], row["p"]) for row in rows] == [("all (1)", ""), ("all (2)", "")]
    assert "so it is not tested" in notes[1]
