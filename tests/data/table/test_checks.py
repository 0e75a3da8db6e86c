import numpy as np
import pytest

from jaxhar.core.errors import UserError


def test_an_id_that_is_constant_in_each_file_is_not_a_channel(write, read, xyz):
    for name, weight in [("a.csv", 61.5), ("b.csv", 80.0)]:
        write({**xyz, "weight": [weight] * 60, "spare": [0] * 60}, name)
    assert read()[0].first.channels == ("x", "y", "z", "spare")


def test_people_that_go_unused_are_pointed_out(write, read, xyz, caplog):
    for number, name in enumerate(["al", "bo"]):
        write({"who": [name] * 60, **xyz}, f"subject={number}/{name}.csv")
    write("file,vp,label\nal,1,sit\nbo,2,sit", "labels.csv")
    read()
    for hint in ("seem to name people", "may name the people: 'who'", "of labels: 'vp'"):
        assert hint in caplog.text
    caplog.clear()
    assert [r.subject for r in read(subject_column="vp")] == ["1", "2"]
    assert not caplog.text
    with pytest.raises(UserError, match="nothing is named 'typo'"):
        read(subject_column="typo")


@pytest.mark.parametrize("people", [["al", "bo"], [7, 3]])
def test_choosing_channels_does_not_hide_the_people(read, xyz, caplog, people):
    read({"vp": np.repeat(people, 30), **xyz, "label": ["sit"] * 60}, channels="x,y")
    assert "may name the people: 'vp'" in caplog.text


def test_points_without_a_skeletons_names_are_pointed_out(read, caplog):
    def points(names):
        rng = np.random.default_rng(0)
        return {f"{name}_{axis}": rng.normal(size=30) for name in names for axis in "xy"}

    read(points([*(f"joint{n}" for n in range(8)), "left_hip"]))
    read(points(f"imu{n}_acc" for n in range(9)))
    assert not caplog.text
    read(points(f"joint{n}" for n in range(9)))
    assert "look like joints" in caplog.text
