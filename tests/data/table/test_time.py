from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.options import ReadOptions
from jaxhar.data.table import parse_table, read_seconds
from jaxhar.data.table.formats import stated_rate

ROWS = np.arange(60)
MOMENTS = [
    datetime(2024, 3, 14, 23, 59, 59, 500_000, UTC) + timedelta(milliseconds=20 * n)
    for n in range(60)
]


def spelled(form):
    return [f'"{moment:{form}}"' for moment in MOMENTS]


DATES = [
    "%Y-%m-%d %H:%M:%S.%f",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%dT%H:%M:%S,%f%z",
    "%Y/%m/%d %H:%M:%S:%f",
    "%d.%m.%Y %H:%M:%S,%f",
    "%m/%d/%y %I:%M:%S.%f %p",
    "%d-%b-%Y %H:%M:%S.%f UTC",
    "%A, %B %d, %Y %H:%M:%S.%f",
]
CLOCKS = {
    "s": {"time": ROWS / 50},
    "ms": {"time": ROWS * 20},
    "us": {"Timestamp": 5 + ROWS * 20_000},
    "epoch s": {"time": 1_700_000_000 + ROWS / 50},
    "epoch ms": {"time": 1_700_000_000_000 + ROWS * 20},
    "epoch ns": {"time": 1_700_000_000_123_456_789 + ROWS * 20_000_000},
    "uptime ns": {"time": 1_700_000_000_000 + ROWS * 20_000_000},
    "stated": {"Time (min)": ROWS / 3000},
    "spreadsheet days": {"time": 45_000 + ROWS / 50 / 86_400},
    "unquoted words": {"time": [f"{moment:%d %b %Y %H:%M:%S.%f}" for moment in MOMENTS]},
    "time of day": {"time": spelled("%H:%M:%S.%f")},
    "short date": {"q": ["2000/1/1"] * 60, "time": [f"10:00:{n / 50:05.2f}" for n in ROWS]},
    "date and time": {"date": spelled("%d/%m/%Y"), "time": spelled("%H:%M:%S.%f")},
    **{form: {"when": spelled(form)} for form in DATES},
}


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_every_clock_gives_the_same_samples(read, xyz, values, clock):
    (recording,) = read({**clock, **xyz})
    assert (recording.first.rate, recording.start) == (50, 0)
    np.testing.assert_array_equal(recording.first.values, values.astype(np.float32))


@pytest.mark.parametrize("form", DATES)
def test_dates_agree_with_the_standard_library(write, xyz, form):
    seconds = read_seconds(parse_table(write({"when": spelled(form), **xyz})), "when")
    np.testing.assert_allclose(seconds, [m.timestamp() for m in MOMENTS], rtol=0, atol=1e-6)


def test_zones_count(write):
    table = parse_table(write("t,x\n31.03.2024 01:59:59 +0100,1\n31.03.2024 03:00:00 +02:00,2\n"))
    assert np.diff(read_seconds(table, "t")) == [1]


def test_day_or_month_first_is_asked_where_it_matters(write):
    path = write("t,x\n01/02/2024 23:59:59,1\n02/02/2024 00:00:00,2\n")
    with pytest.raises(UserError, match=r"line 2.*data\.date_order"):
        read_seconds(parse_table(path), "t")
    assert np.diff(read_seconds(parse_table(path, ReadOptions(date_order="dmy")), "t")) == [1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (ROWS * 1000, r"moves by 1000.*data\.time_unit"),
        ([3.5] * 60, "never moves"),
        (np.repeat(["10:30", "10:31"], 30), "hours or minutes"),
        ([*spelled(DATES[0])[:59], "2024-02-30 10:00:00"], "line 61.*not a date"),
        (np.random.default_rng(0).permutation(60) / 50, "goes back"),
    ],
)
def test_ambiguous_times_get_a_message(read, xyz, times, message):
    with pytest.raises(UserError, match=message):
        read({"time": times, **xyz})


def test_a_time_that_goes_up_by_one_needs_its_unit_or_a_rate(read, xyz):
    columns = {"time": 52_311 + ROWS, **xyz}
    with pytest.raises(UserError, match=r"goes up by 1 a row.*data\.time_unit"):
        read(columns)
    advice = [{"time_unit": "ms"}, {"time_unit": "s"}, {"rate": 58.8}, {"time_column": "none"}]
    assert [read(columns, **setting)[0].first.rate for setting in advice] == [1000, 1, 58.8, None]
    assert read({"time_step": ROWS, **xyz})[0].first.rate is None


def test_milliseconds_that_repeat_at_a_high_rate_lose_no_rows(read):
    values = np.random.default_rng(0).normal(size=1600).round(3)
    columns = {"time": np.arange(1600) * 1000 // 1600, "x": values}
    with pytest.raises(UserError, match=r"data\.time_unit"):
        read(columns)
    (recording,) = read(columns, time_unit="ms")
    assert recording.first.rate == 1600
    np.testing.assert_array_equal(recording.first.values[:, 0], values.astype(np.float32))


def test_a_stated_rate_settles_the_unit_or_is_reported_if_it_disagrees(read, write, xyz, caplog):
    tenths_of_ms = write({"time": ROWS * 100, **xyz}).read_text()
    assert read(f"Sample rate: 100 Hz\n{tenths_of_ms}")[0].first.rate == 100
    assert not caplog.text
    assert read(f"Sample rate: 25 Hz\n{tenths_of_ms}")[0].first.rate == 10
    assert "states a rate of 25 Hz, but its times show 10 Hz" in caplog.text


def test_a_packet_counter_shows_lost_rows_even_as_it_overflows(read, values):
    kept = np.delete(ROWS, [10, 30])
    (recording,) = read({"PacketCounter": (65_520 + kept) % 2**16, "x": values[kept, 0]}, rate=100)
    np.testing.assert_array_equal(recording.first.values[kept, 0], values[kept, 0].astype("f"))
    assert recording.dropped == {"skipped by the counter, interpolated": 2}


def test_a_rate_that_contradicts_the_times_is_refused(read, xyz):
    with pytest.raises(UserError, match=r"50 Hz, but data\.rate is 100"):
        read({"time": ROWS / 50, **xyz}, rate=100)
    assert read({"time": ROWS / 50, **xyz}, rate=100, time_column="none")[0].first.rate == 100


@pytest.mark.parametrize(
    ("line", "rate"),
    [
        ("--- Made by a logger v6.1 at 90 Hz  Filter Normal ---,,", 90),
        ("# Sampling rate (Hz): 51,2; low-pass 20 Hz", 51.2),
        ("Sample rate = 20 ms", 50),
        ("fs=1 kHz", 1000),
        ("Low-pass filter: 20 Hz", None),
        ("Heart rate 70", None),
        ("acc 100 Hz, gyro 50 Hz", None),
    ],
)
def test_a_rate_above_the_header(read, write, xyz, line, rate):
    assert stated_rate([line]) == rate
    assert read(f"{line}\n{write(xyz).read_text()}")[0].first.rate == rate
