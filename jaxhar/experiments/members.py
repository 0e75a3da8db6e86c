"""From runs of one shape to their trained members."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.splits import Split
from jaxhar.engine.chunk import Execution
from jaxhar.engine.members import EpochReport, Member, Progress
from jaxhar.engine.population import train_population
from jaxhar.experiments import refitting
from jaxhar.experiments.config import part
from jaxhar.experiments.pooling import pooled
from jaxhar.experiments.run import Run
from jaxhar.models.stages import Recipe

# With this few people outside the test set, none can be spared from the final training.
_FEW_PEOPLE = 4

OnEpoch = Callable[[EpochReport], None]
Devices = Sequence[jax.Device] | None  # None leaves the choice to the engine.


@dataclass(frozen=True)
class Role:
    """A member's place in a run."""

    run: Run
    number: int
    seed: int
    fold: int
    split: Split

    def member(self, rows: np.ndarray, folder: Path | None, validates: bool = False) -> Member:
        """It trains on `rows`; if it `validates`, on those of them that are not for validation."""
        run, held = self.run, self.split.validation if validates else rows[:0]
        rows, index = rows[~np.isin(rows, held)], run.material.examples.index
        folds = refitting.solve_folds(run.recipe, index, rows, run.config.split)
        return Member(self.seed, rows, held, folds, run.hyper, folder)


@dataclass(frozen=True)
class Outcome:
    """A role with what `refitting.Trained` holds."""

    role: Role
    member: Member
    final: Progress
    selection: Progress | None = None

    @property
    def rows_met(self) -> np.ndarray:
        """In training or validation."""
        return np.union1d(self.member.train, self.member.validation)


def roles(run: Run) -> list[Role]:
    """A member for each seed and fold. More seeds leave the earlier members' numbers alone."""
    places = [
        (run.config.seed + offset, fold, split)
        for offset in range(run.config.train.seeds)
        for fold, split in enumerate(run.material.splits)
    ]
    return [Role(run, number, *place) for number, place in enumerate(places)]


def train_runs(
    runs: Sequence[Run], on_epoch: OnEpoch, devices: Devices = None
) -> list[list[Outcome]]:
    """Trains all their members as one population, then refits those with people to regain."""
    cast = [role for run in runs for role in roles(run)]
    firsts = [first_member(role) for role in cast]
    again = {
        at: role.member(role.split.non_test, role.run.folder.checkpoints(role.number))
        for at, role in enumerate(cast)
        if refits(role)
    }
    train = _trainer(cast, on_epoch, devices)
    trained = refitting.choose_and_refit(runs[0].recipe, firsts, again, train)
    outcomes = [Outcome(role, *own) for role, own in zip(cast, trained, strict=True)]
    return [[outcome for outcome in outcomes if outcome.role.run is run] for run in runs]


def train_deployed(outcomes: Sequence[Outcome], on_epoch: OnEpoch) -> Outcome | None:
    """One more member, on everyone, for the median of the epochs that the first seed's chose.

    None if all have diverged.
    """
    if not (sound := [outcome for outcome in outcomes if not outcome.final.diverged]):
        return None
    role, run = sound[0].role, sound[0].role.run
    rows = np.flatnonzero(np.isin(run.material.examples.index.label, run.material.task.classes))
    passes = [own.selection or own.final for own in sound if own.role.seed == role.seed]
    validates, train = not refitting.can_refit(run.recipe), _trainer([role], on_epoch, None)
    member = refitting.with_chosen_epochs(role.member(rows, run.folder.deployed, validates), passes)
    if validates:
        return Outcome(role, member, *train(run.recipe, {0: member}))
    return Outcome(role, member, *refitting.refit(run.recipe, {0: member}, [sound[0].final], train))


def first_member(role: Role) -> Member:
    """A recipe with no use for validation rows trains on those too."""
    recipe, split = role.run.recipe, role.split
    if refitting.needs_validation(recipe) and not len(split.validation):
        raise UserError(
            "This model fits weights on validation people, and the split has none. Raise "
            "split.validation_fraction, or set model.fusion=product."
        )
    folder = role.run.folder.checkpoints(role.number, selecting=refits(role))
    return role.member(split.non_test, folder, refitting.uses_validation(recipe))


def refits(role: Role) -> bool:
    config, recipe, split = role.run.config, role.run.recipe, role.split
    people = set(role.run.material.examples.index.subject[split.non_test]) - {""}
    few = 0 < len(people) <= _FEW_PEOPLE and config.split.protocol != "paper"
    wanted = {"always": True, "auto": few and not config.split.validation_folds, "never": False}
    validates = len(split.validation) > 0 and refitting.uses_validation(recipe)
    return wanted[config.train.refit] and validates and refitting.can_refit(recipe)


def _trainer(cast: Sequence[Role], on_epoch: OnEpoch, devices: Devices) -> refitting.Train:
    def train(recipe: Recipe, members: Mapping[int, Member]) -> list[Progress]:
        runs = [cast[at].run for at in members]
        data, local = pooled([run.material for run in runs], list(members.values()))
        execution = part(Execution, runs[0].config.train)
        return train_population(recipe, data, local, execution, on_epoch, devices)

    return train
