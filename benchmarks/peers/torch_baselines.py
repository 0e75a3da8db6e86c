"""DeepConvLSTM, TinyHAR, InceptionTime, the Transformer and ST-GCN in PyTorch.

Layers start from jaxhar's weights, which they find by the names of jaxhar's layers.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peers.job import Job
from benchmarks.peers.torch_networks import dense, recurrent, with_weights


def time_conv(weights: dict[str, np.ndarray], stride: int = 1, padding: int = 0) -> nn.Module:
    """A convolution over the time of `[batch, filters, time, channels or joints]`."""
    width, inputs, filters = weights["kernel"].shape
    layer = nn.Conv2d(inputs, filters, (width, 1), (stride, 1), (padding, 0))
    return with_weights(layer, weight=weights["kernel"].T[..., None], bias=weights["bias"])


def plain_conv(kernel: np.ndarray) -> nn.Module:
    width, inputs, filters = kernel.shape
    layer = nn.Conv1d(inputs, filters, width, padding="same", bias=False)
    return with_weights(layer, weight=kernel.T)


def parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array))


class DeepConvLstm(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        settings = job.settings["model"]
        convs = (time_conv(job.weights(f"conv_{depth}")) for depth in range(4))
        self.convs = nn.Sequential(*(nn.Sequential(conv, nn.ReLU(inplace=True)) for conv in convs))
        self.lstm, self.output = recurrent(job, settings["layers"]), dense(job, "output")
        self.dropout, self.lstm.dropout = nn.Dropout(settings["dropout"]), settings["dropout"]

    def forward(self, x: Tensor) -> Tensor:
        x = self.convs(x[:, None]).permute(0, 2, 3, 1).flatten(2)
        return self.output(self.dropout(self.lstm(self.dropout(x))[0][:, -1]))


class TinyHar(nn.Module):
    """Unlike the authors' code, it attends at all time steps at once, which is faster."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        settings, weights, self.convs = job.settings["model"], job.weights(), nn.Sequential()
        for depth, stride in enumerate((1, 2, 1, 2)):
            conv = time_conv(job.weights(f"conv_{depth}"), stride)
            self.convs.extend([conv, nn.ReLU(inplace=True), nn.BatchNorm2d(settings["filters"])])
        self.attention, self.channel_gain, self.time_gain, self.query = (
            parameter(weights[name])
            for name in ("channel_attention", "channel_gain", "time_gain", "query")
        )
        self.dropout, self.lstm = nn.Dropout(settings["dropout"]), recurrent(job, 1)
        self.fusion, self.keys, self.output = (dense(job, n) for n in ("fusion", "keys", "output"))

    def forward(self, x: Tensor) -> Tensor:
        x = self.convs(x[:, None]).permute(0, 2, 3, 1).contiguous()
        query, key, value = (x @ kernel for kernel in self.attention)
        x = x + self.channel_gain * ((query @ key.mT).softmax(-1) @ value)
        x = self.lstm(self.fusion(self.dropout(x.flatten(2))).relu())[0]
        context = ((self.keys(x).tanh() @ self.query).softmax(1) * x).sum(1)
        return self.output(x[:, -1] + self.time_gain * context)


class Inception(nn.Module):
    def __init__(self, job: Job, name: str) -> None:
        super().__init__()
        bottleneck, kernels = job.weights(name, "bottleneck"), job.weights(name)
        self.bottleneck = plain_conv(bottleneck["kernel"]) if bottleneck else nn.Identity()
        self.convs = nn.ModuleList(plain_conv(kernels[f"kernel_{n}"]) for n in range(3))
        self.pool = nn.Sequential(
            nn.MaxPool1d(3, 1, 1), plain_conv(job.weights(name, "pool")["kernel"])
        )
        self.norm = nn.BatchNorm1d(4 * job.settings["model"]["filters"], eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bottleneck(x)
        branches = [*(conv(narrow) for conv in self.convs), self.pool(x)]
        return self.norm(torch.cat(branches, 1)).relu_()


class InceptionTime(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        depth, width = job.settings["model"]["depth"], 4 * job.settings["model"]["filters"]
        self.blocks = nn.ModuleList(Inception(job, f"module_{number}") for number in range(depth))
        self.shortcuts = nn.ModuleList(
            nn.Sequential(
                plain_conv(job.weights(f"shortcut_{number}")["kernel"]),
                nn.BatchNorm1d(width, eps=1e-3),
            )
            for number in range(2, depth, 3)
        )
        self.output = dense(job, "output")

    def forward(self, x: Tensor) -> Tensor:
        x = skipped = x.mT
        for number, block in enumerate(self.blocks):
            x = block(x)
            if number % 3 == 2:
                x = skipped = (x + self.shortcuts[number // 3](skipped)).relu_()
        return self.output(x.mean(-1))


class Transformer(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        settings = job.settings["model"]
        self.patch, width = settings["patch"], settings["width"]
        self.embedding, self.output = dense(job, "embedding"), dense(job, "output")
        self.dropout = nn.Dropout(settings["dropout"])
        tokens = torch.arange(job.probe.shape[1] // self.patch)[:, None]
        angles = tokens / 10_000 ** (torch.arange(0, width, 2) / width)
        self.positions = nn.Buffer(torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        blocks = (self._block(job, f"block_{depth}") for depth in range(settings["layers"]))
        self.encoder = nn.Sequential(*blocks, nn.LayerNorm(width, 1e-3))

    @staticmethod
    def _block(job: Job, name: str) -> nn.Module:
        sizes = (
            job.settings["model"][key] for key in ("width", "heads", "hidden_units", "dropout")
        )
        block = nn.TransformerEncoderLayer(
            *sizes, layer_norm_eps=1e-3, batch_first=True, norm_first=True
        )
        block.linear1, block.linear2, block.self_attn.out_proj, inputs = (
            dense(job, f"{name}_{layer}")
            for layer in ("hidden", "projection", "attended", "query_key_value")
        )
        block.self_attn.in_proj_weight, block.self_attn.in_proj_bias = inputs.weight, inputs.bias
        return block

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(x.unflatten(1, (-1, self.patch)).flatten(2)) + self.positions
        return self.output(self.encoder(self.dropout(x)).mean(1))


class GraphBlock(nn.Module):
    """An ST-GCN block on `[batch, filters, time, joints]`."""

    def __init__(self, job: Job, depth: int) -> None:
        super().__init__()
        name = f"block_{depth}"
        kernels, bias = (job.arrays[f"params/{name}/{key}"] for key in ("kernel", "bias"))
        filters, skip = kernels.shape[-1], job.weights(name, "skip")
        stride = 2 if skip else 1
        self.edge_weights = parameter(job.weights(name)["edge_weights"])
        self.graph_conv = time_conv({"kernel": np.hstack(kernels)[None], "bias": bias.ravel()})
        self.time = nn.Sequential(
            nn.BatchNorm2d(filters),
            nn.ReLU(inplace=True),
            time_conv(job.weights(name, "time"), stride, padding=4),
            nn.BatchNorm2d(filters),
            nn.Dropout(job.settings["model"]["dropout"] if depth else 0, inplace=True),
        )
        self.skip: nn.Module | None = nn.Identity() if depth else None
        if skip:
            self.skip = nn.Sequential(time_conv(skip, stride), nn.BatchNorm2d(filters))

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        parts = self.graph_conv(x).unflatten(1, (len(graph), -1))
        y = self.time(torch.einsum("bpftv,pvw->bftw", parts, graph * self.edge_weights))
        return (y if self.skip is None else y + self.skip(x)).relu_()


class StGcn(nn.Module):
    """The job supplies the graph, and the channels of each joint."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        settings = job.settings["model"]
        self.graph, self.joints = (
            nn.Buffer(torch.tensor(job.arrays[name])) for name in ("graph", "joints")
        )
        depth = 1 + len(settings["filters"]) * settings["blocks"]
        self.norm, self.output = nn.BatchNorm1d(self.joints.numel()), dense(job, "output")
        self.blocks = nn.ModuleList(GraphBlock(job, number) for number in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x[..., self.joints.ravel()].mT).unflatten(1, self.joints.shape)
        x = x.permute(0, 2, 3, 1).contiguous()
        for block in self.blocks:
            x = block(x, self.graph)
        return self.output(x.mean((2, 3)))


BASELINES: dict[str, Callable[[Job], nn.Module]] = {
    "deepconvlstm": DeepConvLstm,
    "tinyhar": TinyHar,
    "inceptiontime": InceptionTime,
    "transformer": Transformer,
    "stgcn": StGcn,
}
