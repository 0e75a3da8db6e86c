"""Invented numbers in the layouts of known exports, and real exports against NumPy's reading."""

import io
import zipfile

import numpy as np
import pytest

from jaxhar.core.errors import UserError
from jaxhar.data.table import read_table

ROWS = np.arange(60)
ACC, GYRO = ("m/s^2",) * 3, ("rad/s",) * 3


@pytest.mark.parametrize(
    ("name", "first", "count", "units", "rate"),
    [
        ("actigraph", "Accelerometer X", 3, ("g",) * 3, 90),
        ("axivity", "column_2", 3, (), 100),
        ("harth", "back_x", 6, (), 50),
        ("motionsense", "attitude.roll", 12, ("rad",) * 3 + ("g",) * 3 + GYRO + ("g",) * 3, None),
        ("per/single_frame_landmarks.csv", "x_nose", 99, (), None),
        ("per/angles.csv", "right_elbow_right_shoulder_right_hip", 7, (), None),
        ("phyphox_comma", "Linear Acceleration x", 4, ("m/s^2",) * 4, 100),
        ("phyphox_semicolon", "accelerometer_X", 6, ACC + GYRO, 100.78),
        ("sensor_logger", "accelerometer_x", 6, ACC + GYRO, 100.28),
    ],
)
def test_channels_units_and_rate(real_data, name, first, count, units, rate):
    stream = read_table(real_data(f"samples/{name}"))[0].first
    assert (stream.channels[0], len(stream.channels)) == (first, count)
    assert (stream.units, stream.rate) == (units, rate)


def test_sensor_logger_keeps_its_samples_with_axes_in_order(real_data):
    folder = real_data("samples/sensor_logger")
    files = (folder / "Accelerometer.csv", folder / "Gyroscope.csv")
    expected = [np.loadtxt(file, delimiter=",", skiprows=1, usecols=(4, 3, 2)) for file in files]
    (recording,) = read_table(folder)
    np.testing.assert_array_equal(recording.first.values, np.hstack(expected).astype(np.float32))


def test_ui_prmd_reads_with_no_settings(real_data):
    path = real_data("ui_prmd.zip")
    with zipfile.ZipFile(path) as packed:
        file = io.BytesIO(packed.read("ui_prmd.csv"))
    expected = np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(1, 45))
    recordings = read_table(path)
    values = np.concatenate([recording.first.values for recording in recordings])
    np.testing.assert_array_equal(values, expected.astype(np.float32))
    assert [r.subject for r in recordings] == [f"s{n:02}" for n in range(1, 11)]
    assert len({run.label for r in recordings for run in r.runs}) == 10


def check(recording, values, channels, units, rate):
    stream = recording.first
    assert (stream.channels, stream.units, stream.rate) == (tuple(channels), tuple(units), rate)
    np.testing.assert_array_equal(stream.values, np.float32(values))


@pytest.mark.parametrize("start", ["1710410400.000000", "2024-03-14 10:00:00"])
def test_empatica(write, read, lines, values, start):
    counts = np.rint(values * 30).astype(int)
    write(f"{start}, {start}, {start}\n32.0, 32.0, 32.0\n" + lines(*counts.T), "ACC.csv")
    check(read()[0], counts / 64, ["acc_x", "acc_y", "acc_z"], "ggg", 32)
    write(f"{start}\n32.0\n" + lines(values[:, 0]), "BVP.csv")
    write(f"{start}, IBI\n1.5,0.8\n", "IBI.csv")
    expected = np.c_[counts / 64, values[:, 0]]
    check(read()[0], expected, ["acc_x", "acc_y", "acc_z", "bvp"], [*"ggg", ""], 32)


@pytest.mark.parametrize("fine", [5_000_000 + 100 * ROWS, [""] * 60], ids=["ticks", "empty"])
def test_xsens(read, lines, values, fine):
    head = "// Update Rate: 100.0Hz\nPacketCounter\tSampleTimeFine\tUTC_Nano\tAcc_X\tAcc_Y\tAcc_Z\n"
    text = head + lines(ROWS, fine, [""] * 60, *values.T, separator="\t")
    check(read(text)[0], values, ["Acc_X", "Acc_Y", "Acc_Z"], ACC, 100)
    if fine[0]:
        assert read(text.replace("Update Rate: 100.0Hz", "MT Manager"))[0].first.rate == 100


def test_geneactiv(read, lines, values):
    sensors = "".join(f"Sensor type,MEMS accelerometer {a}-axis\nUnits,g\n" for a in "xyz")
    times = [f"2024-03-14 10:00:{n // 50:02}:{n % 50 * 20:03}" for n in ROWS]
    text = "Device Type,GENEActiv\n" + "\n" * 49 + sensors + "\n" * 44
    (recording,) = read(text + lines(times, *values.T, *values.T))
    channels = ["acc_x", "acc_y", "acc_z", "light", "button", "temperature"]
    check(recording, np.c_[values, values], channels, [*"ggg", "lux", "", "°C"], 50)


def test_actilife_counts_have_the_rate_of_their_epochs(read, lines, values):
    counts = np.rint(500 + 50 * values) * (ROWS[:, None] < 40)
    head = "--- Created By ActiGraph at 30 Hz ---\nEpoch Period (hh:mm:ss) 00:00:10\n-----\n"
    check(read(head + lines(*counts.T))[0], counts, ["column_1", "column_2", "column_3"], (), 0.1)


MARKERS = [f"{marker}_{axis}" for marker in ("nose", "left_hip") for axis in "XYZ"]


@pytest.mark.parametrize("start", ["Trajectories\n100", '"Trajectories",""\n"100",""'])
@pytest.mark.parametrize("unit_rows", [1, 2])
def test_vicon(read, lines, values, start, unit_rows):
    head = f"{start}\n,,P1:nose,,,P1:left_hip,,\nFrame,SUB FRAME,X,Y,Z,X,Y,Z\n"
    head += ("," + ",mm" * 6 + "\n") * unit_rows
    (recording,) = read(head + lines(ROWS, ROWS * 0, *values.T, *-values.T))
    check(recording, np.c_[values, -values], MARKERS, ["mm"] * 6, 100)


@pytest.mark.parametrize(("name", "separator"), [("a.trc", "\t"), ("a.tsv", "\t"), ("a.trc", ",")])
def test_trc(write, read, lines, values, name, separator):
    head = (
        "PathFileType,4,(X/Y/Z),walk.trc\nDataRate,CameraRate,NumFrames,NumMarkers,Units\n"
        "150,150,60,2,mm\nFrame#,Time,nose,,,left_hip,,\n,,X1,Y1,Z1,X2,Y2,Z2\n\n"
    )
    text = head + lines(ROWS + 1, (ROWS / 150).round(3), *values.T, *-values.T)
    write(text.replace(",", separator), name)
    check(read()[0], np.c_[values, -values], MARKERS, ["mm"] * 6, 150)


def test_deeplabcut_files_are_matched_by_their_joints(write, read, lines, values, caplog):
    joints = {"nose": values, "tail": -values}
    for name, order in [("a.csv", ["nose", "tail"]), ("b.csv", ["tail", "nose"])]:
        parts = "".join(f",{joint}" * 3 for joint in order)
        head = f"scorer{',net' * 6}\nbodyparts{parts}\ncoords{',x,y,likelihood' * 2}\n"
        write(head + lines(ROWS, *joints[order[0]].T, *joints[order[1]].T), name)
    channels = [f"{joint}_{part}" for joint in joints for part in ("x", "y", "likelihood")]
    check(read()[1], np.c_[values, -values], channels, (), None)
    assert not caplog.text


def test_wisdm_with_its_known_flaws(read, lines, values):
    times = 4 * 10**13 + 5 * 10**7 * ROWS
    rows = lines([33] * 60, ["Jogging"] * 60, times, *(values + 5).round(3).T, end=";\n").split()
    rows[10:12] = [rows[10] + rows[11]]
    rows[20] = rows[20].replace(";", ",;")
    rows[30:30] = ["33,Jogging,0,0,0,0.0;"] * 3
    (recording,) = read("\n".join(rows))
    check(recording, (values + 5).round(3), "xyz", ACC, 20)
    assert (recording.subject, recording.runs) == ("33", ((0, 60, "Jogging"),))


@pytest.mark.parametrize("settings", [{}, {"label_column": "column_2", "ignore": "column_3"}])
def test_pamap2_also_with_settings_that_number_its_columns(write, read, lines, values, settings):
    pulse = np.where(ROWS % 11, "NaN", (90 + ROWS % 7).astype(str))
    columns = (5 + ROWS / 100).round(2), np.repeat([0, 1, 4], 20), pulse, *np.tile(values, 17).T
    write(lines(*columns, separator=" "), "subject101.dat")
    (recording,) = read(**settings)
    np.testing.assert_array_equal(recording.first.values[:, -51:], np.tile(values, 17).astype("f"))
    assert recording.first.channels[0] == ("hand_temperature" if settings else "heart_rate")
    assert (recording.subject, recording.first.rate) == ("101", 100)
    assert recording.runs == ((20, 40, "1"), (40, 60, "4"))


def test_mhealth(write, read, lines, values):
    columns = *np.tile(values, 8).T[:23], np.repeat([0, 4], 30)
    write(lines(*columns, separator="\t"), "mHealth_subject2.log")
    (recording,) = read()
    assert (len(recording.first.channels), recording.first.rate) == (23, 50)
    assert (recording.subject, recording.runs) == ("2", ((30, 60, "4"),))
    assert read(unlabelled_class="none")[0].runs[0] == (0, 30, "none")


@pytest.mark.parametrize(
    ("metadata", "sign"), [("android,false", 1), ("ios,false", -1), ("ios,", -1), ("ios,true", 1)]
)
def test_sensor_logger_comes_out_in_androids_sign(write, read, xyz, values, metadata, sign):
    times = {"time": 17 * 10**17 + 10**7 * ROWS, "seconds_elapsed": ROWS / 100}
    for sensor in ("Accelerometer", "Gravity", "Gyroscope"):
        write(times | dict(reversed(xyz.items())), f"{sensor}.csv")
    write(f"version,platform,standardisation\n3,{metadata}\n", "Metadata.csv")
    expected = np.c_[sign * values, sign * values, values]
    np.testing.assert_array_equal(read()[0].first.values, np.float32(expected))


def test_a_magnetometers_g_is_gauss(write, read, values):
    write({"Acc X (G)": values[:, 0], "Magnetometer X (G)": values[:, 1]}, "a.csv")
    write({"Acc X (g)": values[:, 0], "Magnetometer X (uT)": values[:, 1] * 100}, "b.csv")
    stream = read()[1].first
    assert stream.units == ("g", "gauss")
    np.testing.assert_allclose(stream.values, values[:, :2], rtol=1e-6)


ANNOTATIONS = {
    "BORIS": "Observation id,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s)\n"
    "first,25,No focal subject,walk,STATE,1.0,3.0,2.0\n"
    "first,25,No focal subject,cough,POINT,2.0,2.0,NA\n"
    "first,25,No focal subject,sit,STATE,4.0,6.0,2.0\n",
    "ELAN": "activity\t\t00:00:01.000\t1.0\t00:00:03.000\t3.0\t00:00:02.000\t2.0\twalk\n"
    "activity\t\t00:00:04.000\t4.0\t00:00:06.000\t6.0\t00:00:02.000\t2.0\tsit\n",
    "ELAN in one format": "activity\tAnn\t00:00:01.000\t00:00:03.000\twalk\n"
    "activity\tAnn\t00:00:04.000\t00:00:06.000\tsit\n",
    "Label Studio": 'csv,id,label\n/data/upload/1/0a1b2c3d-s1.csv,1,"[{""start"": 1, ""end"": 3, '
    '""timeserieslabels"": [""walk""]}, {""start"": 4, ""end"": 6, ""timeserieslabels"": '
    '[""sit""]}]"\n',
}


@pytest.mark.parametrize("text", ANNOTATIONS.values(), ids=ANNOTATIONS)
def test_exports_of_annotation_tools(write, read, xyz, caplog, text):
    write({"time": ROWS / 10, **xyz}, "s1.csv")
    write(text, "s1_labels.txt")
    (recording,) = read()
    assert (recording.runs, recording.subject) == (((10, 30, "walk"), (40, 60, "sit")), None)
    assert not caplog.text


def test_damaged_intervals_of_label_studio_are_refused(write, read, xyz):
    write({"time": ROWS / 10, **xyz}, "s1.csv")
    write(ANNOTATIONS["Label Studio"].replace("end", "stop"), "s1_labels.csv")
    with pytest.raises(UserError, match="line 2: the intervals are not as Label Studio"):
        read()


def test_daqtometer_with_an_activity_that_is_no_label(read, lines, values, caplog):
    head = (
        "Start: 2024-03-14 10:00:00 GMT\n\nName:,Activity,Light\n\nSample rate:,10,10\n"
        "Store rate:,1,1\n\nBinning mode:,Sum,Average\nNumber of running average bins:,0,0\n\n"
    )
    times = [f"2024-03-14 10:00:{second:02}" for second in ROWS]
    (recording,) = read(head + lines(times, *values.T[:2]))
    check(recording, values[:, :2], ["Activity", "Light"], (), 1)
    assert not caplog.text
