import logging

from jaxhar.core.errors import say, shortened
from jaxhar.data.faults import capture_warnings
from jaxhar.data.summary import summarise
from jaxhar.report.tables import Table, plain_text
from jaxhar.report.terminal import dataset_summary, evaluation_summary
from tests.support import dataset_of, recording

RED = "\x1b[31m"


def test_control_characters_are_spelled_out(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxhar"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("jaxhar"), "handlers", [])
    with capture_warnings():
        logging.getLogger("jaxhar.data").warning("%s", RED)
    say(RED)
    result = {"model": "m", "dataset": "d", "members": [0], "subjects": [RED], "windows": 1}
    for shown in (
        capsys.readouterr().err,
        dataset_summary(summarise(dataset_of(recording("a", [(RED, 5)], RED)))),
        evaluation_summary(result | {"steps": {}, "notes": [RED]}),
        plain_text(Table(RED, ["name"], [[RED]])),
    ):
        assert ("\x1b" in shown, shown.count(r"\x1b[31m")) == (False, 2)


def test_long_text_keeps_its_start_or_its_end():
    assert [shortened("abcde", 4), shortened("abcde", 4, keep_end=True)] == ["abc…", "…cde"]
    assert shortened("abcd", 4) == "abcd"


def test_custom_metrics_get_a_line_each():
    scores = {"accuracy": 0.5, "macro_f1": 0.4, "kappa": 0.25, "kappa_std": 0.01, "cost": 12}
    result = {"model": "m", "dataset": "d", "members": [0], "subjects": [], "windows": 1}
    result |= {"steps": {"best": {"test": scores}}, "notes": []}
    summary = evaluation_summary(result | {"custom_metrics": ["kappa", "cost"]})
    assert summary.splitlines()[-2:] == ["  kappa 0.2500 ± 0.0100", "  cost 12.0000"]
