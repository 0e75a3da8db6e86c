from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from jaxhar.core.errors import UserError
from jaxhar.data.resample import resample
from jaxhar.inference.predictor import Predictor
from jaxhar.inference.scores import summarise
from jaxhar.inference.timeline import GAP, TOO_SHORT, UNFAMILIAR
from tests.inference.conftest import (
    CHANNELS,
    HEADER,
    MOVES,
    PLAN,
    REST,
    RUN,
    TO_OTHER_UNITS,
    WALK,
    labels_at,
    record,
    write_columns,
)


@pytest.mark.parametrize("seed", range(100, 104))
def test_it_finds_every_activity_and_its_edges(model, seed):
    segments = model.timeline(record(seed=seed)[1])
    assert [segment.label for segment in segments] == [label for label, _ in PLAN]
    ends = np.cumsum([seconds for _, seconds in PLAN])
    np.testing.assert_allclose([segment.end for segment in segments], ends, atol=0.25)
    assert segments[0].start == 0
    assert all(a.end == b.start for a, b in pairwise(segments))


@pytest.mark.parametrize("rate", [20, 25, 104])
def test_other_units_rates_and_columns_give_the_same_timeline(model, clean, tmp_path, rate):
    times, values, _ = record(rate=rate)
    header = [f"{n.title().replace('_', '')} [{'m/s²' if 'acc' in n else '°/s'}]" for n in CHANNELS]
    columns = [*(values * TO_OTHER_UNITS).T[::-1], 1000 * times, times * 0 + 80]
    other = write_columns(tmp_path / "other.csv", [*header[::-1], "t (ms)", "battery"], *columns)
    grid = record()[0][:-2]
    same = labels_at(model.timeline(other), grid) == labels_at(model.timeline(clean), grid)
    assert same.mean() >= 0.98


@pytest.mark.parametrize("fault", ["noise", "dead", "dead gyroscope", "saturated", "shaking"])
def test_what_is_unlike_the_training_data_is_unknown(model, fault):
    times, values, _ = record([(WALK, 30)])
    part = values[250:500]
    part[:] = {
        "noise": np.random.default_rng(0).normal(part.mean(0), part.std(0), part.shape),
        "dead": part[0],
        "dead gyroscope": part * [1, 1, 1, 0, 0, 0],
        "saturated": np.clip(30 * part, -2, 2),
        "shaking": part + 0.8 * np.sin(2 * np.pi * 9 * times[:250, None]),
    }[fault]
    (timeline,) = model.timelines(values)
    assert [segment.label for segment in timeline.segments] == [WALK, "unknown", WALK]
    assert timeline.segments[1][:2] == pytest.approx((10, 20), abs=1)
    assert list(timeline.unanswered) == [UNFAMILIAR]


def test_gaps_and_scraps_are_unknown_and_the_times_stay_true(model, tmp_path):
    times, values, _ = record([(WALK, 40)])
    values[:25], values[700:900, 1] = np.nan, np.nan
    kept = np.r_[:250, 300:310, 400:1000]
    path = write_columns(tmp_path / "a.csv", ["time", *HEADER], 500 + times[kept], *values[kept].T)
    (timeline,) = model.timelines(path)
    assert [segment.end for segment in timeline.segments] == [1, 10, 16, 28, 36, 40]
    assert [segment.label for segment in timeline.segments] == ["unknown", WALK] * 3
    assert timeline.unanswered == pytest.approx({GAP: 14.6, TOO_SHORT: 0.4})


def test_a_recording_of_under_a_window(model):
    values = record([(RUN, 1)])[1]
    assert [segment[:3] for segment in model.timeline(values)] == [(0, 1, RUN)]
    with pytest.raises(UserError, match=r"has 9 samples .* window of 32"):
        model.timeline(values[:9])


def test_the_least_confidence_and_the_smoothing_can_be_set(model):
    values = record()[1]
    assert [segment[2:4] for segment in model.timeline(values, min_confidence=1)] == [
        ("unknown", 0)
    ]
    smooth = model.timeline(values, smoothing=20, min_confidence=0, stride=8)
    assert [segment.label for segment in smooth] == [REST, RUN, WALK, REST]
    with pytest.raises(UserError, match="Give 0 to 1"):
        model.timeline(values, min_confidence=50)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ((9.81, 1), r"acc_x, acc_y, acc_z look about .* larger .*`acc_x \(m/s\^2\)`"),
        ((1000, 1), "acc_x.*units='mg'"),
        ((0.1, 1), "acc_x.*smaller"),
        ((1, 57.3), "gyro_x, gyro_y, gyro_z .*units='deg/s'"),
    ],
)
@pytest.mark.parametrize("plan", [PLAN, [(REST, 10)]])
def test_a_scale_that_cannot_be_right_is_refused(model, tmp_path, factors, message, plan):
    values = record(plan)[1] * np.repeat(factors, 3)
    path = write_columns(tmp_path / "bare.csv", CHANNELS, *values.T)
    with pytest.raises(UserError, match=f"bare.csv: the values of {message}"):
        model.timeline(path)
    assert model.timeline(path, any_scale=True)


@pytest.mark.parametrize("label", MOVES)
def test_one_activity_alone_is_never_refused(model, label):
    assert [segment.label for segment in model.timeline(record([(label, 20)])[1])] == [label]


def test_scores_are_those_of_the_samples(model, tmp_path):
    times, values, labels = record()
    values[400:520] = values[400]
    truth = np.where((times > 2) & (times < 4), "", np.roll(labels, 10))
    columns = times, *values.T, truth, ["P1"] * len(times)
    path = write_columns(tmp_path / "a.csv", ["time", *HEADER, "activity", "user"], *columns)
    summary = summarise(timelines := model.timelines(path), model)
    pair = [array[truth != ""] for array in (truth, labels_at(timelines[0].segments, times + 1e-6))]
    scores = summary["scores"]
    assert scores["accuracy"] == pytest.approx(accuracy_score(*pair))
    assert scores["macro_f1"] == pytest.approx(f1_score(*pair, labels=[*MOVES], average="macro"))
    assert scores["unknown"] == pytest.approx(np.mean(pair[1] == "unknown"))
    assert scores["segment_f1"]["0.1"] == 2 * 5 / (6 + 5)  # The hole parts one true segment.
    assert summary["notes"] == [
        "not a score on unseen people: the model was trained or validated on P1"
    ]


def test_a_class_called_unknown_stays_apart_from_having_no_answer(model):
    classes = tuple("Unknown" if name == WALK else name for name in model.classes)
    task = replace(model.model.task, classes=classes)
    renamed = Predictor(replace(model.model, task=task), model.metadata, 0)
    values = record([(WALK, 20)])[1]
    values[250:] = 0
    assert [segment.label for segment in renamed.timeline(values)] == ["Unknown", "no answer"]


def test_a_lower_rate_is_made_up_for_in_files_arrays_and_streams_alike(model, tmp_path):
    times, values, _ = record(rate=12.5)
    path = write_columns(tmp_path / "slow.csv", ["time", *HEADER], times, *values.T)
    (note,) = summarise(timelines := model.timelines(path), model)["notes"]
    assert "recorded at 12.5 Hz, below the model's 25 Hz" in note
    assert [segment[:4] for segment in timelines[0].segments] == [
        segment[:4] for segment in model.timeline(values, rate=12.5)
    ]
    offline, stream = model.predict_proba(values, rate=12.5), model.stream(rate=12.5)
    streamed = [result.probabilities for result in stream.push(values) + stream.finish()]
    np.testing.assert_allclose(streamed, offline, atol=1e-5)
    assert abs(offline - model.predict_proba(resample(values, 12.5, 25))).max() > 1e-3
