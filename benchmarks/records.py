"""Keeps each finished measurement in a file of its own, so that a benchmark resumes."""

import hashlib
import json
import math
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.contenders import Result
from jaxhar.core.files import write_json
from jaxhar.engine.runtime import device_name
from jaxhar.report.progress import say


@dataclass
class Records:
    """A measurement is known by its subject, who was measured, and the settings and device."""

    folder: Path
    fresh: dict[Path, Result] = field(default_factory=dict)  # This command's, failures too.

    def path(self, subject: str, settings: object, who: str) -> Path:
        digest = hashlib.sha256(f"{settings} {device_name()}".encode()).hexdigest()[:8]
        words = re.findall(r"\w+", who.lower())
        return self.folder / f"{subject}-{digest}" / f"{'_'.join(words)}.json"

    def is_due(self, path: Path, again: bool) -> bool:
        return path not in self.fresh and (again or not path.exists())

    def get(self, path: Path) -> Result:
        return self.fresh[path] if path in self.fresh else json.loads(path.read_bytes())

    def put(self, path: Path, result: Result) -> None:
        """A failure is not kept, so the next command tries again."""
        if math.isnan(result.get("steady", 0)):
            result = {"error": "A steady epoch needs train.epochs of 2 or more."}
        self.fresh[path] = result
        if "error" in result:
            say(f"{path.parent.name}, {path.stem} failed:\n{result['error']}")
            path.unlink(missing_ok=True)
        else:
            write_json(path, result)

    def measured(self, path: Path, again: bool, measure: Callable[[], Result]) -> Result:
        if self.is_due(path, again):
            say(f"measuring {path.parent.name}, {path.stem}")
            self.put(path, attempt(measure))
        return self.get(path)


def attempt(measure: Callable[[], Result]) -> Result:
    """One failure stops nothing else."""
    try:
        return measure()
    except Exception:
        return {"error": traceback.format_exc()}
