"""Small data and helpers that several test files share."""

import csv
import re
from pathlib import Path

import jax
import numpy as np

from jaxhar.data.recording import Dataset, Recording, Run, Stream
from jaxhar.data.windows import Windows
from jaxhar.engine.data import as_batch

OWN_MODEL = str(Path(__file__).parent / "models" / "own_model.py")
CLASSES = {"run": 3.0, "sit": 0.3, "walk": 1.2}  # Hz


def assert_trees_close(actual, expected, atol=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=atol, rtol=10 * atol)


def batch_of(lengths=None, labels=None, **streams):
    streams = {name: np.asarray(values, np.float32) for name, values in streams.items()}
    lengths = {name: np.asarray(values, np.int32) for name, values in (lengths or {}).items()}
    return as_batch(Windows(streams, lengths), labels)


def recording(name, runs, subject=None, part=None):
    """`runs` is `(label, samples)` pairs, "" for no label. Channel `n` counts the samples."""
    edges = np.cumsum([0, *(size for _, size in runs)]).tolist()
    labelled = tuple(
        Run(edges[i], edges[i + 1], label) for i, (label, _) in enumerate(runs) if label
    )
    stream = Stream(np.arange(edges[-1], dtype=np.float32)[:, None], ("n",), 10.0)
    return Recording(name, {"signal": stream}, labelled, subject, part)


def dataset_of(*recordings):
    return Dataset("made", tuple(recordings))


def wave_rows(people=8, samples=96, seed=0, classes=CLASSES):
    """Rows of a table in which each class is a noisy wave of its own frequency and level."""
    rng, time = np.random.default_rng(seed), np.arange(samples) / 20
    for person in range(1, people + 1):
        for level, (label, hertz) in enumerate(classes.items()):
            phase = 2 * np.pi * (hertz * time + rng.random())
            values = np.stack([np.sin(phase), np.cos(phase) + level, 0 * phase], axis=1)
            for row in (values + rng.normal(0, 0.5, values.shape)).round(4).tolist():
                yield [f"s{person}", *row, label]


def write_table(path, rows, header=("subject", "ax", "ay", "az", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def lapack_batch_ranks(function, *arguments):
    """Batched LAPACK calls wait on XLA's thread pool, so that two threads' can deadlock it."""
    text = jax.jit(function).lower(*arguments).as_text()
    return set(map(int, re.findall(r'num_batch_dims = "(\d+)"', text)))


class Frame:
    """As much of a data frame as jaxhar uses."""

    ndim = 2

    def __init__(self, values, columns):
        self.values, self.columns = values, list(columns)

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def __getitem__(self, names):
        if isinstance(names, str):
            return self.values[:, self.columns.index(names)]
        return Frame(self.values[:, [self.columns.index(name) for name in names]], names)
