"""Unpacks what each format's release stored. `make.py` says what that is."""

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
    """But for the lock, which is empty and comes and goes."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def examples(case):
    """What `predict_proba` takes: by stream, a list of examples."""
    x = {}
    for key, example in np.load(case / "x.npz").items():
        x.setdefault(key.partition("/")[0], []).append(example)
    return x


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def runs(request, tmp_path, monkeypatch):
    """A copy of the runs and their files, as the current folder."""
    monkeypatch.chdir(unpack(request.param / "runs.tar.xz", tmp_path))
    return tmp_path


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """By format, the folder of its cases, which tests must not change."""
    root = tmp_path_factory.mktemp("stored")
    for archive in (own for folder in FORMATS for own in folder.glob("models_*.tar.xz")):
        unpack(archive, root / archive.parent.name)
    return {folder.name: root / folder.name / "models" for folder in FORMATS}


@pytest.fixture
def command(capsys):
    """Runs a command that must end with `status`, and returns what it said."""

    def run(*argv, status=0):
        capsys.readouterr()
        found, said = exit_status(dispatch, list(map(str, argv))), capsys.readouterr()
        assert found == status, said.err
        return said.out + said.err

    return run
