"""The training settings, against plain Optax and across the ways of running a population."""

from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from jaxhar.data.windows import InputSpec
from jaxhar.engine.members import Member
from jaxhar.engine.optimizer import OPTIMIZERS, SCHEDULES, learning_rates, make_optimizer
from jaxhar.features.augment import Augmenter, jitter
from jaxhar.layers.dense import Dense
from jaxhar.models.adapter import BatchAdapter
from jaxhar.models.preprocessing import scaling
from jaxhar.models.stages import Gradient, Map, Training, separate
from tests.engine.test_train_step import Linear
from tests.engine.toy import train
from tests.support import assert_trees_close, batch_of

RNG = np.random.default_rng(0)
LABELS = np.arange(60) % 3
X = RNG.normal(size=(60, 4, 2)) + 3 * LABELS[:, None, None] * [1, 0]


def test_all_settings_together_match_a_plain_optax_loop():
    x, weights = X[:, 0], np.linspace(0.2, 1.8, 60)
    settings = {"weight_decay": 0.5, "clip_norm": 0.6, "label_smoothing": 0.2, "schedule": "cosine"}
    recipe = (Gradient("net", Linear(), Training(5, 60, 0.3, "adamw", **settings)),)
    member, reports = Member(0, np.arange(60), np.arange(0), weights=weights), []
    data = batch_of(labels=LABELS, x=x)
    (result,) = train([member], data=data, recipe=recipe, on_epoch=reports.append)

    schedule = optax.cosine_decay_schedule(0.3, 5)
    tx = optax.chain(optax.clip_by_global_norm(0.6), optax.adamw(schedule, weight_decay=0.5))
    targets = 0.8 * np.eye(3)[LABELS] + 0.2 / 3

    @jax.jit
    def step(kernel, state):
        grads = jax.grad(lambda k: (weights * optax.softmax_cross_entropy(x @ k, targets)).mean())
        updates, state = tx.update(grads(kernel), state, kernel)
        return kernel + updates, state

    kernel, state = np.zeros((2, 3), np.float32), tx.init(np.zeros((2, 3), np.float32))
    for _ in range(5):
        kernel, state = step(kernel, state)
    assert_trees_close(result.state["net"]["params"]["Dense_0"]["kernel"], kernel, atol=1e-4)
    rates = [report.scores["learning_rate"] for report in reports]
    np.testing.assert_allclose(rates, 0.15 * (1 + np.cos(np.pi * np.arange(5) / 5)), rtol=1e-5)


def test_an_optimizer_without_weight_decay_of_its_own_gets_adamws():
    params, grads = np.float32([1, -2]), np.float32([0.5, 3])
    updates = [
        tx.update(grads, tx.init(params), params)[0]
        for tx in (make_optimizer(optax.adam, 0.1, 0.3), optax.adamw(0.1, weight_decay=0.3))
    ]
    np.testing.assert_allclose(*updates, rtol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_named_optimizer_takes_traced_numbers_and_keeps_its_states_shape(name):
    def step(rate, params):
        tx = make_optimizer(name, rate, rate, rate)
        return tx.init(params), tx.update(params, tx.init(params), params)[1]

    states = jax.eval_shape(step, np.float32(0.1), {"kernel": np.ones((2, 3), np.float32)})
    before, after = (jax.tree.map(lambda a: (a.shape, a.dtype), state) for state in states)
    assert before == after


def test_a_warmup_comes_before_the_whole_schedule():
    rates = learning_rates(Training(2, learning_rate=1.0, schedule="linear", warmup=0.375), 4)
    np.testing.assert_allclose(rates, [[0.25, 0.5, 0.75, 1], [0.8, 0.6, 0.4, 0.2]], atol=1e-6)
    for name in SCHEDULES:
        assert learning_rates(Training(1, schedule=name, warmup=0.9), 1) > 0


class Net(nn.Module):
    dropout: float
    traces_dropout = True

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dropout(self.dropout, deterministic=not train)(nn.tanh(Dense(8)(x)))
        return Dense(3)(x.mean(axis=1))


def doubled(state, batch):
    return {"doubled": 2 * batch.streams["x"]}


def recipe(dropout=0.3, amount=1.0, **settings):
    """The network reads a cached stage, which augmented windows must go through again."""
    augment = Augmenter((jitter,), (("x", InputSpec(("a", "b"), (), None, 4, False)),))
    training = Training(12, 16, 0.2, "momentum", **settings)
    network = BatchAdapter(Net(dropout), "doubled")
    stage = Gradient("net", network, training, augment=augment, amounts=(amount,))
    return scaling("x"), Map("double", doubled), stage


TUNED = {"schedule": "cosine", "weight_decay": 0.1, "clip_norm": 1, "label_smoothing": 0.1}
RECIPES = recipe(0.1, 2.0, patience=3, **TUNED), recipe(), recipe(amount=0.0)
DATA, SHARED = batch_of(labels=LABELS, x=X), separate(RECIPES[0])[0]
MEMBERS = [
    Member(1, np.arange(rows), np.arange(50, 60), hyper=separate(each)[1])
    for each, rows in zip(RECIPES, (30, 50, 50), strict=True)
]
MEMBERS[0] = replace(MEMBERS[0], weights=np.linspace(0.5, 1.5, 30))


@pytest.fixture(scope="module")
def together():
    return train(MEMBERS, data=DATA, recipe=SHARED)


def test_members_that_differ_in_numbers_share_a_recipe_and_learn_as_if_alone(together):
    assert {separate(each)[0] for each in RECIPES} == {SHARED}
    (alone,) = train([replace(MEMBERS[1], hyper={})], data=DATA, recipe=RECIPES[1])
    assert_trees_close(together[1].state, alone.state)
    with pytest.raises(AssertionError):
        assert_trees_close(together[1].state, together[2].state, atol=1e-3)


def test_patience_stops_a_member_that_many_epochs_after_its_best(together):
    curve = together[0].record["net"]["validation_accuracy"]
    assert len(curve) == curve.argmax() + 1 + 3 < 12 == together[1].step


@pytest.mark.parametrize(
    "execution",
    [{"wide": True, "chunk": 3, "device_memory": 2e-6}, {"devices": 4, "share_batch": "always"}],
)
def test_streamed_populations_and_shared_batches_learn_the_same(together, execution):
    results = train(MEMBERS, data=DATA, recipe=SHARED, **execution)
    assert_trees_close([r.state for r in results], [r.state for r in together])
    assert [r.step for r in results] == [r.step for r in together]


def test_a_resumed_member_stops_at_the_same_epoch_with_the_same_weights(together, tmp_path):
    def interrupt(report):
        if report.epochs_done == 3:
            raise KeyboardInterrupt

    members, reports = [replace(MEMBERS[0], folder=tmp_path), *MEMBERS[1:]], []
    with pytest.raises(KeyboardInterrupt):
        train(members, data=DATA, recipe=SHARED, on_epoch=interrupt, checkpoint_every=2)
    resumed = train(members, data=DATA, recipe=SHARED, on_epoch=reports.append)
    assert reports[0].members[0].epoch == 3
    assert reports[-1].epochs_done == reports[-1].epochs_total == together[0].step + 24
    assert_trees_close(resumed[0].state["net"], together[0].state["net"], atol=0)
