"""What `search` prints before the winner's run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxhar.core.errors import listing, printable_lines


def search_summary(record: Mapping[str, Any], folder: Path) -> str:
    best, people = record["best"], listing(record["validation_subjects"])
    failed = f", {record['failed']} failed" if record["failed"] else ""
    lines = [
        f"{record['optimizer']}: {record['evaluations']} evaluations of {record['distinct']} "
        f"distinct candidates{failed}",
        *(f"  {key} = {value}" for key, value in best["genes"].items()),
        f"  cost {best['cost']:.4f}, validation accuracy {best['accuracy']:.2%}"
        + (f" on {people}" if people else ""),
        f"trials: {folder / 'trials.csv'}, {folder / 'convergence.png'}",
    ]
    return printable_lines(lines)
