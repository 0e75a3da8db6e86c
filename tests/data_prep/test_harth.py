import shutil

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset
from jaxhar.data.summary import summarise

CHANNELS = "back_x,back_y,back_z,thigh_x,thigh_y,thigh_z"


def signal(seconds):
    return np.sin(np.outer(seconds, np.arange(1, 7)))


def write(file, seconds, labels, index=None):
    stamps = np.datetime64("2019-01-12") + np.round(seconds * 1000).astype("timedelta64[ms]")
    columns = [np.char.replace(stamps.astype(str), "T", " "), *signal(seconds).T, labels]
    header = ["timestamp", *CHANNELS.split(","), "label"]
    if index is not None:
        columns.insert(1 if index else 0, np.arange(len(seconds)))
        header.insert(1 if index else 0, index)
    file.parent.mkdir(exist_ok=True)
    np.savetxt(file, np.column_stack(columns), "%s", ",", header=",".join(header), comments="")


def test_the_official_zip_with_index_columns_another_rate_and_a_gap(tmp_path):
    seconds, labels = np.arange(400) / 50, np.repeat([6, 130], 200)
    write(tmp_path / "harth/S006.csv", np.arange(800) / 100, np.repeat(labels, 2))
    write(tmp_path / "harth/S015.csv", seconds, labels, index="index")
    write(tmp_path / "harth/S023.csv", seconds + 60 * (seconds >= 4), labels, index="")
    dataset = load_dataset("harth", shutil.make_archive(tmp_path / "set", "zip", tmp_path, "harth"))
    fast, plain, before, after = dataset.recordings
    assert [r.subject for r in dataset.recordings] == ["S006", "S015", "S023", "S023"]
    assert (",".join(plain.first.channels), fast.first.rate) == (CHANNELS, 50)
    assert plain.runs == ((0, 200, "standing"), (200, 400, "cycling (sit, inactive)"))
    np.testing.assert_allclose(plain.first.values, signal(seconds), atol=1e-6)
    np.testing.assert_allclose(fast.first.values[20:380], signal(seconds)[20:380], atol=0.01)
    assert (len(before.first.values), after.start) == (200, pytest.approx(64))
    assert dataset.notes == ("partial copy: 3 of the release's 22 people",)


@pytest.mark.parametrize(
    ("people", "expected"),
    [(22, []), (25, ["HARTH 2.0", "25 of the release's 31 people"]), (31, ["HARTH 2.0"])],
)
def test_the_number_of_people_tells_the_version(tmp_path, people, expected):
    for person in range(people):
        write(tmp_path / f"harth/S{person:03}.csv", person + np.arange(4) / 50, [1] * 4)
    notes = load_dataset("harth", str(tmp_path)).notes
    assert all(words in note for words, note in zip(expected, notes, strict=True))


def test_an_unknown_class_is_refused(tmp_path):
    write(tmp_path / "S006.csv", np.arange(4) / 50, [1, 1, 99, 1])
    with pytest.raises(UserError, match=r"S006\.csv, line 4.*no class has the number 99"):
        load_dataset("harth", str(tmp_path))


def test_the_real_excerpts(real_data):
    folder = real_data("samples/harth")
    dataset = load_dataset("harth", str(folder))
    assert summarise(dataset)["people"] == ["S006", "S015", "S023"]
    rows = np.loadtxt(folder / "S015_excerpt.csv", delimiter=",", skiprows=1, usecols=range(2, 8))
    np.testing.assert_allclose(dataset.recordings[1].first.values, rows, rtol=1e-6)
