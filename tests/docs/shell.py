"""Runs a command from the manual, or checks its arguments if a test cannot run it."""

import argparse
import os
import re
import runpy
import sys
import tomllib
import warnings
from unittest.mock import patch

import pytest

from jaxhar.__main__ import COMMANDS, dispatch
from jaxhar.experiments.config_file import load_config
from tests.docs.pages import ROOT
from tests.docs.shrink import shrink


def run(words, dry_run=False):
    """Runs or checks one command, and fails if it is of a kind that is not listed here."""
    program = re.sub(r"^python[\d.]+$", "python", words[0].removeprefix(".venv/bin/"))
    match [program, *words[1:]]:
        case ["jaxhar", *rest]:
            dispatch(shrink(rest, dry_run))
        case ["python", "-m", module, *rest] if module.startswith("jaxhar."):
            run(["jaxhar", module.removeprefix("jaxhar."), *rest], dry_run)
        case ["python", "docs/simulate_phone.py"]:
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        case ["python", "-c", code]:
            exec(code, {})
        case ["python", "-m", module, *rest] if module.startswith("benchmarks."):
            check_flags(module, rest)
        case ["python", "-m", "pip", *rest] | ["pip", *rest]:
            _check_extras(rest)
        case ["sbatch", *rest]:
            _check_launcher(next(word for word in rest if not word.startswith("--")), rest)
        case [script, *rest] if script.startswith("launch/"):
            _check_launcher(script, rest)
        case ["make", *rest]:
            _check_make_targets(rest)
        case ["pytest" | "ruff" | "mypy" | "lint-imports" as tool, *rest]:
            assert f"$(BIN)/{tool}" in (ROOT / "Makefile").read_text()
            assert all((ROOT / word.split("::")[0]).exists() for word in rest if "/" in word)
        case ["tests/install.sh", *_]:
            assert os.access(ROOT / program, os.X_OK)
        case ["python", "-m", "venv", _] | ["source", ".venv/bin/activate"] | ["git" | "cd", *_]:
            pass  # These commands name nothing in this project.
        case _:
            pytest.fail(f"Add a case to tests/docs/shell.py that tests the command {words}.")


class _Parsed(BaseException):
    """Stops a program after it has parsed its flags, and carries them."""


def check_flags(module, words):
    """Starts `python -m module`, and stops it as soon as its parser has accepted the flags."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        raise _Parsed(parse(*arguments))

    with (
        patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        patch.object(sys, "argv", [module, *words]),
        patch.dict(os.environ),
        warnings.catch_warnings(action="ignore"),  # runpy warns if the module is imported.
        pytest.raises(_Parsed) as stopped,
    ):
        runpy.run_module(module, run_name="__main__")
    (flags,) = stopped.value.args
    if config := getattr(flags, "config", ""):
        load_config(config)


def _check_launcher(script, words):
    """Checks the jaxhar command given to a launcher. tests/launch runs the launchers."""
    assert (ROOT / script).is_file()
    start = next(index for index, word in enumerate(words) if word in COMMANDS)
    check_flags(f"jaxhar.{words[start]}", words[start + 1 :])


def _check_extras(words):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"(?:\.|jaxhar|\.whl)\[(.*?)\]", " ".join(words)):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])


def _check_make_targets(words):
    makefile = (ROOT / "Makefile").read_text()
    for name, assigned, _ in (word.partition("=") for word in words):
        assert (f"$({name})" if assigned else f"\n{name}:") in makefile, f"make has no {name}"
