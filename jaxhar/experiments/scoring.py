"""Predictions on labelled windows, and their scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.windows import Index
from jaxhar.experiments.material import Examples
from jaxhar.inference.model import Model
from jaxhar.numerics.metrics import (
    class_curves,
    class_scores,
    confusion_matrix,
    macro_auc,
    overall_scores,
)

COLUMNS = ("member", "subject", "recording", "start", "end", "label", "predicted", "confidence")
_LEAST_CHANCE = 1e-7  # Keeps the loss finite, as Keras does.
_ROC_POINTS = 32


@dataclass(frozen=True)
class Prediction:
    """One member's answers."""

    member: int
    seed: int
    index: Index
    classes: np.ndarray  # The model's, by name.
    probabilities: np.ndarray  # [examples, classes]
    outputs: Mapping[str, np.ndarray]  # The same for each stream and rule of a fused model.

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.classes[self.probabilities.argmax(axis=1)]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    @property
    def loss(self) -> np.ndarray:
        """Cross-entropy."""
        truth = (self.probabilities * (self.index.label[:, None] == self.classes)).sum(axis=1)
        return -np.log(np.maximum(truth, _LEAST_CHANCE))

    def of(self, output: str) -> "Prediction":
        return replace(self, probabilities=self.outputs[output], outputs={})


def predict_rows(
    model: Model, examples: Examples, rows: np.ndarray, member: int, seed: int
) -> Prediction:
    probabilities, outputs = model.predict_outputs(examples.windows(rows))
    index, classes = examples.index.take(rows), np.array(model.task.classes, object)
    answers = np.hstack([probabilities, *outputs.values()])
    if not (finite := np.isfinite(answers).all(axis=1)).all():
        raise UserError(
            f"{index.name[~finite][0]}: the model's output is not finite near sample "
            f"{index.start[~finite][0]}. Look there for values far outside the training range."
        )
    return Prediction(member, seed, index, classes, probabilities, outputs)


def _by_seed(predictions: Sequence[Prediction]) -> dict[int, list[Prediction]]:
    seeds = sorted({prediction.seed for prediction in predictions})
    return {seed: [p for p in predictions if p.seed == seed] for seed in seeds}


def mean_scores(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Scores over each seed's folds together, averaged over seeds; with several, their spread."""
    each: list[dict[str, Any]] = [
        overall_scores(_confusion(own, _classes(own)))
        | {"loss": float(np.concatenate([p.loss for p in own]).mean())}
        | {"auc": macro_auc(*_by_class(own)[1:])}
        for own in _by_seed(predictions).values()
    ]
    columns = {name: [scores[name] for scores in each] for name in each[0]}
    means = {name: None if None in v else float(np.mean(v)) for name, v in columns.items()}
    if len(each) == 1:
        return means
    return means | {
        f"{name}_std": None if None in values else float(np.std(values, ddof=1))
        for name, values in columns.items()
    }


def _by_class(predictions: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Class names, labels as places among them, and probabilities: 0 for a class never learned."""
    known, labels = predictions[0].classes, np.concatenate([p.index.label for p in predictions])
    classes = np.array(sorted({*known, *labels}), object)
    probabilities = np.zeros((len(labels), len(classes)), np.float32)
    given = np.concatenate([p.probabilities for p in predictions])
    probabilities[:, classes.searchsorted(known)] = given
    return classes, classes.searchsorted(labels), probabilities


def _roc(predictions: Sequence[Prediction]) -> dict[str, Any]:
    classes, labels, probabilities = _by_class(predictions)
    return {
        classes[place]: {"auc": curve.area}
        | {name: v.round(4).tolist() for name, v in curve.thinned(_ROC_POINTS)._asdict().items()}
        for place, curve in class_curves(labels, probabilities).items()
    }


def _breakdown(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """The confusion matrix and scores by class and by person, counted over all members."""
    classes = _classes(predictions)
    confusion = _confusion(predictions, classes)
    scores = class_scores(confusion) | {"windows": confusion.sum(axis=1)}
    subject = np.concatenate([p.index.subject for p in predictions])
    hits = np.concatenate([p.predicted == p.index.label for p in predictions])
    return {
        "classes": classes,
        "confusion": confusion.tolist(),
        "per_class": {
            label: {name: values[at].item() for name, values in scores.items()}
            for at, label in enumerate(classes)
        },
        "per_person": {
            person: {"accuracy": float(own.mean()), "windows": len(own)}
            for person in people_in(subject)
            for own in [hits[subject == person]]
        },
    }


def all_scores(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Scores and their breakdown, over all seeds and for each."""

    def scores(own: Sequence[Prediction]) -> dict[str, Any]:
        outputs = {name: scores([p.of(name) for p in own]) for name in own[0].outputs}
        beside = {"outputs": outputs} if outputs else {}
        return {"test": mean_scores(own), **_breakdown(own), **beside}

    by_seed = _by_seed(predictions).items()
    seeds = [{"seed": seed, **scores(own), "roc": _roc(own)} for seed, own in by_seed]
    return {**scores(predictions), "seeds": seeds}


def people_in(subjects: np.ndarray) -> list[str]:
    """The distinct people, with `9` before `10`."""
    return sorted(set(subjects) - {""}, key=lambda name: (len(name), name))


def prediction_rows(predictions: Sequence[Prediction], examples: Examples) -> Iterator[tuple]:
    """Rows of `COLUMNS`. Times are seconds from the recording's start, or samples with no rate."""
    rate = next(iter(examples.inputs.values())).rate or 1
    offsets = np.array([recording.start for recording in examples.dataset.recordings])
    for p in predictions:
        index = p.index
        times = np.round(offsets[index.recording] + np.stack([index.start, index.stop]) / rate, 4)
        confidence = p.confidence.astype(float).round(4).tolist()
        columns = index.subject, index.name, *times.tolist(), index.label, p.predicted, confidence
        yield from ((p.member, *row) for row in zip(*columns, strict=True))


def _classes(predictions: Sequence[Prediction]) -> list[str]:
    return sorted({name for p in predictions for name in (*p.index.label, *p.predicted)})


def _confusion(predictions: Sequence[Prediction], classes: list[str]) -> np.ndarray:
    number = np.array(classes, object).searchsorted
    labels = np.concatenate([p.index.label for p in predictions])
    predicted = np.concatenate([p.predicted for p in predictions])
    return confusion_matrix(number(labels), number(predicted), len(classes))
