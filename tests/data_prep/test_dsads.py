import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset

VALUES = np.random.default_rng(0).normal(size=(4, 125, 45)).astype(np.float32)


def write(file, values):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(file, values, "%.9g", ",")


def test_consecutive_segments_are_joined_and_a_missing_one_is_a_gap(tmp_path):
    names = ("a01/p2/s01", "a01/p2/s02", "a01/p2/s04", "a19/p8/s01")
    for name, values in zip(names, VALUES, strict=True):
        write(tmp_path / f"data/{name}.txt", values)
    dataset = load_dataset("dsads", tmp_path)
    assert [(r.name, r.subject, r.start, r.runs) for r in dataset.recordings] == [
        ("a01/p2", "2", 0, ((0, 250, "sitting"),)),
        ("a01/p2", "2", 15, ((0, 125, "sitting"),)),
        ("a19/p8", "8", 0, ((0, 125, "playing basketball"),)),
    ]
    stream = dataset.recordings[0].first
    np.testing.assert_array_equal(stream.values, VALUES[:2].reshape(250, 45))
    assert (stream.rate, stream.channels[12], stream.units[12]) == (25, "right_arm_gyro_x", "rad/s")
    assert "partial copy" in dataset.notes[0]


def test_a_segment_that_is_cut_short_is_refused(tmp_path):
    write(tmp_path / "a01/p1/s01.txt", VALUES[0, :100])
    with pytest.raises(UserError, match="has 100 rows of 45 columns"):
        load_dataset("dsads", tmp_path)
