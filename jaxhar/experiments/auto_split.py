"""Chooses the protocol and the draw, and says what the score then means."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data import splits
from jaxhar.data.splits import SplitOptions, make_splits
from jaxhar.data.windows import Index
from jaxhar.experiments.config import HOLDOUT

FOLDED = ("kfold", "loso")
_FEW_PEOPLE = 3  # So few are left out in turn.
_LITTLE_DATA = 2000  # Usual windows, end to end. Up to this, data without people is folded.
_DRAWS = 200


def people_count(index: Index) -> int:
    return len(set(index.subject) - {""})


def choose_protocol(runs: Index, options: SplitOptions, span: int) -> str:
    """From the label runs and the usual window's `span`, so that every cut gets the same."""
    if options.test_subjects:
        return "subject"
    test, people = runs.part == "test", people_count(runs)
    drawn = options.test_fraction != SplitOptions.test_fraction
    shared = people > 1 and set(runs.subject[test]) & set(runs.subject[~test])
    if test.any() and not test.all() and not shared and not drawn:
        return "official"
    if drawn or options.protocol == HOLDOUT or options.validation_folds or people > _FEW_PEOPLE:
        return "subject"
    if people > 1:
        return "loso"
    amount = np.maximum((runs.stop - runs.start) // span, 1).sum()
    return "kfold" if amount <= _LITTLE_DATA else "subject"


def tested_runs(runs: Index, options: SplitOptions) -> np.ndarray:
    """`[runs]`, true for those of a test set that is known before any window is cut."""
    tested = np.zeros(len(runs), bool)
    by_person = options.protocol == "subject" and people_count(runs) > 1
    if by_person or (options.protocol == "official" and "test" in runs.part):
        tested[_test_rows(runs, options)] = True
    return tested


def covering_seed(index: Index, options: SplitOptions) -> int:
    """The first seed whose draw leaves the fewest classes untrained, and then untested."""
    if options.protocol != "subject" or options.test_subjects:
        return 0
    groups = splits.coarsest_groups(index)
    classes = np.unique(index.label.astype(str), return_inverse=True)[1]
    counts = splits.groups_per_class(groups, index.label)
    flaws = []
    for seed in range(_DRAWS):
        test = splits.hold_out(groups, options.test_fraction, seed)
        sides = classes[~test & (groups.of >= 0)], classes[test]
        flaws.append(tuple(len(counts) - len(np.unique(side)) for side in sides))
        if flaws[-1] <= (0, (counts < 2).sum()):
            break
    return flaws.index(min(flaws))


def fold_count(index: Index) -> int:
    """The usual number, or fewer if the typical class could not then be in each."""
    counts = splits.groups_per_class(splits.coarsest_groups(index), index.label)
    return int(np.clip(np.median(counts), 2, SplitOptions.folds))


def require_shared_classes(index: Index, source: str) -> None:
    """Refuses data on which any drawn split must score nothing."""
    groups = splits.coarsest_groups(index)
    if splits.groups_per_class(groups, index.label).max() > 1:
        return
    if groups.kind == "person":
        raise UserError(
            f"{source}: no two people have a class in common, so nothing that is learned from "
            "some can be tested on others. Add recordings, or name no people (data.pattern, "
            "data.subject_column=none) to test within each person."
        )
    raise UserError(f"{source} has one example of each class, so none can be tested. Add more.")


def meaning(index: Index, options: SplitOptions) -> Iterator[str]:
    """What the score of a chosen protocol is of."""
    people, start = people_count(index), f"chose split.protocol={options.protocol}"
    if options.protocol == "official":
        yield f"{start}: the data has its own test part"
    elif options.protocol == "loso":
        yield (
            f"{start}: with only {people} people, each is tested by a model trained on the "
            f"{'other' if people == 2 else 'others'}; the score is on unseen people, but too few "
            "to say how the next will fare"
        )
    elif people < 2:
        how = f"each of {options.folds} folds" if options.protocol in FOLDED else "a part"
        who = "one person was recorded" if people else "no people are named"
        yield (
            f"{start}: {who}, so {how} of the data is held out; the score is for more of the "
            f"same {'person' if people else 'people'}, and is likely to be lower on anyone new"
        )
    elif not options.test_subjects:
        count = len(set(index.subject[_test_rows(index, options)]))
        rough = "; one person is a rough guide, and split.protocol=loso tests each" * (count == 1)
        yield f"{start}: the score is on {count} of {people} people, unseen in training{rough}"


def _test_rows(index: Index, options: SplitOptions) -> np.ndarray:
    bare = replace(options, validation_fraction=0, validation_folds=0, train_fraction=1)
    return make_splits(index, bare)[0].test
