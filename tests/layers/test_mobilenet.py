"""MobileNetV2 and its weights. The expected features were computed with timm 1.0.32."""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.signal import correlate2d

from jaxhar.core.errors import UserError
from jaxhar.layers.mobilenet import (
    IMAGENET,
    IMAGENET_REVISION,
    LAYERS,
    MobileNetV2,
    depthwise,
    mobilenet_weights,
    weights_file,
)
from jaxhar.numerics import backend
from tests.layers.timm_layout import IMAGE, seeded, summary

# fmt: off
WITH_IMAGENET = [0.66687, 0.58943, 0.48965, 0.58627, 0.64542, 0.58005, 0.45887, 0.54519,
                 0.57373, 0.48634, 0.46234, 0.49704, 0.6609, 0.58308, 0.51844, 0.56762]
WITH_SEEDED = [0.70931, 0.60177, 0.66192, 0.64746, 0.65199, 0.59863, 0.6738, 0.55867,
               0.62938, 0.56763, 0.62852, 0.62836, 0.62037, 0.68625, 0.74589, 0.74565]
# fmt: on


@jax.jit
def features(constants):
    return MobileNetV2().apply({"constants": constants}, IMAGE)


def test_features_agree_with_timm_on_a_folder_of_seeded_weights(tmp_path):
    shapes = {f"{layer.name}.weight": np.take(layer.shape, [3, 2, 0, 1]) for layer in LAYERS}
    for part in ("weight", "bias", "running_mean", "running_var"):
        shapes |= {f"{layer.norm}.{part}": layer.shape[-1:] for layer in LAYERS}
    arrays = {name: seeded(name, tuple(shape)) for name, shape in shapes.items()}
    save_file(arrays, tmp_path / "model.safetensors")
    ours = features(mobilenet_weights(str(tmp_path)))
    np.testing.assert_allclose(summary(ours), WITH_SEEDED, atol=1e-4)


def test_features_agree_with_timm_on_the_imagenet_weights():
    try:
        path = weights_file(IMAGENET)
    except UserError as error:
        pytest.skip(str(error))
    ours = features(mobilenet_weights(str(path)))
    np.testing.assert_allclose(summary(ours), WITH_IMAGENET, atol=1e-4)


@pytest.mark.parametrize("mapping", [backend.CPU, backend.ACCELERATOR], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_matches_scipy_and_its_gradient_matches_xla(stride, mapping):
    rng = np.random.default_rng(stride)
    x, taps = rng.standard_normal((2, 5, 6, 3), "f"), rng.standard_normal((9, 3), "f")

    def xla(x, taps, stride):
        layout, kernel = ("NHWC", "HWIO", "NHWC"), taps.reshape(3, 3, 1, 3)
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), [(1, 1)] * 2, None, None, layout, 3
        )

    def with_gradients(function):
        y, back = jax.vjp(lambda *inputs: function(*inputs, stride), x, taps)
        return y, *back(y)

    with backend.use(mapping):
        ours, theirs = jax.jit(lambda: (with_gradients(depthwise), with_gradients(xla)))()
    expected = correlate2d(x[1, :, :, 2], taps[:, 2].reshape(3, 3), "same")[::stride, ::stride]
    np.testing.assert_allclose(ours[0][1, :, :, 2], expected, atol=1e-5)
    for found, reference in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, reference, atol=1e-4)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match=r"pip install '\.\[pretrained\]'"):
        mobilenet_weights(IMAGENET)


def test_a_failed_download_stops_with_one_line(monkeypatch):
    def refuse(name, file, revision):
        raise OSError("403 Forbidden.\nMore lines.")

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=refuse))
    with pytest.raises(
        UserError, match=rf"{IMAGENET} could not be downloaded .*\(403 Forbidden\.\)"
    ):
        mobilenet_weights(IMAGENET)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no file"),
        ("Random", "no file Random"),
        ("weights/absent.safetensors", "no file weights"),
        ("text", "text cannot be read as a safetensors"),
        ("other", r"other is not timm's .* conv_stem\.weight of shape \(32, 3, 3, 3\)"),
    ],
)
def test_bad_files_are_named_and_never_requested_from_the_hub(
    tmp_path, monkeypatch, source, message
):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("not weights")
    save_file({"conv_stem.weight": np.zeros((16, 3, 3, 3), "f")}, tmp_path / "other")
    with pytest.raises(UserError, match=message):
        mobilenet_weights(source)


def test_only_the_default_weights_are_pinned_to_a_revision(monkeypatch):
    hub = SimpleNamespace(hf_hub_download=lambda name, file, revision: f"{revision}/{file}")
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert weights_file(IMAGENET).parent.name == IMAGENET_REVISION
    assert weights_file("someone/else").parent.name == "None"


def test_in_bfloat16_the_parameters_stay_float32():
    network = MobileNetV2(fine_tune=True, dtype=jnp.bfloat16)
    output, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), IMAGE)
    assert (output.shape, output.dtype) == ((1, 2, 2, 1280), jnp.bfloat16)
    assert {leaf.dtype for leaf in jax.tree.leaves(variables)} == {np.dtype("float32")}
