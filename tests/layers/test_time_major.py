import jax
import numpy as np
import pytest

from jaxhar.layers import time_major
from jaxhar.layers.norm import BatchNorm

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("steps", "channels", "width", "padding", "stride", "form"),
    [
        (12, 1, 5, (0, 0), 2, "direct"),
        (9, 3, 1, (0, 0), 2, "direct"),
        (30, 32, 40, (19, 20), 1, "whole"),
        (15, 128, 9, (4, 4), 2, "whole"),
        (123, 64, 5, (0, 0), 1, "tiled"),
        (301, 128, 9, (4, 4), 2, "tiled"),
    ],
)
def test_it_equals_the_sum_over_taps(steps, channels, width, padding, stride, form, monkeypatch):
    x = RNG.normal(size=(steps, 2, 3, channels)).astype(np.float32)
    kernel = RNG.normal(size=(width, channels, channels)).astype(np.float32)
    transformed, transforms = [], time_major._transforms
    monkeypatch.setattr(
        time_major, "_transforms", lambda *args: transformed.append(args[0]) or transforms(*args)
    )
    y = jax.jit(lambda *arrays: time_major.convolve(*arrays, padding, stride))(x, kernel)
    assert form == ("direct" if not transformed else "whole" if transformed == [steps] else "tiled")
    padded = np.pad(x.astype(float), [padding, (0, 0), (0, 0), (0, 0)])
    starts = np.arange(0, len(padded) - width + 1, stride)
    expected = sum(padded[starts + tap] @ kernel[tap] for tap in range(width))
    np.testing.assert_allclose(y, expected, atol=2e-5 * expected.std())


def test_batch_norm_counts_only_real_steps_of_real_examples():
    x = RNG.normal(size=(5, 2, 3, 4)).astype(np.float32)
    mask, examples = np.arange(5) < np.array([[5], [2], [4]]), np.array([1.0, 1, 0])
    norm = BatchNorm(epsilon=0)
    bound = norm.bind(norm.init(jax.random.key(0), x, False), mutable=True)
    y = time_major.batch_norm(bound, x, True, time_major.row_weights(mask, examples))
    real = np.concatenate([x[:, :, 0], x[:2, :, 1]]).reshape(-1, 4)
    np.testing.assert_allclose(y, (x - real.mean(axis=0)) / real.std(axis=0), atol=1e-5)
