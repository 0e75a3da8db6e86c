"""Trains the candidates of an AHDAN search one by one in PyTorch, and validates each."""

import functools
import time

import torch

from benchmarks.peers.job import Job, print_results
from benchmarks.peers.torch_networks import Ahdan, ahdan_with_jaxhar_weights
from benchmarks.peers.torch_training import DEVICE, Examples, Learner, accuracy


def validation_accuracy(job: Job, genes: dict, train: Examples, validation: Examples) -> float:
    network = Ahdan(job, genes["model.cnn_units"], genes["model.gru_units"]).to(DEVICE)
    for whole, epochs in enumerate([genes["model.cnn_epochs"], genes["train.epochs"]]):
        learner = Learner(job, train, validation, network, functools.partial(network, whole=whole))
        for _ in range(epochs):
            for rows in learner.shuffled_batches():
                learner.step(rows)
    return accuracy(network.eval(), validation).item()


def main() -> None:
    job = Job()
    torch.manual_seed(0)
    names = "x", "statistics", *["lengths"] * job.settings["padded"], "y"
    train, validation = (
        [torch.tensor(job.arrays[f"{role}/{name}"], device=DEVICE) for name in names]
        for role in ("train", "validation")
    )
    probe = (array[: len(job.probe)].cpu() for array in train[:-1])
    job.check_outputs(ahdan_with_jaxhar_weights(job).eval()(*probe).numpy(force=True))
    began = time.perf_counter()
    accuracies = [validation_accuracy(job, g, train, validation) for g in job.settings["genes"]]
    print_results(accuracies=accuracies, seconds=time.perf_counter() - began)


if __name__ == "__main__":
    main()
