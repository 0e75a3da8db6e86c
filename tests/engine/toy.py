"""A toy recipe with two inputs and two gradient stages, batch norm, dropout and padded clips."""

from contextlib import nullcontext

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.engine.members import Execution, Member
from jaxhar.engine.population import train_population
from jaxhar.features.batch import time_mean
from jaxhar.layers.dense import Dense
from jaxhar.layers.norm import BatchNorm, Dropout
from jaxhar.models.preprocessing import scaling
from jaxhar.models.stages import Gradient, Training
from jaxhar.numerics import backend
from tests.support import batch_of

SGD = Training(epochs=3, batch_size=150, learning_rate=0.5, optimizer="sgd")


class Toy(nn.Module):
    """Alone, it looks at `clip` through a head of its own; joined, at `side` as well."""

    joined: bool

    @nn.compact
    def __call__(self, batch, train):
        mask = batch.time_mask("clip")
        x = Dense(6, name="encoder")(batch.streams["clip"])
        x = BatchNorm(0.5, name="norm")(x, train, mask, weights=batch.weights, axis_name=batch.axis)
        x = Dropout(0.2)(time_mean(jnp.tanh(x), mask), train, ids=batch.ids)
        if not self.joined:
            return Dense(4, name="own_head")(x)
        x = jnp.concatenate([x, batch.streams["side"].mean(axis=1)], axis=-1)
        return Dense(4, name="head")(x)


RECIPE = (
    scaling("clip"),
    Gradient("alone", Toy(False), SGD, output=None),
    Gradient("joined", Toy(True), SGD, start_from="alone", trainable=("head",)),
)


def make_data(padding=0.0):
    """Each input holds one bit of the class, so neither passes 50% alone."""
    rng = np.random.default_rng(0)
    labels, lengths = rng.integers(0, 4, 400), rng.integers(2, 8, 400)
    clip = 10 + rng.normal(size=(400, 7, 2)) + 3 * (labels % 2)[:, None, None]
    clip[np.arange(7) >= lengths[:, None]] = padding
    side = rng.normal(size=(400, 5, 3)) + 3 * (labels // 2 - 0.5)[:, None, None]
    return batch_of({"clip": lengths}, labels, clip=clip, side=side)


DATA = make_data()


def member(seed=0, train=301, validation=40, **fields):
    """301 rows make batches of 150, 150 and 1: in the last, three of four devices have none."""
    return Member(seed, np.arange(train), np.arange(310, 310 + validation), **fields)


def train(
    members, devices=1, data=DATA, recipe=RECIPE, on_epoch=lambda _: None, wide=False, **execution
):
    """Trains on the CPU's first `devices`, with an accelerator's mapping if `wide`."""
    chosen = jax.devices("cpu")[:devices] if devices > 1 else jax.devices()[:1]
    assert len(chosen) == devices
    mapping = backend.use(backend.ACCELERATOR) if wide else nullcontext()
    with jax.default_matmul_precision("highest"), mapping:
        return train_population(recipe, data, members, Execution(**execution), on_epoch, chosen)
