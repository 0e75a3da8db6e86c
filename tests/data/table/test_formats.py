"""Real exports, against NumPy's reading of the same files."""

import io
import zipfile

import numpy as np
import pytest

from jaxhar.data.table import read_table

ACC, GYRO = ("m/s^2",) * 3, ("rad/s",) * 3


@pytest.mark.parametrize(
    ("name", "first", "count", "units", "rate"),
    [
        ("actigraph", "Accelerometer X", 3, ("g",) * 3, 90),
        ("axivity", "column_2", 3, (), 100),
        ("harth", "back_x", 6, (), 50),
        ("motionsense", "attitude.roll", 12, ("rad",) * 3 + ("g",) * 3 + GYRO + ("g",) * 3, None),
        ("per/single_frame_landmarks.csv", "x_nose", 99, (), None),
        ("per/angles.csv", "right_elbow_right_shoulder_right_hip", 7, (), None),
        ("phyphox_comma", "Linear Acceleration x", 4, ("m/s^2",) * 4, 100),
        ("phyphox_semicolon", "accelerometer_X", 6, ACC + GYRO, 100.78),
        ("sensor_logger", "accelerometer_x", 6, ACC + GYRO, 100.28),
    ],
)
def test_channels_units_and_rate(real_data, name, first, count, units, rate):
    stream = read_table(real_data(f"samples/{name}"))[0].first
    assert (stream.channels[0], len(stream.channels)) == (first, count)
    assert (stream.units, stream.rate) == (units, rate)


def test_sensor_logger_keeps_its_samples_with_axes_in_order(real_data):
    folder = real_data("samples/sensor_logger")
    files = (folder / "Accelerometer.csv", folder / "Gyroscope.csv")
    expected = [np.loadtxt(file, delimiter=",", skiprows=1, usecols=(4, 3, 2)) for file in files]
    (recording,) = read_table(folder)
    np.testing.assert_array_equal(recording.first.values, np.hstack(expected).astype(np.float32))


def test_ui_prmd_reads_with_no_settings(real_data):
    path = real_data("ui_prmd.zip")
    with zipfile.ZipFile(path) as packed:
        file = io.BytesIO(packed.read("ui_prmd.csv"))
    expected = np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(1, 45))
    recordings = read_table(path)
    values = np.concatenate([recording.first.values for recording in recordings])
    np.testing.assert_array_equal(values, expected.astype(np.float32))
    assert [r.subject for r in recordings] == [f"s{n:02}" for n in range(1, 11)]
    assert len({run.label for r in recordings for run in r.runs}) == 10
