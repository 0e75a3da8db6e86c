"""Fixtures that unpack the runs and models which `make.py` stored for each format."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from jaxhar.__main__ import dispatch
from jaxhar.core.cli import exit_status

FORMATS = sorted(Path(__file__).parent.glob("format_*"))


def unpack(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")
    return folder


def stored_cases(folder):
    for archive in sorted(folder.glob("models_*.tar.xz")):
        with tarfile.open(archive) as file:
            yield from (name.split("/")[1] for name in file.getnames() if name.endswith("/x.npz"))


def contents(folder):
    """The bytes of every file in the folder, except the lock file, which comes and goes."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def examples(case):
    """A case's input for `predict_proba`: a list of examples for each stream."""
    x = {}
    for key, example in np.load(case / "x.npz").items():
        x.setdefault(key.partition("/")[0], []).append(example)
    return x


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def runs(request, tmp_path, monkeypatch):
    """Unpacks the stored runs and their data, and makes that the current folder."""
    monkeypatch.chdir(unpack(request.param / "runs.tar.xz", tmp_path))
    return tmp_path


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of stored models for each format. Tests must not change them."""
    root = tmp_path_factory.mktemp("stored")
    for archive in (path for folder in FORMATS for path in folder.glob("models_*.tar.xz")):
        unpack(archive, root / archive.parent.name)
    return {folder.name: root / folder.name / "models" for folder in FORMATS}


@pytest.fixture
def command(capsys):
    """Runs a command that must end with `status`, and returns its output."""

    def run(*argv, status=0):
        capsys.readouterr()
        found, output = exit_status(dispatch, list(map(str, argv))), capsys.readouterr()
        assert found == status, output.err
        return output.out + output.err

    return run
