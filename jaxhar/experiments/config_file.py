"""Reads `--config FILE[:variant]` and applies overrides to it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from jaxhar.core.errors import UserError
from jaxhar.core.files import digest, user_path
from jaxhar.core.plugins import find_plugin, load_plugin, plugin_error
from jaxhar.experiments.config import HOLDOUT, Budget, Config, make_config
from jaxhar.experiments.training_settings import change_paths
from jaxhar.models.custom import custom_model_path

SEARCH = "search."  # The prefix of the keys that only the command `search` reads.


@dataclass(frozen=True)
class ConfigFile:
    """What a config file's `get_config` returns."""

    values: Mapping[str, Any]  # By dotted key, without `sweep` and `search.*`.
    sweep: Sequence[Mapping[str, Any]]  # The overrides of each trial of its sweep.
    search: Mapping[str, Any]  # The keys `search.*`.
    budget: Budget

    def config(self, overrides: Mapping[str, Any], genes: Mapping[str, Any] = {}) -> Config:
        """Applies overrides, and the values `genes` that a search has proposed."""
        if misplaced := [key for key in overrides if key.startswith(SEARCH)]:
            raise UserError(
                f"{misplaced[0]} is for the command search, and has no effect here. Remove it, or "
                "run jaxhar search."
            )
        config = make_config(self.values, {**overrides, **genes})
        if genes:  # Cross-validation would test on the very people whom the search selects on.
            config = config.fill_auto({"split.protocol": HOLDOUT})
        # If a search prefers few epochs, that is its result and not a reduced budget.
        budget = self.budget._replace(full_epochs=0) if "train.epochs" in genes else self.budget
        return _with_absolute_paths(replace(config, budget=budget))


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """Loads a config as `--config` does.

    Args:
        spec: The name of a built-in config or the path of a config file, optionally followed by
            `:variant`, such as "parnet_par:quick".
        overrides: Values by dotted key, such as `{"train.epochs": 20}`.

    Returns:
        The checked config, for `train_and_evaluate`.

    Raises:
        UserError: If the file fails, a key does not exist or a value is out of range.
    """
    return read_config_file(spec).config(overrides or {})


def read_config_file(spec: str) -> ConfigFile:
    """Runs the config file that `spec` names. `load_config` describes `spec`."""
    name, variant = _name_and_variant(spec)
    plugin = load_plugin("configs", name, "get_config")
    try:
        values, main_values = (
            flatten_dict(ConfigDict(plugin.get_config(which)).to_dict(), sep=".")
            for which in (variant, "")
        )
    except UserError:
        raise
    except Exception as error:
        raise plugin_error(find_plugin("configs", name), error) from error
    sweep = values.pop("sweep", ())
    search = {key: values.pop(key) for key in list(values) if key.startswith(SEARCH)}
    budget = Budget(variant == "quick", main_values.get("train.epochs", 0))
    return ConfigFile(values, sweep, search, budget)


def default_workdir(spec: str, overrides: Mapping[str, Any]) -> Path:
    """Returns a folder under `runs/` that only the same config and overrides lead to."""
    name, variant = _name_and_variant(spec)
    suffix = digest([json.dumps(overrides, sort_keys=True).encode()])[:6] if overrides else ""
    return Path("runs", "-".join(filter(None, [Path(name).stem, variant, suffix])))


def _name_and_variant(spec: str) -> tuple[str, str]:
    name, colon, variant = spec.rpartition(":")
    return (name, variant) if colon and variant.isidentifier() else (spec, "")


def _with_absolute_paths(config: Config) -> Config:
    """A stored config must find its files from any working directory."""
    source, path = config.data.source, config.data.path
    data = replace(
        config.data,
        source=str(find_plugin("data_prep", source)) if source.endswith(".py") else source,
        path=str(user_path(path).resolve()) if path else "",
    )
    model = {
        **config.model,
        "name": str(custom_model_path(config.model["name"]) or config.model["name"]),
    }
    references = change_paths(config.flat(), Path.resolve)
    changes: dict[str, Any] = {key.removeprefix("train."): v for key, v in references.items()}
    return replace(config, data=data, model=model, train=replace(config.train, **changes))
