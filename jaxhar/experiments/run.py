"""A config made ready to train: its data, its recipe and its folder."""

from collections.abc import Hashable
from dataclasses import dataclass

from jaxhar.engine.chunk import Execution
from jaxhar.experiments.config import Config, part
from jaxhar.experiments.folder import RunFolder
from jaxhar.experiments.material import Material
from jaxhar.models.registry import build_recipe, model_source
from jaxhar.models.stages import Hyper, Recipe, Training, separate


@dataclass(frozen=True, eq=False)
class Run:
    config: Config  # With no key left open.
    folder: RunFolder
    material: Material
    source: bytes  # A user's model file as it was when the recipe was built; else empty.
    recipe: Recipe  # Its shape; `hyper` has the rest.
    hyper: Hyper

    @property
    def shape(self) -> Hashable:
        """Runs that agree in this can train as one population."""
        inputs = self.material.task.inputs.items()
        sizes = tuple((name, spec.length, len(spec.channels), spec.padded) for name, spec in inputs)
        return self.recipe, sizes, part(Execution, self.config.train)

    @property
    def finished(self) -> bool:
        return self.folder.finished and self.folder.scored_seeds == self.config.train.seeds

    def check(self) -> None:
        self.folder.check(self.config, self.material, self.source)

    def begin(self) -> None:
        self.folder.begin(self.config, self.material, self.source)


def make_run(config: Config, folder: RunFolder, material: Material) -> Run:
    source = model_source(config.model["name"])
    recipe = build_recipe(config.model, material.task, part(Training, config.train))
    return Run(config.settled(material.chosen), folder, material, source, *separate(recipe))
