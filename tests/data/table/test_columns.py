import numpy as np
import pytest

from jaxhar.core.errors import UserError

ROWS = np.arange(60)
LABELS = np.repeat(["walk", "sit", "walk"], 20)
CODES = np.repeat([4, 2, 4], 20)

NOT_CHANNELS = {
    "": ROWS,
    "Unnamed: 0": np.random.default_rng(0).permutation(60),
    "frame_order": ROWS + 7,
    "n": ROWS,
    "pose_id": ROWS * 3 % 61,
    "Zeit": ROWS / 50,
    "t": ROWS / 50,
    "activity_id": CODES,
    "encoded": CODES,
    "is_walking": CODES // 4,
    "Übung": np.char.upper(LABELS),
    "label_x": CODES,
    "time_x": ROWS / 50,
    "index_x": ROWS,
    "predicted_class": ROWS % 3,
    "one row late": np.roll(CODES, 1),
    "window": ROWS // 5,
    "battery": 99 - ROWS // 6,
    "minute": ROWS // 25,
    "notes": ["", "slipped", *[""] * 58],
    "device": ["phone"] * 60,
    "date": ["2024-03-04"] * 60,
}


@pytest.mark.parametrize("name", NOT_CHANNELS)
def test_indices_times_ids_and_copies_of_the_label_are_not_channels(read, xyz, name):
    (recording,) = read({name: NOT_CHANNELS[name], **xyz, "label": LABELS})
    assert recording.first.channels == ("x", "y", "z")
    assert [run.label for run in recording.runs] == ["walk", "sit", "walk"]


@pytest.mark.parametrize("held", [ROWS // 4 % 2, 70 + ROWS // 4 * 7 % 5], ids=["contact", "pulse"])
def test_slow_signals_of_whole_numbers_stay_channels(read, xyz, held):
    assert read({**xyz, "held": held, "label": LABELS})[0].first.channels[-1] == "held"


@pytest.mark.parametrize(
    "name", ["t", "x_left_index", "index", "stance_time", "HipLeft.X", "y", "index_x", "target_x"]
)
def test_signals_with_suspect_names_stay_channels(read, values, name):
    (recording,) = read({name: values[:, 0], "emg": values[:, 1]})
    assert recording.first.channels == (name, "emg")


def test_a_smooth_angle_is_not_a_clock(read, xyz):
    (recording,) = read({"knee": 90 * np.sin(ROWS / 45), **xyz})
    assert recording.first.channels[0] == "knee"


def test_a_column_left_out_for_its_values_is_reported_and_can_be_kept(read, xyz, caplog):
    columns = {"count": ROWS, **xyz, "load": CODES, "label": LABELS}
    read(columns)
    assert "'count'" in caplog.text
    assert "load" in caplog.text
    assert read(columns, channels="load,COUNT")[0].first.channels == ("load", "count")


def test_settings_name_and_choose_columns(read, xyz, values):
    columns = {"wer": ["007"] * 60, "was": LABELS, **xyz, "wann": ROWS * 2, "label": ROWS % 2}
    (recording,) = read(
        columns,
        subject_column="WER",
        label_column="was",
        time_column="wann",
        time_unit="s",
        ignore="y",
    )
    assert (recording.subject, recording.first.rate, len(recording.runs)) == ("007", 0.5, 3)
    np.testing.assert_array_equal(recording.first.values, values[:, ::2].astype(np.float32))
    with pytest.raises(UserError, match=r"'lable' for data\.label_column\. Did you mean label"):
        read(columns, label_column="lable")
    with pytest.raises(UserError, match=r"no column 'w' for data\.channels"):
        read(columns, channels="x,w")


def test_channels_by_glob_keep_roles_out(read, values):
    columns = {"frame": ROWS, "hip_x": values[:, 0], "hip_y": values[:, 1], "toe_x": values[:, 2]}
    assert read(columns, channels="*_x")[0].first.channels == ("hip_x", "toe_x")
    assert read(columns, channels="*")[0].first.channels == ("hip_x", "hip_y", "toe_x")


@pytest.mark.parametrize("labels", [LABELS, CODES, CODES.astype(float)])
@pytest.mark.parametrize("header", [False, True])
def test_a_merged_file_with_its_label_last_is_one_recording(read, values, labels, header):
    (recording,) = read(dict(enumerate([*values.T, labels])), header=header)
    np.testing.assert_array_equal(recording.first.values, values.astype(np.float32))
    first, second = ("walk", "sit") if labels is LABELS else ("4", "2")
    assert recording.runs == ((0, 20, first), (20, 40, second), (40, 60, first))
    assert (recording.subject, recording.first.rate) == (None, None)


def test_named_numbers_never_become_the_label(read, xyz):
    (recording,) = read({**xyz, "pressure": CODES})
    assert (recording.first.channels[-1], recording.runs) == ("pressure", ())


def test_names_for_a_file_without_a_header(read, xyz):
    columns = {"user": np.repeat([33, 17], 30), "activity": LABELS, **xyz}
    with pytest.raises(UserError, match=r"'column_1' \(33, 17\).*data\.subject_column"):
        read(columns, header=False)
    recordings = read(columns, header=False, columns=",".join(columns))
    assert [recording.subject for recording in recordings] == ["33", "17"]
    with pytest.raises(UserError, match=r"has 5 columns, but data\.columns names 2"):
        read(columns, header=False, columns="a,b")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"Proband": np.repeat(["Ann", "Bo"], 30)}, r"'Proband'.*data\.subject_column"),
        ({"VP": np.repeat([7, 3], 30)}, r"'VP' \(7, 3\).*data\.subject_column"),
        ({"activity": np.repeat(["a", "b"], 30)}, r"differ.*data\.label_column"),
        ({"sensor": np.repeat(["A", "B"], 30)}, "different sensors"),
        ({"subject": ["s1", *[""] * 59]}, "line 3, column 'subject': the subject is missing"),
        (
            {"emg": [*ROWS[:20] % 7 / 2, *[""] * 40]},
            r"line 22, column 'emg'.*40 missing.*data\.ignore",
        ),
        ({"emg": [f"{n % 7} mV" for n in ROWS]}, "'0 mV' is not a number"),
        ({"emg": ["error", 0.5, "error"] * 20}, "line 2, column 'emg': 'error' is not a number"),
    ],
)
def test_ambiguous_columns_get_a_message(read, xyz, extra, message):
    with pytest.raises(UserError, match=message):
        read({**xyz, "label": LABELS, **extra})


def test_a_change_of_subject_or_recording_cuts(read, xyz):
    recordings = read({"User ID": np.repeat(["007", "s03"], 30), "trial": CODES, **xyz})
    assert [(r.name, r.subject, len(r.first.values)) for r in recordings] == [
        ("007:4", "007", 20),
        ("007:2", "007", 10),
        ("s03:2", "s03", 10),
        ("s03:4", "s03", 20),
    ]


def test_people_whose_rows_alternate_are_told_apart(read, xyz, values):
    first, second = read({"time": ROWS // 2 / 50, "person": ["a", "b"] * 30, **xyz})
    assert (first.subject, second.subject, second.first.rate) == ("a", "b", 50)
    np.testing.assert_array_equal(second.first.values, values[1::2].astype(np.float32))


def test_spellings_make_no_phantom_classes_or_people(read, xyz, caplog):
    labels = ["walk"] * 30 + ["Walk", " walk ", "WALK.", "NA", ""] + ["1", "1.0"] * 12 + ["1"]
    (recording,) = read({"subject": ["01"] * 40 + ["1.0"] * 20, **xyz, "label": labels})
    assert (recording.subject, recording.runs) == ("01", ((0, 33, "walk"), (35, 60, "1")))
    assert "'walk' = 'Walk'" in caplog.text


def test_units_come_from_headers_or_the_setting(read, values):
    names = ["Acc x (m/s²)", "gyro_y [°/s]", "acc_z_g", "angle(gravity)"]
    columns = dict(zip(names, [*values.T, values[::-1, 0]], strict=True))
    stream = read(columns)[0].first
    assert stream.channels == ("Acc x", "gyro_y", "acc_z", "angle(gravity)")
    assert stream.units == ("m/s^2", "deg/s", "g", "")
    assert read(columns, units="degrees")[0].first.units == ("m/s^2", "deg/s", "g", "deg")
    with pytest.raises(UserError, match=r"data\.units gives 2"):
        read(columns, units="g,g")


def test_frame_numbers_show_joins_and_gaps(read, xyz):
    recordings = read({"frame": [*range(20), *range(20), *range(100, 120)], **xyz})
    assert [(r.start, len(r.first.values)) for r in recordings] == [(0, 20), (20, 20), (120, 20)]


def test_a_still_axis_of_raw_counts_is_neither_an_id_nor_a_label(read):
    still, moving = 12 + (ROWS == 20) + (ROWS == 45), ROWS * 7 % 11
    (recording,) = read({1: still, 2: moving, 3: still + 30}, header=False)
    np.testing.assert_array_equal(recording.first.values.T, [still, moving, still + 30])
    assert not recording.runs


def test_several_columns_of_classes_need_a_choice_and_none_becomes_a_channel(read, xyz):
    columns = {**xyz, 4: ROWS // 20, 5: 100 + ROWS // 15 % 2, 6: ROWS // 12 * 7 % 4}
    with pytest.raises(UserError, match=r"column_4 \(0, 1, 2\), column_5.*data\.null_labels=0"):
        read(columns, header=False)
    (recording,) = read(columns, header=False, label_column="column_4", null_labels="0")
    assert (len(recording.first.channels), recording.runs) == (3, ((20, 40, "1"), (40, 60, "2")))


def test_a_rounded_clock_without_a_name_is_not_a_channel(read, xyz):
    (recording,) = read({**xyz, "q": (ROWS / 150).round(3)})
    assert (recording.first.channels, round(recording.first.rate)) == (("x", "y", "z"), 150)


def test_leading_zeros_do_not_make_a_second_person(read, xyz):
    recordings = read({"subject": np.repeat(["P1", "p01", "P10", "1.01", "1.1"], 12), **xyz})
    assert [recording.subject for recording in recordings] == ["P1", "P10", "1.01", "1.1"]
