import numpy as np
import pytest

from jaxhar.data.sources import load_dataset

VALUES = np.random.default_rng(0).integers(-2000, 2000, (300, 9))


@pytest.mark.parametrize(
    ("separator", "header"), [(" ", ""), (",", "time,A0,A1,A2,U0,U1,U2,T1,T2,T3,N")]
)
def test_the_official_layout_and_a_copy_with_a_header(tmp_path, separator, header):
    milliseconds = np.arange(1, 301) * 1000 // 64
    rows = np.column_stack([milliseconds, VALUES, np.repeat([0, 1, 2], 100)])
    np.savetxt(tmp_path / "S03R02.txt", rows, "%d", separator, header=header, comments="")
    dataset = load_dataset("daphnet", tmp_path)
    (recording,) = dataset.recordings
    assert recording.runs == ((100, 200, "no freeze"), (200, 300, "freeze"))
    assert (recording.subject, recording.first.rate, recording.first.units[0]) == ("3", 64, "mg")
    np.testing.assert_array_equal(recording.first.values, VALUES)
    assert "1 of the release's 17 files" in dataset.notes[0]
