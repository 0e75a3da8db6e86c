import json
from contextlib import contextmanager

import pytest

from jaxhar.__main__ import dispatch
from jaxhar.core.cli import exit_status
from tests.support import wave_rows, write_table

SMALL_PARNET = {
    "data.source": "table",
    "data.window": 16,
    "data.rate": 20,
    "split.test_subjects": "s2,s5",
    "train.epochs": 6,
    "train.learning_rate": 0.02,
    "train.checkpoint_every": 2,
    **dict.fromkeys(["model.first_filters", "model.second_filters", "model.cnn_units"], 8),
    "model.reservoir_units": 8,
}
SMALL_ESN = {"data.source": "table", "data.window": 16, "model.name": "esn", "model.units": 24}


def train_flags(workdir, table, settings):
    flags = [f"--config.{key}={value}" for key, value in {"data.path": table, **settings}.items()]
    return ["train", "--config", "configs/parnet_par.py", "--workdir", str(workdir), *flags]


def train(workdir, table, settings):
    dispatch(train_flags(workdir, table, settings))
    return json.loads((workdir / "metrics.json").read_text())


def timed_table(path, rate):
    """Writes the same samples whatever the rate, which only their times tell."""
    rows = [[i / rate, *row] for i, row in enumerate(wave_rows())]
    return write_table(path, rows, ["time", "subject", "ax", "ay", "az", "label"])


@contextmanager
def without_figures():
    """Replaces report.html, whose figures take longer to draw than a small run takes to train."""
    page = "<div><b>{}</b> test macro F1</div>"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxhar.report.html.run_page", lambda run, config: page.format(run["test"]))
        yield


@pytest.fixture(scope="module")
def plain_report():
    with without_figures():
        yield


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("data") / "waves.csv", wave_rows())


@pytest.fixture(scope="session")
def run(tmp_path_factory, table):
    """A finished PAR-Net run, which tests must not change."""
    workdir = tmp_path_factory.mktemp("run")
    train(workdir, table, SMALL_PARNET)
    return workdir


@pytest.fixture
def refusal(capsys):
    """Runs a command that must end in one line and status 2, and returns that line."""

    def message(argv):
        capsys.readouterr()
        assert exit_status(dispatch, [str(word) for word in argv]) == 2
        lines = capsys.readouterr().err.splitlines()
        (line,) = [
            line
            for line in lines
            if not line.startswith(("Training", "Resuming", "epoch", "eaho:"))
        ]
        assert line.startswith("error: ")
        return line

    return message
