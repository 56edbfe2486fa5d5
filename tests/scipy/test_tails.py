"""The tails of the distributions, far out against mpmath, and nearer in against SciPy."""

import itertools
import pickle

import mpmath
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value
from minigrad.scipy import linalg, special, stats
from tests.ops.samples import sweep

pytestmark = pytest.mark.filterwarnings("error")


def gamma_below(x, a):
    return x**a * mpmath.exp(-x) * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6) / mpmath.gamma(a + 1)


def gamma_above(x, a):
    return mpmath.gammainc(a, x, regularized=True) if x > 2 * a + 60 else 1 - gamma_below(x, a)


def beta_below(x, a, b):
    if x > (a + 1) / (a + b + 2):
        return 1 - beta_below(1 - x, b, a)
    series = mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return x**a * (1 - x) ** b * series / (a * mpmath.beta(a, b))


def t_below(x, df):
    half = beta_below(df / (df + x * x), df / 2, 0.5) / 2
    return half if x < 0 else 1 - half


# Each function, the chance whose logarithm it is, and some points.
FAR = {
    "gamma.logcdf": (
        stats.gamma.logcdf,
        gamma_below,
        [(1e-30, 40), (0.5, 1e-3), (1.1, 1e-3), (3, 2.5), (9, 3), (60, 2), (20, 900), (9900, 1e4)],
    ),
    "gamma.logsf": (
        stats.gamma.logsf,
        gamma_above,
        [(1e-9, 0.01), (1.2, 0.1), (100, 0.3), (150, 3), (5000, 2.5), (1e5, 30), (10300, 1e4)],
    ),
    "beta.logcdf": (
        stats.beta.logcdf,
        beta_below,
        [(0.4, 0.02, 0.03), (1e-40, 30, 2), (0.2, 3000, 900), (0.999, 500, 0.1), (0.9, 2, 30)],
    ),
    "beta.logsf": (
        stats.beta.logsf,
        lambda x, a, b: beta_below(1 - x, b, a),
        [(0.5, 2, 3000), (0.01, 0.01, 50), (0.51, 2000, 2000), (0.9, 0.5, 0.05)],
    ),
    "t.logcdf": (
        stats.t.logcdf,
        t_below,
        [(0.0, 3), (1e-3, 0.2), (-2, 5), (-1e40, 9), (-80, 4000), (-3, 1e3), (30, 7)],
    ),
    "poisson.logsf": (lambda m: stats.poisson.logsf(400, m), lambda m: gamma_below(m, 401), [(2,)]),
    "poisson.logcdf": (lambda m: stats.poisson.logcdf(3, m), lambda m: gamma_above(m, 4), [(2e3,)]),
    "binom.logcdf": (
        lambda p: stats.binom.logcdf(2, 5000, p),
        lambda p: beta_below(1 - p, 4998, 3),
        [(0.4,), (1e-6,)],
    ),
    "nbinom.logsf": (
        lambda n, p: stats.nbinom.logsf(2000, n, p),
        lambda n, p: beta_below(1 - p, 2001, n),
        [(2.5, 0.6)],
    ),
    "halfnorm.logsf": (stats.halfnorm.logsf, lambda x: 2 * mpmath.ncdf(-x), [(1e-9,), (70,)]),
    "lognorm.logcdf": (
        stats.lognorm.logcdf,
        lambda x, s: mpmath.ncdf(mpmath.log(x) / s),
        [(1e-9, 0.1), (50, 0.5)],
    ),
    "laplace.logsf": (stats.laplace.logsf, lambda x: mpmath.exp(-x) / 2, [(2000,)]),
    "cauchy.logsf": (stats.cauchy.logsf, lambda x: mpmath.acot(x) / mpmath.pi, [(1e9,), (1e60,)]),
    "expon.logcdf": (stats.expon.logcdf, lambda x: -mpmath.expm1(-x), [(1e-20,), (50,)]),
    "weibull_min.logcdf": (
        stats.weibull_min.logcdf,
        lambda x, c: -mpmath.expm1(-(x**c)),
        [(1e-9, 50), (7, 2)],
    ),
}


@pytest.mark.parametrize(
    "case", sweep([(name, x) for name, (*_, points) in FAR.items() for x in points], 3), ids=str
)
def test_values_and_two_derivatives_far_out(case):
    (f, exact, _), point = FAR[case[0]], np.array(case[1], float)
    scale, units = np.where(point, abs(point), 1), np.eye(len(point), dtype=int)

    def derivative(orders):
        """By relative changes, so that all the slopes are of one size."""

        def logarithm(*changes):
            return mpmath.log(exact(*(x + s * h for x, s, h in zip(point, scale, changes))))

        with mpmath.workdps(70):
            return float(mpmath.diff(logarithm, [0] * len(point), orders.tolist(), h=1e-15))

    def ours(changes):
        return f(*(point + scale * changes))

    slopes = np.array([derivative(i) for i in units])
    bends = np.array([[derivative(i + j) for i in units] for j in units])
    assert_allclose(ours(0), derivative(0 * units[0]), rtol=1e-11)
    assert_allclose(mg.grad(ours)(0 * point), slopes, rtol=1e-9, atol=1e-14 * abs(slopes).max())
    size = max(abs(bends).max(), abs(slopes).max())
    assert_allclose(mg.hessian(ours)(0 * point), bends, rtol=1e-7, atol=1e-10 * size)


X, K = np.array([-1, 0.3, 0.8, 1.7, 4]), np.array([-1, 0, 1.5, 3, 7])
NEAR = {
    **dict.fromkeys(["norm", "halfnorm", "uniform", "cauchy", "laplace", "expon"], (X, [0.1, 2])),
    **dict.fromkeys(["t", "gamma", "chi2", "lognorm", "weibull_min"], (X, [1.6, 0.1, 2])),
    "beta": (X, [0.7, 2.5, 0.1, 2]),
    **dict.fromkeys(["bernoulli", "poisson"], (K, [0.4])),
    "nbinom": (K, [2.5, 0.4]),
    "binom": (K, [0.4]),
}
CASES = list(itertools.product(NEAR, ["cdf", "sf", "logcdf", "logsf"]))


def total_of(module, name, method):
    points, given = NEAR[name][0], [5] if name == "binom" else []

    def total(p):
        found = getattr(getattr(module, name), method)(points, *given, *p)
        return np.where(found == -np.inf, 0, found) @ np.cos(points)

    return total


def differences(f, p, step):
    return np.array([(f(p + h) - f(p - h)) / (2 * step) for h in np.eye(len(p)) * step])


@pytest.mark.parametrize("case", sweep(CASES, 3), ids=".".join)
def test_two_derivatives_match_differences_of_scipys(case):
    ours, theirs = (total_of(module, *case) for module in (stats, scipy.stats))
    p = np.array(NEAR[case[0]][1], float)
    slopes = differences(theirs, p, 1e-6)
    bends = differences(lambda p: differences(theirs, p, 1e-4), p, 1e-4)
    assert_allclose(mg.grad(ours)(p), slopes, rtol=1e-6, atol=1e-8)
    assert_allclose(mg.hessian(ours)(p), bends, rtol=1e-4, atol=1e-5)
    rows = mg.vmap(mg.hessian(ours))(np.stack([p, p * 1.1]))
    assert_allclose(rows, [mg.hessian(ours)(p), mg.hessian(ours)(p * 1.1)], atol=1e-11)
    assert ours(Value(p, dtype=np.float32)).data == pytest.approx(theirs(p), rel=1e-5)


@pytest.mark.parametrize("name", sweep(NEAR, 11))
def test_compiled_matches_eager(name):
    f, p = mg.value_and_grad(total_of(stats, name, "logsf")), np.array(NEAR[name][1], float)
    compiled = mg.jit(f)
    for q in (p, p * 1.1, p * 0.9):
        assert_allclose(np.hstack(compiled(q)), np.hstack(f(q)), atol=1e-11)
    assert compiled.compiles == 1


@pytest.mark.slow
def test_compiled_code_follows_its_data_into_the_far_tail():
    f = mg.hessian(lambda p: stats.gamma.logsf(*p))
    compiled = mg.jit(f)
    for x in (2, 3, 4, 900, 1000, 1100, 5):
        assert_allclose(compiled(np.array([x, 2.5])), f(np.array([x, 2.5])), rtol=1e-7)


def test_slopes_at_the_ends():
    assert mg.grad(lambda mu: stats.poisson.sf(0, mu))(0.0) == 1
    assert mg.grad(lambda p: stats.binom.cdf(0, 4, p))(0.0) == pytest.approx(-4)
    ends = np.array([-np.inf, 0, np.inf])
    for family in (stats.gamma, stats.lognorm, stats.weibull_min, stats.t):
        total = mg.grad(lambda p, family=family: family.cdf(ends, p[0], scale=p[1]).sum())
        assert_allclose(total(np.array([0.5, 2.0])), 0, atol=1e-14)


@pytest.mark.parametrize(
    "ask, says",
    [
        (lambda: stats.gumbel_r, "minigrad.scipy.stats has no `gumbel_r`.*mg.primitive"),
        (lambda: special.j0, "minigrad.scipy.special has no `j0`"),
        (lambda: linalg.solve, "np.linalg"),
        (lambda: stats.gamma.ppf, "gamma has no `ppf`, only cdf, logcdf"),
        (lambda: stats.norm(0, 1).rvs, "norm has no `rvs`"),
    ],
)
def test_a_name_that_we_lack_says_so(ask, says):
    with pytest.raises(AttributeError, match=says):
        ask()


def test_given_parameters_survive_pickling():
    life = pickle.loads(pickle.dumps(stats.gamma(2.0, scale=3)))
    assert life.sf(1.0) == pytest.approx(scipy.stats.gamma(2.0, scale=3).sf(1.0))


@pytest.mark.parametrize("a", [1e-12, 1e-7, 0.3])
@pytest.mark.parametrize("x", [1e-3, 0.5, 0.95])
def test_the_slope_by_a_tiny_shape(a, x):
    with mpmath.workdps(60):
        gamma = mpmath.diff(lambda a: mpmath.gammainc(a, x, regularized=True), a, h=1e-25)
        beta = mpmath.diff(lambda a: mpmath.betainc(a, 3, 0, x, regularized=True), a, h=1e-25)
    assert_allclose(mg.grad(special.gammaincc)(a, x), float(gamma), rtol=1e-11)
    assert_allclose(mg.grad(special.betainc)(a, 3.0, x), float(beta), rtol=1e-9)
    assert_allclose(mg.grad(special.betaincc, 1)(3.0, a, 1 - x), float(beta), rtol=1e-9)
