"""Loading a user's model file and the local modules that it imports."""

import os
import py_compile
import sys
from types import ModuleType

import pytest

from jaxhar.core.errors import UserError
from jaxhar.models.custom import load_model_file, model_sources

FILES = {
    "mine.py": (
        "import json, scipy, flax.linen as nn\nimport blocks\nfrom parts.sizes import DEPTH\n"
        "def late():\n    import loose.late\n    return loose.late.VALUE\n"
    ),
    "blocks.py": "WIDTH = 1\n",
    "parts/__init__.py": "",
    "parts/sizes.py": "from . import base\nDEPTH = base.DEPTH\n",
    "parts/base.py": "DEPTH = 2\n",
    "loose/late.py": "from .later import VALUE\n",
    "loose/later.py": "VALUE = 3\n",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def values(path):
    module = load_model_file(path)
    return module.blocks.WIDTH, module.DEPTH, module.late()


def test_the_sources_are_the_file_and_the_local_modules_that_it_reaches(tmp_path):
    write(tmp_path, FILES | {"unused.py": "", "parts/unused.py": ""})
    expected = {f"model_imports/{name}": text.encode() for name, text in FILES.items()}
    expected["network.py"] = expected.pop("model_imports/mine.py")
    assert model_sources(str(tmp_path / "mine.py")) == expected
    assert model_sources("parnet") == {}


def test_an_edit_is_seen_despite_sys_modules_and_bytecode(tmp_path, monkeypatch):
    write(tmp_path, FILES)
    monkeypatch.setitem(sys.modules, "blocks", ModuleType("blocks"))
    path, blocks = tmp_path / "mine.py", tmp_path / "blocks.py"
    py_compile.compile(blocks)
    assert load_model_file(path) is load_model_file(path)
    before = blocks.stat()
    blocks.write_text("WIDTH = 7\n")
    os.utime(blocks, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values(path) == (7, 2, 3)


def test_a_stored_copy_is_independent_of_the_originals(tmp_path, monkeypatch):
    write(tmp_path / "work", FILES)
    monkeypatch.syspath_prepend(tmp_path / "work")
    sources = model_sources(str(tmp_path / "work/mine.py"))
    write(tmp_path / "saved", sources)
    write(tmp_path / "work", {"blocks.py": "WIDTH = 5\n", "loose/later.py": "VALUE = 6\n"})
    assert values(tmp_path / "work/mine.py") == (5, 2, 6)
    assert values(tmp_path / "saved/network.py") == (1, 2, 3)
    assert model_sources(str(tmp_path / "saved/network.py")) == sources


def test_modules_on_sys_path_are_local_unless_they_were_installed_there(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "target")])
    main = f"import sys\nsys.path.append({str(tmp_path / 'lib')!r})\nimport model, a_library\n"
    installed = {"target/a_library.py": "", "target/a_library-1.dist-info/METADATA": ""}
    write(tmp_path, {"work/model.py": main, "lib/model.py": "X = 1", **installed})
    sources = model_sources(str(tmp_path / "work/model.py"))
    assert sources == {"network.py": main.encode(), "model_imports/model.py": b"X = 1"}


def test_an_error_in_an_imported_module_names_the_import(tmp_path):
    write(tmp_path, FILES | {"blocks.py": "1 / 0"})
    with pytest.raises(UserError, match=r"mine\.py, line 2: ZeroDivisionError"):
        load_model_file(tmp_path / "mine.py")
