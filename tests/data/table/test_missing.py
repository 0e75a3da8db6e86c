import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset

ROWS = np.arange(60)


def test_useless_columns_are_left_out_with_one_note(read, xyz, caplog):
    useless = {"lat": [""] * 60, "emg": [0.5, *["NaN"] * 59], "satellites": ["5 / 20"] * 60}
    assert read({**xyz, **useless})[0].first.channels == ("x", "y", "z")
    (note,) = caplog.messages
    assert note.endswith("no usable values: lat, emg, satellites.")
    with pytest.raises(UserError, match=r"'emg'.*59 missing"):
        read({**xyz, **useless}, channels="x,emg")


def test_a_channel_that_few_files_lack_is_not_dropped_from_all(write, read, xyz):
    for name in "abc":
        write({**xyz, "emg": xyz["x"] if name == "a" else [""] * 60}, f"{name}.csv")
    assert read()[0].first.channels == ("x", "y", "z")
    write({**xyz, "emg": xyz["x"]}, "b.csv")
    with pytest.raises(UserError, match=r"c\.csv: there are no values for emg.*data\.exclude"):
        read()
    assert len(read(exclude="c.csv")[0].first.channels) == 4
    assert len(read(ignore="emg")) == 3


def test_a_slow_channel_is_interpolated_within_each_person(read, xyz):
    pulse = np.array([70, 74, 71, 90, 95, 92])
    cells = np.where(ROWS % 10, "", np.repeat(pulse, 10).astype(str))
    recordings = read({"time": ROWS / 10, "user": ROWS // 30, **xyz, "pulse": cells})
    for recording, known in zip(recordings, pulse.reshape(2, 3), strict=True):
        expected = np.interp(ROWS[:30], [0, 10, 20], known)
        np.testing.assert_allclose(recording.first.values[:, 3], expected, rtol=1e-6)


def test_rows_of_zeros_are_gaps_or_holes(read, values, caplog):
    points = 300 + values
    points[[5, *range(20, 40)]] = 0
    columns = {"time": ROWS / 30, **dict(zip("xyz", points.T, strict=True))}
    first, second = read(columns)
    assert (len(first.first.values), len(second.first.values)) == (20, 20)
    np.testing.assert_allclose(first.first.values[5], points[[4, 6]].mean(axis=0), rtol=1e-6)
    assert "exactly 0" in caplog.text
    np.testing.assert_array_equal(read(columns, format="plain")[0].first.values, np.float32(points))


@pytest.mark.parametrize(
    "signal",
    [
        np.sin(np.outer(ROWS, [0.3, 0.5, 0.8])),
        np.random.default_rng(0).integers(1, 9, (60, 3)) * (ROWS[:, None] // 20) ** 8,
        np.sin(ROWS[:, None] + [0, 1, 2]) * (ROWS[:, None] >= 20),
    ],
    ids=["passes through zero", "counts at rest", "a gyroscope at rest"],
)
def test_true_zeros_stay(read, signal):
    (recording,) = read(dict(zip("xyz", signal.T, strict=True)))
    np.testing.assert_array_equal(recording.first.values, np.float32(signal))


def test_a_class_without_load_keeps_its_zeros(read, values):
    pressures = (300 + values) * (ROWS[:, None] >= 20)
    columns = dict(zip(("heel", "arch", "toe"), pressures.T, strict=True))
    (recording,) = read({**columns, "label": np.where(ROWS < 20, "lie", "stand")})
    assert recording.runs == ((0, 20, "lie"), (20, 60, "stand"))


def test_a_row_of_metadata_is_not_taken_for_a_sample(read, lines, values):
    with pytest.raises(UserError, match=r"line 2, column 'x'.*metadata"):
        read("x,y,z\n1710410400000,50,0\n" + lines(*values.T))


def test_rows_with_no_value_at_all_do_not_count_against_the_columns(read, values):
    values[:35] = np.nan
    (recording,) = read({"frame": ROWS, **dict(zip("xyz", values.T, strict=True))})
    np.testing.assert_array_equal(recording.first.values, values[35:].astype("f"))
    assert recording.dropped == {"missing values": 35}


def test_reading_again_for_an_old_run_repeats_no_warning(write, values, caplog):
    points = (300 + values) * (ROWS[:, None] != 5)
    path = write(dict(zip("xyz", points.T, strict=True)))
    assert load_dataset("table", path).notes == load_dataset("table", path, screen=False).notes
    assert caplog.text.count("exactly 0") == 1
