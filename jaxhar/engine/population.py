"""Trains a population: takes its members through a recipe, as many at a time as fit.

The gradient stage's loop over epochs is here. The epoch itself is in `train_step`, and the other
kinds of stage are in `stages` and `solve`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxhar.core.processes import synchronise
from jaxhar.engine import checkpoints, train_step
from jaxhar.engine.chunk import Chunk, Population
from jaxhar.engine.data import SharedData
from jaxhar.engine.initial import initial_variables
from jaxhar.engine.members import EpochReport, Execution, Member, OnEpoch, Progress
from jaxhar.engine.memory import plan_memory
from jaxhar.engine.runtime import all_devices
from jaxhar.engine.sharding import Placement
from jaxhar.engine.solve import Solver
from jaxhar.engine.stages import cache_map, fit_map, fit_transform
from jaxhar.engine.train_step import EpochMetrics, EpochState, Schedule, TrainState
from jaxhar.features.batch import Batch
from jaxhar.models.stages import Gradient, Map, Recipe, Solve, Stage, State, Training, Transform


def train_population(
    recipe: Recipe,
    data: Batch,
    members: Sequence[Member],
    execution: Execution = Execution(),
    on_epoch: OnEpoch = lambda report: None,
    devices: Sequence[jax.Device] | None = None,
    room: int = 0,
) -> list[Progress]:
    """Fits every member of a population, resuming those that have checkpoints.

    A member's result depends neither on the other members nor on the devices and their memory, up
    to rounding.

    Args:
        recipe: The stages to fit, in order.
        data: All examples, from `as_batch`: host arrays such as `[examples, time, channels]`.
        members: Each one's seed, rows of `data` and hyperparameters.
        execution: How to use the devices, and how often to write checkpoints.
        on_epoch: Called with an `EpochReport` after each epoch.
        devices: Where to train. By default, on all devices.
        room: Plan for at least this many members. Calls that plan for the same number share their
            compiled programs.

    Returns:
        Each member's `Progress`, whose `state` is what `jaxhar.models.stages.predict` takes.
    """
    arrays = [(type(leaf).__name__, leaf.shape) for leaf in jax.tree.leaves(data.streams)]
    synchronise(f"training {len(members)} members on {arrays}")
    progress = [_in_recipe_order(checkpoints.latest(member.folder), recipe) for member in members]
    if all(member.finished == len(recipe) for member in progress):
        return progress
    # The plan covers finished members too, so that a resumed one is computed exactly as before.
    devices, count = tuple(devices or all_devices()), max(len(members), room)
    plan = plan_memory(recipe, data, members, count, devices, execution)
    placement = Placement(devices[: plan.device_count], plan.width, plan.share_batch)
    data = data if plan.streamed_rows else placement.put_shared(data)
    population = Population(recipe, members, progress, plan, data, execution, on_epoch)
    fitters = [_fitter(stage, population, placement) for stage in recipe]
    for chunk in _chunks(population, placement):
        _train_chunk(chunk, fitters)
    return progress


def _in_recipe_order(progress: Progress, recipe: Recipe) -> Progress:
    """A checkpoint does not keep the order of the stages."""
    names = [stage.name for stage in recipe if stage.name in progress.record]
    progress.record = {name: progress.record[name] for name in names}
    return progress


def _chunks(population: Population, placement: Placement) -> Iterator[Chunk]:
    """Groups the members that have reached the same stage."""
    reached = [progress.finished for progress in population.progress]
    for finished in reversed(range(len(population.recipe))):
        waiting = [number for number, stage in enumerate(reached) if stage == finished]
        for first in range(0, len(waiting), placement.slots):
            numbers = waiting[first : first + placement.slots]
            members = [population.members[number] for number in numbers]
            progress = [population.progress[number] for number in numbers]
            yield Chunk(population, placement, members, progress, SharedData(population.data, {}))


def _fitter(stage: Stage, population: Population, placement: Placement) -> Callable:
    """Returns the function that fits the stage for a chunk, and gives each member's state."""
    match stage:
        case Transform():
            return fit_transform
        case Map():
            return fit_map
        case Gradient():
            return _fit_gradient
        case Solve():
            return Solver(population, placement, stage)


def _train_chunk(chunk: Chunk, fitters: Sequence[Callable]) -> None:
    for number, stage in enumerate(chunk.population.recipe):
        if chunk.progress[0].finished == number:
            states = fitters[number](chunk, stage)
            for progress, state in zip(chunk.progress, states, strict=True):
                progress.state[stage.name], progress.finished = state, number + 1
        on_devices = chunk.placement.put([p.state.get(stage.name, {}) for p in chunk.progress])
        if isinstance(stage, Map) and stage.cached:
            cache_map(chunk, stage, on_devices)
        chunk.fitted.states[stage.name] = on_devices
    chunk.record_time()
    for number in range(len(chunk.members)):
        chunk.save(number)


def _fit_gradient(chunk: Chunk, stage: Gradient) -> list[State]:
    """Trains each member for its own number of epochs, and returns its best epoch's variables."""
    epochs = np.array([_training_of(stage, member).epochs for member in chunk.members])
    example, pairs = chunk.example(), zip(chunk.members, chunk.progress, strict=True)
    starts = [_starting_state(stage, member, progress, example) for member, progress in pairs]
    done = np.array([start.epoch for start in starts])
    active = (done < epochs) & ~np.array([start.diverged for start in starts])
    schedule, state = _schedule(chunk, stage), chunk.placement.put(starts)
    while active.any():
        state, on_devices = _run_epoch(chunk, stage, schedule, state)
        metrics, diverged = zip(*chunk.get((on_devices, state.diverged)), strict=True)
        _record_epoch(chunk, stage, metrics, active)
        done += active
        active &= (done < epochs) & ~np.array(diverged)
        due = np.flatnonzero(active & (done % chunk.population.execution.checkpoint_every == 0))
        current = chunk.get(state) if len(due) else []
        for number in due.tolist():
            _store_state(chunk.progress[number], stage, current[number])
            chunk.save(number)
    ends = chunk.get(state)
    for progress, end in zip(chunk.progress, ends, strict=True):
        _store_state(progress, stage, end)
    return [end.choice.variables for end in ends]


def _run_epoch(
    chunk: Chunk, stage: Gradient, schedule: Schedule, state: TrainState
) -> tuple[TrainState, EpochMetrics]:
    """Runs an epoch in one call on resident data, and part by part on streamed blocks."""
    if not chunk.streamed:
        return chunk.run(train_step.train_epoch, stage, schedule, state, donate=True)
    orders = chunk.get(chunk.run(train_step.shuffle, stage, schedule, state.epoch))
    partway = EpochState(state, chunk.placement.put([train_step.NO_METRICS]))
    blocks = _training_blocks(chunk, stage, schedule, orders)
    partway = chunk.reduce(train_step.train_rows, stage, blocks, partway)
    if stage.training.validate:
        size = chunk.population.block_length(chunk.longest("validation"))
        blocks = ((rows,) for rows in chunk.blocks(stage, chunk.selections("validation"), size))
        partway = chunk.reduce(train_step.validate_rows, stage, blocks, partway)
    return chunk.run(train_step.end_epoch, stage, schedule, partway, donate=True)


def _training_blocks(
    chunk: Chunk, stage: Gradient, schedule: Schedule, orders: list[np.ndarray]
) -> Iterator[tuple]:
    """Yields the arguments of `train_rows` for blocks of whole batches, already shuffled."""
    selections, longest = chunk.selections("train"), chunk.longest("train")
    batch = train_step.batch_size(stage, longest)
    size = chunk.population.block_length(longest, multiple=batch)
    orders = [order[: len(rows)] for order, rows in zip(orders, selections, strict=True)]
    for number, rows in enumerate(chunk.blocks(stage, selections, size, orders)):
        yield schedule, rows, rows.indices, chunk.placement.put([np.int32(number * size // batch)])


def _training_of(stage: Gradient, member: Member) -> Training:
    settings = member.settings(stage.name)
    return replace(stage.training, **{key: settings[key] for key in settings.keys() - {"widths"}})


def _schedule(chunk: Chunk, stage: Gradient) -> Schedule:
    def values(member: Member, spare: bool = False) -> tuple[Any, ...]:
        training = _training_of(stage, member)
        tolerance = np.inf if training.keep == "last" else train_step.TOLERANCE
        rates = map(np.float32, (training.learning_rate, training.decay, tolerance))
        return np.uint32(member.seed), np.int32(0 if spare else training.epochs), *rates

    spares = [values(chunk.members[-1], spare=True)] * (chunk.placement.slots - len(chunk.members))
    on_devices = chunk.placement.put([*map(values, chunk.members), *spares])
    return Schedule(chunk.rows("train"), chunk.rows("validation"), *on_devices)


def _starting_state(
    stage: Gradient, member: Member, progress: Progress, example: Batch
) -> TrainState:
    """Returns the member's saved state if it has one, and otherwise a fresh one."""
    widths = member.settings(stage.name).get("widths")
    variables = initial_variables(stage, member.seed, example, widths)
    if stage.start_from:
        earlier, drawn = flatten_dict(progress.state[stage.start_from]), flatten_dict(variables)
        variables = unflatten_dict({path: earlier.get(path, drawn[path]) for path in drawn})
    fresh = train_step.initial_state(stage, variables)
    if stage.name not in progress.train_state:
        return fresh
    # A checkpoint holds no empty nodes, such as the state of plain SGD.
    nodes = flatten_dict(serialization.to_state_dict(fresh), keep_empty_nodes=True)
    saved = unflatten_dict({**nodes, **flatten_dict(progress.train_state[stage.name])})
    return serialization.from_state_dict(fresh, saved)


def _record_epoch(
    chunk: Chunk, stage: Gradient, metrics: Sequence[EpochMetrics], active: np.ndarray
) -> None:
    """Extends the learning curves of the members that trained, and reports their means."""
    seconds, population = chunk.record_time(), chunk.population
    for number in np.flatnonzero(active).tolist():
        record = chunk.progress[number].record.setdefault(stage.name, {})
        record["epoch_seconds"] = np.append(record.get("epoch_seconds", []), seconds)
        for name, value in metrics[number]._asdict().items():
            record[name] = np.append(record.get(name, np.empty(0, value.dtype)), value)
    means = EpochMetrics(*np.array(metrics)[active].mean(axis=0).tolist())
    networks = [each for each in population.recipe if isinstance(each, Gradient)]
    total = sum(_training_of(each, m).epochs for each in networks for m in population.members)
    done = sum(progress.step for progress in population.progress)
    population.on_epoch(EpochReport(stage.name, done, total, means._asdict()))


def _store_state(progress: Progress, stage: Gradient, state: TrainState) -> None:
    progress.train_state = {stage.name: serialization.to_state_dict(state)}
    record = progress.record.setdefault(stage.name, {})
    record.update(chosen_epoch=state.choice.epoch, diverged=state.diverged)
