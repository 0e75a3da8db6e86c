import numpy as np

from jaxhar.data.recording import Dataset, Recording, Run, Stream
from jaxhar.report.examples import MAX_PANELS, examples_figure, save_examples


def recording(label, values, rate=10.0):
    stream = Stream(values, tuple(f"$c_{n}^$" for n in range(values.shape[1])), rate)
    return Recording(r"$\file$", {"inertial": stream}, (Run(0, len(values), label),))


def test_each_class_shows_its_run_of_median_length_at_a_common_scale():
    wave = np.sin(np.arange(50.0))[:, None]
    walks = [recording("walk", 4 * wave[:length]) for length in (50, 10, 30)]
    sit, walk = examples_figure(Dataset("set", (*walks, recording("sit", wave[:30])))).axes
    assert (sit.get_title(), walk.get_title()) == ("sit", "walk")
    np.testing.assert_allclose(walk.lines[0].get_xdata(), np.arange(30) / 10)
    assert np.corrcoef(walk.lines[0].get_ydata(), wave[:30, 0])[0, 1] > 0.999
    sit_range, walk_range = (np.ptp(axes.lines[0].get_ydata()) for axes in (sit, walk))
    np.testing.assert_allclose(walk_range, 4 * sit_range)


def test_the_channels_that_vary_most_are_shown():
    values = np.full((20, 30), 1000.0)
    values[:, 25] = np.arange(20)
    (axes,) = examples_figure(Dataset("set", (recording("a", values),))).axes
    assert len(axes.lines) == 9
    assert axes.get_yticklabels()[-1].get_text() == "$c_25^$"


def test_a_figure_of_too_many_classes_says_so():
    recordings = tuple(recording(str(n), np.full((1, 2), n), None) for n in range(50))
    figure = examples_figure(Dataset("set", recordings))
    assert len(figure.axes) == MAX_PANELS
    assert f"{MAX_PANELS} of 50 classes" in figure.get_suptitle()


def test_labels_are_not_parsed_as_mathematics(tmp_path):
    dataset = Dataset(r"$\set$", (recording(r"$\frac$ 走", np.ones((5, 2))),))
    save_examples(dataset, tmp_path / "examples.svg")
    assert r"$\frac$" in (tmp_path / "examples.svg").read_text(encoding="utf-8")
