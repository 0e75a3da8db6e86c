"""Checks MobileNetV2's features against timm's on random images, and times both."""

import argparse
import sys
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import device, in_new_process, markdown_table, run_peer
from jaxhar.core.cli import run
from jaxhar.engine.runtime import start_jax
from jaxhar.layers.mobilenet import IMAGENET, MobileNetV2, mobilenet_weights, weights_file

IMAGES = 48
TOLERANCE = 1e-3


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--python", default=sys.executable, help="the Python that has timm")
    flags.add_argument("--weights", default=IMAGENET, help="as model.weights")
    flags.add_argument("--size", type=int, default=224)
    return flags


def with_jaxhar(weights: str, images: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns jaxhar's features and its best time of three. A device takes two images at once."""
    start_jax()

    def features(constants: dict, blocks: jax.Array) -> jax.Array:
        return jax.lax.map(lambda x: MobileNetV2().apply({"constants": constants}, x), blocks)

    on_devices, constants = jax.pmap(features, in_axes=(None, 0)), mobilenet_weights(weights)
    blocks = images.reshape(jax.local_device_count(), -1, 2, *images.shape[1:])
    with jax.default_matmul_precision("highest"):
        grids = np.asarray(on_devices(constants, blocks))
        times = timeit.repeat(lambda: np.asarray(on_devices(constants, blocks)), number=1, repeat=3)
    return grids.reshape(len(images), *grids.shape[3:]), min(times)


def with_timm(python: str, weights: str, images: np.ndarray) -> tuple[np.ndarray, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "images.npy"), Path(folder, "features.npy")
        np.save(source, images)
        printed, _ = run_peer(python, "timm_features", weights_file(weights), source, target)
        return np.load(target), printed["seconds"]


def main(argv: Sequence[str]) -> None:
    flags = parser().parse_args(argv)
    images = np.random.default_rng(0).standard_normal((IMAGES, flags.size, flags.size, 3), "f")
    expected, their_time = with_timm(flags.python, flags.weights, images)
    actual, our_time = in_new_process(with_jaxhar, flags.weights, images)
    speeds = [f"{IMAGES / seconds:.0f}" for seconds in (our_time, their_time)]
    row = [str(flags.size), *speeds, f"{np.abs(actual - expected).max():.1e}"]
    header = "pixels", "jaxhar, images/s", "timm, images/s", "largest difference"
    print(device().name, markdown_table(header, [row]), sep="\n\n")
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE, rtol=0)


if __name__ == "__main__":
    run(main)
