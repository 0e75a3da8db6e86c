"""The ESN from windows to test predictions, and reservoirpy's job with the same matrices."""

import time
from pathlib import Path

import numpy as np

from benchmarks.jobs import head, preprocessed, raw_batch, write_job
from jaxhar.data.splits import inner_folds
from jaxhar.engine.members import Member
from jaxhar.engine.population import train_population
from jaxhar.experiments.config import Config
from jaxhar.experiments.dataset import PreparedData
from jaxhar.inference.model import Model
from jaxhar.layers.reservoir import pooled_states, recurrent_matrix
from jaxhar.models.catalog import build_recipe
from jaxhar.models.stages import Training


def steady_seconds(config: Config, material: PreparedData) -> float:
    """To fit and predict, the second time. Unlike the peer, ours also scales and calibrates."""
    split = material.splits[0]
    data, test = raw_batch(material, split.non_test), material.examples.windows(split.test)
    folds = inner_folds(material.examples.index, split.non_test, config.split)
    member = Member(config.seed, np.arange(len(folds)), np.arange(0), folds)
    for _ in range(2):
        began = time.perf_counter()
        recipe = build_recipe(config.model, material.task, Training())
        (trained,) = train_population(recipe, data, [member])
        np.asarray(Model(config.model, material.task, recipe, trained.state).predict_proba(test))
    return time.perf_counter() - began


def write_reservoir_job(config: Config, material: PreparedData, path: Path) -> float:
    """Returns the operations in the reservoir's products and in one Gram matrix."""
    split, recipe = material.splits[0], build_recipe(config.model, material.task, Training())
    batches = preprocessed(material, {"train": split.non_test, "test": split.test})
    probe, stages = head(batches["train"]), [stage for stage in recipe if stage.name == "reservoir"]
    member = Member(config.seed, np.arange(len(probe.labels)), np.arange(0))
    (drawn,) = train_population(tuple(stages), probe, [member])
    ((stream, variables),) = drawn.state["reservoir"].items()
    weights = variables["constants"]["weights"]
    expected = pooled_states(weights, probe.streams[stream], None)
    recurrent = recurrent_matrix(weights)
    write_job(path, config, batches, variables, expected=expected, recurrent=recurrent)
    (fitted, steps, channels), features = batches["train"].streams[stream].shape, expected.shape[1]
    links = config.model["units"] * (channels + config.model["fan_in"])
    states = 2 * links * steps * (fitted + len(split.test))
    return states + 2 * fitted * features * min(fitted, features)
