"""Special functions in their tails, against mpmath, and what SciPy's own functions say."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.scipy import special

TAILS = {
    "gammaln": (mpmath.loggamma, [1e-8, 0.3, 1e10]),
    "gamma": (mpmath.gamma, [-20.5, 1e-8, 150.0]),
    "digamma": (mpmath.digamma, [-3.3, 1e-8, 1e10]),
    "erfc": (mpmath.erfc, [-6.0, 25.0]),
    "erfinv": (mpmath.erfinv, [-1 + 1e-15, 1e-5]),
    "ndtr": (mpmath.ncdf, [-35.0, 9.0]),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [-1e8, -300.0, -10.1, -9.9, 12.0]),
    "ndtri": (lambda p: mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1), [1e-12, 1 - 1e-12]),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), [-600.0, 60.0]),
    "log_expit": (lambda x: -mpmath.log1p(mpmath.exp(-x)), [-60.0, 60.0]),
    "logit": (lambda p: mpmath.log(p / (1 - p)), [1e-12, 1 - 1e-12]),
    "i0e": (lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x)), [-1e12, 1e-9, 30.0, 301.0]),
    "i1e": (lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), [-400.0, 1e-9, 1e12]),
    "betaln": (lambda a: mpmath.log(mpmath.beta(a, 2.5)), [1e-6, 1001.0, 1e12]),
}


@pytest.mark.parametrize("name", TAILS)
def test_values_and_two_derivatives_in_the_tails(name):
    exact, points = TAILS[name]
    f = (lambda a: special.betaln(a, 2.5)) if name == "betaln" else getattr(special, name)
    for x in points:
        with mpmath.workdps(80):
            expected = [float(mpmath.diff(exact, mpmath.mpf(x), n)) for n in range(3)]
        assert_allclose([f(x), mg.grad(f)(x), mg.grad(mg.grad(f))(x)], expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name, floor", [("gammaln", 0), ("digamma", 1)])
def test_the_native_gamma_functions_match_scipys(name, floor, dtype):
    edges = [0, -0.0, -1, -2.5, -1e-3, -40.25, 1, 2, 7.5, 8, np.inf, np.nan]
    near_zeros = [zero + side * 10.0**-k for zero in (1, 2) for side in (1, -1) for k in (3, 6)]
    x = np.r_[edges, near_zeros, np.linspace(0.01, 12, 999), np.logspace(-30, 30, 99)].astype(dtype)
    compiled = mg.jit(getattr(special, name))
    for _ in range(3):
        result = compiled(x)
    assert "call" not in compiled.kernels() and result.dtype == dtype
    expected, epsilon = getattr(scipy.special, name)(x.astype(float)), np.finfo(dtype).eps
    if name == "gammaln":  # SciPy's own loses digits beside its zeros
        near = (x > 0.5) & (x < 3)
        expected[near] = [float(mpmath.loggamma(each)) for each in x[near].tolist()]
    assert_allclose(result, expected, rtol=8 * epsilon, atol=8 * epsilon * floor)


def test_a_zero_factor_hides_the_logarithm():
    for f, y in ((special.xlogy, 0.0), (special.xlog1py, -1.0)):
        assert mg.value_and_grad(f, 1)(0.0, y) == (0, 0)
        assert np.isnan(f(0.0, np.nan))
    assert mg.grad(mg.grad(special.xlogy, 1))(0.0, 4.0) == 0.25
    assert special.xlogy(Value(np.ones(2, "f")), 2.0).dtype == np.float32


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axes", [(), (0,), (-1,), ((0, 2),)])
def test_softmax_is_over_all_axes_unless_told(name, axes):
    x = np.random.default_rng(0).normal(0, 30, (2, 3, 4))
    ours, theirs = getattr(special, name), getattr(scipy.special, name)
    np.testing.assert_allclose(ours(Value(x), *axes).data, theirs(x, *axes), atol=1e-13)
    mg.gradcheck(lambda x: ours(x, *axes), x / 30)


def test_logsumexp_with_weights_and_signs():
    a, b = np.array([[1e3, 2.0, 3.0], [1.0, 2.0, -np.inf]]), np.array([0.0, -3.0, 1.0])
    size, sign = special.logsumexp(Value(a), 1, b, True, return_sign=True)
    expected = scipy.special.logsumexp(a, 1, b, True, return_sign=True)
    assert_allclose(size.data, expected[0])
    assert_array_equal(sign.data, expected[1])
    assert_array_equal(mg.grad(lambda a: special.logsumexp(a, b=[0, 2]))(a[0, :2]), [0, 1])


@pytest.mark.parametrize(
    "call, advice",
    [
        (scipy.special.logsumexp, "minigrad.scipy.special.logsumexp"),
        (lambda v: scipy.special.polygamma(1, v), "minigrad.scipy.special.polygamma"),
        (lambda v: scipy.stats.gamma.logpdf(1.0, v), "minigrad.scipy.stats.gamma.logpdf"),
        (scipy.stats.norm(0, 2).logsf, "minigrad.scipy.stats.norm.logsf"),
        (lambda v: scipy.stats.poisson.logpmf(1, v), "minigrad.scipy.stats.poisson.logpmf"),
        (
            lambda v: scipy.stats.multivariate_normal.logpdf([0, 0], cov=v),
            "minigrad.scipy.stats.multivariate_normal.logpdf",
        ),
        (scipy.linalg.expm, "minigrad.scipy.linalg.expm"),
        (lambda v: scipy.linalg.solve_triangular(v, v), "minigrad.scipy.linalg.solve_triangular"),
        (lambda v: scipy.linalg.cho_solve((v, True), v), "minigrad.scipy.linalg.cho_solve"),
        (scipy.linalg.eigh, "minigrad.linalg.eigh"),
        (scipy.linalg.det, "minigrad.linalg.det"),
        (scipy.special.softmax, "minigrad.scipy.special.softmax"),
        (scipy.stats.gumbel_r.logpdf, "mg.primitive"),
        (scipy.linalg.logm, "mg.primitive"),
    ],
)
def test_a_function_of_scipys_names_ours(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(Value(np.eye(2) + 1))


def test_scipys_ufuncs_keep_a_tables_meaning():
    def spread(a):
        return scipy.special.gammaln(scipy.special.xlogy(pd.Series([1.0, 2.0, 5.0]), a)).std()

    assert_allclose(mg.value_and_grad(spread)(3.0)[0], spread(3.0))
