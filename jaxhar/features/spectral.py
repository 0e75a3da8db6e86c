"""Features in the frequency domain: band powers, spectrograms, and images of spectrograms.

Fourier transforms are matrix products here, which on short frames are faster than an FFT.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.features.preprocess import multiply_over_time

_BANDS = 15
_MAX_BAND_FRAME = 512  # Samples.
_BAND_FLOOR = 1e-4
# A spectrogram's floor, as a fraction of its strongest bin, is just above float32's rounding error.
_RELATIVE_FLOOR = 1e-12
_ABSOLUTE_FLOOR = 1e-30


def band_powers(x: jax.Array) -> jax.Array:
    """Computes the log power in up to 15 frequency bands of geometrically growing width.

    A window of over 512 steps is cut into frames, whose powers are averaged.

    Args:
        x: Windows `[batch, time, channels]` whose mean over time has been subtracted.

    Returns:
        Features `[batch, bands * channels]`.
    """
    batch, steps, channels = x.shape
    frames = math.ceil(steps / _MAX_BAND_FRAME)
    size = steps // frames
    bins = np.arange(1, size // 2 + 1)
    basis = _fourier_basis(np.hanning(size + 2)[1:-1])[..., bins].reshape(size, -1).T
    framed = x[:, : frames * size].reshape(batch * frames, size, channels)
    coefficients = multiply_over_time(basis, framed)
    bands = np.geomspace(1, len(bins) + 1, _BANDS + 1).astype(int).searchsorted(bins, "right")
    in_band = np.tile(np.unique(bands)[:, None] == bands, 2)  # For the cosines and the sines.
    power = multiply_over_time(in_band * 128 / size, jnp.square(coefficients))
    by_frame = power.reshape(batch, frames, len(in_band) * channels)
    return jnp.log(by_frame.mean(axis=1) + _BAND_FLOOR)


def power_spectrogram(x: jax.Array, segment: int, hop: int) -> jax.Array:
    """Computes one-sided power spectra of Hann-windowed frames.

    A frame's mean is not subtracted, because for an accelerometer it holds gravity.

    Args:
        x: Windows `[batch, time, channels]`.
        segment: The number of samples in a frame.
        hop: The number of samples from the start of one frame to the next.

    Returns:
        Power `[batch, frames, channels, segment // 2 + 1]`.
    """
    starts = np.arange(0, x.shape[1] - segment + 1, hop)
    frames = jnp.asarray(x)[:, starts[:, None] + np.arange(segment)]
    parts = jnp.einsum("bfsc,sk->bfck", frames, _one_sided_basis(segment), precision="highest")
    real, imaginary = jnp.split(parts, 2, axis=-1)
    return jnp.square(real) + jnp.square(imaginary)


def log_spectrogram(x: jax.Array, segment: int, hop: int) -> jax.Array:
    """The logarithm of `power_spectrogram`, with a floor that keeps a silent channel finite."""
    power = power_spectrogram(x, segment, hop)
    strongest = power.max(axis=(1, 2, 3), keepdims=True)
    return jnp.log(power + _RELATIVE_FLOOR * strongest + _ABSOLUTE_FLOOR)


def _fourier_basis(taper: np.ndarray) -> np.ndarray:
    """Cosines and sines multiplied by `taper [samples]`, as `[samples, 2, bins]`."""
    waves = np.fft.rfft(np.diag(taper))
    return np.stack([waves.real, waves.imag], axis=1)


def _one_sided_basis(segment: int) -> np.ndarray:
    """The Hann-windowed Fourier basis `[segment, 2 * bins]`, scaled for a one-sided spectrum."""
    samples, bins = np.arange(segment), np.arange(segment // 2 + 1)
    hann = np.sin(np.pi * samples / segment) ** 2
    sides = np.where(2 * bins % segment, 2, 1)  # The zero and Nyquist bins have no mirror image.
    basis = _fourier_basis(hann / hann.sum()) * np.sqrt(sides)
    return basis.reshape(segment, -1).astype(np.float32)


def z_score(spectra: jax.Array, mask: jax.Array | None = None) -> jax.Array:
    """Standardises each window's spectrogram, with one mean and deviation for all its values.

    Args:
        spectra: Values `[batch, frames, channels, bins]`.
        mask: True at real frames, `[batch, frames]`, or None if there is no padding.

    Returns:
        Z-scores of the same shape, which are 0 in padded frames.
    """
    where = None if mask is None else mask[..., None, None]
    centred = spectra - spectra.mean(axis=(1, 2, 3), keepdims=True, where=where)
    variance = jnp.square(centred).mean(axis=(1, 2, 3), keepdims=True, where=where)
    scores = centred * jax.lax.rsqrt(variance + 1e-6)
    return scores if where is None else jnp.where(where, scores, 0)


def tile_grid(channels: int) -> tuple[int, int]:
    """The numbers of rows and columns in a nearly square grid with a tile for each channel."""
    columns = math.ceil(math.sqrt(channels))
    return math.ceil(channels / columns), columns


def tiled_image(spectra: jax.Array, size: int) -> jax.Array:
    """Arranges the spectrograms of a window's channels in one grey image.

    Channels fill the grid in reading order. In a tile, time runs to the right and frequency up.

    Args:
        spectra: Values `[batch, frames, channels, bins]`.
        size: The image's height and width in pixels.

    Returns:
        Images `[batch, size, size]`.
    """
    examples, frames, channels, bins = spectra.shape
    rows, columns = tile_grid(channels)
    tiles = jnp.pad(spectra[..., ::-1], ((0, 0), (0, 0), (0, rows * columns - channels), (0, 0)))
    grid = tiles.reshape(examples, frames, rows, columns, bins).transpose(0, 2, 4, 3, 1)
    mosaic = grid.reshape(examples, rows * bins, columns * frames)
    return jax.image.resize(mosaic, (examples, size, size), "linear")
