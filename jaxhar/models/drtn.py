"""DRTN: MobileNetV2 and a dense residual transformer read spectrograms, and attention fuses them.

MobileNetV2 sees all of a window's spectrograms tiled into one image. By default it is frozen, so
its features are computed once. The transformer reads the same spectrograms frame by frame.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxhar.core.errors import UserError, listing
from jaxhar.features.batch import Batch, Streams, zero_padding
from jaxhar.features.preprocess import channel_moments
from jaxhar.features.spectral import log_spectrogram, tiled_image, z_score
from jaxhar.layers.attention import AdaptiveFusion, Transformer
from jaxhar.layers.dense import Conv, Dense, make_param, zeros
from jaxhar.layers.mobilenet import IMAGENET, MobileNetV2, mobilenet_weights
from jaxhar.layers.norm import Dropout, layer_norm
from jaxhar.models.adapter import BatchAdapter
from jaxhar.models.network import Network, check_dropout, require_steps
from jaxhar.models.preprocessing import centring
from jaxhar.models.stages import (
    Gradient,
    Hyper,
    Map,
    Recipe,
    State,
    Training,
    Transform,
    apply_recipe,
)
from jaxhar.models.task import Task
from jaxhar.numerics import backend

# The streams that the stages add.
SPECTRA = "z_scored_spectra"  # [batch, frames, channels, bins]
FRAMES = "spectrogram_frames"  # [batch, frames, channels * bins]
IMAGE_TOKENS = "mobilenet_features"  # [batch, image rows, 1280]

_CONNECTIONS = ("dense", "residual", "integrated")
_MAX_IMAGE_SIZE = 512


@dataclass(frozen=True)
class Settings:
    """The model's config keys.

    Attributes:
        connections: How the transformer's blocks are linked. With `dense` each block reads all
            earlier outputs, with `residual` it has a skip connection, and `integrated` does both.
        fine_tune: Whether MobileNetV2 is trained too, as in the paper.
        weights: MobileNetV2's weights: a file, a folder, a name on the Hugging Face Hub, or
            `random`.
        image_size: The height and width in pixels of the image that MobileNetV2 sees.
        segment: The number of samples in a frame of the spectrogram.
        hop: The number of samples from the start of one frame to the next.
        width: The number of features in a token.
        heads: The number of attention heads.
        encoder_blocks: The number of blocks in the transformer's encoder.
        decoder_blocks: The number of blocks in its decoder.
        dropout: The dropout rate before the transformer and before the output layer.
    """

    connections: str = "integrated"
    fine_tune: bool = False
    weights: str = IMAGENET
    image_size: int = 224
    segment: int = 32
    hop: int = 16
    width: int = 64
    heads: int = 4
    encoder_blocks: int = 3
    decoder_blocks: int = 1
    dropout: float = 0.1

    def __post_init__(self) -> None:
        checks = {
            "connections": (self.connections in _CONNECTIONS, f"one of {listing(_CONNECTIONS)}"),
            "image_size": (self.image_size <= _MAX_IMAGE_SIZE, f"at most {_MAX_IMAGE_SIZE}"),
            "segment": (self.segment >= 2, "2 or more"),
            "hop": (self.hop <= self.segment, f"at most model.segment, {self.segment}"),
            "width": (self.width % self.heads == 0, f"a multiple of model.heads, {self.heads}"),
        }
        for key, (is_valid, expected) in checks.items():
            if not is_valid:
                raise UserError(f"model.{key} is {getattr(self, key)!r}, but must be {expected}.")
        check_dropout(self.dropout)


def recipe(task: Task, settings: Settings, training: Training) -> Recipe:
    """Builds the model's stages.

    No stage before MobileNetV2 is fitted to the data, so all seeds and folds share its features.

    Args:
        task: The input stream and the classes.
        settings: The values of the config's `model` section.
        training: The settings for gradient descent.

    Returns:
        The stages, in the order in which they are fitted and applied.
    """
    stream = task.only_stream()
    require_steps(task.inputs[stream].length, settings.segment)
    image = SPECTRA if settings.fine_tune else IMAGE_TOKENS
    network = BatchAdapter(Drtn(len(task.classes), settings), FRAMES, (("image", image),))
    # When fine-tuning, this stage only holds the weights from which the network starts.
    frozen_tokens = _no_streams if settings.fine_tune else _FrozenTokens(settings.image_size)
    return (
        *_spectrogram_stages(task, settings),
        Map("mobilenet", frozen_tokens, _LoadWeights(settings.weights)),
        Transform("scale_frames", _fit_frame_scaling, _scale_frames),
        Gradient("network", network, training, start_from="mobilenet"),
    )


def images(task: Task, settings: Settings, batch: Batch) -> jax.Array:
    """Computes the images that MobileNetV2 sees, for plotting.

    Args:
        task: The input stream and the classes.
        settings: The model's settings.
        batch: Raw windows.

    Returns:
        Grey images `[batch, image_size, image_size]`.
    """
    return _images(_spectrogram_stages(task, settings), settings.image_size, batch)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _images(stages: Recipe, size: int, batch: Batch) -> jax.Array:
    return tiled_image(apply_recipe(stages, {}, batch).streams[SPECTRA], size)


class Drtn(Network):
    """DRTN's trained part, an ordinary Flax module.

    Attributes:
        settings: The sizes and the kind of connections.
    """

    settings: Settings

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, *, image: jax.Array) -> jax.Array:
        """Classifies spectrograms.

        Args:
            x: The transformer's input, `[batch, frames, channels * bins]`.
            train: Whether to apply dropout.
            image: The frozen MobileNetV2's tokens `[batch, rows, 1280]`. When fine-tuning, the
                spectrograms `[batch, frames, channels, bins]` instead.

        Returns:
            Logits `[batch, classes]`.
        """
        settings, options = self.settings, self.layer_options
        dropout = Dropout(settings.dropout)
        spatial = Dense(settings.width, name="project", **options)(self._image_tokens(image, train))
        spatial = nn.relu(self._add_positions(spatial, "rows"))
        frames = nn.relu(Conv(settings.width, 3, "same", name="stem", **options)(x))
        temporal = Transformer(
            settings.encoder_blocks,
            settings.decoder_blocks,
            settings.heads,
            dense=settings.connections != "residual",
            residual=settings.connections != "dense",
            name="transformer",
            **options,
        )(dropout(self._add_positions(frames, "times"), train))
        fused = AdaptiveFusion(name="fusion", **options)(layer_norm(spatial), layer_norm(temporal))
        return self.logits(dropout(fused, train))

    @nn.nowrap
    def _image_tokens(self, image: jax.Array, train: bool) -> jax.Array:
        if not self.settings.fine_tune:
            return image
        cnn = MobileNetV2(fine_tune=True, dtype=self.dtype, name="mobilenet")
        if train or self.is_initializing():
            return _tokens(cnn, self.settings.image_size, image)
        return _tokens_in_blocks(*cnn.unbind(), self.settings.image_size, image)

    @nn.nowrap
    def _add_positions(self, tokens: jax.Array, name: str) -> jax.Array:
        """Adds a learned embedding of each token's position."""
        return tokens + make_param(self, name, zeros, *tokens.shape[1:])


def _spectrogram_stages(task: Task, settings: Settings) -> Recipe:
    """The stages that add `SPECTRA`. They have no state."""
    spectrogram = _Spectrogram(task.only_stream(), settings.segment, settings.hop)
    return (*centring(task), Map("spectrogram", spectrogram))


@dataclass(frozen=True)
class _Spectrogram:
    stream: str
    segment: int
    hop: int

    def __call__(self, state: State, batch: Batch) -> Streams:
        x, mask = batch.streams[self.stream], batch.time_mask(self.stream)
        spectra = log_spectrogram(zero_padding(x, mask), self.segment, self.hop)
        frame_mask = None if mask is None else mask[:, :: self.hop][:, : spectra.shape[1]]
        return {SPECTRA: z_score(spectra, frame_mask)}


def _frames(batch: Batch) -> jax.Array:
    spectra = batch.streams[SPECTRA]
    return spectra.reshape(*spectra.shape[:2], -1)


def _fit_frame_scaling(batch: Batch) -> State:
    frames = _frames(batch)
    frame_weights = jnp.broadcast_to(batch.weights[:, None], frames.shape[:2])
    mean, scale = channel_moments(frames, frame_weights)
    return {"mean": mean, "scale": scale}


def _scale_frames(state: State, batch: Batch) -> Streams:
    """Standardises each frequency bin of each channel. Only the transformer reads the result."""
    return {FRAMES: (_frames(batch) - state["mean"]) / state["scale"]}


@dataclass(frozen=True)
class _LoadWeights:
    """Runs only when training starts. A saved model holds the weights in its state."""

    source: str

    def __call__(self, key: jax.Array, batch: Batch, hyper: Hyper) -> State:
        return {"constants": {"mobilenet": mobilenet_weights(self.source)}}


def _no_streams(state: State, batch: Batch) -> Streams:
    return {}


@dataclass(frozen=True)
class _FrozenTokens:
    image_size: int

    def __call__(self, state: State, batch: Batch) -> Streams:
        variables = {"constants": state["constants"]["mobilenet"]}
        # In full float32, so that a saved model gets the same features on a GPU as on a CPU.
        with jax.default_matmul_precision("highest"):
            spectra = batch.streams[SPECTRA]
            tokens = _tokens_in_blocks(MobileNetV2(), variables, self.image_size, spectra)
        return {IMAGE_TOKENS: tokens.astype(jnp.float16)}  # Enough for values between 0 and 6.


def _tokens(cnn: Callable[[jax.Array], Any], size: int, spectra: jax.Array) -> jax.Array:
    """Averages each row of MobileNetV2's feature map into a token, `[batch, rows, 1280]`."""
    rgb = jnp.repeat(tiled_image(spectra, size)[..., None], 3, axis=-1)
    return cnn(rgb).mean(axis=2)


def _tokens_in_blocks(cnn: nn.Module, variables: Any, size: int, spectra: jax.Array) -> jax.Array:
    """Computes `_tokens` for a block of images at a time, which bounds the memory needed."""
    compute = functools.partial(_tokens, functools.partial(cnn.apply, variables), size)
    return backend.map_blocks(compute, spectra, max(1, backend.current().block_pixels // size**2))
