import csv
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from matplotlib.text import Text

from jaxhar.__main__ import dispatch
from jaxhar.core.cli import exit_status
from jaxhar.report import timeline_files
from jaxhar.report.timeline_figure import timeline_figure
from tests.inference.conftest import HEADER, MOVES, PLAN, RUN, record, write_columns

COMMAND = """
import sys
from jaxhar.predict import main
main(sys.argv[1:])
assert not {"orbax", "tensorflow_datasets", "ml_collections", "sklearn"} & {*sys.modules}
"""


@pytest.fixture
def predict(trained, monkeypatch, capsys):
    """Runs the command, drawing in this process, and returns its status and what it said."""
    monkeypatch.setattr(timeline_files, "start_painter", ThreadPoolExecutor)

    def run(source, output, *more):
        flags = ["predict", f"--workdir={trained}", f"--input={source}", f"--output={output}"]
        return exit_status(dispatch, [*flags, *more]), "".join(capsys.readouterr())

    return run


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_model_folder_alone_gives_a_timeline_a_picture_and_scores(trained, clean, tmp_path):
    shutil.copytree(trained / "model", tmp_path / "copy")
    truth = write_columns(tmp_path / "t.csv", ["start", "end", "label"], [10], [16], [RUN])
    flags = f"--workdir={tmp_path / 'copy'}", f"--input={clean}", f"--labels={truth}"
    words = [sys.executable, "-c", COMMAND, *flags, f"--output={tmp_path / 'out/line.csv'}"]
    said = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    header, *rows = rows_of(tmp_path / "out/line.csv")
    assert header == ["start", "end", "label", "confidence"]
    assert [row[2] for row in rows] == [label.replace("=", "'=") for label, _ in PLAN]
    assert (tmp_path / "out/line.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "out/line.scores.json").read_text())["samples"] == 150
    assert "per sample: accuracy 100.00%" in said
    assert "nothing shows that this data is new" in said


def test_a_folder_names_its_recordings_and_may_hold_the_output(predict, tmp_path):
    names = ["=1+1.csv", "$\\oops$.csv", "\x1b[31m.csv", "copy.csv"]
    for name in names:
        write_columns(tmp_path / name, HEADER, *record([(RUN, 4)])[1].T)
    (tmp_path / "line.scores.json").write_text("{}")
    for _ in range(2):
        status, said = predict(tmp_path, tmp_path / "line.csv")
        header, *rows = rows_of(tmp_path / "line.csv")
        assert (status, header[4:]) == (0, ["recording"])
        assert {row[4] for row in rows} == {"'=1+1.csv", *names[1:]}
    assert "\x1b" not in said
    assert not (tmp_path / "line.scores.json").exists()


def test_no_input_is_replaced(predict, clean):
    before = clean.read_bytes()
    for source in (clean, clean.parent):
        status, said = predict(source, clean)
        assert (status, "is an input" in said) == (2, True)
    assert predict(clean, clean.with_suffix(".png"))[0] == 2
    assert (
        "cannot set train.epochs"
        in predict(clean, clean.with_stem("b"), "--config.train.epochs=2")[1]
    )
    assert (list(clean.parent.iterdir()), clean.read_bytes()) == ([clean], before)


def test_the_picture_draws_labels_as_typed(model):
    figure = timeline_figure(model.timelines(record()[1]), model.classes, model.unknown)
    texts = [text for text in figure.findobj(Text) if text.get_text() in MOVES]
    assert {text.get_text() for text in texts} == set(MOVES)
    assert not any(text.get_parse_math() for text in texts)
