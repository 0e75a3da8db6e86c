import functools
import gc
import os
from pathlib import Path

import pytest

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would spin on the other worker's core.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Small tests spend their time compiling.
gc.set_threshold(100_000)  # As a command does: tracing makes many objects that live on.

REAL_DATA = os.environ.get("JAXHAR_DATA")
# These modules run whole commands with the code generator that users get.
USUAL_CODE_GENERATOR = {
    "test_examples",
    "test_two_stream",
    "test_clips_and_video",
    "test_processes",
}


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests reach real data through `real_data` alone, and share no cache with the user."""
    os.environ.pop("JAXHAR_DATA", None)
    os.environ["JAXHAR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def cheap_programs(request):
    """Compiles the engine's programs quickly, and frees all programs after each test module.

    Every compiled kernel takes memory mappings, and a process crashes at the system's limit.
    """
    import jax

    from jaxhar.engine import sharding

    usual = sharding._compiler_options
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem not in USUAL_CODE_GENERATOR:
            patch.setattr(sharding, "_compiler_options", lambda p: usual(p) | quick_options())
        yield
    sharding._jitted.cache_clear()
    jax.clear_caches()


@functools.cache
def quick_options():
    """XLA's older code generator for CPUs takes half the time. Not every version has it."""
    import jax

    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs).lower(1.0).compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


@pytest.fixture(scope="session")
def real_data():
    """Maps a name to its path under JAXHAR_DATA, skipping the test where it is absent."""

    def find(name):
        if not REAL_DATA or not Path(REAL_DATA, name).exists():
            pytest.skip(f"needs {name} in the folder that JAXHAR_DATA names")
        return Path(REAL_DATA, name).resolve()

    return find
