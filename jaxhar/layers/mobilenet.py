"""MobileNetV2 without its classifier, and its pretrained weights.

Batch norm is folded into the convolutions when the weights are loaded. The 3 x 3 convolutions are
sums over shifted slices, because on a CPU XLA's grouped convolution is many times slower, and its
gradient more so.
"""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from safetensors import SafetensorError
from safetensors.numpy import load_file

from jaxhar.core.errors import UserError
from jaxhar.core.files import user_path
from jaxhar.layers.dense import affine
from jaxhar.numerics import backend

IMAGENET = "timm/mobilenetv2_100.ra_in1k"
# The commit on the Hugging Face Hub, so that a later upload there cannot change anyone's results.
IMAGENET_REVISION = "5afa12513b048c79b9147a5d210e9bdc50035481"
RANDOM = "random"

# For each stage: the number of filters, the number of blocks, and the first block's stride.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6

_WEIGHTS_FILE = "model.safetensors"
_NORM_ARRAYS = ("weight", "bias", "running_mean", "running_var")
_NORM_EPSILON = 1e-5
_ADVICE = f"set model.weights to a copy of {_WEIGHTS_FILE} from https://huggingface.co/{IMAGENET}."


class Layer(NamedTuple):
    """One convolution of the network."""

    name: str  # Its name in timm's weights file.
    norm: str  # The name there of the batch norm that follows it.
    shape: tuple[int, int, int, int]  # [height, width, inputs, filters]; one input if depthwise.
    stride: int = 1
    linear: bool = False  # True if no ReLU6 follows it.


def blocks() -> Iterator[list[Layer]]:
    """Yields the layers of each block: the stem, 17 inverted residual blocks, and the head."""
    yield [Layer("conv_stem", "bn1", (3, 3, 3, 32), 2)]
    inputs = 32
    for stage, (filters, count, stride) in enumerate(_STAGES):
        for number in range(count):
            yield _block(f"blocks.{stage}.{number}", inputs, filters, 1 if number else stride)
            inputs = filters
    yield [Layer("conv_head", "bn2", (1, 1, inputs, 1280))]


def _block(name: str, inputs: int, filters: int, stride: int) -> list[Layer]:
    if filters < inputs:  # Only the first block narrows, and it has no expansion layer.
        return [
            Layer(f"{name}.conv_dw", f"{name}.bn1", (3, 3, 1, inputs), stride),
            Layer(f"{name}.conv_pw", f"{name}.bn2", (1, 1, inputs, filters), linear=True),
        ]
    expanded = _EXPANSION * inputs
    return [
        Layer(f"{name}.conv_pw", f"{name}.bn1", (1, 1, inputs, expanded)),
        Layer(f"{name}.conv_dw", f"{name}.bn2", (3, 3, 1, expanded), stride),
        Layer(f"{name}.conv_pwl", f"{name}.bn3", (1, 1, expanded, filters), linear=True),
    ]


LAYERS = tuple(layer for block in blocks() for layer in block)


class MobileNetV2(nn.Module):
    """MobileNetV2 up to its last feature map. Its weights are the collection `constants`.

    Example:
        >>> features = MobileNetV2().apply({"constants": mobilenet_weights(IMAGENET)}, images)

    Attributes:
        fine_tune: Whether to add trainable parameters, which start at zero. They are changes to
            the weights in units of each filter's magnitude: folding batch norm in leaves filters
            of very different magnitudes, which no single learning rate would suit.
        dtype: The type of the computation. By default it follows the input and the weights.
    """

    fine_tune: bool = False
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Computes the feature map.

        Args:
            x: Standardised images `[batch, height, width, 3]`.

        Returns:
            Features `[batch, ceil(height / 32), ceil(width / 32), 1280]`, between 0 and 6.
        """
        for block in blocks():
            y = x
            for layer in block:
                y = _Convolution(layer, self.fine_tune, self.dtype, name=layer.name)(y)
            x = x + y if x.shape == y.shape else y
        return x


class _Convolution(nn.Module):
    layer: Layer
    fine_tune: bool
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self.layer.shape
        kernel = self.variable("constants", "kernel", jnp.zeros, shape).value
        bias = self.variable("constants", "bias", jnp.zeros, shape[-1:]).value
        if self.fine_tune:
            magnitude = jnp.sqrt(jnp.square(kernel).mean(axis=(0, 1, 2)))
            kernel = kernel + magnitude * self.param("kernel_change", nn.initializers.zeros, shape)
            bias = bias + self.param("bias_change", nn.initializers.zeros, shape[-1:])
        x, kernel, bias = promote_dtype(x, kernel, bias, dtype=self.dtype)
        y = _convolve(x, kernel, bias, self.layer.stride)
        return y if self.layer.linear else nn.relu6(y)


def _convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array, stride: int) -> jax.Array:
    height, _, inputs, filters = kernel.shape
    if height == 1:
        return affine(x, kernel[0, 0], bias)
    if inputs == 1:
        return depthwise(x, kernel.reshape(9, filters), stride) + bias
    patches = jnp.concatenate(_shifted_slices(x, stride), axis=-1)
    return affine(patches, kernel.reshape(-1, filters), bias)


def _shifted_slices(x: jax.Array, stride: int) -> list[jax.Array]:
    """The pixels of `x [batch, height, width, channels]` that each of the 3 x 3 taps reads."""
    padded, (examples, height, width, channels) = _pad_border(x), x.shape
    strides = 1, stride, stride, 1
    return [
        jax.lax.slice(padded, (0, i, j, 0), (examples, i + height, j + width, channels), strides)
        for i in range(3)
        for j in range(3)
    ]


def _pad_border(x: jax.Array) -> jax.Array:
    # The barrier makes XLA pad once. Without it, each tap would test for the border.
    return jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: jax.Array, taps: jax.Array, stride: int) -> jax.Array:
    """Convolves each channel with its own 3 x 3 kernel, after one pixel of zero padding.

    Args:
        x: Images `[batch, height, width, channels]`.
        taps: The kernels, row by row, `[9, channels]`.
        stride: The stride along both the height and the width.

    Returns:
        Images `[batch, ceil(height / stride), ceil(width / stride), channels]`.
    """
    products = (pixels * tap for pixels, tap in zip(_shifted_slices(x, stride), taps, strict=True))
    return functools.reduce(jnp.add, products)


def _depthwise_forward(x: jax.Array, taps: jax.Array, stride: int) -> tuple[jax.Array, tuple]:
    return depthwise(x, taps, stride), (x, taps)


def _depthwise_backward(stride: int, saved: tuple, gradient: jax.Array) -> tuple[jax.Array, ...]:
    """Written by hand, because differentiating the slices would pad and add nine whole arrays."""
    x, taps = saved
    padded = _pad_border(x)

    def tap_gradient(tap: jax.Array) -> jax.Array:
        shifted = jax.lax.dynamic_slice(padded, (0, tap // 3, tap % 3, 0), x.shape)
        pixels = jax.lax.slice(shifted, (0, 0, 0, 0), x.shape, (1, stride, stride, 1))
        return (pixels * gradient).reshape(-1, x.shape[-1]).sum(axis=0)

    dilated = _dilate(gradient, stride)[:, : x.shape[1], : x.shape[2]]
    return depthwise(dilated, taps[::-1], 1), backend.map_items(tap_gradient, jnp.arange(9))


def _dilate(x: jax.Array, stride: int) -> jax.Array:
    """Inserts `stride - 1` zeros after each row and each column."""
    examples, height, width, channels = x.shape
    first = jnp.arange(stride) == 0
    cells = jnp.where(first[:, None, None, None] & first[:, None], x[:, :, None, :, None], 0)
    return cells.reshape(examples, height * stride, width * stride, channels)


depthwise.defvjp(_depthwise_forward, _depthwise_backward)


def mobilenet_weights(source: str) -> dict[str, dict[str, np.ndarray]]:
    """Loads the `constants` of `MobileNetV2`.

    Args:
        source: A safetensors file in the layout of timm's `mobilenetv2_100`, a folder that holds it
            as `model.safetensors`, a name on the Hugging Face Hub, or `random` for untrained
            weights.

    Returns:
        A `kernel` and a `bias` under each layer's name.

    Raises:
        UserError: If the weights cannot be found or read, or belong to another network.
    """
    if source == RANDOM:
        rng = np.random.default_rng(0)
        return {layer.name: _random_layer(layer, rng) for layer in LAYERS}
    path = weights_file(source)
    try:
        arrays = load_file(path)
    except (SafetensorError, TypeError) as error:  # NumPy lacks some of the format's types.
        raise UserError(
            f"{path} cannot be read as a safetensors file ({error}). To fix this, {_ADVICE}"
        ) from error
    _check_layout(arrays, path)
    return {layer.name: _fold_batch_norm(layer, arrays) for layer in LAYERS}


def weights_file(source: str) -> Path:
    """Finds the weights on disk, or else downloads them if `source` has the form `owner/name`."""
    path = user_path(source)
    file = path / _WEIGHTS_FILE if path.is_dir() else path
    if file.is_file():
        return file
    is_path = path.is_dir() or path.suffix == ".safetensors" or source.startswith(("/", ".", "~"))
    if is_path or source.count("/") != 1:
        raise UserError(
            f"model.weights: there is no file {file}. Leave the key out to download the ImageNet "
            f"weights, or {_ADVICE}"
        )
    return _download(source)


def _download(name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise UserError(
            f"Downloading {name} needs the extra `pretrained`. Run pip install '.[pretrained]' "
            f"in jaxhar's folder, or {_ADVICE}"
        ) from None
    revision = IMAGENET_REVISION if name == IMAGENET else None
    try:
        return Path(hf_hub_download(name, _WEIGHTS_FILE, revision=revision))
    except Exception as error:  # The hub's client and its HTTP library raise many kinds of error.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"model.weights: {name} could not be downloaded from the Hugging Face Hub ({reason}). "
            f"Check the name and the connection, or {_ADVICE}"
        ) from error


def _check_layout(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    for layer in LAYERS:
        height, width, inputs, filters = layer.shape
        shapes: dict[str, tuple] = {f"{layer.name}.weight": (filters, inputs, height, width)}
        shapes |= {f"{layer.norm}.{name}": (filters,) for name in _NORM_ARRAYS}
        for name, shape in shapes.items():
            if name not in arrays or arrays[name].shape != shape:
                raise UserError(
                    f"{path} is not timm's mobilenetv2_100, since it has no {name} of shape "
                    f"{shape}. To fix this, {_ADVICE}"
                )


def _fold_batch_norm(layer: Layer, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The single convolution that equals timm's convolution followed by its batch norm."""
    scale, shift, mean, variance = (
        arrays[f"{layer.norm}.{name}"].astype(np.float32) for name in _NORM_ARRAYS
    )
    gain = scale / np.sqrt(variance + _NORM_EPSILON)
    kernel = arrays[f"{layer.name}.weight"].astype(np.float32).transpose(2, 3, 1, 0)
    return {"kernel": kernel * gain, "bias": shift - mean * gain}


def _random_layer(layer: Layer, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """He initialisation, which preserves the signal's magnitude without batch norm."""
    deviation = ((1 if layer.linear else 2) / np.prod(layer.shape[:-1])) ** 0.5
    kernel = rng.normal(0, deviation, layer.shape).astype(np.float32)
    return {"kernel": kernel, "bias": np.zeros(layer.shape[-1], np.float32)}
