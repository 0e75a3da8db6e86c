"""Chooses what a table's figures show."""

import re
from collections import defaultdict
from collections.abc import Iterator

from matplotlib.figure import Figure

from jaxhar.experiments.papers.planning import Entry
from jaxhar.experiments.papers.readings import Reader
from jaxhar.experiments.papers.sheets import Reading, Sheet, by_source, metric_name
from jaxhar.report.examples import spectrogram_figure
from jaxhar.report.figures import Point, confusion_figure, learning_curves, roc_figure, score_lines


def pictures(sheet: Sheet, reader: Reader) -> Iterator[tuple[str, str, Figure]]:
    """Each figure with the start of its file name, and what it shows."""
    done = [reading for reading in sheet.readings if reading.values]
    if done and sheet.declared.plot:
        yield from _plots(sheet)
    portrayed = [r for r in done if r.entry.figure.model in sheet.declared.portraits]
    for reading in {(r.entry.cell, r.entry.figure.model): r for r in portrayed}.values():
        for kind in (kind for kind in sheet.declared.shown if kind in _PORTRAITS):
            yield _portrait(kind, reading.entry, reader)
    run = portrayed[0].entry.cell.run if portrayed else None
    if run and "spectrograms" in sheet.declared.shown:
        examples, task = run.material.examples, run.material.task
        figure = spectrogram_figure(examples.dataset, examples.index, task, run.config.model)
        yield "spectrograms", "The input image of one window of each class", figure


def _plots(sheet: Sheet) -> Iterator[tuple[str, str, Figure]]:
    """A panel a source; or, with several metrics, a figure a source and a panel a metric."""
    if sheet.declared.columns == "setting":
        yield sheet.stem, sheet.declared.title, _lines(sheet)
        return
    for line, readings in by_source(sheet.readings).items():
        panels: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
        for own in (reading for reading in readings if reading.values):
            figure = own.entry.figure
            panels[metric_name(figure.metric)][figure.model].append(_point(own))
        if panels:
            name, title = f"{sheet.stem}_{own.entry.protocol}", f"{sheet.declared.title}: {line}"
            yield name, title, score_lines(panels, _across(own), "%", sharey=False)


def _point(reading: Reading) -> Point:
    x = reading.entry.step or int(reading.entry.figure.setting.partition("=")[2])
    return Point(x, reading.mean or 0.0, reading.deviation or 0.0)


def _across(reading: Reading) -> str:
    return reading.entry.figure.setting.partition("=")[0].replace("_", " ")


def _lines(sheet: Sheet) -> Figure:
    panels: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for line, figures in sheet.published().items():
        for figure in figures:
            point = int(figure.setting.partition("=")[2]), float(figure.value), 0.0
            panels[line][figure.model].append(point)
    for line, readings in by_source(sheet.readings).items():
        for own in (reading for reading in readings if reading.values):
            panels[line][own.entry.figure.model].append(_point(own))
    return score_lines(panels, _across(own), f"{metric_name(own.entry.figure.metric)}, %")


def _portrait(kind: str, entry: Entry, reader: Reader) -> tuple[str, str, Figure]:
    figure, protocol = entry.figure, reader.metrics(entry.cell)["protocol"]
    name = re.sub(r"\W+", "_", f"{kind} {figure.model} {figure.setting} {entry.protocol}").lower()
    title = ", ".join(filter(None, [figure.model, figure.setting, f"protocol {protocol}"]))
    shown, drawn = _PORTRAITS[kind](entry, reader)
    return name, f"{title}: {shown}", drawn


def _confusion(entry: Entry, reader: Reader) -> tuple[str, Figure]:
    first = reader.seed_scores(entry)[0]
    figure = confusion_figure(first["confusion"], first["classes"])
    return f"test windows, seed {first['seed']}", figure


def _curves(entry: Entry, reader: Reader) -> tuple[str, Figure]:
    members = reader.wanted(entry.cell, reader.metrics(entry.cell)["members"])
    return "a line a seed", learning_curves([[*m["stages"].values()][-1] for m in members])


def _roc(entry: Entry, reader: Reader) -> tuple[str, Figure]:
    first = reader.seed_scores(entry)[0]
    return f"each class against the rest, seed {first['seed']}", roc_figure(first["roc"])


_PORTRAITS = {"confusion": _confusion, "curves": _curves, "roc": _roc}
