"""A second command comes while the first is training."""

import threading

import pytest

from jaxhar.experiments import training
from tests.faults.conftest import contents, results


def meanwhile(monkeypatch, visit):
    """Calls `visit` once, when training begins. Returns a list that will hold its result."""
    answers, lock, engine = [], threading.Lock(), training.train_population

    def train(*arguments):
        with lock:  # Other threads wait.
            if not answers:
                answers.append(visit())
        return engine(*arguments)

    monkeypatch.setattr(training, "train_population", train)
    return answers


@pytest.mark.parametrize("first", ["train", "sweep", "search"])
def test_a_second_writer_is_refused(first, history, argv, command, tmp_path, monkeypatch):
    def others():
        return [command(*argv(name, tmp_path)) for name in ("train", "sweep", "search")]

    whole = history(first).folder
    answers = meanwhile(monkeypatch, others)
    assert command(*argv(first, tmp_path))[0] == 0
    (refusals,) = answers
    for status, _, err in refusals:
        assert (status, f"Another command is writing to {tmp_path}." in err) == (2, True)
    assert results(tmp_path) == results(whole)


def test_readers_see_the_finished_run_while_it_grows(copy_of, argv, command, monkeypatch):
    def read():
        before = contents(folder)
        said = [command(*words)[:2] for words in (evaluate, ["compare", folder])]
        return said, contents(folder) == before

    folder = copy_of("train")
    evaluate = ["evaluate", "--workdir", folder, "--step=all"]
    expected, answers = read(), meanwhile(monkeypatch, read)
    assert command(*argv("grow", folder))[0] == 0
    assert answers == [expected]
    assert ([status for status, _ in expected[0]], expected[1]) == ([0, 0], True)
