"""Scores a run's trained members and writes its model, predictions, report and metrics."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.core.files import write_json, write_text
from jaxhar.core.formats import METRICS
from jaxhar.experiments import scoring
from jaxhar.experiments.members import Outcome
from jaxhar.experiments.run_metrics import Scored, run_metrics
from jaxhar.experiments.usages import usages
from jaxhar.inference.metadata import metadata_files
from jaxhar.inference.model import DEPLOYED, Model, save_models
from jaxhar.report.html import run_page
from jaxhar.report.tables import csv_text


def write_results(outcomes: Sequence[Outcome], deployed: Outcome | None = None) -> dict[str, Any]:
    """Finishes the folder of one run, and returns its metrics. `deployed` is never scored."""
    run = outcomes[0].role.run
    folder, sound = run.folder, {o.role.number: o for o in outcomes if not o.final.diverged}
    if not sound:
        raise UserError(
            f"{folder.path}: training diverged (its numbers stopped being finite). Lower "
            "train.learning_rate, and look for extreme values in the data."
        )
    kept: dict[int | str, Outcome] = dict(sound.items())
    if deployed and not deployed.final.diverged:
        kept[DEPLOYED] = deployed
    models = {
        n: Model(run.config.model, run.material.task, run.recipe, o.final.state)
        for n, o in kept.items()
    }
    first = next(iter(sound))
    models[first].predict_proba(run.material.examples.windows(np.arange(1)))  # Compiles, untimed.
    scored = {number: _score(models[number], outcome) for number, outcome in sound.items()}
    metrics = run_metrics(outcomes, scored, deployed)
    rows = scoring.prediction_rows([own.test for own in scored.values()], run.material.examples)
    with folder.new_results() as draft:
        save_models(draft / "model", models, run.source, metadata_files(usages(kept)))
        write_text(draft / "predictions.csv", csv_text(scoring.COLUMNS, rows))
        write_text(draft / "report.html", run_page(metrics, run.config.flat()))
        write_json(draft / METRICS, metrics)
    return metrics


def _score(model: Model, outcome: Outcome) -> Scored:
    role = outcome.role

    def predict(model: Model, rows: np.ndarray) -> scoring.Prediction:
        return scoring.predict_rows(model, role.run.material.examples, rows, role.number, role.seed)

    began = time.perf_counter()
    test = predict(model, role.split.test)
    seconds, validation = time.perf_counter() - began, outcome.member.validation
    if outcome.selection and test.outputs:  # No one stage's curve says how the fusion did.
        model, validation = replace(model, state=outcome.selection.state), role.split.validation
    return Scored(test, predict(model, validation) if len(validation) else None, seconds)
