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
        lambda f, y: 0.5 * np.square(y - f).mean(),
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


HALF, TIMES = np.arange(N) < N // 2, rng.integers(0, 4, N)


def logistic(f, y):
    return np.logaddexp(0, f) - y * f


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: np.average(x, weights=WEIGHTS),
        lambda x: np.nanmean(x + np.where(HALF, 0, np.nan)),
        lambda x: (x * HALF).sum() / HALF.sum(),
        lambda x: (x * HALF).sum() / (2 * HALF.sum()),
        lambda x: WEIGHTS / WEIGHTS.sum() @ x,
        lambda x: np.full(N, 1 / N) @ x,  # each row may stand for any number of trials
        lambda x: (x[HALF].sum() + x[~HALF].sum()) / N,
        lambda x: (x[HALF] / N).sum() + (x[~HALF] / N).sum(),
        lambda x: x[:50].mean() + x[50:].mean(),
        lambda x: x.reshape(20, 10).mean(axis=1).sum(),
        lambda x: x.sum() / YES.sum(),
        lambda x: x.reshape(-1, 2).mean(axis=1).mean(),
        lambda x: x.reshape(-1, 2).mean(axis=1).sum(),
        lambda x: (x[HALF].mean() + x[~HALF].mean()) / 2,
    ],
)
def test_a_mean_that_is_not_plain_is_refused(reduce):
    b = Value(np.zeros(3))
    result = mg.fit(lambda: reduce(logistic(X @ b, YES)), optim.LBFGS([b]))
    with pytest.raises(ValueError, match="write it as the total"):
        result.errors("likelihood")


@pytest.mark.parametrize(
    ("reduce", "counts"),
    [
        (lambda x: (TIMES * x).sum(), TIMES),
        (lambda x: WEIGHTS @ x, WEIGHTS),
        (lambda x: x[HALF].mean(), 1 * HALF),
        (lambda x: np.where(HALF, x, 0).sum(), 1 * HALF),
        (lambda x: x[:50].sum() + x[50:].sum(), np.ones(N)),
        (sum, np.ones(N)),
    ],
)
def test_rows_count_as_often_as_the_loss_says(reduce, counts):
    b = Value(np.zeros(3))
    result = mg.fit(lambda: reduce(logistic(X @ b, YES)), optim.LBFGS([b]))
    expected = sm.GLM(YES, X, sm.families.Binomial(), freq_weights=counts).fit(tol=1e-13).bse
    assert_allclose(result.errors("likelihood")[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "precision"),
    [
        (lambda m: -stats.norm.logpdf(Y, m, 30).sum(), N / 900),
        (lambda m: -stats.norm.logpdf(Y, m, 30).mean(), N / 900),
        (lambda m: 0.5 * ((Y - m) ** 2 / 900).sum() + 0.1 * m**2, N / 900 + 0.2),
        (lambda m: 0.5 * (Y - m) @ (WEIGHTS / 9 * (Y - m)), WEIGHTS.sum() / 9),
        (lambda m: sum(0.5 * (y - m) ** 2 + 0.5 * mg.log(1 + 0 * m) for y in Y[:9]), 9),
        (lambda m: -sum(stats.norm.logpdf(y, m, 3) for y in Y[:9]), 1),
    ],
)
def test_a_known_spread_is_no_count(loss, precision):
    m = Value(0.0)
    result = mg.fit(lambda: loss(m), optim.LBFGS([m]))
    assert_allclose(result.errors("likelihood"), precision**-0.5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda r, s: (r**2).sum() / (2 * N * s**2) + mg.log(s),
        lambda r, s: np.average(r**2, weights=WEIGHTS) / 2 / s**2 + mg.log(s),
        lambda r, s: (0.5 * (r / s) ** 2).reshape(20, 10).mean(axis=1).sum() + 20 * mg.log(s),
        lambda r, s: (0.5 * r**2).reshape(20, 10).mean(axis=1).sum() + 0.5 * (s - 1) ** 2,
        lambda r, s: sum(x * x for x in r[:9]) / 18 + 0.5 * (s - 1) ** 2,
    ],
)
def test_a_count_is_not_hidden_by_a_spread_or_a_prior(loss):
    m, s = Value(0.0), Value(1.0)
    result = mg.fit(lambda: loss(Y - m, s), optim.LBFGS([m, s], {s: (0.01, None)}))
    with pytest.raises(ValueError, match="a total or a mean"):
        result.errors("likelihood")


def test_a_constant_over_a_parameter_is_a_weight_too():
    m, y, shares = Value(1.0), WEIGHTS, WEIGHTS / WEIGHTS.sum()
    result = mg.fit(lambda: (y / m + mg.log(m)).sum(), optim.LBFGS([m]))
    assert_allclose(result.errors("likelihood"), y.mean() / N**0.5)
    result = mg.fit(lambda: (shares * y / m + shares * mg.log(m)).sum(), optim.LBFGS([m]))
    with pytest.raises(ValueError, match="a total or a mean"):
        result.errors("likelihood")


def test_a_part_that_is_always_zero_is_no_residual():
    b, c = Value(np.zeros(3)), Value(np.zeros(3))
    plain = mg.fit(lambda: ((Y - X @ b) ** 2).sum(), optim.LBFGS([b]))
    weights = np.r_[1, np.full(N // 2 - 1, 2), 1]  # by Parseval's theorem, the same fit
    spectral = mg.fit(lambda: (weights * abs(np.fft.rfft(Y - X @ c)) ** 2).sum(), optim.LBFGS([c]))
    assert_allclose(spectral.errors("squares"), plain.errors("squares"), 1e-6)


ALL_BUT_ONE = np.arange(N) != 3


def cleared(r):
    r[3] = 0
    return r


def paired(r):
    return r[HALF] + 1j * r[~HALF]


@pytest.mark.parametrize(
    ("squares", "weights"),
    [
        (lambda r: abs(paired(r)) ** 2, np.ones(N)),
        (lambda r: (abs(paired(r)) / WEIGHTS[HALF]) ** 2, np.tile(WEIGHTS[HALF], 2) ** -2),
        (lambda r: (paired(r) * paired(r).conj()).real, np.ones(N)),
        (lambda r: np.hypot(r[HALF], r[~HALF]) ** 2, np.ones(N)),
        (lambda r: np.maximum(r, 0) ** 2 + np.minimum(r, 0) ** 2, np.ones(N)),
        (lambda r: np.where(HALF, r, 0) ** 2, 1 * HALF),
        (lambda r: np.nan_to_num(r + np.where(ALL_BUT_ONE, 0, np.nan)) ** 2, 1 * ALL_BUT_ONE),
        (lambda r: ((r / np.where(HALF, 1, np.nan)) ** 2)[HALF], 1 * HALF),
        (lambda r: cleared(r)[::-1] ** 2, 1 * ALL_BUT_ONE),
        (lambda r: (HALF * r) ** 2, 1 * HALF),
        (lambda r: (r / np.where(HALF, 1, np.inf)) ** 2, 1 * HALF),
        (lambda r: WEIGHTS * r * r, WEIGHTS),
        (lambda r: r @ (TIMES * r), TIMES),
    ],
)
def test_each_residual_counts_once(squares, weights):
    expected = sm.WLS(Y[weights > 0], X[weights > 0], weights[weights > 0]).fit().bse
    assert_allclose(fitted(lambda f, y: squares(y - f).sum(), X, Y).errors("squares")[0], expected)


@pytest.mark.parametrize(
    "residuals",
    [
        lambda f, y: HALF * y - HALF * f,
        lambda f, y: abs(paired(y - f))[::-1],
        lambda f, y: np.sqrt((y - f)[HALF] ** 2 + (y - f)[~HALF] ** 2),
        lambda f, y: np.linalg.norm((y - f).reshape(-1, 2), axis=1),
    ],
)
def test_residuals_that_cannot_be_counted_are_refused(residuals):
    with pytest.raises(ValueError, match="residuals"):
        fitted(lambda f, y: np.square(residuals(f, y)).sum(), X, Y).errors("squares")


@pytest.mark.parametrize(
    "squares",
    [
        lambda f, y: abs(np.fft.fft(y - f)) ** 2,
        lambda f, y: np.fft.fft(y - f).real ** 2 + np.fft.fft(y - f).imag ** 2,
        lambda f, y: abs(np.fft.fft2((y - f).reshape(10, 20))) ** 2,
        lambda f, y: np.fft.fft(y - f).real ** 2,
        lambda f, y: abs(np.exp(2j * np.pi * np.outer(range(N), range(N)) / N) @ (y - f)) ** 2,
    ],
)
def test_a_spectrum_that_holds_each_reading_twice_is_refused(squares):
    with pytest.raises(ValueError, match="rfft"):
        fitted(lambda f, y: squares(f, y).sum(), X, Y).errors("squares")


def test_readings_that_tie_are_no_mirror_images():
    rows, y = np.tile(X, (2, 1)), np.tile(Y, 2)
    found = fitted(lambda f, y: ((y - f) ** 2).sum(), rows, y).errors("squares")[0]
    assert_allclose(found, sm.OLS(y, rows).fit().bse)


def of_a_rate(loss):
    """A fit of `loss(f)`, where `f(y)` is the loss of a count."""
    rate = Value(1.0)
    return mg.fit(lambda: loss(lambda y: rate - y * np.log(rate)), optim.LBFGS([rate]))


def test_a_total_may_be_added_up_in_a_loop():
    result = of_a_rate(lambda f: mg.scan(lambda total, y: (total + f(y), None), 0.0, COUNTS)[0])
    assert_allclose(result.errors("likelihood")[0], np.sqrt(COUNTS.mean() / N))


def test_a_kalman_filters_total():
    def loss(p, in_the_carry):
        def step(carry, y):
            level, doubt, total = carry
            variance, miss = doubt + np.exp(p).sum(), y - level
            gain, term = 1 - np.exp(p[1]) / variance, 0.5 * (np.log(variance) + miss**2 / variance)
            return (level + gain * miss, gain * np.exp(p[1]), total + term), term

        last, terms = mg.scan(step, (0.0, 10.0, 0.0), np.cumsum(TREND) + Y - TREND)
        return last[2] if in_the_carry else terms.sum()

    p = Value(np.zeros(2))
    found = mg.fit(lambda: loss(p, True), optim.LBFGS([p])).covariance("likelihood")
    assert_allclose(found, np.linalg.inv(mg.hessian(loss)(p.data, False)), rtol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda h: 0.5 * (np.log(h) + Y**2 / h).sum(),
        lambda h: 0.5 * (np.log(h) + Y**2 / h).mean(),
        lambda h: 0.5 * (np.log(h) + Y**2 * np.exp(-np.log(h))).sum(),
        lambda h: -stats.norm.logpdf(Y.reshape(-1, 2), 0, np.sqrt(h)).mean(),
    ],
)
def test_a_model_of_the_variance_alone_keeps_its_half(loss):
    h = Value(1.0)
    found = mg.fit(lambda: loss(h), optim.LBFGS([h])).errors("likelihood")
    assert_allclose(found, np.mean(Y**2) * (2 / N) ** 0.5)


def filled_with_shares(f):
    shares = np.zeros_like(f(COUNTS))
    for i, y in enumerate(COUNTS):
        shares[i] = f(y) / N
    return shares.sum()


def test_a_mean_that_is_written_into_an_array_or_is_linear():
    assert_allclose(of_a_rate(filled_with_shares).errors("likelihood"), (COUNTS.mean() / N) ** 0.5)
    rate = Value(1.0)
    result = mg.fit(lambda: (rate * WEIGHTS).mean() - np.log(rate), optim.LBFGS([rate]))
    assert_allclose(result.errors("likelihood"), rate.data / N**0.5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda r: -2 * stats.norm.logpdf(r).sum(),
        lambda r: -stats.norm.logpdf(r).reshape(-1, 2).mean(axis=1).sum(),
        lambda r: (r**2 / (2 * N)).sum(),
        lambda r: 0.5 * np.linalg.slogdet(r.reshape(-1, 2).T @ r.reshape(-1, 2) / 100)[1],
    ],
)
def test_a_normal_likelihood_on_another_scale_is_refused(loss):
    with pytest.raises(ValueError, match="write it as the total"):
        fitted(lambda f, y: loss(y - f), X, Y).errors("likelihood")


@pytest.mark.parametrize(
    "scaled",
    [
        lambda r, s: (r**2).sum() / (2 * N * s * s),
        lambda r, s: 0.5 * (np.sqrt((r**2).mean()) / s) ** 2,
    ],
)
def test_a_scale_whose_log_comes_once_is_no_total(scaled):
    m, s = Value(0.0), Value(1.0)
    result = mg.fit(lambda: np.log(s) + scaled(Y - m, s), optim.LBFGS([m, s]))
    with pytest.raises(ValueError, match="write it as the total"):
        result.errors("likelihood")


def test_a_residual_that_no_parameter_moves_is_counted_or_refused():
    times, k = np.arange(12), Value(0.2)
    readings = 10 * np.exp(-0.3 * times) + Y[:12] - TREND[:12]

    def misses():
        return [readings[0] - 10] + [readings[t] - 10 * np.exp(-k * t) for t in times[1:]]

    with pytest.raises(ValueError, match="a constant is added"):
        mg.fit(lambda: sum(r**2 for r in misses()), optim.LBFGS([k])).errors("squares")
    found = mg.fit(lambda: (np.stack(misses()) ** 2).sum(), optim.LBFGS([k])).covariance("squares")
    assert_allclose(found, curve_fit(lambda t, k: 10 * np.exp(-k * t), times, readings)[1], 1e-3)


@pytest.mark.parametrize("share", [1 / 8, 0.7, WEIGHTS / 4])
@pytest.mark.parametrize(
    "rows",
    [
        lambda m, s: -stats.norm.logpdf(Y, m, s),
        lambda m, s: -stats.t.logpdf(Y, 4, m, s),
        lambda m, s: 0.5 * ((Y - m) / s) ** 2 + mg.log(s),
    ],
)
def test_a_share_of_each_rows_whole_loss_is_no_variance(rows, share):
    m, s = Value(0.0), Value(1.0)
    result = mg.fit(lambda: (share * rows(m, s)).sum(), optim.LBFGS([m, s], {s: (0.01, None)}))
    with pytest.raises(ValueError, match="a total or a mean"):
        result.errors("likelihood")


def running_mean(f):
    def step(carry, y):
        mean, count = carry
        return (mean + (f(y) - mean) / count, count + 1), None

    return mg.scan(step, (0.0, 1), COUNTS)[0][0]


@pytest.mark.parametrize(
    "loss",
    [
        running_mean,
        lambda f: mg.scan(lambda total, y: (total + f(y) / N, None), 0.0, COUNTS)[0],
        lambda f: -np.log10(np.exp(-f(COUNTS))).sum(),
        lambda f: f(COUNTS).sum() / np.log(2),
        lambda f: 2 * f(COUNTS).sum(),
    ],
)
def test_a_likelihood_on_another_scale_is_refused(loss):
    with pytest.raises(ValueError, match="write it as the total"):
        of_a_rate(loss).errors("likelihood")


GRID, EVENTS = (np.arange(N) + 0.5) / N, WEIGHTS[:50] / 2


@pytest.mark.parametrize(
    "at_the_events",
    [
        lambda p: (p[0] + p[1] * EVENTS).sum(),
        lambda p: np.log(np.exp(p[0] + p[1] * EVENTS)).sum(),
        lambda p: len(EVENTS) * p[0] + EVENTS.sum() * p[1],
    ],
)
def test_an_integral_over_a_unit_interval_is_no_mean(at_the_events):
    p = Value(np.zeros(2))
    result = mg.fit(lambda: np.exp(p[0] + p[1] * GRID).mean() - at_the_events(p), optim.LBFGS([p]))
    with pytest.raises(ValueError, match='of="total"'):
        result.errors("likelihood")
    rows = np.c_[np.ones(N), GRID]
    information = rows.T * np.exp(rows @ p.data) @ rows / N
    assert_allclose(result.covariance("total"), np.linalg.inv(information), rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p: -special.xlogy([0.3, 0.7], np.stack([p, 1 - p])).sum(),
        lambda p: 0.5 * (np.array([0.4, 0.1]) / p + np.log(p)).sum(),
    ],
)
def test_shares_inside_an_op_and_a_half_of_two_terms_are_refused(loss):
    p = Value(0.4)
    with pytest.raises(ValueError, match="a total or a mean"):
        mg.fit(lambda: loss(p), optim.LBFGS([p])).errors("likelihood")
