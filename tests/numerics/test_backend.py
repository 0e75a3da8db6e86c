import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxhar.numerics import backend


def test_a_jitted_function_is_traced_again_for_another_mapping():
    block_steps = jax.jit(lambda: backend.current().block_steps)
    for mapping in backend.CPU, backend.ACCELERATOR, backend.CPU:
        with backend.use(mapping):
            assert block_steps() == mapping.block_steps


@pytest.mark.parametrize(
    ("examples", "limit", "block"), [(1, 2, 1), (6, 4, 3), (13, 5, 5), (5, 4, 3)]
)
def test_blocks_are_even_and_stay_large_for_a_prime_number_of_examples(examples, limit, block):
    sizes = []

    def double(x):
        sizes.append(len(x))
        return 2 * x

    x = np.arange(2 * examples).reshape(examples, 2)
    np.testing.assert_array_equal(jax.jit(lambda x: backend.map_blocks(double, x, limit))(x), 2 * x)
    assert sizes == [block]


@pytest.mark.parametrize("mapping", [backend.CPU, backend.ACCELERATOR], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("steps", [1, 8, 11])
def test_scanning_in_blocks_visits_every_step_in_order(mapping, steps):
    def add_block(total, block):
        sums = total + jnp.cumsum(block)
        return sums[-1], sums

    x = np.arange(1, steps + 1)
    with backend.use(mapping):
        total, sums = jax.jit(lambda x: backend.scan_blocks(add_block, 0, x))(x)
    assert total == x.sum()
    np.testing.assert_array_equal(sums, np.cumsum(x))
