from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

from jaxhar.inference.smoothing import (
    TimelineOptions,
    WindowPredictions,
    change_gains,
    smooth,
    viterbi,
)


@pytest.mark.parametrize("cost", [0, 0.7, 2, 50])
def test_the_path_is_the_best_of_all(cost):
    paths = np.array(list(product(range(3), repeat=7)))
    for scores in np.random.default_rng(0).normal(size=(10, 7, 3)):
        totals = scores[np.arange(7), paths].sum(1) - cost * np.count_nonzero(np.diff(paths), 1)
        np.testing.assert_array_equal(viterbi(scores, cost), paths[totals.argmax()])


def test_a_gain_is_a_likelihood_ratio_and_peaks_at_the_change():
    x = np.random.default_rng(0).normal(size=(80, 2)) * np.repeat([1, 4], [30, 50])[:, None] + 9
    fits = [norm.logpdf(part, part.mean(0), part.std(0)).sum() for part in (x[:30], x[30:], x)]
    assert change_gains(x)[29] == pytest.approx((fits[0] + fits[1] - fits[2]) / x.size, abs=5e-3)
    assert change_gains(x).argmax() == pytest.approx(29, abs=1)


def test_without_smoothing_every_window_keeps_its_label():
    spans = np.c_[np.arange(5), np.arange(5) + 1]
    probabilities = np.array([[0.9, 0.1], [0.35, 0.65], [0.9, 0.1], [0.9, 0.1], [0.9, 0.1]])
    predictions = WindowPredictions(spans, probabilities, np.array([0, 0, 0, 2, 0]))
    found = smooth(predictions, np.zeros((5, 1)), TimelineOptions(smoothing=0))
    assert [stretch[:2] for stretch in found] == [(1, 0), (2, 1), (3, 0), (4, -1), (5, 0)]
