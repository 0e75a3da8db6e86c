import zipfile

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset
from jaxhar.data.summary import summarise

PLACES = ("rf", "rs", "rt", "lf", "ls", "lt")
INERTIAL = [f"{s}_{place}_{axis}" for place in PLACES for s in ("acc", "gyro") for axis in "xyz"]
VALUES = np.random.default_rng(0).integers(-32768, 32768, (10, 38))
OFFICIAL = [f"{p.upper()}_{s}_{axis}" for p in PLACES for s in ("acc", "gyro") for axis in "xyz"]


def write(file, names=(*INERTIAL, "EMG_r", "EMG_l", "act")):
    comments = "#Activity\tbicycling sitting_in_car \n#ActivityID\t9 12 \n#Date 01-02-03-04\n"
    header = comments + "\t".join(names)
    rows = np.column_stack([VALUES, [9] * 6 + [12] * 4])
    np.savetxt(file, rows[:, -len(names) :], "%d", "\t", header=header, comments="")


@pytest.mark.parametrize(
    "names", [(*INERTIAL, "EMG_r", "EMG_l", "act"), (*OFFICIAL, "R_EMG", "L_EMG", "activity_ID")]
)
def test_a_file_of_version_1_under_either_set_of_column_names(tmp_path, names):
    write(tmp_path / "HuGaDB_v1_sitting_in_car_07_02.txt", names)
    (recording,) = load_dataset("hugadb", str(tmp_path)).recordings
    assert recording.subject == "7"
    assert recording.runs == ((0, 6, "bicycling"), (6, 10, "sitting in car"))
    assert (recording.first.channels, recording.first.rate) == (tuple(INERTIAL), 58.8)
    np.testing.assert_array_equal(recording.first.values, VALUES[:, :36])
    np.testing.assert_array_equal(recording.streams["emg"].values, VALUES[:, 36:])


def test_a_file_with_other_columns_is_refused(tmp_path):
    write(tmp_path / "HuGaDB_v1_various_01_00.txt", [*INERTIAL, "act"])
    with pytest.raises(UserError, match="has 37 columns, but HuGaDB has 38 channels"):
        load_dataset("hugadb", str(tmp_path))


def test_two_versions_of_the_same_recordings_are_refused(tmp_path):
    for version in (1, 2):
        write(tmp_path / f"HuGaDB_v{version}_various_01_00.txt")
    with pytest.raises(UserError, match="two versions"):
        load_dataset("hugadb", str(tmp_path))


def test_the_real_copy(real_data):
    path = real_data("hugadb.zip")
    dataset = load_dataset("hugadb", str(path))
    summary = summarise(dataset)
    assert (summary["recordings"], len(summary["people"]), len(summary["classes"])) == (188, 18, 10)
    assert "10 of the release's 12 classes" in summary["notes"][0]
    first = dataset.recordings[0]
    with zipfile.ZipFile(path) as archive:
        lines = archive.read(f"{first.name}.txt").decode().splitlines()
    np.testing.assert_array_equal(first.first.values, np.loadtxt(lines[4:])[:, :36])
    assert [run.label.replace(" ", "_") for run in first.runs] == lines[0].split()[1:]
