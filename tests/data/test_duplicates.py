from dataclasses import replace

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.duplicates import without_copies
from jaxhar.data.options import ReadOptions
from jaxhar.data.sources import load_dataset
from tests.support import recording

A, B = np.random.default_rng(0).normal(size=(2, 40, 3))


@pytest.fixture
def load(tmp_path):
    def load(files):
        for name, values in files.items():
            np.savetxt(tmp_path / f"{name}.csv", values, "%.4f", ",", header="x,y,z", comments="")
        return load_dataset("table", str(tmp_path), ReadOptions(pattern="{subject}_{label}_*.csv"))

    return load


def test_a_copy_counts_once_and_is_noted(load):
    dataset = load({"al_sit_1": A, "al_sit_2": B, "al_sit_copy": A})
    assert [r.name for r in dataset.recordings] == ["al_sit_1.csv", "al_sit_2.csv"]
    assert dataset.recordings[0].dropped == {"copy of another recording": 40}
    assert dataset.notes == ("Equal recordings, counted once: al_sit_1.csv = al_sit_copy.csv",)


@pytest.mark.parametrize("other", ["bo_sit_1", "al_run_1"])
def test_copies_that_disagree_are_left_out(load, other):
    with pytest.raises(UserError, match="several people or classes"):
        load({"al_sit_1": A, other: A})
    assert [r.name for r in load({"cy_sit_1": B}).recordings] == ["cy_sit_1.csv"]


def test_flat_recordings_may_be_equal(load):
    assert len(load({"al_sit_1": 0 * A, "bo_sit_1": 0 * A}).recordings) == 2


def test_one_clip_with_two_sets_of_keypoints_counts_once():
    clips = [replace(recording(f"r{n}", [("a", n)], "s1"), video_digest="d") for n in (3, 5)]
    assert [kept.name for kept in without_copies(clips, "clips")] == ["r3"]
