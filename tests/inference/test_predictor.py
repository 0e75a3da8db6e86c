import csv

import jax
import numpy as np
import pyarrow
import pytest

import jaxhar
from jaxhar.core.errors import UserError
from tests.inference.conftest import (
    CHANNELS,
    MOVES,
    STRIDE,
    TO_OTHER_UNITS,
    UNITS,
    WINDOW,
    record,
    write_columns,
)
from tests.support import Frame

VALUES = record()[1][150:450]
WINDOWS = np.stack([VALUES[at : at + WINDOW] for at in range(0, 300 - WINDOW + 1, STRIDE)])


def pushed(stream, values, cuts):
    return [r for part in np.split(values, cuts) for r in stream.push(part)] + stream.finish()


def test_it_says_what_it_takes(trained):
    model = jaxhar.load(str(trained / "model"))
    assert (model.classes, model.channels) == (tuple(sorted(MOVES)), tuple(CHANNELS))
    assert (model.units, model.rate, model.window, model.stride) == (tuple(UNITS), 25, 32, 12)


def test_windows_get_the_runs_own_predictions(model, trained):
    values = record([(label, 12) for label in MOVES], seed=5)[1]
    rows = list(csv.DictReader((trained / "predictions.csv").read_text().splitlines()))
    windows = np.stack([values[round(25 * float(row["start"])) :][:WINDOW] for row in rows])
    assert model.predict(windows).tolist() == [row["predicted"].lstrip("'") for row in rows]
    stored = [float(row["confidence"]) for row in rows]
    np.testing.assert_allclose(model.predict_proba(windows).max(axis=1), stored, atol=1e-4)


def test_every_form_of_input_agrees(model):
    expected = model.predict_proba(WINDOWS)
    for x in (VALUES, VALUES.tolist(), list(WINDOWS), {"signal": WINDOWS}):
        np.testing.assert_array_equal(model.predict_proba(x), expected)
    np.testing.assert_allclose(model.predict_proba(WINDOWS[3]), expected[3:4], atol=1e-5)
    other = {"channels": [*CHANNELS[::-1], "spare"], "units": "deg/s, m/s²"}
    turned = np.c_[(VALUES * TO_OTHER_UNITS)[:, ::-1], np.full(300, np.nan)]
    np.testing.assert_allclose(model.predict_proba(turned, **other), expected, atol=1e-4)
    assert model.predict(WINDOWS[:0]).shape == (0,)


@pytest.mark.parametrize("rate", [25, 60])
def test_a_stream_equals_the_offline_windows_however_it_is_cut(model, rate):
    values = (record(rate=rate)[1] * TO_OTHER_UNITS)[6 * rate : 18 * rate, ::-1]
    form = {"rate": rate, "units": ["m/s^2", "deg/s"], "channels": CHANNELS[::-1]}
    offline = model.predict_proba(values, **form)
    drawn = np.sort(np.random.default_rng(0).integers(0, len(values), 40))
    results = [pushed(model.stream(**form), values, cuts) for cuts in ([], drawn, len(values))]
    whole, *others = ([r.probabilities for r in run] for run in results)
    np.testing.assert_allclose(whole, offline, atol=1e-5)
    np.testing.assert_array_equal(others, [whole, whole])
    assert [r.label for r in results[0]] == model.predict(values, **form).tolist()
    assert results[0][2][:2] == (24 / 25, 56 / 25)


def test_a_stream_keeps_little_and_survives_bad_input(model):
    stream, results = model.stream(stride=50), []
    for sample in np.r_[VALUES, np.zeros((50, 6))]:
        results += stream.push(sample)
        assert stream.held < WINDOW
        with pytest.raises(UserError, match="NaN"):
            stream.push(sample * np.nan)
    assert [r.start for r in results] == [0, 2, 4, 6, 8, 10, 12]
    assert (results[0].familiar, results[-1].familiar) == (True, False)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (WINDOWS.swapaxes(1, 2), r"x\[0\] has the shape \(6, 32\).* looks transposed"),
        (VALUES.T, "looks transposed"),
        (WINDOWS[..., :5], r"must be \[time, 6\], for the channels acc_x"),
        (np.where(np.eye(300, 6, -7), np.nan, VALUES), "NaN or infinity at sample 7 of acc_x"),
        (WINDOWS[:, :20], "has 20 samples .* windows have 32"),
        (VALUES[:20], "has 20 samples .* a window has 32"),
        ({"other": VALUES}, "x lacks signal"),
        ("walk.csv", "not an array of numbers"),
    ],
)
def test_bad_arrays_get_a_clear_error(model, x, message):
    with pytest.raises(UserError, match=message):
        model.predict(x)


def test_a_wrong_scale_warns(model):
    with pytest.warns(UserWarning, match=r"acc_x.*m/s"):
        model.predict(WINDOWS * TO_OTHER_UNITS)


def test_it_loads_where_jax_runs_with_other_settings(model, trained):
    before = dict(jax.config.values)
    with jax.enable_x64():
        theirs = jaxhar.load(trained).predict_proba(WINDOWS[:1])
    np.testing.assert_allclose(theirs, model.predict_proba(WINDOWS[:1]), atol=1e-5)
    assert dict(jax.config.values) == before


def test_refusals(trained, tmp_path):
    with pytest.raises(UserError, match="holds no trained model"):
        jaxhar.load(tmp_path)
    with pytest.raises(UserError, match=r"has no member 3. Choose from 0"):
        jaxhar.load(trained, member=3)


def test_data_frames_go_by_name_alone_in_lists_and_in_streams(model):
    expected, turned = model.predict_proba(WINDOWS[:2]), CHANNELS[::-1]
    frames = [Frame(WINDOWS[0], CHANNELS), Frame(WINDOWS[1, :, ::-1], turned)]
    np.testing.assert_allclose(model.predict_proba(frames), expected, atol=1e-6)
    noted = Frame(np.c_[WINDOWS[1, :, ::-1].astype(object), ["text"] * WINDOW], [*turned, "note"])
    np.testing.assert_allclose(model.predict_proba(noted), expected[1:], atol=1e-6)
    np.testing.assert_allclose(model.stream().push(noted)[0].probabilities, expected[1], atol=1e-6)
    with pytest.raises(UserError, match=r"acc_x \(mg\), but is taken to be in g"):
        model.stream().push(Frame(VALUES, ["acc_x (mg)", *CHANNELS[1:]]))


def test_a_data_frames_times_are_read_as_a_files_are(model, tmp_path):
    times, values, _ = record(rate=50)
    kept = (times < 20) | (times >= 24)
    header, table = ["time", *CHANNELS], np.c_[times, values][kept]
    expected = [
        row[:4] for row in model.timeline(write_columns(tmp_path / "a.csv", header, *table.T))
    ]
    assert (expected[-1][1], expected[3][:3]) == (38, (20, 24, "unknown"))
    columns = dict(zip(header, table.T, strict=True))
    for frame in (Frame(table, header), columns, pyarrow.table(columns)):
        assert [row[:4] for row in model.timeline(frame)] == expected
    with pytest.raises(UserError, match="has gaps in its times"):
        model.timeline({"signal": Frame(table, header)})
    probabilities = model.predict_proba(Frame(table[:500], header))
    np.testing.assert_allclose(probabilities, model.predict_proba(values[:500], rate=50), atol=1e-5)


def test_a_data_frame_without_times_takes_the_keywords_of_an_array(model):
    values = record(rate=50)[1] * TO_OTHER_UNITS
    form = {"rate": 50, "units": ["m/s^2", "deg/s"]}
    expected = [row[:3] for row in model.timeline(values, **form)]
    for names, extra in (CHANNELS, {}), ("abcdef", {"channels": CHANNELS}):
        assert [
            row[:3] for row in model.timeline(Frame(values, names), **form, **extra)
        ] == expected
