"""NumPy's writers, its reductions beside NaN, and `np.array` of single Values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from tests.ops.samples import sweep
from tests.ops.test_ops import differences

P = np.array([0.6, -1.3, 0.9])


def added(v):
    table = np.zeros_like(np.outer(v, v))
    row = table[1]
    np.add.at(table, ([1, 1, 0], [2, 2, 0]), v * v)
    np.add.at(row, [0, 0], v[0])
    np.add.at(table, [2, 2], 1)
    return table * row


def filled(v):
    tall, cube = np.outer(np.tile(v, 3), v), v[:, None, None] * np.outer(v, v)
    np.fill_diagonal(tall, v[:2] ** 2, wrap=True)
    np.fill_diagonal(cube, 0)
    return tall + cube.reshape(9, 3)


def matrix(v):
    return np.array([[v[0], 1.0, v[1]], [0, v[2] ** 2, 2], [v[1], 3, v[0] * v[2]]])


def in_a_loop(v):
    outer = matrix(v) / 9

    def step(y, _):
        return np.dot(outer, y) + outer @ y + np.array([y[1], -y[0], v[2]]) / 3, None

    return mg.scan(step, v, np.arange(40))[0]


def only_from_outside(v):
    outer = matrix(v) / 9
    return mg.scan(lambda y, _: (np.dot(outer, y) + outer[0] * y + 1, None), P, np.arange(40))[0]


USES = {
    "add.at": added,
    "fill_diagonal": filled,
    "a vector": lambda v: v + 0.1 * np.array([v[1], -v[0], 1.0]),
    "by itself": lambda v: np.sin(np.array([v[1], -v[0]]) * 2) * np.sum([v[0], v[2]]),
    "a matrix": lambda v: matrix(v) @ v + np.linalg.solve(matrix(v), v) + mg.det(matrix(v)),
    "nested lists": lambda v: np.stack([[v[0], v[1]], [2.0, v[2]]]) @ mg.stack([[v[0]], [1]]),
    "np.full": lambda v: np.full(3, v[0]) * v,
    "across levels": lambda v: mg.vmap(lambda x: v * np.array([x, x * v[0], 2]))(v),
    "under an inner grad": lambda v: mg.vmap(mg.grad(lambda x: v @ np.array([x, x * x, v[0]])))(v),
    "a loop": in_a_loop,
    "from outside a loop": only_from_outside,
}


def loss_of(name):
    return lambda v: mg.sum(mg.sin(mg.divide(USES[name](v), 5)))


@pytest.mark.parametrize("name", USES)
def test_values_and_two_derivatives_eagerly_and_under_vmap(name):
    loss, rows = loss_of(name), np.stack([P, P * 0.9])
    assert_allclose(loss(Value(P)).data, loss(P))
    assert_allclose(mg.grad(loss)(P), np.ravel(list(differences(loss, [P]))), rtol=1e-6)
    bends = list(differences(mg.grad(loss), [P]))
    assert_allclose(mg.hessian(loss)(P), bends, rtol=1e-6, atol=1e-8)
    slopes = [mg.grad(loss)(row) for row in rows]
    assert_allclose(mg.vmap(loss)(rows), [loss(row) for row in rows])
    assert_allclose(mg.vmap(mg.grad(loss))(rows), slopes)
    assert_allclose(mg.grad(lambda x: mg.vmap(loss)(x).sum())(rows), slopes)


@pytest.mark.parametrize("name", sweep([name for name in USES if name != "a loop"], 4))
def test_compiled(name):
    slope = mg.grad(loss_of(name))
    compiled = mg.jit(slope)
    for p in (P, P * 0.9, P * 0.8):
        assert_allclose(compiled(p), slope(p))
    assert compiled.compiles == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_add_at_compiles_on_plain_arrays_and_in_a_loop(dtype):
    def tally(x, places):
        def step(counts, row):
            np.add.at(counts, places, row)
            return counts, None

        first = x * 2
        np.add.at(first, places[::-1], x[:3])
        return mg.scan(step, first, x)[0]

    compiled, x = mg.jit(tally), np.arange(5, dtype=dtype)
    for places in np.array([[3, 1, 1], [0, 0, 0], [4, -1, 2]]):
        assert_array_equal(compiled(x, places), tally(x, places), strict=True)
    assert compiled.compiles == 1


def test_an_array_of_values_is_a_result_and_an_argument():
    assert_array_equal(mg.jacobian(lambda y: np.array([y[1], -y[0]]))(P[:2]), [[0, 1], [-1, 0]])
    assert_array_equal(mg.vmap(lambda x: np.array([x, 1.0]))(P), np.c_[P, np.ones(3)])
    twice = mg.primitive(lambda g, out, x: 2 * g)(lambda x: 2 * x.astype(float))
    assert mg.grad(lambda x: twice(np.array([x, x * x])).sum())(3.0) == 14


@pytest.mark.parametrize(
    "use", [lambda a: a * (1 + 2j), lambda a: 1j + 2 * np.sin(a), lambda a: a * np.array([1j, 2])]
)
def test_an_array_of_values_takes_no_complex_number(use):
    def loss(y, join=np.array):
        return use(join([y[1], -y[0]])).imag.sum() + y[0]

    for run in mg.grad(loss), mg.jit(mg.grad(loss)), mg.hessian(loss):
        with pytest.raises(TypeError, match="np.stack"):
            run(P)
    for run in mg.vmap(loss), mg.vmap(mg.grad(loss)):
        with pytest.raises(TypeError, match="np.stack"):
            run(np.stack([P, P]))
    assert_allclose(mg.vmap(lambda y: loss(y, np.stack))(P[None]), loss(P))
    assert_allclose(loss(Value(P), np.stack).data, loss(P))


@np.errstate(invalid="ignore")
def test_an_array_of_values_hides_no_nan():
    with pytest.raises(ValueError, match="NaN.*np.stack"):
        np.nan_to_num(np.array([Value(np.nan), Value(1.0)]))
    for use in np.max, np.argmax, np.sort, lambda a: np.maximum(a, 0):
        with pytest.raises(ValueError, match="NaN.*np.stack"):
            use(np.log(np.array([Value(-1.0), Value(2.0)])))


def test_a_skipped_nan_does_not_tie_with_an_infinity():
    assert_array_equal(mg.grad(np.nanmax)(np.array([np.nan, -np.inf])), [0, 1])
    assert_array_equal(mg.grad(np.nanmin)(np.array([np.inf, np.nan, np.inf])), [0.5, 0, 0.5])


def test_a_write_that_would_be_lost_raises():
    v = Value(P)
    with pytest.raises(TypeError, match="zeros_like"):
        np.add.at(np.zeros(3), [0, 0, 1], v)
    with pytest.raises(TypeError, match="zeros_like"):
        np.add.at(np.array([v[0], v[1]]), [0, 0, 1], v)
    with pytest.raises(TypeError, match="gradient"):
        np.fill_diagonal(np.eye(3), v)


def test_a_nan_that_is_skipped_gets_no_gradient():
    x = np.array([[1, np.nan, 3], [0.1, 0.1, 0.1]])
    for f, row in (np.nanmax, [0, 0, 1]), (np.nanmin, [1, 0, 0]), (np.nanstd, [-0.5, 0, 0.5]):
        slopes = mg.grad(lambda x, f=f: f(x, axis=1).sum())(x)
        assert_allclose(slopes, [row, [0 if f is np.nanstd else 1 / 3] * 3])


def test_a_running_logaddexp_keeps_every_scale():
    x = np.array([-np.inf, -2000, -1999, 0, 3000])
    assert_allclose(np.logaddexp.accumulate(Value(x)).data, np.logaddexp.accumulate(x))
    slopes = mg.grad(lambda x: np.logaddexp.accumulate(x)[2])(x)
    assert_allclose(slopes, [0, 1 / (1 + np.e), np.e / (1 + np.e), 0, 0])
