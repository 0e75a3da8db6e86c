import shutil
import textwrap
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from jaxhar.core.errors import UserError
from jaxhar.data.options import ReadOptions
from jaxhar.data.sources import is_generic, load_dataset

HEAD = """\
import numpy as np
from jaxhar.data.recording import Recording, Run, Stream
def stream(values=((1, 2, 3), (4, 5, 6)), channels=("acc_x", "acc_y", "gyro"), **rest):
    return Stream(np.array(values), channels, **rest)
def recording(name="a", first=None, **rest):
    return Recording(name, {"inertial": first or stream()}, **rest)
"""
ECHO = """
def read(path):
    return [recording((path / "name.txt").read_text())]
"""


@pytest.fixture
def plugin(tmp_path):
    def write(body, name="mine"):
        file = tmp_path / f"{name}.py"
        file.write_text(HEAD + textwrap.dedent(body))
        return str(file)

    return write


def data_folder(folder, name):
    folder.mkdir(parents=True)
    (folder / "name.txt").write_text(name)
    return folder


def names(dataset):
    return [recording.name for recording in dataset.recordings]


def test_the_path_comes_first_then_a_folder_then_a_zip(plugin, tmp_path, monkeypatch):
    source, root = plugin(ECHO), tmp_path / "root"
    given = data_folder(tmp_path / "given", "given")
    data_folder(root / "mine", "folder")
    shutil.make_archive(root / "mine", "zip", data_folder(tmp_path / "packed", "zip"))
    monkeypatch.setenv("JAXHAR_DATA", str(root))
    monkeypatch.chdir(tmp_path)
    dataset = load_dataset(source, "given")
    assert (dataset.name, dataset.path, names(dataset)) == ("mine", str(given), ["given"])
    assert names(load_dataset(source)) == ["folder"]
    shutil.rmtree(root / "mine")
    assert names(load_dataset(source)) == ["zip"]
    with pytest.raises(UserError, match="typo: no such file"):
        load_dataset(source, "typo")


def test_a_link_to_a_zip_keeps_its_name(plugin, tmp_path):
    packed = shutil.make_archive(tmp_path / "x", "zip", data_folder(tmp_path / "packed", "zip"))
    (tmp_path / "link.zip").symlink_to(shutil.move(packed, tmp_path / "blob"))
    assert names(load_dataset(plugin(ECHO), str(tmp_path / "link.zip"))) == ["zip"]


def test_absent_data_is_an_error_that_names_its_source(plugin):
    with pytest.raises(UserError, match=r"(?s)ask the lab.*data\.path.*mine\.zip"):
        load_dataset(plugin(f"SOURCE = 'ask the lab'\n{ECHO}"), stand_in=True)


def test_a_stand_in_is_used_only_when_allowed_and_nothing_is_named(plugin, tmp_path, monkeypatch):
    body = "GENERATED, NOTES = True, ('made up',)\ndef read(path, options): return [recording()]"
    fake = plugin(body, "fake")
    source = plugin(f"STAND_IN = {fake!r}\n{ECHO}")
    dataset = load_dataset(source, stand_in=True)
    assert (dataset.name, dataset.path, dataset.notes) == ("fake", "", ("made up",))
    with pytest.raises(UserError, match="Found no data"):
        load_dataset(source)
    with pytest.raises(UserError, match="no such file"):
        load_dataset(source, str(tmp_path / "typo"), stand_in=True)
    with pytest.raises(UserError, match="reads no files"):
        load_dataset(fake, str(tmp_path))
    monkeypatch.setenv("JAXHAR_DATA", str(tmp_path / "root"))
    with pytest.raises(UserError, match="JAXHAR_DATA names"):
        load_dataset(source, stand_in=True)
    data_folder(tmp_path / "root/mine", "real")
    assert names(load_dataset(source, stand_in=True)) == ["real"]


def test_citation_and_notes_reach_the_data_set(plugin, tmp_path):
    source = plugin("""
        CITATION, NOTES = "Someone 2020", ("fixed",)
        def read(path): return [recording("a"), recording("b")]
        def notes(recordings): return [f"{len(recordings)} found"]
    """)
    dataset = load_dataset(source, str(tmp_path))
    assert (dataset.citation, dataset.notes) == ("Someone 2020", ("fixed", "2 found"))


def test_numpy_types_become_plain_ones(plugin, tmp_path):
    body = "def read(path): yield recording(subject=np.int64(7), runs=[(np.int8(0), 2.0, 0)])"
    (recording,) = load_dataset(plugin(body), str(tmp_path)).recordings
    assert repr((recording.subject, recording.runs)) == "('7', (Run(start=0, stop=2, label='0'),))"
    assert recording.first.values.dtype == np.float32


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("None", "found no recordings"),
        ("[np.zeros(3)]", "gave a ndarray"),
        ("[Recording('a', {})]", "recording a: it has no streams"),
        ("[Recording('a', {'inertial': np.zeros((2, 3))})]", "Wrap it in a Stream"),
        ("[recording(first=stream([[1, 2, 3], [4, np.nan, 6]]))]", "nan at sample 1 of acc_y"),
        ("[recording(first=stream([[1, 2, 1e39]]))]", "inf at sample 0 of gyro"),
        ("[recording(first=stream([[1, 2]]))]", r"shape \[1, 2\] and 3 channel names"),
        ("[recording(first=stream(np.zeros((0, 3))))]", "at least one sample"),
        ("[recording(first=stream(channels=('x', 'y', 'x')))]", "one channel named x"),
        ("[recording(first=stream(units=('g',)))]", "1 units"),
        ("[recording(first=stream(rate=0))]", "the rate 0"),
        ("[recording(part='validation')]", "its part is 'validation'"),
        ("[recording(runs=[Run(0, 3, 'sit')])]", "run 0:3 'sit' does not fit"),
        ("[recording(runs=[Run(0, 2, 'sit'), Run(1, 2, 'run')])]", "run 1:2 'run'"),
        ("[recording(runs=[Run(0, 2, '')])]", "Runs have a label"),
        ("[recording(), recording('b', stream(rate=50))]", "b: .* rate 50.0, but None in a"),
        ("[recording(), recording('b', stream(channels=tuple('xyz')))]", "'x', but 'acc_x'"),
        ("[recording(), recording('b', stream(units=tuple('ggg')))]", "the unit 'g', but None"),
        ("[recording(), Recording('b', {'pose': stream()})]", "streams are pose, but a has"),
        ("[recording(subject='7', part=p) for p in ('train', 'test')]", "share the people 7"),
        ("1 / 0", r"mine\.py, line 7: ZeroDivisionError"),
    ],
)
def test_what_a_plugin_gets_wrong_is_named(plugin, tmp_path, returned, message):
    with pytest.raises(UserError, match=message):
        load_dataset(plugin(f"def read(path): return {returned}"), str(tmp_path))


@pytest.fixture
def load_fixed(plugin, tmp_path):
    def load(known_rate=None, **settings):
        first = f"stream(rate={known_rate}, units=('g', 'g', 'rad/s'))"
        source = plugin(f"def read(path): return [recording(first={first}, start=10)]")
        return load_dataset(source, str(tmp_path), ReadOptions(**settings)).recordings[0]

    return load


def test_channels_of_a_fixed_layout_can_be_chosen(load_fixed):
    stream = load_fixed(channels="Gyro, acc_*", ignore="acc_x").first
    assert (stream.channels, stream.units) == (("gyro", "acc_y"), ("rad/s", "g"))
    assert stream.values.tolist() == [[3, 2], [6, 5]]


def test_a_given_rate_is_used_only_where_none_is_known(load_fixed):
    assert (load_fixed(rate=20).first.rate, load_fixed(rate=20).start) == (20, 0.5)
    assert load_fixed(58.8, rate=59).first.rate == 58.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 30}, "is at 50 Hz"),
        ({"channels": "gyra"}, "Did you mean gyro"),
        ({"ignore": "*"}, "leaves no channel"),
        ({"resample": 25}, r"data\.resample has no effect"),
    ],
)
def test_no_setting_is_silently_ignored(load_fixed, settings, message):
    with pytest.raises(UserError, match=message):
        load_fixed(50, **settings)


def test_a_plugin_can_name_the_settings_that_it_uses(plugin, tmp_path):
    source = plugin("""
        SETTINGS = ("gap",)
        def read(path, options): return [recording(options.gap)]
    """)
    assert names(load_dataset(source, str(tmp_path), ReadOptions(gap=2.5))) == ["2.5"]
    with pytest.raises(UserError, match=r"data\.pattern has no effect"):
        load_dataset(source, str(tmp_path), ReadOptions(pattern="{label}.csv"))


def test_a_source_declares_that_it_reads_a_users_own_files(plugin, tmp_path):
    source = plugin(f"GENERIC = True\n{ECHO}")
    assert [is_generic(name) for name in (source, "table", "video", "par")] == [True] * 3 + [False]
    assert load_dataset(source, str(data_folder(tmp_path / "lab", "a"))).name == "lab"
    with pytest.raises(UserError, match=r"data\.path is not set"):
        load_dataset(source)


@pytest.mark.parametrize(
    ("file", "hint"), [("clips/a.MP4", "data.source=video"), ("utd_mhad/a.x", "source=utd_mhad")]
)
def test_files_that_are_not_tables_get_a_better_source(tmp_path, file, hint):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_bytes(bytes(100))
    with pytest.raises(UserError, match=hint):
        load_dataset("table", str((tmp_path / file).parent))


def test_spellings_of_one_person_are_merged_for_any_source(plugin, tmp_path):
    body = "def read(path): return [recording(subject=s) for s in ('P1', 'p01', 'P1', 'P10')]"
    dataset = load_dataset(plugin(body), str(tmp_path))
    assert [recording.subject for recording in dataset.recordings] == ["P1", "P1", "P1", "P10"]
    assert "'P1' = 'p01'" in dataset.notes[0]


def test_data_frames_are_read_like_files_with_their_names(tmp_path):
    seconds, values = np.r_[0:100, 300:400] / 25, np.random.default_rng(0).normal(size=(2, 200))
    frames = {
        f"{person}_walk.csv": pa.table({"time": seconds, "acc_x (g)": x})
        for person, x in zip(("ann", "bob", "copy"), values[[0, 1, 0]], strict=True)
    }
    for name, frame in frames.items():
        csv.write_csv(frame, tmp_path / name)
    options = ReadOptions(pattern="{subject}_{label}.csv")
    from_files, from_frames = (load_dataset("table", data, options) for data in (tmp_path, frames))
    np.testing.assert_equal(*(asdict(d)["recordings"] for d in (from_frames, from_files)))
    assert [(r.subject, r.start, r.first.rate) for r in from_frames.recordings] == [
        (person, start, 25) for person in ("ann", "bob") for start in (0, 12)
    ]
    assert from_frames.notes == from_files.notes != ()
    ann, bob, _ = frames.values()
    assert [len(load_dataset("table", data).recordings) for data in (ann, [ann, bob])] == [2, 4]


@pytest.mark.parametrize(
    ("source", "data", "message"),
    [
        ("harth", {"x": [1, 2]}, "use the source table"),
        ("table", np.zeros((5, 3)), "cannot read this ndarray"),
        ("table", [], "cannot read this list"),
    ],
)
def test_what_is_neither_a_path_nor_data_frames_is_refused(source, data, message):
    with pytest.raises(UserError, match=message):
        load_dataset(source, data)
