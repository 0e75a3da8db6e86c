import subprocess
import sys

import pytest

from jaxhar.core.errors import UserError
from jaxhar.core.plugins import plugin_names
from jaxhar.experiments.config_file import default_workdir, load_config


@pytest.mark.parametrize("name", plugin_names("configs"))
def test_every_config_has_a_quick_variant_that_says_so(name):
    assert load_config(name).budget_cuts() == []
    assert "the quick variant" in load_config(f"configs/{name}.py:quick").budget_cuts()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def get_config(variant): return {'train': {'epohcs': 3}}", "Did you mean train.epochs"),
        ("def get_config(variant):\n    return 1 / 0", "mine.py, line 2: ZeroDivisionError"),
        ("config = {}", "defines no function get_config"),
    ],
)
def test_faults_in_a_users_config_file(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(body)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("parnet", "Did you mean parnet_p"),
        ("no/such.py", "no such file"),
        ("parnet_par:qick", "quick"),
    ],
)
def test_unknown_configs(spec, message):
    with pytest.raises(UserError, match=message):
        load_config(spec)


def test_default_folders_tell_commands_apart():
    assert default_workdir("configs/parnet_par.py:quick", {}).as_posix() == "runs/parnet_par-quick"
    assert default_workdir("parnet_par", {"seed": "1"}) != default_workdir(
        "parnet_par", {"seed": "2"}
    )


@pytest.mark.parametrize("command", ["jaxhar", "jaxhar.train", "jaxhar.evaluate"])
def test_help_loads_no_jax(command):
    argv = [sys.executable, "-X", "importtime", "-m", command, "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert "usage: jaxhar" in done.stdout
    assert "jax" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
