"""The errors that users see, and helpers for wording and printing messages."""

import difflib
import errno
import sys
from collections.abc import Iterable, Sequence

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# More than any list of config keys or plug-ins. Only the columns of a wide table are cut short.
_MAX_CHOICES = 200


class UserError(Exception):
    """Bad input. The message says what happened, where, and what to do about it."""


class UnsuitableModelError(UserError):
    """A model cannot take this kind of data. A leaderboard marks it, and counts no failure."""


class DamageError(UserError):
    """A stored file is missing, or has changed since jaxhar wrote it."""


class LaterFormatError(UserError):
    """A stored file was written by a later release of jaxhar, in a format unknown to this one."""


def listing(names: Iterable[object], most: int | None = 12) -> str:
    """Joins names with commas. After `most` names, it says how many more there are.

    Pass `most=None` for a list of valid choices, which must be complete.
    """
    texts = [str(name) for name in names]
    shown = texts[:most]
    hidden = len(texts) - len(shown)
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


def suggestion(typed: str, known: Sequence[str]) -> str:
    """Returns a sentence that offers the known name closest to `typed`, or else lists them all."""
    by_lowercase = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(typed.casefold(), by_lowercase, n=1, cutoff=0.7):
        return f"Did you mean {by_lowercase[close[0]]}?"
    return f"Choose from {listing(known, _MAX_CHOICES)}."


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey and an SVG file cannot hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(lines: Iterable[str]) -> str:
    """Joins lines, with the control characters in each escaped."""
    return "\n".join(map(printable, lines))


def shortened(text: str, most: int, keep_end: bool = False) -> str:
    """Returns printable text of at most `most` characters. Use `keep_end` for a path."""
    if len(text := printable(text)) <= most:
        return text
    return f"…{text[1 - most :]}" if keep_end else f"{text[: most - 1]}…"


def time_unit(seconds: float) -> tuple[str, int]:
    """Returns the name of the unit that suits a duration, and the seconds in that unit."""
    return ("s", 1) if seconds < 600 else ("min", 60) if seconds < 3 * 3600 else ("h", 3600)


def say(message: str) -> None:
    """Prints a message on standard error, so that standard output holds only results."""
    print(printable_lines(message.split("\n")), file=sys.stderr, flush=True)
