"""The distributions against SciPy's, inside their support and their parameters' range and out."""

import inspect

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.scipy import stats

POINTS = [-np.inf, -40, -1, 0, 0.25, 1, 2, 2.5, 7, 300, np.inf, np.nan]
SHAPES = [-1, 0, 0.3, 1, 2.5, 7, np.nan]
PLACES = {"loc": [0, -1], "scale": [-1, 0, 1, 2.5]}
METHODS = [
    (name, method)
    for name, family in vars(stats).items()
    if inspect.isclass(family) and name[0] != "_"
    for method in dir(family)
    if method[0] != "_" and name not in ("multivariate_normal", "dirichlet")
]


@pytest.mark.parametrize("name, method", METHODS)
def test_values_match_scipys_everywhere(name, method):
    ours, theirs = (getattr(getattr(module, name), method) for module in (stats, scipy.stats))
    formula = getattr(getattr(stats, name), f"log{method}", ours)
    parameters = list(inspect.signature(formula).parameters)[1:]
    grid = np.meshgrid(POINTS, *(PLACES.get(each, SHAPES) for each in parameters))
    with np.errstate(all="ignore"):
        expected, result = theirs(*grid), ours(*map(Value, grid)).data
    # At an infinite point SciPy's formulas may give NaN, where the density is 0.
    known = ~(np.isinf(grid[0]) & np.isnan(expected))
    if method in ("logcdf", "logsf"):
        # SciPy may give 0 for parameters out of range, and underflows. See test_tails.py for ours.
        with np.errstate(all="ignore"):
            expected[np.isnan(getattr(scipy.stats, name).cdf(*grid))] = np.nan
        known &= ~((expected == -np.inf) & (result < -700))
    assert_allclose(result[known], expected[known], rtol=1e-11, atol=1e-14)


def test_parameters_may_be_given_first():
    scale = Value(2.0)
    stats.norm(1, scale=scale).logpdf(5.0).backward()
    assert scale.grad == pytest.approx(16 / 8 - 1 / 2)
    assert stats.poisson(2.0).pmf(3) == pytest.approx(scipy.stats.poisson(2.0).pmf(3))
    assert stats.t.logpdf(1.0, np.inf) == pytest.approx(scipy.stats.norm.logpdf(1.0))


@pytest.mark.filterwarnings("error")
def test_points_outside_the_support_leak_no_nan_and_no_warning():
    def kept(p, x):
        densities = (stats.gamma, stats.lognorm, stats.weibull_min)
        parts = (np.where(x > 0, each.logpdf(x, p[0], scale=p[1]), 0) for each in densities)
        return sum(parts, stats.weibull_min.logsf(x, p[0], 0, p[1])).sum()

    p, x = np.array([0.7, 2.0]), np.array([-1.0, 0.0, 3.0])
    compiled = mg.jit(mg.grad(kept))
    for gradient in (mg.grad(kept), compiled, compiled, compiled):
        assert_allclose(gradient(p, x), mg.grad(kept)(p, x[2:]))
    assert mg.grad(lambda mu: stats.poisson.logpmf(0, mu))(0.0) == -1
    assert mg.grad(lambda p: stats.binom.logpmf(4, 4, p))(1.0) == 4


COUNTS = np.array([-1, 0, 1, 1.5, 2, 3, 4, 5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "pmf, edge, slopes, bends",
    [
        (stats.poisson.pmf, 0.0, [0, -1, 1, 0, 0, 0, 0, 0], [0, 1, -2, 0, 1, 0, 0, 0]),
        (stats.bernoulli.pmf, 0.0, [0, -1, 1, 0, 0, 0, 0, 0], [0] * 8),
        (stats.bernoulli.pmf, 1.0, [0, -1, 1, 0, 0, 0, 0, 0], [0] * 8),
        (
            lambda k, p: stats.binom.pmf(k, 4, p),
            0.0,
            [0, -4, 4, 0, 0, 0, 0, 0],
            [0, 12, -24, 0, 12, 0, 0, 0],
        ),
        (
            lambda k, p: stats.binom(4, p=p).pmf(k),
            1.0,
            [0, 0, 0, 0, 0, -4, 4, 0],
            [0, 0, 0, 0, 12, -24, 12, 0],
        ),
        (
            lambda k, p: stats.nbinom.pmf(k + 1, 3, p, loc=1),
            1.0,
            [0, 3, -3, 0, 0, 0, 0, 0],
            [0, 6, -18, 0, 12, 0, 0, 0],
        ),
    ],
)
def test_a_chance_has_its_derivatives_at_the_edge_of_the_range(pmf, edge, slopes, bends):
    def chances(p):
        return pmf(COUNTS, p)

    weights = np.cos(COUNTS)
    gradient = mg.grad(lambda p: chances(p) @ weights)
    assert_allclose(mg.jacobian(chances)(edge), slopes, atol=1e-12)
    assert_allclose(mg.grad(gradient)(edge), weights @ bends, atol=1e-12)
    assert_allclose(mg.vmap(gradient)(np.array([edge, 0.5])), [weights @ slopes, gradient(0.5)])
    compiled = mg.jit(gradient)
    for p in np.array([0.5, 0.5, 0.5, edge, edge, edge]):
        assert_allclose(compiled(p), gradient(p))


def test_so_has_one_of_very_many_trials():
    slopes = mg.jacobian(lambda p: stats.binom.pmf([1, 2000], 4000, p))(np.float32(0))
    assert_allclose(slopes, np.float32([4000, 0]), strict=True)


COV = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(
    "shape, mean, cov",
    [
        ((2,), [1, 2], COV),
        ((3, 1, 4, 2), None, COV),
        ((5, 2), [1, 2], 3.0),
        ((1, 2), [1, 2], [3.0, 4.0]),
        ((5,), 1.0, 2.0),
        ((), None, 1.0),
    ],
)
def test_multivariate_normal_takes_scipys_shapes(shape, mean, cov):
    x = np.random.default_rng(0).normal(size=shape)
    expected = scipy.stats.multivariate_normal.logpdf(x, mean, cov)
    assert_allclose(
        stats.multivariate_normal.logpdf(Value(x), mean, cov).data, expected, strict=True
    )


def test_dirichlet_takes_columns_and_refuses_what_scipy_does():
    x, alpha = np.array([[0.2, 0.0], [0.3, 0.4], [0.5, 0.6]]), [1.0, 2.0, 0.5]
    assert_allclose(stats.dirichlet.logpdf(x, alpha), scipy.stats.dirichlet.logpdf(x, alpha))
    for bad in ([0.5, 0.6], [1, 1]), ([-0.5, 1.5], [1, 1]), ([0, 1], [0.5, 1]), ([0.5], [1, 0]):
        for module in (stats, scipy.stats):
            with pytest.raises(ValueError):
                module.dirichlet.logpdf(*bad)
    with pytest.raises(ValueError, match="last axis of 2"):
        stats.multivariate_normal.logpdf(np.ones(3), [0, 0], COV)
    assert_array_equal(stats.bernoulli.logpmf([True, 2], 1.0), [0, -np.inf])
