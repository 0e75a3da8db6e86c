"""Every config key, with its default."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import product
from operator import attrgetter
from typing import Any, TypeVar

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from jaxhar.core.errors import UserError, suggestion
from jaxhar.data.options import ReadOptions
from jaxhar.data.splits import SplitOptions
from jaxhar.data.video.kept import FrameOptions
from jaxhar.data.windows import Windowing
from jaxhar.engine.chunk import Execution
from jaxhar.experiments.config_values import AUTO, AUTOMATIC, checked
from jaxhar.experiments.searches.space import Search
from jaxhar.models.registry import default_settings
from jaxhar.models.stages import Training

HOLDOUT = "holdout"  # A protocol like `auto`, but always with a single test set.

T = TypeVar("T")


@dataclass(frozen=True)
class DataOptions(FrameOptions, ReadOptions):
    source: str = "table"
    path: str = ""
    stand_in: bool = False  # Whether an absent source may give way to its simulated stand-in.
    streams: str = ""  # Comma-separated; by default the source's first.
    window: int = 128  # 0 is the longest labelled stretch.
    stride: int = 0  # 0 is half a window.
    clips: bool = False
    class_windows: int = 0  # A class with fewer gets a finer stride, down to half a window.
    most_windows: int = 25_000  # What an automatic stride or training fraction keeps to.
    centre: bool = True


@dataclass(frozen=True)
class TrainOptions(Training, Execution):
    seeds: int = 1  # Members with the seeds `seed`, `seed + 1`, ...
    refit: str = "auto"
    deploy: bool = False  # Whether a last member trains on everyone, to serve predictions.


@dataclass(frozen=True)
class Config:
    seed: int = 0
    note: str = ""  # Shown beside every score.
    data: DataOptions = field(default_factory=DataOptions)
    split: SplitOptions = field(default_factory=SplitOptions)
    model: Mapping[str, Any] = field(default_factory=lambda: {"name": "parnet"})
    train: TrainOptions = field(default_factory=TrainOptions)

    def windowing(self, longest: int) -> Windowing:
        """`longest` is the length that a `data.window` of 0 stands for."""
        data, length = self.data, self.data.window or longest
        disjoint = self.split.random_windows and self.split.paper == "disjoint_windows"
        stride = data.stride or max(1, length // 2)
        if disjoint:
            return Windowing(length, max(stride, length), data.clips)
        return Windowing(length, stride, data.clips, data.class_windows)

    @property
    def open_keys(self) -> list[str]:
        """Those that are left to the data."""
        return [key for key in AUTOMATIC if attrgetter(key)(self) in (AUTO, HOLDOUT)]

    def settled(self, values: Mapping[str, Any]) -> "Config":
        """With these dotted values for the keys that are open. What is set stays."""
        own = {key: values[key] for key in self.open_keys if key in values}
        sections = unflatten_dict(own, sep=".").items()
        return replace(self, **{name: replace(getattr(self, name), **v) for name, v in sections})

    def flat(self) -> dict[str, Any]:
        """Values by dotted key."""
        return flatten_dict(asdict(self), sep=".")


def part(kind: type[T], options: Any) -> T:
    """The fields of `options` that its base class `kind` declares."""
    return kind(**{f.name: getattr(options, f.name) for f in fields(kind)})  # type: ignore[arg-type]


def base_config(variant: str = "", variants: tuple[str, ...] = ("quick",)) -> ConfigDict:
    """The defaults, for a config file to change. It checks `variant` against `variants`."""
    if variant and variant not in variants:
        raise UserError(f"This config has no variant {variant!r}. {suggestion(variant, variants)}")
    return ConfigDict(asdict(Config()) | {"search": asdict(Search())}, type_safe=False)


def grid(choices: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of the values of these dotted keys, for a config's `sweep`."""
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def make_config(values: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """Checks dotted `values` and `overrides`, which may be text as typed, and fills in the rest.

    An override of `model.name` sets aside the settings that `values` had for another model.
    """
    overrides, defaults = overrides or {}, Config().flat()
    first_choice = values.get("model.name", defaults["model.name"])
    name = str(overrides.get("model.name", first_choice))
    if name != first_choice:
        values = {key: value for key, value in values.items() if not key.startswith("model.")}
    defaults |= {f"model.{key}": value for key, value in default_settings(name).items()}
    defaults["model.name"] = name
    given = {key: checked(key, value, defaults) for key, value in {**values, **overrides}.items()}
    nested = unflatten_dict(defaults | given, sep=".")
    sections = {"data": DataOptions, "split": SplitOptions, "train": TrainOptions}
    return Config(**nested | {name: kind(**nested[name]) for name, kind in sections.items()})
