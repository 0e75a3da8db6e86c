"""Makes a command one job of several processes, if the environment says so. It imports no JAX."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jaxhar.core.cli import Command
from jaxhar.core.errors import UserError

_COUNT, _ID, _COORDINATOR = "JAXHAR_PROCESSES", "JAXHAR_PROCESS_ID", "JAXHAR_COORDINATOR"
_LOOPBACK = ("127.0.0.1", "localhost")


def as_job(main: Command) -> Command:
    """Process 0 runs `main`, and the others lend it their devices."""

    @functools.wraps(main)
    def command(argv: Sequence[str]) -> None:
        if (settings := cluster_settings(os.environ)) is None:
            return main(argv)
        from jaxhar.engine.joining import run_together

        return run_together(main, argv, settings)

    return command


def cluster_settings(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process on its own.

    Only `tpu` leaves them to JAX's detection, which asks the cloud's metadata server.
    """
    count, number, address = (environment.get(name, "") for name in (_COUNT, _ID, _COORDINATOR))
    if count in ("", "1"):
        return None
    if count == "tpu":
        return {}
    if not count.isdecimal() or not int(count):
        raise UserError(f"{_COUNT} is {count!r}. Set it to the number of processes, or to tpu.")
    if not number.isdecimal() or int(number) >= int(count):
        raise UserError(f"{_ID} is {number!r}. Number the processes from 0 to {int(count) - 1}.")
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UserError(
            f"{_COORDINATOR} is {address!r}. Set it to HOST:PORT, with process 0's host and a "
            "free port there."
        )
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address if host in _LOOPBACK else None,
        "num_processes": int(count),
        "process_id": int(number),
        "cluster_detection_method": "deactivate",
    }
