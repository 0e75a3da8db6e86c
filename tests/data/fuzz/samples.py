"""Small valid sources, one for each reader and format. Each makes files, by their names."""

import gzip
import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.io import savemat

from tests.clips import NAMED, brightening, standing, write_clip

ROWS = np.arange(60)
LABELS = np.repeat(["walk", "sit"], 30)
MOMENTS = np.datetime64("2024-03-14T23:59:59.500") + np.timedelta64(20, "ms") * ROWS


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).round(3)


XYZ = dict(zip("xyz", noise(3, 60), strict=True))
USUAL = {"time": ROWS / 50, "subject": ["s1"] * 60, **XYZ, "label": LABELS}


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def table(columns, separator=","):
    return text([columns, *zip(*columns.values(), strict=True)], separator)


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def npz(**arrays):
    """Without the dates that `np.savez` writes, so that a seed always gives the same bytes."""
    return zipped({f"{k}.npy": saved(lambda f, a=a: np.save(f, a)) for k, a in arrays.items()})


def as_parquet(columns):
    return saved(lambda file: parquet.write_table(pa.table(columns), file))


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as packed:
        for name, content in members.items():
            packed.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def plain():
    return {"a.csv": table(USUAL)}


def empatica():
    return {"ACC.csv": text([[1710410400] * 3, [32] * 3, *noise(60, 3)])}


def vicon():
    head = b"Trajectories\n100\n,,a:nose,,a:toe,\nFrame,Sub Frame,X,Y,X,Y\n,,mm,mm,mm,mm\n"
    return {"a.csv": head + text(np.c_[ROWS, ROWS * 0, noise(60, 4)])}


def several_clocks():
    rows = zip(ROWS / 100, XYZ["x"], [*ROWS[:30] / 50, *[""] * 30], XYZ["y"], strict=True)
    return {"a.csv": b"X[s],emg,X[s],acc\n" + text(rows)}


def sensor_column():
    return {"a.csv": table({"time": ROWS // 2 / 50, "sensor": ["acc", "gyro"] * 30, **XYZ})}


def uea():
    cases = (":".join(",".join(map(str, row)) for row in case) for case in noise(4, 2, 20))
    return {"a.ts": b"@classLabel true a\n@data\n" + text([f"{case}:a"] for case in cases)}


def european():
    stamps = [f"{moment:%d.%m.%Y %H:%M:%S.%f}".replace(".", "/", 2) for moment in MOMENTS.tolist()]
    rows = table({"Zeit": stamps, **XYZ, "Activity": LABELS}, ";")
    return {"a.csv": b"Export\n\n" + rows.replace(b".", b",")}


def spaced():
    rows = text(zip(ROWS, *XYZ.values(), ROWS // 30, strict=True), "  ")
    return {"a.txt": b"# Sample rate: 50 Hz\n" + rows}


def sensors():
    jitter = (20 * ROWS + 3 * noise(60)).round() + 1_700_000_000_000
    return {
        "s1_acc.csv": table({"timestamp": jitter, **XYZ, "label": LABELS}),
        "s1_gyro.csv": table({"timestamp": 1_700_000_000_000 + 10 * ROWS, **XYZ}),
    }


def intervals():
    return {
        "a.csv": table({"time": ROWS / 10, **XYZ}),
        "a_labels.csv": b"start,end,label\n0,2.5,walk\n3,5,sit\n5,6,walk\n",
    }


def dated_intervals():
    rows = [["a", "s1", MOMENTS[0], 500, "walk"], ["a", "s1", MOMENTS[30], 500, "sit"]]
    return {
        "a.csv": table({"time": MOMENTS, **XYZ}),
        "labels.csv": text([["file", "subject", "start", "duration (ms)", "label"], *rows]),
    }


def listed_labels():
    return {
        "a.csv": table({"clip": ROWS // 30, "frame": ROWS % 30, **XYZ}),
        "labels.csv": b"clip,class,subject\n0,jump,al\n1,squat,bo\n",
    }


def typed():
    return {"a.parquet": as_parquet(USUAL | {"time": MOMENTS})}


def gzipped():
    return {"a.csv.gz": gzip.compress(table(USUAL), mtime=0)}


def windows():
    return {"a.npz": npz(X=noise(2, 16, 2), y=["a", "b"], subjects=[1, 2], rate=50)}


def archives():
    methods = zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
    files = [{"é/a.csv": table({"x": noise(n + 4)})} for n in range(3)]
    packed = {f"{n}.zip": zipped(files[n], method) for n, method in enumerate(methods)}
    return packed | {"outer.zip": zipped({"inner.zip": zipped({"b.csv": b"x\n1.5\n0.2\n"})})}


def clip():
    with tempfile.TemporaryDirectory() as folder:
        return {"walk/a.mkv": write_clip(Path(folder, "a.mkv"), brightening(9)).read_bytes()}


def keypoints():
    points = standing(12).reshape(12, -1)
    return clip() | {"walk/a.csv": text([["frame", *NAMED], *np.c_[ROWS[:12], points]])}


def harth():
    names = [f"{place}_{axis}" for place in ("back", "thigh") for axis in "xyz"]
    channels = dict(zip(names, noise(6, 60), strict=True))
    return {"S006.csv": table({"timestamp": MOMENTS, **channels, "label": ROWS // 30 + 1})}


def hugadb():
    places = "rf", "rs", "rt", "lf", "ls", "lt"
    names = [f"{s}_{place}_{axis}" for place in places for s in ("acc", "gyro") for axis in "xyz"]
    rows = np.c_[1000 * noise(12, 38), [1] * 12].astype(int)
    header = [*names, "EMG_r", "EMG_l", "act"]
    return {"HuGaDB_v2_various_01_00.txt": b"#Activity\twalking\n" + text([header, *rows], "\t")}


def ku_har():
    rows = np.c_[ROWS / 100, noise(60, 3), (ROWS + 2.5) / 100, -noise(60, 3)]
    return {"1.Sit/1001_B_1.csv": text(rows)}


def ku_har_windows():
    return {"ku-har.csv": text(np.c_[noise(2, 1800), [0, 1], [300, 300], [1, 2]])}


def par():
    return {"a.csv": text(np.c_[noise(12, 50), ROWS[:12] // 6 + 1])}


def per():
    header = ["vid_id", "frame_order", *(f"{axis}_j{n}" for n in range(33) for axis in "xyz")]
    rows = np.c_[ROWS[:12] // 6, ROWS[:12] % 6, noise(12, 99)]
    return {"landmarks.csv": text([header, *rows]), "labels.csv": b"vid_id,class\n0,a\n1,b\n"}


def uci_har():
    files = {"features.txt": text((n + 1, f"f{n}") for n in range(561)).replace(b",", b" ")}
    for person, part in enumerate(("train", "test"), 1):
        files[f"X_{part}.txt"] = text(person * noise(2, 561), " ")
        files |= {f"y_{part}.txt": b"1\n2\n", f"subject_{part}.txt": b"%d\n" % person * 2}
    return files


def uci_har_kaggle():
    header = [*(f"f{n}" for n in range(561)), "subject", "Activity"]
    return {
        f"{part}.csv": text(
            [header, *([*row, person, "SITTING"] for row in person * noise(2, 561))]
        )
        for person, part in enumerate(("train", "test"), 1)
    }


def utd_mhad():
    def mat(**variables):  # Its text holds the time.
        content = saved(lambda file: savemat(file, variables, do_compression=True))
        return b"MATLAB 5.0".ljust(116) + content[116:]

    header = ["frame", *(f"rgb_{axis}_{n}" for axis in "xy" for n in range(18))]
    return {
        "a1_s1_t1_inertial.mat": mat(d_iner=noise(4, 6)),
        "a1_s1_t1_skeleton.mat": mat(d_skel=noise(20, 3, 2)),
        "a1_s1_t1_coco.csv": text([header, *np.c_[ROWS[:4], 100 + noise(4, 36)]]),
    }


TABLES = (
    plain, european, spaced, sensors, intervals, dated_intervals, listed_labels, typed, gzipped,
    windows, empatica, vicon, several_clocks, sensor_column, uea,
)  # fmt: skip
SOURCES = {
    **dict.fromkeys((*TABLES, archives), "table"),
    **dict.fromkeys((clip, keypoints), "video"),
    **{make: make.__name__ for make in (harth, hugadb, ku_har, par, per, uci_har, utd_mhad)},
    ku_har_windows: "ku_har",
    uci_har_kaggle: "uci_har",
}
