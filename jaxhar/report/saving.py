"""Turns a figure into a file's bytes, whatever script its labels are in."""

import io
import re
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from jaxhar.core.errors import printable
from jaxhar.core.files import atomic

# Fonts of Linux, Windows and macOS with the East Asian scripts that Matplotlib's own lacks.
_EAST_ASIAN = re.compile("Sans CJK|WenQuanYi|YaHei|Yu Gothic|Malgun|Hiragino Sans|Arial Unicode")


def save_png(figure: Figure, target: Path, title: str, caption: Sequence[str]) -> None:
    """With the title above, and the caption's lines below."""
    title, width = printable(title), int(17 * figure.get_figwidth())
    lines = [part for line in caption for part in textwrap.wrap(printable(line), width)]
    figure.text(0.01, 1.01, title, va="bottom", weight="bold", fontsize=10, parse_math=False)
    figure.text(0.01, -0.01, "\n".join(lines), va="top", fontsize=7, c="0.35", parse_math=False)
    save_figure(figure, target, bbox_inches="tight")


def save_figure(figure: Figure, target: Path, **options: Any) -> None:
    """In the format that the suffix names. Drawing comes first, so a kill leaves no draft."""
    drawn = _drawn(figure, format=target.suffix[1:].lower(), dpi=110, **options)
    with atomic(target) as draft:
        draft.write_bytes(drawn)


def svg(figure: Figure) -> bytes:
    """Text stays text, so that the viewer's fonts cover any script."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        return _drawn(figure, format="svg", metadata={"Date": None})


def spare_fonts() -> list[str]:
    return sorted({font.name for font in fontManager.ttflist if _EAST_ASIAN.search(font.name)})


def _drawn(figure: Figure, **options: Any) -> bytes:
    spare = spare_fonts()
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily([*text.get_fontfamily(), *spare])
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, **options)
        return file.getvalue()
