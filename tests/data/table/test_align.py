import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.options import ReadOptions
from jaxhar.data.table import Sensor, Take, to_recordings

TIMES = np.arange(500) / 50
NOISE = np.random.default_rng(0).normal(size=(500, 2)).astype(np.float32)


def wave(times):
    return np.stack([np.sin(2 * np.pi * times), np.cos(3 * times)], axis=1)


def clean(times, values, labels=None, **options):
    sensor = Sensor(values, ("a", "b"), times, labels=labels)
    return to_recordings([Take("take", [sensor])], ReadOptions(**options))


def times_of(recording):
    return recording.start + np.arange(len(recording.first.values)) / recording.first.rate


def shapes(recordings):
    return [(recording.start, len(recording.first.values)) for recording in recordings]


@pytest.mark.parametrize("rate", [1, 12.5, 29.97, 30, 51.2, 90, 100.28, 256])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_even_samples_pass_unchanged_though_stamps_are_rounded(rate, origin):
    (recording,) = clean(origin + (np.arange(500) / rate).round(3), NOISE)
    np.testing.assert_array_equal(recording.first.values, NOISE)
    assert recording.first.rate == pytest.approx(rate, rel=5e-4)


def test_jitter_is_interpolated_onto_an_even_clock():
    times = TIMES + np.r_[0, np.random.default_rng(0).uniform(-0.008, 0.008, 499)]
    (recording,) = clean(times, wave(times), np.where(times < 4.01, "a", "b"))
    assert recording.first.rate == 50
    np.testing.assert_allclose(recording.first.values, wave(times_of(recording)), atol=0.01)
    assert recording.runs[0] == (0, 201, "a")


def test_uneven_stamps_give_what_numpy_interpolates():
    times = 5 + np.cumsum(np.random.default_rng(0).uniform(0.014, 0.026, 500))
    (recording,) = clean(times, NOISE, rate=50)
    grid = np.arange(times[0], times[-1], 0.02)
    expected = np.interp(grid, times, NOISE[:, 1])
    np.testing.assert_allclose(recording.first.values[:, 1], expected, atol=1e-6)


def test_gaps_and_resets_cut():
    times = np.r_[TIMES[:100], 7 + TIMES[:150], TIMES[:250]]
    recordings = clean(100 + times, NOISE)
    assert shapes(recordings) == [(0, 100), (7, 150), (10, 250)]
    np.testing.assert_array_equal(np.concatenate([r.first.values for r in recordings]), NOISE)
    assert shapes(clean(times, NOISE, gap=60)) == [(0, 500), (10, 250)]


def test_frequent_gaps_are_not_taken_for_a_slow_clock():
    recordings = clean(TIMES + np.arange(500) // 5 * 3, NOISE)
    assert {(r.first.rate, len(r.first.values)) for r in recordings} == {(50, 5)}


def test_skipped_rows_are_filled_and_the_rest_untouched():
    kept = np.delete(np.arange(500), [10, 11, 12, 300])
    (recording,) = clean(TIMES[kept], NOISE[kept])
    np.testing.assert_array_equal(recording.first.values[kept], NOISE[kept])
    np.testing.assert_allclose(recording.first.values[300], NOISE[[299, 301]].mean(0), atol=1e-6)
    assert shapes(clean(TIMES[kept], NOISE[kept], gap=0.05)) == [(0, 10), (0.26, 487)]


@pytest.mark.parametrize(
    ("rows", "dropped"),
    [
        (np.r_[:100, 99:500], {"repeated time": 1}),
        (np.r_[:100, 95:500], {"repeated time": 5}),
        (np.repeat(np.arange(500), 2), {"repeated time": 500}),
        (np.r_[:100, 102, 100, 101, 103:500], {}),
        (np.r_[:300, 7, 300:500], {"stray time": 1}),
        (np.arange(500)[::-1], {}),
    ],
    ids=["repeat", "resent", "all twice", "out of order", "stray", "newest first"],
)
def test_disordered_rows_give_the_clean_recording(rows, dropped):
    (recording,) = clean(TIMES[rows], NOISE[rows])
    np.testing.assert_array_equal(recording.first.values, NOISE)
    assert (recording.dropped, recording.start, recording.first.rate) == (dropped, 0, 50)


@pytest.mark.parametrize("times", [np.floor(0.6 + TIMES + 1e-9), np.repeat(TIMES[::4], 4)])
def test_samples_stamped_in_batches_are_all_kept(times):
    (recording,) = clean(times, NOISE)
    np.testing.assert_array_equal(recording.first.values, NOISE)
    assert (recording.first.rate, recording.start) == (50, 0)


@pytest.mark.parametrize("timed", [True, False])
def test_short_holes_are_filled_and_long_ones_cut(timed):
    values = NOISE.copy()
    values[0, 0] = values[50, 1] = values[200:260, 0] = np.nan
    first, second = clean(TIMES if timed else None, values, rate=50)
    assert shapes([first, second]) == [(0.02, 199), (5.2, 240)]
    assert first.dropped == {"missing values": 61, "missing values, interpolated": 1}
    np.testing.assert_allclose(
        first.first.values[49], [NOISE[50, 0], NOISE[[49, 51], 1].mean()], 1e-5
    )


def test_resampling_filters_and_moves_the_labels():
    times = np.arange(1000) / 100
    values = wave(times) + np.sin(2 * np.pi * 45 * times)[:, None]
    (recording,) = clean(times, values, np.repeat(["a", "", "b", "b"], 250), resample=25)
    np.testing.assert_allclose(recording.first.values[15:-15], wave(times[::4])[15:-15], atol=0.01)
    assert recording.runs == ((0, 63, "a"), (125, 250, "b"))


def test_sensors_on_their_own_clocks_meet_where_all_have_samples():
    fast = np.arange(1000) / 100
    slow = np.delete(1.003 + TIMES, np.s_[200:300])
    sensors = [Sensor(wave(fast), "ab", fast), Sensor(wave(slow), "cd", slow)]
    recordings = to_recordings([Take("take", sensors)])
    assert shapes(recordings) == [(1.01, 398), (7.01, 299)]
    for recording in recordings:
        expected = np.tile(wave(times_of(recording)), 2)
        np.testing.assert_allclose(recording.first.values[20:-20], expected[20:-20], atol=0.01)
    apart = [sensors[0], Sensor(wave(slow), "cd", slow + 1000)]
    with pytest.raises(UserError, match="share a clock"):
        to_recordings([Take("take", apart)])


def test_takes_agree_in_order_units_rate_and_spelling():
    slow = np.arange(100) / 25
    takes = [
        Take("1", [Sensor(NOISE, ("a_x", "b"), TIMES, ("g", "rad/s"))], "S1", "Walk"),
        Take("2", [Sensor(wave(slow), ("B", "A x"), slow, ("deg/s", "m/s^2"))], "s1", "walk"),
    ]
    first, second = to_recordings(takes, stream="inertial")
    stream = second.streams["inertial"]
    assert (stream.channels, stream.units, stream.rate) == (("a_x", "b"), ("g", "rad/s"), 50)
    expected = wave(times_of(second))[:, ::-1] * [1 / 9.80665, np.pi / 180]
    np.testing.assert_allclose(stream.values[30:-30], expected[30:-30], atol=2e-4)
    assert (second.subject, second.runs[0].label) == (first.subject, first.runs[0].label)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Sensor(NOISE, "ac", TIMES), "2: lacks b and adds c"),
        (Sensor(NOISE, "ab", TIMES, ("rad/s", "")), "'a' is in rad/s, but in g"),
        (Sensor(NOISE, "ab"), r"2: has no time or rate.*data\.rate"),
        (Sensor(NOISE * np.inf, "ab", TIMES), "sample 1 of 'a' is infinite"),
    ],
)
def test_takes_that_cannot_agree_are_refused(other, message):
    with pytest.raises(UserError, match=message):
        to_recordings([Take("1", [Sensor(NOISE, "ab", TIMES, ("g", "g"))]), Take("2", [other])])


def test_an_absurd_rate_is_refused_before_it_fills_memory():
    with pytest.raises(UserError, match=r"data\.resample"):
        clean(TIMES, NOISE, resample=1e6)


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_faults_samples_stay_true_to_their_time(seed):
    """One channel is the time itself, so a sample that moved or bridged a gap would show."""
    rng = np.random.default_rng(seed)
    step = 1 / rng.choice([25, 50, 100])
    times = (np.arange(600) + rng.choice([0, 0.3]) * rng.uniform(-1, 1, 600)) * step
    side = np.arange(600) >= rng.integers(100, 500)
    times = times - times[0] + 3 * side
    rows = np.sort(np.r_[0, np.flatnonzero(rng.random(600) > 0.03), rng.integers(0, 600, 5)])
    values = np.stack([times, side], axis=1)[rows]
    values[rng.integers(5, len(rows), 6), rng.integers(0, 2, 6)] = np.nan
    recordings = clean(times[rows], values, side[rows].astype(str), resample=rng.choice([0, 40]))
    assert [[run.label for run in r.runs] for r in recordings] == [["False"], ["True"]]
    for level, recording in enumerate(recordings):
        assert recording.first.values.dtype == np.float32
        np.testing.assert_allclose(recording.first.values[:, 1], level, atol=1e-6)
        np.testing.assert_allclose(recording.first.values[:, 0], times_of(recording), atol=step)


@pytest.mark.parametrize("stall", [0, 60])
@pytest.mark.parametrize("spacing", [0, 1e-5, 1e-3])
def test_rows_stamped_in_a_burst_are_dropped_and_the_rest_keep_their_time(stall, spacing):
    """The burst holds most of the rows, so the usual step does not show the sensor's rate."""
    burst = 5 + stall + spacing * np.arange(900)
    times = np.r_[TIMES[:250], burst, burst[-1] + 0.02 + TIMES[:250]]
    recordings = clean(times, np.c_[times, np.r_[[0] * 250, [1] * 900, [0] * 250]])
    assert len(recordings) == 2
    assert 900 <= recordings[0].dropped["stamped in a burst"] <= 930
    for recording in recordings:
        assert (recording.first.rate, recording.first.values[:, 1].any()) == (50, False)
        np.testing.assert_allclose(recording.first.values[:, 0], times_of(recording), atol=1e-4)


def test_a_sensor_that_speeds_up_for_long_is_not_a_burst():
    times = np.r_[np.arange(3000) / 10, 300 + np.arange(6000) / 100]
    assert not clean(times, wave(times))[0].dropped


def test_a_clock_of_any_slowness_can_be_resampled():
    (recording,) = clean(np.arange(500) * 1e11, np.ones((500, 2)), resample=2e-11)
    np.testing.assert_allclose(recording.first.values, np.ones((999, 2)), rtol=1e-6)
