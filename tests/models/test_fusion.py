import jax
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from jaxhar.models.fusion import fit_weights, product_rule, sum_rule

rng = np.random.default_rng(0)
LABELS = rng.integers(0, 4, 200)
# A strong stream, a fair one, and one that is confident and knows nothing.
LOG_PROBS = log_softmax(
    [gain * np.eye(4)[LABELS] + rng.normal(0, noise, (200, 4)) for gain, noise in
     [(2.5, 1), (1, 1), (0, 8)]], axis=-1
)  # fmt: skip


def test_the_rules_are_the_normalised_sum_and_product():
    for rule, joined in [(sum_rule, np.sum), (product_rule, np.prod)]:
        expected = joined(np.exp(LOG_PROBS), axis=0)
        expected /= expected.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(softmax(rule(LOG_PROBS), axis=1), expected, atol=1e-5)


def test_the_weights_match_scipy_and_silence_a_weak_stream():
    def cost(weights):
        fused = log_softmax(np.tensordot(weights, LOG_PROBS[:, :150], 1), axis=1)
        return np.square(weights - 1).sum() / 2 - fused[np.arange(150), LABELS[:150]].sum()

    weights = jax.jit(fit_weights)(LOG_PROBS, LABELS, np.arange(200) < 150)
    np.testing.assert_allclose(weights, minimize(cost, [1, 1, 1], bounds=[(0, 4)] * 3).x, atol=1e-2)
    logits = product_rule(LOG_PROBS), LOG_PROBS[0], product_rule(LOG_PROBS, weights)
    plain, strongest, weighted = (np.mean(scores.argmax(axis=1) == LABELS) for scores in logits)
    assert plain + 0.2 < strongest <= weighted
