"""The two-stream model: a model on each stream, with their probabilities fused.

The paper's streams are pose and RGB video. The pose stream is geometric features of a few frames,
forward selection and an LSTM. The RGB stream is a residual network of (2+1)D convolutions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.core.errors import UserError, listing
from jaxhar.data.options import items
from jaxhar.features.batch import Batch, Streams, time_mean, zero_padding
from jaxhar.features.pose import Body, find_body, pose_features
from jaxhar.features.selection import Ranking, assign_folds, forward_selection
from jaxhar.layers.norm import Dropout
from jaxhar.layers.recurrent import Recurrent
from jaxhar.layers.video import Conv2Plus1D, ResidualBlock, average_pool, fold_pixels
from jaxhar.models.adapter import BatchAdapter
from jaxhar.models.fusion import RULES, as_branch, fusion_stage
from jaxhar.models.network import Mask, Network, check_dropout
from jaxhar.models.preprocessing import scaling
from jaxhar.models.stages import Gradient, Map, Recipe, State, Training, Transform
from jaxhar.models.task import Task

RecipeBuilders = Mapping[str, Callable[[Task, Training], Recipe]]

_POSE_MODEL, _VIDEO_MODEL, _SIGNAL_MODEL = "pose_lstm", "video_resnet", "esn"
_POSE_FEATURES = "pose_features"
_SELECTION_PENALTY = 0.1  # The ridge penalty per example, on standardised features.
_MAX_POSE_FRAMES = 32  # Selection holds (frames x features)² values for each fold.
# Other variants of the pose stream, by the suffix of their names.
_ABLATIONS: dict[str, dict] = {
    "_unselected": {"select": False},
    "_plain": {"smoothing": 0.0, "subtract_mean": False},
}


@dataclass(frozen=True)
class Settings:
    """The config keys `model.<field>`.

    Attributes:
        pose_frames: The number of evenly spaced frames that the pose stream reads.
        smoothing: The width of the Gaussian that smooths poses over time, in spacings of those
            frames.
        subtract_mean: Whether to subtract each pose feature's mean over the clip.
        select: Whether to use forward selection on the pose features.
        units: The size of the pose stream's LSTM.
        dropout: The dropout rate before and after that LSTM.
        filters: The channels of each residual block of the video stream.
        subtract_background: Whether each pixel is replaced by its distance from its mean in the
            clip.
        fusion: The rule that gives the prediction: "weighted", "sum" or "product".
        branches: Comma-separated models, one for each stream. By default each gets what suits it.
        ablations: Whether to train and score the other variants of the pose stream too.
    """

    pose_frames: int = 10
    smoothing: float = 0.25
    subtract_mean: bool = True
    select: bool = True
    units: int = 128
    dropout: float = 0.3
    filters: tuple[int, ...] = (16, 32, 64, 128)
    subtract_background: bool = True
    fusion: str = "weighted"
    branches: str = ""
    ablations: bool = False

    def __post_init__(self) -> None:
        if not 2 <= self.pose_frames <= _MAX_POSE_FRAMES:
            raise UserError(
                f"model.pose_frames is {self.pose_frames}, but must be from 2 to "
                f"{_MAX_POSE_FRAMES}."
            )
        check_dropout(self.dropout)
        if self.fusion not in RULES:
            raise UserError(f"model.fusion is {self.fusion!r}. Choose from {listing(RULES)}.")


def recipe(task: Task, settings: Settings, training: Training, builders: RecipeBuilders) -> Recipe:
    """Builds a branch for each stream, and the stage that fuses them.

    Args:
        task: The input streams and the classes.
        settings: The config's `model` section.
        training: How all the networks train.
        builders: The other models that a stream may get, as `builder(task, training)` by name.
    """
    models = _choose_models(task, settings, builders)
    poses = [stream for stream, model in models.items() if model == _POSE_MODEL]
    variants: dict[str, dict] = {"": {}} | (_ABLATIONS if settings.ablations and poses else {})
    stages: list = []
    for stream, model in models.items():
        stream_task = replace(task, inputs={stream: task.inputs[stream]})
        for suffix in variants if stream in poses else [""]:
            if model == _POSE_MODEL:
                branch = _pose_recipe(stream_task, replace(settings, **variants[suffix]), training)
            elif model == _VIDEO_MODEL:
                branch = _video_recipe(stream_task, settings, training)
            else:
                branch = builders[model](stream_task, training)
            stages += as_branch(branch, stream + suffix)
    groups = {
        suffix: tuple(stream + suffix if stream in poses else stream for stream in models)
        for suffix in variants
    }
    return (*stages, fusion_stage(groups, settings.fusion))


def _choose_models(task: Task, settings: Settings, builders: RecipeBuilders) -> dict[str, str]:
    """Returns the name of each stream's model."""
    general = list(dict.fromkeys([_SIGNAL_MODEL, *builders]))
    allowed = {}  # The default comes first.
    for stream, spec in task.inputs.items():
        if spec.frame_size:
            allowed[stream] = [_VIDEO_MODEL]
        else:
            allowed[stream] = [_POSE_MODEL, *general] if find_body(spec.channels) else general
    names = items(settings.branches) or [choices[0] for choices in allowed.values()]
    if len(names) != len(allowed):
        raise UserError(
            f"model.branches is {settings.branches!r}. Name one model for each stream, in the "
            f"order {listing(allowed)}."
        )
    for name, (stream, choices) in zip(names, allowed.items(), strict=True):
        if name not in choices:
            raise UserError(
                f"model.branches: the stream {stream} cannot go to {name!r}. Choose from "
                f"{', '.join(choices)}."
            )
    return dict(zip(allowed, names, strict=True))


class PoseLstm(Network):
    """An LSTM whose mean output is classified. See `Network` for how to call it.

    Attributes:
        units: The size of the LSTM.
        dropout: The dropout rate before and after it.
    """

    units: int = Settings.units
    dropout: float = Settings.dropout

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, mask: Mask = None) -> jax.Array:
        x = Dropout(self.dropout)(zero_padding(x, mask), train)
        states = Recurrent("lstm", self.units, name="recurrent_0", **self.layer_options)(x, mask)
        return self.logits(Dropout(self.dropout)(time_mean(states, mask), train))


def _pose_recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    stream, classes = task.only_stream(), len(task.classes)
    body = find_body(task.inputs[stream].channels)
    assert body is not None  # Only a skeleton can get this model.
    features = _PoseFeatures(
        stream, body, settings.pose_frames, settings.smoothing, settings.subtract_mean
    )
    selection = Transform("selection", _FitSelection(body, classes), _keep_selected)
    network = PoseLstm(classes, settings.units, settings.dropout)
    return (
        Map("features", features),
        replace(scaling(_POSE_FEATURES), fit=_fit_pose_scaling),
        *([selection] if settings.select else []),
        Gradient("network", BatchAdapter(network, _POSE_FEATURES), training),
    )


@dataclass(frozen=True)
class _PoseFeatures:
    stream: str
    body: Body
    frames: int
    smoothing: float
    subtract_mean: bool

    def __call__(self, state: State, batch: Batch) -> Streams:
        x, mask = batch.streams[self.stream], batch.time_mask(self.stream)
        x = pose_features(x, mask, self.body, self.frames, self.smoothing)
        return {_POSE_FEATURES: x - x.mean(axis=1, keepdims=True) if self.subtract_mean else x}


def _fit_pose_scaling(batch: Batch) -> State:
    """Fits the usual standardisation, but no feature's scale is below that of all together.

    Otherwise the jitter of a joint that stays still would be magnified.
    """
    state, x = scaling(_POSE_FEATURES).fit(batch), batch.streams[_POSE_FEATURES]
    variances = jnp.square(x - state["mean"]).mean(axis=(1, 2))
    overall = jnp.sqrt(jnp.average(variances, weights=batch.weights))
    return {**state, "scale": jnp.maximum(state["scale"], overall)}


@dataclass(frozen=True)
class _FitSelection:
    body: Body
    classes: int

    def __call__(self, batch: Batch) -> State:
        folds = assign_folds(batch.ids if batch.groups is None else batch.groups, batch.weights)
        x, targets = batch.streams[_POSE_FEATURES], jax.nn.one_hot(batch.labels, self.classes)
        ranking = forward_selection(x, targets, batch.weights, folds, _SELECTION_PENALTY)
        return {**ranking._asdict(), "mask": ranking.mask}

    def describe(self, state: State) -> dict[str, Any]:
        """The selected features and the accuracy after each addition, for the run's metrics."""
        ranking, names = Ranking(state["order"], state["accuracies"]), self.body.feature_names
        return {
            "selected": [names[feature] for feature in ranking.order[: state["mask"].sum()]],
            "accuracy_by_count": [round(float(accuracy), 4) for accuracy in ranking.accuracies],
        }


def _keep_selected(state: State, batch: Batch) -> Streams:
    return {_POSE_FEATURES: jnp.where(state["mask"], batch.streams[_POSE_FEATURES], 0)}


class VideoResNet(Network):
    """A residual network of (2+1)D convolutions.

    The stem folds 2 x 2 pixels into channels, and each block after the first halves the picture
    again. The maximum over space, averaged over time, is classified.

    Attributes:
        filters: The channels of each block. Frames need `2 ** len(filters)` pixels a side or more.
        subtract_background: Whether each pixel is replaced by its distance from its mean in the
            clip.
    """

    filters: tuple[int, ...] = Settings.filters
    subtract_background: bool = True

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool = False, *, example_ids: jax.Array | None = None
    ) -> jax.Array:
        """Classifies clips.

        Args:
            x: `[batch, time, height, width, 3]`, from 0 to 255.
            train: Whether to shift the clips at random, which needs the random key `dropout`.
            example_ids: `[batch]`, which the shifts depend on. By default the clips' positions.

        Returns:
            Logits `[batch, classes]`.
        """
        if train:
            ids = jnp.arange(len(x)) if example_ids is None else example_ids
            x = _random_shift(x, ids, self.make_rng("dropout"))
        x = fold_pixels(x).astype(jnp.float32) / 255
        x = _motion(x) if self.subtract_background else 2 * x - 1
        x = nn.relu(Conv2Plus1D(self.filters[0], name="stem", **self.layer_options)(x))
        for depth, filters in enumerate(self.filters):
            block = ResidualBlock(filters, name=f"block_{depth}", **self.layer_options)
            x = block(average_pool(x) if depth else x)
        return self.logits(x.max(axis=(2, 3)).mean(axis=1))


def _video_recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    stream, blocks = task.only_stream(), len(settings.filters)
    if (size := task.inputs[stream].frame_size) < 2**blocks:
        raise UserError(
            f"data.frame_size is {size}, but {blocks} blocks of model.filters need {2**blocks} or "
            "more. Use larger frames or fewer blocks."
        )
    network = VideoResNet(len(task.classes), settings.filters, settings.subtract_background)
    return (Gradient("network", BatchAdapter(network, stream), training),)


def _random_shift(clips: jax.Array, ids: jax.Array, key: jax.Array) -> jax.Array:
    """Rolls each clip by up to an eighth of its size, so that the network cannot use position."""
    limit = clips.shape[2] // 8

    def roll(clip: jax.Array, clip_id: jax.Array) -> jax.Array:
        shift = jax.random.randint(jax.random.fold_in(key, clip_id), (2,), -limit, limit + 1)
        return jnp.roll(clip, shift, axis=(1, 2))

    return jax.vmap(roll)(clips, ids)


def _motion(x: jax.Array) -> jax.Array:
    """Each pixel's distance from its mean in the clip, scaled so that contrast does not matter."""
    distance = jnp.abs(x - x.mean(axis=1, keepdims=True))
    power = jnp.square(distance).mean(axis=(1, 2, 3, 4), keepdims=True)
    return distance * jax.lax.rsqrt(power + 1e-6)
