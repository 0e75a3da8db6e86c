"""New files are read as the training files were, but only as far as that fits them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.windows import InputSpec
from jaxhar.inference.inputs import read_for_model
from tests.inference.conftest import (
    CHANNELS,
    HEADER,
    REST,
    RUN,
    TO_OTHER_UNITS,
    WALK,
    record,
    write_columns,
)

TIMES, VALUES, LABELS = record([(REST, 2), (WALK, 2)])


@pytest.fixture
def read(model):
    """Reads as a model would whose training files were read with the options `saved`."""

    def read(path, saved=(), inputs=None, source="table", labels=None, **given):
        metadata = replace(model.metadata, read_options=dict(saved), source=source)
        task = replace(model.model.task, inputs=inputs or model.inputs)
        return read_for_model(path, task, metadata, given, labels).recordings

    return read


def assert_read(recordings, values=VALUES):
    (recording,) = recordings
    np.testing.assert_allclose(recording.first.values, values, atol=1e-4)
    assert recording.first.rate == 25


HEADLESS = {"columns": f"who,tick,{','.join(CHANNELS)},what", "separator": ";", "time_unit": "ms"}
HEADLESS |= {"subject_column": "who", "label_column": "what", "time_column": "tick"}
HEADLESS |= {"units": "m/s2,m/s2,m/s2,dps,dps,dps", "pattern": "{label}/{subject}_*.csv"}
HEADLESS |= {"files": "train/*_1.csv", "decimal": ",", "encoding": "cp1252"}


@pytest.mark.parametrize("kept", [slice(None), slice(-1), slice(1, -1)])
def test_settings_need_no_retyping_with_or_without_labels_and_people(read, tmp_path, kept):
    columns = ["ann"] * 100, 1000 * TIMES, *(VALUES * TO_OTHER_UNITS).T, LABELS
    path = write_columns(tmp_path / "new/day_2.csv", (), *columns[kept], separator=";")
    path.write_text(path.read_text().replace(".", ","))
    assert_read(found := read(path.parent, HEADLESS))
    assert [run.label for run in found[0].runs] == ([] if kept.stop else [REST, WALK])


def test_a_file_that_says_otherwise_overrules_them(read, tmp_path):
    header = ["tick", "note", *HEADER[::-1], "what"]
    columns = TIMES, ["é"] * 100, *VALUES.T[::-1], ["läuft"] * 100
    assert_read(found := read(write_columns(tmp_path / "a.csv", header, *columns), HEADLESS))
    assert found[0].runs == ((0, 100, "läuft"),)


def test_the_user_overrules_them(read, tmp_path):
    values = record([(REST, 2), (WALK, 2)], rate=100)[1] * np.repeat([1000, 1], 3)
    path = write_columns(tmp_path / "a.csv", CHANNELS, *values.T)
    (recording,) = read(path, HEADLESS, units="mg", rate="100")
    np.testing.assert_allclose(recording.first.values[5:35], VALUES[5:35], atol=0.02)


def test_paths_give_labels_where_they_are_classes_and_no_file_is_dropped(read, tmp_path):
    saved = {"pattern": "{label}/{subject}_{recording}.csv"}
    for name in (f"{WALK}/ann_1.csv", f"{RUN}/ann_1.csv"):
        write_columns(tmp_path / name, HEADER, *VALUES.T)
    found = read(tmp_path, saved)
    assert [(r.subject, r.runs[0].label) for r in found] == [("ann", RUN), ("ann", WALK)]
    write_columns(tmp_path / "loose.csv", HEADER, *VALUES.T)
    zipped = shutil.make_archive(tmp_path.parent / tmp_path.name, "zip", tmp_path)
    assert len({r.name for r in read(tmp_path / zipped, saved)}) == 3


def test_no_guess_drops_a_channel(read, tmp_path):
    names = "level", "steps", "age", "a,b*"
    values = np.c_[LABELS == WALK, np.arange(100), np.full(100, 30), VALUES[:, 0]]
    columns = *values.T, ["phone"] * 50 + ["watch"] * 50, ["1"] * 99 + ["low"], LABELS
    path = write_columns(tmp_path / "a.csv", [*names, "device", "charge", "label"], *columns)
    assert_read(read(path, inputs={"signal": InputSpec(names, (), 25, 32, False)}), values)


def test_one_file_a_sensor_makes_one_stream_or_two(read, tmp_path):
    for name, part in {"acc": VALUES[:, :3], "gyro": VALUES[:, 3:], "mag": VALUES[:, :3]}.items():
        write_columns(tmp_path / f"{name}.csv", ["time", *"zyx"], TIMES, *part.T[::-1])
    assert_read(read(tmp_path))
    inputs = {
        "turning": InputSpec(tuple(CHANNELS[3:]), (), 25, 32, False),
        "moving": InputSpec(tuple(CHANNELS[:3]), (), 12.5, 16, True),
    }
    assert_read(found := read(tmp_path, inputs=inputs), VALUES[:, 3:])
    assert found[0].streams["moving"].values.shape == (50, 3)
    lone = {"signal": InputSpec(tuple("xyz"), (), 25, 32, False)}
    with pytest.raises(UserError, match=r"lacks the channels u, v.* It has acc_time, acc_z"):
        read(tmp_path, inputs={"signal": InputSpec(tuple("uv"), (), 25, 32, False)})
    assert_read(read(tmp_path, {"files": "*/gyro.csv"}, lone), VALUES[:, 3:])


@pytest.mark.parametrize("source", ["uci_har", "simulated", "par", "/gone/reader.py"])
def test_a_model_of_a_named_data_set_takes_a_table(read, tmp_path, source):
    assert_read(read(write_columns(tmp_path / "a.csv", CHANNELS, *VALUES.T), source=source))


def test_windows_in_an_npz(read, tmp_path):
    np.savez(tmp_path / "a.npz", X=VALUES[None, :, ::-1], channels=CHANNELS[::-1])
    assert_read(read(tmp_path / "a.npz"))


def test_labels_from_a_file_of_their_own(read, tmp_path):
    path = write_columns(tmp_path / "in/deep/a.csv", ["time", *HEADER], TIMES + 900, *VALUES.T)
    truth = write_columns(tmp_path / "truth.csv", ["start", "end", "label"], [1], [3], [WALK])
    for source in (path, tmp_path / "in"):
        assert read(source, labels=truth)[0].runs == ((25, 75, WALK),)
    assert read(path, labels=truth, source="par")[0].runs == ((25, 75, WALK),)


def test_a_model_of_release_0_1_keeps_its_reading_of_an_export(read, tmp_path, caplog):
    """That release took an Empatica E4's start time and rate for samples."""
    samples = np.random.default_rng(0).integers(-64, 64, (100, 3))
    np.savetxt(tmp_path / "ACC.csv", np.r_[[[1.7e9] * 3, [32] * 3], samples], "%f", ", ")
    inputs = {"signal": InputSpec(("column_1", "column_2", "column_3"), (), None, 32, False)}
    (recording,) = read(tmp_path, inputs=inputs)
    np.testing.assert_array_equal(recording.first.values[2:], samples)
    assert "Retrain" in caplog.text
    with pytest.raises(UserError, match="lacks the channels column_1"):
        read(tmp_path, {"format": ""}, inputs)


def test_refusals(read, tmp_path):
    def table(header):
        return write_columns(tmp_path / "a.csv", header, *VALUES.T)

    with pytest.raises(UserError, match=r"a.csv lacks the channels gyro_z, .* It has .*pulse"):
        read(table([*CHANNELS[:5], "pulse"]))
    with pytest.raises(UserError, match="acc_x in uT, which cannot be converted to the model's g"):
        read(table(["acc_x (µT)", *CHANNELS[1:]]))
    with pytest.raises(UserError, match=r"data.units has cm, but the model takes g, rad/s"):
        read(table(CHANNELS), units="cm")
    with pytest.raises(UserError, match="cannot set window"):
        read(table(CHANNELS), window=3)
    with pytest.raises(UserError, match="holds no labels"):
        read(table(CHANNELS), labels=write_columns(tmp_path / "b.csv", ["p"], [1, 2]))
