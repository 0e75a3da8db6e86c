"""What makes two runs the same run."""

import hashlib
import json
from dataclasses import fields
from typing import Any

import numpy as np

from jaxhar.core.formats import FORMAT
from jaxhar.engine.chunk import Execution
from jaxhar.experiments.config import Config
from jaxhar.experiments.material import Material
from jaxhar.models.registry import short_name

# These may change between starts. Digests, not paths, say whether a file is the same.
_FREE_KEYS = {"note", "data.path", "train.seeds", "train.deploy"}
_FREE_KEYS |= {f"train.{field.name}" for field in fields(Execution)}


def what_is_learned(flat: dict[str, Any]) -> dict[str, Any]:
    """The config values that a member's result depends on, free of where files lie."""
    names = {key: short_name(flat[key]) for key in ("model.name", "data.source")}
    return {key: value for key, value in flat.items() if key not in _FREE_KEYS} | names


def run_identity(config: Config, material: Material, source: bytes) -> dict[str, Any]:
    """The content of `run.json`."""
    dataset, splits = material.examples.dataset, material.splits
    parts = [rows for split in splits for rows in (split.train, split.validation, split.test)]
    return {
        "format": FORMAT,
        "data": {"name": dataset.name, "path": dataset.path, "digest": material.examples.digest},
        "config_digest": config_digest(config.flat()),
        "split_digest": rows_digest(parts),
        "test_digest": rows_digest([split.test for split in splits]),
        "model_digest": hashlib.sha256(source).hexdigest() if source else "",
    }


def config_digest(flat: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(what_is_learned(flat), sort_keys=True).encode()).hexdigest()


def rows_digest(selections: list[np.ndarray]) -> str:
    return hashlib.sha256(
        b"|".join(rows.astype("<i8").tobytes() for rows in selections)
    ).hexdigest()
