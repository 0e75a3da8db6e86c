"""Stored files that were cut short, lost or edited by hand."""

import json
import random
import shutil

import numpy as np
import pytest

from jaxhar.core.errors import DamageError
from jaxhar.engine import checkpoints
from jaxhar.engine.members import Progress
from tests.faults.conftest import contents, results

EDITS = 24


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x40
    path.write_bytes(content)


DAMAGES = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
    "flipped": flip,
}


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def newest(folder):
    return folder / str(checkpoints.steps(folder)[-1])


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_file_of_a_checkpoint_is_noticed(tmp_path, damage):
    checkpoints.save(tmp_path / "whole", Progress(state={"a": {"w": np.arange(9000.0)}}), keep=1)
    files = [name for name, content in contents(tmp_path / "whole").items() if content]
    assert len(files) > 4
    for number, name in enumerate(files):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        DAMAGES[damage](folder / name)
        if (damage, name) == ("missing", "0/checksums.json"):  # As the first release wrote them.
            assert checkpoints.load(folder, 0).state["a"]["w"].tolist() == list(range(9000))
            continue
        with pytest.raises(DamageError, match="0 is damaged"):
            checkpoints.load(folder, 0)


@pytest.mark.parametrize("member", ["selection_0", "member_0", "deployed"])
def test_training_sets_a_damaged_checkpoint_aside(member, copy_of, history, argv, command):
    folder = copy_of("train")
    (folder / "metrics.json").unlink()
    flip(largest_file(path := newest(folder / "checkpoints" / member)))
    status, _, err = command(*argv("train", folder))
    assert (status, err.count("is damaged")) == (0, 1)
    assert f"{path} is damaged, and is set aside as {path.name}.damaged" in err
    assert "epoch 1/" not in err
    assert results(folder) == results(history("train").folder)


def test_with_no_intact_checkpoint_it_starts_again(copy_of, history, argv, command):
    folder = copy_of("train")
    (folder / "metrics.json").unlink()
    for path in [p for p in (folder / "checkpoints/selection_0").rglob("*") if p.is_file()]:
        path.unlink() if path.name == "checksums.json" else path.write_bytes(b"")
    assert command(*argv("train", folder))[2].count("is set aside") == 2
    assert results(folder) == results(history("train").folder)


def test_evaluate_names_a_damaged_checkpoint_and_changes_nothing(copy_of, command):
    folder = copy_of("train")
    flip(largest_file(path := newest(folder / "checkpoints/member_0")))
    before, evaluate = contents(folder), ["evaluate", "--workdir", folder, "--step"]
    for step in ("last", "all", path.name):
        assert f"error: {path} is damaged" in command(*evaluate, step)[2]
    assert (command(*evaluate, "best")[0], contents(folder)) == (0, before)
    shutil.rmtree(path)
    assert "has lost its last checkpoint" in command(*evaluate, "last")[2]


@pytest.mark.parametrize("damage", ["truncated", "missing"])
@pytest.mark.parametrize("name", ["run.json", "config.json"])
def test_a_run_that_cannot_say_what_it_is_stays_as_it_is(name, damage, copy_of, argv, command):
    folder = copy_of("train")
    DAMAGES[damage](folder / name)
    before, other = contents(folder), [*argv("train", folder), "--config.seed=5"]
    for words in (other, ["evaluate", "--workdir", folder], ["compare", folder]):
        status, _, err = command(*words)
        assert status == 2
        assert f"{folder / name} is" in err or (name, damage) == ("run.json", "missing")
    assert contents(folder) == before


def test_an_edited_config_passes_for_no_other_run(copy_of, argv, command):
    path = (folder := copy_of("train")) / "config.json"
    path.write_text(path.read_text().replace('"window": 16', '"window": 12'))
    edited = [*argv("train", folder), "--config.data.window=12"]
    for words in (edited, ["evaluate", "--workdir", folder]):
        assert "config.json has changed since the run" in command(*words)[2]


@pytest.mark.parametrize(
    ("name", "damage", "remedy"),
    [
        ("metrics.json", DAMAGES["truncated"], "Delete it, and"),
        ("test_rows.npz", flip, "train command again to repair it"),
        (
            "test_rows.npz",
            lambda path: np.savez(path, np.arange(9)),
            "train command again to repair it",
        ),
        ("model/member_0.safetensors", DAMAGES["truncated"], "train again"),
        ("model/model.json", DAMAGES["emptied"], "train again"),
    ],
)
def test_the_remedy_works(name, damage, remedy, copy_of, history, argv, command):
    folder = copy_of("train")
    damage(folder / name)
    err = command("evaluate", "--workdir", folder)[2]
    assert f"{folder / name} is damaged" in err
    assert remedy in err
    if "Delete" in remedy:
        (folder / name).unlink()
    status, _, err = command(*argv("train", folder))
    assert (status, "epoch" in err) == (0, False)
    assert results(folder) == results(history("train").folder)


def test_damaged_trials_train_again(copy_of, history, argv, command):
    folder = copy_of("search")
    first, second, third, *_ = sorted(folder.glob("trials/*.json"))
    DAMAGES["truncated"](first)
    second.write_text(json.dumps(json.loads(second.read_text()) | {"cost": 0.5}))
    third.write_text("{}")
    assert command(*argv("search", folder))[2].count("That candidate trains again") == 3
    assert results(folder) == results(history("search").folder)


def test_a_damaged_ranking_is_written_again(copy_of, history, argv, command):
    folder = copy_of("sweep")
    (folder / "sweep.json").write_text('{"ranking": []}')
    assert "holds no finished run" in command("compare", folder)[2]
    (folder / "sweep.json").write_text('{"ranking": [3]}')
    assert "(ranking[0] is absent or malformed). Delete it" in command("compare", folder)[2]
    (folder / "sweep.json").unlink()
    assert command(*argv("sweep", folder))[0] == 0
    assert results(folder) == results(history("sweep").folder)


def edited(content, rng):
    """With one entry, at some depth, gone or of another kind."""
    if not (isinstance(content, dict | list) and content) or rng.random() < 0.1:
        return rng.choice([None, "x", -1, 0.5, [], {}, [[]], True])
    key = rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
    if rng.random() < 0.3:
        del content[key]
    else:
        content[key] = edited(content[key], rng)
    return content


@pytest.mark.parametrize("name", ["run.json", "config.json", "metrics.json"])
def test_no_edit_ends_in_a_traceback(name, copy_of, history, argv, command):
    folder, rng = copy_of("grow"), random.Random(name)
    original, statuses = (folder / name).read_text(), set()
    readers = [["compare", history("train").folder, folder], ["compare", folder]]
    readers += [["evaluate", "--workdir", folder], argv("grow", folder)]
    for number in range(EDITS):
        (folder / name).write_text(json.dumps(edited(json.loads(original), rng)))
        statuses.add(command(*readers[number % len(readers)])[0])
    assert statuses == {0, 2}
