"""Random programs with views, writes, tables and loops give the plain number, or an error."""

import collections
import textwrap

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, note
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import minigrad as mg

ROWS = np.random.default_rng(0).uniform(-1, 1, (3, 3, 3))
DIRECTION = np.random.default_rng(1).uniform(-1, 1, (3, 3))
FRAME = pd.DataFrame({"p": [0.5, -1.0, 2.0], "q": [1.5, 0.25, -0.75]}, index=[2, 0, 1])

# Each `{kind}` in a phrase is filled with a phrase of that kind. All matrices are 3 by 3.
GRAMMAR = {
    "M": ["a", "b", "c"],
    "V": ["u", "v"],
    "i": ["0", "1", "-1", "pick"],
    "op": ["+=", "-=", "*="],
    "matrix": ["{M}", "{M}.T", "{M}[::-1]", "np.flip({M}, 1)", "{M}[None].squeeze()", "{M}[...]"],
    "vector": ["{V}", "{V}[::-1]", "{matrix}[{i}]", "{matrix}[:, {i}]", "np.unstack({M})[1]"],
    "new matrix": ["np.tanh({matrix} @ {M})", "{matrix}.copy()", "{M}[[2, 0, 1]]", "{M} * s"],
    "new vector": ["np.sin({vector})", "{V} * {vector}", "{M}.mean(0)", "np.roll({V}, 1)"],
    "write": [
        "{M} {op} np.tanh({matrix})",
        "{V} {op} np.cos({vector})",
        "{M} += {matrix}",
        "{matrix}[{i}] {op} np.sin({vector})",
        "{matrix}[{i}][1] = s",
        "{vector}[1:] -= {vector}[:-1]",
        "a[{i}], a[0] = a[0], a[{i}]",
        "{M}[...] = {matrix}",
        "{V}[:] = {new vector}",  # not a view: NumPy garbles a row that is set to its own column
        "{M}[[0, 0, 2]] += 0.5",
        "{matrix}[{M} > 0.31] = 0.25",
        "push({vector}, {new vector})",
        "for row in {matrix}:\n    row /= 1 + (row**2).sum()",
        "s {op} np.sin({vector}[{i}])",
    ],
    "naming": [
        "{M} = {matrix}",
        "{M} = {new matrix}",
        "{V} = {vector}",
        "{V} = {new vector}",
        "s = {vector}[{i}]",
    ],
    "unsure": [
        "{V} = {matrix}.ravel()[2:5]",
        "{M} = {matrix}.reshape(-1).reshape(3, 3)",
        "{V} = np.diagonal({M})",
        "{M} = np.broadcast_to({V}, (3, 3))",
        "{M} = np.einsum('ij->ji', {M})",
    ],
    "column": [
        "s * frame.p",
        "{V} * frame.q",
        "frame.p - {V}",
        "s * series",
        "np.sin(s * frame.q)",
    ],
    "table": [
        "s = ({column}).std()",
        "s = np.var({column}) + ({column}).mean()",
        "s = s * (({column}) > 0.31).std()",
        "s = np.where(({column}) > 0.31, {column}, 0).std()",
        "t = other = {column}\nt += {V}\ns = other.var()",
        "s = (({column}) * frame.q.sort_index()).sum()",
        "s = ({column})[0]",
        "t = frame * s\nt[t > 0.31] = 0\ns = np.mean(t)",
    ],
    "step": [
        "h += np.tanh(h * r)",
        "h[1:] += 0.5 * np.sin(h[:-1] * s)",
        "h[0] = 0.5 * h[0] + r[1]",
        "first = h[:2]\nfirst *= r[0]",
        "h = h[::-1]",
        "h = np.cos(h + {V})",
        "h = {V}",
        "{V} -= 0.1 * r",
    ],
    "start": ["{vector}", "{new vector}", "np.ones(3)"],
    "loop": [
        "def body(h, r):\n{steps}\n    return h, h\n{V}, {M} = scan(body, {start}, np.sin({M}))",
        "def body(carry):\n    n, h = carry\n    r = x[0]\n{steps}\n    return n + 1, h\n"
        "_, {V} = while_loop(lambda carry: carry[0] < 2 + pick, body, (0, {start}), max_steps=5)",
    ],
    "statement": ["{write}"] * 5 + ["{naming}"] * 3 + ["{unsure}", "{loop}"],
}
PROGRAM = """
def f(x):
    a, b, c = x * 1, np.cos(x), np.zeros_like(x)
    u, v, s, pick = a[0], x[1] * 2, x[2, 2], np.argmax(x[0])
{}
    return np.sum(np.sin(a + 2 * b + 3 * c + 4 * u + 5 * v + s) * weights)
"""


@st.composite
def phrases(draw, kind):
    if kind == "steps":
        steps = "\n".join(draw(st.lists(phrases("step"), min_size=1, max_size=3)))
        return textwrap.indent("nonlocal u, v\n" + steps, "    ")
    text, *holes = draw(st.sampled_from(GRAMMAR[kind])).split("{")
    for hole in holes:
        inner, rest = hole.split("}")
        text += draw(phrases(inner)) + rest
    return text


@st.composite
def programs(draw):
    lines = draw(st.lists(phrases("statement"), min_size=2, max_size=7))
    if draw(st.sampled_from([False, False, False, True])):
        lines.insert(draw(st.integers(0, len(lines))), draw(phrases("table")))
    return PROGRAM.format(textwrap.indent("\n".join(lines), "    "))


def push(array, change):
    array += change


def plain_scan(body, carry, xs):
    ys = []
    for x in xs:
        carry, y = body(carry.copy(), x)
        carry = carry.copy()
        ys.append(y.copy())
    return carry, np.stack(ys)


def plain_while_loop(condition, body, carry, max_steps):
    carry = carry[0], carry[1].copy()
    while condition(carry):
        count, array = body(carry)
        carry = count, array.copy()
    return carry


def defined(source, scan, while_loop):
    names = {"np": np, "push": push, "frame": FRAME, "series": pl.Series([1.0, 0.5, -2.0])}
    names |= {"weights": DIRECTION.T, "scan": scan, "while_loop": while_loop}
    exec(source, names)
    return names["f"]


def along(value, gradient):
    return value, np.sum(gradient * DIRECTION, axis=(-2, -1))


def row_by_row(f):
    return along(*map(np.array, zip(*map(f, ROWS))))


def around_vmap(f):
    values, pull_back = mg.vjp(mg.vmap(f), ROWS)
    return along(values, *pull_back(np.ones(3)))


def compiled(f):
    function = mg.jit(mg.value_and_grad(f))
    row_by_row(function)
    return row_by_row(function)


WAYS = {
    "plainly": lambda f: ([f(x.copy()) for x in ROWS],),
    "grad": lambda f: row_by_row(mg.value_and_grad(f)),
    "vmap": lambda f: (mg.vmap(f)(ROWS),),
    "vmap of grad": lambda f: along(*mg.vmap(mg.value_and_grad(f))(ROWS)),
    "grad of vmap": around_vmap,
    "jit": lambda f: (list(map(mg.jit(f), [*ROWS, *ROWS]))[3:],),
    "jit of grad": compiled,
}


@pytest.mark.parametrize("way", WAYS)
def test_the_same_number_or_an_error(way):
    outcomes = collections.Counter()

    @given(programs())
    def check(source):
        note(source)
        plain = defined(source, plain_scan, plain_while_loop)
        try:
            values = [plain(x) for x in ROWS]
        except (TypeError, ValueError):  # such as a write to a broadcast
            return
        step = 1e-6 * DIRECTION
        slopes = [(plain(x + step) - plain(x - step)) / 2e-6 for x in ROWS]
        try:
            found = WAYS[way](defined(source, mg.scan, mg.while_loop))
        except (TypeError, ValueError, mg.TraceError):
            outcomes["refused"] += 1
            return
        outcomes["ran"] += 1
        assert_allclose(found[0], values, rtol=1e-9, atol=1e-9)
        for slope in found[1:]:
            assert_allclose(slope, slopes, rtol=1e-4, atol=1e-5)

    check()
    assert outcomes["ran"] > outcomes["refused"], outcomes
