import flax.linen as nn
import numpy as np
import pytest
from scipy.special import softmax

from jaxhar.engine.members import Member
from jaxhar.engine.train_step import no_best_epoch, update_best_epoch
from jaxhar.models.stages import Gradient, Training
from tests.engine.toy import train
from tests.support import batch_of


class Linear(nn.Module):
    @nn.compact
    def __call__(self, batch, train):
        return nn.Dense(3, use_bias=False, kernel_init=nn.initializers.zeros)(batch.streams["x"])


def kernel_after(x, labels, **training):
    recipe = (Gradient("net", Linear(), Training(optimizer="sgd", **training)),)
    everything = Member(0, np.arange(len(x)), np.arange(0))
    (result,) = train([everything], data=batch_of(labels=labels, x=x), recipe=recipe)
    return result.state["net"]["params"]["Dense_0"]["kernel"]


@pytest.mark.parametrize(("decay", "rates"), [(0, [0.3] * 3), (1, [0.3, 0.2, 0.1])])
def test_gradient_descent_matches_numpy(decay, rates):
    rng, expected = np.random.default_rng(0), np.zeros((4, 3))
    x, labels = rng.normal(size=(20, 4)), rng.integers(0, 3, 20)
    for rate in rates:
        expected -= rate * x.T @ (softmax(x @ expected, axis=1) - np.eye(3)[labels]) / 20
    ours = kernel_after(x, labels, epochs=3, batch_size=64, learning_rate=0.3, decay=decay)
    np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_an_epoch_meets_each_example_once_and_averages_a_short_batch_over_its_own_size():
    kernel = kernel_after(np.eye(11), np.zeros(11, int), epochs=1, batch_size=4, learning_rate=1.0)
    np.testing.assert_allclose(np.sort(kernel[:, 0]), [2 / 3 / 4] * 8 + [2 / 3 / 3] * 3, atol=1e-6)


@pytest.mark.parametrize(
    ("curve", "chosen"),
    [
        ([0.5, 0.99] + [0.8] * 8, 10),  # One lucky epoch does not win.
        ([0.9] * 6 + [0.89] * 4, 10),  # Of close epochs, the later does.
        ([0.9] * 6 + [0.6] * 4, 6),  # A real fall is not followed.
        ([np.nan] * 4, 4),  # Without validation it is the last.
    ],
)
def test_the_best_epoch_follows_the_smoothed_curve(curve, chosen):
    choice = no_best_epoch({"w": 0})
    for epoch, accuracy in enumerate(curve, 1):
        choice = update_best_epoch(choice, {"w": epoch}, epoch, accuracy)
    assert (choice.epoch, choice.variables["w"]) == (chosen, chosen)
