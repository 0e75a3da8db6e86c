import numpy as np
import pytest

from jaxhar.core.errors import UserError

X = np.random.default_rng(0).normal(size=(4, 20, 3)).astype(np.float32)


@pytest.fixture
def read_npz(read, tmp_path):
    def read_npz(**arrays):
        np.savez(tmp_path / "w.npz", **arrays)
        return read()

    return read_npz


def test_each_window_is_a_recording(read_npz):
    recordings = read_npz(X=X, y=[1.0, 2.0, 1.0, 2.0], subjects=["07", "07", "b", "b"], rate=50)
    np.testing.assert_array_equal([r.first.values for r in recordings], X)
    assert len({r.name for r in recordings}) == 4
    second = recordings[1]
    assert (second.subject, second.runs, second.first.rate) == ("07", ((0, 20, "2"),), 50)


def test_names_undo_a_transposition_and_parts_are_kept(read_npz):
    turned = X.swapaxes(1, 2)
    recordings = read_npz(X_train=turned[:3], X_test=turned[3:], channels=["x (g)", "y", "z"])
    np.testing.assert_array_equal([r.first.values for r in recordings], X)
    assert [r.part for r in recordings] == ["train"] * 3 + ["test"]
    assert recordings[0].first.units == ("g", "", "")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X.swapaxes(1, 2)}, "Transpose"),
        ({"X": X[0]}, r"shape \(20, 3\)"),
        ({"X": X, "y": np.eye(4)}, r"Make it \(4,\)"),
        ({"X": X, "y": np.array([{}] * 4)}, "not of objects"),
        ({"X": X * [1, np.inf, 1]}, "window 0: sample 1 of 'channel_2' is infinite"),
        ({"X": X * [1, np.nan, 1]}, "channel 2 lacks 100%"),
        ({"X": X, "rate": -1}, "rate is -1"),
        ({"X": X, "y": np.zeros(4, "f4,f4")}, "the label array holds"),
        ({"X": X, "y": [b"\xff"] * 4}, "the label array holds"),
        ({"other": X}, "no windows"),
    ],
)
def test_ambiguous_arrays_get_a_message(read_npz, arrays, message):
    with pytest.raises(UserError, match=message):
        read_npz(**arrays)


def test_arrays_go_by_the_names_of_columns_or_by_the_settings(read_npz, read, caplog):
    (first, *_) = read_npz(train_x=X, train_target=list("abab"), participant_train=[7, 7, 8, 8])
    assert (first.part, first.subject, first.runs) == ("train", "7", ((0, 20, "a"),))
    assert not caplog.text
    assert read_npz(X=X, who=list("aabb"), X_val=X)[0].subject is None
    assert "not used: who, x_val" in caplog.text
    assert "both sides of a split" in caplog.text
    assert [r.subject for r in read(subject_column="Who")] == list("aabb")


def test_a_time_in_the_windows_is_not_a_channel(read_npz):
    assert read_npz(X=X, channels=["time", "index", "z"])[0].first.channels == ("index", "z")


def test_labels_may_be_utf8_bytes(read_npz):
    assert read_npz(X=X, y=["läuft".encode()] * 4)[0].runs == ((0, 20, "läuft"),)


def test_a_part_in_the_path_may_have_capitals(read, tmp_path):
    np.savez(tmp_path / "Train.npz", X=X)
    assert read(pattern="{part}.npz")[0].part == "train"


@pytest.mark.parametrize("at", [-4, 6, 8])
def test_a_damaged_file_is_named(read, write, at):
    np.savez(path := write("", "w.npz"), X=X)
    content = bytearray(path.read_bytes())
    content[at if at < 0 else content.rindex(b"PK\x01\x02") + at + 2] ^= 0x41
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"w\.npz: cannot be read"):
        read()


def test_uea_files_give_windows_and_their_official_split(write, read):
    def text(windows, labels):
        cases = (":".join(",".join(map(str, row)) for row in window.T) for window in windows)
        lines = [f"{case}:{label}" for case, label in zip(cases, labels, strict=True)]
        return "\n".join(["# Moves", "@problemName Moves", "@classLabel true a b", "@data", *lines])

    write(text(X[:3], "aba"), "Moves_TRAIN.ts")
    recordings = read()
    np.testing.assert_array_equal([r.first.values for r in recordings], X[:3])
    assert [(r.runs[0].label, r.part) for r in recordings] == [
        ("a", None),
        ("b", None),
        ("a", None),
    ]
    write(text(X[3:], "b"), "Moves_TEST.ts")
    assert [r.part for r in read()] == ["test", "train", "train", "train"]
    write(text(X[3:], "b").replace(",", ",x", 1), "Moves_TEST.ts")
    with pytest.raises(UserError, match=r"Moves_TEST\.ts, line 5 cannot be read"):
        read()
