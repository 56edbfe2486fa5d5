"""The code that is read is the code that runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg

PACKAGE = Path(mg.__file__).parent
INTERNALS = Path(__file__).parents[2] / "docs" / "internals.md"


def entered(x):
    """The package's named functions that a pass enters, with their files, once each, in order."""
    found = []

    def note(frame, event, _):
        path, name = Path(frame.f_code.co_filename), frame.f_code.co_qualname
        if event == "call" and PACKAGE in path.parents and not name.endswith(("comp>", "expr>")):
            found.append((path.name, name.rpartition("<locals>.")[2]))

    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        (x * x + x).backward()
    finally:
        sys.setprofile(earlier)
    return list(dict.fromkeys(found))


@pytest.mark.parametrize("heading, data, most", [("An array", [3.0], 6), ("A scalar", 3.0, 5)])
def test_the_manual_walks_through_the_functions_that_run(heading, data, most):
    entered(mg.Value(data))  # the first pass of a process does some setting up
    found = entered(mg.Value(data))
    section = INTERNALS.read_text("utf-8").split(f"### {heading}\n")[1].split("\n#")[0]
    assert found == re.findall(r"^\| `(\w+\.py)` \| `(.+?)` \|", section, re.MULTILINE)
    assert len(dict(found)) <= most


WATCHING_IMPORTS = """
import importlib, importlib.machinery as machinery, pkgutil, sys

def members(module):
    for name, item in vars(module).items():
        yield (module.__name__, name), item
        if isinstance(item, type) and item.__module__ == module.__name__:
            yield from (((module.__name__, name, key), x) for key, x in vars(item).items())

def exec_module(self, module, run=machinery.SourceFileLoader.exec_module):
    run(self, module)
    if module.__name__.startswith("minigrad"):
        as_written.update(members(module))

as_written = {}
machinery.SourceFileLoader.exec_module = exec_module
import minigrad
for each in pkgutil.walk_packages(minigrad.__path__, "minigrad."):
    importlib.import_module(each.name)
now = {k: x for name in {key[0] for key in as_written} for k, x in members(sys.modules[name])}
assert len(as_written) > 3000
print([key for key, item in as_written.items() if now.get(key) is not item])
"""


def test_importing_replaces_nothing_that_another_module_defined():
    ran = subprocess.run(
        [sys.executable, "-c", WATCHING_IMPORTS], capture_output=True, text=True, cwd=PACKAGE.parent
    )
    assert ran.stdout.strip() == "[]", ran.stdout + ran.stderr


FIRST_USES = """
import sys, numpy as np, minigrad as mg
assert not {"minigrad.nn", "minigrad.optim", "minigrad.training", "scipy"} & sys.modules.keys()
f = mg.jit(lambda x: mg.scan(lambda c, row: (c + mg.nn.functional.relu(row), c), 0.0, x)[0])
assert [f(np.ones(3)) for _ in range(3)] == [3] * 3 and "trace 2" not in f.explain()
from minigrad import *
assert fit is mg.fit and optim.Adam and "plot_descent" in dir(mg)
"""


def test_the_larger_parts_are_imported_at_their_first_use():
    subprocess.run([sys.executable, "-c", FIRST_USES], check=True, cwd=PACKAGE.parent)
