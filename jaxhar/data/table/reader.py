"""The reader that turns a user's file, folder or zip into recordings.

`_Reader.read` is the one sequence of steps. For training, every column that looks like a signal is
a channel. For prediction, `_ModelReader` overrides the steps that choose files and columns.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import pyarrow as pa

from jaxhar.core.errors import UserError, listing
from jaxhar.data.archive import open_source
from jaxhar.data.faults import missing_channels_error
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.recording import Recording
from jaxhar.data.table import saved_options
from jaxhar.data.table.align import to_recordings
from jaxhar.data.table.cells import Table
from jaxhar.data.table.checks import check_people, select_channels
from jaxhar.data.table.columns import check_one_sensor, check_unassigned_columns, find_roles
from jaxhar.data.table.labels import (
    LabelFile,
    Target,
    apply_label_files,
    as_label_file,
    find_label_files,
    read_label_file,
)
from jaxhar.data.table.names import are_interval_bounds, identity, match_names, prefixed, tidy
from jaxhar.data.table.npz import read_windows
from jaxhar.data.table.parse import parse_table
from jaxhar.data.table.paths import SourceFile, find_files, fits_any, fitting_files
from jaxhar.data.table.saved_options import Expected
from jaxhar.data.table.takes import Block, Take, in_axis_order, read_blocks

_log = logging.getLogger(__name__)

TIMELINE_COLUMNS = ("start", "end", "label", "confidence")  # As `predict` writes them.
_THREADS = 4
_THREAD_BYTES = 2**18  # Smaller files spend their time in Python, where threads do not help.
_FILES_IN_MESSAGE = 4
_NPZ_SETTINGS = ("columns", "label_column", "subject_column", "recording_column")

Content = list[Block] | LabelFile  # What one file holds.


def read_table(
    path: str | os.PathLike[str], options: ReadOptions | None = None, stream: str = "signal"
) -> list[Recording]:
    """Reads a user's tables of samples, and any files of labels beside them.

    Args:
        path: A file, a folder or a zip.
        options: The `data.*` settings. What is not set is worked out from the files.
        stream: The name of the recordings' one stream.

    Returns:
        Recordings of evenly spaced `[time, channels]` float32, all with the same channels, units
        and rate.

    Raises:
        UserError: The files are faulty or ambiguous. The message says what to correct or set.
    """
    with open_source(path) as root:
        return _Reader(root, options or ReadOptions()).read(stream)


def read_expected(
    root: Path, options: ReadOptions, expected: Expected, labels: Path | None = None
) -> list[Recording]:
    """Reads only the channels that a trained model expects.

    Args:
        root: A file or an unpacked folder.
        options: The settings that the user gives now. Unlike the saved ones, they must fit.
        expected: The model's channels, and how its training files were read.
        labels: A file of labels to use in place of any that are found under `root`.

    Returns:
        Recordings with one stream, `table`, whose channels have the model's names.
    """
    return _ModelReader(root, options, expected, labels).read("table")


class _Reader:
    """Reads a source for training."""

    def __init__(self, root: Path, options: ReadOptions) -> None:
        self.root, self.options = root, options

    def read(self, stream: str) -> list[Recording]:
        files, label_files = self.find_files()
        tables = [file for file in files if not file.is_npz]
        groups: dict[str, list[tuple[SourceFile, list[Block]]]] = defaultdict(list)
        for file, content in zip(tables, self._read_files(tables, bool(label_files)), strict=True):
            if isinstance(content, LabelFile):
                label_files.append(content)
            elif content:
                groups[file.take].append((file, content))
        takes = apply_label_files(self._to_targets(groups), label_files)
        takes += [take for file in files if file.is_npz for take in self.read_npz(file)]
        if not takes:
            raise self.no_samples_error(files)
        return to_recordings(self.check_takes(takes), self.options, stream)

    def find_files(self) -> tuple[list[SourceFile], list[LabelFile]]:
        """Returns the files that may hold samples, and those that are named as labels."""
        files = find_files(self.root, self.options)
        label_files = find_label_files(files, self.options)
        taken = {file.source.name for file in label_files}
        others = [file for file in files if file.name not in taken]
        return fitting_files(self.root, others, self.options.pattern), label_files

    def read_file(self, file: SourceFile, has_label_files: bool) -> Content:
        table = parse_table(file.path, self.options)
        if not len(table):
            return _skip_empty(file)
        if labels := as_label_file(table, file):
            return labels
        elsewhere = self.is_labelled_elsewhere(file, has_label_files)
        roles = find_roles(table, labelled_elsewhere=elsewhere, prefix=file.sensor)
        check_one_sensor(table, roles)
        check_unassigned_columns(table, roles)
        if roles.channels and not are_interval_bounds(roles.channels):
            return read_blocks(table, roles, file.sensor)
        if file.sensor and self.options.channels:
            return []
        raise UserError(
            f"{table.path}: none of its columns ({listing(table.names, 6)}) is a channel of "
            "numbers. Check data.separator and data.channels, or leave the file out with "
            "data.files. A file of labels needs the columns start,end,label or file,label."
        )

    def read_npz(self, file: SourceFile) -> list[Take]:
        return read_windows(file, self.options)

    def check_takes(self, takes: list[Take]) -> list[Take]:
        """Checks all takes together, and returns them with their final channels."""
        check_people(takes, self.options)
        return select_channels(takes, self.options)

    def no_samples_error(self, files: Sequence[SourceFile]) -> UserError:
        return UserError(f"{self.root}: holds no rows of samples. Check data.path and data.files.")

    def is_labelled_elsewhere(self, file: SourceFile, has_label_files: bool) -> bool:
        in_another_sensor = bool(file.sensor and self.options.label_column)
        return has_label_files or "label" in file.fields or in_another_sensor

    def _read_files(self, files: Sequence[SourceFile], has_label_files: bool) -> list[Content]:
        """Reads large files in threads, since Arrow and NumPy release the interpreter's lock."""
        read = partial(self.read_file, has_label_files=has_label_files)
        if sum(file.path.stat().st_size for file in files) <= _THREAD_BYTES * len(files):
            return list(map(read, files))
        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
            contents = list(pool.map(read, files))  # Raises the first error in path order.
        pa.default_memory_pool().release_unused()  # Arrow would keep the text's memory.
        return contents

    def _to_targets(self, groups: dict[str, list[tuple[SourceFile, list[Block]]]]) -> list[Target]:
        """Makes takes from the files that were recorded together, and logs their warnings."""
        firsts = (blocks[0] for group in groups.values() for _, blocks in group)
        for warning in dict.fromkeys(text for block in firsts for text in block.warnings):
            _log.warning("%s", warning)
        targets = []
        for name, group in groups.items():
            file, name = group[0][0], name or self.root.resolve().name
            for blocks in _pair_sensors([blocks for _, blocks in group]):
                take = _to_take(name, file, blocks, only_file=len(groups) == 1)
                targets.append(Target(take, file, blocks[0]))
        return targets


class _ModelReader(_Reader):
    """Reads a source for a trained model. Its saved settings are used wherever they fit."""

    def __init__(
        self, root: Path, options: ReadOptions, expected: Expected, labels: Path | None
    ) -> None:
        self.expected, self.saved, self.labels = expected, expected.saved_options, labels
        self.assumed_rate = 0.0 if options.rate else expected.rate
        files = options.files or saved_options.fitting_globs(root, self.saved.files)
        rate = options.rate or expected.rate
        super().__init__(root, replace(options, files=files, channels="", rate=rate))

    def find_files(self) -> tuple[list[SourceFile], list[LabelFile]]:
        root, options, labels = self.root, self.options, self.labels
        files = [f for f in find_files(root, options) if not (labels and f.path.samefile(labels))]
        candidates = saved_options.label_candidates(options, self.saved)
        label_files = []
        if not labels:
            label_files = saved_options.first_success(partial(find_label_files, files), candidates)
        others = {file.name for file in files} - {file.source.name for file in label_files}
        if not options.pattern:
            paths = {file.name: file.path for file in files if file.name in others}
            fitting = saved_options.fitting_pattern(
                paths, self.saved.pattern, self.expected.classes
            )
            options = replace(options, pattern=fitting)
        samples = [file for file in find_files(root, options) if file.name in others]
        if labels and samples:
            one_take = len({file.take for file in samples}) == 1
            name = str(PurePosixPath(samples[0].name if one_take else "").parent / labels.name)
            read = partial(read_label_file, labels, name)
            label_files = [saved_options.first_success(read, candidates)]
        return fitting_files(root, samples, options.pattern), label_files

    def read_file(self, file: SourceFile, has_label_files: bool) -> Content:
        table, found = self._parse(file)
        if _is_timeline(table):
            return []
        if not len(table):
            return _skip_empty(file)
        if not found and (labels := as_label_file(table, file)):
            return labels
        not_chosen = self.saved.files and not fits_any(items(self.saved.files), file.name)
        if not found and (file.sensor or not_chosen):
            return []
        if not file.sensor:
            self.expected.require_channels(table.path, found.values(), table.names)
        elsewhere = self.is_labelled_elsewhere(file, has_label_files)
        roles = find_roles(table, labelled_elsewhere=elsewhere, known=list(found))
        check_one_sensor(table, roles)
        roles.channels = in_axis_order(list(found))
        table = saved_options.with_saved_time_unit(table, roles.time, self.expected)
        names = [found[column] for column in roles.channels]
        blocks = read_blocks(table, roles)
        return [replace(b, sensor=self.expected.rename(b.sensor, names)) for b in blocks]

    def read_npz(self, file: SourceFile) -> list[Take]:
        settings = {k: getattr(self.options, k) or getattr(self.saved, k) for k in _NPZ_SETTINGS}
        takes = read_windows(file, replace(self.options, channels="*", **settings))
        present = takes[0].sensors[0].channels
        found = match_names(list(self.expected.units), present)
        self.expected.require_channels(file.path, found, present)
        names, columns = list(found), list(found.values())
        sensors = (self.expected.rename(t.sensors[0].with_columns(columns), names) for t in takes)
        return [replace(take, sensors=[s]) for take, s in zip(takes, sensors, strict=True)]

    def check_takes(self, takes: list[Take]) -> list[Take]:
        for take in takes:
            present = [name for sensor in take.sensors for name in sensor.channels]
            self.expected.require_channels(take.place, present, present)
        untimed = any(s.times is None and not s.rate for take in takes for s in take.sensors)
        if self.assumed_rate and untimed:
            _log.warning(
                "Rows without times are taken to be at %g Hz, as in training.", self.assumed_rate
            )
        return takes

    def no_samples_error(self, files: Sequence[SourceFile]) -> UserError:
        tables = [(file, self._parse(file)[0]) for file in files[:_FILES_IN_MESSAGE]]
        names = [prefixed(f.sensor, n) for f, table in tables if len(table) for n in table.names]
        if not names:
            return UserError(f"{self.root}: holds no rows of samples. Check the path.")
        return missing_channels_error(
            self.root, list(self.expected.units), list(dict.fromkeys(names))
        )

    def _parse(self, file: SourceFile) -> tuple[Table, dict[str, str]]:
        """Parses with the first settings that reveal any of the model's channels.

        Returns:
            The table, and the model's name for each of its columns that the model needs.
        """
        tables, errors = [], []
        for options in saved_options.parse_candidates(self.options, self.saved):
            try:
                table = saved_options.with_saved_roles(parse_table(file.path, options), self.saved)
            except UserError as error:
                errors.append(error)
                continue
            found = self.expected.find_channels(table, file)
            if found or _is_timeline(table) or as_label_file(table, file):
                return table, found
            tables.append(table)
        if not tables:
            raise errors[0]
        return max(tables, key=lambda table: len(table.names)), {}


def _is_timeline(table: Table) -> bool:
    """Whether the table is the output of an earlier prediction."""
    return table.names[: len(TIMELINE_COLUMNS)] == TIMELINE_COLUMNS


def _skip_empty(file: SourceFile) -> list[Block]:
    if file.path.stem.lower() != "annotation":  # Sensor Logger always writes this file.
        _log.warning("%s is left out, as it has no rows.", file.name)
    return []


def _pair_sensors(by_sensor: Sequence[list[Block]]) -> list[list[Block]]:
    """Returns the blocks of each take, one from each sensor, matched by their ids and order."""
    takes: dict[tuple[str, str, int], list[Block]] = defaultdict(list)
    for blocks in by_sensor:
        seen: Counter[tuple[str, str]] = Counter()
        for block in blocks:
            ids = identity(block.subject), identity(block.recording)
            takes[*ids, seen[ids]].append(block)
            seen[ids] += 1
    return list(takes.values())


def _to_take(name: str, file: SourceFile, blocks: Sequence[Block], *, only_file: bool) -> Take:
    """Names the take after its file, and after the ids that set it apart within that file."""
    fields = {field: tidy(text) for field, text in file.fields.items()}
    first = blocks[0]
    if "recording" in fields:
        name = "/".join(filter(None, (fields.get("subject"), fields["recording"])))
    parts = ("" if only_file and first.recording else name, first.subject, first.recording)
    return Take(
        ":".join(filter(None, parts)),
        [block.sensor for block in blocks],
        fields.get("subject") or first.subject or None,
        fields.get("label", ""),
        fields.get("part", "").lower() or None,
        sum((Counter(block.dropped) for block in blocks), Counter()),
        str(file.path),
        first.unused,
    )
