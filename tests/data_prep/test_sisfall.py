import numpy as np

from jaxhar.data.options import ReadOptions
from jaxhar.data.sources import load_dataset
from jaxhar.experiments.config import make_config
from jaxhar.experiments.dataset import prepare_data


def write(file, seed, rows=40):
    counts = np.random.default_rng(seed).integers(-4000, 4000, (rows, 9))
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(file, counts, "%4d", ",", newline=";\r\n")
    return counts


def test_counts_become_units_and_the_folder_names_the_person(tmp_path):
    counts = write(tmp_path / "SA15/D17_SE15_R01.txt", 0)
    write(tmp_path / "SE15/D17_SE15_R01.txt", 1)
    write(tmp_path / "SE15/SA11/F15_SA11_R02.txt", 2)
    dataset = load_dataset("sisfall", tmp_path, ReadOptions(resample=200))
    assert [(r.subject, r.runs[0].label) for r in dataset.recordings] == [
        ("SA15", "D17 get into a car"),
        ("SE15", "D17 get into a car"),
        ("SA11", "F15 fall sideways from a seat"),
    ]
    stream = dataset.recordings[0].first
    counts_per_unit = np.repeat([256, 16.384, 1024], 3)
    np.testing.assert_allclose(stream.values, counts / counts_per_unit, rtol=1e-6)
    assert stream.units[::3] == ("g", "deg/s", "g")
    assert dataset.notes == ("partial copy: 3 of the release's 4,510 trials",)


def test_the_automatic_window_spans_a_trial_at_50_hz(tmp_path):
    for person in range(1, 5):
        write(tmp_path / f"D01_SA0{person}_R01.txt", person, rows=12_000)
        for trial in range(1, 4):
            write(tmp_path / f"F01_SA0{person}_R0{trial}.txt", 10 * person + trial, rows=3000)
    config = make_config({"data.window": "auto", "data.clips": "auto", "data.stride": "auto"})
    data = prepare_data(config, load_dataset("sisfall", tmp_path))
    assert (data.task.inputs["inertial"].length, data.task.inputs["inertial"].rate) == (600, 50)
    assert "it suits this data set" in data.auto_notes[0]
