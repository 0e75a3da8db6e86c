"""Works through populations, on all devices at once or side by side on a CPU's cores."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from jaxhar.engine.members import EpochReport
from jaxhar.experiments.training import Devices, OnEpoch

T = TypeVar("T")


def on_one_cpu() -> bool:
    return jax.local_devices()[0].platform == "cpu" and jax.process_count() == 1


def work_through(
    train: Callable[[T, OnEpoch, Devices], None], tasks: Sequence[T], on_epoch: OnEpoch, apart: bool
) -> None:
    """If `apart`, each core has a thread, so that one trains while another compiles.

    The threads share one CPU device, which runs programs side by side, so each compiles once.
    """
    stopping, devices = threading.Event(), jax.local_devices()

    def report(epoch: EpochReport) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        on_epoch(epoch)

    with (
        _blas().limit(limits=1 if apart else None),  # Its idle threads would spin.
        ThreadPoolExecutor(len(devices) if apart else 1) as pool,
    ):
        try:
            list(pool.map(lambda task: train(task, report, devices[:1] if apart else None), tasks))
        finally:
            stopping.set()


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, and must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")
