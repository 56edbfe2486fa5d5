"""The kernels for small linear algebra and running sums, against NumPy."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.trees import leaves
from tests.compiler.native import in_loops


def natively(function, *args):
    compiled = mg.jit(function)
    results = [compiled(*args) for _ in range(3)]
    assert compiled.traces == 1 and "call" not in compiled.kernels()
    return results[-1]


def everything(a, b):
    square = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    unread = np.triu(a, 1)
    return [
        *(np.linalg.solve(a, b), np.linalg.solve(a, b[:, 0]), np.linalg.inv(a), np.linalg.det(a)),
        *np.linalg.slogdet(a.mT),
        np.linalg.cholesky(square + unread),
        np.linalg.cholesky(square + unread.mT, upper=True),
    ]


def assert_close(results, expected):
    for ours, numpys in zip(leaves(results), leaves(expected), strict=True):
        assert type(ours) is type(numpys)
        tolerance = 1e-4 if numpys.dtype == np.float32 else 1e-10
        np.testing.assert_allclose(ours, numpys, atol=tolerance * abs(numpys).max(), strict=True)


@pytest.mark.parametrize(
    "shape, dtype", [((1, 1), "f8"), ((3, 2, 2), "f4"), ((2, 3, 7, 7), "f8"), ((21, 21), "f8")]
)
def test_factorizations_agree_with_numpy(shape, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=shape).astype(dtype), rng.normal(size=(shape[-1], 3)).astype(dtype)
    assert_close(natively(everything, a, b), everything(a, b))


def test_factorizations_in_a_small_loop(target):
    rng = np.random.default_rng(0)
    matrices, b = rng.normal(size=(6, 3, 3)), rng.normal(size=(3, 2))

    def run(matrices):
        return mg.scan(lambda _, a: (None, everything(a, b)), None, matrices)[1]

    assert_close(in_loops(run, matrices), everything(matrices, b))


@pytest.mark.parametrize(
    "function", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)]
)
@pytest.mark.parametrize("bad", [[[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0], [0.0, 1.0]]])
def test_a_bad_matrix_raises_numpys_error(function, bad):
    compiled, good = mg.jit(function), np.stack([np.eye(2)] * 3)
    for _ in range(3):
        compiled(good)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.array([np.eye(2), bad, np.eye(2)]))


def test_determinants_at_the_edges():
    a = np.array([[[1, 2], [2, 4]], [[0, 0], [0, -1]], [[0, 1], [1, 0]], [[1e200, 0], [0, -1e200]]])

    def both(a):
        return np.linalg.det(a), *np.linalg.slogdet(a)

    with np.errstate(all="ignore"):
        np.testing.assert_allclose(natively(both, a), both(a), rtol=1e-14)


@pytest.mark.parametrize("dtype", ["f4", "i1", "?"])
def test_cumsum_agrees_with_numpy(dtype):
    def sums(x):
        return [np.cumsum(x, axis) for axis in (None, 0, 1, -1)] + [x[:1, 0, 0].cumsum()]

    x = np.random.default_rng(0).integers(-90, 90, (3, 5, 30)).astype(dtype)
    for ours, numpys in zip(natively(sums, x), sums(x)):
        np.testing.assert_array_equal(ours, numpys, strict=True)


def test_gradients_need_no_numpy_unless_a_matrix_is_singular():
    slope = mg.grad(lambda a: sum(x.sum() for x in everything(a, np.ones((2, 3)))))
    a = np.array([[1.0, 2.0], [3.0, -1.0]])
    assert_close(natively(slope, a), slope(a))
    cofactors = mg.jit(mg.grad(np.linalg.det))
    for last in (1.0, 1.0, 1.0, 4.0, 4.0, 1.0):
        found = cofactors(np.array([[1, 2], [2, last]]))
        np.testing.assert_allclose(found, [[last, -2], [-2, 1]])


def test_a_large_matrix_is_factored_once_whatever_it_turns_out_to_be():
    def uses(a, b):
        turned = np.linalg.solve(a.T, b), np.linalg.inv(a.T)
        return [np.linalg.solve(a, b[:, 0]), np.linalg.inv(a), *np.linalg.slogdet(a), *turned]

    rng, compiled = np.random.default_rng(0), mg.jit(uses)
    a, b = rng.normal(size=(60, 60)), rng.normal(size=(60, 2))
    shuffled, heavy = (a[::-1].copy(), a[[1, 0, *range(2, 60)]]), a + np.diag(9 * np.sign(a[0]))
    triangles = np.tril(heavy), np.triu(heavy), np.diag(a[0])
    for each in (a, a, *shuffled, a + a.T, a @ a.T + np.eye(60), *triangles):
        assert_close(compiled(each, b), uses(each, b))
    assert compiled.compiles == 1 and compiled.kernels().count("dgetrf") == 1
    assert "call" not in compiled.kernels()
    for each in (a, *triangles):
        with pytest.raises(np.linalg.LinAlgError):
            compiled(each * (np.arange(60) > 0), b)

    def changed(a):
        a = a + 0
        before = np.linalg.slogdet(a)[1]
        a[0] *= 2
        return np.linalg.slogdet(a)[1] - before, np.linalg.slogdet(0 * a)

    compiled = mg.jit(changed)
    for _ in range(3):
        assert compiled(a) == (pytest.approx(np.log(2)), (0, -np.inf))


@pytest.mark.parametrize("lengths", [(1, 1), (9, 9), (30, 4), (30, 25)])
def test_running_products_and_correlation_need_no_numpy(lengths):
    def function(a, v):
        slid = np.correlate(a[::-1], v), np.correlate(a, v[::2])
        return [*slid, np.cumprod(a), np.cumprod(np.outer(a, v), axis=1), np.cumprod(a > 0)]

    compiled = mg.jit(function)
    for seed in range(3):
        a, v = (np.random.default_rng(seed).normal(size=n) for n in lengths)
        assert_close(compiled(a, v), function(a, v))
    assert compiled.compiles == 1 and "call" not in compiled.kernels()


@pytest.mark.parametrize("side", [2, 3])
def test_small_determinants_pivot_and_keep_their_range(side):
    rng = np.random.default_rng(0)
    a = rng.integers(-2, 3, (500, side, side)) * 1.0
    np.testing.assert_allclose(natively(np.linalg.det, a), np.linalg.det(a), atol=1e-14)
    sizes = np.array([[1e200, 1e200, 1e-250], [1e-200, 1e-200, 1e250]])[:, -side:, None]
    a = rng.normal(size=(2, side, side)) * sizes
    np.testing.assert_allclose(natively(np.linalg.det, a), np.linalg.det(a), rtol=1e-12)


def test_a_product_that_is_wanted_both_ways_round_is_made_once():
    def f(a, b):
        return (product := a @ b) - 2 * product.T

    a, b = np.random.default_rng(0).normal(size=(2, 40, 40))
    compiled = mg.jit(f)
    assert_close([compiled(a, b) for _ in range(3)][-1], f(a, b))
    assert compiled.kernels().count("matmul") == 1


EVERYDAY = {
    "round": lambda x: [np.round(x * 1e3, n) for n in (0, 2, -1)],
    "skipping NaN": lambda x: [
        f(np.where(x > 1, np.nan, x), 0) for f in (np.nansum, np.nanmean, np.nanmax, np.nanmin)
    ],
    "nan_to_num": lambda x: np.nan_to_num(np.where(x > 1, np.nan, x), nan=3.0),
    "spread": lambda x: [np.ptp(x, 0), np.cov(x), np.corrcoef(x), np.average(x, 0, x * x)],
    "products": lambda x: [np.vecdot(x, x), np.linalg.multi_dot([x, x.T, x]), np.cross(x, x[0])],
    "signals": lambda x: [np.trapezoid(x), np.gradient(x, 0.1), np.sinc(x)],
    "interp": lambda x: np.interp(x, np.arange(-1.0, 2), x[0], 5.0),
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", EVERYDAY)
def test_everyday_functions_of_plain_arrays_need_no_python(name, dtype):
    x = np.random.default_rng(0).normal(size=(20, 3)).astype(dtype)
    assert_close(natively(EVERYDAY[name], x), EVERYDAY[name](x))


def test_interp_leaves_points_that_do_not_rise_to_numpy():
    compiled, x = mg.jit(lambda *args: np.interp(*args)), np.linspace(-1, 4, 30)
    for points in [[0.0, 1, 2, 3]] * 3 + [[3.0, 2, 1, 0], [0.0, 2, 1, 3]] * 2:
        args = x, np.array(points), np.array([1.0, 5, 2, 7])
        np.testing.assert_allclose(compiled(*args), np.interp(*args))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "?"])
@pytest.mark.parametrize("shape, axis", [((1,), 0), ((37,), -1), ((3, 9, 5), 1), ((6, 11), 0)])
def test_small_sorts_keep_ties_in_order_and_put_nan_last(shape, axis, dtype):
    choices = [0, 1, 2, 3, *([-0.0, np.nan, np.inf, -np.inf] if "f" in dtype else [])]
    first, x = np.random.default_rng(0).choice(choices, (2, *shape)).astype(dtype)

    def sorts(x):
        return np.sort(x, axis), np.argsort(x, axis, kind="stable")

    compiled = mg.jit(sorts)
    results = [compiled(each) for each in (first, first, x)][-1]
    assert compiled.compiles == 1 and "call" not in compiled.kernels()
    for ours, numpys in zip(results, sorts(x)):
        np.testing.assert_array_equal(ours, numpys, strict=True)


def test_our_sort_of_a_plain_array_keeps_its_zeros_in_order():
    x = np.random.default_rng(0).choice([0.0, -0.0, 1.0], 200)
    np.testing.assert_array_equal(np.signbit(mg.sort(x)[: np.sum(x == 0)]), np.signbit(x[x == 0]))
