"""`vmap` gives what a loop over the rows gives."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F
from tests.ops.samples import sweep

rng = np.random.default_rng(0)
X, W = rng.normal(size=(5, 3)), rng.normal(size=(4, 3))
LABELS = np.array([0, 2, 1, 1, 0])


def compiled(f):
    def last_of_four(*args):
        function = mg.jit(f)
        results = [function(*args) for _ in range(4)]
        assert function.compiles == 1
        return results[-1]

    return last_of_four


both_ways = pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "compiled"])


def loop(f):
    return lambda *args: np.stack([f(*row) for row in zip(*args)])


def energy(w, x):
    return np.where(x > 0, np.sqrt(abs(x)) * w, np.tanh(w @ x)).sum() ** 2


@both_ways
@pytest.mark.parametrize(
    "program",
    [
        lambda each: lambda w: each(lambda x: mg.grad(energy)(w, x))(X),
        lambda each: lambda w: each(lambda x: mg.hessian(energy)(w, x))(X),
        lambda each: lambda w: each(lambda x: mg.jvp(lambda v: energy(v, x), w, x)[1])(X),
        lambda each: lambda w: each(lambda x: mg.jacobian(lambda v: np.outer(v, v * x))(w))(X),
        lambda each: lambda w: each(lambda x: mg.vjp(lambda v: np.sin(v) * v[0], w)[1](x)[0])(X),
        lambda each: mg.grad(lambda w: (each(lambda x: mg.grad(energy)(w, x))(X) ** 2).sum()),
        lambda each: mg.grad(lambda w: each(mg.grad(lambda x: energy(w, x)))(X).std()),
        lambda each: mg.hessian(lambda w: each(lambda x: energy(w, x))(X).sum()),
        lambda each: mg.jacobian(lambda w: each(lambda x: w * x[::-1])(X)),
        lambda each: lambda w: each(lambda v: each(lambda x: mg.grad(energy)(v * w, x))(X))(W),
        lambda each: (
            lambda w: each(mg.grad(lambda v: each(lambda x: energy(v, x))(X).max()))(W * w)
        ),
        lambda each: lambda w: each(lambda v: each(lambda i: mg.take(v * w, i))(LABELS))(W),
    ],
)
def test_it_composes(mode, program):
    assert_allclose(mode(program(mg.vmap))(W[0]), program(loop)(W[0]), rtol=1e-9, atol=1e-12)


@dataclasses.dataclass(frozen=True)
class Line:
    slope: np.ndarray
    intercept: float


def test_axes_nest_as_the_arguments_do():
    def f(line, pair, *, scale):
        return {"y": (line.slope * pair[0] + line.intercept) * scale, "same": pair[1]}

    rows = mg.vmap(f, (Line(-1, None), [1, None]), {"y": 1, "same": None})
    result = rows(Line(X.T, 2.0), (X.T, 7), scale=LABELS)
    assert_allclose(result["y"], (X * X + 2).T * LABELS)
    assert result["same"] == 7
    assert mg.grad(lambda line: line.slope * line.intercept)(Line(2.0, 3.0)) == Line(3, 2)


ITEMS = st.sampled_from(["rows", "vectors", "array", "mask", 1, slice(None), slice(1, None), None])
INDICES = st.lists(ITEMS, min_size=1, max_size=4), st.integers(0, 6), st.booleans()


@pytest.mark.parametrize("times", sweep([1, 8], 2))
def test_any_index(times):
    settings(max_examples=times * settings().max_examples)(given(*INDICES)(_check_an_index))()


def _check_an_index(items, ellipsis_at, is_shared):
    x, each, pairs = rng.normal(size=(2, 3, 3, 3, 3)), np.array([2, 0]), np.array([[1, 1], [0, 2]])
    items = [*items[:ellipsis_at], ..., *items[ellipsis_at:]] if ellipsis_at < 4 else items

    def f(x, i, pair):
        kinds = {"rows": i, "vectors": pair, "array": [[0], [2], [2]], "mask": [True, False, True]}
        index = tuple(kinds[item] if isinstance(item, str) else item for item in items)

        def inner(x):
            y = x * 1
            y[index] = np.sin(x[index])
            return (y * y[::-1]).sum()

        x = x[0] if is_shared else x
        return np.append(mg.grad(inner)(x), mg.vjp(lambda x: x[index], x)[0])

    found = mg.vmap(f, (None if is_shared else 0, 0, 0))(x, each, pairs)
    assert_allclose(found, loop(f)([x, x] if is_shared else x, each, pairs))


@both_ways
def test_gradients_for_each_row_of_a_net(mode):
    def loss(w, x, label):
        return F.cross_entropy(F.linear(x, w).relu()[None], label[None])

    expected = [mg.grad(loss)(W, x, label) for x, label in zip(X, LABELS)]
    assert_allclose(mode(mg.vmap(mg.grad(loss), (None, 0, 0)))(W, X, LABELS), expected)


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.MaxPool2d(2)), (2, 1, 4, 4)),
        (lambda: nn.Sequential(nn.LayerNorm(3), nn.MLP([3, 4, 2])), (2, 3)),
        (lambda: nn.BatchNorm1d(3).eval(), (2, 3)),
        (lambda: nn.Sequential(nn.LSTM(3, 2), lambda pair: pair[0]), (4, 2, 3)),
    ],
)
def test_modules_are_shared_or_stacked(make, shape):
    nets, rows = [make() for _ in range(3)], rng.normal(size=(3, *shape))
    close = {"rtol": 1e-4, "atol": 1e-6}
    assert_allclose(mg.vmap(nets[0])(rows).data, loop(nets[0])(rows).data, **close)
    stacked = nn.stack(nets)
    (mg.vmap(lambda net, x: net(x))(stacked, rows) ** 2).sum().backward()
    for i, net in enumerate(nets):
        (net(rows[i]) ** 2).sum().backward()
        for together, own in zip(stacked.parameters(), net.parameters(), strict=True):
            assert_allclose(together.grad[i], own.grad, **close)


def test_stacked_nets_train_compiled():
    nets = nn.stack(nn.Linear(3, 1) for _ in range(4))

    def loss(x, y):
        return mg.vmap(lambda net: F.mse_loss(net(x)[:, 0], y))(nets).mean()

    result = mg.fit(loss, optim.GD(nets.parameters(), lr=0.5), (X, X @ W[0]), epochs=500, jit=True)
    assert result.losses[-1] < 1e-4 * result.losses[0]


def test_each_row_draws_its_own_numbers_eagerly_and_compiled():
    def draws(f):
        mg.seed(3)
        return np.stack([f(np.ones((3, 4, 50))) for _ in range(4)])

    masks = mg.vmap(mg.vmap(F.dropout))
    assert_array_equal(draws(masks), draws(mg.jit(masks)))
    assert len(np.unique(draws(masks).reshape(-1, 50), axis=0)) == 48


def test_numpys_options_may_be_given_by_position():
    for f in (lambda x: np.any(x > 0, 0, None, True), lambda x: np.argsort(x, 0, "stable")):
        assert_array_equal(mg.vmap(f)(X), loop(f)(X), strict=True)


def test_a_users_primitive_runs_row_by_row():
    total = mg.primitive(lambda g, out, x: g * 2 * x)(lambda x: x.dot(x))
    assert_allclose(mg.vmap(mg.grad(total))(X), 2 * X)
    assert_allclose(mg.grad(lambda x: mg.vmap(total)(x).sum())(X), 2 * X)


@pytest.mark.parametrize(
    "f, args, message",
    [
        (np.add, (X, W), r"args\[0\] of shape \(5, 3\) has 5, args\[1\] of shape \(4, 3\) has 4"),
        (np.add, (X, 2.0), r"args\[1\] has shape \(\).*in_axes=None"),
        (lambda x: x if x[0] > 0 else -x, (X,), r"\(5,\).*np\.where"),
        (lambda x: x[x > 0], (X,), r"np\.where"),
        (lambda i: W[i], (LABELS,), r"mg\.take"),
        (lambda x: Value(x), (X,), r"mg\.grad"),
        (nn.BatchNorm1d(1), (X[..., None],), "eval mode"),
        (lambda x: x * pd.Series(W[0]), (X,), "to_numpy"),
    ],
)
def test_bad_input_is_named(f, args, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.vmap(f)(*args)


@pytest.mark.parametrize("form", [np.array, list, Value])
@pytest.mark.parametrize("function", [np.subtract, mg.subtract])
def test_a_vector_as_long_as_the_batch_is_no_mistake(form, function):
    data, centres = [1.0, 2.0, 6.0], Value([0.0, 1.0, 3.0])
    mg.vmap(lambda c: (function(form(data), c) ** 2).sum())(centres).sum().backward()
    assert centres.grad.tolist() == [-18, -12, 0]


@pytest.mark.parametrize(
    "f",
    [
        *(np.sum, np.sort, np.argsort, np.cumsum, np.median, np.linalg.norm, np.flip, np.std),
        *(np.argmax, np.diag, np.ptp, mg.softmax, mg.grad(np.prod), mg.jacobian(np.cumprod)),
        lambda x: np.searchsorted(x, 0.5),
        lambda x: np.linalg.solve(np.outer(x, x) + np.eye(3), x),
        lambda x: np.ones((2, 3)) @ x @ np.ones((2, 4)),
        lambda x: x[np.argmin(x)] + mg.random.normal(3),
        lambda x: mg.primitive(lambda g, out, x: g)(np.flip)(x),
    ],
)
def test_no_rows_give_no_rows(f):
    one = np.asarray(f(np.array([0.1, 0.2, 0.7])))
    found = mg.vmap(f)(np.zeros((0, 3)))
    assert (found.shape, found.dtype) == ((0, *one.shape), one.dtype)


@pytest.mark.parametrize("index", [lambda c: np.where(c, 0, 1), lambda c: c * 1])
def test_an_index_with_no_axes_picks_a_copy_or_a_view_as_it_does_plainly(index):
    def f(x, c):
        x = x * 1
        row = x[index(c)]
        row += 1
        return x

    x, c = np.ones((2, 2, 3)), np.array([True, False])
    assert_allclose(mg.vmap(f)(x, c), [f(*pair) for pair in zip(x, c)])
