import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from jaxhar.features.selection import Ranking, assign_folds, forward_selection

select = jax.jit(forward_selection)


def examples(seed):
    """Features 1 and 4 tell the classes apart, 2 nearly repeats 1, and 6 is constant."""
    rng = np.random.default_rng(seed)
    labels, x = rng.integers(0, 4, 90), rng.normal(size=(90, 3, 7))
    x[:, :, 1] += 1.5 * (labels % 2)[:, None]
    x[:, :, 4] += 1.5 * (labels // 2)[:, None]
    x[:, :, 2], x[:, :, 6] = x[:, :, 1] + 0.3 * x[:, :, 2], 0
    return x.astype(np.float32), np.eye(4, dtype=np.float32)[labels], np.arange(90) % (3 + seed)


def plain_loop(x, targets, folds, penalty):
    def score(features):
        flat, scores = x[:, :, features].reshape(len(x), -1).astype(float), np.zeros(targets.shape)
        for held in folds == np.unique(folds)[:, None]:
            ridge = Ridge(penalty * (~held).sum()).fit(flat[~held], targets[~held])
            scores[held] = ridge.predict(flat[held])
        return np.mean(scores.argmax(1) == targets.argmax(1)), -np.square(scores - targets).sum()

    order, accuracies = [], []
    for _ in range(x.shape[2]):
        scores_by_feature = {
            new: score([*order, new]) for new in range(x.shape[2]) if new not in order
        }
        order.append(max(scores_by_feature, key=scores_by_feature.get))
        accuracies.append(scores_by_feature[order[-1]][0])
    return order, accuracies


@pytest.mark.parametrize("seed", range(3))
def test_the_batch_equals_a_plain_loop_and_ignores_padding(seed):
    x, targets, folds = examples(seed)
    ranking = select(x, targets, np.float32(np.arange(90) < 80), folds, 0.1)
    order, accuracies = plain_loop(x[:80], targets[:80], folds[:80], 0.1)
    assert ranking.order.tolist() == order
    np.testing.assert_allclose(ranking.accuracies, accuracies, atol=1e-6)
    assert set(order[:2]) in ({1, 4}, {2, 4})


def test_the_longest_of_the_best_prefixes_is_kept():
    ranking = Ranking(np.array([3, 0, 2, 1]), np.array([0.5, 0.9, 0.9, 0.8]))
    assert ranking.mask.tolist() == [True, False, True, True]


def test_folds_keep_people_together_and_split_a_single_person():
    assign, weights = jax.jit(assign_folds), np.array([1, 1, 1, 1, 0])
    assert assign(np.array([12, 2, 12, 7, 0]), weights)[:4].tolist() == [2, 0, 2, 1]
    assert len(set(assign(np.full(5, 3), weights)[:4].tolist())) == 4
