"""A job of two processes on loopback gives the results of this one process."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from jaxhar.__main__ import dispatch
from jaxhar.core.errors import UserError
from jaxhar.engine import checkpoints
from jaxhar.engine.distributed import cluster_settings
from tests.clips import write_clip
from tests.experiments.conftest import SMALL_ESN, train_flags
from tests.support import assert_trees_close, wave_rows, write_table

MLP = {"data.source": "table", "data.window": 16, "model.name": "mlp", "train.epochs": 3}
MLP |= {"model.first_units": 6, "model.hidden_units": 6, "train.keep": "last"}
MLP |= {"train.optimizer": "sgd"}  # Adam would hide a gradient that is summed twice.
RATE = {"train.learning_rate": 0.1}
VIDEO = {"data.source": "video", "data.pattern": "{label}/{subject}_*", "data.streams": "video"}
VIDEO |= {"data.frames": 2, "data.frame_size": 16, "data.clips": True, "model.name": "two_stream"}
VIDEO |= {"model.filters": 2, "train.epochs": 2, "train.optimizer": "sgd", "train.refit": "never"}
LONG = MLP | {"train.epochs": 60, "train.learning_rate": 0.002}
SEARCH = {"search.optimizer": "random", "search.population": 2, "search.iterations": 2}


def leaderboard_flags(workdir, table):
    settings = {key: value for key, value in MLP.items() if key != "model.name"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += ["--config.split.protocol=subject", "--config.data.stride=8", f"--workdir={workdir}"]
    return ["leaderboard", "--model", "forest", "mlp", f"--data={table}", *flags]


def commands(root, table, share_batch):
    shared = {"train.share_batch": share_batch}

    def flags(command, name, settings, *extra):
        return name, [command, *train_flags(root / name, table, settings)[1:], *extra]

    return dict(
        [
            flags("train", "lone", MLP | RATE | shared),
            flags("train", "closed", SMALL_ESN | shared),
            flags("train", "video", VIDEO | shared | {"data.path": table.with_name("clips")}),
            flags("sweep", "sweep", MLP, "--grid=train.learning_rate=0.001,0.03,0.1"),
            flags("search", "search", SMALL_ESN | SEARCH, "--gene=model.leak=real:0.1,1"),
            ("board", leaderboard_flags(root / "board", table)),
            flags("train", "resumed", MLP | RATE | {"train.checkpoint_every": 1}),
            flags("train", "killed", LONG),
        ]
    )


def start_job(root, commands, folders=(None, None)):
    """Starts both processes. Each has a cache of its own, as on separate hosts."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"JAXHAR_PROCESSES": "2", "JAXHAR_COORDINATOR": f"127.0.0.1:{port}"}
    variables |= {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path.cwd())}
    return [
        subprocess.Popen(
            [sys.executable, "-m", "tests.launch.several", json.dumps(commands)],
            env=os.environ
            | variables
            | {"JAXHAR_PROCESS_ID": str(number), "JAXHAR_CACHE": str(root / f"cache_{number}")},
            cwd=folder,
            stdout=subprocess.PIPE if number else subprocess.DEVNULL,
            stderr=subprocess.STDOUT if number else subprocess.PIPE,
            text=True,
        )
        for number, folder in enumerate(folders)
    ]


def write_clips(folder):
    for person, label in np.ndindex(6, 2):
        pixels = np.random.default_rng([person, label]).integers(0, 99, (8, 16, 16, 3), np.uint8)
        pixels[4:, :, :, label] += 150
        write_clip(folder / f"class{label}" / f"p{person}_0.mp4", pixels)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The commands in one process and in two, of which the second is killed during the last."""
    root = tmp_path_factory.mktemp("processes")
    one, two, table = root / "one", root / "two", write_table(root / "waves.csv", wave_rows())
    write_clips(root / "clips")
    for command in commands(one, table, "never").values():
        dispatch(command)
    cut_short = shutil.copytree(one / "resumed", two / "resumed")
    (cut_short / "metrics.json").unlink()
    for folder in ("model", "checkpoints/member_0/2", "checkpoints/member_0/3"):
        shutil.rmtree(cut_short / folder)
    both, said = commands(two, table, "always"), {"": []}
    first, second = start_job(root, both)
    with first, second:
        (rescue := threading.Timer(480, lambda: (first.kill(), second.kill()))).start()
        lines = said[""]
        for line in map(str.strip, first.stderr):
            if line.startswith("command "):
                lines = said[line.split()[1]] = []
            lines.append(line)
            if line.startswith("epoch 11/60"):
                second.kill()
        second.kill()
        rescue.cancel()
        others = second.stdout.read()
    assert "killed" in said, said
    status = first.returncode
    return SimpleNamespace(one=one, two=two, said=said, others=others, status=status, again=both)


def read(folder, name="metrics.json"):
    return json.loads((folder / name).read_text())


def assert_same_run(job, name, atol=1e-5):
    ours, theirs = job.two / name, job.one / name
    assert_trees_close(*(load_file(f / "model/member_0.safetensors") for f in (ours, theirs)), atol)
    assert read(ours)["confusion"] == read(theirs)["confusion"]


@pytest.mark.parametrize("name", ["lone", "closed", "video"])
def test_a_lone_member_can_share_its_batches(job, name):
    assert "placed by batch [0, 1]" in job.said[name]
    assert read(job.two / name)["device"] == "2 x cpu in 2 processes"
    assert_same_run(job, name, atol=1e-4 if name == "closed" else 1e-5)


def test_a_sweeps_members_lie_in_both(job):
    assert "placed by members [0, 1]" in job.said["sweep"]
    ours, theirs = (read(root / "sweep", "sweep.json")["ranking"] for root in (job.two, job.one))
    assert [entry["cells"] for entry in ours] == [entry["cells"] for entry in theirs]
    assert len(ours) == 3
    for entry in ours:
        assert_same_run(job, f"sweep/cells/{entry['cells'][0]}")


def test_a_leaderboard_has_the_same_scores(job):
    ours, theirs = ((root / "board" / "table.md").read_text() for root in (job.two, job.one))
    assert "| waves | **" in ours
    assert ours.partition("### Seconds")[0] == theirs.partition("### Seconds")[0]


def test_a_search_takes_the_same_course(job):
    assert "placed by members [0, 1]" in job.said["search"]
    ours, theirs = (read(root / "search", "search.json") for root in (job.two, job.one))
    assert (ours["best"], ours["history"], ours["failed"]) == (theirs["best"], theirs["history"], 0)


def test_two_go_on_where_one_left_off(job):
    epochs = [line.split()[1] for line in job.said["resumed"] if line.startswith("epoch")]
    assert epochs == ["2/3", "3/3"]
    assert_same_run(job, "resumed")


def test_a_killed_process_ends_the_job_with_one_message_and_one_process_resumes_it(job, capsys):
    rest = itertools.dropwhile(lambda line: not line.startswith("epoch"), job.said["killed"])
    (message,) = [line for line in rest if not line.startswith("epoch")]
    assert message.startswith("error: Process 0 has stopped")
    assert "another process was killed" in message
    assert (job.status, job.others) == (1, "")
    assert 10 <= checkpoints.steps(job.two / "killed/checkpoints/member_0")[-1] < 60
    dispatch(job.again["killed"])
    assert "epoch 10/60" not in capsys.readouterr().err
    assert_same_run(job, "killed", atol=1e-4)


def test_a_host_that_lacks_the_data_is_named_and_nothing_is_written(tmp_path):
    with_data, without = tmp_path / "a", tmp_path / "b"
    with_data.mkdir(), without.mkdir()
    write_table(with_data / "waves.csv", wave_rows())
    command = {"train": train_flags(tmp_path / "run", "waves.csv", MLP)}
    first, second = start_job(tmp_path, command, (with_data, without))
    with first, second:
        message, others = first.communicate(timeout=120)[1], second.communicate(timeout=120)[0]
    assert re.search(r"error: Process 1 has stopped: .*waves\.csv", message)
    assert (first.returncode, second.returncode, others) == (2, 2, "")
    assert not (tmp_path / "run").exists()


GOOD = {"JAXHAR_PROCESSES": "2", "JAXHAR_PROCESS_ID": "1", "JAXHAR_COORDINATOR": "127.0.0.1:99"}


def test_jax_detects_a_cluster_only_if_asked():
    assert cluster_settings({"SLURM_JOB_ID": "1", "SLURM_NTASKS": "2"}) is None
    assert cluster_settings({"JAXHAR_PROCESSES": "1"}) is None
    assert cluster_settings({"JAXHAR_PROCESSES": "tpu"}) == {}
    settings = cluster_settings(GOOD)
    assert settings["cluster_detection_method"] == "deactivate"
    assert settings["coordinator_bind_address"] == "127.0.0.1:99"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("JAXHAR_PROCESSES", value) for value in ("0", "auto")),
        *(("JAXHAR_PROCESS_ID", value) for value in ("", "2", "-1")),
        *(("JAXHAR_COORDINATOR", value) for value in ("", "localhost", ":9", "localhost:99999")),
    ],
)
def test_a_wrong_variable_is_named(name, value):
    with pytest.raises(UserError, match=f"{name} is '{value}'"):
        cluster_settings(GOOD | {name: value})
