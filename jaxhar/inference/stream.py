"""Classifies live samples as they arrive."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxhar.core.errors import UserError
from jaxhar.data.recording import Dataset, Recording, Stream
from jaxhar.data.resample import Resampler
from jaxhar.data.windows import Windows, whole_recordings
from jaxhar.inference.inputs import ArrayReader, by_stream

# Takes one window, and returns its probabilities and why it is unfamiliar, or "".
Classifier = Callable[[Windows], tuple[np.ndarray, str]]


class WindowResult(NamedTuple):
    """The model's answer for one window.

    Attributes:
        start: Seconds from the first sample, or samples if there is no rate.
        end: Likewise.
        label: The most likely class.
        confidence: Its probability.
        probabilities: Those of all classes, `[classes]`.
        familiar: False for input that is unlike the training data, or comes from a sensor that is
            turned or lacks gravity. The label then means little.
    """

    start: float
    end: float
    label: str
    confidence: float
    probabilities: np.ndarray
    familiar: bool


class WindowStream:
    """Yields the windows that `predict_proba` would slide over all the samples pushed so far.

    Attributes:
        problem: Why the latest window was not `familiar`, such as a turned sensor; otherwise "".
    """

    def __init__(
        self,
        readers: Mapping[str, ArrayReader],
        classes: Sequence[str],
        classify: Classifier,
        window: int,
        stride: int,
    ) -> None:
        self._inputs = {name: reader.spec for name, reader in readers.items()}
        self._rate = next(iter(readers.values())).rate
        self._buffers = {name: _Buffer(reader, self._rate) for name, reader in readers.items()}
        self._classes, self._classify = classes, classify
        self._window, self._stride = window, stride
        self._start, self._finished = 0, False
        self.problem = ""

    @property
    def held(self) -> int:
        """The number of samples that are kept for later windows."""
        return sum(map(len, self._buffers.values()))

    def push(self, samples: Any) -> list[WindowResult]:
        """Adds samples. If they are refused, the stream stays as it was.

        Args:
            samples: `[time, channels]`, or one sample `[channels]`. A model of several streams
                takes a dict of these, which need not have every stream.

        Returns:
            A result for each window that these samples complete, which may be none.
        """
        if self._finished:
            raise UserError("This stream has finished. Start another with stream().")
        if not (isinstance(samples, Mapping) and samples.keys() <= self._inputs.keys()):
            samples = by_stream(samples, self._inputs)
        validated = {name: self._validate(name, values) for name, values in samples.items()}
        for name, values in validated.items():
            self._buffers[name].push(values)
        return self._complete_windows()

    def finish(self) -> list[WindowResult]:
        """Ends the stream.

        Returns:
            The results of any last windows that resampling was holding back.
        """
        if not self._finished:
            for buffer in self._buffers.values():
                buffer.finish()
        self._finished = True
        return self._complete_windows()

    def _validate(self, name: str, values: Any) -> np.ndarray:
        reader = self._buffers[name].reader
        values = reader.to_floats(values, reader.name)
        if not values.size:
            return values.reshape(0, len(reader.channels))
        return reader.validate(values[None] if values.ndim == 1 else values)

    def _complete_windows(self) -> list[WindowResult]:
        results = []
        while result := self._result(self._start, self._start + self._window):
            results.append(result)
            self._start += self._stride
        for buffer in self._buffers.values():
            buffer.drop_before(self._start)
        return results

    def _result(self, start: int, stop: int) -> WindowResult | None:
        streams = {}
        for name, buffer in self._buffers.items():
            if (stream := buffer.window(start, stop)) is None:
                return None
            streams[name] = stream
        window = whole_recordings(Dataset("x", (Recording("x", streams),)), self._inputs)
        probabilities, self.problem = self._classify(window)
        label, confidence = self._classes[int(probabilities.argmax())], float(probabilities.max())
        rate, familiar = self._rate or 1, not self.problem
        return WindowResult(start / rate, stop / rate, label, confidence, probabilities, familiar)


class _Buffer:
    """The samples of one stream that later windows need.

    Its methods count positions in samples of the model's first stream.
    """

    def __init__(self, reader: ArrayReader, first_rate: float | None) -> None:
        self.reader = reader
        ratio = reader.rate / first_rate if reader.rate and first_rate else 1
        self._ratio = Fraction(ratio).limit_denominator(10**6)
        width, rates = len(reader.spec.channels), reader.convert.rates
        self._resampler = Resampler(*rates, width) if rates else None
        self._samples, self._dropped = np.empty((0, width), np.float32), 0

    def __len__(self) -> int:
        return len(self._samples)

    def push(self, values: np.ndarray) -> None:
        values = self.reader.convert.arranged(values)
        self._append(self._resampler.push(values) if self._resampler else values)

    def finish(self) -> None:
        if self._resampler:
            self._append(self._resampler.finish())

    def window(self, start: int, stop: int) -> Stream | None:
        """The samples from `start` to `stop`, or None if some have yet to arrive."""
        first = self._offset(start)
        last = max(self._offset(stop), first + 1)
        if last > len(self._samples):
            return None
        return Stream(self._samples[first:last], self.reader.spec.channels)

    def drop_before(self, start: int) -> None:
        count = min(self._offset(start), len(self._samples))
        self._samples, self._dropped = self._samples[count:].copy(), self._dropped + count

    def _offset(self, position: int) -> int:
        return int(position * self._ratio) - self._dropped

    def _append(self, values: np.ndarray) -> None:
        self._samples = np.concatenate([self._samples, values])
