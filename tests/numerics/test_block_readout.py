import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from jaxhar.numerics import block_readout, wide_ridge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("features", [8, 90])
def test_the_wide_ridge_and_its_folds_match_scikit_learn(rng, features):
    x, y = rng.normal(size=(40, features)).astype("f"), rng.normal(size=(40, 3))
    folds = np.arange(40) % 5 - 1
    (held_out,) = wide_ridge.held_out_predictions(x, y, folds, np.array([2.0]))
    for train, test in PredefinedSplit(folds).split():
        expected = Ridge(2.0).fit(x[train], y[train]).predict(x[test])
        np.testing.assert_allclose(held_out[test], expected, atol=1e-4)
    weights = wide_ridge.ridge_weights(x - x.mean(axis=0), y - y.mean(axis=0), 2.0)
    np.testing.assert_allclose(weights, Ridge(2.0).fit(x, y).coef_.T, atol=1e-4)


def test_blocks_get_their_shares_whatever_their_size_and_scale(rng):
    labels, folds = np.arange(60) % 3, np.arange(60) // 15
    x = (rng.normal(size=(60, 12)) + np.eye(12)[labels]).astype("f")
    z = (x - x.mean(axis=0)) / x.std(axis=0) * np.sqrt([0.75 / 2] * 2 + [0.25 / 10] * 10)
    raw = np.column_stack([x[:, :2] * 50 + 7, x[:, 2:], np.ones(60, "f")])
    readout = block_readout.fit_blocks([(2, 3), (10, 1), (1, 9)], raw.copy(), labels, folds, 3, [2])
    ours, theirs = (
        raw @ readout.kernel + readout.bias,
        Ridge(2).fit(z, np.eye(3)[labels]).predict(z),
    )
    np.testing.assert_allclose(ours / ours.sum(axis=1, keepdims=True), theirs, atol=1e-4)
    held_out = cross_val_predict(Ridge(2), z, np.eye(3)[labels], cv=PredefinedSplit(folds))
    assert readout.accuracies[0] == np.mean(held_out.argmax(axis=1) == labels)


@pytest.mark.parametrize("most", [4096, 300])
def test_confidence_holds_on_new_examples_though_the_fit_is_perfect(rng, monkeypatch, most):
    monkeypatch.setattr(block_readout, "_MOST_CROSS_VALIDATED", most)
    labels = rng.integers(0, 3, 2400)
    x = (rng.normal(size=(2400, 800)) + 0.1 * rng.normal(size=(3, 800))[labels]).astype("f")
    folds = np.arange(400) % 5
    fit = block_readout.fit_blocks([(800, 1)], x[:400].copy(), labels[:400], folds, 3, [0.01])
    probabilities = special.softmax(x @ fit.kernel + fit.bias, axis=1)
    right = probabilities.argmax(axis=1) == labels
    assert right[:400].all()
    assert right[400:].mean() < 0.9
    assert probabilities[400:].max(axis=1).mean() == pytest.approx(right[400:].mean(), abs=0.08)
