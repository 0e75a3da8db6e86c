"""A model on each stream, and their probabilities fused. The paper's streams are pose and RGB."""

from dataclasses import dataclass, replace

from jaxhar.core.errors import UserError, listing
from jaxhar.data.options import items
from jaxhar.features.pose import find_body
from jaxhar.models.fusion import RULES, branch, fusion
from jaxhar.models.pose_stream import PoseSettings, pose_recipe
from jaxhar.models.stages import Gradient, Recipe, Training
from jaxhar.models.task import Task
from jaxhar.models.video_stream import VideoResNet

_POSE, _VIDEO, _SIGNAL = "pose_lstm", "video_resnet", "esn"
_ABLATIONS: dict[str, dict] = {
    "_unselected": {"select": False},
    "_plain": {"smoothing": 0.0, "subtract_mean": False},
}


@dataclass(frozen=True)
class Settings(PoseSettings):
    filters: tuple[int, ...] = (16, 32, 64, 128)
    subtract_background: bool = True
    fusion: str = "weighted"
    branches: str = ""  # A model for each of data.streams; by default what suits each.
    ablations: bool = False  # Also trains and scores the pose stream in its other forms.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fusion not in RULES:
            raise UserError(f"model.fusion is {self.fusion!r}. Choose from {listing(RULES)}.")


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    models = _models(task, settings)
    poses = [stream for stream, model in models.items() if model == _POSE]
    forms: dict[str, dict] = {"": {}} | (_ABLATIONS if settings.ablations and poses else {})
    stages: list = []
    for stream, model in models.items():
        alone = replace(task, inputs={stream: task.inputs[stream]})
        for form in forms if stream in poses else [""]:
            own = _stream_recipe(model, alone, replace(settings, **forms[form]), training)
            stages += branch(own, stream + form)
    sets = {form: tuple(name + form * (name in poses) for name in models) for form in forms}
    return (*stages, fusion(sets, settings.fusion))


def _models(task: Task, settings: Settings) -> dict[str, str]:
    from jaxhar.models.registry import MODELS  # Which lists this model too.

    signals = [_SIGNAL, *(name for name in MODELS if name not in (_SIGNAL, "two_stream"))]
    suitable = {
        stream: [_VIDEO] if spec.frame_size else [_POSE] * bool(find_body(spec.channels)) + signals
        for stream, spec in task.inputs.items()
    }
    names = items(settings.branches) or [own[0] for own in suitable.values()]
    if len(names) != len(suitable):
        raise UserError(
            f"model.branches is {settings.branches!r}. Name one model for each stream, in the "
            f"order {listing(suitable)}."
        )
    for name, (stream, own) in zip(names, suitable.items(), strict=True):
        if name not in own:
            raise UserError(
                f"model.branches: the stream {stream} cannot go to {name!r}. Choose from "
                f"{listing(own, 30)}."
            )
    return dict(zip(suitable, names, strict=True))


def _stream_recipe(model: str, task: Task, settings: Settings, training: Training) -> Recipe:
    from jaxhar.models.registry import build_recipe

    ((stream, spec),), classes = task.inputs.items(), len(task.classes)
    if model == _VIDEO:
        shape = spec.frame_size, settings.filters, settings.subtract_background
        return (Gradient("network", VideoResNet(stream, classes, *shape), training),)
    if model == _POSE and (body := find_body(spec.channels)):
        return pose_recipe(stream, body, classes, settings, training)
    return build_recipe({"name": model}, task, training)
