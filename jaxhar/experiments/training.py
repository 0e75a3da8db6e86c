"""From a config to a finished run folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxhar.core.errors import LaterFormatError, UserError, say
from jaxhar.core.files import lock_folder
from jaxhar.engine.runtime import start_jax
from jaxhar.experiments.config import Config
from jaxhar.experiments.folder import RunFolder
from jaxhar.experiments.library import Library
from jaxhar.experiments.members import train_deployed, train_runs
from jaxhar.experiments.results import write_results
from jaxhar.experiments.run import Run, make_run
from jaxhar.inference.predictor import load
from jaxhar.models.registry import short_name
from jaxhar.report.progress import epoch_progress


def train_and_evaluate(
    config: Config, workdir: Path | str, library: Library | None = None
) -> dict[str, Any]:
    """Trains what is left to train in `workdir`, and returns the run's metrics."""
    start_jax()
    run = prepare_run(config, RunFolder(Path(workdir)), library or Library())
    with lock_folder(run.folder.path):
        return complete(run)


def prepare_run(config: Config, folder: RunFolder, library: Library) -> Run:
    """Reads the data, unless the folder holds another config. It writes nothing."""
    folder.check_config(config)
    if folder.has_deployed:  # A command without the flag takes nothing away.
        config = replace(config, train=replace(config.train, deploy=True))
    return make_run(config, folder, library.material(config))


def complete(run: Run) -> dict[str, Any]:
    """Does what is left in a folder that the caller has locked, and returns the metrics."""
    folder, examples = run.folder, run.material.examples
    run.begin()
    deploy = run.config.train.deploy or folder.has_deployed
    if run.finished and folder.has_deployed == deploy and _model_opens(folder):
        say(f"{folder.path} is already finished.")
        return folder.metrics()
    say(
        f"{'Resuming' if folder.holds_work else 'Training'} {short_name(run.config.model['name'])} "
        f"on {examples.dataset.name} ({len(examples.index):,} windows, "
        f"{len(run.material.task.classes)} classes) in {folder.path}"
    )
    with epoch_progress() as on_epoch:
        (outcomes,) = train_runs([run], on_epoch)
    if not deploy:
        return write_results(outcomes)
    say("Training the member to deploy, on everyone")
    with epoch_progress() as on_epoch:
        deployed = train_deployed(outcomes, on_epoch)
    return write_results(outcomes, deployed)


def _model_opens(folder: RunFolder) -> bool:
    """If not, the checkpoints give it again."""
    members = [member["member"] for member in folder.metrics()["members"] if member["test"]]
    try:
        for member in (None, *members):
            load(folder.path, member)
    except LaterFormatError:
        raise
    except (UserError, FileNotFoundError, LookupError, TypeError):
        say(f"{folder.model} is damaged, and is written again.")
        return False
    return True
