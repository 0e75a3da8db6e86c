"""Reads an `.npz` file of windows. Each window is a take of its own."""

import logging
from pathlib import Path

import numpy as np

from jaxhar.core.errors import UserError, shortened
from jaxhar.data.options import ReadOptions, items
from jaxhar.data.table.evidence import is_whole
from jaxhar.data.table.names import split_unit, unique_names
from jaxhar.data.table.npz_arrays import PER_WINDOW, Arrays, read_arrays
from jaxhar.data.table.paths import Entry
from jaxhar.data.table.spelling import tidy
from jaxhar.data.table.takes import Sensor, Take
from jaxhar.data.table.vocabulary import usual_role

_log = logging.getLogger(__name__)

_FEWEST_STEPS = 16  # Fewer time steps than this, and more channels, look transposed.


def read_windows(entry: Entry, options: ReadOptions) -> list[Take]:
    arrays = read_arrays(entry.path, options)
    parts = [part for part in ("", "train", "test") if ("windows", part) in arrays]
    takes = [take for part in parts for take in _takes(entry, arrays, part, options)]
    if not (takes[0].subject or takes[0].part or ("recording", "") in arrays):
        _log.warning(
            "The windows name no subjects or recordings, so ones that overlap may be on both "
            "sides of a split. Add an array `subjects` or `recordings`."
        )
    return takes


def _takes(entry: Entry, arrays: Arrays, part: str, options: ReadOptions) -> list[Take]:
    path = entry.path
    names = items(options.columns) or _texts(path, arrays, "channels")
    windows = _windows(path, arrays["windows", part], names, options)
    names = names or [f"channel_{index + 1}" for index in range(windows.shape[2])]
    channels = unique_names(split_unit(name)[0] for name in names)
    units = _each(path, arrays, "units", "", len(names))
    units = [unit or split_unit(name)[1] for unit, name in zip(units, names, strict=True)]
    if not options.channels and (kept := _signals(windows, names)) != list(range(len(names))):
        windows, channels = windows[:, :, kept], tuple(channels[index] for index in kept)
        units = [units[index] for index in kept]
    labels, subjects, recordings = (
        _each(path, arrays, role, part, len(windows)) for role in PER_WINDOW
    )
    rate = _rate(path, arrays.get(("rate", "")))
    return [
        Take(
            ":".join(filter(None, (entry.name, part, recordings[index] or str(index)))),
            (Sensor(window, channels, units=units, rate=rate),),
            entry.fields.get("subject") or subjects[index] or None,
            entry.fields.get("label") or labels[index],
            part or entry.fields.get("part", "").lower() or None,
            origin=f"{path}, window {index}",
        )
        for index, window in enumerate(windows)
    ]


def _signals(windows: np.ndarray, names: list[str]) -> list[int]:
    """The channels that are not named as a time, an id or a label. `index` may be a finger."""
    roles = [usual_role(name)[0] for name in names]
    return [
        index
        for index, role in enumerate(roles)
        if not role or not (role == "time" or is_whole(windows[:, :, index]))
    ]


def _windows(path: Path, array: np.ndarray, names: list[str], options: ReadOptions) -> np.ndarray:
    """Checks `[windows, time, channels]`. Channel names prove and undo a transposition."""
    if array.ndim != 3 or array.dtype.kind not in "fiub" or not array.size:
        raise UserError(
            f"{path}: the windows are {array.dtype} of shape {array.shape}. Save numbers shaped "
            "[windows, time, channels]."
        )
    if len(names) == array.shape[1] != array.shape[2]:
        array = array.swapaxes(1, 2)
    _, steps, channels = array.shape
    if len(names) != channels and (names or steps < min(channels, _FEWEST_STEPS)):
        raise UserError(
            f"{path}: the shape {array.shape} does not look like [windows, time, channels]. "
            "Transpose it, or give one name a channel in an array `channels` or in data.columns."
        )
    if not names and steps < channels:
        _log.warning(
            "The windows are read as %d steps of %d channels. If wrongly, transpose them.",
            steps,
            channels,
        )
    missing = np.isnan(array).mean(axis=(0, 1))
    if missing.max() > options.max_missing:
        raise UserError(
            f"{path}: channel {missing.argmax() + 1} lacks {missing.max():.0%} of its values. "
            "Remove it, or raise data.max_missing to read the rest."
        )
    return array


def _texts(path: Path, arrays: Arrays, role: str, part: str = "") -> list[str]:
    if (array := arrays.get((role, part))) is None:
        return []
    try:
        decoded = (
            np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str)
        )
    except (TypeError, ValueError):
        raise UserError(
            f"{path}: the {role} array holds {array.dtype}. Save it as numbers or str."
        ) from None
    return ["" if text == "nan" else text for text in map(tidy, decoded.ravel().tolist())]


def _each(path: Path, arrays: Arrays, role: str, part: str, count: int) -> list[str]:
    """One text for each of `count` windows or channels; empty ones if the array is absent."""
    array = arrays.get((role, part))
    if array is not None and array.size != count:
        raise UserError(f"{path}: the {role} array has shape {array.shape}. Make it ({count},).")
    return _texts(path, arrays, role, part) or [""] * count


def _rate(path: Path, array: np.ndarray | None) -> float | None:
    if array is None:
        return None
    if array.size != 1 or array.dtype.kind not in "fiu" or not 0 < array.item() < np.inf:
        raise UserError(
            f"{path}: the rate is {shortened(str(array), 40)}. Save one positive number, in Hz."
        )
    return float(array.item())
