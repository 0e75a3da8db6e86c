"""Starts a job's processes through `jax.distributed`, and connects the others to process 0."""

import json
import os
import secrets
import socket
import sys
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from jaxhar.core.cli import Command, exit_status
from jaxhar.core.errors import UserError
from jaxhar.engine import processes
from jaxhar.engine.compilation import start_jax

_INVITATION_BYTES = 512


def run_together(main: Command, argv: Sequence[str], settings: Mapping[str, Any]) -> None:
    """Returns if the command succeeds. Otherwise every process ends, with one status."""
    _initialize(settings)
    host = settings.get("coordinator_address", "").rpartition(":")[0] or socket.gethostname()
    if jax.process_index():
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Gloo prints greetings.
        processes.follow(*_connect())
        return
    processes.lead(*_accept(host, loopback=bool(settings.get("coordinator_bind_address"))))
    processes.finish(_status(main, argv))


def _initialize(settings: Mapping[str, Any]) -> None:
    # Process 0 compiles some programs alone, so it must not wait for the others to tune them.
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_shard_autotuning=false"
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(**settings)
    counts = [len(jax.local_devices(process)) for process in range(jax.process_count())]
    if len(set(counts)) > 1:
        if jax.process_index():
            sys.exit(2)
        raise UserError(f"The processes have {counts} devices. Give each the same number.")
    start_jax()  # The devices exist by now, so a CPU is not split.


def _accept(host: str, loopback: bool) -> tuple[list[Connection], list[Connection]]:
    """Two connections from each other process, in their order. Only the job knows the key."""
    key, others = secrets.token_hex(32), jax.process_count() - 1
    with Listener((host if loopback else "", 0), backlog=2 * others, authkey=key.encode()) as door:
        _from_first([host, door.address[1], key])
        connections: list[Any] = [_without_delay(door.accept()) for _ in range(2 * others)]
    connections.sort(key=lambda connection: connection.recv())
    return connections[:others], connections[others:]


def _connect() -> list[Connection]:
    host, port, key = _from_first(None)
    connections = [_without_delay(Client((host, port), authkey=key.encode())) for _ in range(2)]
    for purpose, connection in enumerate(connections):
        connection.send((purpose, jax.process_index()))
    return connections


def _from_first(value: Any) -> Any:
    """Process 0's small JSON value, in every process."""
    text = json.dumps(value).encode().ljust(_INVITATION_BYTES)
    return json.loads(broadcast_one_to_all(np.frombuffer(text, np.uint32)).tobytes())


def _without_delay(connection: Any) -> Connection:
    """TCP would hold a short message back until the one before is acknowledged."""
    with socket.socket(fileno=os.dup(connection.fileno())) as same:
        same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _status(main: Command, argv: Sequence[str]) -> int:
    """Prints what Python would at its exit, which a failed job does not wait for."""
    try:
        return exit_status(main, argv)
    except SystemExit as leaving:
        if not isinstance(leaving.code, str):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return 1
