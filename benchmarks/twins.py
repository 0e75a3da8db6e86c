"""Writes the job of a network's twins, and counts the work in an epoch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks.jobs import head, preprocessed, raw_batch, write_job
from jaxhar.engine.initial import initial_variables
from jaxhar.experiments.config import Config, subset
from jaxhar.experiments.dataset import PreparedData
from jaxhar.experiments.dry_run import product_operations
from jaxhar.features.batch import Batch
from jaxhar.features.frames import frames_of
from jaxhar.layers.echo_cell import stable_gain
from jaxhar.models.catalog import build_recipe
from jaxhar.models.stages import Gradient, Map, Recipe, State, Training, Transform


class Handover(NamedTuple):
    batches: dict[str, Batch]  # What the twin starts from, by role.
    probe: Batch  # The first training examples, as our network sees them.
    variables: State  # Those of earlier stages.
    arrays: State


def write_network_job(config: Config, material: PreparedData, path: Path) -> float:
    """Returns the operations in the products of one member's epoch, validation included."""
    rows = {role: getattr(material.splits[0], role) for role in ("train", "validation", "test")}
    recipe = build_recipe(config.model, material.task, subset(Training, config.train))
    stage = [stage for stage in recipe if isinstance(stage, Gradient)][-1]
    hand = {"drtn": _raw_windows, "two_stream": _frames}.get(config.model["name"], _scaled_windows)
    batches, probe, more, arrays = hand(material, rows, recipe)
    variables = initial_variables(stage, config.seed, probe) | more

    def logits(params: State) -> Any:
        return stage.network.apply(variables | {"params": params}, probe, False)

    expected, settings = jax.jit(logits)(variables["params"]), {"gains": _gains(variables)}
    write_job(path, config, batches, variables, expected=expected, settings=settings, **arrays)
    step, forward = (
        product_operations(jax.make_jaxpr(function)(variables["params"]).jaxpr) / len(expected)
        for function in (jax.grad(lambda params: logits(params).sum()), logits)
    )
    return step * len(rows["train"]) + forward * len(rows["validation"])


def _scaled_windows(material: PreparedData, rows: Mapping, recipe: Recipe) -> Handover:
    statistics = [stage for stage in recipe if "statistics" in stage.name]  # AHDAN's.
    batches = preprocessed(material, rows, statistics)
    return Handover(batches, head(batches["train"]), {}, {})


def _frames(material: PreparedData, rows: Mapping, _: Recipe) -> Handover:
    batches = {role: raw_batch(material, own) for role, own in rows.items()}
    batches = {role: b.add({"video": frames_of(b.streams["video"])}) for role, b in batches.items()}
    return Handover(batches, head(batches["train"]), {}, {})


def _raw_windows(material: PreparedData, rows: Mapping, recipe: Recipe) -> Handover:
    """DRTN's twin computes spectrograms and MobileNetV2 itself, and is given the fitted scaling."""
    batches = {role: raw_batch(material, own) for role, own in rows.items()}
    spectrogram, mobilenet, scaling, _ = recipe  # Skeletons, which are centred, have no twin.
    assert isinstance(mobilenet, Map)
    assert isinstance(scaling, Transform)
    assert mobilenet.init
    spectra = batches["train"].add(jax.jit(spectrogram.apply)({}, batches["train"]))
    weights, scale = mobilenet.init(jax.random.key(0), spectra, {}), scaling.fit(spectra)
    probe = head(spectra)
    probe = probe.add(jax.jit(mobilenet.apply)(weights, probe) | scaling.apply(scale, probe))
    return Handover(batches, probe, weights, scale)


def _gains(variables: State) -> dict[str, float]:
    """Of each echo cell."""
    gains = {}
    for name, constants in variables.get("constants", {}).items():
        if "fixed" in constants:
            logits = (variables["params"][name][key] for key in ("alpha_logit", "decay_logit"))
            gains[name] = float(stable_gain(constants["fixed"]["inverse_gains"], *logits))
    return gains
