"""Statistics of a window: of each channel over time, between channels, and of its peaks."""

import jax
import jax.numpy as jnp

_EPSILON = 1e-6
_MAX_CHANNEL_OFFSET = 8  # Channels that are further apart in the list are not correlated.


def window_features(x: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Computes AHDAN's features: temporal statistics, channel correlations and peak features.

    Args:
        x: Windows `[batch, time, channels]`.
        mask: True at real steps, `[batch, time]`, or None if there is no padding.

    Returns:
        Features `[batch, features]`.
    """
    valid = jnp.ones((*x.shape[:2], 1), bool) if mask is None else mask[..., None]
    groups = temporal_statistics, channel_correlations, peak_features
    return jnp.concatenate([compute(x, valid) for compute in groups], axis=-1)


def temporal_statistics(x: jax.Array, valid: jax.Array) -> jax.Array:
    """Summarises each channel over time.

    Args:
        x: Windows `[batch, time, channels]`.
        valid: True at real steps, `[batch, time, 1]`.

    Returns:
        `[batch, 7 * channels]`: the mean, standard deviation, minimum, maximum, skewness, mean
        absolute difference between steps, and rate of crossing the mean.
    """
    scores = _z_scores(x, valid)
    return jnp.concatenate(
        [
            _mean(x, valid),
            _deviation(x, valid),
            x.min(axis=1, where=valid, initial=jnp.inf),
            x.max(axis=1, where=valid, initial=-jnp.inf),
            _mean(scores**3, valid),
            _mean(jnp.abs(jnp.diff(x, axis=1)), valid[:, 1:]),
            _mean(scores[:, 1:] * scores[:, :-1] < 0, valid[:, 1:]),
        ],
        axis=-1,
    )


def channel_correlations(x: jax.Array, valid: jax.Array) -> jax.Array:
    """Correlates each channel with the eight that follow it.

    Args:
        x: Windows `[batch, time, channels]`.
        valid: True at real steps, `[batch, time, 1]`.

    Returns:
        `[batch, pairs]`: first the neighbouring channels, then those two apart, and so on.
    """
    scores, offsets = _z_scores(x, valid), range(1, _MAX_CHANNEL_OFFSET + 1)
    products = [scores[..., :-offset] * scores[..., offset:] for offset in offsets]
    return _mean(jnp.concatenate(products, axis=-1), valid)


def peak_features(x: jax.Array, valid: jax.Array) -> jax.Array:
    """Describes the peaks of each channel's distance from its mean.

    The peaks are named as in an electrocardiogram. QRS is the highest, and its width is measured at
    half its height. P is the highest peak before that width, T the highest after it, and U the
    highest after T. The features of a peak that does not exist are 0.

    Args:
        x: Windows `[batch, time, channels]`.
        valid: True at real steps, `[batch, time, 1]`.

    Returns:
        `[batch, 9 * channels]`: the signed heights of QRS, P, T and U, the width and time of QRS,
        and the times of P, T and U relative to QRS. Times are fractions of the window's length.
    """
    centred, length = _centred(x, valid), valid.sum(axis=1)
    size, time = jnp.abs(centred), jnp.arange(x.shape[1])[:, None]
    padded = jnp.pad(size, ((0, 0), (1, 1), (0, 0)))
    is_peak = (size > padded[:, :-2]) & (size >= padded[:, 2:])

    def highest_peak(allowed: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Its height and its time step, each `[batch, 1, channels]`."""
        heights = jnp.where(is_peak & allowed, centred, 0)
        step = jnp.abs(heights).argmax(axis=1, keepdims=True)
        return jnp.take_along_axis(heights, step, axis=1), step

    qrs, qrs_time = highest_peak(valid)
    below_half = centred * jnp.sign(qrs) <= jnp.abs(qrs) / 2
    start = jnp.where(below_half & (time < qrs_time), time, -1).max(axis=1, keepdims=True)
    end = jnp.where(below_half & (time > qrs_time), time, len(time)).min(axis=1, keepdims=True)
    (p, p_time), (t, t_time) = highest_peak(time <= start), highest_peak(time >= end)
    u, u_time = highest_peak((time >= end) & (time > t_time))
    spans = [
        (qrs, end - start - 1),
        (qrs, qrs_time),
        (p, p_time - qrs_time),
        (t, t_time - qrs_time),
        (u, u_time - qrs_time),
    ]
    times = jnp.concatenate([jnp.where(height != 0, span, 0) for height, span in spans], axis=-1)
    heights = jnp.concatenate([qrs, p, t, u], axis=-1)
    return jnp.concatenate([heights[:, 0], times[:, 0] / length], axis=-1)


def range_statistics(x: jax.Array) -> jax.Array:
    """Computes the mean, minimum and maximum of the whole window and of each of its halves.

    Args:
        x: Windows `[batch, time, channels]` without padding.

    Returns:
        Features `[batch, 9 * channels]`.
    """
    steps = x.shape[1]
    spans = x, x[:, : (steps + 1) // 2], x[:, steps // 2 :]
    pools = jnp.mean, jnp.min, jnp.max
    return jnp.concatenate([pool(span, axis=1) for span in spans for pool in pools], axis=-1)


def _mean(x: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(valid, x, 0).sum(axis=1) / jnp.maximum(valid.sum(axis=1), 1)


def _centred(x: jax.Array, valid: jax.Array) -> jax.Array:
    x = x - x[:, :1]  # This makes a constant channel exactly zero.
    return jnp.where(valid, x - _mean(x, valid)[:, None], 0)


def _deviation(x: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.sqrt(_mean(jnp.square(_centred(x, valid)), valid))


def _z_scores(x: jax.Array, valid: jax.Array) -> jax.Array:
    return _centred(x, valid) / (_deviation(x, valid)[:, None] + _EPSILON)
