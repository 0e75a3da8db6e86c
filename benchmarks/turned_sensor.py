"""Scores timelines of UCI-HAR's test people after turning their phone in software.

Each person's total acceleration and gyroscope are joined into one recording. The model trains on
the official training people, written as a user's CSV files.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import jaxhar
from jaxhar.core.cli import OVERRIDES_HELP, parse_with_overrides, run
from jaxhar.data.sources import load_dataset
from jaxhar.experiments.config_file import load_config
from jaxhar.experiments.training import train_and_evaluate
from jaxhar.inference.predictor import Predictor
from jaxhar.report.tables import csv_text

RATE, WINDOW = 50, 128
CHANNELS = [f"{sensor}_{axis}" for sensor in ("total_acc", "body_gyro") for axis in "xyz"]
CONDITIONS = {
    "upright": [np.eye(3)],
    **{
        f"turned by {degrees}°": Rotation.from_rotvec(np.radians(degrees) * np.eye(3)).as_matrix()
        for degrees in (45, 90, 180)
    },
    "opposite sign": [-np.eye(3)],
}

Person = tuple[np.ndarray, np.ndarray]  # Values [time, 6] and labels [time].


def read_people(path: str) -> tuple[dict[str, Person], list[str]]:
    """Returns everyone's recording, and who the test people are."""
    parts, test = defaultdict[str, list[Person]](list), set()
    for recording in load_dataset("uci_har", path).recordings:
        stream, person = recording.first, str(recording.subject)
        values = stream.values[:, [stream.channels.index(name) for name in CHANNELS]]
        earlier, half = parts[person], WINDOW // 2
        if earlier and np.allclose(earlier[-1][0][-half:], values[:half], atol=1e-4):
            values = values[half:]  # The published windows overlap by half.
        earlier.append((values, np.full(len(values), recording.runs[0].label)))
        if recording.part == "test":
            test.add(person)
    people = {
        person: (np.concatenate([x for x, _ in pieces]), np.concatenate([y for _, y in pieces]))
        for person, pieces in parts.items()
    }
    return people, sorted(test)


def score(model: Predictor, person: Person, matrix: np.ndarray) -> tuple[float, float]:
    """Returns the fractions of samples that get the right label, and a wrong one."""
    values, truth = person
    turned = np.c_[values[:, :3] @ matrix.T, np.linalg.det(matrix) * values[:, 3:] @ matrix.T]
    segments = model.timeline(turned)
    rows = np.searchsorted([segment.end for segment in segments], np.arange(len(truth)) / RATE)
    labels = np.array([segment.label for segment in segments])[rows]
    return np.mean(labels == truth), np.mean((labels != truth) & (labels != model.unknown))


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=OVERRIDES_HELP, allow_abbrev=False)
    parser.add_argument("--path", default="", help="UCI-HAR, if it is not in the usual places")
    flags, overrides = parse_with_overrides(parser, argv)
    people, test = read_people(flags.path)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "people")).mkdir()
        for person, (values, labels) in people.items():
            rows = ([person, n / RATE, *values[n], label] for n, label in enumerate(labels))
            header = ["subject", "time", *CHANNELS, "label"]
            (folder / f"{person}.csv").write_text(csv_text(header, rows))
        settings = {"data.path": str(folder), "data.window": WINDOW, "data.stride": WINDOW}
        settings |= {"split.test_subjects": ",".join(test), **overrides}
        train_and_evaluate(load_config("custom", settings), workdir := Path(scratch, "run"))
        model = jaxhar.load(workdir)
    print("| recording | right label | wrong label | worst recording, right |\n|---|---|---|---|")
    for name, matrices in CONDITIONS.items():
        right, wrong = np.transpose([score(model, people[p], m) for p in test for m in matrices])
        print(f"| {name} | {right.mean():.1%} | {wrong.mean():.1%} | {right.min():.1%} |")


if __name__ == "__main__":
    run(main)
