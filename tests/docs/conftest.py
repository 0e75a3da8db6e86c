import re
import socket
from pathlib import Path

import jax
import pytest
from matplotlib.figure import Figure

from tests.docs import shell
from tests.docs.inputs import write_inputs
from tests.docs.pages import code_blocks, split_commands


@pytest.fixture(scope="module")
def run_page(tmp_path_factory):
    """A function that runs a page's code blocks in order, in one folder with generated data.

    A Python block whose first line is a comment such as `# lab.py` is saved under that name. The
    function's keywords are the variables that the page leaves to the reader, and it returns all
    the variables that the page's Python defines. `dry_run` is passed on to `shrink`. Figures
    are built, but saved blank unless `draw` is true, because drawing them is slow.
    """

    def run(page, dry_run=False, draw=False, **variables):
        with pytest.MonkeyPatch.context() as patch:
            if not draw:
                patch.setattr(Figure, "draw", lambda figure, renderer: None)
            run_blocks(page, dry_run, variables)
        return variables

    def run_blocks(page, dry_run, variables):
        for language, code in code_blocks(page):
            assert language in ("sh", "python"), f"{page}: name the language of\n{code}"
            if language == "sh":
                for words in split_commands(code):
                    shell.run(words, dry_run)
            elif file := re.match(r"# (\w+\.py)\n", code):
                Path(file[1]).write_text(code)
            else:
                exec(compile(code, page, "exec"), variables)

    def refuse_network(host, *args, **kwargs):
        pytest.fail(f"An example tried to reach {host}.")

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reader"))
        patch.setenv("JAXHAR_DATA", str(data := tmp_path_factory.mktemp("data")))
        patch.setattr(socket, "getaddrinfo", refuse_network)
        # On one device, runs, sweeps and searches can share their compiled programs.
        patch.setattr(jax, "local_devices", lambda **kwargs: jax.devices()[:1])
        write_inputs(data)
        yield run
