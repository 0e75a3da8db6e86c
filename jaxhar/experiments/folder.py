"""The run folder: what lies where, and whose it is."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.errors import DamageError, UserError, listing
from jaxhar.core.files import atomic, put_in_place, remove_drafts, write_json
from jaxhar.core.formats import METRICS, RESTORE, StoredRun
from jaxhar.experiments.config import Config, make_config
from jaxhar.experiments.identity import config_digest, rows_digest, run_identity, what_is_learned
from jaxhar.experiments.material import Material
from jaxhar.inference.model import saved_settings

_RESULTS = ("model", "predictions.csv", "report.html", METRICS)
_WORK = ("checkpoints", *_RESULTS)
_REMEDY = "Choose another --workdir, or delete that folder."


class RunFolder(StoredRun):
    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def holds_work(self) -> bool:
        """A start that failed before its first checkpoint binds the folder to nothing."""
        return (self.path / "run.json").exists() and any((self.path / n).exists() for n in _WORK)

    @property
    def scored_seeds(self) -> int:
        """How many seeds its metrics cover."""
        return len({member["seed"] for member in self.newest_metrics().get("members", ())})

    @property
    def has_deployed(self) -> bool:
        """Whether its model holds a member that was fitted on everyone."""
        return bool(self.newest_metrics().get("deployed"))

    @property
    def deployed(self) -> Path:
        """That member's checkpoints."""
        return self.path / "checkpoints" / "deployed"

    def checkpoints(self, member: int, selecting: bool = False) -> Path:
        """A member's checkpoints; `selecting` for the pass that only chooses a refit's length."""
        return self.path / "checkpoints" / f"{'selection' if selecting else 'member'}_{member}"

    def config(self) -> Config:
        stored = self._stored_config()
        name = saved_settings(self.model, {"name": stored["model.name"]})["name"]
        return make_config(stored | {"model.name": name})

    def test_rows(self) -> list[np.ndarray]:
        """Each fold's."""
        path, digest = self.path / "test_rows.npz", self.identity()["test_digest"]
        try:
            with path.open("rb") as file, np.load(file) as saved:
                folds = [saved[f"arr_{fold}"] for fold in range(len(saved))]
            if rows_digest(folds) != digest:
                raise ValueError("These are other rows.")
        except Exception as error:  # NumPy, zipfile and zlib raise many kinds.
            raise DamageError(f"{path} is damaged. The run's train command mends it.") from error
        return folds

    def check_config(self, config: Config) -> None:
        """Refuses a folder that holds another config, or files that a run would replace.

        More seeds than it has finished are the same run, grown.
        """
        if not (self.path / "run.json").exists():
            if taken := [name for name in ("config.json", *_WORK) if (self.path / name).exists()]:
                raise UserError(f"{self.path} is no run, but holds {listing(taken)}. {_REMEDY}")
        elif self.holds_work:
            theirs, ours = what_is_learned(self._stored_config()), what_is_learned(config.flat())
            if (held := self.scored_seeds) > config.train.seeds:
                theirs["train.seeds"], ours["train.seeds"] = held, config.train.seeds
            changes = [
                f"{key} is {theirs[key]!r} there and {value!r} here"
                for key, value in ours.items()
                if theirs.get(key, value) != value and key not in config.open_keys
            ]
            if changes:
                raise self._refusal(f"of another config: {listing(changes, 3)}")

    def check(self, config: Config, material: Material, source: bytes) -> None:
        """Also refuses other data, another split of it, or another `source` of a user's model."""
        self.check_config(config)
        if not self.holds_work:
            return
        theirs, ours = self.identity(), run_identity(config, material, source)
        if theirs["model_digest"] != ours["model_digest"]:
            raise self._refusal(f"of {config.model['name']} as it was before an edit")
        if (data := theirs["data"])["digest"] != ours["data"]["digest"]:
            raise self._refusal(f"on other data: {data['path'] or data['name']}, as it was then")
        if theirs["split_digest"] != ours["split_digest"]:
            raise self._refusal("on another split, drawn when the recordings had other names")

    def begin(self, config: Config, material: Material, source: bytes) -> None:
        """Marks the folder with what it is a run of, and tidies up after a kill. Lock it first."""
        self.check(config, material, source)
        remove_drafts(self.path)
        self._take_in_results()
        write_json(self.path / "run.json", run_identity(config, material, source))
        with atomic(self.path / "test_rows.npz") as draft:
            np.savez_compressed(draft, *(split.test for split in material.splits))
        write_json(self.path / "config.json", asdict(config))

    @contextmanager
    def new_results(self) -> Iterator[Path]:
        """Yields a folder to write them to. Earlier ones stay until all of the new are whole."""
        with atomic(self.arriving) as draft:
            yield draft
        self._take_in_results()

    def _take_in_results(self) -> None:
        if self.arriving.exists():
            for name in _RESULTS:
                if (self.arriving / name).exists():
                    put_in_place(self.arriving / name, self.path / name)
            shutil.rmtree(self.arriving)

    def _stored_config(self) -> dict[str, Any]:
        """By dotted key. A key that a later release added has its default."""
        stored = self.settings()
        digest = config_digest(stored)
        if self.identity().get("config_digest", digest) != digest:  # The first runs have none.
            raise DamageError(f"{self.path / 'config.json'} has changed since the run. {RESTORE}")
        return Config().flat() | stored

    def _refusal(self, other: str) -> UserError:
        return UserError(f"{self.path} holds a run {other}. {_REMEDY}")
