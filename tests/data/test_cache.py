import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
from filelock import FileLock

from jaxhar.core.errors import UserError
from jaxhar.data import cache, sources
from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording, Run, Stream
from jaxhar.data.sources import load_dataset, prepare_dataset
from tests.data.fuzz.damage import damaged

PLUGIN = """
from pathlib import Path
import numpy as np
from jaxhar.data.recording import Recording, Run, Stream

def read(path, options):
    with Path(__file__).with_name("parses").open("a") as log:
        log.write("x")
    for file in sorted(path.rglob("*.txt")):
        stream = Stream(np.loadtxt(file, ndmin=2), ("x",), options.rate or None)
        yield Recording(file.stem, {"inertial": stream}, (Run(0, 2, "walk"),))
"""


class Project:
    """A plug-in that counts its parses, with its data."""

    def __init__(self, folder):
        self.plugin, self.data = folder / "mine.py", folder / "data"
        self.plugin.write_text(PLUGIN)
        self.data.mkdir()
        self.file = self.data / "a.txt"
        self.file.write_text("1\n2\n")
        self.arguments = (str(self.plugin), str(self.data))

    def prepare(self, **keywords):
        return prepare_dataset(*self.arguments, **keywords)[1]

    def values(self, **settings):
        dataset = load_dataset(*self.arguments, ReadOptions(**settings))
        return [recording.first.values[:, 0].tolist() for recording in dataset.recordings]

    def parses(self):
        return len(self.plugin.with_name("parses").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXHAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sources, "WORTH_STORING_SECONDS", np.inf)
    return Project(tmp_path)


def folders(tmp_path):
    return [path for path in (tmp_path / "cache/store").iterdir() if path.is_dir()]


@pytest.fixture
def recordings():
    rng = np.random.default_rng(0)

    def streams(length):
        values = rng.normal(size=(length, 2)).astype(np.float32)
        zeros = np.zeros((1, 1), np.float32)
        return {
            "skeleton": Stream(values, ("hüfte_x", "y"), 58.8, ("m", "")),
            "features": Stream(zeros, ("f",)),
        }

    runs = (Run(0, 3, "gehen 🚶"), Run(5, 9, "sit"))
    return (
        Recording("a/b", streams(9), runs, "07", "test", 86400.01, "v.avi", {"repeated time": 3}),
        Recording("unlabelled", streams(1)),
        *(Recording(str(n), streams(50 + n), (Run(0, 2, "sit"),)) for n in range(7)),
    )


def test_every_field_comes_back_in_order(recordings, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "ROW_GROUP_BYTES", 1500)
    cache.write_recordings(tmp_path / "set", "2 Wörter", recordings, "")
    loaded = cache.read_recordings(tmp_path / "set")
    np.testing.assert_equal([asdict(r) for r in loaded], [asdict(r) for r in recordings])
    assert list(loaded[0].streams) == ["skeleton", "features"]
    assert loaded[0].runs[1].label == "sit"
    assert loaded[0].first.channels == ("hüfte_x", "y")


def test_tfds_reads_the_same_recordings(recordings, tmp_path):
    import tensorflow_datasets as tfds

    cache.write_recordings(tmp_path / "set", "mine", recordings, "")
    examples = tfds.builder_from_directory(tmp_path / "set").as_data_source()["recordings"]
    assert len(examples) == len(recordings)
    for index, recording in enumerate(recordings):
        example = examples[index]
        assert example["name"].decode() == recording.name
        np.testing.assert_array_equal(example["streams"]["skeleton"], recording.first.values)
        assert list(example["runs"]["start"]) == [run.start for run in recording.runs]
    first = examples[0]
    assert first["start"] == pytest.approx(86400.01)
    assert (first["subject"], first["part"], first["video"]) == (b"07", b"test", b"v.avi")
    assert list(first["runs"]["stop"]) == [3, 9]
    assert [label.decode() for label in first["runs"]["label"]] == ["gehen 🚶", "sit"]


def test_a_second_load_parses_nothing(project):
    project.prepare()
    project.prepare()
    assert project.values() == [[1, 2]]
    assert project.parses() == 1
    project.prepare(rebuild=True)
    assert project.parses() == 2


def test_a_second_load_repeats_the_readers_warnings(project):
    warn = "    import logging; logging.getLogger('jaxhar.data.table').warning('100% left out')\n"
    project.plugin.write_text(PLUGIN + warn)
    result = run_python("load_dataset(*arguments)", project)
    assert result.stderr == "100% left out\n"
    project.prepare()
    assert run_python("load_dataset(*arguments)", project).stderr == result.stderr
    assert load_dataset(*project.arguments).notes == ("100% left out",)
    assert project.parses() == 2


def test_loading_stores_only_what_was_slow_to_parse(project, tmp_path, monkeypatch):
    project.values()
    assert not (tmp_path / "cache").exists()
    monkeypatch.setattr(sources, "WORTH_STORING_SECONDS", 0)
    project.values()
    project.values()
    assert project.parses() == 2


def test_an_edit_that_keeps_size_and_date_is_noticed(project):
    project.prepare()
    before = project.file.stat()
    project.file.write_text("3\n4\n")
    os.utime(project.file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.values() == [[3, 4]]


def test_added_and_removed_files_are_noticed(project):
    project.prepare()
    (project.data / "more").mkdir()
    (project.data / "more/b.txt").write_text("5\n6\n")
    assert project.values() == [[1, 2], [5, 6]]
    project.prepare()
    project.file.unlink()
    assert project.values() == [[5, 6]]


def test_other_options_plugin_or_reader_code_are_noticed(project, tmp_path, monkeypatch):
    reader = tmp_path / "reader/table"
    reader.mkdir(parents=True)
    (reader / "parse.py").write_text("new = False")
    monkeypatch.setattr(cache, "READER_VERSION", cache.code_version(reader.parent))
    project.prepare()
    project.values(rate=5.0)
    assert project.parses() == 2
    project.plugin.write_text(PLUGIN.replace("np.loadtxt", "10 * np.loadtxt"))
    assert project.values() == [[10, 20]]
    project.prepare()
    (reader / "parse.py").write_text("new = True")
    monkeypatch.setattr(cache, "READER_VERSION", cache.code_version(reader.parent))
    project.values()
    assert project.parses() == 5


def test_a_cache_inside_the_data_folder_stays_valid(project, monkeypatch):
    monkeypatch.setenv("JAXHAR_CACHE", str(project.data / "cache"))
    project.prepare()
    project.values()
    assert project.parses() == 1


def test_a_source_that_changes_while_it_is_read_is_not_stored(project):
    project.plugin.write_text(PLUGIN + "    file.write_text('1\\n2\\n3\\n')\n")
    with pytest.raises(UserError, match="changed while it was read"):
        project.prepare()


@pytest.mark.parametrize("name", ["*parquet*", "index.json", "features.json", "checksums.json"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_entry_is_rebuilt(project, name, damage):
    (file,) = project.prepare().glob(name)
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content if damage == "flip" else b"")
    if damage == "remove":
        file.unlink()
    project.prepare()
    assert project.values() == [[1, 2]]
    assert project.parses() == 2


@pytest.mark.parametrize("seed", range(3))
def test_no_damage_to_any_file_gives_other_data(project, seed):
    rng, folder = random.Random(seed), project.prepare()
    for file in sorted(folder.iterdir()):
        whole = file.read_bytes()
        for _ in range(8):
            file.write_bytes(damaged(file.name, whole, rng))
            assert project.values() == [[1, 2]]
        file.write_bytes(whole)


def test_a_half_removed_entry_is_evicted_but_a_users_folders_stay(project, tmp_path):
    (tmp_path / "other").mkdir()
    (Project(tmp_path / "other").prepare() / cache.ORIGIN_FILE).unlink()
    (mine := tmp_path / "cache/store/my-files").mkdir()
    backup = shutil.copytree(entry := project.prepare(), entry.with_suffix(".backup"))
    assert {project.prepare(rebuild=True), mine, backup} == set(folders(tmp_path))


@pytest.mark.parametrize("room", [0, 200, 1000])
def test_a_full_disk_keeps_the_old_entry_and_leaves_no_draft(project, tmp_path, full_disk, room):
    project.plugin.write_text(PLUGIN.replace('log.write("x")', "pass"))
    folder = project.prepare()
    message = r"cache/store/mine.* was not stored .*too large.*JAXHAR_CACHE"
    with pytest.raises(UserError, match=message), full_disk(room):
        project.prepare(rebuild=True)
    assert folders(tmp_path) == [folder]
    assert cache.read_recordings(folder)[0].first.values.tolist() == [[1], [2]]


def test_outdated_orphaned_and_unused_entries_are_removed(project, tmp_path):
    others = {}
    for name in ("deleted", "unused", "used"):
        (tmp_path / name).mkdir()
        others[name] = Project(tmp_path / name)
    stores = {name: other.prepare() for name, other in others.items()}
    project.prepare()
    shutil.rmtree(others["deleted"].data)
    long_ago = time.time() - 31 * 86400
    for name in ("unused", "used"):
        os.utime(stores[name], (long_ago, long_ago))
    others["used"].values()
    project.file.write_text("3\n4\n5\n")
    current = project.prepare()
    assert set(folders(tmp_path)) == {current, stores["used"]}


def test_a_cache_that_cannot_be_written_only_warns(project, monkeypatch, capsys):
    monkeypatch.setattr(sources, "WORTH_STORING_SECONDS", 0)
    monkeypatch.setenv("JAXHAR_CACHE", str(project.plugin))
    assert project.values() == [[1, 2]]
    assert "not stored" in capsys.readouterr().err


def test_writers_and_readers_at_once_all_get_the_data(project, tmp_path):
    def work(turn):
        project.prepare(rebuild=True) if turn % 2 else None
        return project.values()

    project.prepare()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == [[[1, 2]]] * 16
    assert len(folders(tmp_path)) == 1


def run_python(code, project):
    start = "import os, sys; from jaxhar.data.sources import *; arguments = sys.argv[1:]\n"
    command = [sys.executable, "-c", start + code, *project.arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_kill_while_writing_leaves_nothing_that_is_trusted_or_kept(project, tmp_path):
    kill = "import zlib; zlib.crc32 = lambda *_: os.kill(os.getpid(), 9)\n"
    result = run_python(kill + "prepare_dataset(*arguments)", project)
    assert result.returncode == -signal.SIGKILL
    assert [path.name[:9] for path in folders(tmp_path)] == [".partial-"]
    assert [project.prepare()] == folders(tmp_path)
    assert project.parses() == 2


def test_a_cached_load_removes_a_killed_writers_draft_but_no_live_one(project, tmp_path):
    folder = project.prepare()
    (draft := folder.with_name(".partial-abc")).mkdir()
    with FileLock(folder.with_name(".lock")):
        project.values()
    assert draft.exists()
    project.values()
    assert (folders(tmp_path), project.parses()) == ([folder], 1)


def test_a_cached_load_removes_what_a_killed_one_unpacked(project, tmp_path, monkeypatch):
    project.prepare()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "jaxhar-scratch-abc/files").mkdir(parents=True)
    project.values()
    assert not (tmp_path / "jaxhar-scratch-abc").exists()


def test_writing_needs_no_network_or_framework_and_reading_no_tfds(project):
    offline = (
        "reaching = ('socket.connect', 'socket.getaddrinfo', 'socket.sendto')\n"
        "sys.addaudithook(lambda event, _: event in reaching and os._exit(7))\n"
    )
    heavy = "print({'tensorflow', 'jax', 'gcsfs', 'tensorflow_datasets'} & set(sys.modules))"
    written = run_python(f"{offline}prepare_dataset(*arguments); {heavy}", project)
    assert (written.stdout, written.stderr) == ("{'tensorflow_datasets'}\n", "")
    assert run_python(f"load_dataset(*arguments); {heavy}", project).stdout == "set()\n"
    assert project.parses() == 1
