"""Calls on which a formula that is right on paper loses its digits, or its meaning."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from mpmath import log, loggamma
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.scipy import stats
from tests.ops.test_unused import compiled

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_ways = pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "compiled"])
INF, NAN = np.inf, np.nan


def log_beta(x, a, b):
    return (a - 1) * log(x) + (b - 1) * log(1 - x) + loggamma(a + b) - loggamma(a) - loggamma(b)


EXACT = {
    stats.binom.logpmf: lambda k, n, p: log_beta(p, k + 1, n - k + 1) - log(n + 1),
    stats.nbinom.logpmf: lambda k, n, p: log_beta(p, n, k + 1) + log(p / (n + k)),
    stats.poisson.logpmf: lambda k, mu: k * log(mu) - mu - loggamma(k + 1),
    stats.gamma.logpdf: lambda x, a: (a - 1) * log(x) - x - loggamma(a),
    stats.beta.logpdf: log_beta,
    stats.t.logpdf: lambda x, n: (
        log_beta(n / (n + x * x), n / 2, mpmath.mpf(0.5)) + log(n * x / (n + x * x) ** 2)
    ),
}


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "density, given, last",
    [
        (stats.binom.logpmf, (3, 10**6), 3e-6),
        (stats.binom.logpmf, (3, 10**15), 3e-15),
        (stats.binom.logpmf, (10**10 + 9, 4 * 10**10), 0.25),
        (stats.nbinom.logpmf, (4, 10**7), 1 - 2e-7),
        (stats.nbinom.logpmf, (4, 2**52), 1 - 2**-51),
        (stats.poisson.logpmf, (3000,), 3050),
        (stats.poisson.logpmf, (2**40 + 10**6,), 2**40),
        (stats.gamma.logpdf, (2**40 + 10**6,), 2**40),
        (stats.beta.logpdf, (0.25, 2**30), 3 * 2**30),
        (stats.t.logpdf, (2,), 1e7),
    ],
)
def test_a_density_keeps_its_digits(density, given, last, dtype, mode):
    last = dtype(last)
    found = mode(lambda x: density(*given, x))(last)
    with mpmath.workdps(60):
        expected = EXACT[density](*map(mpmath.mpf, (*given, float(last))))
    assert found.dtype == dtype
    assert_allclose(found, float(expected), rtol=2e-7 if dtype == np.float32 else 1e-9)


@both_ways
def test_so_does_its_slope_near_the_poisson_limit(mode):
    def exact(n):
        return EXACT[stats.nbinom.logpmf](4, n, mpmath.mpf(1 - 2**-40))

    slope = mode(mg.grad(lambda n: stats.nbinom.logpmf(4, n, 1 - 2**-40)))(2.0**41)
    with mpmath.workdps(60):
        assert_allclose(slope, float(mpmath.diff(exact, mpmath.mpf(2**41))), rtol=1e-3)


def test_and_a_dirichlet_that_is_sharp():
    with mpmath.workdps(60):
        expected = float(log_beta(mpmath.mpf(0.25), mpmath.mpf(2**40), mpmath.mpf(3 * 2**40)))
    assert_allclose(stats.dirichlet.logpdf([0.25, 0.75], [2**40, 3 * 2**40]), expected, 1e-9)


def test_compiled_on_small_counts_and_then_given_large_ones():
    density = mg.jit(lambda n, p: stats.binom.logpmf(3, n, p))
    for n in np.array([9, 9, 9, 1e15, 1e15, 1e15]):
        assert_allclose(density(n, 3 / n), stats.binom.logpmf(3, n, 3 / n))


def test_nan_to_num_of_a_scalar_without_a_copy():
    assert np.nan_to_num(Value(np.nan), copy=False, nan=1.5).data == 1.5


def test_interp_refuses_points_that_fall():
    with pytest.raises(ValueError, match="rising order"):
        np.interp(Value(0.5), [2, 1, 0], [1, 2, 3])


YEARS = np.arange(1990, 2020.0)


@both_ways
@pytest.mark.parametrize(
    "a", [np.vander(YEARS, 2).astype("f4"), np.vander(YEARS, 3), np.vander(YEARS / 2000, 5)]
)
def test_lstsq_is_numpys_when_ill_conditioned(a, mode):
    b = np.sin(YEARS).astype(a.dtype)
    found = mode(lambda b: np.linalg.lstsq(Value(a), b))(b)
    for ours, theirs in zip(found, np.linalg.lstsq(a, b), strict=True):
        assert_allclose(ours.data if isinstance(ours, Value) else ours, theirs, 1e-12, strict=True)


@pytest.mark.parametrize("shape", [(3000, 3), (3, 3000)])
def test_the_gradients_of_lstsq_and_pinv_take_a_few_times_their_input(shape):
    a = np.random.default_rng(0).normal(size=shape)
    tracemalloc.start()
    try:
        mg.grad(lambda a: np.linalg.lstsq(a, a[:, 0] ** 2)[0].sum() + np.linalg.pinv(a).sum())(a)
        assert tracemalloc.get_traced_memory()[1] < 30 * a.nbytes
    finally:
        tracemalloc.stop()


@both_ways
@pytest.mark.parametrize(
    "f, x, slope",
    [
        (lambda x: np.interp(1.0, [0, 1, 2], x), [1, 2, NAN], [0, 1, 0]),
        (lambda x: np.convolve([1.0, 2.0, 3.0], x)[0], [2, INF], [1, 0]),
        (lambda x: np.quantile(x, 0.5, method="lower"), [INF, 2, 1], [0, 1, 0]),
        (lambda x: np.gradient(x)[1], [1, NAN, 5], [-0.5, 0, 0.5]),
    ],
)
def test_a_number_beside_a_nan_or_an_infinity_has_its_value_and_its_slope(f, x, slope, mode):
    value, gradient = mode(mg.value_and_grad(f))(np.array(x))
    assert value == f(np.array(x))
    assert_allclose(gradient, slope)


@pytest.mark.parametrize("method", ["hazen", "weibull", "median_unbiased", "normal_unbiased"])
def test_a_quantile_has_a_slope_by_its_share(method):
    assert mg.gradcheck(lambda q: np.quantile(np.sin(YEARS), q, method=method), 0.41)


@both_ways
def test_trapezoid_broadcasts_a_vector_of_steps_as_numpy_does(mode):
    def area(y):
        return np.trapezoid(y, dx=np.array([1.0, 10.0]), axis=0).sum()

    y = np.arange(6.0).reshape(3, 2) ** 2
    value, gradient = mode(mg.value_and_grad(area))(y)
    assert value == area(y)
    assert_array_equal(gradient, [[0.5, 5], [1, 10], [0.5, 5]])


@both_ways
def test_nan_to_num_can_work_in_place(mode):
    def f(x):
        y = x * 2
        np.nan_to_num(y, copy=False)
        return y.sum()

    value, gradient = mode(mg.value_and_grad(f))(np.array([1, NAN]))
    assert (value, gradient.tolist()) == (2, [2, 0])


@both_ways
def test_the_sign_of_a_determinant_is_flat(mode):
    gradient = mode(mg.grad(lambda a: np.linalg.slogdet(a).sign * a.sum()))
    assert_array_equal(gradient(np.eye(2)[::-1]), -np.ones((2, 2)))


@both_ways
def test_bincount_in_a_batch(mode):
    rows, weights = np.array([[0, 2, 2], [1, 0, 0]]), np.array([1.0, 2.0, 4.0])
    counts = mode(mg.vmap(lambda row: np.bincount(row, minlength=4)))(rows)
    assert_array_equal(counts, [np.bincount(row, minlength=4) for row in rows], strict=True)
    sums = mode(mg.vmap(lambda row: np.bincount(row, weights, 3)))(rows)
    assert_array_equal(sums, [[1, 0, 6], [6, 1, 0]])
    with pytest.raises(ValueError, match="minlength=3"):
        mg.vmap(np.bincount)(rows)


@pytest.mark.parametrize(
    "f",
    [mg.grad(lambda x: np.linalg.norm(x[:2]) ** 3), lambda x: np.interp([0, 0.5], [0, 1, 2], x)],
)
def test_backward_crosses_into_compiled_code_that_holds_a_kink_or_numpys_numbers(f):
    function, x = mg.jit(f), np.array([1, 2, NAN])
    for _ in range(3):
        value = Value(x)
        function(value)[:2].sum().backward()
        assert_allclose(value.grad, mg.grad(lambda x: f(x)[:2].sum())(x), equal_nan=False)


@both_ways
@pytest.mark.parametrize("size", [1e-16, 1e16])
@pytest.mark.parametrize(
    "inverse_square",
    [
        lambda x: 1 / (x * x),
        lambda x: np.reciprocal(x * x),
        lambda x: x**-2,
        lambda x: x ** np.float32(-2),
        lambda x: abs(1 / (x * (0.6 + 0.8j)) ** 2),
    ],
)
def test_a_quotients_slope_may_be_out_of_range_where_the_gradient_is_not(
    mode, size, inverse_square
):
    def loss(a):
        return np.log(inverse_square(a * np.float32(size)))

    assert_allclose(mode(mg.grad(loss))(np.float32(1)), -2, rtol=1e-5)
    assert_allclose(mode(mg.hessian(loss))(np.float32(1)), 2, rtol=1e-5)
