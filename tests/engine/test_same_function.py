"""A function of pandas or Polars data is the same function when it is differentiated."""

import operator

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value

FRAME = pd.DataFrame(
    {"x": [1.0, 4.0, 2.0, 8.0], "y": [3.0, 1.0, 7.0, 5.0], "layer": [0.5, 1.0, 3.0, 2.0]},
    index=[3, 1, 0, 2],
)


def accumulated(a, t):
    total = other_name = a * t["x"]
    total += t["y"]
    return other_name.std()


def huber(a, t):
    error = t["y"] - a * t["x"]
    return np.where(abs(error) < 3, error**2, 3 * abs(error)).std()


EVERY_LIBRARYS = [
    lambda a, t: ((a * t["x"] - t["y"]) ** 2).mean(),
    lambda a, t: (a * t["x"] - t["y"]).std(),
    lambda a, t: (-np.exp(a * t["x"] / 9)).abs().var(ddof=0) + (a / t["y"]).max(),
    lambda a, t: (np.ones(4) * a + a * t["x"]).var(),
    lambda a, t: mg.tanh(a * t["x"] / 9).std() + np.linalg.norm(a * t["x"]) + sum(a * t["y"]),
    lambda a, t: ((a * np.ones(4)) @ t).std(),
    lambda a, t: a * (a * t["x"] > 2).mean(),
    accumulated,
]
SAME = [
    *EVERY_LIBRARYS,
    huber,
    lambda a, t: (t["y"] - t["x"] * a).var(ddof=0) + np.std(t["y"] - a * t["x"]),
    lambda a, t: (a * t["x"]).clip(2, 9).var() + (a * t["x"]).clip(upper=5).std(),
    lambda a, t: np.maximum(t["y"], a * t["x"]).std() + np.clip(t["x"], None, 2 * a).std(),
    lambda a, t: np.where(t["x"] > 2, a * t["x"], a * t["y"].sort_values()).std(),
    lambda a, t: (a * t["x"]) @ t["y"] + (np.eye(4) @ (a * t["x"])).std(),
    lambda a, t: ((a * t["x"] > 2) * a).std() + (~(a * t["x"] > 2) & (t["y"] > 0)).sum(),
    lambda a, t: mg.nn.functional.mse_loss(np.sin(t * a), np.ones((4, 3))),
]


@pytest.mark.parametrize("f", SAME)
def test_it_gives_the_plain_number(f):
    value, slope = mg.value_and_grad(f)(1.5, FRAME)
    assert_allclose(value, f(1.5, FRAME))
    assert_allclose(slope, (f(1.5 + 1e-6, FRAME) - f(1.5 - 1e-6, FRAME)) / 2e-6, 1e-6)


@pytest.mark.parametrize("f", SAME)
def test_and_so_it_does_compiled(f):
    function = mg.jit(mg.value_and_grad(f))
    for turn in range(5):
        assert_allclose(function(1.5, FRAME + turn)[0], f(1.5, FRAME + turn))


@pytest.mark.parametrize("f", EVERY_LIBRARYS)
def test_so_it_does_for_polars(f):
    table = pl.DataFrame(FRAME.to_dict("list"))
    assert_allclose(mg.value_and_grad(f)(1.5, table)[0], f(1.5, table))


def test_a_comparison_gives_pandas_own_column():
    pd.testing.assert_series_equal(Value(2.0) * x > 3, 2.0 * x > 3, check_names=False)


def test_an_argument_that_is_a_table_stays_one():
    for table, f in [(x, lambda s: s.std()), (FRAME, lambda t: mg.std(t))]:
        assert_allclose(mg.value_and_grad(f)(table)[0], f(table))
        assert mg.gradcheck(f, table)


x, y = FRAME["x"], FRAME["y"]
POLARS = pl.Series([1.0, 2.0])
MASKED = np.ma.masked_array([1.0, 2.0], [False, True])


@pytest.mark.parametrize(
    "f, advice",
    [
        (lambda a: (y.sort_values() - a * x).sum(), "align"),
        (lambda a: np.hypot(a * x, y.reset_index(drop=True)).sum(), "align"),
        (lambda a: ((a * x > 2) * (a * y.sort_values())).sum(), "align"),
        (lambda a: ((a * x)[1:] - (a * x)[:-1]).sum(), "to_numpy"),
        (lambda a: operator.setitem(a * x, 0, 1), "to_numpy"),
        (lambda a: operator.setitem(z := FRAME * a, z > 2.5, 0), "to_numpy"),
        (lambda a: (a * x).cumsum().sum(), "to_numpy"),
        (lambda a: (a * x).argmax() * a, "to_numpy"),
        (lambda a: (a * x).clip(np.nan, 3).sum(), "to_numpy"),
        (lambda a: np.flip(a * x).sum(), "to_numpy"),
        (lambda a: (FRAME * a).mean(), "to_numpy"),
        (lambda a: (a * POLARS).std(0), "to_numpy"),
        (lambda a: np.clip(a * POLARS, 0, 2).std(), "to_numpy"),
        (lambda a: (a * np.eye(2) @ POLARS).std(), "to_numpy"),
        (lambda a: a * (a * pl.Series([1.0, np.nan]) > 0).sum(), "to_numpy"),
        (lambda a: np.sum(a * pl.DataFrame({"x": POLARS})), "to_numpy"),
        (lambda a: mg.vmap(lambda b: (b > x).std())(a * np.ones(2)).sum(), "to_numpy"),
        (lambda a: (a * x) @ y.sort_index(), "align"),
        (lambda a: (FRAME * a - FRAME[["y", "x", "layer"]]).sum().sum(), "to_numpy"),
        (lambda a: (a * x.where(x > 1)).mean(), "dropna"),
        (lambda a: np.sum(np.log(a * x - 2)), "dropna"),
        (lambda a: sum(FRAME * a), "to_numpy"),
        (lambda a: (FRAME @ (a * np.ones(3))).sum(), r"frame\.to_numpy\(\) @ v"),
        (lambda a: (np.matrix([[1, 2], [3, 4]]) * (a * np.eye(2))).sum(), "asarray"),
        (lambda a: ((a * np.eye(2) + np.matrix([[1, 2], [3, 4]])) ** 2).sum(), "asarray"),
        (lambda a: (a * np.ones(2) * [MASKED, MASKED]).sum(), "filled"),
        (lambda a: Value([[MASKED]]).sum() * a, "filled"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_would_differ_is_an_error(f, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mg.grad(f)(1.5)


def test_a_tables_own_methods_say_what_to_write():
    with pytest.raises(AttributeError, match="to_numpy"):
        (Value(2.0) * x.where(x > 1)).median()


def test_a_compiled_function_checks_the_labels_at_every_call():
    slope = mg.jit(mg.grad(lambda a, x, y: ((y - a * x) ** 2).sum()))
    for turn in range(5):
        assert_allclose(slope(1.0, x + turn, y), -2 * ((y - x - turn) * (x + turn)).sum())
    with pytest.raises(ValueError, match="align"):
        slope(1.0, x, y.sort_values())


def test_gradcheck_sees_that_it_is_another_function():
    with pytest.raises(mg.GradcheckError, match="called plainly"):
        mg.gradcheck(lambda x: x * (2 if isinstance(x, float) else 3), 1.0)


def _add_squares(total, x):
    for entry in x:
        total += entry * entry


@pytest.mark.parametrize("start", [np.zeros_like, lambda v: np.where(v > 0, v, 0)])
def test_an_array_with_no_axes_is_written_in_place(start):
    def f(x):
        total = start(x[0])
        _add_squares(total, x)
        return total + x[1]

    x = np.array([1.0, 2.0])
    assert mg.value_and_grad(f)(x)[0] == mg.vmap(f)(x[None])[0] == f(x)
    assert mg.gradcheck(f, x)


def test_a_number_under_grad_is_not_looked_up_by_identity():
    with pytest.raises(TypeError, match="item"):
        mg.grad(lambda x: x * {1.0: 10.0}.get(np.floor(x), 1.0))(1.5)


def test_vmap_writes_to_its_own_copy_of_a_shared_argument():
    def f(x, k):
        k *= 2
        return x * k

    k = np.ones(2)
    assert mg.vmap(f, (0, None))(np.ones((1, 2)), k).tolist() == [[2, 2]] and k.tolist() == [1, 1]


@pytest.mark.parametrize(
    "same",
    [
        lambda x: np.nan_to_num(x, copy=False),
        lambda x: np.nan_to_num(x, copy=None),
        lambda x: np.astype(x, x.dtype, copy=None),
        lambda x: np.linalg.matrix_power(x, 1),
    ],
)
def test_a_call_that_gives_its_argument_back_still_does(same):
    def f(x):
        y = same(x)
        y *= 2
        return x.sum()

    assert mg.value_and_grad(f)(np.ones((2, 2)))[0] == f(np.ones((2, 2))) == 8
