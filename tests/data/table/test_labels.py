import numpy as np
import pytest

from jaxhar.core.errors import UserError

TIMES = np.arange(60) / 10
EPOCH = 1_700_000_000  # 2023-11-14 22:13:20 UTC
RUNS = ((10, 30, "walk"), (40, 60, "sit"))


@pytest.mark.parametrize(
    ("times", "intervals"),
    [
        (TIMES, "start,end,label\n1,3,walk\n4,9,sit"),
        (TIMES, "1.0\t3.0\twalk\n4.0\t6.0\tsit"),
        (TIMES, "Activity,Start (ms),End (ms)\nsit,4000,6000\nwalk,1000,3000"),
        (TIMES + 500, "start,end,label\n501,503,walk\n504,506,sit"),
        (TIMES * 1000, "start,end,label\n1000,3000,walk\n4000,6000,sit"),
        (TIMES * 1000, "start,end,label\n1,3,walk\n4,6,sit"),
        (TIMES + EPOCH, "start,end,label\n1,3,walk\n4,6,sit"),
        (TIMES + EPOCH, "start,end,label\n22:13:21,22:13:23,walk\n22:13:24,22:13:26,sit"),
        (
            TIMES + EPOCH,
            "start,end,label\n2023-11-14 22:13:21,2023-11-14 22:13:23,walk\n"
            "2023-11-14 22:13:24,2023-11-14 22:13:26,sit",
        ),
        (TIMES + EPOCH, "start end label\n22:13:21 22:13:23 walk\n22:13:24 22:13:26 sit"),
        (TIMES, "onset,duration,label\n1,2,walk\n4,2,sit"),
        (TIMES, "start (s),duration (ms),label\n1,2000,walk\n4,2000,sit"),
        (TIMES, "start_frame,end_frame,label\n10,30,walk\n40,60,sit"),
    ],
)
def test_intervals_label_the_rows(write, read, xyz, times, intervals):
    write({"time": times, **xyz}, "walk.csv")
    write(intervals, "labels.csv")
    assert read()[0].runs == RUNS


@pytest.mark.parametrize(
    ("samples", "labels"),
    [
        ("{}.csv", "{}_labels.csv"),
        ("data/{}.csv", "labels/{}.csv"),
        ("{}/imu.csv", "{}/diary.csv"),
    ],
)
def test_each_file_gets_its_own_intervals(write, read, xyz, samples, labels):
    for name in ("a", "b"):
        write({"time": TIMES, **xyz}, samples.format(name))
        write(f"start,end,label\n0,1,{name}", labels.format(name))
    assert [r.runs for r in read()] == [((0, 10, "a"),), ((0, 10, "b"),)]


def test_one_file_labels_many_by_their_names_or_ids(write, read, xyz):
    write({"vid_id": np.repeat([0, 1], 30), **xyz}, "landmarks.csv")
    write("vid_id,class,subject\n1,squat,bo\n0,jump,al", "labels.csv")
    assert [(r.name, r.subject, r.runs[0].label) for r in read()] == [
        ("0", "al", "jump"),
        ("1", "bo", "squat"),
    ]
    write({"time": TIMES, **xyz}, "landmarks.csv")
    write({"time": TIMES, **xyz}, "more/other.csv")
    write("file,start,end,label\nother.csv,1,3,walk\nother,4,6,sit", "labels.csv")
    assert [r.runs for r in read()] == [(), RUNS]


def test_intervals_shared_by_several_people_stay_on_the_files_clock(write, read, xyz):
    write({"time": TIMES, "subject": np.repeat([1, 2], 30), **xyz})
    write("start,end,label\n0,2,walk", "labels.csv")
    assert [r.runs for r in read()] == [((0, 20, "walk"),), ()]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,3,walk\n2,4,sit", "line 3: 'sit' overlaps 'walk'"),
        ("1,3,walk\n5,4,sit", "line 3: the interval"),
        ("0,3000,walk\n3000,6000,sit", "cover only 0%.*Name the unit"),
        ("2020-01-01 10:00:00,2020-01-01 11:00:00,sit", "do not meet"),
    ],
)
def test_ambiguous_intervals_get_a_message(write, read, xyz, rows, message):
    write({"time": TIMES, **xyz})
    write(f"start,end,label\n{rows}", "labels.csv")
    with pytest.raises(UserError, match=message):
        read()


def test_intervals_without_labels_are_not_taken_for_samples(write, read, xyz):
    write({"time": TIMES, **xyz})
    write("start,end\n0,2.5\n3,5", "labels.csv")
    with pytest.raises(UserError, match=r"labels\.csv: .*needs the columns start,end,label"):
        read()


def test_intervals_that_could_belong_to_either_file_are_refused(write, read, xyz):
    for name in ("a.csv", "b.csv"):
        write({"time": TIMES, **xyz}, name)
    write("start,end,label\n1,3,walk", "labels.csv")
    with pytest.raises(UserError, match="not clear for which"):
        read()


def test_intervals_that_start_before_the_clock_get_a_warning(write, read, xyz, caplog):
    write({"time": TIMES + 2, **xyz})
    write("start,end,label\n0,3,walk\n3,6,sit", "labels.csv")
    read()
    assert "cover only 67%" in caplog.text


def test_intervals_count_samples_where_there_is_no_time(write, read, xyz):
    write({"frame": np.arange(60), **xyz}, "walk.csv")
    write("start,end,label\n10,30,walk\n40,60,sit", "labels.csv")
    assert read()[0].runs == RUNS


def minutes_from(start, suffix=""):
    """Three hours of stamps, three minutes apart."""
    return [f"{moment}{suffix}" for moment in np.datetime64(start) + 180 * np.arange(60)]


LOCAL = "2024-01-10T09:00:00"
UTC_SECONDS = 1_704_873_600 + 180 * np.arange(60)  # The same moments in Berlin.
DATED = "2024-01-10 09:00:00,2024-01-10 10:00:00,walk\n2024-01-10 10:00:00,2024-01-10 12:00:00,sit"
TIMES_OF_DAY = "09:00:00,10:00:00,walk\n10:00:00,12:00:00,sit"
IN_UTC = "1704873600,1704877200,walk\n1704877200,1704884400,sit"
HOURS = ((0, 20, "walk"), (20, 60, "sit"))


@pytest.mark.parametrize(
    ("times", "rows"),
    [
        (minutes_from(LOCAL, "+01:00"), DATED),
        (minutes_from(LOCAL, "-05:00"), TIMES_OF_DAY),
        (minutes_from(LOCAL, "+01:00"), IN_UTC),
        (minutes_from(LOCAL), DATED.replace(":00,", ":00+01:00,")),
        (minutes_from(LOCAL), TIMES_OF_DAY),
        (minutes_from("2024-01-10T23:00:00"), "23:00:00,00:00:00,walk\n00:00:00,02:00:00,sit"),
        (minutes_from("2024-01-10T22:30:00"), "23:30:00,01:30:00,sit\n22:30:00,23:30:00,walk"),
        (minutes_from("2024-01-10T23:00:00"), "00:00:00,01:00:00,walk\n01:00:00,03:00:00,sit"),
        (UTC_SECONDS, "00:00:00,01:00:00,walk\n01:00:00,03:00:00,sit"),
    ],
)
def test_labels_are_not_shifted_by_zones_or_midnight(write, read, xyz, times, rows):
    write({"time (s)": times, **xyz})
    write(f"start,end,label\n{rows}", "labels.csv")
    assert read()[0].runs == HOURS


@pytest.mark.parametrize(
    ("times", "rows"),
    [
        (UTC_SECONDS, DATED),
        (UTC_SECONDS, TIMES_OF_DAY),
        (minutes_from("2024-01-10T08:00:00", "Z"), DATED),
        (minutes_from(LOCAL), IN_UTC),
    ],
)
def test_an_unknown_zone_is_asked_for(write, read, xyz, times, rows):
    write({"time (s)": times, **xyz})
    write(f"start,end,label\n{rows}", "labels.csv")
    with pytest.raises(UserError, match=r"data\.time_zone"):
        read()
    assert read(time_zone="Europe/Berlin")[0].runs == read(time_zone="+01:00")[0].runs == HOURS


def test_a_diary_follows_the_change_to_summer_time(write, read, xyz):
    times = minutes_from("2024-03-31T01:00:00", "+01:00")[:20]
    write({"time": times + minutes_from("2024-03-31T03:00:00", "+02:00")[:40], **xyz})
    write("start,end,label\n01:00:00,02:00:00,walk\n03:00:00,05:00:00,sit", "labels.csv")
    assert read()[0].runs == HOURS


def test_null_labels_and_a_class_for_unlabelled_time(write, read, xyz):
    write({**xyz, "label": np.repeat(["0", "walk", "", "Null"], 15)}, "a.csv")
    write(xyz, "b.csv")
    assert read(null_labels="0.0,null")[0].runs == ((15, 30, "walk"),)
    labelled, without_labels = read(null_labels="0,null", unlabelled_class="other")
    assert labelled.runs == ((0, 15, "other"), (15, 30, "walk"), (30, 60, "other"))
    assert without_labels.runs == ()


def test_a_broken_line_of_labels_is_never_skipped(write, read, xyz):
    write({"time": TIMES, **xyz})
    rows = [f"{n / 10},{(n + 1) / 10},walk" for n in range(50)]
    write("\n".join(["start,end,label", *rows[:9], "1,2,3,sit", *rows[9:]]), "labels.csv")
    with pytest.raises(UserError, match="line 11: has 4 cells"):
        read()
