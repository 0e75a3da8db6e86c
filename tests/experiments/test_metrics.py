import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from jaxhar.data.windows import Index
from jaxhar.experiments.metrics import Prediction, all_scores


def prediction(seed, labels):
    """Of a model that knows `b`, `c` and `d`."""
    labels, numbers = np.array(list(labels), object), np.arange(len(labels))
    index = Index(numbers, numbers, numbers, numbers, labels, labels, labels, labels)
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(3), len(labels))
    return Prediction(0, seed, index, np.array(list("bcd"), object), probabilities, {})


def test_auc_joins_a_seeds_folds_and_covers_the_classes_of_the_test_set():
    """No test window is a `c`, and `a`, which was never learned, is at chance."""
    folds = [prediction(0, "abdbdd"), prediction(0, "bbdadb")]
    labels = np.concatenate([fold.index.label for fold in folds])
    b, _, d = np.concatenate([fold.probabilities for fold in folds]).T
    areas = {"a": 0.5, "b": roc_auc_score(labels == "b", b), "d": roc_auc_score(labels == "d", d)}
    scores = all_scores(folds)
    assert scores["test"]["auc"] == pytest.approx(np.mean([*areas.values()]))
    assert {k: curve["auc"] for k, curve in scores["seeds"][0]["roc"].items()} == pytest.approx(
        areas
    )


def test_a_test_set_of_one_class_has_no_auc():
    scores = all_scores([prediction(0, "bbb"), prediction(1, "bbb")])
    assert (scores["test"]["auc"], scores["test"]["auc_std"]) == (None, None)
