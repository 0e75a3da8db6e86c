"""ST-GCN (Yan, Xiong and Lin, 2018): convolutions over a skeleton's bones and over time."""

from dataclasses import asdict, dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxhar.core.errors import UnsuitableModelError, listing
from jaxhar.data.channels import Columns, joint_columns
from jaxhar.features.preprocess import find_skeleton
from jaxhar.features.skeleton_graph import Bones, find_bones, spatial_partitions
from jaxhar.layers.dense import Layer, affine, make_param, ones, zeros
from jaxhar.layers.norm import BatchNorm, Dropout
from jaxhar.layers.time_major import (
    TimeMajorConv,
    batch_norm,
    fill_padding,
    mean_over_time,
    row_weights,
)
from jaxhar.models.adapter import BatchAdapter
from jaxhar.models.network import Mask, Network, check_dropout
from jaxhar.models.preprocessing import preprocessing
from jaxhar.models.stages import Gradient, Recipe, Training
from jaxhar.models.task import Task

_WIDTH = 9  # Of the convolutions over time.


@dataclass(frozen=True)
class Settings:
    """The model's config keys.

    Attributes:
        filters: The filters of each stage. Every stage after the first halves the frame rate.
        blocks: The residual blocks in each stage. One plain block comes before them all.
        dropout: The dropout rate in each residual block.
    """

    filters: tuple[int, ...] = (64, 128, 256)
    blocks: int = 3
    dropout: float = 0.5

    def __post_init__(self) -> None:
        check_dropout(self.dropout)


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    """Builds the model's stages, with the skeleton's graph taken from the channel names.

    Raises:
        UnsuitableModelError: If the stream holds no skeleton.
    """
    stream = task.only_stream()
    before, channels = preprocessing(task), task.inputs[stream].channels
    if not find_skeleton(channels):
        raise UnsuitableModelError(
            "The model stgcn does not fit this data, because it needs a skeleton: channels such as "
            "`left_elbow_x` that name the hips, the shoulders and eight limb joints. The stream "
            f"{stream!r} has {listing(channels, 6)}. Choose another model or set data.streams."
        )
    joints = joint_columns(channels)
    graph = tuple(joints.values()), find_bones(list(joints))
    network = StGcn(len(task.classes), *graph, **asdict(settings))
    return (*before, Gradient("network", BatchAdapter(network, stream), training))


class StGcn(Network):
    """ST-GCN with spatial partitions and learned edge weights. See `Network` for how to call it.

    Attributes:
      joints: The channels of each joint's coordinates. Other channels are not read.
      bones: Pairs of joint numbers, the outer joint first. See `Settings` for the other fields.
    """

    joints: tuple[Columns, ...]
    bones: Bones
    filters: tuple[int, ...] = Settings.filters
    blocks: int = Settings.blocks
    dropout: float = Settings.dropout

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        mask: Mask = None,
        example_weights: jax.Array | None = None,
    ) -> jax.Array:
        x = fill_padding(x[..., np.ravel(self.joints)].swapaxes(0, 1), mask)
        x = batch_norm(_norm(self, "input_norm"), x, train, row_weights(mask, example_weights))
        x = x.reshape(*x.shape[:2], len(self.joints), -1).swapaxes(1, 2)
        blocks = [(self.filters[0], 1)] + [
            (filters, 2 if stage and not block else 1)
            for stage, filters in enumerate(self.filters)
            for block in range(self.blocks)
        ]
        for depth, (filters, stride) in enumerate(blocks):
            settings = self.bones, filters, stride, depth > 0, self.dropout
            block = _Block(*settings, name=f"block_{depth}", **self.layer_options)
            x, mask = block(x, train, mask, example_weights)
        return self.logits(mean_over_time(x, mask).mean(axis=0))


class _Block(Layer):
    """A graph convolution and then one over time, on `[time, joints, batch, channels]`."""

    bones: Bones
    filters: int
    stride: int
    residual: bool
    dropout: float

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool, mask: Mask, example_weights: jax.Array | None
    ) -> tuple[jax.Array, Mask]:
        def normalised(x: jax.Array, mask: Mask, name: str) -> jax.Array:
            return batch_norm(_norm(self, name), x, train, row_weights(mask, example_weights))

        options, padding = self.layer_options, (_WIDTH // 2,) * 2
        y = fill_padding(nn.relu(normalised(self._graph_conv(x), mask, "graph_norm")), mask)
        y = TimeMajorConv(self.filters, _WIDTH, padding, self.stride, name="time", **options)(y)
        mask = None if mask is None else mask[:, :: self.stride]
        y = normalised(y, mask, "time_norm")
        if not self.residual:
            return nn.relu(y), mask
        if x.shape != y.shape or self.stride > 1:
            x = TimeMajorConv(self.filters, 1, stride=self.stride, name="skip", **options)(x)
            x = normalised(x, mask, "skip_norm")
        return nn.relu(x + Dropout(self.dropout)(y.swapaxes(0, 2), train).swapaxes(0, 2)), mask

    @nn.nowrap
    def _graph_conv(self, x: jax.Array) -> jax.Array:
        """Sums, over the partitions, the neighbours' features through that partition's layer."""
        steps, joints, _, channels = x.shape
        graph = make_param(self, "edge_weights", ones, 3, joints, joints)
        graph *= jnp.asarray(spatial_partitions(self.bones, joints), graph.dtype)
        kernels = make_param(self, "kernel", self.kernel_init, 3, channels, self.filters)
        bias = graph.sum(axis=1).T @ make_param(self, "bias", zeros, 3, self.filters)
        graph, kernels, y = (array.astype(x.dtype) for array in (graph, kernels, bias[:, None]))
        y += affine(x * jnp.diagonal(graph[0])[:, None, None], kernels[0])
        for matrix, kernel in zip(graph[1:], kernels[1:], strict=True):
            mixed = jnp.broadcast_to(matrix.T, (steps, joints, joints)) @ x.reshape(
                steps, joints, -1
            )
            y += affine(mixed.reshape(x.shape), kernel)
        return y


def _norm(layer: Layer, name: str) -> BatchNorm:
    """Batch norm with PyTorch's constants, which the authors used."""
    return BatchNorm(0.9, 1e-5, dtype=layer.dtype, name=name)
