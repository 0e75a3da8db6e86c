"""Every model in the catalog as a scikit-learn classifier."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from jaxhar.core.errors import UserError, listing
from jaxhar.core.files import user_path
from jaxhar.data.arrays import checked_example, frame_columns, in_columns, oriented
from jaxhar.engine.prediction import predict_windows
from jaxhar.experiments import in_memory
from jaxhar.experiments.in_memory import STREAM
from jaxhar.experiments.parameters import as_config, by_config_key, channel_names, value_errors
from jaxhar.experiments.usages import array_usage
from jaxhar.inference.metadata import metadata_files
from jaxhar.inference.model import Model, save_models
from jaxhar.models.registry import MODELS, model_source
from jaxhar.models.task import Task


class HARClassifier(ClassifierMixin, BaseEstimator):
    """Classifies windows `[n, time, channels]`, or a list of clips `[time, channels]`.

    Args:
        model: A name from the catalog, or the path of your own model's file.
        channels: A name a channel, such as `left_hip_x` or `acc_x (g)`. Joints' names switch on
            what models do for skeletons.
        rate: In Hz.
        layout: `time_first`, or `channels_first` for `[n, channels, time]`. `auto` is the first,
            but refuses what looks like the second.
        centre: Whether skeletons are centred and scaled to the torso.
        epochs, batch_size, learning_rate: For networks.
        validation_fraction: The share of groups on which a network chooses how many epochs it
            then trains on all. With 0 it trains once, for all `epochs`.
        random_state: Of the weights, the batches and the inner folds.
        **settings: The model's own, such as `units=256`, or `optimizer`, `decay` and `keep`.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        columns_: The names of the channels, if the examples were data frames.
        record_: Learning curves and choices, by stage.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        model: str = "default",
        *,
        channels: Sequence[str] | None = None,
        rate: float | None = None,
        layout: str = "auto",
        centre: bool = True,
        epochs: int = 30,
        batch_size: int = 32,
        learning_rate: float = 1e-3,
        validation_fraction: float = 0.15,
        random_state: int | np.random.RandomState | None = 0,
        **settings: Any,
    ) -> None:
        self.model, self.channels, self.rate, self.layout = model, channels, rate, layout
        self.centre, self.epochs, self.batch_size = centre, epochs, batch_size
        self.learning_rate, self.validation_fraction = learning_rate, validation_fraction
        self.random_state, self._settings = random_state, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._settings}

    def set_params(self, **params: Any) -> Self:
        """Takes any model's settings, since the model may yet change. None unsets one."""
        named = self._get_param_names()
        super().set_params(**{key: value for key, value in params.items() if key in named})
        if settings := {key: value for key, value in params.items() if key not in named}:
            with value_errors():
                by_config_key(settings, [*MODELS, str(self.model)], "HARClassifier")
            self._settings = self._settings | settings
        return self

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups [n]` are people, whom every inner fold and validation set keeps together."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        with value_errors():
            config, names = as_config(self, self._settings), channel_names(self.channels)
            examples = self._examples(X, reset=True)
            names = names or self.columns_ * (self.layout != "channels_first")
            clips = oriented(examples, self.layout, len(names) or None, bool(self.rate))
            classes, labels = _classes(y)
            groups = None if groups is None else column_or_1d(groups)
            check_consistent_length(clips, labels, groups)
            spec = in_memory.input_spec(clips, labels, names, config.data.rate or None)
            task = Task({STREAM: spec}, tuple(map(str, classes)), config.data.centre)
            index = in_memory.example_index(labels, groups)
            windows = in_memory.as_windows(clips, spec)
            fitted = in_memory.train_member(config, task, windows, index)
            self.usage_ = array_usage(task.inputs, windows, index)
        self.config_, self.task_, self.classes_ = config, task, classes
        self.state_, self.record_ = fitted.state, fitted.record
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[n, classes]`."""
        check_is_fitted(self, "state_")
        spec = self.task_.inputs[STREAM]
        with value_errors():
            examples = self._examples(X, reset=False)
            if examples[0].ndim == 1 and min(spec.length, len(spec.channels)) > 1:
                raise UserError(
                    f"X has two axes, but each example must be [time, {len(spec.channels)} "
                    "channels]. Pass a single example as [x]."
                )
            # A square shape leaves the layout in doubt, and a few examples cannot settle it.
            layout = "time_first" if self.layout == "auto" and len(examples) < 8 else self.layout
            clips = oriented(examples, layout, len(spec.channels))
            if getattr(X, "ndim", 0) > 1 and not spec.padded and len(clips[0]) != spec.length:
                raise UserError(
                    f"X has windows of {len(clips[0])} steps, but those in fit had {spec.length}. "
                    "Cut them alike, or pass list(X) to have each stretched to that length."
                )
            recipe = in_memory.recipe_of(self.config_, self.task_)[0]
            found = predict_windows(recipe, self.state_, in_memory.as_windows(clips, spec))
        if not (finite := np.isfinite(found).all(axis=1)).all():
            raise ValueError(f"X: example {finite.argmin()} has values far outside those in fit.")
        return found / found.sum(axis=1, keepdims=True, dtype=float)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, workdir: str | os.PathLike[str]) -> None:
        """Writes `workdir/model`, which `jaxhar.load`, `predict` and `export` open."""
        check_is_fitted(self, "state_")
        if (folder := user_path(workdir) / "model").exists():
            raise FileExistsError(f"{folder} exists. Choose another folder, or delete that one.")
        settings, recipe = self.config_.model, in_memory.recipe_of(self.config_, self.task_)[0]
        model = Model(settings, self.task_, recipe, self.state_)
        files = metadata_files({0: self.usage_})
        save_models(folder, {0: model}, model_source(settings["name"]), files)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _examples(self, X: Any, reset: bool) -> list[np.ndarray]:
        """A table of numbers, or what is no list of examples, meets scikit-learn's checks."""
        if hasattr(X, "__array__") and not hasattr(X, "iloc"):
            X = np.asarray(X)
        elif getattr(X, "ndim", 0) == 1:  # A pandas series.
            X = list(X)
        listed = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim not in (0, 2))
        if not listed or not len(X) or np.isscalar(X[0]):
            X = validate_data(self, X, reset=reset, dtype=np.float32)
        if reset:
            self.columns_ = frame_columns(X[0])
        examples = [
            checked_example(in_columns(example, self.columns_, place), place)
            for place, example in enumerate(X)
        ]
        if reset and {example.shape for example in examples} == {(examples[0].size,)}:
            self.n_features_in_ = examples[0].size
        return examples


def _classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and each example's place among them."""
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    try:
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise UserError(f"y mixes kinds of labels, or lacks some ({error}).") from None
    if len(classes) < 2:
        raise UserError(f"y has one class, {listing(classes)}. Training needs two or more.")
    return classes, labels
