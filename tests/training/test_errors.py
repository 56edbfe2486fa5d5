"""Standard errors, against statsmodels and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import minigrad as mg
from minigrad import Value, optim
from minigrad.nn import functional as F
from minigrad.scipy import special, stats

N = 200
rng = np.random.default_rng(0)
YEAR, INCOME = rng.integers(1990, 2025, N), rng.lognormal(11, 0.5, N)
X = np.column_stack([np.ones(N), YEAR, INCOME])
CUBIC = np.vander(YEAR.astype(float), 4)
TREND = 0.05 * (YEAR - 2005) + 5e-6 * INCOME
Y, WEIGHTS = TREND + rng.normal(size=N), rng.uniform(0.5, 2, N)
YES, COUNTS = rng.binomial(1, 1 / (1 + np.exp(-TREND))), rng.poisson(np.exp(TREND))


def fitted(loss, X, y, **options):
    """A fit of `loss(X @ b, y)`."""
    b = Value(np.zeros(X.shape[1]), label="b")
    return mg.fit(lambda X, y: loss(X @ b, y), optim.LBFGS([b]), (X, y), **options)


def in_raw_years(model, y):
    """A cubic's covariance. statsmodels is given centred years, where it has all its digits."""
    shift = np.array([np.pad(np.atleast_1d(np.poly([2007] * k)), (3 - k, 0)) for k in (3, 2, 1, 0)])
    return shift.T @ model(y, np.vander(YEAR - 2007.0, 4)).cov_params() @ shift


@pytest.mark.parametrize(
    "loss",
    [
        lambda f, y: ((y - f) ** 2).sum(),
        lambda f, y: 0.5 * np.square(y - f).mean() + 3,
        lambda f, y: ((y - f) * (y - f)).sum() / N,
        lambda f, y: (y - f) @ (y - f),
        lambda f, y: np.linalg.norm(y - f) ** 2,
        lambda f, y: mg.sqrt(F.mse_loss(f, y)),
        lambda f, y: (abs(y - f)[:50] ** 2).sum() + ((y - f)[50:] ** 2).sum(),
    ],
)
def test_least_squares_however_it_is_spelled(loss):
    expected = sm.OLS(Y, X).fit().cov_params()
    assert_allclose(fitted(loss, X, Y).covariance("squares"), expected, rtol=1e-7)


@pytest.mark.parametrize("reduce", [np.sum, np.mean])
def test_a_cubic_in_raw_years(reduce):
    result = fitted(lambda f, y: reduce((y - f) ** 2), CUBIC, Y)
    expected = in_raw_years(lambda *data: sm.OLS(*data).fit(), Y)
    assert_allclose(result.covariance("squares"), expected, rtol=1e-6)
    result = fitted(lambda f, y: reduce(mg.softplus(f) - y * f), CUBIC, YES)
    expected = in_raw_years(lambda *data: sm.Logit(*data).fit(disp=0), YES)
    assert_allclose(result.covariance("likelihood"), expected, rtol=1e-5)


def test_weights_and_rows_that_are_left_out():
    weights = WEIGHTS * (np.arange(N) >= 20)
    result = fitted(lambda f, y: (weights * (y - f) ** 2).sum(), X, Y)
    assert_allclose(result.errors("squares")[0], sm.WLS(Y[20:], X[20:], weights[20:]).fit().bse)


@pytest.mark.parametrize(
    "loss",
    [
        lambda f, y: -special.log_expit((2 * y - 1) * f).sum(),
        lambda f, y: -special.log_expit((2 * y - 1) * f).mean(),
        lambda f, y: -1 / N * special.log_expit((2 * y - 1) * f).sum(),
        lambda f, y: -(special.log_expit((2 * y - 1) * f) / len(y)).sum(),
        lambda f, y: (special.log_expit((2 * y - 1) * f) / -N).sum(),
        lambda f, y: N * F.binary_cross_entropy_with_logits(f, y),
        lambda f, y: F.binary_cross_entropy_with_logits(f, y),
        lambda f, y: F.binary_cross_entropy_with_logits(f, YES),
        lambda f, y: F.cross_entropy(mg.stack([0 * f, f], axis=1), y),
        lambda f, y: F.cross_entropy(mg.stack([0 * f, f], axis=1), y, reduction="sum"),
        lambda f, y: (mg.softplus(f).sum() - y @ f) / len(y),
    ],
)
def test_logistic_regression_as_a_total_or_a_mean(loss):
    expected = sm.Logit(YES, X).fit(disp=0).cov_params()
    assert_allclose(fitted(loss, X, YES).covariance("likelihood"), expected, rtol=1e-6)


@pytest.mark.parametrize("reduce", [np.sum, np.mean])
@pytest.mark.parametrize("has_data", [False, True])
def test_poisson_regression(reduce, has_data):
    a, b = Value(0.0), Value(np.zeros((2, 1)))

    def loss(X=X[:, 1:], y=COUNTS):
        return -reduce(stats.poisson.logpmf(y, np.exp(a + (X @ b)[:, 0])))

    data = (pd.DataFrame(X[:, 1:]), pd.Series(COUNTS)) if has_data else None
    of_a, of_b = mg.fit(loss, optim.LBFGS([a, b]), data).errors("likelihood")
    assert type(of_a) is float and of_b.shape == (2, 1)
    expected = sm.GLM(COUNTS, X, sm.families.Poisson()).fit(tol=1e-13).bse
    assert_allclose([of_a, *of_b[:, 0]], expected, rtol=1e-6)


@pytest.mark.parametrize("reduce", [np.sum, np.mean])
def test_nonlinear_least_squares(reduce):
    def curve(t, a, k, c):
        return a * np.exp(-k * t) + c

    t = np.linspace(0, 4000, 30)
    y = curve(t, 500, 1e-3, 20) + np.random.default_rng(1).normal(0, 25, 30)
    p = Value([400, 2e-3, 0.0])
    result = mg.fit(lambda t, y: reduce((curve(t, *p) - y) ** 2), optim.LBFGS([p]), (t, y))
    assert_allclose(result.covariance("squares"), curve_fit(curve, t, y, p.data)[1], rtol=1e-5)

    y, family = np.exp(TREND) + 1 + Y / 10, sm.families.Gaussian(sm.families.links.Log())
    result = fitted(lambda f, y: reduce((np.exp(f) - y) ** 2), X, y)
    expected = sm.GLM(y, X, family).fit(tol=1e-12, tol_criterion="params").cov_params()
    assert_allclose(result.covariance("squares"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda r, s: -stats.norm.logpdf(r, 0, s).sum(),
        lambda r, s: -stats.norm.logpdf(r, 0, s).mean(),
        lambda r, s: 0.5 * (r**2).mean() / s**2 + mg.log(s),
        lambda r, s: (r**2).sum() / (2 * s**2) + N * mg.log(s),
    ],
)
def test_a_normal_mean_and_spread(loss):
    m, s = Value(0.0), Value(1.0)
    result = mg.fit(lambda y: loss(y - m, s), optim.LBFGS([m, s], {s: (0.01, None)}), Y)
    assert_allclose(result.errors("likelihood"), Y.std() / np.sqrt([N, 2 * N]))


@pytest.mark.parametrize(
    "loss", [lambda r: N / 2 * mg.log((r**2).mean()), lambda r: (r**2).sum() / (2 * 10**2)]
)
def test_what_may_be_a_total_or_a_mean_is_refused(loss):
    with pytest.raises(ValueError, match="a total or a mean"):
        fitted(lambda f, y: loss(y - f), X, Y).errors("likelihood")


def test_with_no_data_a_division_after_a_loop_is_refused():
    m = Value(0.0)
    result = mg.fit(lambda: sum(mg.cosh(y - m) for y in Y[:9]) / 9, optim.LBFGS([m]))
    with pytest.raises(ValueError, match="a total or a mean"):
        result.errors("likelihood")


def test_a_maximised_float32_module_by_gradient_descent():
    x, line = (YEAR[:, None] - 2007) / 10, mg.nn.Linear(1, 1, dtype=np.float32)
    optimizer = optim.GD(line.parameters(), lr=0.3, maximize=True)
    result = mg.fit(lambda x, y: -F.mse_loss(line(x)[:, 0], y), optimizer, (x, Y), step_tol=1e-5)
    expected = sm.OLS(Y, np.c_[x, np.ones(N)]).fit().bse
    assert_allclose(np.sqrt(result.covariance("squares").diagonal()), expected, rtol=1e-5)


def test_a_loss_with_a_loop():
    t, k = np.arange(1, 21), Value(0.8)
    y = 0.9**t + np.random.default_rng(0).normal(0, 0.01, 20)

    def loss(y):
        return ((mg.scan(lambda x, _: (k * x, k * x), 1.0, np.zeros(20))[1] - y) ** 2).sum()

    found = mg.fit(loss, optim.LBFGS([k]), y).covariance("squares")
    assert_allclose(found, curve_fit(lambda t, k: k**t, t, y, k.data)[1], rtol=1e-5)


def test_what_is_frozen_or_fixed_has_no_error():
    b = Value(np.zeros(3))
    live = Value(0.5)
    optimizer = optim.LBFGS([live, b], {b: ([-np.inf, -np.inf, 0], [np.inf, np.inf, 0])})
    live.requires_grad = False
    result = mg.fit(lambda: ((Y - live - X @ b) ** 2).sum(), optimizer)
    assert_allclose(np.hstack(result.errors("squares")), [0, *sm.OLS(Y, X[:, :2]).fit().bse, 0])


def test_the_errors_are_those_of_the_fit_whatever_the_parameters_are_now():
    m, y = Value(0.0), Y.copy()
    result = mg.fit(lambda: ((y - m) ** 2).sum(), optim.LBFGS([m]))
    m.data = 50.0
    with mg.no_grad():
        assert_allclose(result.errors("squares"), Y.std(ddof=1) / N**0.5)
    assert (m.data, m.grad) == (50, 0)
    y += 1
    with pytest.raises(RuntimeError, match="may have changed"):
        result.errors("squares")
    with pytest.raises(RuntimeError, match="pickled"):
        pickle.loads(pickle.dumps(result)).errors("squares")


@pytest.mark.parametrize("of", ["likelihood", "squares"])
def test_refusals_name_the_cause(of):
    def ssr(f, y):
        return ((y - f) ** 2).sum()

    with pytest.raises(RuntimeError, match="converged.*ran out of epochs"):
        fitted(ssr, X, Y, epochs=1).errors(of)
    with pytest.raises(ValueError, match=r"do not determine b\[1\], b\[3\],"):
        fitted(ssr, np.c_[X, 2 * YEAR], Y).errors(of)
    with pytest.warns(mg.ConvergenceWarning), pytest.raises(RuntimeError, match=r"on b\[3\]"):
        fitted(ssr, np.c_[X, 0 * YEAR], Y).errors(of)
    low = Value(10.0)
    with pytest.raises(ValueError, match="low ended on a bound"):
        mg.fit(lambda y: ssr(low, y), optim.LBFGS([low], {low: (5, None)}), Y).errors(of)
    with pytest.raises(ValueError, match="weight_decay"):
        optimizer = optim.GD([low], lr=0.002, weight_decay=1)
        mg.fit(lambda y: ssr(low, y), optimizer, Y, tol=1e-10).errors(of)


def test_squares_must_be_squares():
    for loss in lambda f, y: mg.log1p((y - f) ** 2).sum(), lambda f, y: ((y - f) ** 4).sum():
        with pytest.raises(ValueError, match="adds up squared residuals"):
            fitted(loss, X, Y).errors("squares")
    result = fitted(lambda f, y: ((y - f) ** 2).sum(), X[:3], Y[:3])
    with pytest.raises(ValueError, match="more rows"):
        result.errors("squares")
    with pytest.raises(ValueError, match="say what the loss is"):
        result.errors("ssr")
