import gzip
import shutil

import numpy as np
import pyarrow as pa
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.options import ReadOptions
from jaxhar.data.table import read_frames, read_table

TIMES = np.arange(60) / 10
EPOCH = 1_700_000_000  # 2023-11-14 22:13:20 UTC
RUNS = ((10, 30, "walk"), (40, 60, "sit"))


def test_a_fault_in_a_zip_names_the_member(write, tmp_path):
    write("x,y\n1,2\n3,?!\n4,5\n", "all/s1/a.csv")
    with pytest.raises(UserError, match=rf"^{tmp_path}/z\.zip/s1/a\.csv, line 3"):
        read_table(shutil.make_archive(tmp_path / "z", "zip", tmp_path / "all"))


@pytest.mark.parametrize(
    "form",
    ["s1/{}.csv", "s1_{}_walk.csv", "{0}/s1_{0}.csv"],
)
def test_files_of_sensors_merge(write, read, xyz, values, form):
    write({"time": TIMES, **dict(reversed(xyz.items())), "label": ["a"] * 60}, form.format("Accel"))
    write({"time": TIMES + 1, **xyz}, form.format("gyro"))
    (recording,) = read()
    assert recording.first.channels == tuple(f"{s}_{a}" for s in ("accel", "gyro") for a in "xyz")
    np.testing.assert_allclose(recording.first.values, np.c_[values[10:], values[:50]], atol=1e-5)
    assert (recording.start, recording.runs) == (1, ((0, 50, "a"),))
    assert read(channels="gyro_z")[0].first.channels == ("gyro_z",)


def test_a_pattern_names_any_sensor(write, read, xyz):
    for name in ("s1_ankle.csv", "s1_wrist.csv", "s2_ankle.csv", "s2_wrist.csv"):
        write(xyz, name)
    recordings = read(pattern="{subject}_{sensor}.csv")
    assert [(r.name, r.subject) for r in recordings] == [("s1", "s1"), ("s2", "s2")]
    assert recordings[0].first.channels[::3] == ("ankle_x", "wrist_x")


def test_sensors_without_partners_are_not_mixed(write, read, xyz):
    write(xyz, "one_acc.csv")
    write(xyz, "two_gyro.csv")
    with pytest.raises(UserError, match="lacks acc_x"):
        read()


def test_gzipped_text_reads_as_the_plain_file(write, read, xyz, values):
    plain = write({"time": TIMES, **xyz}, "s1.csv")
    packed = write(gzip.compress(plain.read_bytes()), "s1.csv.gz")
    write(gzip.compress(b"start,end,label\n1,3,walk\n4,6,sit"), "s1_labels.csv.gz")
    assert len(read()) == 1
    plain.unlink()
    for pattern in ("{subject}", "{subject}.csv", "{subject}.csv.gz"):
        (recording,) = read(pattern=pattern)
        assert (recording.subject, recording.runs) == ("s1", RUNS)
        np.testing.assert_array_equal(recording.first.values, values.astype(np.float32))
    packed.write_bytes(packed.read_bytes()[:-10])
    with pytest.raises(UserError, match=r"s1\.csv\.gz: cannot be unpacked"):
        read()


def test_gzipped_text_may_not_expand_without_bound(write, read, monkeypatch):
    monkeypatch.setattr("jaxhar.data.archive.SMALL_BYTES", 1000)
    write(gzip.compress(b"1,2\n" * 10**6), "a.csv.gz")
    with pytest.raises(UserError, match="over the limit"):
        read()


def test_orphan_sensor_files_are_left_out_with_one_note(write, read, xyz, caplog):
    for name in ("a/acc", "a/gyro", "a/mag", "b/acc", "b/gyro", "c/acc"):
        write({"time": TIMES, **xyz}, f"{name}.csv")
    write({"time": TIMES, "latitude": xyz["x"]}, "a/location.csv")
    assert [(r.name, len(r.first.channels)) for r in read()] == [("a", 6), ("b", 6)]
    (note,) = caplog.messages
    assert all(name in note for name in ("a/mag.csv", "a/location.csv", "c/acc.csv"))


@pytest.mark.parametrize("convert", [dict, pa.table], ids=["dict", "Arrow"])
def test_a_data_frame_reads_as_its_file_does(read, xyz, convert):
    labels = ["walk"] * 30 + ["sit"] * 30
    columns = {"time": np.r_[TIMES[:20], TIMES[20:] + 5], "user": [7] * 60, **xyz, "label": labels}
    from_frame, from_file = read_table(convert(columns)), read(columns)
    assert len(from_frame) == len(from_file) == 2
    for ours, theirs in zip(from_frame, from_file, strict=True):
        np.testing.assert_array_equal(ours.first.values, theirs.first.values)
        assert (ours.runs, ours.subject, ours.start) == (theirs.runs, theirs.subject, theirs.start)
        assert (ours.first.rate, ours.first.channels) == (10, ("x", "y", "z"))


def test_the_index_of_a_pandas_frame_may_be_its_time(xyz):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(xyz, pandas.date_range("2024-01-10", periods=60, freq="20ms"))
    frame["doing"] = pandas.Categorical(["walk"] * 60)
    (recording,) = read_table(frame[::2])
    assert (recording.first.rate, recording.runs) == (25, ((0, 30, "walk"),))


def test_the_names_of_data_frames_serve_as_paths(xyz):
    frames = {"s1_acc": xyz, "s1_gyro": xyz, "s2_acc": xyz, "s2_gyro": xyz}
    recordings = read_frames(frames, ReadOptions(pattern="{subject}_*"))
    assert [(r.subject, len(r.first.channels)) for r in recordings] == [("s1", 6), ("s2", 6)]


def test_a_faulty_data_frame_is_named_with_its_row():
    with pytest.raises(UserError, match="data frame, row 2, column 'x': inf is infinite"):
        read_table({"x": [1.0, np.inf, 2.0]})
    with pytest.raises(UserError, match="data frame cannot be read"):
        read_table({"x": [1.0, "a"]})
