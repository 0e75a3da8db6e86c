"""A trained model: all that prediction needs, stored as JSON and safetensors."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxhar.core.errors import UserError, listing
from jaxhar.core.formats import REMEDY
from jaxhar.data.windows import InputSpec, Windows
from jaxhar.engine.prediction import predict_streams, predict_windows
from jaxhar.inference.files import (
    DESCRIPTION,
    OWN_FILE,
    Files,
    array_bytes,
    damaged,
    stored,
    write_files,
)
from jaxhar.inference.shapes import misfit
from jaxhar.models.custom import custom_model_path
from jaxhar.models.fusion import outputs
from jaxhar.models.registry import build_recipe, default_settings
from jaxhar.models.stages import LOGITS, Recipe, State, Training, separate
from jaxhar.models.task import Task

DEPLOYED = "deployed"  # In place of a number, for the member that was fitted on everyone.
SAW_EVERYONE = "this is the deployed model, which saw everyone in the run, the test set too"


@dataclass(frozen=True)
class Model:
    settings: Mapping[str, Any]  # The config's `model` section.
    task: Task
    recipe: Recipe
    state: Mapping[str, State]

    def predict_proba(self, windows: Windows) -> np.ndarray:
        """Probabilities `[examples, classes]` for raw windows."""
        return predict_windows(self.recipe, self.state, windows)

    def predict_outputs(self, windows: Windows) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Those probabilities, and of a fused model also each stream's and each rule's."""
        streams = predict_streams(self.recipe, self.state, windows)
        return streams[LOGITS], outputs(streams)


def save_models(
    folder: Path,
    models: Mapping[Any, Model],
    source: bytes,
    files: Mapping[str, bytes] | None = None,
) -> None:
    """Writes one run's members, by number or as `DEPLOYED`, with a user's model file's `source`
    and any further `files`.
    """
    first = next(iter(models.values()))
    description = {
        "model": dict(first.settings),
        **asdict(first.task),
        "members": [number for number in models if number != DEPLOYED],
        "deployed": DEPLOYED in models,
    }
    weights = {
        _weights_name(number): array_bytes(flatten_dict(dict(model.state), sep="/"))
        for number, model in models.items()
    }
    own = {OWN_FILE: source} if source else {}
    write_files(folder, description, {**weights, **own, **(files or {})})


def model_folder(path: Path) -> Path:
    """The saved model in a run folder, or `path` if it is one itself."""
    for folder in (path / "model", path):
        if (folder / DESCRIPTION).is_file() or any(folder.glob(_weights_name("*"))):
            return folder
    raise UserError(
        f"{path} holds no trained model. Give a folder in which train has finished, or its "
        "folder `model`."
    )


def saved_members(folder: Path) -> list[int | str]:
    """The deployed member if there is one, then the others."""
    description = Files(folder).description
    with damaged(folder / DESCRIPTION):
        first, *rest = description["members"]
        return [*[DEPLOYED] * bool(description["deployed"]), first, *rest]


def served_member(folder: Path, member: int | None = None) -> int | str:
    """`member` if the saved model has it; by default the deployed one, or else the first."""
    members = saved_members(folder)
    if member is None:
        return members[0]
    if member not in (numbers := [own for own in members if own != DEPLOYED]):
        raise UserError(f"{folder} has no member {member}. Choose from {listing(numbers)}.")
    return member


def load_model(folder: Path, member: int | None = None) -> Model:
    """One member of a saved model; by default the deployed one, or else the first."""
    files, weights = Files(folder), _weights_name(served_member(folder, member))
    with damaged(folder / DESCRIPTION):
        task, settings = _task(files.description), _settings(files)
        recipe = separate(build_recipe(settings, task, Training()))[0]
    with damaged(folder / weights):
        state = unflatten_dict(files.arrays(weights), sep="/")
    # Tracing would slow every start, and checksums prove more.
    if not files.checksums and (reason := misfit(recipe, state, task)):
        raise UserError(
            f"{folder / weights} does not fit the model in {DESCRIPTION} ({reason}). One of them "
            f"is damaged. {REMEDY}"
        )
    return Model(settings, task, recipe, state)


def _task(description: Mapping[str, Any]) -> Task:
    inputs = {name: stored(InputSpec, spec) for name, spec in description["inputs"].items()}
    return stored(Task, {**description, "inputs": inputs})


def _settings(files: Files) -> Mapping[str, Any]:
    """Neither a default nor the user's file of today may stand in for what is lost."""
    settings = files.description["model"]
    if custom_model_path(settings["name"]):
        settings = {**settings, "name": str(files.path(OWN_FILE).resolve())}
    if not files.checksums and (lost := default_settings(settings["name"]).keys() - {*settings}):
        raise KeyError(min(lost))
    return settings


def saved_settings(folder: Path, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A `model` section in which a user's file is the saved copy, so that theirs may change."""
    copy = folder / OWN_FILE
    return {**settings, "name": str(copy.resolve())} if copy.exists() else settings


def _weights_name(member: int | str) -> str:
    return f"member_{member}.safetensors"
