"""Reading for a model, including one that release 0.1 trained on a file that it misread."""

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.options import ReadOptions
from jaxhar.data.table.model_reader import read_expected
from jaxhar.data.table.reader import read_table
from jaxhar.data.table.saved_options import Expected

ROWS = np.arange(60)


def read_for(source, units, rate, first_release=False, **saved):
    expected = Expected(units, ["walk"], ReadOptions(**saved), rate, first_release)
    return read_expected(source, ReadOptions(resample=rate), expected)


def test_long_and_short_names_of_sensors_match(write, values):
    path = write({"Gyroscope X (rad/s)": values[:, 1], "Accelerometer X (g)": values[:, 0]})
    (recording,) = read_for(path, {"Acc X": "g", "gyr_x": "rad/s"}, 50)
    np.testing.assert_array_equal(recording.first.values[:, ::-1], values[:, 1::-1].astype("f"))


def test_a_data_frames_time_is_used(xyz):
    (recording,) = read_for({"time": ROWS / 25, **xyz}, dict.fromkeys("xyz", ""), 50)
    assert (len(recording.first.values), recording.first.recorded_rate) == (119, pytest.approx(25))


def test_a_time_that_goes_up_by_one_is_not_assumed_to_be_at_the_models_rate(write, xyz):
    path, units = write({"timestamp": ROWS, **xyz}), dict.fromkeys("xyz", "")
    with pytest.raises(UserError, match=r"data\.time_unit"):
        read_for(path, units, 50)
    assert len(read_for(path, units, 0)[0].first.values) == 60


def test_files_that_were_excluded_in_training_stay_so(write, tmp_path, xyz, caplog):
    write(xyz, "a.csv")
    write("not a table", "b.csv")
    assert len(read_for(tmp_path, dict.fromkeys("xyz", ""), 0, exclude="b.csv")) == 1
    assert "as in training: b.csv" in caplog.text


@pytest.mark.parametrize(
    ("model_rate", "first_release", "samples"), [(10, True, 60), (100, True, 60), (10, False, 6)]
)
def test_an_old_model_gets_the_rate_that_it_was_trained_on(
    write, lines, values, caplog, model_rate, first_release, samples
):
    path = write(
        "// MT\nPacketCounter,SampleTimeFine,Acc_X\n" + lines(ROWS, 100 * ROWS, values[:, 0])
    )
    (recording,) = read_for(path, {"Acc_X": ""}, model_rate, first_release)
    assert len(recording.first.values) == samples
    assert ("Retrain" in caplog.text) == (first_release and model_rate == 10)


def test_an_old_model_finds_its_numbered_channels(write, lines, values, caplog):
    path = write("bodyparts,nose,toe\ncoords,x,x\n" + lines(ROWS, *values.T[:2]))
    (recording,) = read_for(path, {"x": "", "x_2": ""}, 0, first_release=True)
    np.testing.assert_array_equal(recording.first.values, values[:, :2].astype("f"))
    assert "did not recognise an export of DeepLabCut" in caplog.text


@pytest.mark.parametrize(
    ("platform", "first_release", "sign"),
    [("ios", True, 1), ("ios", False, -1), ("android", True, 1)],
)
def test_an_old_model_keeps_the_iphones_sign(
    write, xyz, values, caplog, platform, first_release, sign
):
    write(f"platform\n{platform}\n", "Metadata.csv")
    path = write({"time": ROWS / 50, "seconds_elapsed": ROWS / 50, **xyz}, "Gravity.csv")
    (recording,) = read_for(path, dict.fromkeys("xyz", "m/s^2"), 50, first_release)
    np.testing.assert_array_equal(recording.first.values, np.float32(sign * values))
    assert ("Retrain" in caplog.text) == (platform == "ios" and first_release)


def test_an_old_model_still_reads_labels_whose_zone_is_unknown(write, tmp_path, xyz, caplog):
    write({"time (s)": 1_704_873_600 + 180 * ROWS, **xyz})
    write("start,end,label\n08:00:00,09:00:00,walk", "labels.csv")
    with pytest.raises(UserError, match=r"data\.time_zone"):
        read_for(tmp_path, dict.fromkeys("xyz", ""), 0)
    (recording,) = read_for(tmp_path, dict.fromkeys("xyz", ""), 0, first_release=True)
    assert recording.runs == ((0, 20, "walk"),)
    assert "taken to be in UTC" in caplog.text


def test_only_an_old_model_gets_the_rows_of_two_sensors_mixed(write, values, caplog):
    times = ROWS // 2 * 20 + ROWS % 2 * 7
    path = write({"time (ms)": times, "sensor": ["acc", "gyro"] * 30, "x": values[:, 0]})
    rate = read_table(path, ReadOptions(format="plain", ignore="sensor"))[0].first.rate
    expected = Expected({"x": ""}, ["walk"], ReadOptions(ignore="sensor"), rate, True)
    options = ReadOptions(ignore="sensor", resample=rate)
    assert read_expected(path, options, expected)[0].first.channels == ("x",)
    assert "Retrain" in caplog.text
    with pytest.raises(UserError, match=r"lacks the channels x.*acc_x"):
        read_for(path, {"x": ""}, 50)
