"""From the estimator's parameters to a checked config."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from jaxhar.core.errors import UserError, listing, suggestion
from jaxhar.data.arrays import LAYOUTS
from jaxhar.data.options import items
from jaxhar.experiments.config import Config, make_config
from jaxhar.models.custom import custom_model_path
from jaxhar.models.registry import default_settings
from jaxhar.models.stages import Training


def as_config(estimator: BaseEstimator, settings: Mapping[str, Any]) -> Config:
    """`settings` are the parameters that `HARClassifier` does not name."""
    name = str(custom_model_path(str(estimator.model)) or estimator.model)
    rate, seed = estimator.rate, _seed(estimator.random_state)
    if estimator.layout not in LAYOUTS:
        raise UserError(f"layout is {estimator.layout!r}. Choose from {listing(LAYOUTS)}.")
    if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
        raise UserError(f"rate is {rate!r}. Give a number of Hz above 0, or None.")
    given = {key: value for key, value in settings.items() if value is not None}
    return make_config(
        {
            "seed": seed,
            "data.rate": rate or 0,
            "data.centre": estimator.centre,
            "split.seed": seed,
            "split.validation_fraction": estimator.validation_fraction,
            "model.name": name,
            "train.epochs": estimator.epochs,
            "train.batch_size": estimator.batch_size,
            "train.learning_rate": estimator.learning_rate,
            **by_config_key(given, [name], f"The model {name}"),
        }
    )


def channel_names(channels: Any) -> list[str]:
    if isinstance(channels, str):
        return items(channels)
    if channels is not None and not np.iterable(channels):
        raise UserError(f"channels is {channels!r}. Give a list of their names, or None.")
    return [] if channels is None else list(map(str, channels))


def by_config_key(settings: Mapping[str, Any], models: list[str], holder: str) -> dict[str, Any]:
    """A model's setting also goes by `model__<name>`, which no other parameter can hide."""
    own = [name for model in models for name in default_settings(model)]
    keys = {field.name: f"train.{field.name}" for field in fields(Training)}
    keys |= {prefix + name: f"model.{name}" for prefix in ("", "model__") for name in own}
    if unknown := [name for name in settings if name not in keys]:
        known = suggestion(unknown[0], [*dict.fromkeys(own)])
        raise UserError(f"{holder} has no setting {unknown[0]!r}. {known}")
    return {keys[name]: np.asarray(value).tolist() for name, value in settings.items()}


def _seed(random_state: Any) -> int:
    draws = check_random_state(random_state)
    return int(random_state if isinstance(random_state, Integral) else draws.randint(2**31)) % 2**31


@contextmanager
def value_errors() -> Iterator[None]:
    """Bad input as scikit-learn reports it, with config keys named as the parameters are."""
    try:
        yield
    except UserError as error:
        text = str(error).replace("model.name", "model").replace("data.window", "X's length")
        raise ValueError(
            re.sub(r"(?<![\w/])(?:model|train|split|data)\.(?!py)\b", "", text)
        ) from None
