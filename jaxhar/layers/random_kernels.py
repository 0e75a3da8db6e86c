"""Fixed random convolutions at several dilations, pooled over time, in the manner of ROCKET."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.numerics import backend

Weights = dict[str, jax.Array]

_DILATIONS = 6
_TAPS = 7
_MAX_MIXED_CHANNELS = 9  # In one kernel.
_MAX_POSITIONS = 128  # In a longer window, the kernels are applied at evenly spaced steps.
_MAGNITUDE_FLOOR = 1e-3
# A response that repeats exactly, as at rest, must not fall on either side of its threshold by
# rounding alone.
_THRESHOLD_MARGIN = 1e-4


def draw_kernels(key: jax.Array, sample: jax.Array, count: int) -> Weights:
    """Draws kernels, each a zero-sum shape in time applied to a signed sum of a few channels.

    A kernel's threshold is its response at a random place in `sample`. Thresholds therefore follow
    the distribution of the responses, and resolve quiet activities as well as vigorous ones.

    Args:
        key: A random key.
        sample: Training windows `[examples, time, channels]`.
        count: The number of kernels at each of the six dilations.

    Returns:
        `kernels [dilations, count, taps * channels]` and `thresholds [dilations, count]`.
    """
    examples, steps, channels = sample.shape
    uniform = jax.random.uniform(key, (_DILATIONS, count, 3 + _TAPS + 2 * channels))
    edges = np.cumsum([1, 1, 1, _TAPS, channels])
    exponent, example, position, shape, rank, sign = jnp.split(uniform, edges, axis=-1)

    expected_channels = (min(channels, _MAX_MIXED_CHANNELS) + 1) ** exponent - 1
    is_mixed = (rank * channels < expected_channels) | (rank == rank.min(axis=-1, keepdims=True))
    mix, shape = is_mixed * jnp.sign(sign - 0.5), shape - shape.mean(axis=-1, keepdims=True)
    kernels = shape[..., None] * mix[..., None, :]

    taps = jnp.asarray(_tap_steps(steps))
    patch_steps = jnp.take_along_axis(taps, (position * taps.shape[1]).astype(int), axis=1)
    patches = sample[(example * examples).astype(int), patch_steps]
    thresholds = (kernels * patches).sum(axis=(-2, -1)) + _THRESHOLD_MARGIN
    return {"kernels": kernels.reshape(_DILATIONS, count, -1), "thresholds": thresholds}


def pooled_responses(weights: Weights, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Convolves windows with the kernels, and pools each kernel's responses over time.

    Args:
        weights: The result of `draw_kernels`.
        x: Windows `[batch, time, channels]` without padding.

    Returns:
        The fraction of responses above the threshold, and the logarithm of their mean magnitude.
        Each is `[batch, dilations * count]`.
    """
    by_time, examples = x.transpose(1, 2, 0), x.shape[0]

    def pool_dilation(dilation: tuple) -> tuple[jax.Array, jax.Array]:
        kernels, thresholds, taps = dilation

        def add_positions(carry: tuple, steps: jax.Array) -> tuple[tuple, None]:
            above, magnitude = carry
            patches = by_time.at[steps].get(mode="promise_in_bounds")
            patches = patches.reshape(len(steps), kernels.shape[1], examples)
            # A GPU's default precision would move responses across their thresholds.
            responses = jnp.dot(kernels, patches, precision="highest")  # [count, block, batch]
            above += (responses > thresholds[:, None, None]).sum(axis=1, dtype=x.dtype)
            return (above, magnitude + abs(responses).sum(axis=1)), None

        zeros = jnp.zeros((len(kernels), examples), x.dtype)
        (above, magnitude), _ = backend.scan_blocks(add_positions, (zeros, zeros), taps)
        return above / len(taps), jnp.log(magnitude / len(taps) + _MAGNITUDE_FLOOR)

    dilations = weights["kernels"], weights["thresholds"], _tap_steps(x.shape[1])
    fractions, magnitudes = backend.map_items(pool_dilation, dilations)
    return fractions.reshape(-1, examples).T, magnitudes.reshape(-1, examples).T


def _tap_steps(steps: int) -> np.ndarray:
    """The time steps that a kernel reads, `[dilations, positions, taps]`.

    Beyond the window's ends it reads the first or the last step.
    """
    dilations = np.geomspace(1, max(1, 0.85 * (steps - 1) / (_TAPS - 1)), _DILATIONS).round()
    centres = np.linspace(0, steps - 1, min(steps, _MAX_POSITIONS)).round()
    offsets = dilations[:, None, None] * (np.arange(_TAPS) - _TAPS // 2)
    return np.clip(centres[:, None] + offsets, 0, steps - 1).astype(np.int32)
