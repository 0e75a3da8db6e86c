"""Labels in a file of their own: `start,end,label` intervals, or one label for each recording."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.options import SECONDS_PER, ReadOptions
from jaxhar.data.recording import Recording, Run, label_runs
from jaxhar.data.table.cells import Table
from jaxhar.data.table.names import DURATIONS, ENDS, STARTS, bare, identity, selects, usual_role
from jaxhar.data.table.parse import parse_table
from jaxhar.data.table.paths import SourceFile, without_word
from jaxhar.data.table.takes import Block, Sensor, Take
from jaxhar.data.table.time import DAY, epoch_unit, holds_dates, read_seconds, stated_unit

_log = logging.getLogger(__name__)

_LABEL_WORDS = "labels?|annotations?|intervals?"
_DATA_WORDS = "data|signals?|raw|imu|sensors?|samples"
_NAMED_AS_LABELS = re.compile(rf"(?i)(?<![a-z])(?:{_LABEL_WORDS})(?:/|(?![a-z]))[^/]*$")
_SAMPLE_WORDS = ("frame", "sample", "index", "idx")
_MAX_BYTES = 2**24  # A larger file holds samples, whatever its name.


# Reading a file of labels


@dataclass(frozen=True)
class LabelFile:
    """A parsed file of labels."""

    table: Table
    source: SourceFile
    labels: np.ndarray  # [rows]
    bounds: np.ndarray | None  # [rows, 2] starts and ends; None if rows label whole recordings.
    tick: float | None  # Seconds for each unit of `bounds`; None if the file does not say.
    in_samples: bool  # Whether the header says that `bounds` are sample numbers.
    subjects: np.ndarray | None  # [rows]
    rows: dict[tuple[str, str], list[int]]  # By subject and recording, "" where there is none.

    @property
    def has_ids(self) -> bool:
        return ("", "") not in self.rows

    @property
    def has_dates(self) -> bool:
        return self.bounds is not None and epoch_unit(self.bounds * (self.tick or 0)) == "s"

    def rows_for(self, subject: str, names: Sequence[str]) -> list[int]:
        """Returns the rows about this subject and a recording with any of these names."""
        people = dict.fromkeys((identity(subject), ""))
        recordings = dict.fromkeys((*map(identity, names), ""))
        return [row for p in people for r in recordings for row in self.rows.get((p, r), ())]


def find_label_files(files: Sequence[SourceFile], options: ReadOptions) -> list[LabelFile]:
    """Reads the files that are named as labels and hold them. They need not fit `data.pattern`."""
    options = replace(options, columns="")
    named = [f for f in files if _NAMED_AS_LABELS.search(f.name) and not f.is_npz]
    small = [file for file in named if file.path.stat().st_size < _MAX_BYTES and len(files) > 1]
    found = (as_label_file(parse_table(f.path, options), f, expected=True) for f in small)
    return [file for file in found if file]


def read_label_file(path: Path, name: str, options: ReadOptions) -> LabelFile:
    """Reads a file that the user says holds labels. `name` is its path as if in the source."""
    table = parse_table(path, replace(options, columns="", separator=""))
    file = as_label_file(table, SourceFile(path, name, True, {}, "", name), expected=True)
    if not file or not len(table):
        raise UserError(f"{path}: holds no labels. It needs rows of start,end,label or file,label.")
    return file


def as_label_file(table: Table, source: SourceFile, *, expected: bool = False) -> LabelFile | None:
    """Returns the table as labels, or None if it holds samples.

    If labels are `expected`, because of the file's name, less evidence is needed.
    """
    label, subject, recording = (_column_for(table, r) for r in ("label", "subject", "recording"))
    ends = (*ENDS, *DURATIONS) if expected else ENDS
    by_name = {bare(name): name for name in table.names}
    start, end = (next((by_name[n] for n in ns if n in by_name), "") for ns in (STARTS, ends))
    if expected and len(table.names) == 3 and table.unnamed >= set(table.names):
        start, end, label = table.names
    lists_recordings = bool(recording) and (
        all(usual_role(name)[0] for name in table.names)
        or (expected and len(table.raw(recording).unique()) == len(table))
    )
    if not label or not ((start and end) or lists_recordings):
        return None
    bounds, tick = _read_bounds(table, start, end) if start and end else (None, None)
    subjects = table.texts(subject) if subject else None
    blank = [""] * len(table)
    subject_ids = subjects if subjects is not None and not recording else blank
    recording_ids = table.texts(recording) if recording else blank
    rows = defaultdict(list)
    for row, (person, name) in enumerate(zip(subject_ids, recording_ids, strict=True)):
        rows[identity(person), identity(name)].append(row)
    in_samples = bare(start).endswith(_SAMPLE_WORDS)
    labels = table.texts(label)
    return LabelFile(table, source, labels, bounds, tick, in_samples, subjects, dict(rows))


def _column_for(table: Table, role: str) -> str:
    setting = getattr(table.options, f"{role}_column")
    stated = [name for name in table.names if setting and selects(setting, name)]
    usual = [name for name in table.names if usual_role(name)[0] == role]
    return next(iter(stated + sorted(usual, key=usual_role)), "")


def _read_bounds(table: Table, start: str, end: str) -> tuple[np.ndarray, float | None]:
    """Returns `[rows, 2]` starts and ends, and the seconds in their unit if it is known."""
    is_duration = bare(end) in DURATIONS
    if holds_dates(table, start):
        starts, unit = read_seconds(table, start), "s"
        ends = table.numbers(end) if is_duration else read_seconds(table, end)
    else:
        starts, ends = table.numbers(start), table.numbers(end)
        unit = stated_unit(start) or epoch_unit(starts)
    if is_duration and unit and stated_unit(end):
        ends = ends * SECONDS_PER[stated_unit(end)] / SECONDS_PER[unit]
    bounds = np.stack([starts, starts + ends if is_duration else ends], 1)
    if (wrong := ~(bounds[:, 0] <= bounds[:, 1])).any():
        place = table.place(int(wrong.argmax()))
        raise UserError(f"{place}: the interval lacks an end or ends before it starts. Correct it.")
    return bounds, SECONDS_PER.get(unit)


# Finding the samples that a file of labels belongs to


class Target(NamedTuple):
    """A take that may get labels, with the file and the block of its first sensor."""

    take: Take
    source: SourceFile
    block: Block


def apply_label_files(targets: Sequence[Target], files: Sequence[LabelFile]) -> list[Take]:
    """Gives each take the labels of the first file that has rows for it."""
    files = [file for file in files if len(file.table)]
    if not files:
        return [target.take for target in targets]
    matches = list(_match_files(targets, files))
    users = Counter((file.source.name, rows[0]) for file, rows in filter(None, matches))
    takes, used = [], set()
    for (take, _, block), match in zip(targets, matches, strict=True):
        if match:
            file, rows = match
            shared = users[file.source.name, rows[0]] > 1 and not file.has_ids
            if labelled := _label_take(take, file, rows, block.tick, shared=shared):
                take = labelled
                used.add(file.source.name)
        takes.append(take)
    if not any(take.subject for take in takes):
        _report_unused_columns(files)
    unused = [file for file in files if file.source.name not in used]
    _report_unmatched(takes, unused, any_used=bool(used))
    return takes


def with_labels(recordings: Sequence[Recording], file: LabelFile) -> list[Recording]:
    """Labels recordings that did not come from tables. Times count from each name's start."""
    if not file.has_ids and len({recording.name for recording in recordings}) > 1:
        raise UserError(f"{file.table.path}: does not say which recording. Add a column `file`.")

    def relabel(recording: Recording) -> Recording:
        first, path = recording.first, PurePosixPath(recording.name)
        times = recording.start + np.arange(len(first.values)) / (first.rate or 1)
        take = Take(recording.name, [Sensor(first.values, (), times)], recording.subject)
        rows = file.rows_for(take.subject or "", [take.name, path.name, path.stem])
        if not rows or not (labelled := _label_take(take, file, rows, 1.0, shared=True)):
            return replace(recording, runs=())
        labels = labelled.sensors[0].labels
        runs = (Run(0, len(times), labelled.label),) if labels is None else label_runs(labels)
        return replace(recording, runs=runs, subject=labelled.subject)

    result = list(map(relabel, recordings))
    if not any(recording.runs for recording in result):
        raise UserError(
            f"{file.table.path}: none of its rows meets {listing((r.name for r in result), 3)}. "
            "Check its names, and give times in seconds from each recording's start."
        )
    return result


def _match_files(
    targets: Sequence[Target], files: Sequence[LabelFile]
) -> Iterator[tuple[LabelFile, list[int]] | None]:
    """Yields each target's file of labels and its rows there, or None.

    A file matches by its name, by its ids or dates, or by sharing a folder with a single take.
    """
    by_name: dict[str, list[LabelFile]] = defaultdict(list)
    by_folder: dict[PurePosixPath, list[LabelFile]] = defaultdict(list)
    names = {_base_name(target.source.take) for target in targets}
    for file in files:
        base = _base_name(file.source.name)
        (by_name[base] if base in names else by_folder[_folder(file.source.name)]).append(file)
    distinct_takes = {(_folder(t.source.name), t.source.take) for t in targets}
    takes_in = Counter(folder for folder, _ in distinct_takes)
    for take, source, block in targets:
        folder = _folder(source.name)
        above = (file for parent in (folder, *folder.parents) for file in by_folder[parent])
        candidates = [
            *by_name[_base_name(source.take)],
            *(file for file in above if file.has_ids or file.has_dates),
            *(by_folder[folder] if takes_in[folder] == 1 else ()),
        ]
        found = ((f, f.rows_for(take.subject or "", _aliases(source, block))) for f in candidates)
        yield next(((file, rows) for file, rows in found if rows), None)


def _base_name(name: str) -> str:
    """Returns `s1` for `s1_labels.csv`, `labels/s1.csv` and `s1_data.csv`."""
    stem = re.sub(r"(?i)\.[a-z]{2,7}$", "", name)
    return without_word(stem, f"{_LABEL_WORDS}|{_DATA_WORDS}").casefold()


def _folder(name: str) -> PurePosixPath:
    return PurePosixPath(without_word(str(PurePosixPath(name).parent), _LABEL_WORDS))


def _aliases(source: SourceFile, block: Block) -> list[str]:
    """Returns the names by which a file of labels may refer to this recording."""
    path = PurePosixPath(source.name)
    stems = [str(path.with_suffix("")), path.stem, PurePosixPath(source.take).name]
    recording = block.recording or source.fields.get("recording")
    return [*filter(None, [recording]), source.name, path.name, *stems]


def _report_unused_columns(files: Sequence[LabelFile]) -> None:
    """Warns about columns without a role, because one of them may name the people."""
    tables = (file.table for file in files if not file.table.options.subject_column)
    names = (n for table in tables for n in table.names if n not in table.unnamed)
    known = (*STARTS, *ENDS, *DURATIONS)
    stated = (files[0].table.options.label_column, files[0].table.options.recording_column)
    unused = {n for n in names if not usual_role(n)[0] and bare(n) not in known}
    if unused := {name for name in unused if not any(selects(item, name) for item in stated)}:
        _log.warning(
            "These columns are not used from the files of labels: %s. If one names the people, "
            "set data.subject_column.",
            listing(map(repr, sorted(unused))),
        )


def _report_unmatched(
    takes: Sequence[Take], unused: Sequence[LabelFile], *, any_used: bool
) -> None:
    if not any_used:
        raise UserError(
            f"{unused[0].source.path} holds labels, but it is not clear for which samples. Name it "
            "like their file (walk.csv, walk_labels.csv), add a column `file` or `recording`, or "
            "leave it out with data.files."
        )
    if unused:
        names = listing(file.source.name for file in unused)
        _log.warning("No samples were found for these files of labels: %s.", names)
    lacking = [t.name for t in takes if not t.label and all(s.labels is None for s in t.sensors)]
    if lacking:
        _log.warning("No labels were found for these recordings: %s.", listing(lacking))


# Putting intervals onto samples


def _label_take(
    take: Take, file: LabelFile, rows: list[int], tick: float, *, shared: bool
) -> Take | None:
    """Returns `take` with the labels in these rows of `file`.

    Args:
        take: The samples.
        file: The file of labels.
        rows: The rows of the file that apply to this take.
        tick: The seconds in one unit of the take's time column.
        shared: Whether the rows apply to other takes too. They must then be on the take's own
            clock, and the result is None if they miss it.
    """
    if file.subjects is not None and len(set(file.subjects[rows])) > 1:
        rows = [row for row in rows if identity(file.subjects[row]) == identity(take.subject or "")]
        if not rows:
            raise UserError(
                f"{file.table.path} assigns {take.name} to several subjects. Give each recording "
                "its own name."
            )
    if file.subjects is not None and not take.subject:
        take = replace(take, subject=file.subjects[rows[0]] or None)
    if file.bounds is None:
        if len(set(file.labels[rows])) > 1:
            raise UserError(
                f"{file.table.place(rows[-1])}: this is a second label for {take.name}. Add start "
                "and end columns."
            )
        return replace(take, label=file.labels[rows[0]])
    first, *others = take.sensors
    rate = file.table.options.rate
    times, ticks = (_frames(first), [1.0]) if file.in_samples else _clock(first, tick, rate)
    bounds = _align_bounds(file.bounds[rows], [file.tick] if file.tick else ticks, times, shared)
    if bounds is None and shared:
        return None
    if bounds is None or (file.tick and first.times is None and not (first.rate or rate)):
        raise UserError(
            f"{file.table.place(rows[0])}: the intervals do not meet the times of {take.name}. "
            "Give them on its clock or in seconds from its start, and check data.rate and "
            "data.date_order."
        )
    if not (shared or file.has_dates):
        _check_coverage(file, bounds, times, take.name)
    if first.labels is not None or take.label:
        _log.warning("Files of labels overrule the labels in the samples' own columns or paths.")
    labels = _labels_at(times, bounds, file, rows)
    return replace(take, sensors=(replace(first, labels=labels), *others))


def _clock(sensor: Sensor, tick: float, rate: float) -> tuple[np.ndarray, list[float]]:
    """Returns each row's time, and the seconds in each unit that the intervals may be in."""
    if sensor.times is not None:
        return sensor.times, [1.0, tick]
    rate = sensor.rate or rate or 1.0
    return _frames(sensor) / rate, [1.0, 1 / rate]


def _frames(sensor: Sensor) -> np.ndarray:
    return np.arange(len(sensor.values)) if sensor.frames is None else sensor.frames


def _check_coverage(file: LabelFile, bounds: np.ndarray, times: np.ndarray, name: str) -> None:
    """Intervals that reach far beyond the samples may be in another unit or on another clock."""
    start, end = bounds.min(), bounds.max()
    inside = (min(end, np.nanmax(times)) - max(start, np.nanmin(times))) / (end - start)
    problem = f"the samples of {name} cover only {inside:.0%} of the intervals' time"
    if inside < 0.05 and not file.tick:
        raise UserError(f"{file.table.path}: {problem}. Name the unit, as in `start (ms)`.")
    if inside < 0.9 and (start < np.nanmin(times) or inside < 0.5):
        _log.warning(
            "%s: %s. Check their unit and where they count from.", file.source.name, problem
        )


def _align_bounds(
    bounds: np.ndarray, ticks: list[float], times: np.ndarray, shared: bool
) -> np.ndarray | None:
    """Returns the bounds on the clock of `times`, or None if they cannot meet it.

    They are tried as they are, as times of day, and as times from the first sample. Of the units
    in `ticks`, the one with which they overlap the samples best is used.
    """
    first, last = np.nanmin(times), np.nanmax(times)
    origins = (0.0,) if shared else (0.0, first - first % DAY, first)

    def overlap(seconds: np.ndarray) -> float:
        """Intersection over union, which is negative if the two do not meet."""
        start, end = seconds.min(), seconds.max()
        return (min(end, last) - max(start, first)) / (max(end, last) - min(start, first) + 1e-9)

    def shifted(seconds: np.ndarray) -> np.ndarray:
        candidates = [seconds + origin for origin in origins]
        return next((candidate for candidate in candidates if overlap(candidate) > 0), seconds)

    best = max((shifted(bounds * tick) for tick in ticks), key=overlap)
    return best if overlap(best) > 0 else None


def _labels_at(
    times: np.ndarray, bounds: np.ndarray, file: LabelFile, rows: list[int]
) -> np.ndarray:
    """Returns the label at each time. An interval includes its start but not its end."""
    order = np.argsort(times, kind="stable")
    edges = np.searchsorted(times[order], bounds - 1e-6)
    labels = np.full(len(times), "", object)
    for row, (start, stop) in zip(rows, edges, strict=True):
        inside = order[start:stop]
        if clash := set(labels[inside]) - {"", file.labels[row]}:
            raise UserError(
                f"{file.table.place(row)}: {file.labels[row]!r} overlaps {min(clash)!r}. Give each "
                "moment one label."
            )
        labels[inside] = file.labels[row]
    return labels
