"""Checks that what the manual names exists, and that every key, flag and model is documented."""

import importlib
import re
import shlex
from dataclasses import asdict
from itertools import pairwise
from urllib.parse import unquote

import pytest

from jaxhar.__main__ import COMMANDS
from jaxhar.core.plugins import plugin_names
from jaxhar.experiments.config import Config
from jaxhar.experiments.searches.space import Search
from jaxhar.models.registry import CLASSIFIERS, MODELS, default_settings
from tests.docs.pages import (
    CONFIGS,
    MANUAL,
    MARKDOWN,
    ROOT,
    find_files,
    inline_tokens,
    read_page,
    tokens,
)
from tests.docs.shell import check_flags

FILE_ENDINGS = ("csv", "json", "md", "onnx", "py", "safetensors")


def as_text(value):
    """Returns a default value as the config reference writes it."""
    if isinstance(value, tuple):
        return ",".join(map(as_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def general_defaults():
    """Returns the `(key, default)` pairs that do not depend on the model."""
    search = {f"search.{key}": value for key, value in asdict(Search()).items()}
    return {(key, as_text(value)) for key, value in (Config().flat() | search).items()}


def model_defaults(names):
    """Returns the `(key, default)` pairs of these models."""
    settings = [pair for name in names for pair in default_settings(name).items()]
    return {(f"model.{key}", as_text(value)) for key, value in settings}


def table_rows(text, first_heading):
    """Returns the first two cells of each row, in the tables that start with this heading."""
    tables = re.findall(rf"^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    lines = "".join(tables).replace("`", "").splitlines()
    return [tuple(cell.strip() for cell in line.split("|")[1:3]) for line in lines]


def anchors(page):
    """Returns the anchors that GitHub makes from a page's headings."""
    pairs = pairwise(tokens(page))
    headings = [token.content for before, token in pairs if before.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MARKDOWN)
def test_links_resolve(page):
    def resolves(link):
        name, _, anchor = unquote(link).partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        return path.exists() and (not anchor or anchor in anchors(path))

    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline_tokens(page)]
    assert [link for link in links if link and "://" not in link and not resolves(link)] == []


def test_the_pages_that_the_code_names_exist():
    sources = find_files("configs/*.py", "data_prep/*.py", "jaxhar/**/*.py", "launch/*")
    code = "".join((ROOT / source).read_text(encoding="utf-8") for source in sources)
    named = set(re.findall(r"\b(?:docs|results)/[\w-]+\.md", code))
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_the_source_files_that_the_manual_names_exist():
    manual = " ".join(map(read_page, MANUAL))
    named = set(re.findall(r"`((?:jaxhar|tests|configs|launch|benchmarks)/[\w/.]*)`", manual))
    assert named
    assert {path for path in named if not (ROOT / path).exists()} == set()


@pytest.mark.parametrize("page", MARKDOWN)
def test_commands_in_running_text_have_valid_flags(page):
    lines = [token.content for token in inline_tokens(page)]
    if page not in MANUAL:  # The manual's code blocks are run by test_examples.py.
        fences = [token for token in tokens(page) if token.type == "fence"]
        lines += [fence.content.replace("\\\n", "") for fence in fences]
    commands = re.findall(r"python -m ((?:jaxhar|benchmarks)\.[a-z].*)", "\n".join(lines))
    for command in set(commands):
        module, *words = shlex.split(command, comments=True)
        check_flags(module, words)


def test_the_config_reference_lists_exactly_the_keys_and_their_defaults():
    general, *model_sections = re.split(r"^### ", read_page("docs/config.md"), flags=re.MULTILINE)
    assert sorted(table_rows(general, "key")) == sorted(general_defaults())
    documented_models = []
    for section in model_sections:  # Each one's heading names its models.
        names = re.findall(r"`(\w+)`", section.splitlines()[0])
        assert sorted(table_rows(section, "key")) == sorted(model_defaults(names)), names
        documented_models += names
    assert sorted(documented_models) == sorted(MODELS | CLASSIFIERS)


@pytest.mark.parametrize("page", MARKDOWN + CONFIGS)
def test_the_keys_that_a_page_names_exist(page):
    prose = re.sub(r"```python.*?```", "", read_page(page), flags=re.DOTALL)
    pattern = r"(?:--config\.|--gene=|[` ])((?:data|split|model|train|search)\.([a-z_]+))"
    named = {key for key, ending in re.findall(pattern, prose) if ending not in FILE_ENDINGS}
    assert (
        named - {key for key, _ in general_defaults() | model_defaults(MODELS | CLASSIFIERS)}
        == set()
    )


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/models.md", set(MODELS | CLASSIFIERS)),
        ("docs/config.md", set(plugin_names("configs"))),
        ("docs/papers.md", set(plugin_names("data_prep")) - {"table", "video", "simulated"}),
    ],
)
def test_every_model_config_and_data_set_is_documented(page, names):
    assert {name for name in names if f"`{name}`" not in read_page(page)} == set()


def test_every_flag_is_documented_and_every_documented_flag_exists():
    parsers = [importlib.import_module(f"jaxhar.{name}").parser() for name in COMMANDS]
    flag = r"--[a-z-]+(?![\w.])"
    offered = set(re.findall(flag, " ".join(parser.format_help() for parser in parsers)))
    manual = "\n".join(map(read_page, MANUAL))
    assert offered - set(re.findall(flag, manual)) - {"--help"} == set()
    in_tables = {name for cell, _ in table_rows(manual, "flag") for name in re.findall(flag, cell)}
    assert in_tables - offered == set()
