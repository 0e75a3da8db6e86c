"""Control characters in users' text reach no terminal, and break no figure."""

import logging
from xml.etree import ElementTree

import pytest

from jaxhar.core.errors import say, shortened
from jaxhar.data.remarks import noting_warnings
from jaxhar.data.summary import summarise
from jaxhar.report import figures, saving
from jaxhar.report.inventory import inventory
from jaxhar.report.tables import Table, plain_text
from jaxhar.report.terminal import evaluation_summary
from tests.support import dataset_of, recording

RED = "\x1b[31m"


def test_the_confusion_matrix_stays_well_formed():
    drawn = saving.svg(figures.confusion_figure([[1, 0], [0, 1]], [RED, "<b>&"]))
    assert {r"\x1b[31m", "<b>&"} <= set(ElementTree.fromstring(drawn).itertext())


@pytest.mark.skipif(not saving.spare_fonts(), reason="needs a font with Chinese characters")
def test_east_asian_labels_are_no_boxes(tmp_path):
    def drawn(label):
        saving.save_figure(figures.confusion_figure([[1]], [label]), tmp_path / "figure.png")
        return (tmp_path / "figure.png").read_bytes()

    assert drawn("走") == drawn("走") != drawn("坐")


def test_the_terminal_gets_them_spelled_out(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxhar"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("jaxhar"), "handlers", [])
    with noting_warnings():
        logging.getLogger("jaxhar.data").warning("%s", RED)
    say(RED)
    result = {"model": "m", "dataset": "d", "members": [0], "subjects": [RED], "windows": 1}
    for shown in (
        capsys.readouterr().err,
        inventory(summarise(dataset_of(recording("a", [(RED, 5)], RED)))),
        evaluation_summary(result | {"steps": {}, "notes": [RED]}),
        plain_text(Table(RED, ["name"], [[RED]])),
    ):
        assert ("\x1b" in shown, shown.count(r"\x1b[31m")) == (False, 2)


def test_long_text_keeps_its_start_or_its_end():
    assert [shortened("abcde", 4), shortened("abcde", 4, keep_end=True)] == ["abc…", "…cde"]
    assert shortened("abcd", 4) == "abcd"
