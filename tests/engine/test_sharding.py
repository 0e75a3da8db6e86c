import threading

import jax
import pytest

from jaxhar.data.windows import aligned_zeros
from jaxhar.engine.sharding import Placement, train_side_by_side
from jaxhar.numerics import backend


def test_cpu_devices_share_one_copy_of_a_cache():
    cache = aligned_zeros((400, 7), "float16")
    placed = Placement(tuple(jax.devices("cpu"))).put_shared(cache)
    addresses = {shard.data.unsafe_buffer_pointer() for shard in placed.addressable_shards}
    assert addresses == {cache.ctypes.data}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs the CPU's four devices")
@pytest.mark.parametrize(("tasks", "expected"), [(2, [[0, 2], [1, 3]]), (4, [[0], [1], [2], [3]])])
def test_populations_train_at_the_same_time_on_devices_of_their_own(tasks, expected):
    def train(task, on_epoch, devices):
        together.wait(timeout=60)
        used.append([device.id for device in devices])

    together, used = threading.Barrier(tasks), []
    with backend.use(backend.ACCELERATOR):
        train_side_by_side(train, range(tasks), [1] * tasks, print)
    assert sorted(used) == expected
