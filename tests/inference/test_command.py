import csv
import json
import shutil
import subprocess
import sys

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from jaxhar.__main__ import dispatch
from jaxhar.core.cli import exit_status
from jaxhar.report.timeline_figure import timeline_figure
from tests.inference.conftest import HEADER, MOVES, PLAN, RUN, record, write_columns

COMMAND = """
import sys
from jaxhar.predict import main
main(sys.argv[1:])
assert not {"orbax", "tensorflow_datasets", "ml_collections", "sklearn"} & {*sys.modules}
"""


@pytest.fixture
def predict(trained, capsys):
    """Runs the command, and returns its status and what it printed."""

    def run(source, output, *extra):
        flags = ["predict", f"--workdir={trained}", f"--input={source}", f"--output={output}"]
        return exit_status(dispatch, [*flags, *extra]), "".join(capsys.readouterr())

    return run


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_model_folder_alone_gives_a_timeline_a_picture_and_scores(trained, clean, tmp_path):
    shutil.copytree(trained / "model", tmp_path / "copy")
    truth = write_columns(tmp_path / "t.csv", ["start", "end", "label"], [10], [16], [RUN])
    flags = f"--workdir={tmp_path / 'copy'}", f"--input={clean}", f"--labels={truth}"
    words = [sys.executable, "-c", COMMAND, *flags, f"--output={tmp_path / 'out/line.csv'}"]
    printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    header, *rows = rows_of(tmp_path / "out/line.csv")
    assert header == ["start", "end", "label", "confidence"]
    assert [row[2] for row in rows] == [label.replace("=", "'=") for label, _ in PLAN]
    assert (tmp_path / "out/line.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "out/line.scores.json").read_text())["samples"] == 150
    assert "per sample: accuracy 100.00%" in printed
    assert "nothing shows that this data is new" in printed


def test_a_folder_names_its_recordings_and_may_hold_the_output(predict, tmp_path):
    names = ["=1+1.csv", "$\\oops$.csv", "\x1b[31m.csv", "copy.csv"]
    for name in names:
        write_columns(tmp_path / name, HEADER, *record([(RUN, 4)])[1].T)
    (tmp_path / "line.scores.json").write_text('{"recordings": [], "segment_f1": {}}')
    for _ in range(2):
        status, printed = predict(tmp_path, tmp_path / "line.csv")
        header, *rows = rows_of(tmp_path / "line.csv")
        assert (status, header[4:]) == (0, ["recording"])
        assert {row[4] for row in rows} == {"'=1+1.csv", *names[1:]}
    assert "\x1b" not in printed
    assert not (tmp_path / "line.scores.json").exists()


def test_no_input_is_replaced(predict, clean):
    before = clean.read_bytes()
    for source, reason in {clean: "is an input", clean.parent: "is not replaced"}.items():
        status, printed = predict(source, clean)
        assert (status, reason in printed) == (2, True)
    assert predict(clean, clean.with_suffix(".png"))[0] == 2
    assert (
        "cannot set train.epochs"
        in predict(clean, clean.with_stem("b"), "--config.train.epochs=2")[1]
    )
    assert (list(clean.parent.iterdir()), clean.read_bytes()) == ([clean], before)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tuesday.csv", "time,acc_x\n0,1\n"),
        ("tuesday.csv", "start,end,label\n0,5,walk\n"),
        ("tuesday.csv", "start,end,label,confidence,checked_by\n0,5,walk,1,me\n"),
        ("tuesday.scores.json", '{"accuracy": 0.9}'),
        ("tuesday.png", "a photograph"),
        ("tuesday.png", None),
    ],
)
def test_a_users_file_is_refused_before_any_work(predict, tmp_path, name, content):
    if content:
        (tmp_path / name).write_text(content)
    else:  # The user's plot looks like one of release 0.1, but has no timeline beside it.
        Figure((1, 1)).savefig(tmp_path / name, dpi=110)
    before = (tmp_path / name).read_bytes()
    status, printed = predict(tmp_path / "not even read.csv", tmp_path / "tuesday.csv")
    assert (status, f"{name} already exists" in printed) == (2, True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: before}


def test_the_outputs_of_release_0_1_are_replaced(predict, clean, tmp_path):
    (tmp_path / "old.csv").write_text("start,end,label,confidence\n0,5,walk,0.9\n")
    Figure((1, 1)).savefig(tmp_path / "old.png", dpi=110)
    picture = (tmp_path / "old.png").read_bytes()
    assert predict(clean, tmp_path / "old.csv")[0] == 0
    assert len(rows_of(tmp_path / "old.csv")) == 1 + len(PLAN)
    assert (tmp_path / "old.png").read_bytes() != picture


def test_the_picture_draws_labels_as_typed(model):
    figure = timeline_figure(model.timelines(record()[1]), model.classes, model.unknown)
    texts = [text for text in figure.findobj(Text) if text.get_text() in MOVES]
    assert {text.get_text() for text in texts} == set(MOVES)
    assert not any(text.get_parse_math() for text in texts)
