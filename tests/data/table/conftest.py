import numpy as np
import pytest

from jaxhar.data.options import ReadOptions
from jaxhar.data.table import read_table


@pytest.fixture
def values():
    """`[60, 3]` numbers that three decimals write exactly."""
    return np.random.default_rng(0).normal(size=(60, 3)).round(3)


@pytest.fixture
def write(tmp_path):
    """Writes text, or a dict of columns as CSV, under the test's folder."""

    def write(content, name="data.csv", header=True):
        if isinstance(content, dict):
            rows = [list(content)] * header + list(zip(*content.values(), strict=True))
            content = "".join(",".join(map(str, row)) + "\n" for row in rows)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def lines():
    """Joins columns into lines of text, with no header."""

    def lines(*columns, separator=",", end="\n"):
        return "".join(separator.join(map(str, row)) + end for row in zip(*columns, strict=True))

    return lines


@pytest.fixture
def xyz(values):
    return dict(zip("xyz", values.T, strict=True))


@pytest.fixture
def read(write, tmp_path):
    """Reads `content` as one file, or else the test's whole folder."""

    def read(content=None, header=True, **options):
        path = tmp_path if content is None else write(content, header=header)
        return read_table(path, ReadOptions(**options))

    return read
