"""Compiled code keeps Python's meaning, and pandas', where it is not a processor's or NumPy's."""

import argparse
import collections
import copy
import dataclasses
import functools
import types
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pytest

import minigrad as mg
from minigrad import Value, nn
from minigrad.nn import functional as F
from tests.jit.test_changes import agree, follows

X = np.arange(12.0) - 3
LARGE = np.sin(np.arange(5000.0))
BYTES = np.arange(200, dtype=np.uint8)
W = Value(2.0)


def matches(function, arguments):
    """Call it three times on each argument: it must give or raise what the plain function does."""
    compiled = mg.jit(function)
    for argument in arguments:
        try:
            function(argument)
        except Exception as error:
            with pytest.raises(type(error)):
                compiled(argument)
        else:
            agree(compiled, argument)
    assert compiled.compiles
    return compiled


def inverse_or_zero(t):
    try:
        return 1 / t
    except ZeroDivisionError:
        return 0.0


def is_positive_definite(matrix):
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def sorted_in_place(x):
    numbers = LARGE.copy()
    numbers.sort()
    return x * numbers[0]


def written_through(x):
    x = x * 1
    for result in (np.tile(x, 1), np.roll(x, 0), np.pad(x, 0), np.flip(x), np.stack([x])):
        result += 1
    return x


def add_to_row(row):
    matrix = LARGE.reshape(50, 100).copy()
    matrix[row] += 1
    return matrix


CASES = {
    "division by zero": (lambda t: 1 / t, [1.0, 2.0, 0.0]),
    "a caught error": (inverse_or_zero, [0.0, 2.0, 0.0]),
    "a complex root": (lambda t: t**0.5, [1.0, 2.0, -1.0]),
    "overflow": (lambda t: 10.0**t, [1.0, 2.0, 400.0]),
    "long integers": (lambda n: (n * n / n, (n + n) / n), [1, 2, 3, 2**40, 2**62, 2**70]),
    "the types of numbers": (lambda t: (+t, *divmod(t, 2), t == "auto"), [1.0, 2.5]),
    "an integer beside bytes": (lambda n: (n > LARGE.astype("u1"), n), [1, 2, 300, -1]),
    "an integer added to bytes": (lambda n: BYTES + n, [1, 2, 300, -1]),
    "the top bit": (lambda x: x.sum(), [np.array([2**63 + 5], np.uint64)]),
    "a reshape": (lambda n: LARGE.reshape(n, -1).copy(), [1, 2, 4, 5]),
    "a broadcast": (lambda n: np.broadcast_to(LARGE, (n, 5000)) + 0, [1, 0, 2, 3]),
    "a repeated list": (lambda n: len([0] * n), [1, 2, 3]),
    "a plain array scaled in place": (lambda t: np.ones(3).__imul__(t), [1.0, 2.0]),
    "a length that data decides": (lambda x: len(np.setdiff1d(x, [0.0])), [X, X * 0]),
    "a call made for its error": (is_positive_definite, [np.eye(2), -np.eye(2), np.eye(2)]),
    "an error at first": (is_positive_definite, [-np.eye(2), np.eye(2)]),
    "a sort in place": (sorted_in_place, [X, X + 1]),
    "copies and views": (written_through, [X, X + 1]),
    "a write to a chosen row": (add_to_row, [0, 1, 2]),
    "the copy module": (lambda x: copy.deepcopy(x) + copy.copy(x) + x.real, [X, X + 1]),
    "a masked argument": (lambda x: x.sum(), [np.ma.array(X, mask=k < X) for k in (0, 1)]),
    "a complex argument": (lambda z: np.abs(z), [X + 1j, X + 2j]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_it_matches(name):
    matches(*CASES[name])


def test_an_integer_that_always_changes_may_be_multiplied_and_be_an_index():
    assert matches(lambda n: X * (2 * n), range(9)).compiles == 2
    assert matches(lambda n: X[n] * W, range(9)).compiles <= 3
    assert matches(lambda rows: X[rows] * W, np.arange(12).reshape(6, 2)).compiles == 1


def test_calls_back_to_python_give_all_their_results():
    calls = []
    forward = mg.primitive(lambda g, out, x: g)(lambda x: calls.append(1) or x)
    f = mg.jit(lambda x: (forward(x), np.linalg.svd(x.reshape(3, 4))))
    for _ in range(3):
        _, (left, values, right) = f(X)
    np.testing.assert_allclose(left * values @ right[:3], X.reshape(3, 4), atol=1e-12)
    assert len(calls) == 3


def test_a_primitive_may_run_any_code_even_on_constants():
    text = bytearray(b"a")
    checksum = mg.primitive(lambda g, out, x: g)(lambda x: x + zlib.crc32(text) % 7)
    f = follows(lambda x: checksum(x) + checksum(1.0), lambda: text.extend(b"b"))
    assert f.traces == 1


def test_a_primitive_may_read_an_inner_gradient():
    hidden = []
    shifted = mg.primitive(lambda g, out, x: g)(lambda x: x + np.asarray(hidden[0].grad))

    @mg.jit
    def f(x):
        hidden.append(Value(np.ones_like(X)) * 2)
        (3 * hidden[0]).sum().backward()
        result = shifted(x)
        hidden.clear()
        return result

    np.testing.assert_array_equal(f(X), X + 3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_tables_own_methods_and_columns(frame):
    def f(table):
        scaled = (table["a"] - table["a"].mean()) / table["a"].std()
        return W * scaled.to_numpy() + table["b"].sum() + len(table)

    tables = [frame({"a": X**k, "b": X * k, "text": ["u"] * 12}) for k in (1, 2, 3)]
    assert matches(f, tables).traces == 1
    matches(lambda table: W * table["a"] * table["a"].median(), [*tables, frame({"b": X})])


def test_a_number_on_either_side_of_a_column_is_an_input():
    column = pd.Series(X)
    assert matches(lambda k: (k * column - k).sum() + (column / k).sum(), [1.0, 2.0]).traces == 1


def test_the_rows_of_a_table_as_named_tuples():
    frame = pd.DataFrame({"a": X, "b": X * X})
    matches(mg.grad(lambda k: sum((row.a * k - row.b) ** 2 for row in frame.itertuples())), [1.0])


def test_pandas_skips_nan_and_aligns_rows():
    column = pd.Series(X)
    matches(lambda s: W * s.mean() + np.sum(s), [column, column.where(column > 0)])
    matches(lambda pair: W * (pair[0] - pair[1]), [(column, column), (column, column[::-1])])
    double = mg.jit(lambda s: s * 2)
    for k in range(3):
        pd.testing.assert_series_equal(double(column + k), (column + k) * 2)


@pytest.mark.parametrize("library", [pd, pl])
def test_batches_of_a_table_compile_once(library):
    layer = nn.Linear(2, 3)
    batches = [
        (library.DataFrame({"a": X + k, "b": X}), library.Series((np.arange(12) + k) % 3))
        for k in range(4)
    ]
    assert matches(lambda batch: F.cross_entropy(layer(batch[0]), batch[1]), batches).traces == 1


def test_a_table_that_is_made_inside_may_be_changed():
    def f(table):
        chosen = table[["a"]] * 2
        chosen["b"] = 1.0
        chosen.iloc[0, 0] = 7.0
        return W * chosen["a"] + chosen["b"].sum(), chosen

    matches(f, [pd.DataFrame({"a": X * k}) for k in (1, 2)])


def test_a_table_argument_cannot_be_changed():
    with pytest.raises(mg.TraceError, match="changed inside"):
        mg.jit(lambda table: table.insert(0, "b", 1.0))(pd.DataFrame({"a": X}))


@dataclasses.dataclass(frozen=True)
class Batch:
    x: np.ndarray
    scale: float


def test_dataclasses_go_in_and_come_out():
    f = mg.jit(lambda batch: (Batch(batch.x * batch.scale, 1.0), collections.OrderedDict(a=1)))
    for k in range(6):
        result, ordered = f(Batch(X + k, float(k)))
        assert type(result) is Batch and (result.x == (X + k) * k).all()
    assert (f.traces, f.compiles, type(ordered)) == (2, 1, collections.OrderedDict)


@pytest.mark.parametrize("in_place", [False, True])
def test_one_step_changes_two_dataclasses_in_turn(in_place):
    State = dataclasses.make_dataclass("State", ["total", "count"])

    @mg.jit
    def step(state, x):
        state.total = state.total.__iadd__(x) if in_place else state.total + x
        state.count += 1

    states = [State(X * 0, 0), State(X * 1, 1)]
    for state in states * 6:
        step(state, X)
    assert [(s.total[0], s.count) for s in states] == [(-18, 6), (-21, 7)] and step.compiles


def test_parsed_command_line_arguments():
    args = argparse.Namespace(scale=1.0, unread=iter([]))
    follows(lambda x: x * args.scale, lambda: setattr(args, "scale", 2.0))


def test_a_later_cell_hides_a_builtin_or_overrides_a_method():
    notebook = {}
    exec("def f(x): return abs(x)", notebook)
    follows(notebook["f"], lambda: exec("abs = lambda x: -x", notebook))

    class Layer(nn.Linear):
        pass

    layer = Layer(3, 2)
    follows(lambda x: layer(x), lambda: setattr(Layer, "forward", lambda self, x: x + 1))


def test_a_subclass_of_value_with_settings_of_its_own():
    class Scaled(Value):
        def scaled(self):
            return self * self.scale

    value = Scaled(1.0)
    value.scale = 1.0
    follows(lambda x: value.scaled() * x, lambda: setattr(value, "scale", 2.0))
    follows(lambda v: v.scaled(), lambda: setattr(value, "scale", 3.0), args=(value,))


def test_a_helper_behind_single_dispatch():
    scale = [1.0]
    helper = functools.singledispatch(lambda x: x * scale[0])
    follows(lambda x: helper(x), lambda: scale.__setitem__(0, 2.0))


def test_an_array_reached_as_a_global_and_as_a_modules_attribute():
    module = types.ModuleType("data")
    exec("def total(): return A.sum()", vars(module))
    module.A = LARGE.copy()
    follows(lambda x: x * module.total() * module.A[1], lambda: module.A.fill(2))
