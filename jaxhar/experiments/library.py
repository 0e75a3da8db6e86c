"""Reads each data set once, and places each set of windows and splits once, for many cells."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from jaxhar.core.errors import UserError
from jaxhar.data.recording import Dataset
from jaxhar.data.video.cache import FrameOptions
from jaxhar.experiments.config import Config, DataOptions
from jaxhar.experiments.material import Material, make_material, read_dataset


@dataclass
class Library:
    datasets: dict[DataOptions, Dataset | UserError] = field(default_factory=dict)
    materials: dict[Hashable, Material] = field(default_factory=dict)

    def dataset(self, data: DataOptions) -> Dataset:
        reading = replace(data, streams="", window=1, stride=0, clips=False, centre=True)
        reading = replace(reading, class_windows=0, most_windows=1, **vars(FrameOptions()))
        if reading not in self.datasets:
            try:
                self.datasets[reading] = read_dataset(reading)
            except UserError as error:
                self.datasets[reading] = error
        if isinstance(found := self.datasets[reading], UserError):
            raise found
        return found

    def material(self, config: Config) -> Material:
        if (key := (config.data, config.split, config.train.deploy)) not in self.materials:
            self.materials[key] = make_material(config, self.dataset(config.data))
        return self.materials[key]
