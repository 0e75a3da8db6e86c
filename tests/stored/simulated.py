"""The files that stored runs and models are trained on. No person was recorded."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from jaxhar.layers.mobilenet import LAYERS
from tests.clips import standing, write_clip, write_keypoints
from tests.support import CLASSES, write_table

CHANNELS = ("acc_x", "acc_y", "acc_z")


def write_all():
    """Writes all the files into the current folder."""
    rng = np.random.default_rng(0)
    write_waves("waves.csv", rng, [64])
    write_waves("clips.csv", rng, [11, 17, 24])
    write_waves("long.csv", rng, [800])
    parts = wave("walk", 80, rng), wave("sit", 80, rng), rng.normal(0, 30, (64, 3)).round()
    write_table(Path("new.csv"), np.concatenate([*parts, wave("run", 160, rng)]), CHANNELS)
    write_films(rng)
    write_mobilenet(rng)


def wave(label, steps, rng):
    """`[steps, 3]`. Each class has its own frequency and level."""
    phase = 2 * np.pi * (CLASSES[label] * np.arange(steps) / 20 + rng.random())
    level = np.full(steps, [*CLASSES].index(label))
    values = np.stack([np.sin(phase), np.cos(phase) + level, 1 + np.sin(2 * phase) / 2], axis=1)
    return rng.normal(values, 0.4).round(2)


def write_waves(name, rng, lengths):
    rows = [
        [f"p{person}", f"{label}_{person}_{steps}", *sample, label]
        for person in range(5)
        for label in CLASSES
        for steps in lengths
        for sample in wave(label, steps + person, rng).tolist()
    ]
    write_table(Path(name), rows, ["subject", "recording", *CHANNELS, "label"])


def write_films(rng):
    """Each class flashes its own colour, and moves its own joints."""
    for person, number, frames in np.ndindex(5, 3, 2):
        pixels, points = rng.integers(0, 90, (9, 16, 16, 3), np.uint8), standing(9 + 3 * frames)
        pixels[3:6, 4:12, 4:12, number] = 250
        points[:, 7 + number :: 4, 1] -= np.arange(len(points))[:, None] / 3
        path = Path("films", [*CLASSES][number], f"p{person}_{frames}.mp4")
        write_keypoints(
            write_clip(path, pixels).with_suffix(".csv"), rng.normal(points, 0.5).round(1)
        )


def write_mobilenet(rng):
    """Weights in timm's layout. They repeat a run of signs, so that 9 MB pack into a few kB."""
    signs, arrays = rng.permutation(np.resize([-1.0, 1.0], 1021)), {}
    for layer in LAYERS:
        height, width, inputs, filters = layer.shape
        scale = ((1 if layer.linear else 2) / (height * width * inputs)) ** 0.5
        kernel = scale * np.resize(signs, layer.shape)
        arrays[f"{layer.name}.weight"] = kernel.transpose(3, 2, 0, 1)
        norm = {"weight": 1, "bias": 0.05 * signs, "running_mean": 0, "running_var": 1}
        arrays |= {
            f"{layer.norm}.{part}": np.resize(value, filters) for part, value in norm.items()
        }
    plain = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
    save_file(plain, "mobilenet.safetensors")
