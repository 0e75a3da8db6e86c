"""Brings a user's files and arrays to the streams, channels, units and rates of a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.archive import open_source, visible_files
from jaxhar.data.arrays import frame_columns
from jaxhar.data.compatibility import (
    Conversion,
    column_names,
    convert_dataset,
    plan_conversion,
    stated_units,
    units_of,
)
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.recording import POSE, Dataset, Recording, Stream
from jaxhar.data.sources import CLIP_SOURCE, DEFAULT_SOURCE, is_generic, read_uncached
from jaxhar.data.table.label_files import read_label_file
from jaxhar.data.table.labels import with_labels
from jaxhar.data.table.model_reader import read_expected
from jaxhar.data.table.names import match_names, split_unit
from jaxhar.data.table.saved_options import Expected, fitting_pattern
from jaxhar.data.units import assign_units
from jaxhar.data.video.source import SUFFIXES
from jaxhar.data.windows import InputSpec, Windows, whole_recordings
from jaxhar.inference.metadata import ModelMetadata
from jaxhar.inference.windows import WindowSpec, index_from_spans, sliding_spans, window_blocks
from jaxhar.models.task import Task

_DEFAULT_OPTIONS = asdict(ReadOptions())
_ALWAYS_REUSED = ("date_order", "gap", "ignore")  # Saved options that suit any new file.
_MAX_MISSING = 0.95  # Samples that a sensor has missed are a gap in the timeline, not an error.
_BLOCK_WINDOWS = 1024

Inputs = Mapping[str, InputSpec]
Settings = Mapping[str, Any]  # Values of the `data.` config keys, named without that prefix.


def read_for_model(
    path: Path, task: Task, metadata: ModelMetadata, settings: Settings, labels: Path | None = None
) -> Dataset:
    """Reads new files as the model's training files were read, as far as that fits them.

    Args:
        path: A file, folder or zip.
        task: The model's inputs and classes.
        metadata: How the training files were read.
        settings: The user's read options, which take precedence over the saved ones.
        labels: A separate file of labels, if there is one.

    Returns:
        The recordings, in the model's streams, channels, units and rates.
    """
    for given in filter(None, (path, labels)):
        if not given.exists():
            raise UserError(f"{given}: no such file or folder. Check the path.")
    settings = _parse_settings(settings)
    with open_source(path) as root:
        source, recordings = _read_files(root, task, metadata, settings, labels)
    dataset = convert_dataset(Dataset(path.name, tuple(recordings), str(path)), task.inputs)
    if not labels or source == DEFAULT_SOURCE:
        return dataset
    label_file = read_label_file(labels, labels.name, ReadOptions())
    return replace(dataset, recordings=tuple(with_labels(dataset.recordings, label_file)))


def is_table(x: Any) -> bool:
    """Whether `x` has named columns, as opposed to being an array or a dict by stream."""
    if isinstance(x, Mapping):
        return bool(x) and all(np.ndim(column) == 1 for column in x.values())
    return bool(frame_columns(x) or getattr(x, "column_names", None))


def read_frame(
    frame: Any, task: Task, metadata: ModelMetadata, settings: Settings, labels: Path | None = None
) -> Dataset:
    """Like `read_for_model`, for a data frame. Its times and labels are read as a file's are."""
    if not (isinstance(frame, Mapping) or hasattr(frame, "__arrow_c_stream__")):
        frame = {name: frame[name] for name in frame.columns}
    # The keywords that describe an array apply too. `channels` may rename all the columns.
    settings = {key: value for key, value in settings.items() if value is not None}
    channels = _as_strings(settings.pop("channels", None))
    if not {*channels} <= {*(frame if isinstance(frame, Mapping) else frame_columns(frame))}:
        settings["columns"] = channels
    given = {key: value for key, value in _parse_settings(settings).items() if key != "source"}
    found = read_expected(frame, *_table_options(task, metadata, given), labels)
    return convert_dataset(Dataset("x", tuple(found)), task.inputs)


def frame_rates(
    streams: Mapping[str, Any], task: Task, metadata: ModelMetadata, allow_gaps: bool
) -> dict[str, float | None]:
    """By stream, the rate that the times in a data frame, or in the first of a list, show."""
    rates = {}
    for name, x in streams.items():
        frame, spec = x[0] if isinstance(x, list | tuple) and x else x, task.inputs[name]
        columns, index = frame_columns(frame), getattr(frame, "index", None)
        time_index = getattr(getattr(index, "dtype", None), "kind", "") in ("m", "M")
        if columns and (len(columns) > len(spec.channels) or time_index):
            roles = {f"{role}_column": "none" for role in ("label", "subject", "recording")}
            first, *rest = read_frame(
                frame, replace(task, inputs={name: spec}), metadata, roles
            ).recordings
            if rest and not allow_gaps:
                raise UserError(
                    f"x[{name!r}] has gaps in its times. Give all the streams' columns in one data "
                    "frame, or cut the recording at its gaps."
                )
            rates[name] = first.first.recorded_rate
    return rates


def _parse_settings(settings: Settings) -> dict[str, Any]:
    """Checks the keys, and converts each value to the type of its default."""
    defaults = _DEFAULT_OPTIONS | {"source": ""}
    if unknown := sorted(set(settings) - set(defaults)):
        raise UserError(
            f"predict cannot set {listing(unknown)}. It takes only the keys data.KEY that say how "
            f"to read files: {listing(sorted(defaults), most=None)}."
        )
    parsed = {}
    for key, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else value
        try:
            parsed[key] = type(defaults[key])(text)
        except ValueError:
            raise UserError(f"data.{key} is {value!r}, but must be a number.") from None
    return parsed


def _read_files(
    root: Path, task: Task, metadata: ModelMetadata, settings: Settings, labels: Path | None
) -> tuple[str, list[Recording]]:
    """Returns the data source that fits the files, and their recordings."""
    given = {key: value for key, value in settings.items() if key != "source"}
    saved = _saved_options(metadata, given)

    def read_with(source: str) -> tuple[str, list[Recording]]:
        reused = replace(saved, files="", pattern="", channels="", ignore="")
        options = replace(reused if source == metadata.source else ReadOptions(), **given)
        return source, list(read_uncached(source, root, options))

    with suppress(UserError):  # The layout of the training data set is tried first.
        if "source" not in settings and not is_generic(metadata.source):
            return read_with(metadata.source)
    source = settings.get("source") or (CLIP_SOURCE if _is_video(root, task) else DEFAULT_SOURCE)
    if source == DEFAULT_SOURCE:
        return source, read_expected(root, *_table_options(task, metadata, given), labels)
    if source == CLIP_SOURCE and "pattern" not in given:
        clips = {str(file.relative_to(root)): file for file in _video_files(root) if file != root}
        given["pattern"] = fitting_pattern(clips or {root.name: root}, saved.pattern, task.classes)
    return read_with(source)


def _saved_options(metadata: ModelMetadata, given: Settings) -> ReadOptions:
    """How the training files were read, without the options that the user now sets."""
    return ReadOptions(**{k: v for k, v in metadata.read_options.items() if k not in given})


def _video_files(root: Path) -> list[Path]:
    return [file for file in visible_files(root) if file.suffix.lower() in SUFFIXES]


def _is_video(root: Path, task: Task) -> bool:
    takes_frames = any(spec.frame_size for spec in task.inputs.values())
    return takes_frames or (POSE in task.inputs and bool(_video_files(root)))


def _table_options(
    task: Task, metadata: ModelMetadata, given: Settings
) -> tuple[ReadOptions, Expected]:
    """The options for the table reader, and what it should expect to find."""
    columns, saved = column_names(task.inputs), _saved_options(metadata, given)
    names = [name for stream_columns in columns.values() for name in stream_columns]
    units = [unit for stream in columns for unit in units_of(task.inputs[stream])]
    units = assign_units(items(saved.units), units)
    units = stated_units(items(given.get("units", "")), units, "data.units")
    rates = [spec.rate or 0.0 for spec in task.inputs.values()]
    options = {key: getattr(saved, key) for key in _ALWAYS_REUSED}
    options |= {"max_missing": max(_MAX_MISSING, saved.max_missing), **given}
    options["resample"] = max(rates) or options.get("resample", 0.0)
    channel_units = dict(zip(names, units, strict=True))
    first_release = "format" not in metadata.read_options  # It did not have that option.
    expected = Expected(channel_units, task.classes, saved, saved.rate or rates[0], first_release)
    return ReadOptions(**options), expected


@dataclass(frozen=True)
class ArrayReader:
    """Checks and converts arrays of one stream, in the format that the user has described."""

    name: str  # What messages call the array, such as `x` or `x['wrist']`.
    spec: InputSpec
    channels: tuple[str, ...]  # Of the user's arrays.
    units: tuple[str, ...]  # Likewise.
    rate: float | None  # After conversion.
    convert: Conversion

    @property
    def recorded_rate(self) -> float | None:
        return self.convert.rates[0] if self.convert.rates else self.rate

    def to_floats(self, values: Any, name: str) -> np.ndarray:
        """Converts to float32. A data frame's columns are taken by name, and others are ignored."""
        headers = [split_unit(header) for header in frame_columns(values)]
        matches = match_names(self.channels, [channel for channel, _ in headers])
        if any(self.channels[column] not in matches for column in self.convert.columns):
            return _as_float32(values, name)
        table = np.zeros((len(values), len(self.channels)), np.float32)
        for column in self.convert.columns:
            position, unit = matches[self.channels[column]], self.units[column]
            if unit and headers[position][1] not in ("", unit):
                raise UserError(
                    f"{name} has the column {values.columns[position]}, but is taken to be in "
                    f"{unit}. Give all samples in one unit, and name that unit in `units`."
                )
            table[:, column] = _as_float32(values[values.columns[position]], name)
        return table

    def validate(self, values: Any, subscript: str = "") -> np.ndarray:
        """Returns finite float32 `[time, channels]`. Messages name the array with `subscript`."""
        name, count = f"{self.name}{subscript}", len(self.channels)
        values = self.to_floats(values, name)
        if values.ndim != 2 or values.shape[1] != count:
            transposed = values.ndim == 2 and values.shape[0] == count
            remedy = (
                "It looks transposed, so swap its last two axes."
                if transposed
                else "Give one column for each, or name your columns with `channels`."
            )
            raise UserError(
                f"{name} has the shape {values.shape}, but must be [time, {count}], for the "
                f"channels {listing(self.channels)}. {remedy}"
            )
        if not (finite := np.isfinite(values[:, self.convert.columns])).all():
            sample, column = np.argwhere(~finite)[0]
            raise UserError(
                f"{name} holds NaN or infinity at sample {sample} of {self.spec.channels[column]}. "
                "Fill in the value, or cut the recording there."
            )
        return values

    def to_stream(self, values: Any, subscript: str = "") -> Stream:
        if not len(values := self.validate(values, subscript)):
            raise UserError(f"{self.name}{subscript} holds no samples. Give at least one.")
        channels, units = self.spec.channels, self.spec.units
        return Stream(self.convert(values), channels, self.rate, units, self.recorded_rate)


def array_readers(inputs: Inputs, channels: Any, units: Any, rate: Any) -> dict[str, ArrayReader]:
    """A reader for each stream but video. `channels`, `units` and `rate` may be dicts by stream."""
    readers = {}
    for stream, spec in inputs.items():
        if not spec.frame_size:
            name = f"x[{stream!r}]" if len(inputs) > 1 else "x"
            given = (
                v.get(stream) if isinstance(v, Mapping) else v for v in (channels, units, rate)
            )
            readers[stream] = _array_reader(name, spec, *given)
    return readers


def _array_reader(name: str, spec: InputSpec, channels: Any, units: Any, rate: Any) -> ArrayReader:
    if rate is not None and (isinstance(rate, str) or not 0 < rate < np.inf):
        raise UserError(f"rate is {rate!r}. Give a number of Hz above 0.")
    headers = [split_unit(header) for header in _as_strings(channels)]
    headers = headers or [(channel, "") for channel in spec.channels]
    names = tuple(channel for channel, _ in headers)
    model_units = [""] * len(names)
    for channel, column in match_names(spec.channels, names).items():
        model_units[column] = units_of(spec)[spec.channels.index(channel)]
    defaults = stated_units(_as_strings(units), model_units, "units")
    found = [unit or default for (_, unit), default in zip(headers, defaults, strict=True)]
    convert = plan_conversion(names, found, rate, spec, name)
    return ArrayReader(name, spec, names, tuple(found), spec.rate or rate, convert)


def _as_strings(given: Any) -> list[str]:
    """Accepts None, comma-separated text or a sequence."""
    if given is None:
        return []
    return items(given) if isinstance(given, str) else list(map(str, given))


def _as_float32(values: Any, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float32)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{name} is not an array of numbers ({error}). To predict on a file, use `timeline`."
        ) from None


def by_stream(x: Any, inputs: Inputs) -> dict[str, Any]:
    """The user's input as a dict with an entry for each of the model's streams."""
    if not isinstance(x, Mapping):
        x = dict.fromkeys(inputs, x) if len(inputs) == 1 else {}
    if missing := [name for name in inputs if name not in x]:
        raise UserError(
            f"x lacks {listing(missing)}. Give a dict with an entry for each of the model's "
            f"streams: {listing(inputs)}."
        )
    return {name: x[name] for name in inputs}


def frame_channels(x: Any) -> Any:
    """The column names of a data frame, or of a list or dict of them; None for arrays."""
    if isinstance(x, Mapping):
        return {name: frame_channels(values) for name, values in x.items()}
    return frame_columns(x[0] if isinstance(x, list | tuple) and x else x) or None


def array_recording(
    streams: Mapping[str, Any], readers: Mapping[str, ArrayReader], subscript: str = ""
) -> Recording:
    """One recording, from the user's `[time, channels]` array for each stream."""
    converted = {name: r.to_stream(streams[name], subscript) for name, r in readers.items()}
    return Recording("x", converted)


def example_blocks(
    streams: Mapping[str, Any],
    inputs: Inputs,
    readers: Mapping[str, ArrayReader],
    window_spec: WindowSpec,
) -> Iterator[Windows]:
    """The model's examples, a block at a time.

    `streams` holds the user's windows or clips, or one recording to slide windows along.
    """
    if len(readers) == len(inputs) and _is_one_recording(next(iter(streams.values()))):
        return _sliding_blocks(array_recording(streams, readers), inputs, window_spec)
    videos = {n: _validate_frames(streams[n], n, s) for n, s in inputs.items() if s.frame_size}
    counts = {name: len(examples) for name, examples in streams.items()}
    if len(set(counts.values())) > 1:
        found = listing(f"{count} of {name}" for name, count in counts.items())
        raise UserError(f"x has {found}. Give every stream the same number of examples.")
    rows = range(max(counts.values()))
    blocks = (rows[first : first + _BLOCK_WINDOWS] for first in rows[::_BLOCK_WINDOWS])
    return (_stack_examples(streams, videos, readers, window_spec, block) for block in blocks)


def _is_one_recording(values: Any) -> bool:
    """Whether the first entry is a sample, as opposed to a window or a clip."""
    if hasattr(values, "ndim"):
        return values.ndim < 3 and getattr(values, "dtype", None) != np.dtype(object)
    return not (isinstance(values, Sequence) and len(values) and np.ndim(values[0]) > 1)


def _sliding_blocks(
    recording: Recording, inputs: Inputs, window_spec: WindowSpec
) -> Iterator[Windows]:
    samples, window = len(recording.first.values), window_spec.window_for(recording.first)
    if samples < window:
        raise UserError(
            f"x has {samples} samples at the model's rate, but a window has {window}. Give a "
            "longer recording, as [time, channels]."
        )
    index = index_from_spans([sliding_spans(samples, window, window_spec.stride)])
    return window_blocks(Dataset("x", (recording,)), index, inputs, _BLOCK_WINDOWS)


def _stack_examples(
    streams: Mapping[str, Any],
    videos: Mapping[str, np.ndarray],
    readers: Mapping[str, ArrayReader],
    window_spec: WindowSpec,
    rows: range,
) -> Windows:
    frames = {name: video[rows.start : rows.stop] for name, video in videos.items()}
    if not readers:
        return Windows(frames, {})
    recordings = tuple(
        array_recording({name: streams[name][row] for name in readers}, readers, f"[{row}]")
        for row in rows
    )
    for row, recording in zip(rows, recordings, strict=True):
        samples, window = len(recording.first.values), window_spec.window
        if not window_spec.longest_clip and samples != window:
            raise UserError(
                f"x[{row}] has {samples} samples at the model's rate, but its windows have "
                f"{window}. Give [windows, {window}, channels], or one recording as "
                "[time, channels]."
            )
    specs = {name: reader.spec for name, reader in readers.items()}
    signals = whole_recordings(Dataset("x", recordings), specs)
    return Windows({**signals.streams, **frames}, signals.lengths)


def _validate_frames(frames: Any, name: str, spec: InputSpec) -> np.ndarray:
    frames, shape = np.asarray(frames), (spec.length, spec.frame_size, spec.frame_size, 3)
    if frames.shape[1:] != shape or frames.dtype != np.uint8:
        raise UserError(
            f"x[{name!r}] is {frames.dtype} of the shape {frames.shape}, but must be uint8 "
            f"[clips, {listing(shape)}]. For video files, use timeline(path)."
        )
    return frames
