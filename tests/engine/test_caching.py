from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.storage import aligned_zeros
from jaxhar.engine.sharding import Placement
from jaxhar.models.stages import Map, Transform
from tests.engine.toy import DATA, member, train

RECIPE = (
    Map("doubled", lambda _, batch: {"x": 2 * batch.streams["side"]}),
    Transform("seen", lambda batch: {"x": batch.streams["x"]}, lambda *_: {}),
)


@pytest.mark.parametrize("devices", [1, 4])
def test_slabs_that_do_not_divide_the_data_fill_the_whole_cache(monkeypatch, devices):
    monkeypatch.setattr(caching, "_SLAB_BYTES", 3500)  # Seven slabs of 58 rows, for 400.
    (result,) = train([member(train=400)], devices, recipe=RECIPE)
    np.testing.assert_array_equal(result.state["seen"]["x"], 2 * DATA.streams["side"])


def test_cpu_devices_share_one_copy_of_a_cache():
    cache = aligned_zeros((400, 7), "float16")
    placed = Placement(tuple(jax.devices("cpu"))).put_shared(cache)
    addresses = {shard.data.unsafe_buffer_pointer() for shard in placed.addressable_shards}
    assert addresses == {cache.ctypes.data}


def test_a_cache_over_half_the_memory_is_refused(monkeypatch):
    size = DATA.streams["side"].nbytes
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2 * size - 2))
    with pytest.raises(UserError, match=r"stage doubled would hold .* 400 windows.*data\.stride"):
        train([member()], recipe=RECIPE)
