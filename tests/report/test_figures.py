from xml.etree import ElementTree

import pytest

from jaxhar.report.figures import confusion_figure, fallback_fonts, save_figure, svg


def test_control_characters_and_markup_in_labels_leave_the_svg_well_formed():
    content = svg(confusion_figure([[1, 0], [0, 1]], ["\x1b[31m", "<b>&"]))
    assert {r"\x1b[31m", "<b>&"} <= set(ElementTree.fromstring(content).itertext())


@pytest.mark.skipif(not fallback_fonts(), reason="needs a font with Chinese characters")
def test_east_asian_labels_are_not_drawn_as_identical_boxes(tmp_path):
    def render(label):
        save_figure(confusion_figure([[1]], [label]), tmp_path / "figure.png")
        return (tmp_path / "figure.png").read_bytes()

    assert render("走") == render("走") != render("坐")
