"""`jaxhar.load(run)`: a trained model for use from Python."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxhar.core.errors import UserError, suggestion
from jaxhar.core.files import user_path
from jaxhar.data.adapting import units_of
from jaxhar.data.recording import Dataset
from jaxhar.data.windows import Windows
from jaxhar.engine.prediction import ModelOnDevices
from jaxhar.inference import arrays
from jaxhar.inference.deciding import Choices, check_stride
from jaxhar.inference.examples import example_blocks
from jaxhar.inference.model import Model, load_model, model_folder, served_member
from jaxhar.inference.reading import Settings, read_for_model
from jaxhar.inference.scale import probe_rows, scale_problem
from jaxhar.inference.stream import WindowStream
from jaxhar.inference.timeline import Segment, Timeline, unknown_label
from jaxhar.inference.timelines import make_timelines
from jaxhar.inference.usage import Usage, load_usage
from jaxhar.models.stages import LOGITS

_DESCRIBING = ("channels", "units", "rate")
_FEW = 8  # So many windows go through one by one, which costs less than a padded block.

Restore = Callable[[Windows], Windows]


def load(run: str | os.PathLike[str], member: int | None = None) -> "Predictor":
    """The model in a run folder, or in its `model/`: by default the deployed or first member."""
    folder = model_folder(user_path(run))
    model, served = load_model(folder, member), served_member(folder, member)
    return Predictor(model, load_usage(folder, served, model.task), served)


class Predictor:
    """Takes raw samples. `channels`, `units` and `rate` are of its first stream, `inputs` of all.

    Every method takes `channels`, `units` and `rate` for arrays that differ in those.
    """

    def __init__(self, model: Model, usage: Usage, member: int | str) -> None:
        self.model, self.usage, self.member = model, usage, member
        self.classes, self.inputs = model.task.classes, model.task.inputs
        lead = next(iter(self.inputs.values()))
        self.channels, self.units, self.rate = lead.channels, units_of(lead), lead.rate
        self.window, self.stride = usage.pace.window, usage.pace.stride  # In samples.
        self.whole_clips = bool(usage.pace.longest_clip)
        self.unknown = unknown_label(self.classes)  # What a timeline says where it has no answer.

    def __repr__(self) -> str:
        shown = "classes", "channels", "units", "rate", "window", "stride"
        return f"Predictor({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def predict(self, x: Any, **described: Any) -> np.ndarray:
        """The likeliest class of each row of `predict_proba`."""
        return np.array(self.classes)[self.predict_proba(x, **described).argmax(axis=1)]

    def predict_proba(
        self, x: Any, *, channels: Any = None, units: Any = None, rate: Any = None
    ) -> np.ndarray:
        """`[examples, classes]`, for `[windows, time, channels]`, a list of clips, the sliding
        windows of `[time, channels]`, or a dict of any of these by stream.
        """
        streams, intakes = self._described(x, channels, units, rate)
        restore = self._restoring(intakes)
        parts: list[np.ndarray] = []
        for windows in example_blocks(streams, self.inputs, intakes, self.usage.pace):
            if not parts:
                self._warn_of_scale(windows)
            resident = self._singly if len(windows) <= _FEW else self._by_blocks
            parts.append(resident.streams(restore(windows))[LOGITS])
        probabilities = np.concatenate([np.empty((0, len(self.classes)), np.float32), *parts])
        if not (finite := np.isfinite(probabilities).all(axis=1)).all():
            raise UserError(
                f"The model's output for example {finite.argmin()} is not finite. Look there for "
                "values far outside the training range."
            )
        return probabilities

    def timeline(self, source: Any, **settings: Any) -> list[Segment]:
        """The rows that `predict` writes, for a path or for one recording as an array.

        `settings` are the fields of `Choices` and, for a path, `labels` and the `data.` keys.
        """
        return [own for found in self.timelines(source, **settings) for own in found.segments]

    def timelines(self, source: Any, **settings: Any) -> list[Timeline]:
        """The same by recording, with each one's own labels and what its picture shows."""
        names = [field.name for field in fields(Choices) if field.name in settings]
        choices = Choices(**{name: settings.pop(name) for name in names})
        if isinstance(source, str | os.PathLike):
            labels = user_path(own) if (own := settings.pop("labels", None)) else None
            return self.timelines_of(self.read(user_path(source), settings, labels), choices)
        self._refuse_video("timeline of an array")
        if others := set(settings) - set(_DESCRIBING):
            known = [*(field.name for field in fields(Choices)), *_DESCRIBING]
            raise UserError(f"An array takes no {min(others)}. {suggestion(min(others), known)}")
        recording = arrays.recording_of(*self._described(source, **settings))
        return self.timelines_of(Dataset("x", (recording,)), choices)

    def read(self, path: Path, settings: Settings, labels: Path | None = None) -> Dataset:
        return read_for_model(path, self.model.task, self.usage, settings, labels)

    def timelines_of(self, dataset: Dataset, choices: Choices) -> list[Timeline]:
        return make_timelines(dataset, self.model.task, self.usage, self._by_blocks, choices)

    def stream(
        self,
        *,
        channels: Any = None,
        units: Any = None,
        rate: Any = None,
        stride: int | None = None,
    ) -> WindowStream:
        """A stream whose `push(samples)` returns the windows that those samples complete."""
        self._refuse_video("stream")
        check_stride(stride)
        intakes = arrays.intakes(self.inputs, channels, units, rate)
        judge = partial(self._judge, self._restoring(intakes))
        judge(self.model.task.blank())
        return WindowStream(intakes, self.classes, judge, self.window, stride or self.stride)

    @cached_property
    def _by_blocks(self) -> ModelOnDevices:
        return ModelOnDevices(self.model.recipe, self.model.state)

    @cached_property
    def _singly(self) -> ModelOnDevices:
        return ModelOnDevices(self.model.recipe, self.model.state, singly=True)

    def _restoring(self, intakes: Mapping[str, arrays.Intake]) -> Restore:
        spectra = self.usage.profile.spectra
        shares = spectra.shares({name: own.recorded_rate for name, own in intakes.items()})
        return partial(spectra.restored, shares=shares)

    def _judge(self, restore: Restore, window: Windows) -> tuple[np.ndarray, bool]:
        """Its first call compiles."""
        window = restore(window)
        (probabilities,) = self._singly.streams(window)[LOGITS]
        return probabilities, bool(self.usage.profile.strangeness(window)[0] <= 1)

    def _described(
        self, x: Any, channels: Any = None, units: Any = None, rate: Any = None
    ) -> tuple[dict[str, Any], dict[str, arrays.Intake]]:
        channels = arrays.column_labels(x) if channels is None else channels
        return arrays.by_stream(x, self.inputs), arrays.intakes(self.inputs, channels, units, rate)

    def _warn_of_scale(self, windows: Windows) -> None:
        if problem := scale_problem(self.usage.profile, windows.take(probe_rows(len(windows)))):
            warnings.warn(f"x: {problem}", stacklevel=3)

    def _refuse_video(self, wish: str) -> None:
        if any(spec.frame_size for spec in self.inputs.values()):
            raise UserError(f"A model of video has no {wish}. Use timeline(path) on its files.")
