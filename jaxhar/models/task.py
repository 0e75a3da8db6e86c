"""The inputs and classes that a model is built for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxhar.core.errors import UnsuitableModelError, listing
from jaxhar.data.windows import InputSpec, Windows


@dataclass(frozen=True)
class Task:
    """What a model's `recipe` function knows about the data.

    Attributes:
        inputs: For each stream, by name: its `channels`, its `length` in time steps, and whether
            it is `padded`.
        classes: The class names, in the order of the model's outputs.
        centre: Whether skeletons are centred on the hips and scaled by the torso's length.
    """

    inputs: Mapping[str, InputSpec]
    classes: tuple[str, ...]
    centre: bool = True

    def only_stream(self) -> str:
        """Returns the name of the stream, for a model that takes only one.

        Raises:
            UnsuitableModelError: If the task has several streams.
        """
        if len(self.inputs) > 1:
            raise UnsuitableModelError(
                f"This model takes one stream, but data.streams names {listing(self.inputs)}. "
                "Set data.streams to one of them."
            )
        return next(iter(self.inputs))

    def blank(self) -> Windows:
        """Returns one example of zeros, with the shapes and types of the task's inputs."""
        streams = {}
        for name, spec in self.inputs.items():
            frame = (spec.frame_size,) * 2 if spec.frame_size else ()
            shape = 1, spec.length, *frame, len(spec.channels)
            streams[name] = np.zeros(shape, np.uint8 if frame else np.float32)
        padded = [name for name, spec in self.inputs.items() if spec.padded]
        return Windows(streams, {name: np.ones(1, np.int32) for name in padded})
