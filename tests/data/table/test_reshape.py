import numpy as np
import pytest

from jaxhar.core.errors import UserError

FAST, SLOW = np.arange(1000) / 1000, np.arange(100) / 100
EMG, ACC = np.sin(90 * FAST).round(6), np.cos(7 * SLOW).round(6)


def padded(column):
    return [*column, *[""] * (len(FAST) - len(column))]


@pytest.mark.parametrize(
    ("head", "columns"),
    [
        ("Sensor 1,\nEMG (mV),ACC X (G)\n1000 Hz,100 Hz\n", (EMG, ACC)),
        ("EMG (mV),ACC X (G)\n1000 Hz,100 Hz\n0.001 s,0.01 s\n", (EMG, ACC)),
        ("X[s],EMG (mV),X[s],ACC X (G)\n", (FAST, EMG, SLOW, ACC)),
    ],
    ids=["row of rates", "rates and periods", "a time for each"],
)
def test_channels_at_different_rates_cover_the_same_time(read, lines, head, columns):
    (recording,) = read(head + lines(*map(padded, columns)))
    stream = recording.first
    assert (stream.channels, stream.units, stream.rate) == (("EMG", "ACC X"), ("mV", "g"), 1000)
    np.testing.assert_array_equal(stream.values[:, 0], EMG.astype(np.float32))
    np.testing.assert_allclose(stream.values[:900, 1], np.cos(7 * FAST[:900]), atol=2e-3)


@pytest.mark.parametrize("settings", [{}, {"ignore": "sensor_type"}])
def test_rows_of_different_sensors_are_never_mixed(read, settings):
    times = np.c_[SLOW, SLOW + 0.003].ravel()
    x = np.c_[np.cos(7 * SLOW), 5 + np.sin(SLOW + 0.003)].ravel()
    columns = {"time": times, "sensor_type": ["ACC", "GYRO"] * 100, "x": x, "label": ["a"] * 200}
    (recording,) = read(columns, **settings)
    assert (recording.first.channels, recording.first.rate) == (("acc_x", "gyro_x"), 100)
    np.testing.assert_allclose(recording.first.values, np.c_[ACC, 5 + np.sin(SLOW)], atol=4e-3)
    assert recording.runs == ((0, 100, "a"),)


def test_one_row_for_each_joint(read, xyz, values):
    (recording,) = read({"frame": np.arange(60) // 2, "joint": ["head", "neck"] * 30, **xyz})
    assert recording.first.channels[::3] == ("head_x", "neck_x")
    np.testing.assert_array_equal(recording.first.values, values.reshape(30, 6).astype("f"))


def test_a_title_does_not_become_part_of_the_names(read, lines, values):
    for title in ("Trial 3,,", "Subject,Ann,"):
        assert read(f"{title}\nX,Y,Z\n" + lines(*values.T))[0].first.channels == ("X", "Y", "Z")


@pytest.mark.parametrize("end", ["\n", ",,,\n"])
def test_a_file_with_only_times_is_refused(read, lines, end):
    with pytest.raises(UserError, match="no channel has values"):
        read("Timestamp,X,Y,Z\n" + lines(SLOW, end=end))


def test_names_on_two_lines_and_repeated_names(read, lines, values, caplog):
    text = "Left,Right,Steps\nfoot,hand,\n" + lines(*values.T)
    assert read(text)[0].first.channels == ("foot", "hand", "Steps")
    assert not caplog.text
    assert read("Trial 3\nx,y,x\n" + lines(*values.T))[0].first.channels == ("x", "y", "x_2")
    assert "by their order" in caplog.text


def test_a_stray_row_is_not_a_sensor(read, values):
    sensors = ["acc", "gyro"] * 29 + ["started", ""]
    (recording,) = read({"time": np.arange(60) // 2 / 50, "sensor": sensors, "x": values[:, 0]})
    assert (recording.first.values.shape, recording.dropped) == (
        (29, 2),
        {"from no regular sensor": 2},
    )


def test_the_advice_for_interleaved_rows_separates_them(read, xyz, values):
    columns = {"time": np.arange(60) // 2 / 50, "position": ["wrist", "hip"] * 30, **xyz}
    with pytest.raises(UserError, match="rename the column to `sensor`"):
        read(columns)
    (recording,) = read(columns, columns="time,sensor,x,y,z")
    assert recording.first.channels[::3] == ("wrist_x", "hip_x")
    np.testing.assert_array_equal(recording.first.values, np.float32(values).reshape(30, 6))
