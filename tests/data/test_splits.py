from itertools import combinations

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.splits import SplitOptions, inner_folds, make_splits
from jaxhar.data.windows import Windowing, index_windows
from tests.support import dataset_of, recording

BOTH = [("a", 40), ("b", 40)]


def indexed(*recordings, length=8, stride=4):
    return index_windows(dataset_of(*recordings), "signal", Windowing(length, stride))


def crowd(count=10, **windowing):
    parts = ["test" if person % 3 == 0 else "train" for person in range(count)]
    return indexed(
        *(recording(f"r{i}", BOTH, f"s{i}", part) for i, part in enumerate(parts)), **windowing
    )


def roles(split):
    return split.train, split.validation, split.test


def samples(index, rows):
    return {(index.recording[r], t) for r in rows for t in range(index.start[r], index.stop[r])}


@pytest.mark.parametrize("protocol", ["subject", "official", "kfold", "loso"])
@pytest.mark.parametrize("seed", range(3))
def test_no_person_has_two_roles_and_no_window_is_lost(protocol, seed):
    index = crowd()
    for split in make_splits(index, SplitOptions(protocol, seed)):
        assert split.unit == "person"
        assert all(map(len, roles(split)))
        assert sorted(np.concatenate(roles(split))) == list(range(len(index)))
        for one, other in combinations(roles(split), 2):
            assert not set(index.subject[one]) & set(index.subject[other])


def test_arena_deals_people_into_folds_and_validates_on_windows():
    index = crowd(12)
    splits = make_splits(index, SplitOptions("arena", folds=10, validation_fraction=0.2))
    tested = [set(index.subject[split.test]) for split in splits]
    assert tested == [{"s0", "s10"}, {"s1", "s11"}, *({f"s{n}"} for n in range(2, 10))]
    for split, people in zip(splits, tested, strict=True):
        assert set(index.subject[split.train]) == set(index.subject) - people
        assert len(split.validation) / len(split.non_test) == pytest.approx(0.2, abs=0.01)
    assert len(make_splits(crowd(3), SplitOptions("arena", folds=10))) == 3


@pytest.mark.parametrize(("protocol", "folds"), [("kfold", 5), ("loso", 10)])
def test_folds_test_everyone_once(protocol, folds):
    index = crowd()
    splits = make_splits(index, SplitOptions(protocol))
    assert [len(set(index.subject[split.test])) for split in splits] == [10 // folds] * folds
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(index)))


def held_out(index, **options):
    return set(index.subject[make_splits(index, SplitOptions(**options))[0].test])


def test_who_is_tested():
    assert held_out(crowd(), protocol="official") == {"s0", "s3", "s6", "s9"}
    assert held_out(crowd(), protocol="paper", paper="official") == {"s0", "s3", "s6", "s9"}
    assert held_out(crowd(), protocol="official", test_subjects="s1, s4") == {"s1", "s4"}
    assert len(held_out(crowd())) == 2
    assert held_out(crowd()) == held_out(crowd(length=20, stride=3))
    assert held_out(crowd(40), seed=0) != held_out(crowd(40), seed=1)


def test_the_paper_protocol_draws_windows_evenly_from_each_class():
    index = crowd()
    (split,) = make_splits(index, SplitOptions("paper"))
    assert split.unit == "window"
    assert np.unique(index.label[split.test], return_counts=True)[1].tolist() == [18, 18]
    assert set(index.subject[split.test]) & set(index.subject[split.train])


@pytest.mark.parametrize(
    ("recordings", "unit"),
    [
        (
            [recording(f"{label}{i}", [(label, 40)]) for label in "ab" for i in range(5)],
            "recording",
        ),
        ([recording(f"r{i}", BOTH, "only") for i in range(5)], "recording"),
        ([recording("merged", BOTH * 5)], "label run"),
        ([recording("sorted", [("a", 200), ("b", 200)])], "time block"),
        ([recording(label, [(label, 200)]) for label in "ab"], "time block"),
    ],
)
@pytest.mark.parametrize("stride", [1, 4, 8])
@pytest.mark.parametrize("protocol", ["subject", "kfold"])
def test_without_people_no_sample_has_two_roles(recordings, unit, stride, protocol):
    index = indexed(*recordings, stride=stride)
    for split in make_splits(index, SplitOptions(protocol)):
        assert split.unit == unit
        assert all(set(index.label[rows]) == {"a", "b"} for rows in roles(split))
        for one, other in combinations(roles(split), 2):
            assert not samples(index, one) & samples(index, other)


def test_with_two_people_one_is_tested_and_the_other_also_validates():
    index = crowd(2)
    (split,) = make_splits(index, SplitOptions())
    assert set(index.subject[split.validation]) == set(index.subject[split.train])
    assert not set(index.subject[split.non_test]) & set(index.subject[split.test])
    assert not samples(index, split.train) & samples(index, split.validation)


def test_inner_folds_keep_people_together():
    index = crowd()
    rows = np.flatnonzero(index.part == "train")
    folds = inner_folds(index, rows, SplitOptions())
    assert set(folds) == set(range(5))
    assert len(set(zip(index.subject[rows], folds, strict=True))) == 6


@pytest.mark.parametrize(("protocol", "apart"), [("official", True), ("paper", False)])
def test_validation_folds_share_one_test_set_and_validate_on_the_rest_once(protocol, apart):
    index = crowd()
    splits = make_splits(index, SplitOptions(protocol, validation_folds=3, paper="official"))
    validated = np.concatenate([split.validation for split in splits])
    assert sorted(validated) == np.flatnonzero(index.part == "train").tolist()
    for split in splits:
        assert split.test.tolist() == np.flatnonzero(index.part == "test").tolist()
        assert set(index.subject[split.train]).isdisjoint(index.subject[split.validation]) == apart


def test_a_fraction_thins_only_the_training_windows():
    index = crowd()
    (whole,), (part,) = (make_splits(index, SplitOptions(train_fraction=f)) for f in (1, 1 / 3))
    assert set(part.train) < set(whole.train)
    assert np.unique(index.label[part.train], return_counts=True)[1].tolist() == [21, 21]
    assert (part.validation.tolist(), part.test.tolist()) == (
        whole.validation.tolist(),
        whole.test.tolist(),
    )


NAMELESS = indexed(recording("merged", BOTH * 5))


@pytest.mark.parametrize(
    ("index", "options", "message"),
    [
        (crowd(), {"protocol": "subjects"}, "Did you mean subject"),
        (crowd(), {"test_subjects": "s1,s77"}, "s77. The people are s0, s1"),
        (crowd(2), {"test_subjects": "s0,s1"}, "names everyone"),
        (crowd(), {"protocol": "kfold", "test_subjects": "s1"}, "draws its own"),
        (crowd(3), {"protocol": "kfold"}, "split.folds is 5"),
        (NAMELESS, {"protocol": "official"}, "no official split"),
        (NAMELESS, {"protocol": "loso"}, "two people"),
        (NAMELESS, {"protocol": "arena"}, "two people"),
        (NAMELESS, {"test_subjects": "s1"}, "names no people"),
        (indexed(recording("r", [("a", 8), ("b", 8)])), {}, "too few windows"),
        (indexed(recording("x", BOTH, "s1"), recording("y", BOTH)), {}, "y: no person is named"),
    ],
)
def test_refusals(index, options, message):
    with pytest.raises(UserError, match=message):
        make_splits(index, SplitOptions(**options))


UNEVEN = indexed(*(recording(f"r{i}", [("a", 400), ("b", 24)], f"s{i}") for i in range(10)))


@pytest.mark.parametrize("seed", range(3))
def test_balanced_windows_cut_every_class_to_the_smallest_before_the_split(seed):
    (split,) = make_splits(UNEVEN, SplitOptions("paper", seed, paper="balanced_windows"))
    counts = [
        np.unique(UNEVEN.label[rows], return_counts=True)[1].tolist() for rows in roles(split)
    ]
    assert counts == [[34, 34], [6, 6], [10, 10]]
    used = np.concatenate(roles(split))
    assert len(set(used)) == 100
    assert len(set(UNEVEN.subject[used[UNEVEN.label[used] == "a"]])) > 5  # Not just the first.


def test_leading_windows_keep_the_first_of_each_class():
    (split,) = make_splits(UNEVEN, SplitOptions("paper", paper="leading_windows"))
    labels = UNEVEN.label.tolist()
    fewest = min(map(labels.count, labels))
    first = [row for row, label in enumerate(labels) if labels[:row].count(label) < fewest]
    assert sorted([*split.train, *split.validation, *split.test]) == first


def test_other_protocols_are_not_balanced():
    (split,) = make_splits(UNEVEN, SplitOptions(paper="balanced_windows"))
    assert sum(map(len, roles(split))) == len(UNEVEN)


def test_balancing_names_a_class_that_is_too_rare():
    index = indexed(recording("r", [("a", 400), ("b", 16)]))
    with pytest.raises(UserError, match="'b' has only 3 of the 5 windows"):
        make_splits(index, SplitOptions("paper", paper="balanced_windows"))
