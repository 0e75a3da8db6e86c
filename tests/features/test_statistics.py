import jax
import numpy as np
from scipy import stats

from jaxhar.features.statistics import (
    channel_correlations,
    peak_features,
    range_statistics,
    temporal_statistics,
    window_features,
)

X = np.random.default_rng(0).normal(size=(2, 30, 3)).astype(np.float32)
VALID = np.ones((2, 30, 1), bool)


def test_temporal_statistics_match_numpy_and_scipy():
    signs = np.sign(X - X.mean(1, keepdims=True))
    expected = [X.mean(1), X.std(1), X.min(1), X.max(1), stats.skew(X, 1)]
    expected += [np.abs(np.diff(X, axis=1)).mean(1), (np.diff(signs, axis=1) != 0).mean(1)]
    np.testing.assert_allclose(
        jax.jit(temporal_statistics)(X, VALID), np.hstack(expected), atol=1e-5
    )


def test_channel_correlations_match_numpy():
    expected = np.corrcoef(X[0].T)[[0, 1, 0], [1, 2, 2]]
    np.testing.assert_allclose(jax.jit(channel_correlations)(X, VALID)[0], expected, atol=1e-5)


def test_the_peaks_of_a_wave_drawn_by_hand():
    wave = np.array([0, 2, 0, -5, -8, -3, 0, 6, 2, 1, 4, 1], np.float32)  # Its mean is 0.
    both = 10 + np.stack([wave, np.where(np.arange(12) == 0, 12, 0)])[..., None]
    drawn, single_peak = jax.jit(peak_features)(both, np.ones((2, 12, 1), bool))
    np.testing.assert_allclose(drawn, [-8, 2, 6, 4, *np.array([2, 4, -3, 3, 6]) / 12], atol=1e-5)
    np.testing.assert_allclose(single_peak, [11, 0, 0, 0, 1 / 12, 0, 0, 0, 0], atol=1e-5)


def test_padding_changes_nothing_and_flat_or_single_samples_stay_finite():
    padded = np.pad(X, ((0, 1), (0, 9), (0, 0)), constant_values=7.3)
    features = jax.jit(window_features)(padded, np.arange(39) < np.array([[30], [1], [39]]))
    expected = jax.jit(window_features)(X[:1], None)
    np.testing.assert_allclose(features[:1], expected, atol=1e-5)
    assert np.isfinite(features).all()
    np.testing.assert_allclose(features[2, 12:], 0)


def test_the_halves_of_an_odd_window_share_its_middle_step():
    x = np.array([1.0, 5, 3, 9, 12]).reshape(1, 5, 1)
    np.testing.assert_allclose(range_statistics(x)[0], [6, 1, 12, 3, 1, 5, 8, 3, 12], rtol=1e-6)
