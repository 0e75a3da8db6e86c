"""What `predict` prints at the end."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxhar.core.errors import listing, printable_lines, shortened

_MOST_LABELS, _LONGEST_LABEL = 20, 56


def timeline_summary(outcome: Mapping[str, Any], written: Sequence[Path]) -> str:
    times, unit = outcome["time"], outcome["unit"]
    total, shown = sum(times.values()), list(times)[:_MOST_LABELS]
    lines = [f"{listing(outcome['recordings'], 3)}: {length(total, unit)}"]
    names = [shortened(label, _LONGEST_LABEL) for label in shown]
    for label, name in zip(shown, names, strict=True):
        amount = f"{times[label] / total:>6.1%}  {length(times[label], unit)}"
        lines.append(f"  {name:<{max(map(len, names))}}  {amount}")
        if label == outcome["unknown_label"]:
            reasons = (f"{why} {length(own, unit)}" for why, own in outcome["unanswered"].items())
            lines[-1] += f" ({listing(reasons)})"
    lines += [f"  and {len(times) - len(shown)} more labels"] * (len(times) > len(shown))
    lines += [*score_lines(outcome), *(f"note: {note}" for note in outcome["notes"])]
    return printable_lines([*lines, f"wrote {listing(written)}"])


def score_lines(outcome: Mapping[str, Any]) -> Iterator[str]:
    if scores := outcome["scores"]:
        yield (
            f"per sample: accuracy {scores['accuracy']:.2%}, macro F1 {scores['macro_f1']:.2%}, "
            f"{scores['unknown']:.2%} without an answer"
        )
        each = (f"{f1:.2%} at {iou}" for iou, f1 in scores["segment_f1"].items())
        yield f"per segment: F1 by least IoU {listing(each)} ({scores['segments']:,} true segments)"


def length(time: float, unit: str) -> str:
    if unit == "samples":
        return f"{time:,.0f} samples"
    name, size = time_unit(time)
    return f"{time / size:,.1f} {name}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit that suits this span, and its seconds."""
    return ("s", 1) if seconds < 600 else ("min", 60) if seconds < 3 * 3600 else ("h", 3600)
