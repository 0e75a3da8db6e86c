import gzip
import shutil

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.table import read_table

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
