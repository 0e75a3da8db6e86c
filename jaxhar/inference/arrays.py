"""Checks the arrays that Python users give, and brings them to a model's streams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.arrays import frame_columns
from jaxhar.data.compatibility import Conversion, plan_conversion, stated_units, units_of
from jaxhar.data.options import items
from jaxhar.data.recording import Recording, Stream
from jaxhar.data.table.names import match_names, split_unit
from jaxhar.data.windows import InputSpec

Inputs = Mapping[str, InputSpec]


@dataclass(frozen=True)
class Intake:
    """Takes one stream's samples in the form that a user has described."""

    name: str  # As messages call it.
    spec: InputSpec
    channels: tuple[str, ...]  # As they come.
    units: tuple[str, ...]  # Likewise.
    rate: float | None  # After the conversion.
    convert: Conversion

    @property
    def recorded_rate(self) -> float | None:
        return self.convert.rates[0] if self.convert.rates else self.rate

    def floats(self, values: Any, name: str) -> np.ndarray:
        """A data frame's columns go by name, if it has the model's. Its others may hold text."""
        described = [split_unit(own) for own in frame_columns(values)]
        places = match_names(self.channels, [own for own, _ in described])
        used = {column: places.get(self.channels[column]) for column in self.convert.columns}
        if len(found := {c: at for c, at in used.items() if at is not None}) < len(used):
            return as_floats(values, name)
        table = np.zeros((len(values), len(self.channels)), np.float32)
        for column, at in found.items():
            if described[at][1] not in ("", unit := self.units[column]) and unit:
                raise UserError(
                    f"{name} has the column {values.columns[at]}, but is taken to be in {unit}. "
                    "Give all samples in one unit, and name that in `units`."
                )
            table[:, column] = as_floats(values[values.columns[at]], name)
        return table

    def checked(self, values: Any, place: str = "") -> np.ndarray:
        """`values` as finite float32 `[time, channels]`."""
        name, count = f"{self.name}{place}", len(self.channels)
        values = self.floats(values, name)
        if values.ndim != 2 or values.shape[1] != count:
            transposed = values.ndim == 2 and values.shape[0] == count
            remedy = "It looks transposed: swap its last two axes" if transposed else "Give those"
            raise UserError(
                f"{name} has the shape {values.shape}, but must be [time, {count}], for the "
                f"channels {listing(self.channels)}. {remedy}."
            )
        if not (finite := np.isfinite(values[:, self.convert.columns])).all():
            sample, column = np.argwhere(~finite)[0]
            raise UserError(
                f"{name} holds NaN or infinity at sample {sample} of {self.spec.channels[column]}. "
                "Fill in the value, or cut the recording there."
            )
        return values

    def stream(self, values: Any, place: str = "") -> Stream:
        if not len(values := self.checked(values, place)):
            raise UserError(f"{self.name}{place} holds no samples. Give at least one.")
        channels, units = self.spec.channels, self.spec.units
        return Stream(self.convert(values), channels, self.rate, units, self.recorded_rate)


def as_floats(values: Any, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float32)
    except (ValueError, TypeError) as error:
        raise UserError(f"{name} is no array of numbers ({error}).") from None


def intakes(inputs: Inputs, channels: Any, units: Any, rate: Any) -> dict[str, Intake]:
    """For each stream that is a signal. Each description may be a dict by stream."""

    def intake(stream: str, spec: InputSpec) -> Intake:
        own = (o.get(stream) if isinstance(o, Mapping) else o for o in (channels, units, rate))
        return _intake(f"x[{stream!r}]" if len(inputs) > 1 else "x", spec, *own)

    return {name: intake(name, spec) for name, spec in inputs.items() if not spec.frame_size}


def _intake(name: str, spec: InputSpec, channels: Any, units: Any, rate: Any) -> Intake:
    if rate is not None and (isinstance(rate, str) or not 0 < rate < np.inf):
        raise UserError(f"rate is {rate!r}. Give a number of Hz above 0.")
    described = [split_unit(own) for own in _texts(channels)] or [(n, "") for n in spec.channels]
    names = tuple(own for own, _ in described)
    places = {at: spec.channels.index(n) for n, at in match_names(spec.channels, names).items()}
    usual = [units_of(spec)[places[at]] if at in places else "" for at in range(len(names))]
    stated = stated_units(_texts(units), usual, "units")
    found = [own or other for (_, own), other in zip(described, stated, strict=True)]
    convert = plan_conversion(names, found, rate, spec, name)
    return Intake(name, spec, names, tuple(found), spec.rate or rate, convert)


def _texts(given: Any) -> list[str]:
    return (
        [] if given is None else items(given) if isinstance(given, str) else list(map(str, given))
    )


def by_stream(x: Any, inputs: Inputs) -> dict[str, Any]:
    if not isinstance(x, Mapping):
        x = dict.fromkeys(inputs, x) if len(inputs) == 1 else {}
    if missing := [name for name in inputs if name not in x]:
        raise UserError(
            f"x lacks {listing(missing)}. Give a dict with an entry for each of the model's "
            f"streams: {listing(inputs)}."
        )
    return {name: x[name] for name in inputs}


def column_labels(x: Any) -> Any:
    """The names that a data frame, or a list or dict of them, gives its columns; else None."""
    if isinstance(x, Mapping):
        return {name: column_labels(own) for name, own in x.items()}
    return frame_columns(x[0] if isinstance(x, list | tuple) and x else x) or None


def is_one_recording(values: Any) -> bool:
    """Rather than windows or clips. Its first entry is then a sample."""
    if hasattr(values, "ndim"):
        return values.ndim < 3 and getattr(values, "dtype", None) != np.dtype(object)
    return not (isinstance(values, Sequence) and len(values) and np.ndim(values[0]) > 1)


def recording_of(
    streams: Mapping[str, Any], own: Mapping[str, Intake], place: str = ""
) -> Recording:
    return Recording("x", {name: own[name].stream(streams[name], place) for name in own})


def checked_frames(frames: Any, name: str, spec: InputSpec) -> np.ndarray:
    frames, shape = np.asarray(frames), (spec.length, spec.frame_size, spec.frame_size, 3)
    if frames.shape[1:] != shape or frames.dtype != np.uint8:
        raise UserError(
            f"x[{name!r}] is {frames.dtype} of the shape {frames.shape}, but must be uint8 "
            f"[clips, {listing(shape)}]. For video files, use timeline(path)."
        )
    return frames
