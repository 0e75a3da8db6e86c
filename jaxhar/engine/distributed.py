"""Runs a command as one job of several processes, if the environment asks for that.

Every process runs the same program under `jax.distributed`. Process 0 prints and writes; see
`jaxhar.core.processes`. JAX is imported late, so that `--help` stays quick.
"""

import functools
import os
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jaxhar.core import processes
from jaxhar.core.cli import Command
from jaxhar.core.errors import UserError

_COUNT, _ID, _COORDINATOR = "JAXHAR_PROCESSES", "JAXHAR_PROCESS_ID", "JAXHAR_COORDINATOR"
_LOOPBACK = ("127.0.0.1", "localhost")
_SECONDS_TO_ANNOUNCE = 60  # How long a process that has failed waits to tell the others why.


def as_job(main: Command) -> Command:
    """Decorates a command so that it joins the job that the environment describes."""

    @functools.wraps(main)
    def command(argv: Sequence[str]) -> None:
        if (settings := cluster_settings(os.environ)) is None:
            return main(argv)
        _join(settings)
        return _run_in_step(main, argv)

    return command


def cluster_settings(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """Returns the arguments of `jax.distributed.initialize`, or None for a process on its own.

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


def _join(settings: Mapping[str, Any]) -> None:
    import jax

    from jaxhar.engine.runtime import configure_jax, start_jax

    # Process 0 compiles some programs alone, and only it writes to the compilation cache. So no
    # process may wait for the others to tune a program, or expect to find their tuning results.
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_shard_autotuning=false"
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    configure_jax()
    jax.distributed.initialize(**settings)
    start_jax()
    counts = [len(jax.local_devices(process)) for process in range(jax.process_count())]
    if jax.process_index():
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.stderr = sys.stdout
    if len(set(counts)) > 1:
        raise UserError(f"The processes have {counts} devices. Give each the same number.")
    processes.join_job(jax.process_index(), _all_gather)
    processes.synchronise("the start")


def _run_in_step(main: Command, argv: Sequence[str]) -> None:
    """Makes sure that when one process fails, all end, and that the reason is printed."""
    try:
        main(argv)
        processes.synchronise("the end")
    except processes.OtherProcessError:
        raise
    except processes.JobError as error:
        _abort(str(error), 1)
    except (UserError, OSError, MemoryError) as error:
        timer = threading.Timer(_SECONDS_TO_ANNOUNCE, _abort, (str(error), 2))
        timer.start()
        try:
            processes.announce_failure(str(error))
        except processes.JobError:
            _abort(str(error), 2)
        timer.cancel()
        raise
    except KeyboardInterrupt:
        _abort("It was interrupted. Run the same command to resume.", 130)
    except Exception:
        _abort(traceback.format_exc(), 1)


def _abort(reason: str, status: int) -> NoReturn:
    """Skips JAX's shutdown, which would wait for processes that cannot come."""
    import jax

    sys.stdout.flush()
    message = f"error: Process {jax.process_index()} has stopped: {reason}"
    print(message, file=sys.__stderr__, flush=True)
    os._exit(status)


def _all_gather(text: str) -> list[str]:
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    from jaxhar.engine.sharding import ending_job_on_failure

    data = text.encode()
    with ending_job_on_failure():
        lengths = process_allgather(np.int32(len(data)))
        size = max(256, 1 << int(lengths.max()).bit_length())  # Few sizes mean few programs.
        rows = process_allgather(np.frombuffer(data.ljust(size), np.uint8))
    return [row[:length].tobytes().decode() for row, length in zip(rows, lengths, strict=True)]
