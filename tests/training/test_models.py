"""Models of raw public data, fitted by LBFGS with no settings, against statsmodels and SciPy."""

import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import minigrad as mg
from examples.fit_line import X as LSTAT
from examples.fit_line import Y as MEDV
from minigrad import Value, optim
from minigrad.scipy import special, stats

pytestmark = pytest.mark.filterwarnings("error::minigrad.ConvergenceWarning")


def table(name, response, rows=None):
    frame = getattr(sm.datasets, name).load_pandas().data.select_dtypes("number")[:rows]
    return sm.add_constant(frame.drop(columns=response).to_numpy()), frame[response].to_numpy()


def fitted(cost, start, data, bounds=None):
    """The estimates and their standard errors."""
    p = Value(start)
    assert mg.fit(
        lambda *data: cost(p, *data), optim.LBFGS([p], bounds and {p: bounds}), data
    ).converged
    return p.data, np.sqrt(np.diag(np.linalg.inv(mg.hessian(cost)(p.data, *data))))


def squares(b, X, y):
    return ((y - X @ b) ** 2).sum()


def test_the_twenty_homes():
    data = sm.add_constant(LSTAT), MEDV
    assert_allclose(fitted(squares, [0, 0], data)[0][::-1], np.polyfit(LSTAT, MEDV, 1), rtol=1e-10)


@pytest.mark.parametrize(
    "name, response",
    [
        ("longley", "TOTEMP"),
        ("nile", "volume"),
        ("stackloss", "STACKLOSS"),
        ("copper", "WORLDCONSUMPTION"),
        ("scotland", "YES"),
        ("macrodata", "realgdp"),
    ],
)
def test_least_squares_on_raw_data(name, response):
    X, y = table(name, response)
    expected = sm.OLS(y, X).fit(method="qr").params
    assert_allclose(fitted(squares, np.zeros(X.shape[1]), (X, y))[0], expected, rtol=1e-8)


def test_least_squares_between_bounds():
    X, y = table("longley", "TOTEMP")
    sizes, high = X.max(axis=0), np.r_[np.inf, 10, [np.inf] * 5]
    expected = lsq_linear(X / sizes, y, (0, high * sizes), "bvls", tol=1e-15).x / sizes
    result = fitted(squares, np.full(7, -1.0), (X, y), (0, high))[0]
    assert (result == 0).any() and (result >= 0).all()
    assert_allclose(result, expected, rtol=1e-8, atol=1e-11)


def logistic(b, X, y):
    return -stats.bernoulli.logpmf(y, special.expit(X @ b)).sum()


def probit(b, X, y):
    return -stats.norm.logcdf((2 * y - 1) * (X @ b)).sum()


def poisson(b, X, y):
    return -stats.poisson.logpmf(y, np.exp(X @ b)).sum()


def negative_binomial(p, X, y):
    return -stats.nbinom.logpmf(y, 1 / p[-1], 1 / (1 + p[-1] * np.exp(X @ p[:-1]))).sum()


@pytest.mark.parametrize(
    "cost, model, source, extra",
    [
        (logistic, sm.Logit, ("spector", "GRADE"), []),
        (logistic, sm.Logit, ("anes96", "vote"), []),
        (probit, sm.Probit, ("spector", "GRADE"), []),
        (poisson, sm.Poisson, ("cpunish", "EXECUTIONS"), []),
        (negative_binomial, sm.NegativeBinomial, ("randhie", "mdvis", 2000), [1]),
    ],
)
def test_likelihoods_match_statsmodels(cost, model, source, extra):
    X, y = table(*source)
    expected = model(y, X).fit(method="newton", maxiter=200, disp=False)
    estimates, errors = fitted(cost, np.r_[np.zeros(X.shape[1]), extra], (X, y))
    assert_allclose(estimates, expected.params, rtol=1e-7)
    assert_allclose(errors, expected.bse, rtol=1e-6)


def test_censored_weibull_matches_scipy():
    frame = sm.datasets.heart.load_pandas().data
    days, died = frame["survival"].to_numpy(), frame["censors"].to_numpy() == 1

    def cost(p, days, died):
        life = stats.weibull_min(p[0], scale=p[1])
        return -np.where(died, life.logpdf(days), life.logsf(days)).sum()

    (c, scale), errors = fitted(cost, [1.0, 1.0], (days, died), (1e-6, None))
    sample = scipy.stats.CensoredData.right_censored(days, ~died)
    assert_allclose([c, 0, scale], scipy.stats.weibull_min.fit(sample, floc=0), rtol=1e-5)
    # The information matrix, by hand.
    z, logs, deaths = (days / scale) ** c, np.log(days / scale), died.sum()
    mixed = -c / scale * (z * logs).sum()
    information = [[deaths / c**2 + (z * logs**2).sum(), mixed], [mixed, deaths * (c / scale) ** 2]]
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-8)
