from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.duplicates import COPY, DISPUTED, remove_duplicates, repeated_examples
from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording, Run, Stream
from jaxhar.data.sources import load_dataset
from jaxhar.data.splits import SplitOptions, make_splits
from jaxhar.data.windows import Windowing, index_windows, input_specs
from tests.support import dataset_of, recording

A, B, C = np.random.default_rng(0).normal(size=(3, 400, 3)).astype(np.float32)


@pytest.fixture
def load(tmp_path):
    def load(files, header="x,y,z", screen=True, **settings):
        for name, values in files.items():
            np.savetxt(tmp_path / f"{name}.csv", values, "%.4f", ",", header=header, comments="")
        options = ReadOptions(pattern="{subject}_{label}_*.csv", **settings)
        return load_dataset("table", str(tmp_path), options, screen=screen)

    return load


def sizes(recordings):
    return [(r.name, len(r.first.values)) for r in recordings]


def make(name, values, label="sit", subject=None):
    runs = (Run(0, len(values), label),) if label else ()
    return Recording(name, {"signal": Stream(values, ("x", "y", "z"), 10.0)}, runs, subject)


def test_a_copy_counts_once_and_is_noted(load):
    dataset = load({"al_sit_1": A, "al_sit_2": B, "al_sit_copy": A})
    assert [r.name for r in dataset.recordings] == ["al_sit_1.csv", "al_sit_2.csv"]
    assert dataset.recordings[0].dropped == {"copy of another recording": 400}
    assert dataset.notes == ("Equal recordings, counted once: al_sit_1.csv = al_sit_copy.csv",)


@pytest.mark.parametrize("copy", [A, A[1:], A.round(2), A[30:-100].round(1)])
def test_one_copy_is_kept_where_only_the_person_differs(load, copy):
    dataset = load({"al_sit_1": A, "bo_sit_1": B, "cy_sit_1": copy})
    assert sizes(dataset.recordings) == [("al_sit_1.csv", 400), ("bo_sit_1.csv", 400)]
    assert dataset.recordings[0].dropped == {COPY: len(copy)}
    assert "cy_sit_1.csv" in dataset.notes[0]


@pytest.mark.parametrize("copy", [A, A[1:].round(2)])
def test_copies_with_different_labels_are_left_out(load, copy):
    with pytest.raises(UserError, match="several classes"):
        load({"al_sit_1": A, "al_run_1": copy})
    (kept,) = load({"cy_sit_1": B}).recordings
    assert (kept.name, kept.dropped) == ("cy_sit_1.csv", {DISPUTED: 400 + len(copy)})


def test_without_screening_the_data_is_as_release_0_1_read_it(load):
    files = {"al_sit_1": A, "bo_sit_1": A, "cy_sit_1": B, "di_sit_1": B[1:]}
    assert [r.subject for r in load(files, screen=False).recordings] == ["cy", "di"]


@pytest.mark.parametrize("clock", [None, "restarts"])
def test_a_file_that_joins_the_others_is_left_out(load, clock):
    files = {f"p{n}_sit_1": values for n, values in enumerate((A, B, C))}
    if clock:
        files = {name: np.c_[np.arange(400) / 50, values] for name, values in files.items()}
    files["all_sit_1"] = np.vstack(list(files.values()))
    dataset = load(files, "time,x,y,z" if clock else "x,y,z")
    assert sizes(dataset.recordings) == [(f"p{n}_sit_1.csv", 400) for n in range(3)]


@pytest.mark.parametrize("settings", [{}, {"resample": 20.0}])
def test_a_copy_is_found_although_resampling_gives_it_other_values(load, settings):
    seconds = (np.arange(400) + np.random.default_rng(0).uniform(-0.4, 0.4, 400)) / 50
    a, b = np.c_[seconds, A], np.c_[seconds, B]
    files = {"al_sit_1": a, "bo_sit_1": b, "cy_sit_1": np.c_[seconds, A.round(2)][1:]}
    recordings = load(files, "time,x,y,z", **settings).recordings
    assert [(r.subject, r.first.original) for r in recordings] == [("al", None), ("bo", None)]


def test_only_the_shared_part_of_overlapping_recordings_is_cut_out():
    long = make("long", np.vstack([A, C[:200]]))
    other = make("other", np.vstack([B[:100], A[100:200], B[100:]]))
    other = replace(
        other,
        streams={**other.streams, "fast": Stream(np.arange(1000.0)[:, None], ("n",), 20.0)},
        runs=(Run(0, 250, "sit"), Run(300, 500, "run")),
    )
    whole, before, after = remove_duplicates([long, other], "data")
    assert (len(whole.first.values), whole.dropped) == (600, {COPY: 100})
    np.testing.assert_array_equal(np.vstack([before.first.values, after.first.values]), B)
    assert (before.runs, after.runs) == (((0, 100, "sit"),), ((0, 50, "sit"), (100, 300, "run")))
    assert (after.start, after.streams["fast"].values[[0, -1], 0].tolist()) == (20, [400, 999])


def test_a_labelled_copy_is_kept_before_a_longer_unlabelled_one():
    kept = remove_duplicates([make("raw", A, ""), make("excerpt", A[:300])], "data")
    assert sizes(kept) == [("raw", 100), ("excerpt", 300)]


def test_many_copies_of_different_precision_leave_one():
    copies = [make(f"r{n}", A[n:].round(2 + n % 4)) for n in range(9)]
    assert sizes(remove_duplicates(copies, "data")) == [("r0", 400)]


@pytest.mark.parametrize(("bouts", "kept"), [(4, [32]), (1, range(14, 21))])
def test_ready_cut_windows_that_overlap_are_never_split(bouts, kept):
    """They are kept together, or thinned out if a class would then be a single group."""
    windows = [
        make(f"{label}{bout}.{start}", values[start : start + 40], label)
        for label, signal in {"sit": A, "run": B}.items()
        for bout, values in enumerate(np.split(signal, bouts))
        for start in range(0, len(values) - 39, 20)
    ]
    order = np.random.default_rng(0).permutation(len(windows))
    recordings = remove_duplicates([windows[n] for n in order], "data")
    assert {len(r.first.values) for r in recordings} == {40}
    assert len(recordings) in kept
    index = index_windows(dataset_of(*recordings), "signal", Windowing(40, 40))
    (split,) = make_splits(index, SplitOptions())
    samples = [
        {row.tobytes() for n in index.recording[rows] for row in recordings[n].first.values}
        for rows in (split.train, split.validation, split.test)
    ]
    assert all(a and b and not a & b for a, b in combinations(samples, 2))


def test_overlapping_windows_of_known_people_are_left_alone():
    windows = tuple(
        make(f"{person}.{start}", values[start : start + 40], subject=person)
        for person, values in zip("abc", (A, B, C), strict=True)
        for start in range(0, 361, 20)
    )
    assert sizes(remove_duplicates(windows, "data")) == sizes(windows)


def test_a_second_persons_copy_of_overlapping_windows_goes_and_the_first_stays_whole():
    windows = [
        replace(make(person, A[start : start + 40].round(digits), subject=person), start=start / 10)
        for person, digits in (("al", 5), ("bo", 3))
        for start in range(0, 200, 20)
    ]
    assert sizes(remove_duplicates(windows, "data")) == [("al", 40)] * 10


def test_new_examples_that_repeat_seen_ones_are_found_in_any_channel_order():
    known, cut = dataset_of(make("a", A), make("b", B), make("short", C[:8])), Windowing(100, 100)
    inputs, seen = input_specs(known, (), cut), index_windows(known, "signal", cut)
    arrays = np.vstack([C[100:250], A[1:].round(2)]), B, C[:8]
    streams = [{"signal": Stream(x[:, ::-1].astype(np.float32), ("z", "y", "x"))} for x in arrays]
    new = dataset_of(
        *(replace(make("n", x), streams=s) for x, s in zip(arrays, streams, strict=True))
    )
    members = [seen.take(np.array([0, 1])), seen.take(np.array([7]))]
    masks = repeated_examples(new, index_windows(new, "signal", cut), known, members, inputs)
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[1, 2, 3], [8]]
    clips, whole = (index_windows(d, "signal", Windowing(1, 1, clips=True)) for d in (new, known))
    (mask,) = repeated_examples(new, clips, known, [whole.take(np.array([2]))], inputs)
    assert mask.tolist() == [False, False, True]


def test_flat_recordings_may_be_equal(load):
    assert len(load({"al_sit_1": 0 * A, "bo_sit_1": 0 * A}).recordings) == 2


def test_one_clip_with_two_sets_of_keypoints_counts_once():
    clips = [replace(recording(f"r{n}", [("a", n)], "s1"), video_digest="d") for n in (3, 5)]
    assert [kept.name for kept in remove_duplicates(clips, "clips")] == ["r3"]
