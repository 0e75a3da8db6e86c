"""Brings recordings to a model's channels, units and rates."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxhar.core.errors import UserError, listing
from jaxhar.data.compatibility import lacking_channels, with_model_clips
from jaxhar.data.recording import VIDEO, Dataset, Recording, Run, Stream
from jaxhar.data.resample import resample
from jaxhar.data.table.cells import MAX_RATE_RATIO
from jaxhar.data.table.names import match_names
from jaxhar.data.units import assigned, factor, known_unit
from jaxhar.data.windows import InputSpec

Inputs = Mapping[str, InputSpec]


@dataclass(frozen=True)
class Conversion:
    """From samples as they come to one stream of a model."""

    columns: list[int]
    factors: np.ndarray  # [channels]
    rates: tuple[float, float] | None  # From and to, if they differ.

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """`[time, channels]` in the model's order and units."""
        same = self.columns == list(range(values.shape[1])) and (self.factors == 1).all()
        return values if same else np.ascontiguousarray(values[:, self.columns] * self.factors)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = self.arranged(values)
        return resample(values, *self.rates) if self.rates else values


def conversion(
    channels: Sequence[str], units: Sequence[str], rate: float | None, spec: InputSpec, source: str
) -> Conversion:
    """A unit or rate that either side lacks is taken to be the other's."""
    found = match_names(spec.channels, channels)
    if missing := [name for name in spec.channels if name not in found]:
        raise lacking_channels(source, missing, channels)
    columns, factors = [found[name] for name in spec.channels], []
    for name, column, target in zip(spec.channels, columns, units_of(spec), strict=True):
        unit = units[column] if units else ""
        factors.append(factor(unit, target) if unit and target else 1.0)
        if factors[-1] is None:
            raise UserError(
                f"{source} has {name} in {unit}, which cannot be converted to the model's "
                f"{target}. Check that it is the right column, and its unit."
            )
    rates = (rate, spec.rate) if rate and spec.rate and not math.isclose(rate, spec.rate) else None
    if rates and max(rates) > MAX_RATE_RATIO * min(rates):
        raise UserError(f"{source}: {rate:g} Hz is too far from the model's {spec.rate:g} Hz.")
    return Conversion(columns, np.array(factors, np.float32), rates)


def units_of(spec: InputSpec) -> tuple[str, ...]:
    return spec.units or ("",) * len(spec.channels)


def stated_units(given: Sequence[str], units: Sequence[str], setting: str) -> list[str]:
    """`assigned`, where each of `given` must find its channels if the model's have units."""
    own = assigned(given, units)
    if all(units) and (unused := [u for u in given if (known_unit(u) or u) not in own]):
        raise UserError(
            f"{setting} has {listing(unused)}, but the model takes "
            f"{listing(dict.fromkeys(units))}. Give one unit for each quantity, or one a channel."
        )
    return own


def column_names(inputs: Inputs) -> dict[str, tuple[str, ...]]:
    """By stream, what one table calls its channels. A name that two share starts with its own."""
    signals = {name: spec.channels for name, spec in inputs.items() if not spec.frame_size}
    uses = Counter(channel for channels in signals.values() for channel in channels)
    return {
        name: tuple(f"{name}_{own}" if uses[own] > 1 else own for own in channels)
        for name, channels in signals.items()
    }


def duration(recording: Recording, lead: str) -> float | None:
    """In seconds, by the clock of the stream `lead`, of its clip, or of any other stream."""
    streams = recording.streams
    if VIDEO in streams and not (lead in streams and streams[lead].rate):
        times = streams[VIDEO].values[:, 0]
        return float(times[-1] + np.median(np.diff(times)))
    clocks = (recording.clock(lead), *streams.values())
    return next((len(own.values) / own.rate for own in clocks if own.rate), None)


def adapted(dataset: Dataset, inputs: Inputs) -> Dataset:
    """Recordings with just the model's streams. The first has a rate wherever time is known."""
    dataset = with_model_clips(dataset, inputs)
    streams, source = dataset.recordings[0].streams, dataset.path or dataset.name
    plans = {}
    for name, columns in column_names(inputs).items():
        origin = name if name in streams else next(iter(streams))
        spec = inputs[name] if name in streams else replace(inputs[name], channels=columns)
        own = streams[origin]
        plans[name] = origin, conversion(own.channels, own.units, own.rate, spec, source)
    return replace(
        dataset, recordings=tuple(_adapted(r, inputs, plans) for r in dataset.recordings)
    )


def _adapted(
    recording: Recording, inputs: Inputs, plans: Mapping[str, tuple[str, Conversion]]
) -> Recording:
    def stream(name: str, spec: InputSpec) -> Stream:
        if name not in plans:  # A video's frames stay in the clip; this only counts its time.
            return recording.clock(name)
        origin, convert = plans[name]
        own = recording.streams[origin]
        rate = spec.rate if convert.rates else own.rate
        recorded = own.recorded_rate or own.rate
        return Stream(convert(own.values), spec.channels, rate, spec.units, recorded)

    streams, lead = {name: stream(name, spec) for name, spec in inputs.items()}, next(iter(inputs))
    count, seconds = len(streams[lead].values), duration(recording, lead)
    rate = streams[lead].rate or (count / seconds if seconds else inputs[lead].rate)
    streams[lead] = replace(streams[lead], rate=rate)
    pace = count / len(recording.first.values)
    runs = [Run(round(a * pace), round(b * pace), label) for a, b, label in recording.runs]
    start = recording.start if seconds else recording.start / (rate or 1)
    return replace(recording, streams=streams, runs=tuple(runs), start=start)
