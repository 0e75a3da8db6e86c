"""What the pages name exists, and what the code offers is on a page."""

import importlib
import re
import shlex
from dataclasses import asdict
from itertools import pairwise, zip_longest
from urllib.parse import unquote

import pytest

from jaxhar.__main__ import COMMANDS
from jaxhar.experiments.config import Config
from jaxhar.experiments.searches.space import Search
from jaxhar.models.registry import MODELS, default_settings
from tests.docs.pages import CONFIGS, MANUAL, MARKDOWN, ROOT, found, inline, text, tokens
from tests.docs.shell import parses

FILE_ENDINGS = ("csv", "json", "md", "onnx", "py", "safetensors")


def as_typed(value):
    if isinstance(value, tuple):
        return ",".join(map(as_typed, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def defaults():
    """Each key with its default as text. Models share some keys, with defaults of their own."""
    pairs = [*Config().flat().items(), *((f"search.{k}", v) for k, v in asdict(Search()).items())]
    pairs += [(f"model.{k}", v) for name in MODELS for k, v in default_settings(name).items()]
    return {(key, as_typed(value)) for key, value in pairs}


def rows(first_heading):
    """The first two cells of each row, in the manual's tables that start with this heading."""
    for page in MANUAL:
        for body in re.findall(rf"^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", text(page), re.M):
            for line in body.replace("`", "").splitlines():
                yield [cell.strip() for cell in line.split("|")[1:3]]


def anchors(page):
    """As GitHub makes them."""
    headings = [own for before, own in pairwise(tokens(page)) if before.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", own.content.lower()).replace(" ", "-") for own in headings}


@pytest.mark.parametrize("page", MARKDOWN)
def test_links_resolve(page):
    def resolves(target):
        name, _, anchor = unquote(target).partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        return path.exists() and (not anchor or anchor in anchors(path))

    targets = filter(None, (own.attrs.get("href") or own.attrs.get("src") for own in inline(page)))
    assert [own for own in targets if "://" not in own and not resolves(own)] == []


def test_the_pages_that_the_code_names_exist():
    sources = found("configs/*.py", "data_prep/*.py", "jaxhar/**/*.py", "launch/*")
    code = "".join((ROOT / source).read_text(encoding="utf-8") for source in sources)
    named = set(re.findall(r"\b(?:docs|results)/[\w-]+\.md", code))
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()


@pytest.mark.parametrize("page", MARKDOWN)
def test_commands_in_running_text_parse(page):
    lines = [own.content for own in inline(page)]
    if page not in MANUAL:  # Whose blocks are run.
        lines += [own.content.replace("\\\n", "") for own in tokens(page) if own.type == "fence"]
    for command in set(re.findall(r"python -m ((?:jaxhar|benchmarks)\.[a-z].*)", "\n".join(lines))):
        module, *words = shlex.split(command, comments=True)
        parses(module, words)


def test_the_tables_of_keys_hold_every_key_with_its_default():
    documented = {
        pair
        for keys, values in rows("key")
        for pair in zip_longest(keys.split(", "), values.split(", "), fillvalue="")
    }
    assert documented == defaults()


@pytest.mark.parametrize("page", MARKDOWN + CONFIGS)
def test_the_keys_that_a_page_names_exist(page):
    prose = re.sub(r"```python.*?```", "", text(page), flags=re.DOTALL)
    key = r"(?:--config\.|--gene=|[` ])((?:data|split|model|train|search)\.([a-z_]+))"
    named = {whole for whole, last in re.findall(key, prose) if last not in FILE_ENDINGS}
    assert named - {key for key, _ in defaults()} == set()


def test_every_flag_is_documented_and_the_tables_of_flags_hold_no_other():
    parsers = [importlib.import_module(f"jaxhar.{name}").parser() for name in COMMANDS]
    helps = " ".join(parser.format_help() for parser in parsers)
    flag = r"--[a-z-]+(?![\w.])"
    offered = set(re.findall(flag, helps)) - {"--help"}
    assert offered - set(re.findall(flag, " ".join(map(text, MANUAL)))) == set()
    assert {own for cell, _ in rows("flag") for own in re.findall(flag, cell)} - offered == set()
