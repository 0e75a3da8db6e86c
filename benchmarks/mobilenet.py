"""Checks MobileNetV2's features against timm's on random images, and times both."""

import argparse
import json
import sys
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from benchmarks.jobs import markdown, timed
from jaxhar.core.cli import run
from jaxhar.engine.compilation import start_jax
from jaxhar.engine.cores import device_name
from jaxhar.layers.mobilenet import IMAGENET, MobileNetV2, mobilenet_weights, weights_file

IMAGES = 48
TOLERANCE = 1e-3


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--python", default=sys.executable, help="the Python that has timm")
    flags.add_argument("--weights", default=IMAGENET, help="as model.weights")
    flags.add_argument("--size", type=int, default=224)
    return flags


def ours(weights: str, images: np.ndarray) -> tuple[np.ndarray, float]:
    """The features and the least time of three. Each device takes two images at once."""

    def features(constants: dict, blocks: jax.Array) -> jax.Array:
        return jax.lax.map(lambda x: MobileNetV2().apply({"constants": constants}, x), blocks)

    spread, constants = jax.pmap(features, in_axes=(None, 0)), mobilenet_weights(weights)
    blocks = images.reshape(jax.local_device_count(), -1, 2, *images.shape[1:])
    with jax.default_matmul_precision("highest"):
        grids = np.asarray(spread(constants, blocks))
        times = timeit.repeat(lambda: np.asarray(spread(constants, blocks)), number=1, repeat=3)
    return grids.reshape(len(images), *grids.shape[3:]), min(times)


def theirs(python: str, weights: str, images: np.ndarray) -> tuple[np.ndarray, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "images.npy"), Path(folder, "features.npy")
        np.save(source, images)
        script = python, "-m", "benchmarks.peers.timm_features"
        output = timed([*script, weights_file(weights), source, target]).output
        return np.load(target), json.loads(output)["seconds"]


def main(argv: Sequence[str]) -> None:
    flags = parser().parse_args(argv)
    start_jax()
    images = np.random.default_rng(0).standard_normal((IMAGES, flags.size, flags.size, 3), "f")
    expected, their_time = theirs(flags.python, flags.weights, images)
    actual, our_time = ours(flags.weights, images)
    speeds = [f"{IMAGES / seconds:.0f}" for seconds in (our_time, their_time)]
    row = [str(flags.size), *speeds, f"{np.abs(actual - expected).max():.1e}"]
    header = "pixels", "jaxhar, images/s", "timm, images/s", "largest difference"
    print(device_name(), markdown(header, [row]), sep="\n\n")
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE, rtol=0)


if __name__ == "__main__":
    run(main)
