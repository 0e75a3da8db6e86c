"""Restores the high frequencies that a recording lacks if its rate is below the model's.

Resampling leaves those frequencies empty, which they are in no training window. A model that relies
on tremor or on the impact of a step is then confidently wrong. So we regress their power on that of
the low frequencies over the training windows, and add noise of the predicted power.

Throughout, `x` is `[windows, time, channels]` and `mask [windows, time]` is false at its padding.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxhar.data.recording import Recording
from jaxhar.data.windows import InputSpec, Windows
from jaxhar.inference.sensors import sample_mask

_SLOW_RATIO = 0.9  # A recording above this fraction of the model's rate loses nothing that matters.
_MIN_WINDOW = 8  # Samples. A shorter window has no useful spectrum.
_BANDS = 20
_PASSBAND = 0.8  # Anti-aliasing filters attenuate above this fraction of the Nyquist frequency.
_RIDGE_PENALTY = 0.1
_POWER_FLOOR = 1e-9  # As a fraction of a channel's variance.
_IMPACT_SAMPLES = 4  # How long an impact lasts, at the lower rate.

Rates = Mapping[str, float | None]  # By stream, the rate in Hz at which it was recorded.


def recorded_rates(recording: Recording) -> Rates:
    return {name: stream.recorded_rate for name, stream in recording.streams.items()}


def fit_spectra(inputs: Mapping[str, InputSpec], windows: Windows) -> dict[str, dict]:
    """Computes `TrainingSpectra.arrays` from training windows."""
    arrays = {}
    for name, spec in inputs.items():
        if spec.rate and spec.length >= _MIN_WINDOW and not spec.frame_size:
            x, mask = windows.streams[name], sample_mask(windows, name)
            deviation = x[mask].std(axis=0, dtype=float)
            scale = np.where(deviation > 0, deviation, 1)
            powers = log_powers(x / scale, mask).astype(np.float16)
            arrays[name] = {"scale": scale, "powers": powers}
    return arrays


@dataclass(frozen=True)
class TrainingSpectra:
    """The band powers of a model's training windows, for each stream that has a rate."""

    inputs: Mapping[str, InputSpec]
    arrays: Mapping[str, Mapping[str, np.ndarray]]
    _restorers: dict[tuple[str, float], "Restorer"] = field(default_factory=dict)

    def slow_streams(self, rates: Rates) -> dict[str, float]:
        """The streams that were recorded too slowly, each with its fraction of the model's rate."""
        ratios = {}
        for name in self.arrays:
            if (recorded := rates.get(name)) and (expected := self.inputs[name].rate):
                ratios[name] = float(f"{recorded / expected:.2g}")  # Similar rates share a fit.
        return {name: ratio for name, ratio in ratios.items() if ratio < _SLOW_RATIO}

    @np.errstate(all="ignore")  # Values far out of range overflow.
    def restore(self, windows: Windows, slow_streams: Mapping[str, float]) -> Windows:
        """Adds the missing high frequencies to those streams."""
        streams = dict(windows.streams)
        for name, ratio in slow_streams.items():
            if (name, ratio) not in self._restorers:
                powers, scale = self.arrays[name]["powers"], self.arrays[name]["scale"]
                steps = self.inputs[name].length
                self._restorers[name, ratio] = fit_restorer(powers, scale, steps, ratio)
            streams[name] = self._restorers[name, ratio](streams[name], sample_mask(windows, name))
        return Windows(streams, windows.lengths)


class Restorer(NamedTuple):
    """A ridge regression, in dual form, of the high bands' log power on the low bands'."""

    scale: np.ndarray  # [channels]
    rate_ratio: float  # The recorded rate over the model's.
    mean: np.ndarray  # [bands, channels]
    low_bands: np.ndarray  # [examples, low bands * channels]
    dual_weights: np.ndarray  # [examples, high bands * channels]

    def __call__(self, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        low = self.low_bands.shape[1] // len(self.scale)
        powers = log_powers(x / self.scale, mask)
        kernel = _flatten(powers[:, :low] - self.mean[:low]) @ self.low_bands.T
        predicted = (kernel @ self.dual_weights).reshape(powers[:, low:].shape) + self.mean[low:]
        missing = np.maximum(np.exp(predicted) - np.exp(powers[:, low:]), 0)
        envelope = _impact_envelope(x, mask, round(_IMPACT_SAMPLES / self.rate_ratio))
        return (x + _noise(missing, x.shape[1]) * envelope * self.scale).astype(np.float32)


def fit_restorer(powers: np.ndarray, scale: np.ndarray, steps: int, rate_ratio: float) -> Restorer:
    """Fits the regression for one recorded rate.

    Args:
        powers: The `log_powers` of the training windows, after they were divided by `scale`.
        scale: Each channel's standard deviation, `[channels]`.
        steps: The number of samples in a window.
        rate_ratio: The recorded rate over the model's.
    """
    low = int((_band_edges(steps)[1:] - 1 <= _PASSBAND * rate_ratio * steps / 2).sum())
    mean = powers.mean(axis=0, dtype=float)
    low_bands, high_bands = map(_flatten, np.split(powers - mean, [low], axis=1))
    gram = low_bands @ low_bands.T + _RIDGE_PENALTY * len(powers) * np.eye(len(powers))
    return Restorer(scale, rate_ratio, mean, low_bands, np.linalg.solve(gram, high_bands))


def log_powers(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`[windows, bands, channels]`. For white noise, the power in every band is the variance."""
    edges = _band_edges(x.shape[1])
    position = (np.arange(x.shape[1]) + 1) / (mask.sum(axis=1, keepdims=True) + 1)
    hann = (np.square(np.sin(np.pi * position)) * mask)[..., None]
    x = x - x.mean(axis=1, where=mask[..., None], keepdims=True)
    power = np.square(abs(np.fft.rfft(x * hann, axis=1))) / np.square(hann).sum(1, keepdims=True)
    band_means = np.add.reduceat(power, edges[:-1], axis=1) / np.diff(edges)[:, None]
    return np.log(band_means + _POWER_FLOOR)


def _band_edges(steps: int) -> np.ndarray:
    """The Fourier bins at which bands start and end. Bands widen with frequency."""
    return np.unique(np.geomspace(1, steps // 2 + 1, _BANDS + 1).round().astype(int))


def _noise(powers: np.ndarray, steps: int) -> np.ndarray:
    """Noise with `powers [windows, highest bands, channels]`. Every window has the same phases."""
    widths = np.diff(_band_edges(steps))[-powers.shape[1] :]
    amplitudes = np.repeat(np.sqrt(steps * powers), widths, axis=1)
    amplitudes = np.pad(amplitudes, ((0, 0), (steps // 2 + 1 - amplitudes.shape[1], 0), (0, 0)))
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(amplitudes.shape[1:]))
    return np.fft.irfft(amplitudes * phases, steps, axis=1)


def _impact_envelope(x: np.ndarray, mask: np.ndarray, width: int) -> np.ndarray:
    """Gains with a mean square of 1 that put the noise where the signal curves most sharply."""
    curvature = np.square(np.diff(x.astype(float), 2, axis=1)) * mask[:, 2:, None]
    sums = np.pad(curvature, ((0, 0), (width // 2 + 2, width), (0, 0))).cumsum(axis=1)
    local = (sums[:, width:] - sums[:, :-width])[:, : x.shape[1]] * mask[..., None]
    return np.sqrt(local / (local.mean(axis=1, where=mask[..., None], keepdims=True) + 1e-60))


def _flatten(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), x.shape[1] * x.shape[2])
