"""One member's checkpoints, in a folder of numbered steps. The only module that knows Orbax."""

import functools
import logging
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxhar.core.errors import DamageError, say
from jaxhar.core.files import DRAFT_PREFIX, atomic, remove_drafts, verify_checksums, write_checksums
from jaxhar.core.processes import on_main
from jaxhar.engine.members import Progress

_turn = threading.Lock()


def steps(folder: Path) -> list[int]:
    """The complete checkpoints, oldest first. A folder gets its number only when whole."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def save(folder: Path, progress: Progress, keep: int) -> None:
    """Writes a checkpoint, then removes all but the newest `keep`."""
    arrays = {path: np.asarray(leaf) for path, leaf in flatten_dict(vars(progress)).items()}
    with atomic(folder.resolve() / str(progress.step)) as draft, _checkpointer() as checkpointer:
        checkpointer.save(draft, unflatten_dict(arrays))
        write_checksums(draft)  # Orbax does not notice a changed byte in a large array.
    for step in steps(folder)[:-keep]:  # By way of a rename, so that no half keeps its number.
        (folder / str(step)).rename(folder / f"{DRAFT_PREFIX}{step}")
    remove_drafts(folder)


def load(folder: Path, step: int) -> Progress:
    """Reads host arrays, so a checkpoint opens on any number of devices."""
    path = folder.resolve() / str(step)
    with _checkpointer() as checkpointer:
        try:
            verify_checksums(path)
            tree = checkpointer.restore(path)
            return Progress(int(tree.pop("finished")), float(tree.pop("seconds")), **tree)
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise DamageError(f"{path} is damaged. Restore it, or choose another step.") from error


def latest(folder: Path | None) -> Progress:
    """Where a member left off, or a fresh start. It sets damaged checkpoints aside."""
    if not folder:
        return Progress()
    remove_drafts(folder)
    for step in reversed(steps(folder)):
        try:
            return load(folder, step)
        except DamageError:
            path, aside = folder / str(step), folder / f"{step}.damaged"
            shutil.rmtree(aside, ignore_errors=True)
            path.rename(aside)
            say(f"{path} is damaged, and is set aside as {aside.name}. That part trains again.")
    return Progress()


@contextmanager
def _checkpointer() -> Iterator[Any]:
    """Orbax numbers its operations process-wide, so threads take turns."""
    with _turn:
        import orbax.checkpoint as orbax  # Slow to import, and not needed to score the model.

        # No other process of a job comes here, so Orbax must not wait for one.
        alone = orbax.options.MultiprocessingOptions(active_processes={jax.process_index()})
        handler = orbax.PyTreeCheckpointHandler(
            use_compression=False, multiprocessing_options=alone
        )
        _hush_failures()
        try:
            yield orbax.Checkpointer(handler, multiprocessing_options=alone)
        except ValueError as error:  # So TensorStore reports the system's errors.
            if found := re.search(r"os_error_code='(\d+)'", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
            raise


@functools.cache
def _hush_failures() -> None:
    """Orbax raises a failure, but its threads also print a traceback for each array under way."""
    show = sys.unraisablehook

    def hook(report: Any) -> None:
        if str(report.exc_value) != "Event loop is closed":
            show(report)

    sys.unraisablehook = hook
    logging.getLogger("absl").addFilter(lambda record: "_SignalingThread" not in str(record.msg))
