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
        (np.arange(60), "start,end,label\n10,30,walk\n40,60,sit"),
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
