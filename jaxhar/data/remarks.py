"""Notes down the reader's warnings, which a start from the store repeats and scores carry."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from jaxhar.core.errors import printable

_READER = logging.getLogger("jaxhar.data")
_MOST_NOTES = 12


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.heard: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.heard.append(record.getMessage())
        # Any handler, this one too, stops `logging` from printing by itself.
        if logging.lastResort and not logging.getLogger("jaxhar").hasHandlers():
            shown = {"msg": printable(self.heard[-1]), "args": None}
            logging.lastResort.handle(logging.makeLogRecord(vars(record) | shown))


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    listener, level = _Listener(), _READER.level
    _READER.setLevel(logging.WARNING)  # A quiet log must not cost a score its notes.
    _READER.addHandler(listener)
    try:
        yield listener.heard
    finally:
        _READER.removeHandler(listener)
        _READER.setLevel(level)


def repeat_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        _READER.warning("%s", message)


def as_notes(warnings: Sequence[str]) -> list[str]:
    """The distinct warnings, cut short where a folder gave one a file."""
    notes = [warning.removesuffix(".") for warning in dict.fromkeys(warnings)]
    rest = len(notes) - _MOST_NOTES
    return notes[:_MOST_NOTES] + [f"{rest:,} more warnings, which prepare prints"] * (rest > 0)
