"""Draws a map's state, and fits a closed-form readout."""

from typing import Any

import jax
import numpy as np

from jaxhar.engine import transforms
from jaxhar.engine.blocks import block_length, collect
from jaxhar.engine.chunk import Chunk
from jaxhar.engine.compilation import jit_for_setup
from jaxhar.engine.devices import Placement
from jaxhar.engine.feed import Feed, Shared, round_up
from jaxhar.engine.members import Member, Progress, stage_key
from jaxhar.features.batch import Batch
from jaxhar.models.stages import Map, Recipe, Solve, State
from jaxhar.numerics.precision import precise_device
from jaxhar.numerics.readout import fit_readout

_SLAB_ROWS = 512


def fit_map(chunk: Chunk, stage: Map) -> list[State]:
    if stage.init is None:
        return [{} for _ in chunk.members]
    examples = _samples(chunk, stage) if stage.sample else [chunk.example()] * len(chunk.members)
    with jax.default_device(precise_device()):
        states = [
            _draw(
                stage,
                np.uint32(member.seed),
                example,
                dict(stage.hyper) | member.settings(stage.name),
            )
            for member, example in zip(chunk.members, examples, strict=True)
        ]
    return jax.device_get(states)


def _samples(chunk: Chunk, stage: Map) -> list[Batch]:
    """Each member's own draw of its training examples. Too few of them are repeated."""
    drawn = [np.random.default_rng(m.seed).permutation(m.train) for m in chunk.members]
    rows = [np.resize(own, stage.sample) for own in drawn]
    return collect(chunk, transforms.examples, stage, rows, block_length(chunk, stage.sample))


@jit_for_setup
def _draw(stage: Map, seed: jax.Array, example: Batch, settings: dict[str, Any]) -> State:
    assert stage.init
    return stage.init(stage_key(seed, stage.name), example, settings)


def fit_solve(chunk: Chunk, stage: Solve) -> list[State]:
    """Features come in slabs, so that only the host has them all."""
    size = block_length(chunk, min(_SLAB_ROWS, round_up(chunk.longest("train"), 64)))
    inputs = collect(chunk, _solve_inputs, stage, chunk.selections("train"), size)
    return [
        _solve(stage, member, progress, x[: len(member.train)], labels[: len(member.train)])
        for member, progress, (x, labels) in zip(chunk.members, chunk.progress, inputs, strict=True)
    ]


def _solve_inputs(
    static: tuple[Recipe, Solve], placement: Placement, shared: Shared, own: tuple, _: Any
) -> tuple[jax.Array, jax.Array]:
    (before, stage), (fitted, rows, _) = static, own
    feed = Feed(before, placement, shared, fitted)
    return feed.map(lambda batch: (batch.streams[stage.stream], batch.labels), rows)


def _solve(
    stage: Solve, member: Member, progress: Progress, x: np.ndarray, labels: np.ndarray
) -> State:
    assert member.folds is not None, "a closed-form stage needs Member.folds"
    if not np.isfinite(x).all():
        progress.record[stage.name] = {"diverged": np.array(True)}
        kernel = np.zeros((x.shape[1], stage.classes), np.float32)
        return {"kernel": kernel, "bias": kernel[0]}
    penalties = member.settings(stage.name).get("penalties", stage.penalties)
    arguments = x, labels, member.folds, stage.classes, penalties
    if stage.blocks:
        from jaxhar.numerics.block_readout import fit_blocks

        readout = fit_blocks(stage.blocks(), *arguments)
    else:
        readout = fit_readout(*arguments)
    progress.record[stage.name] = {
        "penalties": np.array(penalties),
        "out_of_fold_accuracy": readout.accuracies,
        "out_of_fold_confusion": readout.confusion,
        "chosen_penalty": np.array(readout.penalty),
    }
    return {"kernel": readout.kernel, "bias": readout.bias}
