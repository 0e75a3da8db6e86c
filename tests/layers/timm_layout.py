"""Seeded weights and an image, for which test_mobilenet.py holds timm's features."""

import zlib

import numpy as np

IMAGE = np.sin(np.arange(41 * 64 * 3, dtype=float) ** 1.5).reshape(1, 41, 64, 3).astype(np.float32)


def seeded(name, shape):
    """An array of a timm checkpoint, from its name and shape alone."""
    draws = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    if len(shape) == 4:
        return draws * float(1.5 / np.prod(shape[1:])) ** 0.5
    return np.exp(0.2 * draws) if name.endswith(("weight", "var")) else 0.1 * draws


def summary(features):
    """Sixteen means of `[1, height, width, 1280]`: four bands of channels at each position."""
    return np.asarray(features).reshape(16, -1).mean(axis=1)
