import re

import numpy as np
import pytest

from jaxhar.data.options import ReadOptions
from jaxhar.data.recording import Recording, Run, Stream
from jaxhar.data.sources import load_dataset, prepare_dataset
from jaxhar.data.units import MixedUnitsError, check_units_agree, likely_unit, sensor_name

CHANNELS = tuple(f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz")
MOVEMENT = {"sit": 0.01, "walk": 0.3, "run": 0.8}


def trial(person, label, gravity=1):
    """Acceleration in g and rotation in rad/s. People at rest differ a hundredfold."""
    rng = np.random.default_rng([person, len(label), ord(label[0])])
    level = MOVEMENT[label] * (
        10 ** rng.uniform(-1, 1) if label == "sit" else rng.uniform(0.8, 1.2)
    )
    return rng.normal(0, level, (256, 6)) + np.array([0, gravity, 0, 0, 0, 0])


def trials(factors, gravity=1, channels=CHANNELS, units=(), people=5, labels=tuple(MOVEMENT)):
    """Person 0's trials with these `labels` are multiplied by `factors`."""
    recordings = []
    for person in range(people):
        for label in MOVEMENT:
            values = trial(person, label, gravity) * (
                1 if person or label not in labels else factors
            )
            stream = Stream(values.astype(np.float32), channels, 50.0, units)
            runs = (Run(0, len(values), label),)
            recordings.append(Recording(f"{label}{person}", {"imu": stream}, runs, f"p{person}"))
    return recordings


def scaled(acc=1, gyro=1):
    return np.repeat([acc, gyro], 3)


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        (trials(scaled(9.81)), r"acc_x.* times larger in sit0 .*\(m/s\^2\)` there.*\(g\)`"),
        (trials(scaled(1000)), r"acc_x.* larger in sit0 .*\(mg\)` there"),
        (trials(scaled(1 / 9.81)), r"acc_x.* times smaller in sit0 .*header\.$"),
        (trials(scaled(1 / 4096)), "acc_x.* times smaller in sit0"),
        (trials(scaled(9.81), gravity=9.81, channels=tuple("xyzuvw")), "x, y, z.* larger in sit0"),
        (trials(scaled(4096)), r"acc_x.* larger in sit0 .*header\.$"),
        (trials(scaled(9.81), labels=["sit"]), r"larger in sit0 \(person p0\) than"),
        (trials(scaled(9.81), people=2), "acc_x.* larger in sit0"),
        (trials(scaled(9.81), units=("g",) * 3 + ("rad/s",) * 3), "acc_x.* larger"),
        (
            trials(scaled(9.81), channels=tuple(f"column_{n}" for n in range(6))),
            "column_0.* larger",
        ),
        (trials(scaled(9.81), gravity=0), r"acc_x.* larger in walk0 \(person p0\), run0"),
        (trials(scaled(gyro=57.3)), "gyro_x.* larger in walk0"),
        (trials(scaled(gyro=1 / 57.3)), "gyro_x.* smaller in walk0"),
    ],
)
def test_files_in_another_unit_are_named(recordings, message):
    with pytest.raises(MixedUnitsError, match=message):
        check_units_agree(recordings, "data")


@pytest.mark.parametrize(
    "recordings",
    [
        trials(1),
        trials(1, gravity=0),
        trials(scaled(0, 0), labels=["walk"]),  # A dead sensor.
        trials(scaled(0.1, 0.1), gravity=0),  # Someone who hardly moves.
        trials(scaled(gyro=10)),  # No two units of rotation differ like this.
        trials(scaled(gyro=57.3), units=("g",) * 3 + ("rad/s",) * 3),  # The user has said so.
    ],
)
def test_other_differences_between_files_pass(recordings):
    assert check_units_agree(recordings, "data") is None


@pytest.mark.parametrize(("factor", "mixed"), [(3, False), (100, True), (0.001, True)])
def test_skeletons_are_compared_by_their_size(factor, mixed):
    rng, channels = np.random.default_rng(0), tuple(f"j{n}_{a}" for n in range(10) for a in "xy")
    body = rng.normal(size=20)
    streams = [Stream(body * by + rng.normal(0, 0.01, (40, 20)), channels) for by in (1, 1, factor)]
    runs = (Run(0, 40, "sit"),)
    recordings = [Recording(f"r{n}", {"pose": s}, runs) for n, s in enumerate(streams)]
    if mixed:
        with pytest.raises(MixedUnitsError, match=r"j0_x.* in r2 than"):
            check_units_agree(recordings, "data")
    else:
        assert check_units_agree(recordings, "data") is None


def test_following_the_advice_gives_one_unit(tmp_path):
    def write(units):
        for person, (factor, unit) in enumerate(zip((1, 1, 9.80665), units, strict=True)):
            header = ",".join(f"{name} {unit}".strip() for name in CHANNELS[:3])
            values = trial(person, "walk")[:, :3] * factor
            np.savetxt(
                tmp_path / f"p{person}_walk.csv", values, "%f", ",", header=header, comments=""
            )

    arguments = "table", str(tmp_path), ReadOptions(pattern="{subject}_{label}.csv")
    write(["", "", ""])
    for load in (load_dataset, prepare_dataset):
        with pytest.raises(MixedUnitsError, match=r"larger in p2_walk\.csv") as caught:
            load(*arguments)
    assert len(load_dataset(*arguments, screen=False).recordings) == 3
    there, elsewhere = re.findall(r"`acc_x (.*?)`", str(caught.value))
    write([elsewhere, elsewhere, there])
    last = load_dataset(*arguments).recordings[-1].first
    np.testing.assert_allclose(last.values, trial(2, "walk")[:, :3], atol=1e-5)


def test_sensor_names_and_likely_units():
    assert {sensor_name(name) for name in ("acc_x", "AccX", "accx", "x_acc2")} == {"acc"}
    assert [likely_unit("g", factor) for factor in (12, 900, 100)] == ["m/s^2", "mg", ""]
