"""Classification metrics: scores from a confusion matrix, and ROC curves from class scores."""

from typing import NamedTuple

import numpy as np


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts how often each true class was predicted as each class.

    Args:
        labels: True class indices, `[examples]`.
        predicted: Predicted class indices, `[examples]`.
        classes: The number of classes.

    Returns:
        Counts `[classes, classes]`, with true classes in rows and predicted classes in columns.
    """
    cells = labels.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def class_scores(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Scores each class against the rest.

    Args:
        confusion: Counts `[true, predicted]`.

    Returns:
        `precision`, `recall` and `f1`, each `[classes]`. A score that is undefined is 0.
    """
    hits, true, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(true + predicted, 1),
    }


def macro_f1(confusion: np.ndarray) -> float:
    """Averages F1 over the classes that occur in the true labels.

    Predicting any other class still counts as an error: it lowers the true class's recall.

    Args:
        confusion: Counts `[true, predicted]`.

    Returns:
        A number from 0 to 1.
    """
    return _mean_over_true_classes(class_scores(confusion)["f1"], confusion)


def overall_scores(confusion: np.ndarray) -> dict[str, float]:
    """Computes accuracy, macro averages and the Matthews correlation coefficient.

    Precision, recall and F1 are averaged over the classes that occur in the true labels, and so
    are the false discovery and false negative rates. Specificity, the negative predictive value
    and the false positive rate measure a class on the examples of the other classes, so their
    averages also include a class that was only predicted.

    Args:
        confusion: Counts `[true, predicted]`.

    Returns:
        `accuracy`, `mcc`, and `macro_` followed by each of `precision`, `recall`, `f1`,
        `specificity`, `npv`, `fpr`, `fnr` and `fdr`.
    """
    true, predicted, total = confusion.sum(axis=1), confusion.sum(axis=0), confusion.sum()
    scores, occurs = class_scores(confusion), true + predicted > 0
    precision = _mean_over_true_classes(scores["precision"], confusion)
    recall = _mean_over_true_classes(scores["recall"], confusion)
    true_negatives = total - true - predicted + np.diag(confusion)
    specificity = (true_negatives / np.maximum(total - true, 1))[occurs]
    npv = (true_negatives / np.maximum(total - predicted, 1))[occurs]
    return {
        "accuracy": float(np.trace(confusion) / total),
        "macro_precision": precision,
        "macro_recall": recall,
        "macro_f1": macro_f1(confusion),
        "macro_specificity": float(specificity.mean()),
        "macro_npv": float(npv.mean()),
        "macro_fpr": float((1 - specificity).mean()),
        "macro_fnr": 1 - recall,
        "macro_fdr": 1 - precision,
        "mcc": _matthews_correlation(confusion),
    }


def _mean_over_true_classes(scores: np.ndarray, confusion: np.ndarray) -> float:
    return float(scores[confusion.sum(axis=1) > 0].mean())


def _matthews_correlation(confusion: np.ndarray) -> float:
    """The correlation of one-hot labels and predictions, or 0 if either is constant."""
    true, predicted = (confusion.sum(axis=axis, dtype=float) for axis in (1, 0))
    total = true.sum()
    spread = np.sqrt((total**2 - true @ true) * (total**2 - predicted @ predicted))
    return float((total * np.trace(confusion) - true @ predicted) / spread) if spread else 0.0


class Curve(NamedTuple):
    """A ROC curve from (0, 0) to (1, 1), with one point for each distinct score."""

    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray

    @property
    def area(self) -> float:
        """The area under the curve."""
        return float(np.trapezoid(self.true_positive_rate, self.false_positive_rate))

    def thinned(self, max_points: int) -> "Curve":
        """Keeps only the corners, and of those at most `max_points`, evenly spaced."""
        across, up = np.diff(self, axis=1)
        turns = np.abs(np.diff(np.arctan2(up, across))) > 1e-9
        corners = np.array(self)[:, np.concatenate([[True], turns, [True]])]
        if corners.shape[1] > max_points:
            distance = corners.sum(axis=0)
            corners = corners[:, np.unique(distance.searchsorted(np.linspace(0, 2, max_points)))]
        return Curve(*corners)


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> Curve:
    """Computes the ROC curve of one class.

    Args:
        positive: Whether each example belongs to the class, `[examples]`. Both values must occur.
        scores: The class's score or probability, `[examples]`.

    Returns:
        The false and true positive rates at every threshold.
    """
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(positive[order])[ends]
    false, true = (np.append(0, counts) / counts[-1] for counts in (ends + 1 - hits, hits))
    return Curve(false, true)


def class_curves(labels: np.ndarray, scores: np.ndarray) -> dict[int, Curve]:
    """Computes the ROC curve of each class against the rest.

    Args:
        labels: True class indices, `[examples]`.
        scores: Scores or probabilities, `[examples, classes]`.

    Returns:
        A curve for each class index in `labels`, or none if `labels` has only one class.
    """
    present = np.unique(labels).tolist()
    if len(present) < 2:
        return {}
    return {label: roc_curve(labels == label, scores[:, label]) for label in present}


def macro_auc(labels: np.ndarray, scores: np.ndarray) -> float | None:
    """Averages the area under the ROC curve over the classes that occur in the true labels.

    Args:
        labels: True class indices, `[examples]`.
        scores: Scores or probabilities, `[examples, classes]`.

    Returns:
        A number from 0 to 1, or None if `labels` has only one class.
    """
    areas = [curve.area for curve in class_curves(labels, scores).values()]
    return float(np.mean(areas)) if areas else None
