"""Cuts a command's work to a test's size.

Compiling takes most of the time, so a model gets one shape wherever it can, and the three that are
slowest to compile give way to small ones. `JAXHAR_TEST_ALL_MODELS=1` trains those too.
"""

import importlib
import os
from pathlib import Path

from jaxhar.core.cli import parse_with_overrides
from jaxhar.experiments.config_file import default_workdir, load_config

SMALL = {
    "default": "model.units=8 model.kernels=8 data.stride=64",
    "esn": "model.units=16",
    "parnet": "data.stride=200",
    "mine": "data.stride=200",
    "cbam": "model.filters=4 model.units=4 split.train_fraction=1",
    "ahdan": "model.cnn_epochs=1",
    "two_stream": "model.filters=4 data.frame_size=16 data.window=20",
    "drtn": "model.weights=random model.image_size=16 model.hop=16 data.window=64 data.stride=300",
}
STAND_INS = {
    "ahdan": "model.name=esn model.units=16",
    "two_stream": "model.name=esn model.units=16 data.streams=pose data.window=12",
    "drtn": "model.name=esn model.units=16 data.window=64 data.stride=300",
}
_OVERRIDES = SMALL | ({} if os.environ.get("JAXHAR_TEST_ALL_MODELS") else STAND_INS)


def shrunk(command, *words):
    """The command's words with overrides, and the folder that it would have had without them."""
    if command not in ("train", "sweep", "search", "reproduce") or "--dry-run" in words:
        return [command, *words]
    if command == "reproduce":
        assert "cbam" in words, "Say here which of this paper's tables is the cheapest."
        return [command, *words, "--table=6", "--seeds=1", *_flags(SMALL["cbam"])]
    parser = importlib.import_module(f"jaxhar.{command}").parser()
    flags, changes = parse_with_overrides(parser, words)
    model = changes.get("model.name") or load_config(flags.config).model["name"]
    small = _OVERRIDES[Path(model).stem]
    more = [f"--workdir={flags.workdir or default_workdir(flags.config, changes)}"]
    if command == "sweep":
        more.append(f"--config={flags.config.removesuffix(':quick')}:quick")
    if command == "search":
        small += " search.population=2 search.iterations=1"
        more += [] if flags.gene else ["--gene=train.learning_rate=log:1e-3,1e-2"]
    return [command, *words, *more, *_flags(small)]


def _flags(overrides):
    return [f"--config.{own}" for own in ("train.epochs=1", *overrides.split())]
