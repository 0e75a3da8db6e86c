"""Measures what is missing of some cases: jaxhar through its commands, then each peer."""

import functools
import tempfile
import timeit
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jax

from benchmarks.cases import Case
from benchmarks.contenders import ALONE, GRAPHS, OURS, PEERS, Result, time_peer
from benchmarks.jobs import on_cpu
from benchmarks.networks import run_accuracy, time_command
from benchmarks.records import Records, attempt
from benchmarks.reservoirs import steady_seconds, write_reservoir_job
from benchmarks.sources import data_settings, is_real
from benchmarks.twins import write_network_job
from jaxhar.experiments.config import Config
from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.dataset import DataCache, PreparedData
from jaxhar.report.progress import say

WORK = "work"  # In place of a contender: a case's `description` and useful `operations`.
Measured = tuple[Case, dict[str, Result]]  # By contender.


@dataclass
class Bench:
    records: Records
    python: str
    scratch: Path
    ours_again: bool
    peers_again: bool
    library: DataCache = field(default_factory=DataCache)

    def measure(self, cases: Sequence[Case]) -> list[Measured]:
        """The cases have equally many members."""
        for case in cases:
            due = any(self._is_due(case, peer) for peer in PEERS)
            work = functools.partial(self._write_job, case)
            self.records.measured(self._path(case, WORK), due, work)
            for who in [OURS, *[ALONE] * (ALONE in case.rivals)]:
                own = case.changed({"train.seeds": "1"}) if who == ALONE else case
                ours = functools.partial(self._time_ours, own)
                self.records.measured(self._path(case, who), self.ours_again, ours)
        for peer in PEERS:
            waiting = [case for case in cases if self._is_due(case, peer)]
            # A failed capture may leave CUDA unusable for the rest of its process.
            for group in [[case] for case in waiting] if peer == GRAPHS else [waiting]:
                self._time_peer(peer, group)
        return [(case, self._results(case)) for case in cases]

    def _results(self, case: Case) -> dict[str, Result]:
        return {who: self.records.get(self._path(case, who)) for who in (WORK, OURS, *case.rivals)}

    def _path(self, case: Case, who: str) -> Path:
        subject = f"{case.command}_{case.name}" + f"_x{case.members}" * (case.members > 1)
        return self.records.path(subject, (case, is_real(case.data)), who)

    def _job(self, case: Case) -> Path:
        return self.scratch / f"{self._path(case, WORK).parent.name}.npz"

    def _is_due(self, case: Case, peer: str) -> bool:
        return peer in case.rivals and self.records.is_due(self._path(case, peer), self.peers_again)

    def _changes(self, case: Case) -> dict[str, str]:
        return {**data_settings(case.data, self.scratch / "data"), **case.changes}

    def _load(self, case: Case) -> tuple[Config, PreparedData]:
        changes = {k: v for k, v in self._changes(case).items() if not k.startswith("search.")}
        config = load_config(case.spec, changes)
        return config, self.library.material(config)

    def _write_job(self, case: Case) -> Result:
        config, material = self._load(case)
        split, is_esn = material.splits[0], config.model["name"] == "esn"
        (x,) = material.examples.windows(split.train[:1]).streams.values()
        shape = " x ".join(map(str, x.shape[1:]))
        facts = [
            case.data if is_real(case.data) else f"SIMULATED data in place of {case.data}",
            f"{len(split.train):,} training, {len(split.validation):,} validation and "
            f"{len(split.test):,} test examples of {shape}",
        ]
        if case.command == "search":
            return {"description": "; ".join(facts)}
        if not is_esn:
            facts.append(f"{config.train.epochs} epochs in batches of {config.train.batch_size}")
        if config.model["name"] == "drtn":
            facts.append("{weights} weights on images of {image_size}".format(**config.model))
        write = write_reservoir_job if is_esn else write_network_job
        operations = write(config, material, self._job(case))
        return {"description": "; ".join(facts), "operations": operations}

    def _time_ours(self, case: Case) -> Result:
        """The first start has no compiled programs. Long commands get no second."""
        starts = ["first", "second"] if case.command == "train" and case.members == 1 else ["first"]
        result: Result = {"compiled": {}}
        with tempfile.TemporaryDirectory() as folder:
            for start in starts:
                run, cache = Path(folder, start), Path(folder, "cache")
                timing = time_command(case.command, case.spec, self._changes(case), run, cache)
                result[start] = timing.seconds / case.members
                result["compiled"][start] = timing.compiled
            result |= {"steady": timing.epoch, "accuracy": run_accuracy(run)}
        config, material = self._load(case)
        if case.command == "search":
            result["steady"] = timing.seconds
        elif config.model["name"] == "esn":
            result["steady"] = steady_seconds(config, material)
        return result

    def _time_peer(self, peer: str, cases: Sequence[Case]) -> None:
        ready = [case for case in cases if self._job(case).exists()]
        for case in (case for case in cases if case not in ready):
            self.records.put(self._path(case, peer), {"error": "Its job could not be written."})
        if not ready:
            return
        say(f"measuring {peer} on {', '.join(case.name for case in ready)}")
        jobs, members = [self._job(case) for case in ready], ready[0].members
        outcome = attempt(lambda: {"results": time_peer(peer, self.python, jobs, members)})
        for case, result in zip(ready, outcome.get("results", [outcome] * len(ready)), strict=True):
            self.records.put(self._path(case, peer), result)


def peak() -> Result:
    """Operations a second in a large float32 product. One CPU device uses all cores for it."""
    size = 2048 if on_cpu() else 8192
    square = jax.random.normal(jax.random.key(0), (size, size))
    times = timeit.repeat(lambda: (square @ square).block_until_ready(), number=1, repeat=8)
    return {"speed": 2 * size**3 / min(times), "size": size}
