import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.options import ReadOptions
from jaxhar.data.sources import load_dataset

PREAMBLE = (
    "% Universidad de Malaga   ;;;;;;;\n     ;;;;;;;\n    \n% TimeStamp; Sample No; X-Axis;\n"
)


def signal(seconds, subject, kind, place):
    return np.sin(np.outer(seconds, [1, 2, 3]) + subject + kind + 3 * place)


def write(root, subject, activity, places=range(5), seconds=11):
    lines = []
    for place in places:
        for kind in range(3 if place else 1):
            ms = np.arange(100, 100 + 1000 * seconds, 50 if place else 5)
            for time, (x, y, z) in zip(ms, signal(ms / 1000, subject, kind, place), strict=True):
                lines.append(f"{time};{len(lines) + 1};{x};{y};{z};{kind};{place}")
    file = root / f"UMAFall_Subject_{subject:02}_{activity}_1_2016-06-06_16-37-56.csv"
    file.write_text(PREAMBLE + "\n".join(lines))
    return file


def test_the_sensors_share_a_clock_and_trials_that_lack_one_are_left_out(tmp_path):
    write(tmp_path, 1, "ADL_LyingDown_OnABed", places=(0, 1, 3))
    write(tmp_path, 2, "Fall_forwardFall")
    recordings = load_dataset("umafall", tmp_path).recordings
    labels = [(r.subject, r.runs[0].label) for r in recordings]
    assert labels == [("1", "LyingDown_OnABed"), ("2", "forwardFall")]
    seconds, stream = 0.1 + np.arange(20, 80) / 20, recordings[1].first
    sensors = [(0, 0), *((kind, place) for place in (1, 3) for kind in range(3))]
    expected = np.hstack([signal(seconds, 2, *sensor) for sensor in sensors])
    np.testing.assert_allclose(stream.values[20:80], expected, atol=0.01)
    assert (stream.rate, stream.channels[15], stream.units[15]) == (20, "wrist_gyro_x", "deg/s")

    (ankle,) = load_dataset("umafall", tmp_path, ReadOptions(channels="ankle_mag_*")).recordings
    np.testing.assert_allclose(ankle.first.values[20:80], signal(seconds, 2, 2, 4), atol=1e-5)
    assert ankle.dropped["trial without one of the chosen sensors"] == 11 * (200 + 6 * 20)


def test_a_trial_that_lost_its_decimal_points_is_left_out(tmp_path):
    write(tmp_path, 1, "ADL_Walking")
    file = write(tmp_path, 13, "ADL_Walking")
    file.write_text(file.read_text() + "\n11100;1;0.5;0.5;1.012.598.156;0;0;")
    (recording,) = load_dataset("umafall", tmp_path).recordings
    assert recording.subject == "1"
    assert "trial whose decimal points a spreadsheet has lost" in recording.dropped


def test_a_fragment_of_a_trial_is_left_out(tmp_path):
    write(tmp_path, 1, "Fall_forwardFall", seconds=2)
    write(tmp_path, 2, "Fall_forwardFall")
    (recording,) = load_dataset("umafall", tmp_path).recordings
    assert recording.dropped["too little of a trial to show its activity"] == 40


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    file = write(tmp_path, 1, "ADL_Walking")
    file.write_text(file.read_text()[:-8])
    with pytest.raises(UserError, match=f"{file.name}: cannot be read"):
        load_dataset("umafall", tmp_path)
