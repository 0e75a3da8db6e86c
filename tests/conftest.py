import gc
import os
from pathlib import Path

import pytest

os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Small tests spend their time compiling.
gc.set_threshold(100_000)  # As a command does: tracing makes many objects that live on.

REAL_DATA = os.environ.get("JAXHAR_DATA")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests reach real data through `real_data` alone, and share no cache with the user."""
    os.environ.pop("JAXHAR_DATA", None)
    os.environ["JAXHAR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """Maps a name to its path under JAXHAR_DATA, skipping the test where it is absent."""

    def find(name):
        if not REAL_DATA or not Path(REAL_DATA, name).exists():
            pytest.skip(f"needs {name} in the folder that JAXHAR_DATA names")
        return Path(REAL_DATA, name).resolve()

    return find
