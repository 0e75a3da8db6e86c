import numpy as np
import pytest

from jaxhar.data import matching
from jaxhar.data.matching import find_matches


def motion(seed, rows=600, channels=3):
    """Smooth movement with a little noise, on top of gravity."""
    rng = np.random.default_rng(seed)
    steps = np.sin(np.arange(rows)[:, None] / 5 + rng.random(channels))
    return 9.81 * np.eye(channels)[0] + steps + rng.normal(0, 0.1, (rows, channels))


def matches(*arrays):
    offsets = np.cumsum([0, *map(len, arrays)])
    values = np.concatenate(arrays, dtype=np.float32)
    return find_matches(values, offsets, lambda first, _: np.zeros(len(first), bool))


ROUNDINGS = {
    "exact": lambda x: x,
    "1 decimal": lambda x: x.round(1),
    "3 decimals": lambda x: x.round(3),
    "3 digits": np.vectorize(lambda x: float(f"{x:.3g}")),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("channels", [1, 3, 40])
def test_a_rounded_excerpt_is_found_with_its_exact_extent(rounding, channels):
    original, other = motion(0, channels=channels), motion(1, channels=channels)
    assert matches(original, other, ROUNDINGS[rounding](original[101:480])) == [(101, 1200, 379)]


@pytest.mark.parametrize("scale", [1e-12, 1e6])
def test_the_size_of_the_values_does_not_matter(scale):
    assert matches(*(scale * x for x in (motion(0), motion(1), motion(0)[7:]))) == [(7, 1200, 593)]


def test_a_stretch_inside_other_data_or_in_the_same_recording_is_found():
    a, b = motion(0), motion(1)
    assert matches(a, np.vstack([b[:50], a[200:300], b[50:]])) == [(200, 650, 100)]
    assert matches(np.vstack([a, a])) == [(0, 600, 600)]


RNG, TIME = np.random.default_rng(0), np.arange(3000)[:, None]
LOOKALIKES = {
    "constant": lambda _: np.tile(motion(0)[0], (3000, 1)),
    "zeros between movement": lambda seed: motion(seed, 3000) * (TIME % 1000 > 300),
    "saturated": lambda seed: np.clip(1000 * np.sin(TIME / 3 + [0, 1, 2] + seed), -2, 2),
    "flickering at rest": lambda _: RNG.normal([0, 0, 1], 0.004, (3000, 3)).round(2),
    "counter": lambda seed: (TIME + seed) * [1, 2, 0],
    "sine waves": lambda seed: np.sin(TIME * np.pi / 40 + [0, 1, 2] + seed * np.pi / 4),
    "rounded sine waves": lambda seed: np.sin(TIME / 7 + [0, 1, 2] + seed).round(2),
    "one template with noise": lambda _: motion(0, 3000) + RNG.normal(0, 1e-3, (3000, 3)),
}


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_stretches_that_are_alike_without_being_copies_do_not_match(kind):
    assert matches(*map(LOOKALIKES[kind], range(4))) == []


@pytest.mark.parametrize("make", [lambda _: motion(0, 3000), *LOOKALIKES.values()])
def test_each_value_is_compared_only_a_few_times(make, monkeypatch):
    sizes, agree = [], matching._agree
    monkeypatch.setattr(matching, "_agree", lambda a, b: sizes.append(a.size) or agree(a, b))
    arrays = [make(seed)[seed:].round(2 + seed % 3) for seed in range(12)]
    matches(*arrays)
    assert sum(sizes) <= 5 * sum(array.size for array in arrays)


@pytest.mark.parametrize(("decimals", "noise"), [(2, 0.004), (1, 0.04), (0, 0.4)])
def test_coarsely_rounded_copies_of_rest_are_found(decimals, noise):
    originals = np.random.default_rng(0).normal([0, 0, 1], noise, (10, 200, 3))
    found = matches(*originals, *originals[:, 1:].round(decimals))
    assert found == [(200 * n + 1, 2000 + 199 * n, 199) for n in range(10)]
