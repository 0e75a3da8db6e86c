"""jaxhar's networks in PyTorch, except DRTN and those in `torch_baselines`.

Layers start from jaxhar's weights, which they find by the names of jaxhar's layers.
"""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peers.job import Job


def dense(job: Job, name: str) -> nn.Module:
    weights = job.weights(name)
    kernel = weights["kernel"].reshape(-1, weights["kernel"].shape[-1])
    return with_weights(nn.Linear(*kernel.shape), weight=kernel.T, bias=weights["bias"])


def conv(job: Job, name: str, padding: str = "valid") -> nn.Module:
    weights = job.weights(name)
    width, inputs, filters = weights["kernel"].shape
    layer = nn.Conv1d(inputs, filters, width, padding=padding)
    return with_weights(layer, weight=weights["kernel"].T, bias=weights["bias"])


def with_weights(layer: nn.Module, **arrays: np.ndarray) -> nn.Module:
    layer.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return layer


class EchoCell(nn.Module):
    """PAR-Net's reservoir. Its gain stays at the initial value, whereas jaxhar updates it."""

    def __init__(self, job: Job, name: str) -> None:
        super().__init__()
        weights = {key: torch.tensor(value) for key, value in job.weights(name).items()}
        self.gain = 0.99 * job.settings["gains"][name]
        self.input, self.gaussian = nn.Buffer(weights["input"]), nn.Buffer(weights["gaussian"])
        self.alpha, self.decay, self.rho, self.sw = (
            nn.Parameter(weights[key]) for key in ("alpha_logit", "decay_logit", "rho", "sw")
        )

    def forward(self, x: Tensor) -> Tensor:
        blend = (self.gaussian + (2 * self.alpha.sigmoid() - 1) * self.gaussian.T) / 2
        recurrent, decay = self.rho * self.gain * blend, self.decay.sigmoid()
        state = output = x.new_zeros(len(x), len(recurrent))
        outputs = []
        for drive in (self.sw * (x @ self.input)).unbind(1):
            state = torch.lerp(state, torch.addmm(drive, output, recurrent), decay)
            output = state.tanh()
            outputs.append(output)
        return torch.stack(outputs, 1)


def recurrent(job: Job, layers: int) -> nn.RNNBase:
    """Returns one LSTM or GRU module for all layers and directions, so PyTorch can fuse them."""
    bidirectional = bool(job.weights("recurrent_0", "backward"))
    directions = {"": ["forward"], "_reverse": ["backward"]} if bidirectional else {"": []}
    arrays: dict[str, np.ndarray] = {}
    for layer, (suffix, names) in itertools.product(range(layers), directions.items()):
        weights = job.weights(f"recurrent_{layer}", *names)
        units, is_gru = len(weights["recurrent"]), "echo_bias" in weights
        gates = np.arange(len(weights["bias"])).reshape(-1, units)
        order = (gates[[1, 0, 2]] if is_gru else gates).ravel()  # PyTorch has the reset gate first.
        parts = {"weight_ih": weights["kernel"].T, "weight_hh": weights["recurrent"].T}
        parts |= {
            "bias_ih": weights["bias"],
            "bias_hh": weights.get("echo_bias", 0 * weights["bias"]),
        }
        arrays |= {f"{name}_l{layer}{suffix}": part[order] for name, part in parts.items()}
    kind, inputs = nn.GRU if is_gru else nn.LSTM, arrays["weight_ih_l0"].shape[1]
    return with_weights(
        kind(inputs, units, layers, batch_first=True, bidirectional=bidirectional), **arrays
    )


def dense_head(job: Job) -> nn.Module:
    return nn.Sequential(nn.Flatten(), dense(job, "hidden"), nn.ReLU(), dense(job, "output"))


class ConvBlock(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        first, second = conv(job, "first_conv"), conv(job, "second_conv")
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.MaxPool1d(2), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.mT).mT


class LastState(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.layers = recurrent(job, job.settings["model"]["layers"])
        self.output = dense(job, "output")

    def forward(self, x: Tensor) -> Tensor:
        outputs, units = self.layers(x)[0], self.layers.hidden_size
        return self.output(torch.cat([outputs[:, -1, :units], outputs[:, 0, units:]], -1))


class ParNet(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.first_conv = conv(job, "first_conv", "same")
        self.pointwise = nn.Sequential(
            dense(job, "second_conv"), nn.ReLU(), dense(job, "cnn_dense"), nn.ReLU()
        )
        self.reservoir, self.head = EchoCell(job, "reservoir"), dense_head(job)
        self.attention = dense(job, "attention") if job.weights("attention") else None

    def forward(self, x: Tensor) -> Tensor:
        spatial = self.pointwise(self.first_conv(x.mT).relu().mT)
        joined = torch.cat([spatial, self.reservoir(x)], -1)
        if self.attention:
            joined = joined * self.attention(joined.mT).softmax(-1).mT
        return self.head(joined)


class Cbam(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        settings = job.settings["model"]
        self.parts, self.dropout = settings["parts"], nn.Dropout(settings["dropout"])
        first, second = conv(job, "first_conv"), conv(job, "second_conv")
        self.convolved = nn.Sequential(first, nn.MaxPool1d(2), nn.ReLU(), second, nn.ReLU())
        self.channel, self.spatial = dense(job, "channel"), conv(job, "spatial", "same")
        self.lstm, self.head = recurrent(job, 1), dense_head(job)
        self.norm = nn.BatchNorm1d(2 * settings["units"], eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        examples = len(x)
        x = self.dropout(self.convolved(x.reshape(examples * self.parts, -1, x.shape[-1]).mT))
        x = x * self.channel(torch.cat([x.mean(-1), x.amax(-1)], -1)).sigmoid()[..., None]
        x = self.lstm(x.mT.reshape(examples, self.parts, -1))[0]
        x = self.norm(self.dropout(x).mean(1))
        return self.head(x * self.spatial(x[:, None])[:, 0].sigmoid())


class Ahdan(nn.Module):
    """AHDAN. The job supplies the windows' statistics, so the peer does not compute them."""

    def __init__(self, job: Job, filters: int, units: int) -> None:
        super().__init__()
        statistics, classes = job.weights("from_statistics")["kernel"].shape
        self.dropout = nn.Dropout(job.settings["model"]["dropout"])
        self.first_conv = nn.Conv1d(job.probe.shape[-1], filters, 5, padding="same")
        self.second_conv = nn.Conv1d(filters, filters, 3, padding="same")
        self.head, self.gru = nn.Linear(filters, classes), nn.GRU(filters, units, batch_first=True)
        self.keys, self.query = nn.Linear(units, units), nn.Linear(units, 1, bias=False)
        self.from_context = nn.Linear(units, classes)
        self.from_statistics = nn.Linear(statistics, classes)

    def forward(
        self, x: Tensor, statistics: Tensor, lengths: Tensor | None = None, whole: bool = True
    ) -> Tensor:
        """`lengths` is for padded windows. With `whole=False`, only the convolutions are used."""
        x, steps = x.mT, x.shape[1]
        mask = None if lengths is None else torch.arange(steps, device=x.device) < lengths[:, None]
        for layer in (self.first_conv, self.second_conv):
            x = nn.functional.max_pool1d(layer(x), 2).relu()
            if mask is not None:
                mask = mask[:, :-1:2]
                x = x * mask[:, None]
        if not whole:
            return self.head(x.mean(-1) if mask is None else x.sum(-1) / mask.sum(-1, keepdim=True))
        states = self.gru(x.mT)[0]
        scores = self.query(self.keys(states).tanh())
        if mask is not None:
            scores = scores.masked_fill(~mask[..., None], -torch.inf)
        context = self.dropout((scores.softmax(1) * states).sum(1))
        return self.from_context(context) + self.from_statistics(self.dropout(statistics))


def ahdan_with_jaxhar_weights(job: Job) -> Ahdan:
    """Every layer but the first phase's classifier gets jaxhar's initial weights."""
    settings = job.settings["model"]
    network = Ahdan(job, settings["cnn_units"], settings["gru_units"])
    network.gru, network.query.weight.data = (
        recurrent(job, 1),
        torch.tensor(job.weights()["query"].T),
    )
    for name in ("first_conv", "second_conv"):
        setattr(network, name, conv(job, name, "same"))
    for name in ("keys", "from_context", "from_statistics"):
        setattr(network, name, dense(job, name))
    return network


def conv3d(job: Job, *name: str) -> nn.Module:
    kernel = torch.tensor(job.weights(*name)["kernel"])
    *kernel_size, inputs, filters = kernel.shape
    layer = nn.Conv3d(
        inputs, filters, kernel_size, padding=[size // 2 for size in kernel_size], bias=False
    )
    layer.load_state_dict({"weight": kernel.permute(4, 3, 0, 1, 2)})
    return layer


def conv_2_plus_1(job: Job, *name: str) -> nn.Module:
    spatial, temporal = conv3d(job, *name, "spatial"), conv3d(job, *name, "temporal")
    return nn.Sequential(spatial, nn.ReLU(), temporal, nn.GroupNorm(1, temporal.out_channels, 1e-3))


def randomly_shifted(frames: Tensor) -> Tensor:
    """Augments clips by rolling each up to an eighth of its size along both image axes."""
    max_shift = frames.shape[2] // 8
    shifts = torch.randint(-max_shift, max_shift + 1, (len(frames), 2)).tolist()
    return torch.stack(
        [clip.roll(shift, (1, 2)) for clip, shift in zip(frames, shifts, strict=True)]
    )


class ResidualBlock(nn.Module):
    def __init__(self, job: Job, name: str) -> None:
        super().__init__()
        self.first, self.second = (conv_2_plus_1(job, name, part) for part in ("first", "second"))
        projects = job.weights(name, "projection")
        self.skip = conv3d(job, name, "projection") if projects else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.skip(x) + self.second(self.first(x).relu())).relu()


class VideoResNet(nn.Module):
    """The (2+1)D residual network of the two-stream model."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        settings = job.settings["model"]
        self.subtract_background = settings["subtract_background"]
        self.layout = (
            torch.channels_last_3d if job.mode == "channels-last" else torch.contiguous_format
        )
        layers = [conv_2_plus_1(job, "stem"), nn.ReLU()]
        for number in range(len(settings["filters"])):
            layers += [nn.AvgPool3d((1, 2, 2))] * bool(number) + [
                ResidualBlock(job, f"block_{number}")
            ]
        self.body = nn.Sequential(*layers).to(memory_format=self.layout)
        self.output = dense(job, "output")

    def forward(self, frames: Tensor) -> Tensor:
        if self.training:
            frames = randomly_shifted(frames)
        patches = frames.unfold(2, 2, 2).unfold(3, 2, 2).movedim(4, -1)
        x = patches.flatten(4) / 255
        if self.subtract_background:
            x = (x - x.mean(1, keepdim=True)).abs()
            x = x * (x.square().mean((1, 2, 3, 4), keepdim=True) + 1e-6).rsqrt()
        else:
            x = 2 * x - 1
        x = x.movedim(-1, 1).contiguous(memory_format=self.layout)
        return self.output(self.body(x).amax((3, 4)).mean(2))


NETWORKS: dict[str, Callable[[Job], nn.Module]] = {
    "parnet": ParNet,
    "dual_cnn_esn": ParNet,
    "cbam": Cbam,
    "ahdan": ahdan_with_jaxhar_weights,
    "two_stream": VideoResNet,
    "mlp": lambda job: nn.Sequential(nn.Flatten(), dense(job, "first"), nn.ReLU(), dense_head(job)),
    "cnn": lambda job: nn.Sequential(ConvBlock(job), dense_head(job)),
    "cnn_esn": lambda job: nn.Sequential(
        ConvBlock(job), EchoCell(job, "reservoir"), dense_head(job)
    ),
    **dict.fromkeys(["lstm", "bilstm", "gru", "bigru"], LastState),
    **dict.fromkeys(
        ["cnn_lstm", "cnn_gru"], lambda job: nn.Sequential(ConvBlock(job), LastState(job))
    ),
}
