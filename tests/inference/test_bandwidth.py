import numpy as np
import pytest
from scipy import signal

from jaxhar.inference.bandwidth import fit_restorer, log_powers


def hiss(count, seed):
    """White noise `[count, 128, 2]`, whose size differs a hundredfold between windows."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 128, 2)) * 10 ** rng.uniform(-1, 1, (count, 1, 1))


def band(x, low, high):
    """Each window's power between these fractions of the rate."""
    frequencies, power = signal.periodogram(x, window="hann", axis=1)
    return power[:, (frequencies > low) & (frequencies < high)].mean(axis=(1, 2))


@pytest.mark.parametrize("length", [128, 90])
def test_each_window_gets_back_its_own_high_band_and_keeps_its_low_one(length):
    mask, scale = np.tile(np.arange(128) < length, (300, 1)), np.ones(2)
    restore = fit_restorer(log_powers(hiss(300, 0), mask), scale, 128, 0.5)
    full = hiss(40, 1)
    slow = signal.resample(signal.resample(full, 64, axis=1), 128, axis=1) * mask[:40, :, None]
    restored = restore(slow, mask[:40])
    assert not restored[:, length:].any()
    np.testing.assert_allclose(restore(slow[:1], mask[:1]), restored[:1], atol=1e-5)
    full, slow, restored = (x[:, :length] for x in (full, slow, restored))
    assert (band(slow, 0.3, 0.5) < 0.01 * band(full, 0.3, 0.5)).all()
    assert np.median(abs(np.log(band(restored, 0.3, 0.5) / band(full, 0.3, 0.5)))) < 0.4
    np.testing.assert_allclose(band(restored, 0, 0.12), band(slow, 0, 0.12), rtol=0.3)
