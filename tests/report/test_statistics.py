import numpy as np
import pytest
from scipy import stats

from jaxhar.report.statistics import half_interval, holm, paired_p_value


def test_the_interval_matches_scipy():
    values = [0.91, 0.85, 0.97, 0.9]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert half_interval(values) == pytest.approx((high - low) / 2)
    assert half_interval([0.9]) is None


def test_the_paired_test_matches_a_hand_calculation():
    # Differences 1, 2, 3 have t = 2 sqrt(3) on two degrees of freedom.
    assert paired_p_value([2, 4, 6], [1, 2, 3]) == pytest.approx(1 - np.sqrt(12 / 14))
    assert paired_p_value([1, 2], [1, 2]) == 1
    assert paired_p_value([2, 3], [1, 2]) is None
    assert paired_p_value([2], [1]) is None


def test_holms_correction_matches_a_hand_calculation():
    assert holm([0.04, None, 0.01, 0.03, 0.9]) == pytest.approx([0.09, None, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
