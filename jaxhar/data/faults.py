"""Words the errors that several readers share, and turns readers' warnings into notes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxhar.core.errors import UserError, listing, printable, shortened

_DATA_LOGGER = logging.getLogger("jaxhar.data")
_MAX_NOTES = 12


def reason(error: Exception) -> str:
    """Returns an exception's message as one short line. A library may quote a whole file in it."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return shortened(" ".join(text.split()), 200)


def cache_error(path: Path, error: Exception) -> UserError:
    """Returns the error for something that could not be written to the cache."""
    return UserError(
        f"{path} was not stored in the cache ({reason(error)}). Make room there, or set "
        "JAXHAR_CACHE to another folder."
    )


def missing_channels_error(
    source: object, missing: Sequence[str], present: Sequence[str]
) -> UserError:
    """Returns the error for data that lacks some of a model's input channels."""
    return UserError(
        f"{source} lacks the channels {listing(missing)}, which the model needs. It has "
        f"{listing(present)}. Add or rename those columns."
    )


class _WarningRecorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        # `logging` prints warnings only while there is no handler, so this one must do it.
        is_unhandled = _DATA_LOGGER.propagate and not logging.getLogger("jaxhar").hasHandlers()
        if logging.lastResort and is_unhandled:
            escaped = {"msg": printable(self.messages[-1]), "args": None}
            logging.lastResort.handle(logging.makeLogRecord(vars(record) | escaped))


@contextmanager
def capture_warnings(*, show: bool = True) -> Iterator[list[str]]:
    """Yields a list that collects the warnings logged under `jaxhar.data`, and may `show` them."""
    recorder, level, propagate = _WarningRecorder(), _DATA_LOGGER.level, _DATA_LOGGER.propagate
    _DATA_LOGGER.propagate = propagate and show
    _DATA_LOGGER.setLevel(logging.WARNING)  # Scores need their notes even if logging is silenced.
    _DATA_LOGGER.addHandler(recorder)
    try:
        yield recorder.messages
    finally:
        _DATA_LOGGER.removeHandler(recorder)
        _DATA_LOGGER.setLevel(level)
        _DATA_LOGGER.propagate = propagate


def repeat_warnings(messages: Iterable[str]) -> None:
    """Logs captured warnings again, for data that now comes from the cache."""
    for message in messages:
        _DATA_LOGGER.warning("%s", message)


def warnings_as_notes(warnings: Sequence[str]) -> list[str]:
    """Returns the first distinct warnings. A large folder can give one for every file."""
    notes = [warning.removesuffix(".") for warning in dict.fromkeys(warnings)]
    if (hidden := len(notes) - _MAX_NOTES) > 0:
        return [*notes[:_MAX_NOTES], f"{hidden:,} more warnings, which prepare prints"]
    return notes
