import numpy as np
import pytest
from scipy import stats

from jaxhar.report.statistics import RankTests, half_interval, holm, paired_p_value, rank_tests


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


def test_the_rank_tests_match_a_hand_calculation():
    # The first model wins everywhere, and the second beats the third on all but the closest set.
    third = np.linspace(0.5, 0.6, 8)
    second = third + np.array([-1, 2, 3, 4, 5, 6, 7, 8]) / 100
    tests = rank_tests(np.stack([second + np.arange(2, 10) / 100, second, third], axis=1))
    assert tests.mean_ranks == [1, 17 / 8, 23 / 8]
    statistic = 12 / (8 * 3 * 4) * (8**2 + 17**2 + 23**2) - 3 * 8 * 4
    assert tests.friedman == pytest.approx((statistic, np.exp(-statistic / 2)))
    # Of the 256 ways to sign eight ranks, 2 are as extreme as no loss, and 4 as the smallest loss.
    assert tests.pairs == pytest.approx(dict.fromkeys([(0, 1), (0, 2), (1, 2)], 3 * 2 / 256))
    assert tests.indistinguishable() == []


def test_the_rank_tests_match_scipy_with_ties():
    scores = np.random.default_rng(0).integers(0, 6, (24, 4)) + np.arange(4)
    tests = rank_tests(scores / 10)
    assert tests.friedman == pytest.approx(tuple(stats.friedmanchisquare(*scores.T)))
    differences = [scores[:, i] - scores[:, j] for i, j in tests.pairs]
    raw = [stats.wilcoxon(d[d != 0]).pvalue for d in differences]
    assert list(tests.pairs.values()) == pytest.approx(holm(raw))


@pytest.mark.parametrize("models", [2, 3, 8])
def test_the_stated_number_of_data_sets_is_the_fewest_that_can_show_a_difference(models):
    def always_in_order(count):
        return rank_tests(np.arange(1, count + 1)[:, None] * np.arange(models) / 100)

    needed = always_in_order(2).data_sets_needed
    assert always_in_order(needed).differ(0, 1)
    assert always_in_order(needed - 1).indistinguishable() == [list(range(models))[::-1]]


def test_bars_join_the_longest_runs_without_a_difference():
    pairs = {(0, 1): 0.2, (0, 2): 0.3, (0, 3): 0.01, (1, 2): 0.9, (1, 3): 0.01, (2, 3): 0.5}
    assert RankTests([1, 2, 3, 4], (9, 0.01), pairs).indistinguishable() == [[0, 1, 2], [2, 3]]
    assert RankTests([1, 2, 3, 4], (3, 0.3), pairs).indistinguishable() == [[0, 1, 2, 3]]


def test_equal_scores_and_a_single_data_set_show_no_difference():
    assert rank_tests(np.ones((9, 3))) == RankTests(
        [2, 2, 2], (0, 1), dict.fromkeys([(0, 1), (0, 2), (1, 2)], 1)
    )
    assert rank_tests(np.array([[0.1, 0.3]])) == RankTests([2, 1], None, {})
