import shutil

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.core.plugins import load_plugin
from jaxhar.data.options import ReadOptions
from jaxhar.data.table import match_pattern, read_table


@pytest.mark.parametrize(
    ("pattern", "path", "fields"),
    [
        ("{label}/{subject}_*.csv", "all/sit/07_a_1.CSV", {"label": "sit", "subject": "07"}),
        ("{subject}/**/{label}", "s1/day/x.y.csv", {"subject": "s1", "label": "x.y"}),
        ("{subject}/{subject}_?.csv", "a/b_1.csv", None),
        ("s{subject}.csv", "kids1.csv", None),
        ("*.txt", "a/b.txt", {}),
        ("*" * 20 + "{label}.txt", "a/" + "b" * 100 + ".csv", None),
    ],
)
def test_patterns(pattern, path, fields):
    assert match_pattern(pattern, path) == fields


def test_paths_give_subject_and_label_in_a_folder_or_its_zip(write, xyz, tmp_path, caplog):
    for name in ("all/sit/007_1.csv", "all/walk/s3_1.csv", "all/stray.csv"):
        write(xyz, name)
    write("Read me.", "all/README.txt")
    options = ReadOptions(pattern="{label}/{subject}_*.csv")
    read = load_plugin("data_prep", "table", "read").read
    for path in (tmp_path / "all", shutil.make_archive(tmp_path / "z", "zip", tmp_path / "all")):
        assert [(r.name, r.subject, r.runs) for r in read(path, options)] == [
            ("sit/007_1.csv", "007", ((0, 60, "sit"),)),
            ("walk/s3_1.csv", "s3", ((0, 60, "walk"),)),
        ]
    assert "stray.csv" in caplog.text
    assert read_table(tmp_path / "all/sit/007_1.csv", options)[0].subject == "007"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "{subject}.avi"}, "no path fits"),
        ({"pattern": "{subjet}.csv"}, "Did you mean subject"),
        ({"files": "*.tsv"}, r"no file fits data\.files"),
        ({}, "b.csv: names no subject"),
    ],
)
def test_ambiguous_folders_get_a_message(write, read, xyz, options, message):
    write({"subject": [1] * 60, **xyz}, "a.csv")
    write(xyz, "b.csv")
    with pytest.raises(UserError, match=message):
        read(**options)
    assert [recording.name for recording in read(files="b.*")] == ["b.csv"]


def test_data_in_other_formats_is_named(write, read, xyz, caplog):
    write(xyz, "s1.csv")
    for name in ("s1.xlsx", "s2.XLSX", "s3.mat", "photo.jpg", "metadata.json"):
        write("?", name)
    read()
    assert "is not read: s3.mat." in caplog.text
    assert "another format: s2.XLSX." in caplog.text


@pytest.mark.parametrize("glob", ["b*", "old", "old/", "old/**", "b.csv,c.csv"])
def test_files_and_folders_can_be_excluded(write, read, xyz, glob):
    write(xyz, "a.csv")
    write("not a table", "old/b.csv")
    assert [recording.name for recording in read(exclude=glob)] == ["a.csv"]


def test_logs_are_read_only_where_there_are_no_tables(write, read, xyz):
    write(xyz, "run.log")
    assert [recording.name for recording in read()] == ["run.log"]
    write(xyz, "a.csv")
    assert [recording.name for recording in read()] == ["a.csv"]


def test_sensor_files_pair_although_their_names_give_different_rates(write, read, xyz):
    for sensor, rate in [("Accelerometer", 12.5), ("Gyroscope", 25)]:
        write({"time": np.arange(60) / rate, **xyz}, f"A-squat_{sensor}_{rate:.3f}Hz_1.4.4.csv")
    (recording,) = read(pattern="{subject}-{label}_*")
    assert recording.first.channels[::3] == ("accelerometer_x", "gyroscope_x")
    assert (recording.subject, recording.runs, recording.first.rate) == (
        "A",
        ((0, 60, "squat"),),
        25,
    )
