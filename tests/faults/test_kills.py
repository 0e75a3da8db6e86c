"""A kill can leave a folder in any state that it passes through, and each must be resumable."""

import json
import random

import pytest

import jaxhar
from jaxhar.core.errors import UserError
from tests.faults.conftest import COMMANDS, contents, restore, results

SAMPLE = 4


def between_results(snapshots):
    return [files for files in snapshots if ".new-results/metrics.json" in files]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_ends_as_an_undisturbed_one(name, history, argv, command, tmp_path):
    whole, snapshots = history(name)
    assert len(snapshots) > 20
    for number, snapshot in enumerate(
        random.Random(0).sample(snapshots, min(SAMPLE, len(snapshots)))
    ):
        folder = restore(snapshot, tmp_path / str(number))
        assert command(*argv(name, folder))[0] == 0
        assert results(folder) == results(whole)


def test_new_results_never_mix_with_the_old(history, argv, command, tmp_path):
    snapshots = between_results(history("grow").snapshots)
    assert any("model" not in snapshot for snapshot in snapshots)
    for number, snapshot in enumerate(snapshots):
        folder = restore(snapshot, tmp_path / str(number))
        assert "has not finished" in command("compare", folder)[2]
        assert command(*argv("grow", folder))[0] == 0
        assert results(folder) == results(history("grow").folder)


@pytest.mark.parametrize("name", ["train", "grow"])
def test_readers_report_a_finished_run_or_say_that_there_is_none(name, history, command, tmp_path):
    finished = [results(history(kind).folder) for kind in ("train", "grow")]
    statuses = set()
    for number, snapshot in enumerate(history(name).snapshots[::2]):
        folder = restore(snapshot, tmp_path / str(number))
        before = contents(folder)
        status, out, err = command("evaluate", "--workdir", folder, "--json")
        assert command("compare", folder)[0] == status
        statuses.add(status)
        if status:
            assert "has not finished" in err or "holds no run" in err
        else:
            held = {key: value for key, value in results(folder).items() if ".old/" not in key}
            assert json.loads(out)["steps"]["best"]["test"] == held["metrics.json"]["test"]
            assert any(run | {"config.json": 0} == held | {"config.json": 0} for run in finished)
        try:
            assert jaxhar.load(folder).member == "deployed"
        except UserError as error:
            assert status == 2 and "holds no trained model" in str(error)  # noqa: PT017, PT018
        assert contents(folder) == before
    assert 2 in statuses
    assert 0 in statuses or name == "train"


def test_a_sweep_that_grows_keeps_its_deployed_model(copy_of, argv, command):
    folder = copy_of("sweep")
    (trial,) = [path.parents[1] for path in folder.glob("cells/*/model/member_deployed.*")]
    words = [word for word in argv("sweep", folder) if word != "--config.train.deploy"]
    assert command(*words, "--config.train.seeds=2")[0] == 0
    assert (jaxhar.load(trial).member, jaxhar.load(trial, 1).member) == ("deployed", 1)
