"""A data set's summary as text for the terminal."""

import textwrap
from collections.abc import Iterator
from itertools import groupby

from jaxhar.core.errors import listing, printable, shortened
from jaxhar.data.recording import VIDEO
from jaxhar.data.summary import ClassSummary, StreamSummary, Summary

WIDTH = 100
MARGIN = 12
MOST_CLASSES = 60
LONGEST_LABEL = 56


def inventory(summary: Summary) -> str:
    facts = [fact_line(topic, text) for topic, text in _facts(summary) if text]
    return "\n".join([*facts, "", *_class_table(summary["classes"])])


def fact_line(topic: str, text: str) -> str:
    """The text beside its topic, wrapped between words only, so that paths stay whole."""
    text = printable(text)
    lines = textwrap.wrap(text, WIDTH - MARGIN, break_long_words=False, break_on_hyphens=False)
    return topic.ljust(MARGIN - 1) + " " + f"\n{'':{MARGIN}}".join(lines)


def _facts(summary: Summary) -> Iterator[tuple[str, str]]:
    people, dropped = summary["people"], summary["dropped"]
    yield "data set", summary["name"]
    yield "path", summary["path"]
    yield "cite", summary["citation"]
    yield from (("note", note) for note in summary["notes"])
    yield "people", f"{len(people)}: {listing(people, 30)}" if people else "not named in the data"
    yield "recordings", _recordings(summary)
    yield "official", ", ".join(f"{count:,} {part}" for part, count in summary["parts"].items())
    yield "samples", _samples(summary)
    yield "gaps", f"{summary['gaps']:,}" if summary["gaps"] else "none"
    yield from (("dropped", f"{_count(rows, 'row')}: {why}") for why, rows in dropped.items())
    yield "dropped", "" if dropped else "none"
    for stream in summary["streams"]:
        if stream["kind"] == VIDEO and summary["videos"]:
            yield VIDEO, f"{stream['shortest']:,} to {stream['longest']:,} frames a clip"
            continue
        yield stream["kind"], _shape(stream)
        yield "", _channels(stream)
        if stream["constant"]:
            yield "", f"never changing: {listing(stream['constant'])}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _recordings(summary: Summary) -> str:
    text = f"{summary['recordings']:,}"
    if summary["stretches"] > summary["recordings"]:
        text += f", in {summary['stretches']:,} pieces"
    return text + (f", {summary['videos']:,} with video" if summary["videos"] else "")


def _samples(summary: Summary) -> str:
    text = f"{summary['samples']:,}"
    if summary["seconds"]:
        text += f" ({_duration(summary['seconds'])})"
    return text + (f", {summary['unlabelled']:,} with no label" if summary["unlabelled"] else "")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _shape(stream: StreamSummary) -> str:
    rate = f"at {stream['rate']:.5g} Hz" if stream["rate"] else "with no known rate"
    lengths = _count(stream["longest"], "sample")
    if stream["shortest"] < stream["longest"]:
        lengths = f"{stream['shortest']:,} to {lengths}"
    return f"{_count(len(stream['channels']), 'channel')} {rate}, {lengths} a piece"


def _channels(stream: StreamSummary) -> str:
    by_unit = groupby(zip(stream["channels"], stream["units"], strict=True), key=lambda c: c[1])
    return "; ".join(
        listing([name for name, _ in group], 100 if len(stream["channels"]) <= 100 else 12)
        + (f" ({unit})" if unit else "")
        for unit, group in by_unit
    )


def _class_table(classes: list[ClassSummary]) -> Iterator[str]:
    if not classes:
        yield "No labels were found. For training, name their column with data.label_column."
        yield "Where the paths hold them, say how in data.pattern."
        return
    heading = f"{len(classes):,} {'class' if len(classes) == 1 else 'classes'}"
    shown = classes[:MOST_CLASSES]
    labels = [shortened(entry["label"], LONGEST_LABEL) for entry in shown]
    width = max(map(len, (heading, *labels)))
    yield f"{heading:{width}}  people  recordings     samples   duration"
    for label, entry in zip(labels, shown, strict=True):
        yield (
            f"{label:{width}}  {entry['people'] or '-':>6}  {entry['recordings']:10,}  "
            f"{entry['samples']:10,}  {_duration(entry['seconds']):>9}"
        )
    if len(classes) > len(shown):
        yield f"and {len(classes) - len(shown):,} more"
