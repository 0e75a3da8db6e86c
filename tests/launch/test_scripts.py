"""The launchers, with mocks of the tools that they call."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from jaxhar.core.files import lock_folder
from tests.experiments.conftest import SMALL_ESN, train_flags
from tests.support import wave_rows, write_table

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = "--config.note=it's $HOME; *"
MOCKS = {
    "python": """
        [[ $1 == -c ]] && echo 4321 && exit
        [[ ${FAILS:-none} == "${JAXHAR_PROCESS_ID:-}" ]] && exit 3
        [[ -n ${FAILS:-} ]] && exec sleep 100
        IFS='|'
        echo "${JAXHAR_PROCESS_ID:-}/$JAXHAR_PROCESSES ${JAXHAR_COORDINATOR:-} $*"
    """,
    "nvidia-smi": "printf 'GPU %s: Mock (UUID: GPU-0)\\n' 0 1 2",
    "scontrol": '[[ "$1 $2" == "show hostnames" ]] && tr , "\\n" <<<"$3"',
    "srun": """
        while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
        for ((id = 1; id < tasks; id++)); do SLURM_PROCID=$id "$@" & done
        SLURM_PROCID=0 "$@"; first=$?
        wait $! 2>/dev/null; echo "statuses $first $?" >"$HOME/statuses"; exit $first
    """,
    "sbatch": 'IFS="|"; echo "$*" >&2; echo "77;cluster"',
    "gcloud": 'echo "${@:1:7}"; bash -c "${8#--command=}"',
}


@pytest.fixture
def launch(tmp_path):
    for name, body in MOCKS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}

    def run(script, *arguments, **variables):
        command, env = [LAUNCH / script, *arguments], environment | variables
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)

    return run


def started(result):
    assert result.returncode == 0, result.stderr
    return sorted(result.stdout.splitlines())


def slurm(nodes):
    count = str(len(nodes.split(",")))
    return {"SLURM_JOB_ID": "31234", "SLURM_JOB_NODELIST": nodes, "SLURM_JOB_NUM_NODES": count}


@pytest.mark.parametrize(
    ("variables", "count"), [({}, 3), ({"CUDA_VISIBLE_DEVICES": "4,7"}, 2), ({"PROCESSES": "1"}, 1)]
)
def test_each_gpu_gets_a_process(launch, variables, count):
    assert started(launch("gpus.sh", "train", AWKWARD, **variables)) == [
        f"{number}/{count} 127.0.0.1:4321 -m|jaxhar|train|{AWKWARD}" for number in range(count)
    ]


def test_no_gpu_is_refused_and_an_early_failure_ends_the_other_processes(launch):
    none = launch("gpus.sh", "train", CUDA_VISIBLE_DEVICES="")
    assert (none.returncode, none.stderr[:19]) == (2, "error: found 0 GPUs")
    assert launch("gpus.sh", "train", FAILS="2").returncode == 3


def test_each_node_gets_a_process_and_each_array_task_a_shard(launch):
    assert started(launch("slurm.sbatch", "train", AWKWARD, **slurm("a1,a2"))) == [
        f"{number}/2 a1:21234 -m|jaxhar|train|{AWKWARD}" for number in range(2)
    ]
    array = {"SLURM_ARRAY_TASK_ID": "3", "SLURM_ARRAY_TASK_COUNT": "8"}
    assert started(launch("slurm.sbatch", "sweep", **slurm("a1"), **array)) == [
        "0/1 a1:21234 -m|jaxhar|sweep|--shard|3/8"
    ]


def test_an_array_is_followed_by_a_plain_call(launch):
    job = f"--time=5|{LAUNCH}/slurm.sbatch|sweep|{AWKWARD}"
    assert launch("slurm_array.sh", "4", "--time=5", "--", "sweep", AWKWARD).stderr.split("\n") == [
        f"--parsable|--array=1-4|{job}",
        f"--parsable|--dependency=afterany:77|{job}",
        "",
    ]
    assert launch("slurm_array.sh", "4", "--", "leaderboard").returncode == 0
    for wrong in ([], ["4", "sweep"], ["4", "--", "train"], ["0", "--", "sweep"]):
        refused = launch("slurm_array.sh", *wrong)
        assert (refused.returncode, refused.stderr[:6]) == (2, "usage:")


def test_a_pods_workers_get_the_command_as_it_was_typed(launch, tmp_path):
    (folder := tmp_path / "my runs").mkdir()
    (folder / "python").symlink_to(tmp_path / "python")
    result = launch("tpu_pod.sh", "pod", "zone-b", folder, "train", AWKWARD, PYTHON="./python")
    assert started(result) == [
        f"/tpu  -m|jaxhar|train|{AWKWARD}",
        "compute tpus tpu-vm ssh pod --zone=zone-b --worker=all",
    ]


def test_a_second_job_on_a_folder_is_refused_once_and_all_its_processes_end(launch, tmp_path):
    table, folder = write_table(tmp_path / "waves.csv", wave_rows()), tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as free:
        variables = {"PORT": str(free.getsockname()[1]), **slurm("127.0.0.1,127.0.0.1")}
    variables |= {"PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"}
    with lock_folder(folder):
        result = launch("slurm.sbatch", *train_flags(folder, table, SMALL_ESN), **variables)
    assert result.stderr == f"error: Another command is writing to {folder}. Wait for it to end.\n"
    assert (tmp_path / "statuses").read_text() == "statuses 2 2\n"
