"""Tests the tool that fills results/, and the files that it has published there."""

import csv
import json
import shlex
import shutil
import subprocess

import pytest

from benchmarks.results import plan
from benchmarks.results.publish import (
    FinishedJobs,
    check_front_page,
    check_tables_folder,
    core_minutes,
    has_ended,
    publish,
    run_job,
)
from jaxhar import reproduce
from jaxhar.core.cli import parse_with_overrides
from jaxhar.core.errors import UserError
from jaxhar.core.formats import StoredRun
from tests.docs.pages import ROOT


def test_time_adds_up_until_a_job_has_ended(tmp_path):
    folder = tmp_path / "job"
    with pytest.raises(subprocess.CalledProcessError):
        run_job(plan.Job("train --no-such-flag", ""), folder, tmp_path)
    failed = core_minutes(folder)
    assert (has_ended(folder), failed > 0) == (False, True)
    run_job(plan.Job("train --help", ""), folder, tmp_path)
    ended = core_minutes(folder)
    run_job(plan.Job("train --help", ""), folder, tmp_path)
    assert has_ended(folder)
    assert core_minutes(folder) == ended > failed


def test_no_picture_of_the_data_is_published(tmp_path):
    (figures := tmp_path / "job" / "figures").mkdir(parents=True)
    for name in ("roc_a.png", "spectrograms_a.png"):
        (figures / name).touch()
    kept = "# Page\n\n![ROC](figures/roc_a.png)\n"
    (figures.parent / "README.md").write_text(f"{kept}\n![Input](figures/spectrograms_a.png)\n")
    publish(figures.parent, tmp_path / "out")
    assert (tmp_path / "out/README.md").read_text() == kept
    assert [path.name for path in (tmp_path / "out/figures").iterdir()] == ["roc_a.png"]
    assert not list(ROOT.glob("results/**/spectrograms*"))


def test_a_rival_on_other_windows_is_refused(tmp_path, monkeypatch):
    for name, digest in {"run": "a", "job/cells/cell": "b"}.items():
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps({"test_digest": digest}))
    header = "model,setting,metric,source,cell"
    (tmp_path / "job/table.csv").write_text(f'{header}\nA,,accuracy,"ours, unseen people",cell\n')
    monkeypatch.setattr(
        StoredRun, "identity", lambda run: json.loads((run.path / "run.json").read_text())
    )
    monkeypatch.setattr(StoredRun, "metrics", lambda run: {"dataset": "same"})
    with pytest.raises(ValueError, match="different windows"):
        FinishedJobs(tmp_path).rival_score("run", "job", "table", "A")


def test_everything_in_results_may_be_replaced():
    check_front_page(ROOT / "results/README.md")
    for name in plan.TABLES:
        check_tables_folder(ROOT / "results" / name)
    with pytest.raises(UserError, match="not written by this command"):
        check_front_page(ROOT / "README.md")


@pytest.mark.parametrize("name", ["README.md", "notes.txt", "scores.csv", "figures/plot.png"])
def test_a_folder_that_holds_a_users_file_is_not_replaced(tmp_path, name):
    published = ROOT / "results/ahdan_uci_har"
    mine = shutil.copytree(published, tmp_path / "out") / name
    mine.write_text("mine")
    with pytest.raises(UserError, match=f"{mine.name} already exists"):
        publish(published, tmp_path / "out")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("name", plan.TABLES)
def test_the_published_tables_state_the_planned_command(name):
    def parsed(command):
        return parse_with_overrides(reproduce.parser(), shlex.split(command.split("reproduce ")[1]))

    tables = list(ROOT.glob(f"results/{name}/*.csv"))
    assert tables
    for table in tables:
        rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
        assert parsed(rows[0]["command"]) == parsed(plan.TABLES[name].command)
        assert {row.get("status", "") for row in rows} == {""}
