"""Finds the manual's pages and the code blocks in them."""

import ast
import functools
import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_NOT_CODE = ("text", "csv", "json", "bibtex")


def find_files(*globs):
    """Returns the matching paths, relative to the repository."""
    return [path.relative_to(ROOT).as_posix() for glob in globs for path in sorted(ROOT.glob(glob))]


MANUAL = find_files("README.md", "CONTRIBUTING.md", "docs/*.md")
MARKDOWN = find_files("*.md", "docs/*.md", "results/**/*.md")
CONFIGS = find_files("configs/*.py")


def read_page(page):
    """Returns a Markdown file's text, or a config's docstring."""
    content = (ROOT / page).read_text(encoding="utf-8")
    return ast.get_docstring(ast.parse(content)) if page in CONFIGS else content


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(read_page(page))


def inline_tokens(page):
    """Returns the links, code spans and plain text of a page."""
    return [child for token in tokens(page) for child in token.children or ()]


def code_blocks(page):
    """Returns the language and the text of each block of code."""
    if page in CONFIGS:
        lines = re.findall(r"^(?:python|jaxhar) .*", read_page(page), re.MULTILINE)
        return [("sh", line) for line in lines]
    blocks = [token for token in tokens(page) if token.type in ("fence", "code_block")]
    return [(block.info, block.content) for block in blocks if block.info not in _NOT_CODE]


def split_commands(script):
    """Yields the words of each command in a script, without leading variable assignments."""
    for line in re.split(r"\n|&&", script.replace("\\\n", "")):
        words = shlex.split(line, comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        if words:
            yield words
