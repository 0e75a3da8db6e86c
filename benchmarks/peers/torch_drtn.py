"""DRTN in PyTorch, from raw windows. Like jaxhar, it computes frozen features once."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peers.job import Job

_STRIDED = ("conv_stem", *(f"blocks.{stage}.0.conv_dw" for stage in (1, 2, 3, 5)))
_BLOCKS_PER_STAGE = (1, 2, 3, 4, 3, 3, 1)
_IMAGE_BATCH_SIZE = 16


class Convolution(nn.Module):
    """A MobileNetV2 convolution with its batch norm folded in.

    Fine-tuning trains a change to each filter, in units of that filter's root mean square.
    """

    def __init__(self, job: Job, name: str, linear: bool = False) -> None:
        super().__init__()
        weights = job.weights(name)
        kernel = torch.tensor(weights["kernel"]).permute(3, 2, 0, 1)
        self.kernel = nn.Buffer(kernel.contiguous(memory_format=torch.channels_last))
        self.bias = nn.Buffer(torch.tensor(weights["bias"]))
        self.rms = nn.Buffer(kernel.square().mean((1, 2, 3), keepdim=True).sqrt())
        self.stride, self.linear = 2 if name in _STRIDED else 1, linear
        self.tuned = job.settings["model"]["fine_tune"]
        if self.tuned:
            self.kernel_change = nn.Parameter(torch.zeros_like(self.kernel))
            self.bias_change = nn.Parameter(torch.zeros_like(self.bias))

    def forward(self, x: Tensor) -> Tensor:
        kernel, bias = self.kernel, self.bias
        if self.tuned:
            kernel, bias = kernel + self.rms * self.kernel_change, bias + self.bias_change
        padding, groups = kernel.shape[-1] // 2, x.shape[1] // kernel.shape[1]
        x = functional.conv2d(x, kernel, bias, self.stride, padding, groups=groups)
        return x if self.linear else functional.relu6(x, inplace=True)


class InvertedResidual(nn.Sequential):
    def __init__(self, job: Job, name: str) -> None:
        parts = ("dw", "pw") if name == "blocks.0.0" else ("pw", "dw", "pwl")
        super().__init__(*(Convolution(job, f"{name}.conv_{p}", p == parts[-1]) for p in parts))

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return x + y if x.shape == y.shape else y


def mobilenet(job: Job) -> nn.Module:
    names = [
        f"blocks.{stage}.{n}" for stage, count in enumerate(_BLOCKS_PER_STAGE) for n in range(count)
    ]
    blocks = (InvertedResidual(job, name) for name in names)
    return nn.Sequential(Convolution(job, "conv_stem"), *blocks, Convolution(job, "conv_head"))


class Drtn(nn.Module):
    """DRTN, with jaxhar's parameters under their Flax paths. It takes the output of `encode`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.settings, self.mobilenet = job.settings["model"], mobilenet(job)
        self.weights = nn.ParameterDict(
            {
                path.removeprefix("params/"): torch.tensor(array)
                for path, array in job.arrays.items()
                if path.startswith("params/") and "/mobilenet/" not in path
            }
        )
        self.mean, self.scale = (nn.Buffer(torch.tensor(job.arrays[k])) for k in ("mean", "scale"))
        self.dropout = nn.Dropout(self.settings["dropout"])
        self.dense = self.settings["connections"] != "residual"
        self.residual = self.settings["connections"] != "dense"
        self.shape = self.spectra(torch.tensor(job.probe)).shape[1:]

    @torch.no_grad()
    def encode(self, x: Tensor) -> Tensor:
        """Returns one row per window: its spectra, then MobileNetV2's tokens if that is frozen."""
        if not len(x):  # No validation windows.
            return x
        spectra = self.spectra(x)
        if self.settings["fine_tune"]:
            return spectra.flatten(1)
        tokens = torch.cat([self.tokens(part) for part in spectra.split(_IMAGE_BATCH_SIZE)])
        return torch.cat([spectra.flatten(1), tokens.flatten(1)], 1)

    def spectra(self, x: Tensor) -> Tensor:
        """Returns the z-scored log power, `[batch, frames, channels, bins]`."""
        segment = self.settings["segment"]
        hann = torch.hann_window(segment, device=x.device)
        frames = x.unfold(1, segment, self.settings["hop"])
        power = torch.fft.rfft(frames * hann / hann.sum()).abs().square()
        power[..., 1 : (segment + 1) // 2] *= 2
        logs = (power + 1e-12 * power.amax((1, 2, 3), keepdim=True) + 1e-30).log()
        return functional.layer_norm(logs, logs.shape[1:], eps=1e-6)

    def tokens(self, spectra: Tensor) -> Tensor:
        (frames, channels, _), size = self.shape, self.settings["image_size"]
        columns = math.ceil(math.sqrt(channels))
        padded = functional.pad(spectra.flip(-1), (0, 0, 0, -channels % columns))
        tiles = padded.unflatten(2, (-1, columns))
        mosaic = tiles.permute(0, 2, 4, 3, 1).reshape(len(spectra), 1, -1, columns * frames)
        image = functional.interpolate(mosaic, size, mode="bilinear", antialias=True)
        coloured = image.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        return self.mobilenet(coloured).mean(3).mT

    def forward(self, rows: Tensor) -> Tensor:
        spectra, cached = rows[:, : self.shape.numel()], rows[:, self.shape.numel() :]
        spectra = spectra.unflatten(1, self.shape)
        tuned = self.settings["fine_tune"]
        tokens = self.tokens(spectra) if tuned else cached.unflatten(1, (-1, 1280))
        spatial = norm((self.linear("project", tokens) + self.weights["rows"]).relu())
        frames = ((spectra.flatten(2) - self.mean) / self.scale).mT
        kernel = self.weights["stem/kernel"].permute(2, 1, 0)
        stem = functional.conv1d(frames, kernel, self.weights["stem/bias"], padding=1).mT.relu()
        temporal = norm(self.transformer(self.dropout(stem + self.weights["times"])))
        fused = self.pooled("first", spatial, temporal) + self.pooled("second", temporal, spatial)
        return self.linear("output", self.dropout(fused))

    def transformer(self, x: Tensor) -> Tensor:
        outputs = [x]
        for block in (f"encoder_{n}" for n in range(self.settings["encoder_blocks"])):
            outputs.append(self.feed_forward(block, self.attention(block, self.joined(outputs))))
        levels = norm(torch.cat(outputs[1:], 1))
        for block in (f"decoder_{n}" for n in range(self.settings["decoder_blocks"])):
            x = self.attention(block, self.joined(outputs))
            query = self.product(f"{block}_level_query", norm(x))
            pairs = self.product(f"{block}_level_key_value", levels).chunk(2, -1)
            x = self.output_projection(f"{block}_level_attended", x, self.attend(query, *pairs))
            outputs.append(self.feed_forward(block, x))
        return self.feed_forward("last", self.joined(outputs))

    def joined(self, outputs: list[Tensor]) -> Tensor:
        if not self.dense or len(outputs) == 1:
            return outputs[-1]
        return self.product(f"join_{len(outputs) - 1}", torch.cat(outputs, -1))

    def attention(self, block: str, x: Tensor) -> Tensor:
        parts = self.product(f"{block}_query_key_value", norm(x)).chunk(3, -1)
        return self.output_projection(f"{block}_attended", x, self.attend(*parts))

    def attend(self, *parts: Tensor) -> Tensor:
        heads = (p.unflatten(-1, (self.settings["heads"], -1)).transpose(1, 2) for p in parts)
        return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)

    def feed_forward(self, block: str, x: Tensor) -> Tensor:
        return self.output_projection(
            f"{block}_project", x, self.product(f"{block}_expand", norm(x)).relu()
        )

    def output_projection(self, name: str, x: Tensor, inner: Tensor) -> Tensor:
        change = self.product(name, inner)
        return x + change if self.residual else change

    def pooled(self, name: str, tokens: Tensor, other: Tensor) -> Tensor:
        query = self.linear(f"fusion/{name}_query", other.mean(1, keepdim=True))
        return functional.scaled_dot_product_attention(query, tokens, tokens)[:, 0]

    def product(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"transformer/{name}"]

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}/kernel"].T, self.weights[f"{name}/bias"])


def norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=1e-3)
