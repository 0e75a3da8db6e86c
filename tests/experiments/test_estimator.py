import pickle
import shutil

import jax
import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import jaxhar
from jaxhar import HARClassifier
from jaxhar.core.errors import UserError
from jaxhar.data.arrays import to_time_first
from jaxhar.data.windows import Windows
from jaxhar.experiments import training
from jaxhar.experiments.config import make_config
from jaxhar.experiments.training import train_and_evaluate
from jaxhar.inference.model import load_model
from tests.clips import NAMED, standing
from tests.support import OWN_MODEL, Frame

LABELS = np.array(["walk", "run", "sit"])


def wave(kind, steps, rng):
    phase = 2 * np.pi * ((1 + 2 * kind) * np.linspace(0, 1, steps) + rng.random())
    return np.stack([np.sin(phase), np.cos(phase) + kind], axis=1) + rng.normal(0, 0.1, (steps, 2))


def examples(sizes=(32,), seed=0):
    """Twelve clips of each of four people."""
    rng, kinds = np.random.default_rng(seed), np.arange(48) % 3
    clips = [wave(kind, rng.choice(sizes), rng).astype(np.float32) for kind in kinds]
    return clips, LABELS[kinds], np.repeat(["ann", "bo", "cy", "di"], 12)


CLIPS, Y, PEOPLE = examples()
X, NEW = np.stack(CLIPS), np.stack(examples(seed=1)[0])


def small(**params):
    return HARClassifier("esn", **{"units": 16} | params)


@pytest.fixture(scope="module")
def fitted():
    return small(rate=20, channels=["ax (g)", "ay (g)"]).fit(X, Y, PEOPLE)


@pytest.fixture
def members(monkeypatch):
    """The members that reach the engine."""
    seen, train = [], training.train_population

    def watched(recipe, data, population, *rest):
        seen.extend(population)
        return train(recipe, data, population, *rest)

    monkeypatch.setattr(training, "train_population", watched)
    return seen


def test_it_learns_what_the_train_command_does_and_saves_it_alike(tmp_path, fitted):
    people = [*PEOPLE, *["new"] * 48]
    arrays = {"X": [*X, *NEW], "y": [*Y, *Y], "subjects": people, "channels": fitted.channels}
    np.savez(tmp_path / "x.npz", rate=20, **arrays)
    values = {"data.path": tmp_path / "x.npz", "data.window": 32, "split.test_subjects": "new"}
    train_and_evaluate(
        make_config(values | {"model.name": "esn", "model.units": 16}), tmp_path / "a"
    )
    fitted.save(tmp_path / "b")
    theirs, ours = (load_model(tmp_path / name / "model") for name in "ab")
    assert ours.task == theirs.task
    for model in (theirs, ours):
        expected = model.predict_proba(Windows({"signal": NEW}, {}))
        np.testing.assert_allclose(fitted.predict_proba(NEW), expected, atol=1e-4)
    np.testing.assert_array_equal(jaxhar.load(tmp_path / "b").predict(NEW), fitted.predict(NEW))
    assert fitted.classes_.tolist() == ["run", "sit", "walk"]
    assert fitted.score(NEW, Y) == 1
    with pytest.raises(FileExistsError):
        fitted.save(tmp_path / "a")


def test_it_pickles_and_a_clone_fits_without_compiling(fitted, caplog):
    expected = fitted.predict_proba(NEW)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(NEW), expected)
    copy = clone(fitted)
    with pytest.raises(NotFittedError):
        copy.predict(NEW)
    with jax.log_compiles():
        np.testing.assert_array_equal(copy.fit(CLIPS, Y, PEOPLE).predict_proba(NEW), expected)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


@pytest.mark.parametrize("labels", [np.array([10, 2, -1]), np.array([True, False, True])])
def test_labels_keep_their_type(labels):
    y = labels[np.arange(48) % 3]
    model = small().fit(X, y)
    np.testing.assert_array_equal(model.classes_, np.unique(y), strict=True)
    np.testing.assert_array_equal(model.predict(X), y, strict=True)


def test_a_class_of_one_example_and_a_lone_group():
    model = small().fit(X, ["odd", *Y[1:]], groups=np.zeros(48))
    assert model.predict_proba(NEW).shape == (48, 4)
    assert model.score(NEW, Y) > 0.9


def test_unequal_clips_also_longer_and_shorter_than_in_fit(fitted):
    clips, y, people = examples(sizes=range(24, 40))
    clips[0] = wave(0, 100_000, np.random.default_rng(0))
    model = small().fit(np.array(clips, object), y, people)
    assert model.task_.inputs["signal"].length <= 80
    others = examples(sizes=(22, 30, 90), seed=1)[0]
    assert model.score(others, y) > 0.9
    assert fitted.score(others, y) > 0.9
    np.testing.assert_allclose(
        model.predict_proba(others[:1]), model.predict_proba(others)[:1], atol=1e-6
    )
    with pytest.raises(ValueError, match=r"single example as \[x\]"):
        model.predict(others[0])


def test_a_grid_search_routes_groups_through_a_pipeline(members):
    pipeline = make_pipeline(FunctionTransformer(np.negative), small())
    grid = {"harclassifier__input_scale": [1e-9, 1.0], "harclassifier__model__leak": [0.5]}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(2), error_score="raise")
        search.fit(X, Y, groups=PEOPLE)
    assert search.best_params_["harclassifier__input_scale"] == 1.0
    assert search.best_score_ > 0.9
    assert members[-1].hyper["reservoir.leak"] == 0.5
    assert len(set(zip(PEOPLE, members[-1].folds, strict=True))) == len(set(members[-1].folds)) == 4


def test_cross_validation_hands_each_fit_its_own_groups(members):
    folds = GroupKFold(2)
    scores = cross_validate(small(), CLIPS, Y, groups=PEOPLE, cv=folds, params={"groups": PEOPLE})
    assert min(scores["test_score"]) > 0.9
    assert [np.ptp(m.folds.reshape(2, 12), axis=1).tolist() for m in members] == [[0, 0]] * 2


def test_a_network_validates_on_whole_people_and_then_trains_on_all(members):
    model = HARClassifier("mlp", first_units=8, hidden_units=8, epochs=12, learning_rate=0.03)
    assert model.fit(X, Y, PEOPLE).score(NEW, Y) > 0.9
    first, final = members
    assert len(set(PEOPLE[first.validation])) == 1
    assert not set(PEOPLE[first.validation]) & set(PEOPLE[first.train])
    assert len(final.train) == 48
    assert final.hyper["network.epochs"] == model.record_["network"]["chosen_epoch"]


def test_joints_names_switch_centring_on():
    rng = np.random.default_rng(0)
    skeletons = standing().reshape(12, -1) + rng.normal(0, 0.01, (12, 12, len(NAMED)))

    def stages(names):
        return small(channels=names, layout="time_first").fit(skeletons, Y[:12]).state_

    assert "centre_signal" in stages(NAMED)
    assert "centre_signal" not in stages(None)


def moving(steps, channels):
    """Channels with levels of their own that drift slowly, as joints do."""
    rng = np.random.default_rng(0)
    return rng.normal(size=channels) + rng.normal(0, 0.02, (20, steps, channels)).cumsum(axis=1)


@pytest.mark.parametrize("shape", [(128, 9), (128, 1), (60, 75), (30, 99), (75, 60), (64, 64)])
def test_the_layout_is_told_from_shape_and_smoothness(shape):
    x = moving(*shape)
    np.testing.assert_array_equal(to_time_first(x, "auto", None), x)
    with pytest.raises(UserError, match="looks transposed"):
        to_time_first(x.swapaxes(1, 2), "auto", None)
    np.testing.assert_array_equal(to_time_first(x.swapaxes(1, 2), "channels_first", None), x)
    assert to_time_first(x.swapaxes(1, 2), "time_first", None)[0].shape == shape[::-1]


@pytest.mark.parametrize(
    ("width", "channels", "timed", "shape"),
    [
        (4, None, False, (1, 4)),
        (4, None, True, (4, 1)),
        (4, 1, False, (4, 1)),
        (40, None, False, (40, 1)),
        (40, 40, True, (1, 40)),
    ],
)
def test_two_axes_are_a_series_or_a_row_of_features(width, channels, timed, shape):
    assert to_time_first(np.ones((3, width)), "auto", channels, timed)[0].shape == shape


def with_value(value):
    x = X.astype(float)
    x[5, 7, 1] = value
    return x


@pytest.mark.parametrize(
    ("params", "x", "y", "message"),
    [
        ({}, X.swapaxes(1, 2), Y, "looks transposed"),
        ({"channels": "a,b"}, X[:, :8].swapaxes(1, 2), Y, "looks transposed"),
        ({}, [clip.T for clip in examples((8, 9))[0]], Y, "looks transposed"),
        ({"channels": "a,b,c"}, X, Y, "3 channels are expected"),
        ({}, with_value(np.nan), Y, r"example 5 has NaN.* at \[7, 1\]"),
        ({}, with_value(1e300), Y, "example 5 has NaN, infinity"),
        ({}, [*CLIPS[1:], np.zeros((0, 2))], Y, "example 47 has the shape"),
        ({}, X[..., None], Y, "example 0 has the shape"),
        ({}, X, ["sit"] * 48, "one class"),
        ({}, X, [None, *Y[1:]], "label"),
        ({}, X, Y[1:], "inconsistent numbers"),
        ({"unit": 3}, X, Y, "Did you mean units"),
        ({"units": 0}, X, Y, "^units is 0"),
        ({"rate": -1}, X, Y, "^rate is -1"),
        ({"layout": "aeon"}, X, Y, "channels_first"),
    ],
)
def test_bad_input_to_fit(params, x, y, message):
    with pytest.raises(ValueError, match=message):
        small(**params).fit(x, y)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.swapaxes(1, 2), "looks transposed"),
        (X[:, :, :1], "2 channels are expected"),
        (X[:, :20], "20 steps, but those in fit had 32"),
        (with_value(np.inf), "example 5"),
    ],
)
def test_bad_input_to_predict(fitted, x, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(x)


def test_a_mistyped_parameter_is_refused_at_once():
    with pytest.raises(ValueError, match="Did you mean leak"):
        small().set_params(laek=0.1)


def test_data_frames_go_by_their_columns_names(fitted):
    model = small(rate=20).fit([Frame(x, fitted.channels) for x in X], Y, PEOPLE)
    assert model.task_ == fitted.task_
    turned = [Frame(x[:, ::-1], fitted.channels[::-1]) for x in NEW]
    np.testing.assert_array_equal(model.predict_proba(turned), fitted.predict_proba(NEW))
    with pytest.raises(ValueError, match="example 0 lacks the columns ay"):
        model.predict([Frame(NEW[0], ["ax (g)", "other"])])


@pytest.mark.parametrize(
    "check",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_parameters_default_constructible",
        "check_no_attributes_set_in_init",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimator_cloneable",
    ],
)
def test_scikit_learns_checks_of_parameters(check):
    getattr(estimator_checks, check)("HARClassifier", small())


def test_a_fitted_model_is_not_changed_by_an_edit_to_its_file(tmp_path):
    path = shutil.copyfile(OWN_MODEL, tmp_path / "mine.py")
    model = HARClassifier(str(path), epochs=4, learning_rate=0.05, validation_fraction=0).fit(X, Y)
    expected = model.predict_proba(NEW)
    path.write_text(path.read_text().replace("nn.relu", "0 * "))
    np.testing.assert_array_equal(model.predict_proba(NEW), expected)
    path.unlink()
    model.save(tmp_path)
    np.testing.assert_allclose(jaxhar.load(tmp_path).predict_proba(NEW), expected, atol=1e-6)
