import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from jaxhar.core.cli import exit_status
from jaxhar.core.plugins import load_plugin, plugin_names
from jaxhar.data.options import ReadOptions
from jaxhar.prepare import main, parser


def test_a_users_table_is_summarised_stored_and_drawn(tmp_path, capsys):
    seconds = np.r_[0:100, 400:450] / 10
    labels = ["[bold]walk"] * 100 + ["$sit_$"] * 40 + [""] * 10
    rows = [f"{t},ann,{np.sin(t)},{label}" for t, label in zip(seconds, labels, strict=True)]
    table = tmp_path / "day one.csv"
    table.write_text("\n".join(["time (s),subject,acc_x (g),label", *rows]))
    main(["table", "--path", str(table), "--figure", str(tmp_path / "examples.png")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "data set day one",
        "people 1: ann",
        "recordings 1, in 2 pieces",
        "samples 150 (15.0 s), 10 with no label",
        "gaps 1",
        "acc_x (g)",
        "[bold]walk 1 1 100 10.0 s",
        "$sit_$ 1 1 40 4.0 s",
    } <= set(lines)
    assert any("1 channel at 10 Hz" in line for line in lines)
    assert Path(lines[-1].removeprefix("store "), "dataset_info.json").is_file()
    assert imread(tmp_path / "examples.png").std() > 0


def test_a_figure_that_cannot_be_written_is_named(tmp_path, capsys):
    np.savetxt(table := tmp_path / "t.csv", np.sin(np.arange(100)), header="acc_x", comments="")
    assert exit_status(main, ["table", f"--path={table}", f"--figure={table}/a.png"]) == 2
    assert re.search(r"t\.csv/a\.png: cannot be written .*--figure", capsys.readouterr().err)


def test_an_unlabelled_table_takes_its_rate_from_a_flag(tmp_path, capsys):
    np.savetxt(tmp_path / "t.csv", np.sin(np.arange(100)), header="acc_x", comments="")
    main(["table", f"--path={tmp_path / 't.csv'}", "--config.data.rate=12.5", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert (summary["seconds"], summary["classes"]) == (8, [])
    assert Path(summary["figure"]).is_file()


@pytest.mark.parametrize("field", fields(ReadOptions), ids=lambda field: field.name)
def test_every_read_setting_is_a_flag(field):
    flags = parser().parse_args(["table", f"--config.data.{field.name}=2"])
    assert getattr(flags, field.name) == field.type("2")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["uci_hra"], "Did you mean uci_har?"),
        (["table"], "--path PATH"),
        (["par"], "not public"),
        (["per"], "kaggle.com"),
        (["utd_mhad"], "utdallas.edu"),
        (["ku_har"], "mendeley.com"),
    ],
)
def test_a_set_that_cannot_be_fetched_says_where_to_get_it(argv, message, capsys):
    assert exit_status(main, argv) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["per", "uci_har", "utd_mhad", "harth", "ku_har", "hugadb"])
def test_another_layout_is_refused(name, tmp_path, capsys):
    (tmp_path / "other.csv").write_text("x,label\n1,sit\n2,sit\n")
    assert exit_status(main, [name, "--path", str(tmp_path)]) == 2
    assert f"error: {tmp_path} holds n" in capsys.readouterr().err


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jaxhar.prepare", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--config.data.rate" in result.stdout
    assert not re.search(r"\| +(numpy|pyarrow|matplotlib|jax)$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "name", sorted({*plugin_names("data_prep")} - {"table", "video", "simulated", "whar"})
)
def test_every_set_is_credited(name):
    plugin = load_plugin("data_prep", name, "read")
    assert all((plugin.SOURCE, plugin.LICENCE, plugin.CITATION))


@pytest.mark.parametrize("name", ["mine.png", "mine.svg", "mine.pdf", "cache/examples/t.png"])
def test_only_its_earlier_figure_is_replaced(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAXHAR_CACHE", str(tmp_path / "cache"))
    np.savetxt(table := tmp_path / "t.csv", np.sin(np.arange(100)), header="acc_x", comments="")
    (figure := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    Figure((1, 1)).savefig(figure, dpi=110)
    mine = figure.read_bytes()
    argv = ["table", f"--path={table}", *([] if "cache" in name else [f"--figure={figure}"])]
    assert exit_status(main, argv) == 2
    assert f"{figure} already exists" in capsys.readouterr().err
    assert figure.read_bytes() == mine
    figure.unlink()
    assert [exit_status(main, argv) for _ in range(2)] == [0, 0]
