"""From `--config FILE[:variant]` and overrides to a checked config."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from jaxhar.core.errors import UserError
from jaxhar.core.files import user_path
from jaxhar.core.plugins import find_plugin, load_plugin, plugin_error
from jaxhar.experiments.config import AUTO, HOLDOUT, Config, make_config
from jaxhar.models.custom import custom_model_path

SEARCH = "search."


@dataclass(frozen=True)
class ConfigFile:
    """What a file's `get_config` returns, by dotted key."""

    values: Mapping[str, Any]
    full: Mapping[str, Any]  # The main variant's, which sets the full budget.
    variant: str
    sweep: Sequence[Mapping[str, Any]]  # Each cell's overrides.
    search: Mapping[str, Any]

    def config(self, overrides: Mapping[str, Any], genes: Mapping[str, Any] = {}) -> Config:
        """`genes` are overrides that a search has chosen, so few epochs there cut no budget."""
        if stray := [key for key in overrides if key.startswith(SEARCH)]:
            raise UserError(f"{stray[0]} is for the command search, and does nothing here.")
        config = make_config(self.values, {**overrides, **genes})
        if genes:  # Folds would test the very people whom the search chooses on.
            config = config.settled({"split.protocol": HOLDOUT})
        epochs = self.full.get("train.epochs", config.train.epochs) * ("train.epochs" not in genes)
        return _with_absolute_paths(_with_budget_note(config, epochs, self.variant))


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """`spec` is a built-in config's name or a file, with `:variant` after it if wanted."""
    return read_config_file(spec).config(overrides or {})


def read_config_file(spec: str) -> ConfigFile:
    name, variant = _split(spec)
    plugin = load_plugin("configs", name, "get_config")
    try:
        values, full = (
            flatten_dict(ConfigDict(plugin.get_config(which)).to_dict(), sep=".")
            for which in (variant, "")
        )
    except UserError:
        raise
    except Exception as error:
        raise plugin_error(find_plugin("configs", name), error) from error
    search = {key: values.pop(key) for key in list(values) if key.startswith(SEARCH)}
    return ConfigFile(values, full, variant, values.pop("sweep", ()), search)


def _with_budget_note(config: Config, full_epochs: int, variant: str) -> Config:
    """Says in `note` where `config` trains less than the file's main variant does."""
    cuts = ["the quick variant"] if variant == "quick" else []
    if config.train.epochs < full_epochs:
        cuts.append(f"{config.train.epochs} of {full_epochs} epochs")
    if config.split.train_fraction not in (1, AUTO):
        cuts.append(f"{config.split.train_fraction:.0%} of the training windows")
    notes = [config.note, f"reduced budget: {', '.join(cuts)}" if cuts else ""]
    return replace(config, note="; ".join(filter(None, notes)))


def default_workdir(spec: str, overrides: Mapping[str, Any]) -> Path:
    """A folder under `runs` that the same command finds again and another does not."""
    name, variant = _split(spec)
    digest = hashlib.sha256(json.dumps(overrides, sort_keys=True).encode()).hexdigest()
    parts = Path(name).stem, variant, digest[:6] if overrides else ""
    return Path("runs", "-".join(filter(None, parts)))


def _split(spec: str) -> tuple[str, str]:
    name, colon, variant = spec.rpartition(":")
    return (name, variant) if colon and variant.isidentifier() else (spec, "")


def _with_absolute_paths(config: Config) -> Config:
    """A run's config must find its files from any folder."""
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
    return replace(config, data=data, model=model)
