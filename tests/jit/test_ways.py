"""Ways to change state around a compiled function, or to cause an effect in one.

Each way in `ways/` is a small program that defines `f(x)`, after a line with `###` and its name.
Lines of `---` divide it from the changes that are made, one at a time, between rounds of calls.
"""

import linecache
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.trees import leaves

PRELUDE = """
import abc, argparse, collections, contextlib, contextvars, copy, dataclasses, datetime, enum
import functools, io, itertools, logging, math, operator, os, pathlib, random, sys, threading, time
import types, typing, warnings, weakref
import numpy as np, pandas as pd, polars as pl, scipy.special, scipy.stats
import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

class Box:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.5]])
Y = np.array([0, 1])
K = 2.0
"""


def ways(name, one_in=1):
    """One way in so many always runs, and the rest with `--slow`."""
    parts = re.split(
        r"^### (.*)\n", (Path(__file__).parent / "ways" / name).read_text(), flags=re.M
    )
    return [
        pytest.param(text, id=title, marks=pytest.mark.slow if i % one_in else ())
        for i, (title, text) in enumerate(zip(parts[1::2], parts[2::2]))
    ]


class Program:
    def __init__(self, text, monkeypatch, folder):
        mg.seed(0)
        self.module = types.ModuleType("way")
        self.module.monkeypatch, self.module.PATH = monkeypatch, folder / "file"
        monkeypatch.setitem(sys.modules, "way", self.module)
        start, *self.changes = text.split("---\n")
        self.run(PRELUDE)
        self.run(start, "way.py")
        monkeypatch.setitem(linecache.cache, "way.py", (0, None, start.splitlines(True), "way.py"))

    def run(self, source, filename="<string>"):
        exec(compile(source, filename, "exec"), vars(self.module))

    def round(self, function):
        """The results of some calls, and then whatever `state()` shows."""
        results = [numbers(function(self.module.X)) for _ in range(5)]
        return [*results, numbers(getattr(self.module, "state", list)())]


def numbers(result):
    return [
        np.array(x.data if isinstance(x, mg.Value) else x) for x in leaves(result) if x is not None
    ]


def history(text, wrap, folder):
    with pytest.MonkeyPatch.context() as monkeypatch:
        program = Program(text, monkeypatch, folder)
        function = wrap(program.module.f)
        rounds = [program.round(function)]
        compiles = getattr(function, "compiles", 0)
        for change in program.changes:
            program.run(change)
            rounds.append(program.round(function))
    return rounds, compiles, getattr(function, "explain", str)()


def check(text, folder):
    expected, *_ = history(text, lambda f: f, folder)
    rounds, compiles, explained = history(text, mg.jit, folder)
    for ours, theirs in zip(leaves(rounds), leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=True)
    assert compiles, explained
    return expected


@pytest.mark.parametrize("text", ways("followed.txt", 3))
def test_a_change_is_followed(text, tmp_path):
    rounds = [repr(each) for each in check(text, tmp_path)]
    assert len(rounds) > 1 and all(map(str.__ne__, rounds, rounds[1:])), "a change does nothing"


@pytest.mark.parametrize("text", ways("everyday.txt", 6))
def test_an_everyday_step_compiles(text, tmp_path):
    check((Path(__file__).parent / "ways" / "model.txt").read_text() + text, tmp_path)


@pytest.mark.parametrize("text", ways("real.txt", 2))
def test_a_compiled_call_is_the_real_one(text, tmp_path):
    for package in re.findall("^import (attrs|pydantic)", text, re.M):
        pytest.importorskip(package)
    check(text, tmp_path)


@pytest.mark.parametrize("text", ways("refused.txt"))
def test_what_cannot_be_repeated_is_refused_at_its_line(text, tmp_path, monkeypatch, capsys):
    """The line to blame ends with a comment, which is part of the remedy."""
    program = Program(text, monkeypatch, tmp_path)
    state = getattr(program.module, "state", list)
    before = repr(state())
    with pytest.raises(mg.TraceError) as refusal:
        mg.jit(program.module.f)(program.module.X)
    message, _, line = str(refusal.value).partition('\n  File "way.py"')
    assert "  # " in line and line.partition("  # ")[2] in message, refusal.value
    assert repr(state()) == before and not capsys.readouterr().out
    assert not any(tmp_path.iterdir())
