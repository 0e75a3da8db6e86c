from types import SimpleNamespace

import numpy as np

from jaxhar.experiments.results import _validation_scores


def test_validation_accuracy_is_at_the_chosen_penalty_even_if_another_is_higher():
    record = {
        "out_of_fold_accuracy": np.array([0.9, 0.7]),
        "out_of_fold_confusion": np.array([[3, 2], [1, 4]]),
    }
    validated = SimpleNamespace(record={"readout": record})
    assert _validation_scores(None, validated) == {"accuracy": 0.7}
