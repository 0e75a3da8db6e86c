"""What `sweep` prints at the end."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxhar.core.errors import listing, printable_lines
from jaxhar.report.tables import Table, plain_text


def sweep_summary(result: Mapping[str, Any], workdir: Path) -> str:
    """Only the winner's test score is shown, so that nobody picks a cell by it."""
    rows = [
        [
            settings_text(entry["settings"]),
            "-" if entry["validation_accuracy"] is None else f"{entry['validation_accuracy']:.2%}",
            f"{entry['members']}"
            + (f" ({entry['diverged']} diverged)" if entry["diverged"] else ""),
            listing(entry["cells"], 2),
        ]
        for entry in result["ranking"]
    ]
    table = Table("", ["settings", "validation", "members", "cell"], rows)
    lines = [
        f"sweep on {listing(result['datasets'])}; {result['trained']} cells were left to train",
        *plain_text(table).split("\n"),
        *_verdict(result["ranking"], result["winner"]),
        *(f"failed: {settings_text(f['settings'])}: {f['error']}" for f in result["failed"]),
        *(f"note: {note}" for note in result["notes"]),
        f"table: {workdir / 'sweep.csv'}",
    ]
    return printable_lines(lines)


def settings_text(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _verdict(ranking: list[Mapping[str, Any]], winner: Mapping[str, Any] | None) -> Iterator[str]:
    if any(entry["validation_accuracy"] is None for entry in ranking):
        yield "Cells without validation are not ranked."
    elif ranking and not winner:
        yield "The cells meet different test sets, so none is called the best."
    if winner:
        yield f"best on validation: {settings_text(winner['settings'])}"
        chooser = "each fold's own best" if winner["folds"] > 1 else "the best"
        yield f"test accuracy of {chooser}: {winner['test_accuracy']:.2%}"
