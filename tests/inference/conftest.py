"""Simulated activities that can be sampled at any rate, and a model trained on them."""

import csv

import numpy as np
import pytest

import jaxhar
from jaxhar.experiments.config import make_config
from jaxhar.experiments.training import train_and_evaluate
from tests.support import write_table

REST, WALK, RUN = "<b>rest</b>", "=walk()", r"$\run$"
MOVES = {REST: (0.6, 0.03), WALK: (1.5, 0.3), RUN: (3.0, 0.9)}  # Hz and g.
CHANNELS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
UNITS = ["g"] * 3 + ["rad/s"] * 3
HEADER = [f"{name} ({unit})" for name, unit in zip(CHANNELS, UNITS, strict=True)]
TO_OTHER_UNITS = np.repeat([9.80665, 180 / np.pi], 3)  # m/s² and deg/s.
PLAN = [(REST, 9.3), (RUN, 7.1), (WALK, 10.4), (RUN, 2.6), (REST, 8.6)]  # Seconds.
RATE, WINDOW, STRIDE = 25, 32, 12


def record(plan=PLAN, seed=100, rate=RATE):
    """Times, `[time, 6]` values and labels. The noise is a sum of slow waves, so has no rate."""
    rng, ends = np.random.default_rng(seed), np.cumsum([seconds for _, seconds in plan])
    times = np.arange(round(ends[-1] * rate)) / rate
    labels = np.array([label for label, _ in plan])[np.searchsorted(ends, times, "right")]
    hertz, size = np.array([MOVES[label] for label in labels]).T[..., None]
    waves = size * np.sin(2 * np.pi * hertz * rng.uniform(0.9, 1.1) * times[:, None] + np.arange(6))
    noise = np.sin(rng.uniform(3, 50, (12, 6)) * times[:, None, None] + rng.uniform(0, 7, (12, 6)))
    return times, waves * rng.uniform(0.85, 1.15) + 0.003 * noise.sum(1) + np.eye(6)[2], labels


def write_columns(path, header, *columns, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*columns, strict=True)
        csv.writer(file, delimiter=separator).writerows([header, *rows] if header else rows)
    return path


def labels_at(segments, times):
    ends = [segment.end for segment in segments]
    return np.array([segment.label for segment in segments])[np.searchsorted(ends, times, "right")]


def train(workdir, table, settings=None):
    base = {"data.path": str(table), "data.window": WINDOW, "data.stride": STRIDE}
    base |= {"model.name": "esn", "model.units": 24, "split.test_subjects": "p5"}
    if "model.name" in (settings or {}):
        del base["model.units"]
    return train_and_evaluate(make_config(base | (settings or {})), workdir)


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    rows = [
        [f"p{person}", time, *values, label]
        for person in range(6)
        for time, values, label in zip(
            *record([(label, 12) for label in MOVES], person), strict=True
        )
    ]
    path = tmp_path_factory.mktemp("people") / "people.csv"
    return write_table(path, rows, ["subject", "time", *HEADER, "label"])


@pytest.fixture(scope="session")
def trained(tmp_path_factory, people):
    """A finished run, which tests must not change."""
    workdir = tmp_path_factory.mktemp("trained")
    train(workdir, people)
    return workdir


@pytest.fixture(scope="session")
def model(trained):
    return jaxhar.load(trained)


@pytest.fixture
def clean(tmp_path):
    times, values, _ = record()
    return write_columns(tmp_path / "clean.csv", ["time", *HEADER], times, *values.T)
