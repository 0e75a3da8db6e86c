import numpy as np
import pytest
from sklearn import metrics as oracle

from jaxhar.numerics.metrics import (
    class_scores,
    confusion_matrix,
    macro_auc,
    macro_f1,
    overall_scores,
    roc_curve,
)


@pytest.mark.parametrize("seed", range(8))
def test_scores_match_sklearn_even_with_absent_classes(seed):
    rng = np.random.default_rng(seed)
    labels, predicted = rng.choice([0, 1, 2, 5], 30), rng.choice([0, 1, 4, 5], 30)
    confusion = confusion_matrix(labels, predicted, 7)
    np.testing.assert_array_equal(
        confusion, oracle.confusion_matrix(labels, predicted, labels=range(7))
    )
    per_class = oracle.precision_recall_fscore_support(
        labels, predicted, labels=range(7), average=None, zero_division=0
    )
    np.testing.assert_allclose(list(class_scores(confusion).values()), per_class[:3])
    macro = oracle.precision_recall_fscore_support(
        labels, predicted, labels=np.unique(labels), average="macro", zero_division=0
    )
    counts = oracle.multilabel_confusion_matrix(labels, predicted)
    (tn, fp), (fn, _) = counts.transpose(1, 2, 0)
    assert overall_scores(confusion) == pytest.approx(
        {
            "accuracy": oracle.accuracy_score(labels, predicted),
            **dict(zip(["macro_precision", "macro_recall", "macro_f1"], macro, strict=False)),
            "macro_specificity": np.mean(tn / (tn + fp)),
            "macro_npv": np.mean(tn / (tn + fn)),
            "macro_fpr": np.mean(fp / (tn + fp)),
            "macro_fnr": 1 - macro[1],
            "macro_fdr": 1 - macro[0],
            "mcc": oracle.matthews_corrcoef(labels, predicted),
        }
    )


def test_a_class_that_is_only_predicted_counts_as_an_error_but_not_as_a_class():
    confusion = np.array([[3, 0, 1], [0, 4, 0], [0, 0, 0]])
    assert macro_f1(confusion) == pytest.approx((6 / 7 + 1) / 2)


def test_a_constant_prediction_has_no_correlation():
    assert overall_scores(np.array([[3, 0], [2, 0]]))["mcc"] == 0


def random_scores(seed, count=300, classes=5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, count)
    scores = np.ceil(4 * rng.random((count, classes))) + 2 * np.eye(classes)[labels]  # With ties.
    return labels, scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(3))
def test_the_area_and_the_curve_match_scikit_learn(seed):
    labels, scores = random_scores(seed)
    expected = oracle.roc_auc_score(labels, scores, multi_class="ovr")
    assert macro_auc(labels, scores) == pytest.approx(expected)
    expected_curve = oracle.roc_curve(labels == 1, scores[:, 1], drop_intermediate=False)
    np.testing.assert_allclose(roc_curve(labels == 1, scores[:, 1]), expected_curve[:2])


def test_absent_classes_are_left_out_of_the_mean():
    labels, scores = random_scores(0)
    labels, scores = labels[labels % 2 == 0], scores[labels % 2 == 0]
    areas = [oracle.roc_auc_score(labels == label, scores[:, label]) for label in (0, 2, 4)]
    assert macro_auc(labels, scores) == pytest.approx(np.mean(areas))
    assert macro_auc(labels[labels == 2], scores[labels == 2]) is None


def test_a_thinned_curve_keeps_its_ends_and_its_shape():
    positive = np.arange(5000) % 4 == 0
    curve = roc_curve(positive, np.random.default_rng(0).normal(2 * positive))
    thin = np.array(curve.thinned(32))
    assert 24 < thin.shape[1] <= 32
    assert thin[:, [0, -1]].tolist() == [[0, 1], [0, 1]]
    assert curve.thinned(32).area == pytest.approx(curve.area, abs=2e-3)
    perfect = roc_curve(positive, positive + np.linspace(0, 0.5, 5000)).thinned(32)
    assert np.array(perfect).tolist() == [[0, 0, 1], [0, 1, 1]]
