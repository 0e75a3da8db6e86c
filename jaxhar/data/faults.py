"""Restates what libraries and the system raise, for users."""

from pathlib import Path

from jaxhar.core.errors import UserError, shortened


def reason(error: Exception) -> str:
    """On one short line. A library may quote all of a damaged file."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return shortened(" ".join(text.split()), 200)


def not_stored(place: Path, error: Exception) -> UserError:
    return UserError(
        f"{place}: not stored in the cache ({reason(error)}). Make room there, or set JAXHAR_CACHE "
        "to another folder."
    )
