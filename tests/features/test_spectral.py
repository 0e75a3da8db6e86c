import jax
import numpy as np
import pytest
from scipy import signal, stats

from jaxhar.features.spectral import (
    band_powers,
    log_spectrogram,
    power_spectrogram,
    tiled_image,
    z_score,
)

WINDOWS = np.random.default_rng(0).normal([0, 9.8, -1], [1, 0.5, 3], (2, 75, 3)).astype(np.float32)


def scipy_power(x, segment, hop):
    settings = {"detrend": False, "scaling": "spectrum", "axis": 1}
    power = signal.spectrogram(x.astype(float), 1, "hann", segment, segment - hop, **settings)[2]
    return power.transpose(0, 3, 2, 1)


@pytest.mark.parametrize(("segment", "hop"), [(32, 16), (15, 4), (75, 75), (2, 1)])
def test_power_agrees_with_scipy(segment, hop):
    ours = jax.jit(power_spectrogram, static_argnums=(1, 2))(WINDOWS, segment, hop)
    np.testing.assert_allclose(ours, scipy_power(WINDOWS, segment, hop), rtol=1e-4, atol=1e-7)


@jax.jit
def scores(x, mask=None):
    return z_score(log_spectrogram(x, 32, 16), mask)


@pytest.mark.parametrize("unit", [1, 1e-4, 16384])
def test_z_scores_agree_with_scipy_in_any_unit(unit):
    expected = [stats.zscore(window, axis=None) for window in np.log(scipy_power(WINDOWS, 32, 16))]
    np.testing.assert_allclose(scores(WINDOWS * np.float32(unit)), expected, atol=1e-3)


def test_padded_frames_are_blank_and_do_not_count():
    ours = scores(WINDOWS, np.array([[True, True, False], [True, True, True]]))
    expected = stats.zscore(np.log(scipy_power(WINDOWS, 32, 16))[0, :2], axis=None)
    np.testing.assert_allclose(ours[0, :2], expected, atol=1e-3)
    assert not np.any(ours[0, 2])


def test_silence_and_a_constant_stay_finite():
    flat = np.zeros_like(WINDOWS)
    flat[1, :, 0] = 5
    ours = np.asarray(scores(flat))
    np.testing.assert_allclose(ours[0], 0, atol=0.05)
    assert np.isfinite(ours).all()


def test_channels_are_tiled_in_reading_order_with_frequency_up():
    spectra = np.arange(1, 13, dtype=np.float32).reshape(1, 2, 3, 2)
    expected = [[2, 8, 4, 10], [1, 7, 3, 9], [6, 12, 0, 0], [5, 11, 0, 0]]
    np.testing.assert_array_equal(jax.jit(tiled_image, static_argnums=1)(spectra, 4)[0], expected)


@pytest.mark.parametrize(("steps", "frame"), [(100, 100), (600, 300)])
def test_bands_hold_all_of_the_power_that_scipy_finds(steps, frame):
    x, window = np.random.default_rng(0).normal(size=steps), np.hanning(frame + 2)[1:-1]
    power = signal.welch(
        x, window=window, noverlap=0, detrend=False, return_onesided=False, scaling="spectrum"
    )[1][1 : frame // 2 + 1] * (window.sum() ** 2 * 128 / frame)
    bands = np.exp(band_powers(x[None, :, None].astype("f"))[0])
    np.testing.assert_allclose([bands[0], bands.sum()], [power[0], power.sum()], rtol=1e-3)
