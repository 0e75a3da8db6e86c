"""Keeps the processes of a job in step, and lets process 0 write for all of them.

In a job of several processes, every process runs the same command on the same data. Whatever
writes to a shared folder goes through `on_main`, so that it happens once. In a single process,
which is the usual case, these functions do nothing special.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

from jaxhar.core.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")


class JobError(OSError):
    """The processes cannot go on together. As an `OSError`, it ends a whole sweep or search."""


class OtherProcessError(JobError):
    """All processes have learned at the same point that the job must end."""


@dataclass
class _Job:
    index: int = 0
    all_gather: Callable[[str], list[str]] | None = None  # None while this process works alone.


_job = _Job()


def join_job(index: int, all_gather: Callable[[str], list[str]]) -> None:
    """Makes this process number `index` of a job. `all_gather` returns every process's text."""
    _job.index, _job.all_gather = index, all_gather


def is_main() -> bool:
    """Whether this is process 0, or the only process."""
    return _job.index == 0


def synchronise(step: str) -> None:
    """Waits for the other processes, and checks that they all describe this `step` alike."""
    steps = [message.get("step") for message in _exchange({"step": step})]
    for index, other in enumerate(steps):
        if other != steps[0]:
            raise OtherProcessError(
                f"Process 0 has reached '{steps[0]}', but process {index} has reached '{other}'. "
                "Give every host the same command, data, model file and run folder."
            )


def on_main(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that only process 0 may run, such as one that writes results.

    The other processes wait for it. They then get a copy of its result, which must be made of JSON
    types, or raise its error, so all carry on alike. The function must not train, since training
    needs the devices of every process.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if (all_gather := _job.all_gather) is None:
            return function(*args, **kwargs)
        synchronise(function.__qualname__)  # Nobody is still reading what is about to change.
        if not is_main():
            return cast(T, _outcome(_exchange({})[0]))
        _job.all_gather = None  # Calls inside the function involve no other process.
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            _job.all_gather = all_gather
            _exchange({"error": str(error), "system": isinstance(error, OSError)})
            raise
        _job.all_gather = all_gather
        _exchange({"result": result})
        return result

    return wrapper


def announce_failure(message: str) -> None:
    """Tells the other processes, when they next synchronise, that this one has stopped."""
    if _job.all_gather:
        _job.all_gather(json.dumps({"failure": message}))


def _exchange(message: dict[str, Any]) -> list[dict[str, Any]]:
    if _job.all_gather is None:
        return [message]
    messages = [json.loads(text) for text in _job.all_gather(json.dumps(message))]
    for index, received in enumerate(messages):
        if "failure" in received:
            raise OtherProcessError(f"Process {index} has stopped: {received['failure']}")
    return messages


def _outcome(message: dict[str, Any]) -> Any:
    if "error" in message:
        raise (OSError if message["system"] else UserError)(message["error"])
    return message["result"]
