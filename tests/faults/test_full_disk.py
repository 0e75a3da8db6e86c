import errno
import os
import subprocess
import sys
from fnmatch import fnmatch

import numpy as np
import pytest

from jaxhar.core import files
from jaxhar.engine import checkpoints
from jaxhar.engine.members import Progress
from tests.faults.conftest import contents, restore, results


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("train", "*/member_0/*/_METADATA"),
        ("grow", "*/member_1.safetensors"),
        ("grow", "*/metrics.json"),
        ("sweep", "*/_METADATA"),
        ("sweep", "*/report.html"),
        ("search", "*/trials/*.json"),
        ("search", "*/convergence.png"),
    ],
)
def test_it_says_so_and_finishes_once_there_is_room(name, file, history, argv, command, tmp_path):
    def flush(path):
        if fnmatch(path.as_posix(), file):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    start = contents(history("train").folder) if name == "grow" else {}
    folder = restore(start, tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_flush", flush)
        status, out, err = command(*argv(name, folder))
    assert (status, out) == (2, "")
    assert f"error: There is no room to write {folder}/" in err
    assert "failed" not in err
    assert not list(folder.rglob(".partial-*"))
    if name == "grow":  # The run is as finished as it was.
        kept = results(folder) | {"config.json": 0}
        assert kept == results(history("train").folder) | {"config.json": 0}
    assert command(*argv(name, folder))[0] == 0
    assert results(folder) == results(history(name).folder)


SAVING = """
import resource, sys
from pathlib import Path
import numpy as np
from jaxhar.core.cli import run
from jaxhar.engine import checkpoints
from jaxhar.engine.members import Progress

def main(argv):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
    state = {"network": {str(layer): np.arange(2.0**15) for layer in range(40)}}
    checkpoints.save(Path(argv[0]), Progress(state=state, record={"n": {"train_loss": [1]}}), 1)

run(main)
"""


def test_a_write_that_fails_inside_orbax_gives_that_message_alone(tmp_path):
    pytest.importorskip("resource")
    checkpoints.save(tmp_path, Progress(state={"network": {"kernel": np.ones(3)}}), keep=1)
    done = subprocess.run([sys.executable, "-c", SAVING, tmp_path], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith(f"error: There is no room to write {tmp_path / '1'} (")
    assert checkpoints.latest(tmp_path).state["network"]["kernel"].tolist() == [1, 1, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
