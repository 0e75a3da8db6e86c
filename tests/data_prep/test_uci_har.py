import csv
import shutil
import zipfile
from collections import Counter

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset
from jaxhar.data.summary import summarise

SIGNALS = [f"{s}_{axis}" for s in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
NAMES = [f"fBodyAcc-bandsEnergy()-{n % 559},8" for n in range(561)]  # Commas and repeats.
STARTS = [0, 64, 128, 256, 400]  # Three windows that overlap, then two that do not.
LABELS = [5, 5, 5, 5, 2]
SUBJECTS = {"train": 1, "test": 24}

rng = np.random.default_rng(0)
SIGNAL = rng.normal(size=(600, 9))
WINDOWS = np.stack([SIGNAL[start : start + 128] for start in STARTS])
FEATURES = rng.uniform(-1, 1, (5, 561))
SIGN = {"train": -1, "test": 1}


def write_as_uci_does(file, matrix):
    cells = [[np.format_float_scientific(v, 7, False, exp_digits=3) for v in row] for row in matrix]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes("".join("".join(f"{c:>16}" for c in row) + "\r\n" for row in cells).encode())


@pytest.fixture
def release(tmp_path):
    root = tmp_path / "download/UCI HAR Dataset"
    for part, subject in SUBJECTS.items():
        for channel, name in enumerate(SIGNALS):
            file = root / part / "Inertial Signals" / f"{name}_{part}.txt"
            write_as_uci_does(file, SIGN[part] * WINDOWS[:, :, channel])
        write_as_uci_does(root / part / f"X_{part}.txt", SIGN[part] * FEATURES)
        np.savetxt(root / part / f"y_{part}.txt", LABELS, "%d")
        np.savetxt(root / part / f"subject_{part}.txt", [subject] * 5, "%d")
    (root / "features.txt").write_text("".join(f"{n} {s}\n" for n, s in enumerate(NAMES, 1)))
    return root


def test_the_official_zip_inside_a_zip(release, tmp_path):
    shutil.make_archive(release, "zip", release.parent, release.name)
    shutil.rmtree(release)
    dataset = load_dataset(
        "uci_har", shutil.make_archive(tmp_path / "outer", "zip", release.parent)
    )
    test = dataset.recordings[5:]
    assert [(r.part, r.subject) for r in dataset.recordings[4:6]] == [
        ("train", "1"),
        ("test", "24"),
    ]
    assert list(test[0].streams) == ["inertial", "features"]
    assert test[0].first.channels == tuple(SIGNALS)
    assert test[0].first.units[2:4] == ("g", "rad/s")
    np.testing.assert_allclose([r.first.values for r in test], WINDOWS, rtol=1e-6)
    np.testing.assert_allclose([r.streams["features"].values[0] for r in test], FEATURES, rtol=1e-6)
    assert test[0].streams["features"].channels[::559] == (NAMES[0], f"{NAMES[0]}_2")
    assert [r.runs for r in test[3:]] == [((0, 128, "standing"),), ((0, 128, "walking upstairs"),)]
    assert [(r.name, r.start) for r in test] == [
        ("test/1", 0), ("test/1", 1.28), ("test/1", 2.56), ("test/4", 0), ("test/5", 0),
    ]  # fmt: skip


def test_kaggles_tables(tmp_path):
    activities = ["STANDING"] * 4 + ["WALKING_UPSTAIRS"]
    for part, subject in SUBJECTS.items():
        with (tmp_path / f"{part}.csv").open("w", newline="") as file:
            features = (SIGN[part] * FEATURES).tolist()
            rows = [[*row, subject, a] for row, a in zip(features, activities, strict=True)]
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([[*NAMES, "subject", "Activity"], *rows])
    test = load_dataset("uci_har", str(tmp_path)).recordings[5:]
    assert list(test[0].streams) == ["features"]
    assert test[0].first.channels[::559] == (NAMES[0], f"{NAMES[0]}_2")
    np.testing.assert_allclose([r.first.values[0] for r in test], FEATURES, rtol=1e-6)
    assert (test[4].subject, test[4].runs) == ("24", ((0, 1, "walking upstairs"),))
    assert [r.name for r in test] == ["test/1"] * 4 + ["test/5"]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("body_gyro_y_test.txt", lambda text: text[: 2050 * 4], r"gyro_y_test\.txt has 4 rows"),
        ("body_gyro_y_test.txt", lambda text: text[:-500], r"gyro_y_test\.txt"),
        ("X_train.txt", lambda text: b"NaN " + text[16:], r"X_train\.txt"),
        ("y_train.txt", lambda _: b"5\n5\n7\n5\n2\n", "line 3.*no class has the number 7"),
        ("y_train.txt", lambda _: b"5\n5\nNA\n5\n2\n", "line 3.*the class is missing"),
        ("features.txt", lambda text: text[:1000], r"features\.txt names \d+ features, not 561"),
        ("total_acc_z_train.txt", None, r"holds no total_acc_z_train\.txt"),
    ],
)
def test_a_damaged_copy_is_refused(release, name, edit, message):
    (file,) = release.rglob(name)
    file.write_bytes(edit(file.read_bytes())) if edit else file.unlink()
    with pytest.raises(UserError, match=message):
        load_dataset("uci_har", str(release))


def test_a_second_copy_counts_once_unless_it_differs(release):
    second = shutil.copytree(release, release.with_name("again"))
    assert len(load_dataset("uci_har", str(release.parent)).recordings) == 10
    (second / "test/y_test.txt").write_text("1\n" * 5)
    with pytest.raises(UserError, match=r"y_test\.txt differ"):
        load_dataset("uci_har", str(release.parent))


def test_the_real_copy(real_data):
    path = real_data("uci_har.zip")
    dataset = load_dataset("uci_har", str(path))
    summary = summarise(dataset)
    assert summary["parts"] == {"train": 6712, "test": 2682}
    assert summary["people"] == [str(n) for n in range(1, 31)]
    assert summary["notes"] == ["partial copy: 9,394 of the release's 10,299 windows"]
    test = [recording for recording in dataset.recordings if recording.part == "test"]
    with zipfile.ZipFile(path) as archive:
        folder = zipfile.Path(archive, "UCI HAR Dataset/test/")
        gyro = np.loadtxt((folder / "Inertial Signals/body_gyro_z_test.txt").open(), np.float32)
        walking = Counter((folder / "y_test.txt").read_text().split())["1"]
    np.testing.assert_array_equal([r.first.values[:, 5] for r in test], gyro)
    assert sum(r.runs[0].label == "walking" for r in test) == walking
    assert len(summary["classes"]) == 6
