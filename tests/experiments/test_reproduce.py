import csv
import json
from dataclasses import replace
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from scipy import stats

from jaxhar.__main__ import dispatch
from jaxhar.core.errors import UserError
from jaxhar.experiments.config import Config
from jaxhar.experiments.dataset import DataCache
from jaxhar.experiments.dry_run import product_operations
from jaxhar.experiments.evaluation import evaluate
from jaxhar.experiments.papers import ahdan, cbam, drtn, parnet, two_stream
from jaxhar.experiments.papers.declaration import Figure, Paper, Scores, Searches, places
from jaxhar.experiments.papers.declaration import Tests as PairedTests
from jaxhar.experiments.papers.planning import Entry, Line, plan
from jaxhar.experiments.papers.readings import Reader
from jaxhar.experiments.papers.reproduction import reproduce
from jaxhar.experiments.papers.request import Request
from jaxhar.experiments.papers.statements import Statements
from jaxhar.experiments.searches.job import make_job
from jaxhar.experiments.searches.space import Integer, Log
from tests.support import wave_rows, write_table


def planned(paper, tmp_path, data="", budget="paper"):
    return plan(Request(paper, budget, 3, data, list(paper.tables), {})).entries(tmp_path)


def test_par_nets_tables_are_twelve_models_by_five_windows_by_two_sets_and_protocols(
    tmp_path, table
):
    configs = [cell.config for cell in {entry.cell for entry in planned(parnet.PAPER, tmp_path)}]
    places = {(c.model["name"], c.data.window, c.data.source, c.split.protocol) for c in configs}
    assert len(places) == len(configs) == 12 * 5 * 2 * 2
    assert {(c.train.epochs, c.data.stand_in) for c in configs} == {(100, False)}
    assert len({entry.cell for entry in planned(parnet.PAPER, tmp_path, str(table))}) == 12 * 5 * 2


@pytest.mark.parametrize(("budget", "unit"), [("paper", 10), ("quick", 1)])
def test_cbams_tables_share_their_cells(tmp_path, table, budget, unit):
    entries = planned(replace(cbam.PAPER, other_source="table"), tmp_path, str(table), budget)
    assert len(entries) == 2 * len(cbam.PAPER.figures())
    assert len({entry.cell for entry in entries}) == 5 + 2 + 2 + 4 + 1
    history = [entry for entry in entries if entry.figure.table == 11]
    (cell,) = {entry.cell for entry in history}
    assert sorted({entry.step for entry in history}) == [unit * n for n in range(1, 6)]
    assert (cell.config.train.epochs, cell.config.train.checkpoint_every) == (5 * unit, unit)


class TinyPaper(Paper):
    def figures(self):
        rows = [(1, m, f"stride={s}", "accuracy") for m in ("A", "B") for s in (4, 6, 8)]
        rows += [(2, "A vs. B", "", "p_value"), (3, "A", "class=lying", "recall")]
        rows += [(4, "A", f"epochs={n}", "accuracy") for n in (50, 100)]
        rows += [(5, "A", "folds=2", metric) for metric in ("validation_f1", "train_ms", "loss")]
        return [Figure(table, "theirs", *rest, "12.5") for table, *rest in rows]


MLP = {"model.name": "mlp", "model.first_units": 6, "model.hidden_units": 6}
TINY = TinyPaper(
    **vars(parnet.PAPER)
    | {
        "datasets": {"theirs": {"data.source": "par"}},
        "models": {
            "A": MLP | {"train.learning_rate": 0.02},
            "B": MLP | {"train.learning_rate": 1e-4},
        },
        "settings": {"stride": "data.stride", "folds": "split.validation_folds"},
        "quick": {"train.epochs": 2, "data.window": 16},
        "classes": {"lying": "sit"},
        "tables": {
            1: Scores("By stride", "setting", plot=True),
            2: PairedTests("Tests", over=1),
            3: Scores("Per class", portraits=["A"]),
            4: Scores("By epochs", "setting", history=True),
            5: Scores("Folds"),
        },
    }
)


@pytest.fixture(scope="module")
def made(tmp_path_factory, table):
    workdir = tmp_path_factory.mktemp("paper")
    request = Request(
        TINY, "quick", 2, str(table), list(TINY.tables), {"split.test_subjects": "s1,s2"}
    )
    assert not reproduce(request, workdir).failed
    return request, workdir


def rows(workdir, name, source="ours, unseen people"):
    with (workdir / f"{name}.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["source"].startswith(source)]


def metrics_of(workdir, row):
    return json.loads((workdir / "cells" / row["cell"] / "metrics.json").read_text())


@pytest.mark.parametrize(
    ("source", "unit"), [("ours, unseen", "person"), ("ours, paper", "window")]
)
def test_scores_come_from_cells_under_the_named_protocol(made, source, unit):
    found = rows(made[1], "table_1_other_data", source)
    assert len(found) == 6
    for row in found:
        metrics = metrics_of(made[1], row)
        assert metrics["split_by"] == unit
        assert float(row["value"]) == pytest.approx(100 * metrics["test"]["accuracy"])
        assert float(row["std"]) == pytest.approx(100 * metrics["test"]["accuracy_std"])


def test_the_t_test_is_over_the_cells_of_its_table(made):
    values = np.reshape(
        [float(row["value"]) for row in rows(made[1], "table_1_other_data")], (2, 3)
    )
    (row,) = rows(made[1], "table_2")
    assert float(row["value"]) == pytest.approx(stats.ttest_rel(*values).pvalue)


def test_classes_epochs_and_folds(made):
    workdir = made[1]
    (row,) = rows(workdir, "table_3_other_data")
    assert float(row["value"]) == pytest.approx(
        100 * metrics_of(workdir, row)["per_class"]["sit"]["recall"]
    )
    early, late = rows(workdir, "table_4_other_data")
    first = evaluate(workdir / "cells" / late["cell"], step="1")["steps"]["1"]["test"]
    assert float(early["value"]) == pytest.approx(100 * first["accuracy"])
    f1 = rows(workdir, "table_5_other_data")[0]
    folds = [member["validation"]["macro_f1"] for member in metrics_of(workdir, f1)["members"]]
    assert (len(folds), float(f1["value"])) == (4, pytest.approx(100 * np.mean(folds)))


def test_every_format_says_what_it_is(made):
    for suffix in ("md", "csv", "tex"):
        text = (made[1] / f"table_1_other_data.{suffix}").read_text(encoding="utf-8")
        said = ["on other data (theirs)", "jaxhar.reproduce", "waves", "quick (reduced)", "12.5"]
        assert all(words in text for words in said)
    assert len(list(made[1].glob("figures/*.png"))) == 1 + 2 * 2


def test_a_second_call_trains_nothing_and_fewer_seeds_read_fewer(made):
    request, workdir = made
    assert reproduce(replace(request, seeds=1, tables=[3]), workdir).trained == 0
    assert rows(workdir, "table_3_other_data")[0]["seeds"] == "1"
    assert reproduce(request, workdir).trained == 0


def test_chosen_rows_keep_their_figures_and_the_command_names_them(made):
    request, workdir = made
    whole = reproduce(request, workdir).tables[0]
    (part,) = reproduce(replace(request, tables=[1, 2], models=["b"]), workdir).tables
    assert part.rows == whole.rows[3:]
    assert [row[0] for row in part.rows] == ["B", "", ""]
    assert "--table 1 2 --model b --config" in " ".join(part.notes)
    reproduce(request, workdir)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"split.seed": 1}, "the paper's:"),
        ({"train.learning_rate": 0.1}, "changed by the command:"),
        ({"train.epochs": 2}, "reduced by the command:"),
        ({"search.iterations": 2}, "reduced by the command:"),
    ],
)
def test_a_budget_below_the_papers_is_called_reduced(changes, name):
    request = Request(ahdan.PAPER, "paper", 1, "", [2], changes)
    job = make_job(request.file("uci_har"), {k: v for k, v in changes.items() if "search" in k})
    statements = Statements(request, Mock(), {}, {Line("uci_har", "paper", "AHO-AHDAN", 0): job})
    reading = Mock(values=[], status="", entry=Mock(dataset="uci_har", figure=Figure(2, *[""] * 4)))
    assert statements.of([reading])["budget"].startswith(name)


def test_genes_replace_the_budgets_space(table):
    genes = ["model.cnn_units=integer:5,9"]
    request = Request(ahdan.PAPER, "quick", 1, str(table), [2], {"data.window": 16}, genes=genes)
    jobs = plan(request).jobs().values()
    assert {tuple(job.search.space) for job in jobs} == {(Integer("model.cnn_units", 5, 9),)}


def test_only_the_data_that_the_tables_need_is_looked_for(monkeypatch):
    monkeypatch.setattr(DataCache, "dataset", Mock(side_effect=UserError("Absent.")))
    assert list(plan(Request(drtn.PAPER, "quick", 1, "", [4], {})).absent) == ["ku_har"]


def test_ahdans_tables_take_one_search_for_each_optimizer_protocol_and_seed(tmp_path, table):
    request = Request(ahdan.PAPER, "paper", 2, str(table), [2, 3, 10, 11], {"data.window": 16})
    made = plan(request)
    jobs = made.jobs().values()
    assert len({(j.search.optimizer, j.base.split.protocol, j.base.seed) for j in jobs}) == 24
    assert {(j.search.evaluations, j.base.split.validation_folds) for j in jobs} == {(500, 0)}
    entries = made.entries(tmp_path)
    assert len({entry.figure.metric for entry in entries}) == 10
    assert {e.cell.config.split.validation_folds for e in entries} == {0, 2, 3, 4, 5}
    for protocol in ("paper", "unseen"):
        splits = [s for e in entries if e.protocol == protocol for s in e.cell.run.material.splits]
        assert len({split.test.tobytes() for split in splits}) == 1


def test_searched_rows_are_the_winners_of_each_seeds_search(tmp_path, table):
    esn = {"model.name": "esn", "model.units": 24, "search.space": [Log("model.leak", 0.01, 1)]}
    models = {name: esn | {"search.optimizer": name} for name in ("random", "aho")}
    declared = {
        "name": "none",
        "models": models,
        "quick": {"data.window": 16, "search.population": 2, "search.iterations": 2},
        "tables": {1: Scores("Folds", plot=True, kind="Figure"), 2: Searches("Searches", over=1)},
        "unpublished": [*places(1, ["theirs"], models, ["folds=2"], ["accuracy", "mcc"])],
    }
    request = Request(Paper(**vars(TINY) | declared), "quick", 2, str(table), [1, 2], {})
    assert not reproduce(request, tmp_path).failed
    row = rows(tmp_path, "figure_1_other_data")[-1]
    cells = [tmp_path / "cells" / name for name in row["cell"].split()]
    scores = [json.loads((cell / "metrics.json").read_text())["test"]["mcc"] for cell in cells]
    assert (len(scores), float(row["value"])) == (2, pytest.approx(100 * np.mean(scores)))
    leaks = [json.loads((cell / "config.json").read_text())["model"]["leak"] for cell in cells]
    assert rows(tmp_path, "table_2_other_data")[-1]["genes"] in [f"model.leak={n}" for n in leaks]
    assert len(list(tmp_path.glob("figures/*.png"))) == 3
    assert reproduce(request, tmp_path).trained == 0


def test_drtn_quotes_other_authors_and_marks_absent_data_as_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(
        DataCache, "dataset", Mock(side_effect=UserError("Get it from its authors."))
    )
    tables = reproduce(Request(drtn.PAPER, "quick", 1, "", [4, 6], {}), tmp_path).tables
    assert len(tables) == 1 + 3
    assert [row[:3] for row in tables[0].rows[-2:]] == [
        ["Integrated, fine-tuned", "ours, paper's protocol", "not run"],
        ["", "ours, unseen people", "not run"],
    ]
    assert ["Sikder", "published", "97.6", "98.3", "", "97.8"] in tables[2].rows
    assert "Get it from its authors" in " ".join(tables[0].notes)


def test_a_fused_models_rows_read_their_own_outputs_from_one_cell(tmp_path):
    def scores(accuracy):
        return {"test": {"accuracy": accuracy}}

    cell = Mock(config=Config())
    outputs = {"video": scores(0.25), "sum": scores(0.75)}
    reader = Reader(two_stream.PAPER, 1, {cell: {"seeds": [{"seed": 0, "outputs": outputs}]}})
    for row, expected in {"RGB stream": 25, "Sum": 75}.items():
        entry = Entry(Figure(2, "", row, "", "accuracy"), "", "unseen", cell, None)
        assert reader.values(entry) == [expected]
    assert len({str(changes) for changes in two_stream.PAPER.models.values()}) == 2


def test_without_people_the_line_does_not_say_people(tmp_path):
    table = write_table(
        tmp_path / "t.csv", [row[1:] for row in wave_rows()], ["x", "y", "z", "label"]
    )
    (made,) = reproduce(Request(TINY, "quick", 1, str(table), [4], {}), tmp_path).tables
    assert made.rows[-1][1] == "ours, unseen label runs"


def test_absent_data_is_not_run_and_never_simulated(tmp_path, capsys):
    dispatch(["reproduce", "--paper=parnet", "--table=2", "--workdir", str(tmp_path)])
    assert {row["status"] for row in rows(tmp_path, "table_2_par", "ours")} == {"not run"}
    assert rows(tmp_path, "table_2_par", "published")[-1]["value"] == "87.09"
    assert "PAR is not public" in capsys.readouterr().out
    assert not (tmp_path / "cells").exists()


def test_refusals(tmp_path, refusal):
    command = ["reproduce", "--paper=parnet", "--workdir", tmp_path]
    assert "has tables 2, 3, 4, 5, 6" in refusal([*command, "--table=9"])
    assert "has the rows MLP; CNN" in refusal([*command, "--model=Net"])
    assert "for the command search" in refusal([*command, "--gene=model.units=int:4,8"])
    assert "no such row" in refusal([*command, "--paper=cbam", "--table=6", "--model=CNN"])
    assert "nowhere.zip" in refusal([*command, "--data=nowhere.zip"])
    assert "train.seeds is 0" in refusal([*command, "--seeds=0"])
    assert "set data.window themselves" in refusal([*command, "--config.data.window=9"])


def test_operations_are_counted_through_loops():
    def repeat(x, w):
        return jax.lax.scan(lambda h, _: (h @ w, None), x, length=7)[0]

    traced = jax.make_jaxpr(repeat)(np.ones((3, 5)), np.ones((5, 5)))
    assert product_operations(traced.jaxpr) == 7 * 2 * 3 * 5 * 5
