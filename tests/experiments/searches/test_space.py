import json

import numpy as np

from jaxhar.experiments.searches.space import Choice, Integer, Log, Real, parse_gene


def test_genes_decode_as_worked_out_by_hand():
    assert [Integer("k", 5, 255).decode(z) for z in (0, 0.301, 1)] == [5, 80, 255]
    assert [Log("k", 1e-3, 10).decode(z) for z in (0, 0.5, 1)] == [1e-3, 0.1, 10]
    assert [Real("k", -1, 2).decode(z) for z in (0, 1 / 7, 1)] == [-1, -0.5714, 2]
    assert Real("k", 0.999, 1).decode(0.123) == 0.999123
    assert [Choice("k", [*"abc"]).decode(z) for z in (0, 0.34, 0.66, 1)] == [*"abbc"]
    assert json.dumps(Choice("k", [np.int64(1), (2.0, 3.0)]).values) == "[1, [2.0, 3.0]]"
    assert parse_gene("config.model.units=Int: 5, 255") == Integer("model.units", 5, 255)
