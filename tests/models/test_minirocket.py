from itertools import combinations

import jax
import numpy as np

from jaxhar.models import minirocket


def test_dilations_are_those_of_aeon():
    sizes, counts = minirocket.dilations(128, 119)
    assert sizes.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]
    assert counts.tolist() == [30, 19, 12, 12, 8, 4, 8, 4, 4, 3, 3, 3, 3, 3, 3]


def test_thresholds_and_features_equal_a_plain_loop():
    x = np.random.default_rng(0).normal(size=(3, 20, 4)).astype(np.float32)
    state = jax.jit(minirocket.draw, static_argnums=2)(jax.random.key(0), x[:1], 3)
    features = np.reshape(jax.jit(minirocket.transform)(state, x), (3, 3, 84))
    channels, thresholds = np.asarray(state["channels"]), np.asarray(state["thresholds"])
    assert set(channels.sum(axis=-1).ravel()) == {1, 2, 3, 4}
    multiple = 0
    for number, (dilation, rows) in enumerate([(1, [0, 1]), (2, [2])]):
        for kernel, high in enumerate(combinations(range(9), 3)):
            taps = np.zeros(8 * dilation + 1)
            taps[::dilation] = [2 if tap in high else -1 for tap in range(9)]
            signals = x @ channels[number, kernel]
            responses = np.stack([np.correlate(signal, taps, "same") for signal in signals])
            counted = responses[:, 4 * dilation : -4 * dilation]
            counted = counted if (number + kernel) % 2 else responses
            for row in rows:
                multiple += 1
                threshold = np.quantile(responses[0], multiple * (1 + 5**0.5) / 2 % 1)
                assert abs(thresholds[row, kernel] - threshold) < 2e-4
                expected = (counted > thresholds[row, kernel]).mean(axis=1)
                np.testing.assert_allclose(features[:, row, kernel], expected, atol=1e-6)
