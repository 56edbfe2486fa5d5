"""`converged` is never claimed where SciPy can go lower, and is claimed for well-posed fits."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import least_squares, minimize

import minigrad as mg
from minigrad import Value, optim
from minigrad.scipy import special, stats
from tests.optim.problems import PROBLEMS, boundary_value, joined, rosenbrock, upto
from tests.sweeps import mostly_slow

pytestmark = pytest.mark.filterwarnings("error::minigrad.ConvergenceWarning")
QUICK_PROBLEMS = ["brown_badly_scaled", "helical_valley", "powell_singular", "watson", "wood"]
QUICK_PROBLEMS += ["linear_rank_one", "linear_with_zero_columns"]


def solved(f, start, bounds=None, make=None, **options):
    """The parameters, the result, and the warning if there was one."""
    x = Value(start)
    optimizer = make([x]) if make else optim.LBFGS([x], bounds and {x: bounds})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = mg.fit(lambda: f(x), optimizer, **{"jit": False} | options)
    said = [str(each.message) for each in caught if each.category is mg.ConvergenceWarning]
    assert not (said and result.converged)
    return x.data, result, "".join(said)


@pytest.mark.parametrize("far", mostly_slow([1, 10], [1]))
@pytest.mark.parametrize("name", mostly_slow(PROBLEMS, QUICK_PROBLEMS))
def test_the_problems_of_more_garbow_and_hillstrom(name, far):
    residuals, start = PROBLEMS[name]
    x, result, said = solved(lambda x: (residuals(x) ** 2).sum(), far * start, epochs=500)
    if result.converged:
        with np.errstate(all="ignore"):
            polish = least_squares(residuals, x, xtol=1e-15, ftol=1e-15, gtol=1e-15, x_scale="jac")
        assert (residuals(x) ** 2).sum() <= 2 * polish.cost * (1 + 1e-9) + 1e-20
    elif name == "linear_with_zero_columns":
        assert "does not depend on x[0], x[4]" in said
    else:
        assert far > 1 or name == "gulf"  # whose first step lands on a plateau


def curve(formula, truth):
    def make(rng):
        t = rng.uniform(0.1, 5, 60)
        y = formula(t, *truth) + rng.normal(0, 0.05, 60)
        return lambda p: ((formula(t, *p) - y) ** 2).sum(), np.array(truth, float)

    return make


def regression(draw, log_likelihood):
    def make(rng):
        X, truth = np.c_[np.ones(200), rng.normal(size=(200, 2))], np.array([0.5, -0.7, 0.3])
        y = draw(rng, X @ truth)
        return lambda b: -log_likelihood(y, X @ b).sum(), truth

    return make


def gamma(rng):
    y = rng.gamma(3, 2, 100)
    return lambda p: -stats.gamma.logpdf(y, p[0], scale=p[1]).sum(), np.array([3.0, 2])


def mixture(rng):
    y = np.r_[rng.normal(-2, 1, 90), rng.normal(3, 1, 60)][:, None]

    def cost(p):
        return -mg.logsumexp(mg.log_softmax(p[:2]) + stats.norm.logpdf(y, p[2:]), axis=1).sum()

    return cost, np.array([0.6, 0.4, -2, 3])


MODELS = [
    curve(lambda t, a, k, c: a * np.exp(-k * t) + c, [3, 0.8, 1]),
    curve(lambda t, top, half: top * t / (half + t), [2, 0.7]),
    curve(lambda t, a, mid, width: a * np.exp(-(((t - mid) / width) ** 2)), [2, 2.5, 1]),
    curve(lambda t, a, mid, rate: a / (1 + np.exp(rate * (mid - t))), [3, 2, 2]),
    curve(lambda t, a, b, c: a * b * t + c, [2, 0.5, 1]),
    regression(lambda rng, z: rng.poisson(np.exp(z)), lambda y, z: y * z - np.exp(z)),
    regression(
        lambda rng, z: rng.random(200) < special.expit(z), lambda y, z: y * z - np.logaddexp(0, z)
    ),
    gamma,
    mixture,
]
orders = st.floats(-4, 4).map(lambda power: 10**power)


@st.composite
def fits(draw, spread):
    """A model's cost, a start and bounds, and the cost again with scales and a constant."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    cost, truth = draw(st.sampled_from(MODELS))(rng)
    units = 10 ** (draw(st.sampled_from([0, 4])) * rng.uniform(-1, 1, len(truth)))
    scale, constant = draw(orders), draw(st.sampled_from([0, -1e3, 1e6, 1e11]))
    low, high = np.full(len(truth), -np.inf), np.full(len(truth), np.inf)
    if draw(st.booleans()):
        low, high = (
            truth + abs(truth) * rng.uniform(*ends, len(truth)) for ends in [(-1, 0.1), (0.1, 2)]
        )
    start = np.clip(truth * np.exp(rng.normal(0, spread, len(truth))), low, high)
    return cost, start, (low, high), units, lambda p: scale * (cost(p * units) + constant)


def polished(cost, x, bounds):
    with np.errstate(all="ignore"):
        options = {"bounds": list(zip(*bounds)), "method": "Nelder-Mead"}
        nearby = x * (1 + 1e-4 * np.tri(len(x) + 1, len(x), -1))
        return minimize(
            cost, x, options={"initial_simplex": nearby, "fatol": 1e-10, "xatol": 1e-8}, **options
        ).fun


@given(fits(spread=1.5))
def test_from_any_start_converged_means_a_minimum(case):
    cost, start, (low, high), units, disguised = case
    with np.errstate(all="ignore"):
        if not np.isfinite(disguised(start / units)):
            return
    x, result, _ = solved(disguised, start / units, (low / units, high / units), epochs=300)
    if result.converged:
        x = np.clip(x * units, low, high)
        assert cost(x) - polished(cost, x, (low, high)) < 1e-7 * max(1, abs(cost(x)))


@pytest.mark.slow
@given(fits(spread=0.2))
def test_a_well_posed_fit_converges_and_says_so(case):
    cost, start, (low, high), units, disguised = case
    x, result, said = solved(disguised, start / units, (low / units, high / units))
    assert result.converged, result.reason
    x = np.clip(x * units, low, high)
    assert cost(x) - polished(cost, x, (low, high)) < 1e-7 * max(1, abs(cost(x)))


@pytest.mark.slow
@given(fits(spread=0.5), st.sampled_from([1e-5, 1e-8]), st.floats(-3, -1))
def test_with_a_rate_converged_means_near_a_minimum(case, tol, power):
    cost, start, *_ = case
    free = np.full(len(start), -np.inf), np.full(len(start), np.inf)
    x, result, _ = solved(cost, start, make=lambda p: optim.Adam(p, 10**power), tol=tol, epochs=600)
    if result.converged:
        assert cost(x) - polished(cost, x, free) <= max(2000 * tol, 1e-3 * abs(cost(x)))


@pytest.mark.parametrize("constant", [1e6, 1e11, -1e11, 1e15])
def test_a_constant_changes_nothing(constant):
    x, result, _ = solved(lambda x: (rosenbrock(x) ** 2).sum() + constant, [-1.2, 1.0])
    assert result.converged
    assert_allclose(x, 1, rtol=1e-6)


@pytest.mark.parametrize("first, last", [(0, 1000), (20, 1000), (0, 10_000), (100, 10_000)])
def test_a_decay_is_fitted_from_a_plateau(first, last):
    t = np.linspace(first, last, 100)
    y = 50 * np.exp(-3 * t / last) + 10 + np.random.default_rng(0).normal(size=100)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) + p[2] - y

    x, result, _ = solved(lambda p: (residuals(p) ** 2).sum(), np.ones(3))
    assert result.converged
    assert_allclose(x, least_squares(residuals, [50, 3 / last, 10], x_scale="jac").x, rtol=1e-5)


SAMPLE = np.random.default_rng(0).normal(size=300) + np.repeat([-2, 3], [180, 120])


def weighted_mixture(p):
    each = stats.norm.logpdf(SAMPLE[:, None], p[2:4], np.exp(p[4:]))
    return -mg.logsumexp(mg.log_softmax(p[:2]) + each, axis=1).mean()


def even_mixture(p):
    """With equal means, its Hessian has a zero and no negative eigenvalue."""
    return -mg.logsumexp(stats.norm.logpdf(SAMPLE[:, None], p[:2], np.exp(p[2])), axis=1).mean()


@pytest.mark.parametrize(
    "f, start, bounds, is_right",
    [
        (lambda x: (x**2 - 1) ** 2, 0.0, (0, None), lambda x: np.isclose(x, 1)),
        (lambda x: (x**2 - 1) ** 2, 0.0, (None, 0), lambda x: np.isclose(x, -1)),
        (lambda x: (x[0] * x[1] - 1) ** 2, [0.0, 0], (0, None), lambda x: np.isclose(x.prod(), 1)),
        (lambda x: ((x**2 - 1) ** 2).sum(), np.zeros(120), None, lambda x: np.allclose(x * x, 1)),
        (
            weighted_mixture,
            np.zeros(6),
            None,
            lambda p: abs(p[2] - p[3]) > 4 > 1e6 * abs(p[:2].sum()),
        ),
        (lambda p: p.sum() ** 2 + (d := p[0] - p[1]) ** 3 + d**4, [0.0, 0], None, np.any),
        (even_mixture, np.ones(3), None, lambda p: abs(p[0] - p[1]) > 4),
    ],
)
def test_lbfgs_leaves_a_saddle_and_the_others_name_it(f, start, bounds, is_right):
    x, result, _ = solved(f, start, bounds)
    assert result.converged and is_right(x)
    assert "saddle" in solved(f, start, make=lambda p: optim.GD(p, 0.1), tol=1e-8, epochs=5000)[2]


@pytest.mark.parametrize("t", [np.linspace(500, 600, 50), np.linspace(0, 1000, 50)])
def test_a_peak_that_is_out_of_sight_is_named(t):
    y = np.exp(-(((t - 550) / 20) ** 2)) + np.random.default_rng(0).normal(0, 0.1, 50)
    said = solved(
        lambda p: ((p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)) - y) ** 2).sum(), [1, 1, 1]
    )
    assert "does not depend on x[0], x[1], x[2]" in said[2]


@pytest.mark.parametrize("options", [{}, {"make": lambda p: optim.Adam(p, 0.3), "tol": 1e-7}])
@pytest.mark.parametrize("group, names", [(2, "and x[2] may"), (0, "and x[0], x[1], x[2] may")])
@pytest.mark.parametrize("link", [special.log_expit, stats.norm.logcdf])
def test_a_group_that_is_all_ones_runs_away(link, group, names, options):
    groups = np.arange(90) % 3
    X, y = np.c_[np.ones(90), groups == 1, groups == 2], (np.arange(90) % 2) | (groups == group)
    said = solved(
        lambda b: -link((2 * y - 1) * (X @ b)).mean(), np.zeros(3), epochs=9999, **options
    )
    assert f"{names} be running away" in said[2]


@pytest.mark.parametrize("seed", range(3))
def test_a_parameter_that_cancels_out_is_named_and_stays(seed):
    X = np.c_[np.random.default_rng(seed).normal(60, 10, 100), np.ones(100)]
    b, _, said = solved(lambda b: -(X @ b - np.log(np.exp(X @ b).cumsum())).sum(), np.zeros(2))
    assert "does not depend on x[1] here" in said and abs(b[1]) < 1


@pytest.mark.parametrize("kink", [mg.relu, lambda z: np.maximum(z, 0), lambda z: z.clip(0, 9)])
@pytest.mark.parametrize("options", [{}, {"make": lambda p: optim.GD(p, 0.1), "tol": 1e-9}])
def test_a_start_on_a_kink_is_no_minimum_but_a_zero_in_the_data_is_no_kink(kink, options):
    x = np.arange(4.0)

    def cost(p):
        return ((kink(p[0] * x) + p[1] - 2 * x) ** 2).mean() + p[0] ** 2

    found, result, _ = solved(cost, [0.0, 0], epochs=999, **options)
    assert result.converged == (found[0] > 1)
    assert solved(cost, [1.0, 0], epochs=999, **options)[1].converged


def test_a_polynomial_beyond_the_digits_of_float64_is_not_called_converged():
    t = np.linspace(-0.5, 0.5, 100)
    X, y = np.vander(1.7e9 + 86400 * t, 4), 20 * t**2 + 40 * t**3
    assert "ill-conditioned" in solved(lambda b: ((y - X @ b) ** 2).sum(), np.zeros(4))[2]


def test_nor_is_one_beyond_those_of_float32():
    years, model = np.arange(1990.0, 2025), mg.nn.Linear(3, 1)
    data = np.vander(years, 4)[:, :3], 0.005 * (years[:, None] - 2005) ** 3
    with pytest.warns(mg.ConvergenceWarning):
        mg.fit(lambda x, y: ((model(x) - y) ** 2).mean(), optim.LBFGS(model.parameters()), data)


def test_a_parameter_may_end_far_smaller_than_it_began():
    t = np.arange(1900.0, 2021, 2)
    y = 5 * np.exp(0.03 * (t - 1900))
    p, result, _ = solved(lambda p: ((p[0] * np.exp(p[1] * t) - y) ** 2).sum(), [1.0, 0])
    assert result.converged == (abs(p[1] - 0.03) < 1e-8)
    x, model = np.linspace(0, 1e9, 50)[:, None], mg.nn.Linear(1, 1)
    optimizer = optim.LBFGS(model.parameters())
    assert mg.fit(lambda x: ((model(x) - 3 - 2e-9 * x) ** 2).mean(), optimizer, x).converged
    assert_allclose([model.weight.item(), model.bias.item()], [2e-9, 3], rtol=1e-4)


def test_a_kink_cannot_be_judged_and_only_lbfgs_warns_of_that():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(51, 3)), rng.normal(size=51)
    for f in (lambda b: abs(y - X @ b).mean(), lambda b: ((y - X @ b) ** 2).mean() + abs(b).sum()):
        assert "kink" in solved(f, np.ones(3))[2]
        _, result, said = solved(
            f, np.ones(3), make=lambda p: optim.Adam(p, 0.01), tol=1e-5, epochs=9999
        )
        assert "kink" in result.reason and not result.converged and not said


@pytest.mark.parametrize(
    "t, terms", [(np.linspace(-8.8, -3.1, 82), 11), (np.arange(1990.0, 2025), 4)]
)
def test_an_ill_conditioned_polynomial_gets_its_digits(t, terms):
    y = np.sin(np.linspace(0, 7, len(t))) + np.random.default_rng(0).normal(0, 0.1, len(t))
    X = t[:, None] ** np.arange(terms)
    b, result, _ = solved(lambda b: ((y - X @ b) ** 2).sum(), np.zeros(terms))
    assert result.converged
    assert_allclose(b, np.polynomial.Polynomial.fit(t, y, terms - 1).convert().coef, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"make": lambda p: optim.GD(p, 0.01), "tol": 1e-9}])
def test_a_direction_that_changes_nothing_spoils_nothing(options):
    rng = np.random.default_rng(0)
    X, y, M = rng.normal(size=(40, 2)), rng.integers(0, 3, 40), rng.normal(size=(5, 4))
    for f, start in [
        (lambda w: mg.nn.functional.cross_entropy(X @ w, y, reduction="sum"), np.zeros((2, 3))),
        (lambda b: ((y - np.c_[X, X.sum(axis=1)] @ b) ** 2).mean(), np.zeros(3)),
        (lambda p: ((p[:5] @ p[5:].T - M) ** 2).sum(), rng.normal(size=(9, 2))),
    ]:
        x, result, _ = solved(f, start, epochs=9999, **options)
        assert result.converged and abs(x).max() < 10


@pytest.mark.parametrize("size", mostly_slow([100, 101, 150, 300], [101]))
def test_there_is_no_cliff_at_a_size(size):
    for f in (
        lambda x: (boundary_value(x) ** 2).sum(),
        lambda x: (np.diff(joined(0.0, x, 0.0)) ** 2).sum() * size + (x**4 - 10 * x).mean(),
    ):
        x, result, _ = solved(f, upto(size) / size - 1)
        assert result.converged and result.epochs < size / 4
        assert abs(mg.grad(f)(x)).max() < 1e-9


@pytest.mark.parametrize("noise", [0, 1])
def test_many_unknowns_that_are_right_give_no_warning(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 150)) + 1
    y = X @ rng.normal(size=150) + noise * rng.normal(size=300)
    b, result, _ = solved(lambda b: ((y - X @ b) ** 2).sum(), np.zeros(150))
    assert result.converged
    assert_allclose(b, np.linalg.lstsq(X, y)[0], atol=1e-9)


def test_the_same_optimizer_follows_a_loss_that_has_changed():
    b = Value(1.0)
    optimizer = optim.LBFGS([b], {b: (0, None)})
    for f, expected in [
        (lambda: (b - 2) ** 2 + 10 * b, 0),
        (lambda: (b - 2) ** 2 + b, 1.5),
        (lambda: b**4 + b * b, 0),
        (lambda: b**4 - 2 * b * b, 1),
    ]:
        assert mg.fit(f, optimizer).converged and b.data == pytest.approx(expected, abs=1e-9)


def test_a_closure_leaves_a_saddle_too():
    x = Value([0.0, 0.0])
    optimizer = optim.LBFGS([x])

    def closure():
        (loss := (x[0] ** 2 - 1) ** 2 + (x[1] - 3) ** 2).backward()
        return loss.item()

    optimizer.step(closure)
    assert_allclose(abs(x.data), [1, 3])


def test_a_rule_with_no_derivative_of_its_own_is_judged_by_differences():
    cosh = mg.primitive(lambda g, out, x: g * np.sinh(np.asarray(x, float)))(lambda x: np.cosh(x))
    x, result, _ = solved(lambda x: cosh(x - [1, 0]).sum(), [3.0, 3.0])
    assert result.converged
    assert_allclose(x, [1, 0], atol=1e-7)
    _, result, said = solved(cosh, 3.0, make=lambda p: optim.GD(p, 0.1), tol=1e-9, epochs=999)
    assert "no second derivative" in result.reason and not said


def test_a_checkpoint_from_the_middle_of_an_earlier_releases_run_carries_on():
    x = Value(np.zeros(4))
    mg.load(
        __file__.replace("test_minima.py", "lbfgs.safetensors"), [x], optimizer := optim.LBFGS([x])
    )
    assert abs(x.data - 1).max() > 0.1 and optimizer.state_dict()["state"][0]["pairs"]
    assert mg.fit(lambda: (rosenbrock(x) ** 2).sum(), optimizer).converged
    assert_allclose(x.data, 1, rtol=1e-9)
