import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset


def signal(seconds, code, kind):
    return np.sin(np.outer(seconds, [1, 2, 3]) + ord(code) + len(kind))


def write(root, device, kind, rates):
    """`rates` has the rate of each activity. Each lasts ten seconds."""
    lines = []
    for code, rate in rates.items():
        seconds = np.arange(10 * rate) / rate
        for second, (x, y, z) in zip(seconds, signal(seconds, code, kind), strict=True):
            lines.append(
                f"1600,{code},{round((9e4 - 100 * ord(code) + second) * 1e9)},{x},{y},{z};"
            )
    file = root / f"raw/{device}/{kind}/data_1600_{kind}_{device}.txt"
    file.parent.mkdir(parents=True)
    file.write_text("\n".join(lines) + "\n")


def test_the_sensors_of_the_watch_are_paired_and_brought_to_20_hz(tmp_path):
    write(tmp_path, "watch", "accel", {"A": 20, "B": 20, "S": 50})
    write(tmp_path, "watch", "gyro", {"A": 20, "S": 25})
    write(tmp_path, "phone", "accel", {"C": 20})
    write(tmp_path, "phone", "gyro", {"C": 20})
    dataset = load_dataset("wisdm", tmp_path)
    assert [r.runs[0].label for r in dataset.recordings] == ["walking", "folding clothes"]
    seconds = np.arange(20, 180) / 20
    for recording, code in zip(dataset.recordings, "AS", strict=True):
        expected = np.hstack([signal(seconds, code, kind) for kind in ("accel", "gyro")])
        np.testing.assert_allclose(recording.first.values[20:180], expected, atol=0.01)
    first = dataset.recordings[0]
    assert (first.subject, first.first.rate, first.first.channels[3]) == (
        "1600",
        20,
        "watch_gyro_x",
    )
    assert first.dropped["activity without one of its two sensors"] == 200
    assert dataset.notes == ("partial copy: 1 of the release's 51 people",)

    (phone,) = load_dataset("wisdm", tmp_path / "raw/phone").recordings
    assert (phone.runs[0].label, phone.first.channels[0]) == ("stairs", "phone_accel_x")


def test_an_unknown_activity_is_refused(tmp_path):
    for kind in ("accel", "gyro"):
        write(tmp_path, "watch", kind, {"A": 20, "N": 20})
    with pytest.raises(UserError, match=r"line 201.*no activity has the code 'N'"):
        load_dataset("wisdm", tmp_path)
