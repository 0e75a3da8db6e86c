"""The content of a run's `metrics.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxhar.core.errors import listing
from jaxhar.data.splits import SplitOptions
from jaxhar.data.summary import summarise
from jaxhar.engine.members import Progress
from jaxhar.engine.runtime import device_name
from jaxhar.experiments import scoring
from jaxhar.experiments.material import split_options
from jaxhar.experiments.members import Outcome
from jaxhar.experiments.scoring import Prediction
from jaxhar.models.registry import short_name
from jaxhar.models.stages import Transform
from jaxhar.numerics.metrics import overall_scores

MemberMetrics = Mapping[str, Any]  # An entry of the metrics' `members`.

DEPLOYED_NOTE = (
    "the deployed model, which predict uses, saw everyone, the test set too; these scores are of "
    "the members that did not"
)
_DEPLOYED_DIVERGED = "the member to deploy diverged, so predict uses the first of the others"


@dataclass(frozen=True)
class Scored:
    """A sound member's predictions."""

    test: Prediction
    validation: Prediction | None
    test_seconds: float


def run_metrics(
    outcomes: Sequence[Outcome], scored: Mapping[int, Scored], deployed: Outcome | None
) -> dict[str, Any]:
    run, tests = outcomes[0].role.run, [own.test for own in scored.values()]
    members = [_member(outcome, scored.get(outcome.role.number)) for outcome in outcomes]
    notes = [*run.material.notes, run.config.note]
    if diverged := [member["member"] for member in members if member["diverged"]]:
        notes.append(f"member {listing(diverged)} diverged and is left out of the scores")
    if deployed:
        notes.append(_DEPLOYED_DIVERGED if deployed.final.diverged else DEPLOYED_NOTE)
    validation = validation_accuracy(members)
    return {
        "dataset": run.material.examples.dataset.name,
        "model": short_name(run.config.model["name"]),
        "protocol": _protocol(split_options(run.config, run.material.examples.dataset)),
        "split_by": run.material.splits[0].unit,
        "notes": [note for note in notes if note],
        "validation": None if validation is None else {"accuracy": validation},
        **_who(outcomes),
        "parameters": _parameter_count(outcomes[0].final),
        "seconds": sum(member["seconds"] for member in members),
        "device": device_name(),
        **scoring.all_scores(tests),
        "members": members,
        "deployed": _deployed(deployed) if deployed and not deployed.final.diverged else None,
        "data": summarise(run.material.examples.dataset),
    }


def validation_accuracy(members: Sequence[MemberMetrics]) -> float | None:
    """The mean over those that have one."""
    scores = [member["validation"]["accuracy"] for member in members if member["validation"]]
    return float(np.mean(scores)) if scores else None


def _deployed(outcome: Outcome) -> dict[str, Any]:
    rows, records = outcome.rows_met, outcome.final.record
    return {
        "subjects": _people(outcome, rows),
        "windows": len(rows),
        "epochs": {n: len(own["train_loss"]) for n, own in records.items() if "train_loss" in own},
        "seconds": outcome.final.seconds,
    }


def _protocol(split: SplitOptions) -> str:
    """Named test people make an official split an ordinary one by subject."""
    return "subject" if split.test_subjects and split.protocol == "official" else split.protocol


def _who(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The people and the number of windows that had each role for some of these members."""
    each = {
        "train": [outcome.member.train for outcome in outcomes],
        "validation": [outcome.member.validation for outcome in outcomes],
        "test": [outcome.role.split.test for outcome in outcomes],
    }
    rows = {role: np.unique(np.concatenate(parts)) for role, parts in each.items()}
    return {
        "subjects": {role: _people(outcomes[0], own) for role, own in rows.items()},
        "windows": {role: len(own) for role, own in rows.items()},
    }


def _people(outcome: Outcome, rows: np.ndarray) -> list[str]:
    return scoring.people_in(outcome.role.run.material.examples.index.subject[rows])


def _member(outcome: Outcome, scored: Scored | None) -> dict[str, Any]:
    role, chosen_on = outcome.role, outcome.selection or outcome.final
    refit = {"validated_on": _people(outcome, role.split.validation)}
    return {
        "member": role.number,
        "seed": role.seed,
        "fold": role.fold,
        "diverged": outcome.final.diverged,
        "test": scored and scoring.mean_scores([scored.test]),
        "validation": scored and _validation(scored, chosen_on),
        **_who([outcome]),
        "refit": refit if outcome.selection else None,
        "seconds": sum(p.seconds for p in (outcome.final, outcome.selection) if p),
        "test_seconds": scored and scored.test_seconds,
        "stages": {
            stage: {name: _plain(values) for name, values in record.items()}
            for stage, record in chosen_on.record.items()
        },
        "fitted": _fitted(outcome) if scored else {},
    }


def _fitted(outcome: Outcome) -> dict[str, Any]:
    """What the transforms that can `describe` their state have to say."""
    described = {
        stage.name: stage.fit.describe(outcome.final.state.get(stage.name, {}))
        for stage in outcome.role.run.recipe
        if isinstance(stage, Transform) and hasattr(stage.fit, "describe")
    }
    return {name: entry for name, entry in described.items() if entry}


def _validation(scored: Scored, chosen_on: Progress) -> dict[str, Any] | None:
    """Where the final model met the validation rows, only the accuracy that chose it is known."""
    if scored.validation:
        own = scored.validation
        outputs = {name: scoring.mean_scores([own.of(name)]) for name in own.outputs}
        return scoring.mean_scores([own]) | ({"outputs": outputs} if outputs else {})
    record = next(reversed(chosen_on.record.values()), {})
    if (counts := record.get("out_of_fold_confusion")) is not None:  # At the chosen penalty.
        return {"accuracy": overall_scores(counts)["accuracy"]}
    accuracy = _plain(record["validation_accuracy"][record["chosen_epoch"] - 1]) if record else None
    return None if accuracy is None else {"accuracy": accuracy}


def _parameter_count(progress: Progress) -> int:
    """Weights that descent or a solve has fitted."""
    states = [progress.state[stage] for stage in progress.record]
    return sum(leaf.size for own in states for leaf in jax.tree.leaves(own.get("params", own)))


def _plain(values: np.ndarray) -> Any:
    """As JSON can hold them: None for what is not finite."""
    plain = np.atleast_1d(values).astype(object)
    plain[~np.isfinite(np.atleast_1d(values))] = None
    return np.reshape(plain, np.shape(values)).tolist()
