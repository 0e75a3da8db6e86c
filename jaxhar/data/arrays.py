"""Checks examples that are given as arrays, and arranges them as `[time, channels]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, listing

LAYOUTS = ("auto", "time_first", "channels_first")
_MIN_STEPS = 16  # A vector with fewer numbers is taken for features, not for a time series.
_SAMPLE_SIZE = 500  # Smoothness is measured on up to this many examples.
# Roughness is the mean change from step to step divided by that from channel to channel. It is
# 0.004 to 0.23 in UCI-HAR, UTD-MHAD, UI-PRMD, KU-HAR and HuGaDB, and 1 in noise. Transposing
# inverts it. The lower limit is for examples with far more channels than steps.
_MAX_ROUGHNESS, _MAX_WIDE_ROUGHNESS = 3.0, 0.3
_REMEDY = (
    "Each example must be [time, channels]. Transpose them, as X.swapaxes(1, 2) does, or set "
    "layout='channels_first'"
)


def to_time_first(
    examples: Sequence[np.ndarray], layout: str, channels: int | None, timed: bool = False
) -> list[np.ndarray]:
    """Arranges examples as `[time, channels]`, and refuses those that look transposed.

    Args:
        examples: Arrays with one or two axes. Vectors are time series of one channel if they are
            long, differ in length or are `timed`. Otherwise each is one step of many channels.
        layout: One of `LAYOUTS`.
        channels: The number of channels that the model expects, if there is a model yet.
        timed: Whether the caller gave a sampling rate.
    """
    if all(example.ndim == 1 for example in examples):
        sizes = {len(example) for example in examples}
        series = timed or len(sizes) > 1 or min(sizes) >= _MIN_STEPS
        if channels == 1 or (series and sizes != {channels}):
            return _checked_channels([example[:, None] for example in examples], channels, "")
        return _checked_channels([example[None] for example in examples], channels, "")
    clips = [example[:, None] if example.ndim == 1 else example for example in examples]
    if layout == "channels_first":
        clips = [example.T if example.ndim == 2 else example[:, None] for example in examples]
    return _checked_channels(clips, channels, layout)


def _checked_channels(
    clips: list[np.ndarray], channels: int | None, layout: str
) -> list[np.ndarray]:
    steps, widths = ({clip.shape[axis] for clip in clips} for axis in (0, 1))
    expected = channels or clips[0].shape[1]
    if widths == {expected}:
        ambiguous = layout == "auto" and (not channels or steps == widths)
        if ambiguous and len(steps) == 1 and _looks_transposed(np.stack(_sample(clips))):
            raise UserError(
                f"X looks transposed: its examples have the shape {clips[0].shape}, and are no "
                f"smoother along the first axis than a series should be. {_REMEDY}. If they are "
                "right as they are, set layout='time_first'."
            )
        return clips
    odd = next(number for number, clip in enumerate(clips) if clip.shape[1] != expected)
    found = f"example {odd} has {clips[odd].shape[0]} steps of {clips[odd].shape[1]} channels"
    if layout and len(steps) == 1 and channels in (None, *steps):
        remedy = _REMEDY if layout != "channels_first" else "Set layout='time_first'"
        raise UserError(f"X looks transposed: {found}, where {expected} are expected. {remedy}.")
    raise UserError(f"X: {found}, but {expected} channels are expected. All need the same ones.")


def _sample(clips: list[np.ndarray]) -> list[np.ndarray]:
    return clips[:: -(-len(clips) // _SAMPLE_SIZE)]


def _looks_transposed(x: np.ndarray) -> bool:
    """Whether `[examples, time, channels]` is too rough along its time axis to be a time series."""
    _, steps, channels = x.shape
    if channels < _MIN_STEPS or steps > 4 * channels:
        return False
    if steps == 1:
        return True
    in_time, across = (np.abs(np.diff(x.astype(float), axis=axis)).mean() for axis in (1, 2))
    wide = channels >= steps * (3 if steps < _MIN_STEPS else 8)
    return bool(in_time > across * (_MAX_WIDE_ROUGHNESS if wide else _MAX_ROUGHNESS))


def frame_columns(values: Any) -> list[str]:
    """Returns a data frame's column names, or `[]` for an array or for numbered columns."""
    names = list(getattr(values, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def select_columns(example: Any, names: Sequence[str], position: int) -> Any:
    """Returns these columns of a data frame, in this order. An array is returned unchanged."""
    if not (names and (present := frame_columns(example))):
        return example
    if missing := [name for name in names if name not in present]:
        raise UserError(f"X: example {position} lacks the columns {listing(missing)}. Add them.")
    return example[list(names)]


def checked_example(example: Any, position: int) -> np.ndarray:
    """Returns an example as a finite float32 array with one or two axes, or raises."""
    try:
        if np.iscomplexobj(example):
            raise ValueError("they are complex")
        with np.errstate(over="ignore"):
            values = np.asarray(example, np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError(f"X: example {position} is no array of real numbers ({error}).") from None
    if values.ndim not in (1, 2) or not values.size:
        raise UserError(
            f"X: example {position} has the shape {values.shape}. Give each as [time, channels], "
            "with at least one step."
        )
    if not (finite := np.isfinite(values)).all():
        raise UserError(
            f"X: example {position} has NaN, infinity or a value too large for float32 at "
            f"{np.argwhere(~finite)[0].tolist()}. Interpolate such values. Clips need no padding: "
            "give them as a list."
        )
    return values
