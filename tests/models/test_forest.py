import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.windows import InputSpec, Windows
from jaxhar.models import forest
from jaxhar.models.task import Task

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 16, 2)).astype(np.float32)


def features(x, kind, lengths=None):
    spec = InputSpec(("a", "b"), (), None, x.shape[1], padded=lengths is not None)
    windows = Windows({"x": x}, {} if lengths is None else {"x": lengths})
    return forest.window_features(Task({"x": spec}, ("p", "q")), windows, kind)


def test_the_minimal_features_match_numpy_in_any_number_of_blocks(monkeypatch):
    parts = X.mean(1), X.std(1), X.min(1), X.max(1), np.median(X, 1), abs(X).max(1)
    expected = np.hstack([*parts, np.sqrt((X**2).mean(1))])
    np.testing.assert_allclose(features(X, "minimal"), expected, atol=1e-5)
    monkeypatch.setattr(forest, "_BLOCK_VALUES", 7 * 32)
    np.testing.assert_allclose(features(X, "minimal"), expected, atol=1e-5)


def test_padding_changes_nothing_and_a_constant_channel_is_finite():
    x, lengths = X * [1, 0] + 9.81, RNG.integers(1, 17, 30).astype(np.int32)
    padded = np.where(np.arange(16)[:, None] < lengths[:, None, None], x, 1e6)
    first, second = (features(a.astype(np.float32), "standard", lengths) for a in (x, padded))
    np.testing.assert_array_equal(first, second)
    assert np.isfinite(first).all()


def test_a_row_of_features_is_used_as_it_is():
    np.testing.assert_array_equal(features(X[:, :1], "standard"), X[:, 0])


def test_the_forest_tells_frequencies_apart():
    labels = np.arange(30) % 2
    phases = (0.5 + 1.5 * labels[:, None]) * np.arange(16) + RNG.uniform(0, 6, (30, 1))
    table = features((np.sin(phases)[..., None] + 0.1 * X).astype(np.float32), "standard")
    model = forest.classifier(forest.Settings(trees=10), seed=0).fit(table[:20], labels[:20])
    np.testing.assert_array_equal(model.predict(table[20:]), labels[20:])


def test_an_unknown_feature_set_is_refused():
    with pytest.raises(UserError, match="Choose from standard, minimal"):
        forest.Settings(features="all")
