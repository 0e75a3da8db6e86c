"""Models by name or by path.

A model is a Flax module, whose fields are its settings, or a Python module with a `Settings`
dataclass and `recipe(task, settings, training)`.
"""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from typing import Any

import flax.linen as nn

from jaxhar.core.errors import UserError, suggestion
from jaxhar.models import ahdan, baselines, cbam, custom, default, drtn, esn, parnet, two_stream
from jaxhar.models.custom import custom_model_path
from jaxhar.models.network import row_as_sequence
from jaxhar.models.preprocessing import preprocessing
from jaxhar.models.stages import Gradient, Recipe, Training
from jaxhar.models.task import Task

MODELS: dict[str, type[nn.Module] | ModuleType] = {
    "parnet": parnet.ParNet,
    "cbam": cbam.Cbam,
    "ahdan": ahdan,
    "drtn": drtn,
    "default": default,
    "esn": esn,
    "two_stream": two_stream,
    "mlp": baselines.Mlp,
    "cnn": baselines.Cnn,
    "lstm": baselines.Lstm,
    "bilstm": baselines.BiLstm,
    "gru": baselines.Gru,
    "bigru": baselines.BiGru,
    "cnn_lstm": baselines.CnnLstm,
    "cnn_gru": baselines.CnnGru,
    "cnn_esn": baselines.CnnEsn,
    "dual_cnn_esn": parnet.DualStream,
}
_FROM_THE_TASK = ("stream", *custom.CLASS_FIELDS)


def model_source(name: str) -> bytes:
    """A user's file as it is now; empty for a built-in model."""
    path = custom_model_path(name)
    return path.read_bytes() if path else b""


def short_name(name: str) -> str:
    return Path(name).stem


def default_settings(name: str) -> dict[str, Any]:
    """The fields whose defaults a config can hold."""
    model = _find(name)
    declared = fields(model.Settings if isinstance(model, ModuleType) else model)
    plain = {field.name: field.default for field in declared if _is_plain(field.default)}
    return {key: value for key, value in plain.items() if key not in _FROM_THE_TASK}


def width_settings(name: str) -> tuple[str, ...]:
    """The settings at which a narrow model can train as a masked member of a wide one."""
    model = MODELS.get(name)
    return getattr(model.Settings if isinstance(model, ModuleType) else model, "maskable", ())


def build_recipe(section: Mapping[str, Any], task: Task, training: Training) -> Recipe:
    """The recipe for a config's `model` section: a `name` and settings."""
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in section.items()}
    name = str(settings.pop("name"))
    model = _find(name)
    if isinstance(model, ModuleType):
        return model.recipe(task, model.Settings(**settings), training)
    given = {"stream": task.only_stream(), **dict.fromkeys(custom.CLASS_FIELDS, len(task.classes))}
    settings |= {field.name: given[field.name] for field in fields(model) if field.name in given}
    path = custom_model_path(name)
    network = custom.wrap(model, settings, task, path) if path else model(**settings)
    before = *preprocessing(task), *(() if path else row_as_sequence(task))
    return (*before, Gradient("network", network, training))


def _find(name: str) -> type[nn.Module] | ModuleType:
    if path := custom_model_path(name):
        file = custom.load_model_file(path)
        return file if hasattr(file, "recipe") else custom.module_class(file)
    if name not in MODELS:
        raise UserError(f"model.name: no model is called {name!r}. {suggestion(name, [*MODELS])}")
    return MODELS[name]


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(isinstance(item, int | float) for item in value)
    return isinstance(value, int | float | str)
