"""Generates unusual sources from a `random.Random`. Each is files by name, and read settings."""

import numpy as np
import pyarrow as pa

from tests.data.fuzz.damage import ODD_CELLS
from tests.data.fuzz.samples import USUAL, as_parquet, npz, table, zipped

NAMES = (
    "time", "Time (ms)", "t", "date", "timestamp", "frame", "index", "subject", "user_id", "id",
    "trial", "label", "activity", "label_x", "sensor", "note", "x", "y", "z", "acc_x (g)", "hr",
    "start", "end", "duration", "file", "", "0", "?", "(g)",
)  # fmt: skip
SETTINGS = {
    "rate": [1e-9, 1, 50, 1e9],
    "resample": [1e-9, 20, 1e9],
    "gap": [1e-9, 1, 1e300],
    "max_missing": [0, 1],
    "time_unit": ["ns", "s", "d"],
    "date_order": ["dmy", "ymd"],
    "decimal": [",", "."],
    "separator": [";", "tab", "space"],
    "encoding": ["utf-16", "cp1252", "hex", "nonsense"],
    "channels": ["x", "*", "x,x", ","],
    "ignore": ["*", "time", "x"],
    "format": ["plain"],
    "time_zone": ["Asia/Kolkata"],
    "null_labels": ["0,walk", ","],
    "unlabelled_class": ["other"],
    "units": ["g", "g,g", ","],
    "columns": ["x,y", "time,x,label", ",,"],
    **{f"{role}_column": ["none", "x", "time", "*"] for role in ("time", "subject", "label")},
}


def _settings(rng):
    keys = rng.sample(sorted(SETTINGS), rng.choice([0, 0, 0, 1, 1, 2]))
    return {key: rng.choice(SETTINGS[key]) for key in keys}


def _times(rng, count):
    """A clock with jitter, batches, stalls, jumps and resets."""
    numbers = np.random.default_rng(rng.randrange(2**32))
    step = rng.choice([0.02, 0.02, 0.02, 1, 20, 2e7, 1e-6, 1e-300, 1e30])
    steps = step * (1 + rng.choice([0, 0, 0.1, 2]) * numbers.normal(size=count))
    for _ in range(rng.randrange(4)):
        first = rng.randrange(count + 1)
        part = slice(first, first + rng.choice([1, 2, 70, count]), rng.choice([1, 2, 4]))
        steps[part] *= rng.choice([0, -1, 1e-3, 1e-12, 2, 50, -50, 1e6])
    times = rng.choice([0, 0, -5, 45_000, 1.7e9, 1.7e18]) + np.cumsum(steps)
    return np.where(numbers.random(count) < rng.choice([0, 0, 0, 0.1, 1]), np.nan, times)


def _signal(rng, count):
    values = [rng.gauss(0, 1) for _ in range(count)]
    holes = rng.choice([0, 0, 0, 0.1, 0.5])
    scale = rng.choice([1, 1, 1, 1, 1, 0, 1e38])
    return [np.nan if rng.random() < holes else scale * value for value in values]


def _column(rng, count):
    rows, run = np.arange(count), rng.choice([1, 3, 30, 999])
    moments = np.datetime64("2024-01-01T23:59:59") + rng.choice([20, 10**8]) * rows.astype("m8[ms]")
    start, stop = rng.choice([(0, 30), (0, 10), (11, 30), (11, 16), (14, 30)])
    makers = [
        lambda: _times(rng, count),
        lambda: _signal(rng, count),
        lambda: _signal(rng, count),
        lambda: rows // run,
        lambda: rows % run,
        lambda: [["walk", "sit", ""][row // run % 3] for row in rows],
        lambda: [str(moment)[start:stop] for moment in moments],
        lambda: [rng.choice(ODD_CELLS)[:30]] * count,
    ]
    return rng.choice(makers)()


def _columns(rng):
    count = rng.choice([0, 1, 2, 3, 12, 60, 60])
    columns = {name: _column(rng, count) for name in rng.sample(NAMES, rng.randint(1, 3))}
    return columns | {name: _signal(rng, count) for name in "xy"[: rng.randint(0, 2)]}


def columns(rng):
    return {"a.csv": table(_columns(rng), rng.choice(",,;\t "))}, _settings(rng)


def typed_columns(rng):
    count = rng.choice([0, 1, 30, 30])
    numbers = pa.array(np.arange(count) * rng.choice([0, 1, 20, 2**45]))
    kinds = [pa.timestamp("s"), pa.duration("ms"), pa.bool_(), pa.float16(), pa.decimal128(38, 2)]
    odd = [numbers.cast(kind, safe=False) for kind in kinds]
    odd += [pa.array([cell] * count) for cell in (None, b"\xff", b"a", [1.0], {"a": 1}, "a")]
    odd.append(pa.array([None] * count, pa.date32()))
    chosen = {name: rng.choice(odd) for name in rng.sample(NAMES, rng.randint(1, 2))}
    return {"a.parquet": as_parquet({"x": _signal(rng, count)} | chosen)}, _settings(rng)


def clocks(rng):
    files = {}
    for name in rng.choice([["a.csv"], ["a.csv", "b.csv"], ["a_acc.csv", "a_gyro.csv"]]):
        count = rng.choice([1, 2, 3, 12, 200, 200])
        clock = {rng.choice(["time", "time (s)", "time (s)", "frame"]): _times(rng, count)}
        files[name] = table(clock | {"x": _signal(rng, count), "label": np.arange(count) // 50})
    return files, _settings(rng)


def label_files(rng):
    count = rng.choice([0, 1, 2, 2])
    start = rng.choice(["start", "start (ms)", "start_frame"])
    end = rng.choice(["end", "duration", "duration (h)"])

    def bounds():
        odd = ["", "0", "-1", "1e38", "1700000000", "00:00:01", "2024-01-01", "soon"]
        return [rng.choice([*odd, *[row / 2] * 12, *[row / 2 + 0.5] * 8]) for row in range(count)]

    labels = {start: bounds(), end: bounds()} if rng.random() < 0.8 else {}
    for name in [*rng.sample(["file", "subject", "trial"], rng.randint(0, 2)), "label"]:
        labels[name] = rng.choices(["a", "a", "s1", ""], k=count)
    rows = rng.choice([1, 60, 60])
    samples = {"x": _signal(rng, rows), rng.choice(["time", "frame", "y"]): _times(rng, rows)}
    content = rng.choice([table(samples), table(USUAL)])
    return {"a.csv": content, "labels.csv": table(labels)}, _settings(rng)


def arrays(rng):
    def array(shape):
        shape = rng.choice([shape] * 4 + [(), (0,), (1, *shape), (0, *shape[1:]), shape[::-1]])
        values = np.reshape(_signal(rng, int(np.prod(shape))), shape)
        kinds = [float] * 6 + [np.float16, np.uint8, bool, complex, "U4", "S4", "M8[s]", "f4,f4"]
        with np.errstate(all="ignore"):
            odd = np.full(shape, b"\xff")
            return odd if rng.random() < 0.1 else values.astype(rng.choice(kinds))

    shapes = {"y": (3,), "subjects": (3,), "channels": (2,), "units": (2,), "rate": ()}
    chosen = {name: array(shapes[name]) for name in rng.sample(sorted(shapes), rng.randint(0, 2))}
    chosen[rng.choice(["X", "X", "X_test"])] = array((3, rng.choice([1, 16, 16]), 2))
    return {"a.npz": npz(**chosen)}, _settings(rng)


def paths(rng):
    words = [
        "a",
        "s1",
        "Train",
        "acc",
        "gyro",
        "labels",
        " ",
        "_",
        "1.0",
        "é",
        "x" * 100,
        "{",
        "%s",
    ]
    endings = [".csv"] * 5 + [".CSV", ".csv.gz", ".zip", ".npz", ".parquet", "/a.csv", "/..csv"]
    names = ["/".join(rng.choices(words, k=rng.randint(1, 2))) for _ in range(rng.randint(1, 3))]
    files = {
        name + rng.choice(endings): table({"x": _signal(rng, 5), "y": _signal(rng, 5)})
        for name in names
    }
    tokens = ["{subject}", "{label}", "{sensor}", "{part}", "{recording}", "*", "*", "**", "/", "/"]
    tokens = [*tokens * 3, ".csv", "?", "_", "{", "}", "{}", "[", "\\", "("]
    pattern = "".join(rng.choices(tokens, k=rng.choice([0, 1, 2, 3, 3, 5])))
    packed = {"all.zip": zipped(files)} if rng.random() < 0.2 else files
    return packed, {rng.choice(["pattern", "pattern", "pattern", "files"]): pattern}


INVENTIONS = (columns, typed_columns, clocks, label_files, arrays, paths)
