"""The values that each config key takes, from text as typed or from a config file."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxhar.core.errors import UserError, listing, suggestion
from jaxhar.data.options import items
from jaxhar.engine.optimizer import OPTIMIZERS
from jaxhar.models.custom import custom_model_path

MOST_SEEDS = 1024
AUTO = "auto"
# These keys may hold `AUTO`, whatever their type, until the data has settled them.
AUTOMATIC = (
    *(f"data.{name}" for name in ("streams", "window", "stride", "clips", "class_windows")),
    *(f"split.{name}" for name in ("protocol", "seed", "folds", "train_fraction")),
    "train.deploy",
)

_PATHS = ("data.path", "data.source", "model.name")
_UNDECODED = re.compile("[\ud800-\udfff]")  # Python's stand-ins for a command line's stray bytes.
_LARGEST = 2**31 - 1  # Whole numbers have 32 bits on a device.

Rule = tuple[Callable[[Any], bool], str]
_AT_LEAST_ZERO: Rule = (lambda value: 0 <= value < math.inf, "0 or more")
_ABOVE_ZERO: Rule = (lambda value: 0 < value < math.inf, "more than 0")
_SEED: Rule = (lambda value: 0 <= value <= _LARGEST, f"from 0 to {_LARGEST}")


def _one_of(*choices: str) -> Rule:
    return (lambda value: value in choices, f"one of {listing(choices)}")


# Without a rule here, whole numbers must be above 0 and other numbers at least 0.
_RULES: dict[str, Rule] = {
    "seed": _SEED,
    "split.seed": _SEED,
    "split.test_fraction": (lambda value: 0 < value < 1, "between 0 and 1"),
    "split.validation_fraction": (lambda value: 0 <= value < 1, "0 or more, and below 1"),
    "split.train_fraction": (lambda value: 0 < value <= 1, "more than 0, and at most 1"),
    "split.validation_folds": _AT_LEAST_ZERO,
    "train.keep": _one_of("best", "last"),
    "data.window": _AT_LEAST_ZERO,
    "data.stride": _AT_LEAST_ZERO,
    "data.class_windows": _AT_LEAST_ZERO,
    "train.chunk": _AT_LEAST_ZERO,
    "train.learning_rate": _ABOVE_ZERO,
    "train.decay": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "train.seeds": (lambda value: 1 <= value <= MOST_SEEDS, f"from 1 to {MOST_SEEDS}"),
    "train.optimizer": _one_of(*OPTIMIZERS),
    "train.refit": _one_of("auto", "always", "never"),
}
_RULES_BY_TYPE: dict[type, Rule] = {
    int: _ABOVE_ZERO,
    float: _AT_LEAST_ZERO,
    tuple: (lambda values: bool(values) and all(map(_ABOVE_ZERO[0], values)), "numbers above 0"),
}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", tuple: "numbers"}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def checked(key: str, value: Any, defaults: Mapping[str, Any]) -> Any:
    """`value` in the type of the key's default, if the key takes it."""
    if key not in defaults:
        raise UserError(f"There is no config key {key}. {suggestion(key, list(defaults))}")
    if key in AUTOMATIC and str(value).lower() == AUTO:
        return AUTO
    kind, other = type(defaults[key]), f", or {AUTO}" * (key in AUTOMATIC)
    try:
        typed = _like(defaults[key], value)
    except (ValueError, KeyError):
        raise UserError(f"{key} is {value!r}, but must be {_TYPE_NAMES[kind]}{other}.") from None
    if isinstance(typed, str) and key not in _PATHS and _UNDECODED.search(typed):
        raise UserError(f"{key} is {value!r}, but must be UTF-8 text.")
    if key.startswith("model.") and custom_model_path(defaults["model.name"]):
        return typed  # What a user's model accepts is its own affair.
    holds, demand = _RULES.get(key) or _RULES_BY_TYPE.get(kind) or (lambda _: True, "")
    if not holds(typed):
        raise UserError(f"{key} is {value!r}, but must be {demand}.")
    if any(isinstance(n, int) and n > _LARGEST for n in (typed if kind is tuple else [typed])):
        raise UserError(f"{key} is {value!r}, but must be at most {_LARGEST}.")
    return typed


def _like(default: Any, value: Any) -> Any:
    """`value` in the type of `default`, by way of its text."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if isinstance(default, bool):
        return _TRUTH[text.lower()]
    if isinstance(default, tuple):  # Its sum is a float if any of it is.
        return tuple(_like(sum(default), item) for item in items(text.strip("()[],")))
    return type(default)(text)
