"""Every Python block in the README and the manual runs: a page's blocks in order, as one script."""

import re
import sys
import textwrap
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```(?:python|py)\b[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def script_of(text):
    """The blocks of a page, each on the lines that it has there, so that tracebacks are right."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
        script += textwrap.dedent(block[2])
    return script


def test_blocks_are_found_on_their_own_lines():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  b = a\n  ```\n"
    assert script_of(page) == "\n\na = 1\n" + "\n" * 6 + "b = a\n"


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page_runs(page, tmp_path, monkeypatch):
    module = types.ModuleType("page")  # a real module, so that the page's classes pickle
    monkeypatch.setitem(sys.modules, "page", module)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(compile(script_of(page.read_text("utf-8")), str(page), "exec"), vars(module))
    plt.close("all")
