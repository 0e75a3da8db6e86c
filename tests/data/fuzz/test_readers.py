"""Whatever the files hold, a reader gives recordings or one message that names them."""

import random
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data import sources
from jaxhar.data.arrays import LAYOUTS, checked_example, to_time_first
from jaxhar.data.options import ReadOptions
from jaxhar.data.sources import load_dataset
from tests.data.fuzz.damage import damaged
from tests.data.fuzz.inventions import INVENTIONS
from tests.data.fuzz.samples import SOURCES, TABLES

pytestmark = pytest.mark.filterwarnings("error")  # NumPy's would stand beside the message.

MOST_VALUES_A_BYTE = 500  # The largest change of rate.


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Returns the checked recordings, or None if the files are refused with a proper message."""
    monkeypatch.setattr(sources, "WORTH_STORING_SECONDS", np.inf)
    root = tmp_path / "data"

    def read(source, files, settings):
        shutil.rmtree(root, ignore_errors=True)
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        try:
            recordings = load_dataset(source, str(root), ReadOptions(**settings)).recordings
        except UserError as error:
            message = str(error)
        else:
            size = sum(map(len, files.values()))
            assert sum(r.first.values.size for r in recordings) <= MOST_VALUES_A_BYTE * size
            return recordings
        # Any other exception is restated under the reader's own file, and so fails here.
        assert message.startswith((str(root), "data.pattern has no field")), message
        assert "\n" not in message
        return None

    return read


@contextmanager
def seeded(seed):
    try:
        yield random.Random(seed)
    except BaseException as error:
        error.add_note(f"with the seed {seed}")
        raise


@pytest.mark.parametrize("make", SOURCES)
def test_damaged_files(read, make):
    files, refused = make(), 0
    assert read(SOURCES[make], files, {})
    for seed in range(40 if make in TABLES else 12):
        with seeded(seed) as rng:
            name = rng.choice(sorted(files))
            refused += not read(SOURCES[make], files | {name: damaged(name, files[name], rng)}, {})
    assert refused


@pytest.mark.parametrize("invent", INVENTIONS)
def test_invented_files(read, invent):
    outcomes = set()
    for seed in range(80):
        with seeded(seed) as rng:
            outcomes.add(bool(read("table", *invent(rng))))
    assert outcomes == {True, False}


def test_invented_arrays():
    fillings = [1.5, 1.5, 1.5, 3e38, 7, True, np.nan, 1e39, 10**400, 1j, "2", "a", None]
    messages = set()
    for seed in range(500):
        with seeded(seed) as rng:
            shapes = [
                rng.choices([0, 1, 1, 3, 3, 20, 20], k=rng.choice([0, 1, 2, 2, 3])) for _ in "ab"
            ]
            examples = [
                np.full(shape, rng.choice(fillings)) for shape in shapes[: rng.randint(1, 2)]
            ]
            channels = rng.choice([None, 1, 3])
            try:
                checked = [checked_example(x, place) for place, x in enumerate(examples)]
                clips = to_time_first(checked, rng.choice(LAYOUTS), channels)
            except UserError as error:
                messages.add(str(error)[:2])
                continue
            assert {clip.shape[1] for clip in clips} == {channels or clips[0].shape[1]}
            assert [clip.size for clip in clips] == [example.size for example in examples]
            assert all(clip.dtype == np.float32 and np.isfinite(clip).all() for clip in clips)
    assert messages == {"X:", "X "}
