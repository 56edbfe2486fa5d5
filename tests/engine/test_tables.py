"""pandas and Polars data gives what the same numbers give as an array."""

import operator

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

COLUMNS = {
    "size": [0.5, 2.0, 1.0, 1.5, 0.25],
    "rooms": [1, 3, 2, 2, 1],
    "garden": [True, False, True, True, False],
    "price": [0.8, 1.0, 1.5, 2.0, 0.1],
    "kind": [0, 2, 1, 1, 0],
}
FEATURES = ["size", "rooms", "garden"]
X = np.array([COLUMNS[name] for name in FEATURES]).T
PRICE, KIND = np.array(COLUMNS["price"]), np.array(COLUMNS["kind"])
MAKERS = {
    "pandas": pd.DataFrame,
    "pandas, odd index": lambda columns: pd.DataFrame(columns, index=[9, 3, 3, 0, 1]),
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "polars": pl.DataFrame,
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@pytest.fixture
def frame(make):
    return make(COLUMNS)


def test_values(frame):
    assert_array_equal(Value(frame[FEATURES]).data, X, strict=True)
    assert_array_equal(Value(frame["rooms"]).data, X[:, 1], strict=True)
    w = Value(np.ones(5))
    ((w * frame["size"]).sum() + (w @ frame[FEATURES]).sum()).backward()
    assert_allclose(w.grad, X[:, 0] + X.sum(axis=1))


def test_pandas_on_the_left_stays_on_the_graph():
    frame, slope, w = pd.DataFrame(COLUMNS), Value(2.0), Value(np.ones(3))
    (frame["price"] - frame["size"] * slope).sum().backward()
    assert slope.grad == -X[:, 0].sum()
    mg.sum(frame[FEATURES] * w).backward()
    assert_allclose(w.grad, X.sum(axis=0))


@pytest.mark.parametrize("w", [Value(2.0), Value(np.ones(5))])
def test_polars_on_the_left_fails_loudly(w):
    with pytest.raises(TypeError):
        pl.DataFrame(COLUMNS)["size"] * w


def test_layers_and_losses(frame):
    model = nn.MLP([3, 4, 3])
    scores = model(X)
    assert_allclose(model(frame[FEATURES]).data, scores.data, atol=1e-6, strict=True)
    assert F.cross_entropy(scores, frame["kind"]).item() == F.cross_entropy(scores, KIND).item()
    for loss in (F.ssr, F.mse_loss, F.l1_loss):
        assert loss(scores[:, 0], frame["price"]).item() == loss(scores[:, 0], PRICE).item()
    table = nn.Embedding(3, 2)
    assert_array_equal(table(frame["kind"]).data, table(KIND).data)


def fitted(data, jit):
    mg.seed(0)
    model = nn.Linear(3, 3)
    optimizer = optim.Adam(model.parameters(), lr=0.1)

    def loss(x, kind):
        return F.cross_entropy(model(x), kind)

    return mg.fit(loss, optimizer, data, epochs=4, batch_size=2, jit=jit).losses


@pytest.mark.parametrize("jit", [False, True])
def test_fit(frame, jit):
    assert_allclose(fitted((frame[FEATURES], frame["kind"]), jit), fitted((X, KIND), False), 1e-5)


def test_jit_follows_each_new_table(make):
    w = Value([1.0, -2.0, 0.5])
    error = mg.jit(lambda x, y: F.ssr(w @ np.transpose(x), y))
    for turn in range(5):
        frame = make({**COLUMNS, "price": PRICE + turn / 3})
        expected = ((X @ w.data - PRICE - turn / 3) ** 2).sum()
        assert error(frame[FEATURES], frame["price"]).item() == pytest.approx(expected)


def test_text_and_gaps_are_named(make):
    frame = make({**COLUMNS, "town": list("abcde"), "gap": [1.5, 2.0, None, 4.0, 5.0]})
    w = Value(1.0)

    def fit(column):
        mg.fit(lambda x: (w * x).sum(), optim.GD([w], lr=0.1), (column,), epochs=1)

    for use, data in [
        (Value, frame["town"]),
        (Value, frame[["size", "town"]]),
        (fit, frame["town"]),
    ]:
        with pytest.raises(TypeError, match="text"):
            use(data)
    with pytest.raises((TypeError, ValueError), match="row 2"):
        fit(frame["gap"])
    assert w.data == 1.0


def compiled(f):
    function = mg.jit(f)
    return lambda *args: [function(*args) for _ in range(3)][-1]


MODES = pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "compiled"])
WHOLE, GAPPY = (pd.Series([1, x, 2, 3], dtype="Float64") for x in (4, None))
PLAIN = pd.Series([0.5, 1.0, 2.0, 4.0])
DROP_NAN = [
    lambda a, x: (a * x > 1).mean() * a,
    lambda a, x: (a * PLAIN != x).sum() * a,
    lambda a, x: (PLAIN - a * x < 0).mean() * a,
    lambda a, x: np.isnan(a * x).mean() * a,
    lambda a, x: np.fmax(a * x, 1).mean(),
]


@MODES
@pytest.mark.parametrize("f", DROP_NAN)
def test_na_is_not_lost(f, mode):
    function = mode(mg.value_and_grad(f))
    for column in (WHOLE, GAPPY.astype(float)):
        assert_allclose(function(0.7, column)[0], f(0.7, column))
    with pytest.raises(ValueError, match="dropna"):
        function(0.7, GAPPY)


def test_na_may_be_skipped():
    slope = mg.grad(lambda a: np.where(GAPPY.notna(), np.exp(a * GAPPY), 0).sum())
    assert slope(0.0) == 6


@MODES
@pytest.mark.parametrize("array", [WHOLE.values, PLAIN.array, WHOLE.astype("Int64").array])
def test_pandas_own_arrays_keep_their_meaning(array, mode):
    for f in (
        lambda a, x: (a * x).std(),
        lambda a, x: (x - a * PLAIN).var() + np.exp(x * a).std(),
        lambda a, x: (a * x + PLAIN).std() + (a * x > 1).mean(),
    ):
        assert_allclose(mode(mg.value_and_grad(f))(0.7, array)[0], f(0.7, array))


def test_pandas_own_arrays_lose_no_gap_and_no_label():
    with pytest.raises(ValueError, match="dropna"):
        (Value(1.0) * GAPPY.array).sum()
    with pytest.raises(ValueError, match="dropna"):
        (Value(1.0) * GAPPY.array + PLAIN) > 1  # noqa: B015
    with pytest.raises(ValueError, match="labels differ"):
        Value(1.0) * WHOLE.array + PLAIN + PLAIN[::-1]


@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul, operator.ipow])
@pytest.mark.parametrize("table", [PLAIN, PLAIN.to_frame()], ids=["column", "frame"])
def test_a_table_cannot_be_updated_by_a_value(table, update):
    with pytest.raises(TypeError, match=r"write `a = a \+ v`"):
        update(table.copy(), Value(2.0))
