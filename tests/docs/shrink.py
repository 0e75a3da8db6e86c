"""Adds flags to a command from the manual, so that it trains a tiny model for one epoch."""

import importlib
from pathlib import Path

from jaxhar.core.cli import parse_with_overrides
from jaxhar.experiments.config_file import default_workdir, load_config

ONE_PASS = "train.epochs=1 train.refit=never train.validate=false"
TINY_SETTINGS = {
    "default": "model.units=8 model.kernels=8 data.stride=64",
    "esn": "model.units=16",
    "parnet": "data.stride=200",
    "cbam": "model.filters=4 model.units=4 split.train_fraction=1",
    "ahdan": "model.cnn_epochs=1 model.cnn_units=4 model.gru_units=4",
    "two_stream": "model.filters=4 model.units=4 data.frame_size=16 data.frames=2 data.window=20",
    "drtn": (
        "model.weights=random model.image_size=16 model.hop=16 model.width=8 model.heads=2 "
        "model.encoder_blocks=1 data.window=64 data.stride=300"
    ),
}
# Compiling takes most of a test's time. A model that another test already trains can be replaced
# by a small reservoir with these settings, which still checks the command's data and split.
SUBSTITUTE_SETTINGS = {
    "parnet": "data.stride=200",
    "ahdan": "",
    "two_stream": "data.streams=skeleton data.window=12",
    "drtn": "data.window=64 data.stride=300",
}


def shrink(words, substitute=False):
    """Returns a jaxhar command's words with overrides that make it quick.

    The command keeps the run folder that it would have had without the overrides. With
    `substitute`, a reservoir replaces the models in `SUBSTITUTE_SETTINGS`, as it always does in a
    search.
    """
    command, *arguments = words
    if command not in ("train", "sweep", "search", "reproduce") or "--dry-run" in words:
        return words
    if command == "reproduce":
        assert "cbam" in words, "Add this paper's cheapest table to tests/docs/shrink.py."
        return [*words, "--table=6", "--seeds=1", *_as_flags(TINY_SETTINGS["cbam"])]

    parser = importlib.import_module(f"jaxhar.{command}").parser()
    flags, overrides = parse_with_overrides(parser, arguments)
    model = overrides.get("model.name") or load_config(flags.config).model["name"]
    settings = "data.stride=200" if Path(model).suffix == ".py" else TINY_SETTINGS[model]
    if (substitute or command == "search") and model in SUBSTITUTE_SETTINGS:
        if command == "sweep":  # It may vary the model itself, so no other can be put in.
            return [*words, f"--config={flags.config}:quick", "--dry-run"]
        settings = f"model.name=esn {TINY_SETTINGS['esn']} {SUBSTITUTE_SETTINGS[model]}"
    added = [f"--workdir={flags.workdir or default_workdir(flags.config, overrides)}"]
    if command == "sweep":
        added.append(f"--config={flags.config.removesuffix(':quick')}:quick")
    if command == "search":
        settings += " search.population=2 search.iterations=1"
        added += [] if flags.gene else ["--gene=train.learning_rate=log:1e-3,1e-2"]
    return [*words, *added, *_as_flags(settings)]


def _as_flags(settings):
    return [f"--config.{setting}" for setting in f"{ONE_PASS} {settings}".split()]
