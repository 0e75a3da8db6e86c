import numpy as np
import pytest

from jaxhar.inference.novelty import channel_statistics, fit_neighbours


def test_padding_changes_no_statistic():
    x = np.random.default_rng(0).normal(size=(4, 20, 3))
    padded = channel_statistics(x, np.tile(np.arange(20) < 12, (4, 1)))
    np.testing.assert_allclose(padded, channel_statistics(x[:, :12], np.ones((4, 12), bool)))
    np.testing.assert_allclose(padded[..., 1], np.log(x[:, :12].std(1) + 1e-3))


def test_the_limit_comes_from_groups_that_are_left_out():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(3), 20)
    people = rng.normal(size=(3, 2, 4))[groups] + rng.normal(0, 0.01, (60, 2, 4))
    detector = fit_neighbours(people, groups, margin=1)
    apart = np.sqrt(np.square((people[:, None] - people) / detector.spread).mean(axis=(2, 3)))
    nearest = np.where(groups[:, None] == groups, np.inf, apart).min(axis=1)
    assert detector.limit == pytest.approx(np.quantile(nearest, 0.99), rel=1e-4)
