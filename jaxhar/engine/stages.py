"""Fits the stages that need no gradient, `Transform`, `Map` and `Solve`, for a chunk of members."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.engine.chunk import Chunk
from jaxhar.engine.data import Feed, Fitted, Rows, round_up, shapes_of, tree_bytes
from jaxhar.engine.members import Progress, stage_key
from jaxhar.engine.memory import check_host_memory, inputs_read, ridge_problem
from jaxhar.engine.runtime import host_device, jit_for_setup, on_host
from jaxhar.engine.sharding import Placement, Program
from jaxhar.features.batch import Batch, Streams
from jaxhar.models.stages import Blockwise, Map, Recipe, Solve, Stage, State, Transform
from jaxhar.numerics import backend, ridge

# A cache on the host is computed in blocks of this size, since fetching one makes several copies.
_CACHE_BLOCK_BYTES = 2**24
_GRAM_BLOCK_ROWS = 2048  # Enough that adding to a Gram matrix costs little beside the product.


def fit_transform(chunk: Chunk, stage: Transform) -> list[State]:
    """Fits in one program on resident data, and otherwise on the host from summaries of blocks."""
    if not chunk.streamed:
        return chunk.get(chunk.run(_fit_transform, stage, chunk.rows(stage.on)))
    length = chunk.longest(stage.on)
    fit = stage.fit if isinstance(stage.fit, Blockwise) else _KeepInputs.of(stage, chunk, length)
    blockwise, size = replace(stage, fit=fit), chunk.block_length(length)
    summaries = chunk.collect(_summarise_blocks, blockwise, chunk.selections(stage.on), size)
    with on_host():
        return [jax.device_get(_join_summaries(fit, summary)) for summary in summaries]


def _fit_transform(stage: Transform, feed: Feed, rows: Rows) -> State:
    if isinstance(stage.fit, Blockwise):
        return stage.fit.join(_summarise_blocks(stage, feed, rows))
    return stage.fit(_gather_examples(stage, feed, rows))


def _gather_examples(stage: Stage, feed: Feed, rows: Rows) -> Batch:
    return replace(feed.map(lambda batch: batch, rows), axis=None)


def _summarise_blocks(stage: Any, feed: Feed, rows: Rows) -> Any:
    return feed.map(stage.fit.part, rows)


@jax.jit(static_argnums=0)
def _join_summaries(fit: Blockwise, summaries: Any) -> State:
    return fit.join(summaries)


@dataclass(frozen=True)
class _KeepInputs(Blockwise):
    """Adapts a fit that needs all examples at once: a block's summary is the arrays it reads."""

    stage: Transform
    structure: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]
    read: tuple[bool, ...]

    @classmethod
    def of(cls, stage: Transform, chunk: Chunk, length: int) -> Blockwise:
        example = shapes_of(chunk.example())
        leaves, structure = jax.tree.flatten(example)
        read = inputs_read(stage.fit, shapes_of(example, length))
        return cls(stage, structure, tuple(leaves), tuple(jax.tree.leaves(read)))

    def part(self, batch: Batch) -> Any:
        pairs = zip(jax.tree.leaves(batch), self.read, strict=True)
        return batch.weights, [leaf if read else None for leaf, read in pairs]

    def join(self, parts: Any) -> State:
        weights, kept = parts
        pairs = zip(kept, shapes_of(self.shapes, len(weights)), strict=True)
        leaves = [jnp.zeros_like(like) if leaf is None else leaf for leaf, like in pairs]
        return self.stage.fit(jax.tree.unflatten(self.structure, leaves))


def fit_map(chunk: Chunk, stage: Map) -> list[State]:
    """Draws each member's state on the CPU, so that it is the same on any hardware."""
    if stage.init is None:
        return [{} for _ in chunk.members]
    examples = _samples(chunk, stage) if stage.sample else [chunk.example()] * len(chunk.members)
    with on_host():
        states = [
            _draw(stage, np.uint32(m.seed), example, dict(stage.hyper) | m.settings(stage.name))
            for m, example in zip(chunk.members, examples, strict=True)
        ]
    return jax.device_get(states)


def _samples(chunk: Chunk, stage: Map) -> list[Batch]:
    """Draws `stage.sample` training examples for each member, repeating them if there are few."""
    orders = [np.random.default_rng(m.seed).permutation(m.train) for m in chunk.members]
    rows = [np.resize(order, stage.sample) for order in orders]
    return chunk.collect(_gather_examples, stage, rows, chunk.block_length(stage.sample))


@jit_for_setup
def _draw(stage: Map, seed: jax.Array, example: Batch, settings: dict[str, Any]) -> State:
    assert stage.init
    return stage.init(stage_key(seed, stage.name), example, settings)


def cache_map(chunk: Chunk, stage: Map, states: Any) -> None:
    """Computes the stage's output for every example, once for all members that have equal states.

    Args:
        chunk: It receives the cache.
        stage: A frozen stage whose states have been drawn.
        states: The members' states for it, on the devices.
    """
    stages, examples = (*chunk.fitted_stages, stage), len(chunk.shared.data.labels)
    if not (example_bytes := tree_bytes(chunk.shapes_after(stages)[1])):
        return
    check_host_memory(stage.name, example_bytes * examples, examples)
    digests = {_digest_of_states(progress, stages) for progress in chunk.progress}
    if len(digests) == 1:
        known, digest = chunk.population.shared_caches, digests.pop()
        if stage.name not in known or known[stage.name][0] != digest:
            known.pop(stage.name, None)  # Frees the old one first.
            known[stage.name] = digest, _compute_shared_cache(chunk, stage)
        chunk.shared.caches[stage.name] = known[stage.name][1]
    elif chunk.streamed:
        chunk.host_caches[stage.name] = _cache_on_host(chunk, stage, states)
    else:
        chunk.fitted.caches[stage.name] = chunk.run(_map_features, stage, None, states)


def _compute_shared_cache(chunk: Chunk, stage: Map) -> Streams:
    """The chunk's devices share the work. Equal states mean that earlier caches are shared."""
    together = Placement(chunk.placement.devices, share_batch=True)
    state = chunk.progress[0].state
    earlier = {before.name: state.get(before.name, {}) for before in chunk.fitted_stages}
    fitted, stage_state = together.put([(Fitted(earlier, {}), state.get(stage.name, {}))])
    first = Chunk(
        chunk.population, together, chunk.members[:1], chunk.progress[:1], chunk.shared, fitted
    )
    if backend.current().wide and not chunk.streamed:
        return together.unstack(first.run(_map_features, stage, None, stage_state))
    (cache,) = _cache_on_host(first, stage, stage_state)  # A CPU's devices all use this one copy.
    return cache if chunk.streamed else together.put_shared(cache)


def _cache_on_host(chunk: Chunk, stage: Map, states: Any) -> list[Streams]:
    example_bytes = tree_bytes(chunk.shapes_after((*chunk.fitted_stages, stage))[1])
    rows = np.arange(len(chunk.shared.data.labels))
    size = chunk.block_length(len(rows), -(-_CACHE_BLOCK_BYTES // example_bytes))
    return chunk.collect(_map_features, stage, [rows] * len(chunk.members), size, states)


def _map_features(stage: Map, feed: Feed, rows: Rows | None, state: State) -> Streams:
    """Returns the stage's output for `rows`, or with None for all examples."""
    if rows is None:
        rows = Rows(jnp.arange(len(feed.shared.data.labels)), len(feed.shared.data.labels))
    return feed.map(lambda batch: stage.apply(state, batch), rows)


def _digest_of_states(progress: Progress, stages: Recipe) -> bytes:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves([progress.state.get(stage.name, {}) for stage in stages]):
        digest.update(leaf.tobytes())
    return digest.digest()


def fit_solve(chunk: Chunk, stage: Solve) -> list[State]:
    """Fits every member's ridge classifier at once. Only the results come back to the host."""
    everyone = chunk.population.members
    if any(member.folds is None for member in everyone):
        raise ValueError(f"The stage {stage.name} cross-validates, so it needs Member.folds.")
    problem = ridge_problem(stage, chunk.example(), chunk.longest("train"))
    # The whole population is arranged, so that all its chunks have the same shapes.
    all_orders, all_folds = ridge.arrange_rows(problem, [np.asarray(m.folds) for m in everyone])
    all_penalties = [m.settings(stage.name).get("penalties", stage.penalties) for m in everyone]
    position = {id(member): number for number, member in enumerate(everyone)}
    orders, folds, penalties = (
        [values[position[id(member)]] for member in chunk.members]
        for values in (all_orders, all_folds, all_penalties)
    )
    solver, to_solver = _solver_placement(chunk)
    if solver.devices[0].platform == "cpu":
        check_host_memory(stage.name, problem.memory_bytes, chunk.longest("train"))
    blocks = map(to_solver, _feature_blocks(chunk, stage, problem, orders))
    kept, gram = _keep_or_sum(problem, solver, blocks, folds)
    padded = [np.resize(np.array(p, float), max(map(len, all_penalties))) for p in penalties]
    with jax.enable_x64(True):
        program = Program(ridge.solve, (problem,), "ridge_solve", sequential=True)
        readouts = solver.get(solver.run(program, kept, gram, *map(solver.put, (folds, padded))))
    results = zip(chunk.progress, readouts, penalties, strict=False)
    return [_record_readout(stage, *result) for result in results]


def _solver_placement(chunk: Chunk) -> tuple[Placement, Callable[[Any], Any]]:
    """Returns where the float64 solve runs, and a function that moves a block there."""
    placement = chunk.placement
    if chunk.population.plan.solve_on_host:
        host = Placement((host_device(),), placement.slots)
        return host, lambda block: host.put(placement.get(block))
    if placement.batch_parts > 1:  # Every device has the whole block, and one can solve.
        local = [d for d in placement.devices if d.process_index == jax.process_index()]
        single = Placement((local[0],), placement.width)
        return single, single.local_copy
    return placement, lambda block: block


def _feature_blocks(
    chunk: Chunk, stage: Solve, problem: ridge.Ridge, orders: list[np.ndarray]
) -> Iterator[ridge.Block]:
    length = problem.examples
    kept = length if problem.dual else min(length, problem.sample_size)
    most = max(backend.current().block_examples, 512, -(-kept // 8))
    most = most if problem.dual or problem.gram_per_fold else max(most, _GRAM_BLOCK_ROWS)
    size = chunk.block_length(length, round_up(most, 8), multiple=8)
    for rows in chunk.blocks(stage, chunk.selections("train"), size, orders, length):
        yield chunk.run(_solve_features, stage, rows)


def _solve_features(stage: Solve, feed: Feed, rows: Rows) -> ridge.Block:
    features, labels = feed.map(lambda batch: (batch.streams[stage.stream], batch.labels), rows)
    return ridge.Block(features.astype(jnp.float32), labels, jnp.arange(len(labels)) < rows.size)


def _keep_or_sum(
    problem: ridge.Ridge, solver: Placement, blocks: Iterator[ridge.Block], folds: list[ridge.Folds]
) -> tuple[list[ridge.Block], Any]:
    """Keeps the blocks that the solve needs whole, and sums the Gram matrix of the other rows."""
    sample_rows = len(folds[0].held_out)
    # With a Gram matrix for each fold, the solve itself sums the rows of the sample.
    skipped = [int((f.rows < sample_rows).sum()) if problem.gram_per_fold else 0 for f in folds]
    all_in_sample = problem.gram_per_fold and problem.examples <= problem.sample_size
    add = Program(ridge.add_block, (problem,), "ridge_add_block", donate=True)
    kept, gram, first_row = list[ridge.Block](), None, 0
    for block in blocks:
        size = block.real.shape[-1]
        if problem.dual or first_row < sample_rows:
            kept.append(block)
        if not (problem.dual or all_in_sample) and first_row + size > min(skipped):
            skip = solver.put([np.int32(count - first_row) for count in skipped])
            with jax.enable_x64(True):
                gram = solver.run(add, kept[0], block, skip, jax.block_until_ready(gram))
        first_row += size
    return kept, gram


def _record_readout(
    stage: Solve, progress: Progress, readout: ridge.Readout, penalties: tuple[float, ...]
) -> State:
    state = {"kernel": readout.kernel, "bias": readout.bias}
    if not readout.finite_features:
        progress.record[stage.name] = {"diverged": np.array(True)}
        return jax.tree.map(np.zeros_like, state)
    if not np.isfinite(readout.kernel).all():
        raise UserError(
            "The ridge solve failed because model.penalties is too small for this data. Add a "
            "larger penalty."
        )
    progress.record[stage.name] = {
        "penalties": np.array(penalties),
        "out_of_fold_accuracy": readout.accuracies[: len(penalties)],
        "out_of_fold_confusion": readout.confusion.astype(int),
        "chosen_penalty": np.array(penalties[readout.chosen]),
    }
    return state
