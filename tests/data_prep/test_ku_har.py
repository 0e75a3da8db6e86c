import shutil

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.sources import load_dataset
from jaxhar.data.summary import summarise


def trial(pace=1.0):
    """Three seconds of two sensors that both measure sin(pace t), on clocks 0.2 s apart."""
    clocks = [np.arange(300) / 100 + offset for offset in (0.01, 0.21)]
    return np.column_stack([c for t in clocks for c in (t, *[np.sin(pace * t)] * 3)])


def write(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(file, rows, "%.7g", ",")
    file.write_text(file.read_text().replace("nan", ""))


def test_the_two_clocks_are_joined(tmp_path):
    write(tmp_path / "12.Walk-backwards/1007_M_2.csv", trial())
    (recording,) = load_dataset("ku_har", str(tmp_path)).recordings
    values = recording.first.values
    assert (recording.subject, recording.first.rate) == ("1007", 100)
    assert recording.runs == ((0, 280, "walk-backward"),)
    assert recording.first.units[2:4] == ("m/s^2", "rad/s")
    np.testing.assert_allclose(values.T, [np.sin(np.arange(21, 301) / 100)] * 6, atol=1e-3)


@pytest.mark.parametrize("padding", [0, np.nan])
def test_padding_is_no_signal(tmp_path, padding):
    short, lost = trial(), trial(2)
    short[100:, 4:] = lost[:, 4:] = padding
    write(tmp_path / "0.Stand/1001_A_1.csv", short)
    write(tmp_path / "0.Stand/1001_A_2.csv", lost)
    (recording,) = load_dataset("ku_har", str(tmp_path)).recordings
    assert len(recording.first.values) == 100
    assert recording.dropped["trial without one of its two sensors"] == 300


def test_a_backlog_after_a_stall_is_left_out(tmp_path):
    rows = trial()
    rows[200:, 0] = rows[200:, 4] = 60 + np.arange(100) // 10 / 1000
    write(tmp_path / "14.Run/1101_O_1.csv", rows)
    (recording,) = load_dataset("ku_har", str(tmp_path)).recordings
    assert len(recording.first.values) == 180


def test_copies_count_once_even_under_two_people(tmp_path):
    paces = {"1001_O_1": 1, "1001_O_2": 1, "1001_O_3": 2, "1002_O_1": 2, "1002_O_2": 3}
    for name, pace in paces.items():
        write(tmp_path / f"14.Run/{name}.csv", trial(pace))
    summary = summarise(dataset := load_dataset("ku_har", str(tmp_path)))
    assert [r.name for r in dataset.recordings] == [
        f"14.Run/{name}" for name in ("1001_O_1", "1001_O_3", "1002_O_2")
    ]
    assert summary["dropped"]["copy of another recording"] == 560


def test_one_variant_of_the_whole_release_is_read(tmp_path):
    windows = np.random.default_rng(0).normal(size=(3, 6, 300))
    table = np.column_stack([windows.reshape(3, -1), [0, 17, 17], [300] * 3, [1, 2, 3]])
    write(tmp_path / "3.Time_domain_subsamples/KU-HAR_time_domain_subsamples_20750x300.csv", table)
    raw, trimmed = tmp_path / "1.Raw_time_domian_data", tmp_path / "2.Trimmed_interpolated_data"
    write(raw / "1.Sit/1001_B_1.csv", trial())
    write(trimmed / "1.Sit/1001_B_1.csv", trial()[:120])
    for folder, length in ((raw, 280), (trimmed, 100)):
        recordings = load_dataset("ku_har", str(tmp_path)).recordings
        assert [r.runs for r in recordings] == [((0, length, "sit"),)]
        shutil.rmtree(folder)
    dataset = load_dataset("ku_har", str(tmp_path))
    np.testing.assert_allclose([r.first.values.T for r in dataset.recordings], windows, rtol=1e-6)
    assert [r.runs[0].label for r in dataset.recordings] == ["stand", *["table-tennis"] * 2]
    assert "names no people" in dataset.notes[0]


def test_a_trial_outside_a_class_folder_is_refused(tmp_path):
    write(tmp_path / "mine/1001_A_1.csv", trial())
    with pytest.raises(UserError, match="its folder must give the class"):
        load_dataset("ku_har", str(tmp_path))


def test_the_real_copy(real_data):
    dataset = load_dataset("ku_har", str(real_data("ku_har.zip")))
    summary = summarise(dataset)
    assert (len(summary["people"]), len(summary["classes"])) == (19, 7)
    assert summary["recordings"] == 437 - 2  # Two files repeat others.
    assert "1101_O_2 = 14.Run/1101_O_4, 14.Run/1101_O_3 = 14.Run/1101_O_5" in summary["notes"][1]
    assert "7 of the release's 18 classes" in summary["notes"][0]
    pieces = [r for r in dataset.recordings if r.name == "14.Run/1101_O_10"]
    assert len(pieces[0].first.values) == pytest.approx(1892, abs=5)  # It stalls at 18.92 s.
    assert all(piece.start > 81.6 for piece in pieces[1:])
