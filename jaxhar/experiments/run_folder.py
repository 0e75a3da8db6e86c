"""The run folder: its files, and the checks that keep one run from overwriting another.

Only `RunFolder.begin` and `RunFolder.new_results` write here, besides the engine's checkpoints.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.errors import DamageError, LaterFormatError, UserError, listing, say
from jaxhar.core.files import atomic, put_in_place, remove_drafts, write_json
from jaxhar.core.formats import FORMAT, METRICS, RESTORE, StoredRun
from jaxhar.core.processes import on_main
from jaxhar.engine.chunk import Execution
from jaxhar.experiments.config import Config, make_config
from jaxhar.experiments.experiment import Experiment
from jaxhar.inference.model import saved_settings
from jaxhar.inference.predictor import load
from jaxhar.models.registry import short_name

_RESULTS = ("model", "predictions.csv", "report.html", METRICS)  # In the order they arrive.
_WORK = ("checkpoints", *_RESULTS)
_REMEDY = "Choose another --workdir, or delete that folder."

# These keys may change when a run is resumed. Files are identified by content, not by path.
_CHANGEABLE_KEYS = {"note", "data.path", "train.seeds", "train.deploy"}
_CHANGEABLE_KEYS |= {f"train.{field.name}" for field in fields(Execution)}


class RunFolder(StoredRun):
    """A folder that holds one run, or is about to."""

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def holds_work(self) -> bool:
        """False until the first checkpoint, so a start that failed leaves the folder free."""
        return (self.path / "run.json").exists() and any((self.path / n).exists() for n in _WORK)

    @property
    def scored_seeds(self) -> int:
        """The number of seeds that its metrics cover."""
        return len({member["seed"] for member in self.newest_metrics().get("members", ())})

    @property
    def has_deployed(self) -> bool:
        """Whether its model includes a member that was trained on all the data."""
        return bool(self.newest_metrics().get("deployed"))

    def has_results_of(self, experiment: Experiment) -> bool:
        """Whether it is finished, with as many seeds as the experiment asks for."""
        return self.finished and self.scored_seeds == experiment.config.train.seeds

    def model_loads(self) -> bool:
        """Whether every saved member loads. If not, the checkpoints give the model again."""
        members = [member["member"] for member in self.metrics()["members"] if member["test"]]
        try:
            for member in (None, *members):
                load(self.path, member)
        except LaterFormatError:
            raise
        except (UserError, FileNotFoundError, LookupError, TypeError):
            say(f"{self.model} is damaged, and is written again from the checkpoints.")
            return False
        return True

    def config(self) -> Config:
        """Returns the stored config. For a user's model it names the copy in `model/`."""
        stored = self._stored_config()
        name = saved_settings(self.model, {"name": stored["model.name"]})["name"]
        return make_config(stored | {"model.name": name})

    def test_rows(self) -> list[np.ndarray]:
        """Returns the rows of the window index that each fold is tested on."""
        path, expected = self.path / "test_rows.npz", self.identity()["test_digest"]
        try:
            with path.open("rb") as file, np.load(file) as saved:
                folds = [saved[f"arr_{fold}"] for fold in range(len(saved))]
            if _rows_digest(folds) != expected:
                raise ValueError("The rows do not match the digest in run.json.")
        except Exception as error:  # NumPy, zipfile and zlib raise many kinds.
            raise DamageError(
                f"{path} is damaged. Run the same train command again to repair it."
            ) from error
        return folds

    def check_config(self, config: Config) -> None:
        """Refuses a folder that holds another config, or files that a run would replace.

        A config that only adds seeds is accepted, and extends the run.
        """
        taken = [name for name in ("config.json", *_WORK) if (self.path / name).exists()]
        if taken and not (self.path / "run.json").exists():
            raise UserError(f"{self.path} is no run, but holds {listing(taken)}. {_REMEDY}")
        if not self.holds_work:
            return
        stored, wanted = result_settings(self._stored_config()), result_settings(config.flat())
        if self.scored_seeds > config.train.seeds:
            stored["train.seeds"], wanted["train.seeds"] = self.scored_seeds, config.train.seeds
        changes = [
            f"{key} is {stored[key]!r} there and {value!r} here"
            for key, value in wanted.items()
            if stored.get(key, value) != value and key not in config.auto_keys
        ]
        if changes:
            raise self._holds_other_run(f"of another config: {listing(changes, 3)}")

    def check(self, experiment: Experiment) -> None:
        """Does `check_config`, and also refuses other data, another split or an edited model."""
        self.check_config(experiment.config)
        if not self.holds_work:
            return
        stored, wanted = self.identity(), _identity(experiment)
        if stored["model_digest"] != wanted["model_digest"]:
            model = experiment.config.model["name"]
            raise self._holds_other_run(f"of {model} as it was before an edit")
        if (data := stored["data"])["digest"] != wanted["data"]["digest"]:
            name = data["path"] or data["name"]
            raise self._holds_other_run(f"on other data: {name}, as it was read at that time")
        if stored["split_digest"] != wanted["split_digest"]:
            raise self._holds_other_run("on another split, drawn when the files had other names")

    @on_main
    def begin(self, experiment: Experiment) -> None:
        """Records what the run is, and cleans up after a killed command. Lock the folder first."""
        self.check(experiment)
        remove_drafts(self.path)
        self._move_results_in()
        write_json(self.path / "run.json", _identity(experiment))
        with atomic(self.path / "test_rows.npz") as draft:
            np.savez_compressed(draft, *(split.test for split in experiment.data.splits))
        write_json(self.path / "config.json", experiment.config.nested())

    @contextmanager
    def new_results(self) -> Iterator[Path]:
        """Yields a folder to write results to. The old ones stay until the new set is complete."""
        with atomic(self.arriving) as draft:
            yield draft
        self._move_results_in()

    def _move_results_in(self) -> None:
        if self.arriving.exists():
            for name in _RESULTS:
                if (self.arriving / name).exists():
                    put_in_place(self.arriving / name, self.path / name)
            shutil.rmtree(self.arriving)

    def _stored_config(self) -> dict[str, Any]:
        """Returns `config.json` by dotted key. Keys that a later release added get defaults."""
        stored = self.settings()
        completed = Config().flat() | stored
        # The earliest runs have no digest. A kill in `begin` can leave that of the completed keys.
        accepted = None, _config_digest(stored), _config_digest(completed)
        if self.identity().get("config_digest") not in accepted:
            raise DamageError(f"{self.path / 'config.json'} has changed since the run. {RESTORE}")
        return completed

    def _holds_other_run(self, description: str) -> UserError:
        return UserError(f"{self.path} holds a run {description}. {_REMEDY}")


def result_settings(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config values that affect a member's result, with paths cut to their names."""
    names = {key: short_name(flat[key]) for key in ("model.name", "data.source")}
    return {key: value for key, value in flat.items() if key not in _CHANGEABLE_KEYS} | names


def _identity(experiment: Experiment) -> dict[str, Any]:
    """Returns the content of `run.json`, which tells whether two runs are the same."""
    examples, splits = experiment.data.examples, experiment.data.splits
    dataset, source = examples.dataset, experiment.model_source
    parts = [rows for split in splits for rows in (split.train, split.validation, split.test)]
    return {
        "format": FORMAT,
        "data": {"name": dataset.name, "path": dataset.path, "digest": examples.digest},
        "config_digest": _config_digest(experiment.config.flat()),
        "split_digest": _rows_digest(parts),
        "test_digest": _rows_digest([split.test for split in splits]),
        "model_digest": sha256(source).hexdigest() if source else "",
    }


def _config_digest(flat: Mapping[str, Any]) -> str:
    return sha256(json.dumps(result_settings(flat), sort_keys=True).encode()).hexdigest()


def _rows_digest(selections: Sequence[np.ndarray]) -> str:
    return sha256(b"|".join(rows.astype("<i8").tobytes() for rows in selections)).hexdigest()
