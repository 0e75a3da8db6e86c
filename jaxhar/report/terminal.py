"""What `train` and `evaluate` print at the end."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxhar.core.errors import listing, printable_lines

Metrics = Mapping[str, Any]


def run_summary(metrics: Metrics, folder: Path) -> str:
    people, windows = metrics["subjects"], metrics["windows"]
    lines = [
        f"{metrics['model']} on {metrics['dataset']}, protocol {metrics['protocol']}",
        *(f"  {role:<11}{_who(people[role], windows[role])}" for role in people if windows[role]),
        *(f"  {line}" for line in _members(metrics["members"])),
        f"test {headline(metrics['test'])}",
        *_outputs(metrics),
        *_notes(metrics),
        f"report: {folder / 'report.html'}",
    ]
    return printable_lines(lines)


def evaluation_summary(result: Metrics) -> str:
    who = _who(result["subjects"], result["windows"])
    lines = [
        f"{result['model']} on {result['dataset']}, member {listing(result['members'])}: {who}",
    ]
    for step, scores in result["steps"].items():
        lines += [f"{step:<5} {headline(scores['test'])}", *_outputs(scores)]
    return printable_lines([*lines, *_notes(result)])


def headline(scores: Mapping[str, float]) -> str:
    return f"accuracy {percent(scores, 'accuracy')}, macro F1 {percent(scores, 'macro_f1')}"


def percent(scores: Mapping[str, float], name: str) -> str:
    """A score, with its standard deviation over seeds where there are several."""
    spread = f" ± {100 * scores[f'{name}_std']:.2f}" if f"{name}_std" in scores else ""
    return f"{scores[name]:.2%}{spread}"


def choices(member: Metrics) -> str:
    """What validation chose for a member, or that it diverged."""
    if member["diverged"]:
        return "diverged"
    several = len(member["stages"]) > 1
    chosen = [f"{name} " * several + _choice(stage) for name, stage in member["stages"].items()]
    chosen += _fitted(member["fitted"])
    return ", ".join([*chosen, *(["refitted on all non-test data"] if member["refit"] else [])])


def _choice(stage: Metrics) -> str:
    if "chosen_epoch" in stage:
        return f"epoch {stage['chosen_epoch']} of {len(stage.get('train_loss', ()))}"
    return f"penalty {stage['chosen_penalty']:g}"


def _fitted(fitted: Metrics) -> Iterator[str]:
    for name, entry in fitted.items():
        if "selected" in entry:
            yield f"{name} {len(entry['selected'])} of {len(entry['accuracy_by_count'])} features"
        if "weights" in entry:
            weights = (f"{stream} {weight:.2f}" for stream, weight in entry["weights"].items())
            yield f"weights {' and '.join(weights)}"


def _outputs(scores: Metrics) -> Iterator[str]:
    """Each stream and each fusion rule, where there is more than the one answer."""
    outputs = scores.get("outputs", {})
    for name, own in outputs.items() if len(outputs) > 1 else ():
        yield f"  {name:<{max(map(len, outputs))}}  {headline(own['test'])}"


def _members(members: list[Metrics]) -> Iterator[str]:
    if len(members) == 1:
        yield f"{'chosen':<11}{choices(members[0])}"
        return
    for member in members:
        score = f"accuracy {member['test']['accuracy']:.2%}, " if member["test"] else ""
        place = f"member {member['member']} (seed {member['seed']}, fold {member['fold']})"
        yield f"{place}: {score}{choices(member)}"


def _who(people: list[str], windows: int) -> str:
    return f"{windows:,} windows" + (f" of {listing(people)}" if people else "")


def _notes(result: Metrics) -> Iterator[str]:
    return (f"note: {note}" for note in result["notes"])
