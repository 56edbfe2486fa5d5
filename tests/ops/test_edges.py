"""Gradients where other libraries give NaN, a wrong number or a crash."""

import gc
import math
import sys
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.engine.scalars import ScalarResult

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF = np.inf


def by_backward(f, x):
    value = Value(x)
    f(value).backward()
    return value.grad


def by_create_graph(f, x):
    value = Value(x)
    return mg.gradients(f(value), value, create_graph=True).data


def by_columns(f, x):
    return mg.jacobian(lambda x: f(x) * np.ones(100))(x)[0]


def compiled(f, x):
    gradient = mg.jit(mg.grad(f))
    for _ in range(3):  # traced away from the edge, then run at it
        gradient(np.full(np.shape(x), 0.7) + np.eye(1, np.size(x)).reshape(np.shape(x)))
    return gradient(np.asarray(x))


@pytest.fixture(
    params=[by_backward, lambda f, x: mg.grad(f)(x), by_create_graph, by_columns, compiled],
    ids=["backward", "grad", "create_graph", "columns", "compiled"],
)
def slope(request):
    """Each way of taking a gradient."""
    return lambda f, x: request.param(f, x if type(x) is float else np.array(x, float))


def filled(x):
    y = np.sqrt(x)
    y[0] = 5
    return y.sum()


UNTAKEN = [
    (lambda x: np.where(x >= 0, x, np.sqrt(-x)), 1.0, 1),
    (lambda x: np.where(x > 0, x * np.log(x), 0), 0.0, 0),
    (lambda x: np.where(x > 0, x * np.log(x), 0).sum(), [0, 1, -1], [0, 1, 0]),
    (lambda x: np.where(x == 0, 1, np.sin(x) / x), 0.0, 0),
    (lambda x: np.where(x > 30, x, np.log1p(np.exp(x))), 1000.0, 1),
    (lambda x: np.maximum(np.sqrt(x), 1).sum(), [0, 4], [0, 0.25]),
    (lambda x: np.minimum(1 / x, 2).sum(), [0, 1], [0, -1]),
    (lambda x: np.clip(np.log(x), -5, 5).sum(), [0, 1], [0, 1]),
    (lambda x: mg.relu(np.log(x)).sum(), [0, 2], [0, 0.5]),
    (lambda x: np.max(np.sqrt(x)), [0, 4], [0, 0.25]),
    (lambda x: np.sqrt(x)[1], [0, 4], [0, 0.25]),
    (lambda x: np.sqrt(x)[[1, 1]].sum(), [-1, 4], [0, 0.5]),
    (lambda x: np.sort(np.sqrt(x))[-1], [4, 0], [0.25, 0]),
    (lambda x: np.floor(np.sqrt(x)) + x, 0.0, 1),
    (filled, [0, 4], [0, 0.25]),
    (
        lambda x: np.where([False, True], np.sqrt(x).T.mean(0) ** 2, 0).sum(),
        [[0, 0], [1, 1]],
        [[0, 0], [0.5, 0.5]],
    ),
    (lambda x: np.where([True, False], np.cumsum(np.log(x)), 0).sum(), [2, 0], [0.5, 0]),
    (
        lambda x: np.where([True, False], np.concatenate([x[:1], 1 / x[1:]]), 0).sum(),
        [2, 0],
        [1, 0],
    ),
    (lambda x: np.triu(1 / (x[:, None] - x), 1).sum(), [1, 0], [-1, 1]),
    (lambda x: np.where([True, False], x[0] / np.array([2.0, 0.0]), 0).sum(), [3], [0.5]),
    (lambda x: np.where([True, False], x * np.array([2.0, np.nan]), 0).sum(), 3.0, 2),
]

SINGULAR_FORMULAS = [
    (lambda x: x**2, 0.0, 0),
    (lambda x: x**0, 0.0, 0),
    (lambda x: x**1, 0.0, 1),
    (lambda x: (x ** np.arange(4)).sum(), 0.0, 1),
    (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
    (lambda x: 0**x, 2.0, 0),
    (lambda x: x**3, -2.0, 12),
    (np.prod, [0, 2, 3], [6, 0, 0]),
    (np.prod, [0, 2, 0], [0, 0, 0]),
    (lambda x: np.cumprod(x).sum(), [2, 0, 3], [1, 8, 0]),
    (np.linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    (np.linalg.det, [[0, 0], [0, 0]], [[0, 0], [0, 0]]),
    (np.linalg.det, [[0]], [[1]]),
]

NO_SINGLE_ANSWER = [
    *[(lambda x, p=p: np.linalg.norm(x, p), [0, 0], [0, 0]) for p in (None, 1, 3, 0.5, -1, INF)],
    *[(lambda x, p=p: np.linalg.norm(x, p), [[0, 0]], [[0, 0]]) for p in (None, 2, "nuc")],
    (lambda x: np.linalg.norm(x, axis=1).sum(), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    (np.std, [2, 2, 2], [0, 0, 0]),
    (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    (mg.logsumexp, [-INF, -INF], [0, 0]),
    (lambda x: np.logaddexp(x[0], x[1]), [-INF, -INF], [0, 0]),
    (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
    (lambda x: np.arctan2(x[0], x[1]), [0, 0], [0, 0]),
    (mg.relu, 0.0, 0),
    (abs, 0.0, 0),
]

TIES = [
    (np.max, [1, 1, 0], [0.5, 0.5, 0]),
    (np.min, [1, 0, 0], [0, 0.5, 0.5]),
    (lambda x: np.maximum(x[0], x[1]), [1, 1], [0.5, 0.5]),
    (lambda x: np.minimum(x, x), 1.0, 1),
    (lambda x: np.clip(x, 0, 1).sum(), [0, 1, 2], [1, 1, 0]),
    (lambda x: np.clip(x[0], x[1], x[2]), [0, 0, 1], [1, 0, 0]),
]

OVERFLOWS = [
    (lambda x: np.tanh(x).sum(), [-1000, 1000], [0, 0]),
    (lambda x: mg.sigmoid(x).sum(), [-1000, 1000], [0, 0]),
    (mg.sigmoid, -1000.0, 0),
    (mg.softplus, 1000.0, 1),
    (lambda x: mg.softplus(x).sum(), [-1000, 0, 1000], [0, 0.5, 1]),
    (lambda x: (mg.gelu(x) + mg.gelu(x, "tanh")).sum(), [-1000, 1000], [0, 2]),
    (lambda x: np.logaddexp(x, 0).sum(), [-1000, 0, 1000, -INF], [0, 0.5, 1, 0]),
    (lambda x: mg.softmax(x)[0], [1000, 1000, -1000, -INF], [0.25, -0.25, 0, 0]),
    (lambda x: mg.log_softmax(x)[0], [-1000, 1000, -INF], [1, -1, 0]),
    (mg.logsumexp, [1000, 1000, -INF], [0.5, 0.5, 0]),
]

SHAPES = [
    (lambda x: x[[0, 0, 2]].sum(), [1, 2, 3], [2, 0, 1]),
    (lambda x: x @ np.array([[1.0, 2.0], [3.0, 4.0]]) @ x, [1, 1], [7, 13]),
    (lambda x: x.sum(-1).sum(-1).sum(-1), [[1, 2]], [[1, 1]]),
]


@pytest.mark.parametrize("f, x, expected", UNTAKEN + SINGULAR_FORMULAS + TIES + SHAPES)
def test_the_slope_is_right(slope, f, x, expected):
    assert_allclose(slope(f, x), expected, atol=1e-14)


@pytest.mark.parametrize("f, x, expected", NO_SINGLE_ANSWER)
def test_where_no_slope_is_right_it_is_zero(slope, f, x, expected):
    assert_allclose(slope(f, x), expected, rtol=1e-14)


@pytest.mark.parametrize("f, x, expected", OVERFLOWS)
def test_large_numbers_give_finite_slopes_and_no_warning(slope, f, x, expected):
    with warnings.catch_warnings(action="error"):
        assert_allclose(slope(f, x), expected, atol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.sqrt(x) * np.sqrt(x),
        lambda x: np.where(x >= 0, np.sqrt(x) ** 2, 0),
        lambda x: np.cbrt(x) ** 3,
        lambda x: np.cos(np.sqrt(x)),
    ],
)
def test_an_accidental_zero_does_not_hide_an_infinite_slope(slope, f):
    assert np.isnan(slope(f, 0.0))


def test_a_nan_that_was_chosen_reaches_the_gradient(slope):
    assert np.isnan(slope(lambda x: np.maximum(np.sqrt(x), 0), -1.0))
    assert np.isnan(slope(lambda x: np.clip(np.sqrt(x), 0, 1), -1.0))


@pytest.mark.parametrize(
    "f, x, expected",
    [
        (lambda x: np.where(x > 0, x**1.5, x**2).sum(), [0, -1], [[2, 0], [0, 2]]),
        (lambda x: np.where(x > 0, x * np.log(x), 0).sum(), [0, 2], [[0, 0], [0, 0.5]]),
        (lambda x: (x ** np.arange(4)).sum(), [0], [[2]]),
        (lambda x: (x**2 + x**1 + x**0).sum(), [0], [[2]]),
        (np.prod, [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        (lambda x: np.cumprod(x).sum(), [0, 0, 3], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
        (lambda x: np.linalg.det(x.reshape(2, 2)), [0, 0, 0, 0], np.diag([1, -1, -1, 1])[::-1]),
        (np.linalg.norm, [0, 0], [[np.nan, 0], [0, np.nan]]),
        (lambda x: np.hypot(x[0], x[1]), [0, 0], [[np.nan, 0], [0, np.nan]]),
        (mg.logsumexp, [-INF, -INF], np.zeros((2, 2))),
        (mg.logsumexp, [0, 0, -INF], [[0.25, -0.25, 0], [-0.25, 0.25, 0], [0, 0, 0]]),
        (lambda x: mg.softplus(x).sum(), [0, 1000], [[0.25, 0], [0, 0]]),
        (lambda x: np.sqrt(x).sum(), [0, 1], [[-INF, 0], [0, -0.25]]),
    ],
)
def test_second_derivatives_are_right_there_too(f, x, expected):
    assert_allclose(mg.hessian(f)(np.array(x, float)), expected, atol=1e-14)


def test_the_determinant_has_a_third_derivative_at_a_singular_matrix():
    assert mg.gradcheck(np.linalg.det, np.arange(9.0).reshape(3, 3), order=3)


@pytest.mark.parametrize("copies", [1, 50])
def test_one_infinite_slope_does_not_spoil_the_rest_of_a_jacobian(copies):
    jacobian = mg.jacobian(lambda x: np.tile(np.sqrt(x), copies))
    for f in (jacobian, *[mg.jit(jacobian)] * 3):
        assert_array_equal(f(np.array([0.0, 4.0]))[:2], [[INF, 0], [0, 0.25]])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1, 1)])
def test_empty_and_tiny_arrays_keep_their_shapes(shape):
    x = Value(np.ones(shape))
    (np.tanh(x * 2).sum() + np.prod(x) + np.cumsum(x).sum() + mg.logsumexp(x)).backward()
    assert np.shape(x.grad) == shape
    assert np.shape(mg.jacobian(np.sin)(np.ones(shape))) == shape + shape


@pytest.mark.parametrize("start", [1.0, [1.0]])
def test_a_shared_node_is_visited_once(start):
    y = x = Value(start)
    for _ in range(60):
        y = y + y
    y.backward()
    assert x.grad == 2.0**60


@pytest.mark.parametrize("start", [3.0, [3.0]])
def test_backward_twice_adds_up_on_leaves_alone(start):
    x = Value(start)
    square = x * x
    y = square * x
    y.backward()
    y.backward()
    assert (x.grad, square.grad, y.grad) == (54, 3, 1)


def chain(x, length):
    for _ in range(length):
        x = x + 1.0
    return x


@pytest.mark.parametrize("depth", [50_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_a_graph_far_deeper_than_pythons_stack(depth):
    x = Value(0.0)
    y = chain(x, depth)
    y.backward()
    assert (x.grad, repr(y)) == (1, f"Value({depth}.0)")
    del y


@pytest.mark.parametrize("differentiate", [by_backward, lambda f, x: mg.grad(f)(x)])
@pytest.mark.parametrize("start", [0.0, np.zeros(1)])
def test_the_work_grows_in_step_with_the_depth(differentiate, start):
    def lines_run(length):
        count = 0

        def counter(frame, event, arg):
            nonlocal count
            count += 1
            return counter

        before = sys.gettrace()
        sys.settrace(counter)
        try:
            assert differentiate(lambda x: chain(x, length), start) == 1
        finally:
            sys.settrace(before)
        return count

    assert lines_run(3000) <= 10 * lines_run(300)


def test_a_graph_is_freed_at_once_without_the_cycle_collector():
    def scalar_nodes():
        return sum(type(x) is ScalarResult for x in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before, x, w = scalar_nodes(), Value(1.0), Value(np.ones(3))
        hidden = np.exp(w * chain(x, 100))
        saved = weakref.ref(hidden.raw)
        loss = np.where(w > 0, hidden, 0).sum()
        del hidden
        loss.backward()
        mg.gradients(loss, w, create_graph=True)
        mg.hessian(lambda x: chain(x, 10) ** 2)(1.0)
        assert saved() is not None and scalar_nodes() == before + 100
        del loss
        assert saved() is None and scalar_nodes() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "use",
    [
        lambda w, c: w * c,
        lambda w, c: w * c[:],
        lambda w, c: w @ c,
        lambda w, c: w * pd.Series(c, copy=False),
        lambda w, c: w * Value(c, requires_grad=False),
        lambda w, c: np.einsum("i,i", w, c),
        lambda w, c: np.outer(c, w).trace(),
        lambda w, c: w * np.stack([w, c])[1],
        lambda w, c: w * (0 * w.detach() + c),
    ],
)
def test_backward_uses_the_constant_that_forward_saw(use):
    w, c = Value([5.0, 6.0]), np.array([1.0, 2.0])
    loss = use(w, c).sum()
    c[:] = 9
    loss.backward()
    assert_array_equal(w.grad, [1, 2])


@pytest.mark.parametrize(
    "use",
    [
        lambda w, index: w[index],
        lambda w, index: np.take(w, index),
        lambda w, index: np.take_along_axis(w, index, 0),
        lambda w, index: mg.core.overridables.gather(w, index),
        lambda w, index: np.where(index + [2, 0], 2 * w, 0),
    ],
)
def test_backward_uses_the_index_that_forward_saw(use):
    w, index = Value([5.0, 6.0]), np.array([0, 0])
    loss = use(w, index).sum()
    index[:] = 1
    loss.backward()
    assert_array_equal(w.grad, [2, 0])


def test_types():
    assert by_backward(lambda x: x**2 / 4, 3) == mg.grad(lambda x: x**2 / 4)(3) == 1.5
    x = Value(np.ones(2, np.float32))
    assert {y.dtype for y in (2 * x, x / 2.5, x**2, 2**x, x.mean(), np.where(x > 0, x, 0.5))} == {
        x.dtype
    }


@pytest.mark.parametrize(
    "left", [np.float64(2), np.int8(2), np.array([2, 2]), pd.Series([2.0, 2.0])]
)
def test_numpy_and_pandas_on_the_left_give_one_value(left):
    x = Value([1.0, 3.0])
    for y in (left * x, np.multiply(left, x), left + x, left - x, left / x, left**x):
        assert isinstance(y, Value) and y.shape == (2,)
    (left * x).sum().backward()
    assert_array_equal(x.grad, [2, 2])


def test_a_quiet_exit_from_the_graph_is_an_error():
    with pytest.raises(TypeError, match=r"mg\.exp"):
        mg.grad(lambda x: x * math.exp(x))(1.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_choices_over_many_entries(dtype):
    """Large arrays are masked by their bits, and must come out the same."""
    x = np.random.default_rng(0).normal(size=1000).astype(dtype)

    def f(x):
        chosen = np.where(x > 0, np.sqrt(x), -x) + np.clip(x, -1, 1)
        return np.sum(chosen + mg.relu(x) + np.minimum(x, 0.5))

    expected = np.where(x > 0, 0.5 / np.sqrt(x), -1) + (abs(x) < 1) + (x > 0) + (x < 0.5)
    assert_allclose(mg.grad(f)(x), expected, rtol=1e-6, strict=True)


def test_linspace_between_vectors_as_long_as_itself():
    stop = Value([1.0, 2.0, 3.0])
    np.linspace(0, stop, 3).sum().backward()
    assert stop.grad.tolist() == [1.5] * 3


@pytest.mark.parametrize("entry", [lambda a: a, lambda a: 0, lambda a: np.sin(a)])
@pytest.mark.parametrize("mask", [lambda v: v > 1, lambda v: v[:, 0] > 1])
def test_a_write_through_a_mask_compiles_once_under_grad(mask, entry):
    def f(a):
        v = a * np.arange(6.0).reshape(3, 2)
        v[mask(v)] = entry(a)
        return (v**2).sum()

    slope = mg.jit(mg.grad(f))
    for a in (0.7, 0.3, 1.5, 0.1, 0.7):
        assert slope(a) == pytest.approx((f(a + 1e-6) - f(a - 1e-6)) / 2e-6)
    assert slope.traces == 1
