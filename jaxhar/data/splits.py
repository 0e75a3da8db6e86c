"""Splits examples into training, validation and test sets.

Examples are first gathered into groups that must stay together: people, or the next best thing
where the data names none. A protocol then chooses the test groups, and the remaining groups are
divided between training and validation.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxhar.core.errors import UserError, listing, suggestion
from jaxhar.data.options import items
from jaxhar.data.windows import Index

PAPER_SPLITS = ("disjoint_windows", "windows", "balanced_windows", "leading_windows", "official")
_BLOCKS_PER_RUN = 5
_INNER_FOLDS = 5
_MIN_BALANCED_WINDOWS = 5  # For each class, to be divided among training, validation and test.
_TOO_FEW_WINDOWS = (
    "There are too few windows to hold any out. Add more recordings, or shorten data.window."
)


@dataclass(frozen=True)
class SplitOptions:
    """How to split. Each field is the config key `split.<field>`."""

    protocol: str = "subject"
    seed: int = 0
    test_subjects: str = ""  # Comma-separated; overrides the drawn or official test people.
    test_fraction: float = 0.2
    validation_fraction: float = 0.15  # Of the non-test data; with 0 the last epoch is kept.
    validation_folds: int = 0  # If set, one member validates on each fold of the non-test data.
    train_fraction: float = 1.0  # The share of the training windows that is used.
    folds: int = 5
    paper: str = "disjoint_windows"  # What the protocol `paper` means; one of PAPER_SPLITS.

    @property
    def random_windows(self) -> bool:
        """Whether test windows are drawn at random, regardless of the person."""
        return self.protocol == "paper" and self.paper != "official"

    @property
    def validates_on_windows(self) -> bool:
        """Whether validation windows are drawn at random. Otherwise people are kept together."""
        return self.protocol in ("paper", "arena")


@dataclass(frozen=True)
class Split:
    """The rows of an `Index` that train, validate and test."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    unit: str  # The kind of group that separates the test set: "person", "recording", ...

    @property
    def non_test(self) -> np.ndarray:
        return np.union1d(self.train, self.validation)


# Groups.


@dataclass(frozen=True)
class Groups:
    """Examples gathered into groups that a split keeps together."""

    kind: str  # "person", "recording", "label run", "time block" or "window"
    ids: np.ndarray  # [examples], the group's number; -1 for a window that spans two time blocks.
    names: np.ndarray  # [groups]
    strata: np.ndarray  # [groups]; a split draws the same share of each stratum.


def coarsest_groups(index: Index) -> Groups:
    """Groups by person if there are two or more.

    Otherwise it takes the first of recordings, label runs and time blocks in which the typical
    class has at least two groups, so that it can be on both sides of a split.
    """
    if len(set(index.subject)) > 1:
        return group_by_person(index)
    for kind, keys in [("recording", index.name), ("label run", index.run)]:
        groups = _stratified_groups(kind, keys, index.label)
        if np.median(groups_per_class(groups, index.label)) >= 2:
            return groups
    return _group_by_time_block(index)


def group_by_person(index: Index) -> Groups:
    """Makes one group of each person's examples."""
    names, ids = _factorise(index.subject)
    return Groups("person", ids, names, np.zeros(len(names), int))


def _group_by_window(index: Index) -> Groups:
    return _stratified_groups("window", np.arange(len(index)), index.label)


def _group_by_time_block(index: Index) -> Groups:
    """Cuts each run into blocks of consecutive windows, leaving out those that overlap the next."""
    _, first, run, counts = np.unique(
        index.run, return_index=True, return_inverse=True, return_counts=True
    )
    block = (np.arange(len(index)) - first[run]) * _BLOCKS_PER_RUN // counts[run]
    keys = index.run * _BLOCKS_PER_RUN + block
    usable = np.ones(len(index), bool)
    next_block_start = np.inf
    for row in reversed(range(len(index) - 1)):
        if run[row] != run[row + 1]:
            next_block_start = np.inf
        elif keys[row] != keys[row + 1] and usable[row + 1]:
            next_block_start = index.start[row + 1]
        usable[row] = index.stop[row] <= next_block_start
    groups = _stratified_groups("time block", keys[usable], index.label[usable])
    ids = np.full(len(index), -1)
    ids[usable] = groups.ids
    return Groups(groups.kind, ids, groups.names, groups.strata)


def _stratified_groups(kind: str, keys: np.ndarray, labels: np.ndarray) -> Groups:
    """Groups by `keys`. Each class is a stratum, and groups with several classes form another."""
    names, ids = _factorise(keys)
    classes = _factorise(labels)[1]
    strata = np.zeros(len(names), int)
    strata[ids] = classes
    strata[ids[classes != strata[ids]]] = -1
    return Groups(kind, ids, names, strata)


def groups_per_class(groups: Groups, labels: np.ndarray) -> np.ndarray:
    """Returns how many groups contain each class, in the order of the sorted class names."""
    pairs = np.unique(np.stack([_factorise(labels)[1], groups.ids]), axis=1)
    return np.bincount(pairs[0], pairs[1] >= 0).astype(int)


def _factorise(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct keys, and the position of each key among them."""
    names = sorted(set(keys.tolist()))
    position = {name: number for number, name in enumerate(names)}
    return np.array(names, dtype=object), np.array([position[key] for key in keys.tolist()], int)


# Drawing groups.


def hold_out(groups: Groups, fraction: float, seed: int) -> np.ndarray:
    """Returns a mask `[examples]` for about `fraction` of each stratum's groups, but never all."""
    held = np.zeros(len(groups.names) + 1, bool)  # The extra entry is for the group number -1.
    for stratum in _shuffled_strata(groups, seed):
        count = min(max(round(fraction * len(stratum)), 1), len(stratum) - 1)
        held[stratum[:count]] = True
    return held[groups.ids]


def _assign_folds(groups: Groups, count: int, seed: int) -> np.ndarray:
    """Returns each example's fold, `[examples]`, or -1 if it is in no group."""
    order = np.concatenate(list(_shuffled_strata(groups, seed)))
    fold = np.full(len(groups.names) + 1, -1)
    fold[order] = np.arange(len(order)) % count
    return fold[groups.ids]


def _fold_masks(groups: Groups, count: int, seed: int, setting: str) -> list[np.ndarray]:
    """Returns a mask `[examples]` for each fold. `setting` is the config key that gave `count`."""
    if not 2 <= count <= len(groups.names):
        raise UserError(
            f"{setting} is {count}, but every fold needs a {groups.kind} of its own, and the data "
            f"has {len(groups.names)}. Choose from 2 to that many folds."
        )
    folds = _assign_folds(groups, count, seed)
    return [folds == fold for fold in range(count)]


def _shuffled_strata(groups: Groups, seed: int) -> Iterator[np.ndarray]:
    """Yields each stratum's groups, ordered by a hash so that a new group moves no other."""
    ranks = np.array([hashlib.sha256(f"{seed}/{name}".encode()).digest() for name in groups.names])
    for stratum in np.unique(groups.strata):
        ids = np.flatnonzero(groups.strata == stratum)
        yield ids[np.argsort(ranks[ids])]


# Protocols, which choose the test sets.


@dataclass(frozen=True)
class TestSets:
    """The test set of each fold."""

    unit: str
    masks: list[np.ndarray]  # Each is `[examples]`, and true for a test example.
    usable: np.ndarray | bool = True  # False for examples that may not train or validate either.


def choose_test_sets(index: Index, options: SplitOptions) -> TestSets:
    """Applies the protocol in `options`."""
    if options.protocol not in _PROTOCOLS:
        hint = suggestion(options.protocol, list(_PROTOCOLS))
        raise UserError(f"split.protocol: there is no protocol {options.protocol!r}. {hint}")
    nameless = index.subject == ""
    if nameless.any() and not nameless.all():
        raise UserError(
            f"{listing(sorted(set(index.name[nameless])), most=3)}: no person is named here, "
            "though other recordings name theirs, so test people could leak into training. Give "
            "every recording a subject."
        )
    return _PROTOCOLS[options.protocol](index, options)


def _subject(index: Index, options: SplitOptions) -> TestSets:
    if options.test_subjects:
        people = _named_test_people(index, options)
        if len(people) == len(set(index.subject)):
            raise UserError("split.test_subjects names everyone. Leave some people to train on.")
        return TestSets("person", [np.isin(index.subject, people)])
    groups = coarsest_groups(index)
    test = hold_out(groups, options.test_fraction, options.seed)
    return TestSets(groups.kind, [test], groups.ids >= 0)


def _official(index: Index, options: SplitOptions) -> TestSets:
    if options.test_subjects:
        return _subject(index, options)
    test = index.part == "test"
    if test.all() or not test.any():
        raise UserError(
            "This data has no official split into training and test parts. Set "
            "split.protocol=subject, or name the test people in split.test_subjects."
        )
    in_both = set(index.subject[test]) & set(index.subject[~test])
    return TestSets("recording" if in_both else "person", [test])


def _kfold(index: Index, options: SplitOptions) -> TestSets:
    _refuse_test_subjects(options)
    groups = coarsest_groups(index)
    masks = _fold_masks(groups, options.folds, options.seed, "split.folds")
    return TestSets(groups.kind, masks, groups.ids >= 0)


def _arena(index: Index, options: SplitOptions) -> TestSets:
    """Deals the people into the folds in the order of their ids, as WHAR Arena does."""
    _refuse_test_subjects(options)
    people = sorted(set(index.subject), key=lambda name: (len(name), name))  # 9 comes before 10.
    if (count := min(options.folds, len(people))) < 2:
        raise UserError(
            "split.protocol=arena needs two people or more, and split.folds of at least 2."
        )
    return TestSets("person", [np.isin(index.subject, people[n::count]) for n in range(count)])


def _loso(index: Index, options: SplitOptions) -> TestSets:
    everyone = sorted(set(index.subject))
    if len(everyone) < 2:
        raise UserError(
            "split.protocol=loso needs two people or more. Name their column in "
            "data.subject_column, or set split.protocol=kfold."
        )
    people = _named_test_people(index, options) if options.test_subjects else everyone
    return TestSets("person", [index.subject == person for person in people])


def _paper(index: Index, options: SplitOptions) -> TestSets:
    if options.paper not in PAPER_SPLITS:
        raise UserError(f"split.paper is {options.paper!r}. Choose from {listing(PAPER_SPLITS)}.")
    if not options.random_windows:
        return _official(index, options)
    _refuse_test_subjects(options)
    usable = np.ones(len(index), bool)
    if options.paper in ("balanced_windows", "leading_windows"):
        usable = _balanced_mask(index, options)
    groups, test = _group_by_window(index.take(usable)), np.zeros(len(index), bool)
    test[usable] = hold_out(groups, options.test_fraction, options.seed)
    return TestSets(groups.kind, [test], usable)


_PROTOCOLS: dict[str, Callable[[Index, SplitOptions], TestSets]] = {
    "subject": _subject,
    "official": _official,
    "kfold": _kfold,
    "loso": _loso,
    "arena": _arena,
    "paper": _paper,
}


def _balanced_mask(index: Index, options: SplitOptions) -> np.ndarray:
    """Returns a mask `[examples]` that cuts every class down to the size of the smallest."""
    rarest, count = Counter(index.label).most_common()[-1]
    if count < _MIN_BALANCED_WINDOWS:
        raise UserError(
            f"split.paper={options.paper} cuts every class to the smallest, but {rarest!r} has "
            f"only {count} of the {_MIN_BALANCED_WINDOWS} windows that this needs. Shorten "
            "data.window or data.stride, or set split.paper=windows."
        )
    if options.paper == "leading_windows":
        by_class = [np.flatnonzero(index.label == label) for label in set(index.label)]
    else:
        by_class = list(_shuffled_strata(_group_by_window(index), options.seed + 3))
    return np.isin(np.arange(len(index)), [rows[:count] for rows in by_class])


def _named_test_people(index: Index, options: SplitOptions) -> list[str]:
    everyone = sorted(set(index.subject) - {""})
    if not everyone:
        raise UserError(
            "split.test_subjects is set, but the data names no people. Name their column in "
            "data.subject_column, or say in data.pattern where the paths hold them."
        )
    named = set(items(options.test_subjects)) - {""} or {options.test_subjects}
    if unknown := sorted(named - set(everyone)):
        raise UserError(
            f"split.test_subjects: no window belongs to {listing(unknown)}. "
            f"The people are {listing(everyone, most=None)}."
        )
    return sorted(named)


def _refuse_test_subjects(options: SplitOptions) -> None:
    if options.test_subjects:
        raise UserError(
            f"split.protocol={options.protocol} draws its own test sets. "
            "Remove split.test_subjects, or set split.protocol=subject."
        )


# Whole splits.


def make_splits(index: Index, options: SplitOptions) -> list[Split]:
    """Returns one split, or one for each fold under cross-validation and `validation_folds`."""
    test_sets = choose_test_sets(index, options)
    return [
        _subsample_training(index, split, options)
        for test in test_sets.masks
        for split in _with_validation(index, test, test_sets, options)
    ]


def inner_folds(index: Index, rows: np.ndarray, options: SplitOptions) -> np.ndarray:
    """Returns a cross-validation fold for each of `rows`, keeping groups together."""
    folds = _assign_folds(_validation_groups(index.take(rows), options), _INNER_FOLDS, options.seed)
    if folds.max() < 1:
        raise UserError(_TOO_FEW_WINDOWS)
    return folds


def _with_validation(
    index: Index, test: np.ndarray, test_sets: TestSets, options: SplitOptions
) -> Iterator[Split]:
    """Divides the examples outside the mask `test` between training and validation."""
    rest, test_rows = np.flatnonzero(~test & test_sets.usable), np.flatnonzero(test)
    if not len(test_rows) or not len(rest):
        raise UserError(_TOO_FEW_WINDOWS)
    if not options.validation_fraction and not options.validation_folds:
        yield Split(rest, rest[:0], test_rows, test_sets.unit)
        return
    groups, seed = _validation_groups(index.take(rest), options), options.seed + 1
    if options.validation_folds:
        masks = _fold_masks(groups, options.validation_folds, seed, "split.validation_folds")
    else:
        masks = [hold_out(groups, options.validation_fraction, seed)]
    for held in masks:
        yield Split(rest[~held & (groups.ids >= 0)], rest[held], test_rows, test_sets.unit)


def _validation_groups(index: Index, options: SplitOptions) -> Groups:
    return _group_by_window(index) if options.validates_on_windows else coarsest_groups(index)


def _subsample_training(index: Index, split: Split, options: SplitOptions) -> Split:
    if options.train_fraction == 1:
        return split
    windows = _group_by_window(index.take(split.train))
    kept = ~hold_out(windows, 1 - options.train_fraction, options.seed + 2)
    return replace(split, train=split.train[kept])
