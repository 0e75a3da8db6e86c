"""Reads new files for a saved model: as its training files were read, where that still fits."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jaxhar.core.errors import UserError, listing
from jaxhar.data.adapting import adapted, column_names, stated_units, units_of
from jaxhar.data.archive import open_source, visible_files
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.recording import POSE, Dataset, Recording
from jaxhar.data.sources import read_afresh
from jaxhar.data.table.labels import read_label_file, with_labels
from jaxhar.data.table.reader import read_expected
from jaxhar.data.table.saved_options import Expected, fitting_pattern
from jaxhar.data.units import assigned
from jaxhar.data.video.source import SUFFIXES
from jaxhar.inference.usage import Usage
from jaxhar.models.task import Task

_DEFAULTS = asdict(ReadOptions())
_ALWAYS_FITTING = ("date_order", "gap", "ignore")
_MOST_MISSING = 0.95  # What a sensor has missed is a gap in the timeline, not a fault.

Settings = Mapping[str, Any]  # By `data.` key, without that prefix.


def read_for_model(
    path: Path, task: Task, usage: Usage, settings: Settings, labels: Path | None = None
) -> Dataset:
    """The recordings at `path` in the model's streams, channels, units and rates."""
    for named in filter(None, (path, labels)):
        if not named.exists():
            raise UserError(f"{named}: no such file or folder. Check the path.")
    given = _typed(settings)
    with open_source(path) as root:
        source, recordings = _read(root, task, usage, given, labels)
    dataset = adapted(Dataset(path.name, tuple(recordings), str(path)), task.inputs)
    if not labels or source == "table":
        return dataset
    file = read_label_file(labels, labels.name, ReadOptions())
    return replace(dataset, recordings=tuple(with_labels(dataset.recordings, file)))


def _typed(settings: Settings) -> dict[str, Any]:
    defaults = _DEFAULTS | {"source": ""}
    if others := sorted(set(settings) - set(defaults)):
        raise UserError(
            f"predict cannot set {listing(others)}. It takes only the keys data.KEY that say how "
            f"to read files: {listing(sorted(defaults), most=40)}."
        )
    typed = {}
    for key, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        try:
            typed[key] = type(defaults[key])(text)
        except ValueError:
            raise UserError(f"data.{key} is {value!r}, but must be a number.") from None
    return typed


def _read(
    root: Path, task: Task, usage: Usage, given: Settings, labels: Path | None
) -> tuple[str, list[Recording]]:
    """The source that fits, and what it reads. A data set's own layout goes first."""
    own = {key: value for key, value in given.items() if key != "source"}
    habits = ReadOptions(**{**usage.reading, **{key: _DEFAULTS[key] for key in own}})

    def by_plugin(source: str) -> tuple[str, list[Recording]]:
        kept = replace(habits, files="", pattern="", channels="", ignore="")
        options = replace(kept if source == usage.source else ReadOptions(), **own)
        return source, list(read_afresh(source, root, options))

    if "source" not in given and usage.source not in ("table", "video"):
        with suppress(UserError):
            return by_plugin(usage.source)
    source = given.get("source") or ("video" if _is_video(root, task) else "table")
    if source == "table":
        options, expected = _for_tables(task, own, habits)
        return source, read_expected(root, options, expected, labels)
    if source == "video" and "pattern" not in own:
        clips = {str(file.relative_to(root)): file for file in _clips(root) if file != root}
        own["pattern"] = fitting_pattern(clips or {root.name: root}, habits.pattern, task.classes)
    return by_plugin(source)


def _clips(root: Path) -> list[Path]:
    return [file for file in visible_files(root) if file.suffix.lower() in SUFFIXES]


def _is_video(root: Path, task: Task) -> bool:
    frames = any(spec.frame_size for spec in task.inputs.values())
    return frames or (POSE in task.inputs and bool(_clips(root)))


def _for_tables(task: Task, given: Settings, habits: ReadOptions) -> tuple[ReadOptions, Expected]:
    columns = column_names(task.inputs)
    names = [name for own in columns.values() for name in own]
    units = [unit for name in columns for unit in units_of(task.inputs[name])]
    units = assigned(items(habits.units), units)
    units = stated_units(items(given.get("units", "")), units, "data.units")
    rates = [spec.rate or 0.0 for spec in task.inputs.values()]
    options = {key: getattr(habits, key) for key in _ALWAYS_FITTING}
    options |= {"max_missing": max(_MOST_MISSING, habits.max_missing), **given}
    options["resample"] = max(rates) or options.get("resample", 0.0)
    expected = Expected(
        dict(zip(names, units, strict=True)), task.classes, habits, habits.rate or rates[0]
    )
    return ReadOptions(**options), expected
