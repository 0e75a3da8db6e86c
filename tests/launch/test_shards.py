import json

import pytest

from jaxhar.__main__ import dispatch
from jaxhar.core import cli
from jaxhar.core.cli import Shard, lock_trials
from jaxhar.core.errors import UserError
from jaxhar.experiments.papers import ahdan
from jaxhar.experiments.papers.paper import Paper, ScoreTable, table_entries
from jaxhar.experiments.papers.plan import Request
from jaxhar.experiments.papers.run import reproduce, reproduce_shard
from jaxhar.experiments.searches.space import Log
from tests.experiments.conftest import SMALL_ESN, train_flags
from tests.support import wave_rows, write_table


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "waves.csv", wave_rows())


def finished(workdir):
    return len(list(workdir.glob("cells/*/metrics.json")))


def test_shards_train_each_trial_once_and_the_plain_call_only_ranks(tmp_path, table):
    command = ["sweep", *train_flags(tmp_path, table, SMALL_ESN)[1:], "--grid=model.leak=.2,.5,1"]
    for shard, total in [("2/2", 1), ("2/2", 1), ("1/2", 3)]:
        dispatch([*command, "--shard", shard])
        assert finished(tmp_path) == total
    assert not (tmp_path / "sweep.json").exists()
    dispatch(command)
    result = json.loads((tmp_path / "sweep.json").read_text())
    assert (result["trained"], len(result["ranking"])) == (0, 3)


def test_a_papers_shards_leave_only_the_searches_winners(tmp_path, table):
    esn, people = {"model.name": "esn", "model.units": 24}, {"split.protocol": "subject"}
    search = {"search.optimizer": "random", "search.space": [Log("model.leak", 0.01, 1)]}
    declared = {
        "name": "none",
        "models": {"plain": esn, "searched": esn | search},
        "quick": {"data.window": 16, "search.population": 2, "search.iterations": 1},
        "protocols": {"paper": people, "unseen": people | {"split.seed": 1}},
        "datasets": {"uci_har": {}},
        "tables": {1: ScoreTable("Scores")},
        "unpublished": [*table_entries(1, ["uci_har"], ["plain", "searched"], [""], ["accuracy"])],
    }
    request = Request(Paper(**vars(ahdan.PAPER) | declared), "quick", 1, str(table), [1], {})
    for number in (1, 2):
        assert reproduce_shard(request, tmp_path, Shard(number, 2)) == (2 + 1, [])
        assert finished(tmp_path) == number
    assert reproduce(request, tmp_path).trained == 2


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "a/b", "-1/2"])
def test_a_wrong_shard_is_refused(text, capsys):
    with pytest.raises(SystemExit):
        dispatch(["reproduce", "--paper=parnet", f"--shard={text}"])
    assert "I from 1 to N" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "second"),
    [(None, Shard(1, 2)), (Shard(1, 2), None), (Shard(1, 2),) * 2, (Shard(1, 2), Shard(2, 12))],
)
def test_only_other_shards_of_one_division_share_a_folder(tmp_path, monkeypatch, first, second):
    monkeypatch.setattr(cli, "_SHARD_WAIT_SECONDS", 0)
    with lock_trials(tmp_path, Shard(1, 2)), lock_trials(tmp_path, Shard(2, 2)):
        pass
    refused = pytest.raises(UserError, match="Another command")
    with lock_trials(tmp_path, first), refused, lock_trials(tmp_path, second):
        pass
