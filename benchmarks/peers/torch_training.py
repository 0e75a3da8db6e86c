"""Trains networks in PyTorch, with the data on the device, fused Adam and validation every epoch.

The modes are `eager`, `compiled`, `channels-last` (for video) and `graphs` (CUDA graphs). Several
members train one after another, except with `graphs`, where they train at the same time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peers.job import Job, run_jobs
from benchmarks.peers.torch_baselines import BASELINES
from benchmarks.peers.torch_drtn import Drtn
from benchmarks.peers.torch_networks import NETWORKS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Examples = list[Tensor]  # The inputs, then the labels.
_EVALUATION_BATCH_SIZE = 256
_WARM_UP_STEPS = 3


@torch.no_grad()
def accuracy(forward: Callable, examples: Examples) -> Tensor:
    blocks = zip(*(array.split(_EVALUATION_BATCH_SIZE) for array in examples[:-1]), strict=True)
    predicted = torch.cat([forward(*block).argmax(-1) for block in blocks])
    return (predicted == examples[-1]).float().mean()


class Learner:
    """Trains and validates one member. Neither `step` nor `validate` waits for the device."""

    capturable = False

    def __init__(
        self, job: Job, train: Examples, validation: Examples, network: nn.Module, forward: Callable
    ) -> None:
        self.train, self.validation = train, validation
        self.network, self.forward = network.train(), forward
        self.batch_size, rate = job.settings["batch_size"], job.settings["rate"]
        self.optimizer = torch.optim.Adam(
            network.parameters(), rate, eps=1e-7, fused=True, capturable=self.capturable
        )

    def shuffled_batches(self) -> tuple[Tensor, ...]:
        labels = self.train[-1]
        return torch.randperm(len(labels), device=labels.device).split(self.batch_size)

    def step(self, rows: Tensor) -> None:
        *inputs, labels = (array[rows] for array in self.train)
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.forward(*inputs), labels).backward()
        self.optimizer.step()

    def validate(self) -> None:
        if len(self.validation[-1]):
            self.network.eval()
            # Compiling for validation's shapes would cost more than it saves.
            with torch.compiler.set_stance("force_eager"):
                self.score = accuracy(self.forward, self.validation)
            self.network.train()


class GraphLearner(Learner):
    """Replays the training step and validation as CUDA graphs, on one stream per member.

    It follows PyTorch's notes on capturing a whole network, and HAS NOT RUN ON A GPU. Capturing
    needs a warm-up, so this learner takes a few more steps than `Learner` does.
    """

    capturable = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.stream, step = torch.cuda.Stream(), super().step
        # A graph's addresses and shapes are fixed, so a shorter last batch needs its own graph.
        batches = self.shuffled_batches()
        self.rows = {len(rows): rows.clone() for rows in (batches[0], batches[-1])}
        self.steps = {
            size: self._captured(functools.partial(step, rows)) for size, rows in self.rows.items()
        }
        self.scoring = self._captured(super().validate) if len(self.validation[-1]) else None

    def _captured(self, work: Callable[[], None]) -> Any:
        """Captures `work` on the stream that will replay it, since cuBLAS has state per stream."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(_WARM_UP_STEPS):
                work()
        torch.cuda.current_stream().wait_stream(self.stream)
        self.optimizer.zero_grad()  # The graph then keeps gradients in its own memory.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            work()
        return graph

    def step(self, rows: Tensor) -> None:
        with torch.cuda.stream(self.stream):
            self.rows[len(rows)].copy_(rows)
            self.steps[len(rows)].replay()

    def validate(self) -> None:
        if self.scoring is not None:
            with torch.cuda.stream(self.stream):
                self.scoring.replay()


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def run_epoch(learners: Sequence[Learner]) -> None:
    """Interleaves the learners' steps, so that learners on different CUDA streams overlap."""
    orders = [learner.shuffled_batches() for learner in learners]
    synchronize()  # Other streams will read the orders.
    for batches in zip(*orders, strict=True):
        for learner, rows in zip(learners, batches, strict=True):
            learner.step(rows)
    for learner in learners:
        learner.validate()
    synchronize()


def fit(job: Job, networks: Sequence[nn.Module], train: Examples, validation: Examples) -> None:
    kind = GraphLearner if job.mode == "graphs" else Learner
    learner = functools.partial(kind, job, train, validation)
    # Only AHDAN has a first phase. Its learners must stay alive until training ends, because
    # freeing a graph also frees the cuBLAS workspace of its stream.
    first_epochs = job.settings["model"].get("cnn_epochs", 0)
    first = [learner(n, functools.partial(n, whole=False)) for n in networks if first_epochs]
    for _ in range(first_epochs):
        run_epoch(first)
    learners = [learner(n, torch.compile(n) if job.mode == "compiled" else n) for n in networks]
    for _ in range(job.settings["epochs"]):
        run_epoch(learners)
        job.epoch_done()


def on_device(job: Job, network: nn.Module, role: str) -> Examples:
    """Moves a split to the device. DRTN's frozen features are computed here, once."""
    x, *rest = (torch.tensor(array, device=DEVICE) for array in job.examples(role))
    return [network.encode(x) if hasattr(network, "encode") else x, *rest]


def work(job: Job) -> dict[str, Any]:
    torch.manual_seed(0)
    build = {**NETWORKS, **BASELINES, "drtn": Drtn}[job.settings["model"]["name"]]
    networks = [build(job).to(DEVICE) for _ in range(job.settings["members"])]
    train, validation, test = (
        on_device(job, networks[0], role) for role in ("train", "validation", "test")
    )
    synchronize()
    with job.untimed(), torch.no_grad():
        probe = (array[: len(job.probe)] for array in train[:-1])
        job.check_outputs(networks[0].eval()(*probe).numpy(force=True))
    group_size = len(networks) if job.mode == "graphs" else 1
    for first in range(0, len(networks), group_size):
        fit(job, networks[first : first + group_size], train, validation)
    score = np.mean([accuracy(network.eval(), test).item() for network in networks])
    return {
        "steady": job.median_epoch_seconds / group_size,
        "accuracy": score,
        "on_cpu": DEVICE == "cpu",
    }


if __name__ == "__main__":
    if DEVICE == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default.
        torch.backends.cudnn.benchmark = True
    run_jobs(work)
