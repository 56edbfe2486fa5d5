"""`converged` is claimed only near a minimum, and a run that gets nowhere says so."""

import itertools
import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.datasets import load_digits

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F
from minigrad.optim.surface import Surface
from minigrad.scipy.optimize import root
from minigrad.training.objective import Objective
from tests.sweeps import mostly_slow

pytestmark = pytest.mark.filterwarnings("error::minigrad.ConvergenceWarning")
both_ways = pytest.mark.parametrize("jit", [False, True])
OPTIMIZERS = [
    *(optim.GD, optim.SGD, optim.MiniBatchGD, optim.Momentum),
    *(optim.RMSprop, optim.Adam, optim.AdamW),
]


def squared(scores, y):
    return ((scores - y) ** 2).mean()


def logistic(scores, y):
    return (np.logaddexp(0, scores) - y * scores).mean()


def problem(kind, features, seed, rows=40):
    """Standardised features, targets, and the least loss, which no scale or shift changes."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, features))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    y = z @ rng.normal(size=features) / features**0.5 + rng.normal() + rng.normal(size=rows)
    if kind is logistic:  # each row with both labels, so that there is a minimum
        z, y = np.tile(z, (3, 1)), np.concatenate([y > 0, y > 0, y <= 0]).astype(float)
    return z, y, minimize(lambda p: kind(z @ p[1:] + p[0], y), np.zeros(features + 1)).fun


def fitted(kind, x, y, make, **options):
    w, b = Value(np.zeros(x.shape[1])), Value(0.0)
    result = mg.fit(lambda x, y: kind(x @ w + b, y), make([w, b]), (x, y), **options)
    return result, kind(x @ w.data + b.data, y)


orders = st.floats(-4, 4).map(lambda power: 10**power)


@pytest.mark.parametrize("kind", mostly_slow([squared, logistic], [squared]))
@pytest.mark.parametrize("optimizer", mostly_slow(OPTIMIZERS, [optim.Adam]))
@settings(max_examples=max(8, settings().max_examples // 3))
@given(
    st.lists(st.tuples(orders, orders | st.just(0)), min_size=1, max_size=4),
    st.floats(-3, 0),
    st.sampled_from([1e-4, 1e-6, 1e-8]),
    st.sampled_from([40, 1000]),
    st.integers(0, 99),
)
def test_converged_means_near_the_least_loss(kind, optimizer, columns, speed, tol, batch, seed):
    z, y, least = problem(kind, len(columns), seed)
    scales, shifts = np.transpose(columns)
    x = z * scales + shifts
    size = 1 + (x**2).mean(axis=0).sum()
    rate = 0.4 * 10**speed / (size if optimizer in OPTIMIZERS[:4] else 10 * size**0.5)
    options = {"epochs": 300, "tol": tol, "batch_size": batch, "jit": False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result, loss = fitted(kind, x, y, lambda params: optimizer(params, lr=rate), **options)
    if result.converged:
        assert loss - least <= max(0.01 * least, 1000 * tol) and not caught
    elif "tol" in result.reason:
        assert len(caught) == result.reason.startswith("stalled")
        assert caught or loss - least < 100 * tol
        assert loss - least > min(500 * tol, 1e-5 * least)  # it does not cry wolf


@pytest.mark.parametrize("kind", mostly_slow([squared, logistic], [squared]))
@pytest.mark.parametrize(
    "optimizer, rule",  # RMSprop's steps do not shrink at a fixed rate
    [
        *((each, {"tol": 1e-9}) for each in OPTIMIZERS),
        (optim.GD, {"step_tol": 1e-6}),
        (optim.Adam, {"step_tol": 1e-6}),
    ],
)
def test_standardised_runs_converge_and_say_so(kind, optimizer, rule):
    z, y, least = problem(kind, 3, 0)
    options = {"epochs": 20_000, "batch_size": len(z), "jit": False, **rule}
    result, loss = fitted(kind, z, y, lambda params: optimizer(params, lr=0.02), **options)
    assert result.converged and loss < 1.001 * least


@pytest.mark.parametrize("features", mostly_slow([30, 200], [200]))
def test_a_stall_is_found_among_many_features(features):
    z, y, least = problem(squared, features, 0, rows=1000)
    x = z * np.logspace(-4, 4, features) + np.logspace(2, -2, features)
    with pytest.warns(mg.ConvergenceWarning, match="stalled"):
        fitted(squared, x, y, lambda params: optim.GD(params, lr=1e-9), tol=1e-3, epochs=10**4)
    assert fitted(squared, z, y, lambda params: optim.GD(params, lr=0.2), tol=1e-6)[0].converged


YEARS = np.arange(1871.0, 1971)[:, None]
FLOWS = 6132 - 2.714 * YEARS[:, 0] + np.random.default_rng(0).normal(0, 150, 100)


@both_ways
@pytest.mark.parametrize("rule", [{"tol": 1e-3}, {"step_tol": 1e-4}])
def test_a_line_by_year_stalls(jit, rule):
    with pytest.warns(mg.ConvergenceWarning, match="stalled.*Standardise.*lr=1e-07"):
        options = {"epochs": 1000, "jit": jit, **rule}
        result, _ = fitted(squared, YEARS, FLOWS, lambda p: optim.GD(p, lr=1e-7), **options)
    assert not result.converged and result.epochs < 100


def test_a_rate_that_has_fallen_to_zero_is_a_stall():
    w = Value(0.0)
    optimizer = optim.GD([w], lr=0.01)
    schedule = optim.ExponentialLR(optimizer, 0.1)
    with pytest.warns(mg.ConvergenceWarning, match="stalled"):
        assert not mg.fit(lambda: (w - 1) ** 2, optimizer, tol=1e-9, schedule=schedule).converged


def test_so_is_a_float32_loss_that_no_longer_changes():
    w = Value(1000.0, dtype=np.float32)
    with pytest.warns(mg.ConvergenceWarning, match="stalled"):
        assert not mg.fit(lambda: (w - 999) ** 2 + 1, optim.GD([w], lr=1e-6), tol=1e-12).converged


def test_and_a_saddle():
    a, b = Value(0.0), Value(0.0)
    with pytest.warns(mg.ConvergenceWarning, match="stalled"):
        assert not mg.fit(lambda: (a * b - 1) ** 2, optim.GD([a, b], lr=0.1), tol=1e-9).converged


@pytest.mark.parametrize("dtype", mostly_slow([np.float32, np.float64], [np.float32]))
@pytest.mark.parametrize(
    "rule, batch_size",
    [({"tol": 1e-40}, 40), *itertools.product([{"tol": 1e-4}, {"step_tol": 1e-5}], [1, 40])],
)
def test_a_least_loss_of_zero_is_no_stall(dtype, rule, batch_size):
    x = problem(squared, 2, 0)[0]
    model = nn.Linear(2, 1, dtype=dtype)
    optimizer = optim.GD(model.parameters(), lr=0.003)

    def loss(x, y):
        return F.ssr(model(x)[:, 0], y)

    for _ in range(2):  # the second run starts at the minimum
        data = x, x @ [3.3, 0]
        assert mg.fit(loss, optimizer, data, epochs=999, batch_size=batch_size, **rule).converged


@pytest.mark.parametrize(
    "make, sign",
    [
        (lambda w: optim.GD([w], lr=0.1, weight_decay=2), 1),
        (lambda w: optim.GD([w], lr=0.1, maximize=True), -1),
    ],
)
def test_the_optimizers_own_goal_is_the_one_judged(make, sign):
    w = Value(0.0)
    assert mg.fit(lambda: sign * ((w - 3) ** 2 + 1), make(w), tol=1e-9).converged


@both_ways
@pytest.mark.parametrize("share", [0, 0.5])
def test_the_verdict_leaves_no_trace(jit, share):
    def run(**options):
        mg.seed(0)
        model = nn.Sequential(
            nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(share), nn.Linear(4, 1)
        )
        optimizer = optim.Adam(model.parameters(), lr=0.05)
        data = problem(squared, 3, 0)[:2]
        mg.fit(lambda x, y: squared(model(x)[:, 0], y), optimizer, data, jit=jit, **options)
        grads = [param.grad for param in model.parameters()]
        return model.state_dict(), optimizer.state_dict(), grads, mg.random.uniform((2,))

    with warnings.catch_warnings(action="ignore", category=mg.ConvergenceWarning):
        judged = run(tol=math.inf)
    np.testing.assert_equal(judged, run(epochs=2, callback=lambda *_: None))


@pytest.mark.parametrize("jit", mostly_slow([False, True], [True]))
def test_a_run_that_gets_nowhere_names_the_rate_and_the_batch_size(jit):
    x, y = load_digits(return_X_y=True)
    model = nn.MLP([64, 32, 10])

    def run(lr, batch_size):
        optimizer = optim.SGD(model.parameters(), lr=lr, momentum=0.9)
        options = {"epochs": 2, "batch_size": batch_size, "jit": jit}
        mg.fit(lambda x, y: F.cross_entropy(model(x), y), optimizer, (x / 16, y), **options)

    run(0.001, 64)
    with pytest.warns(mg.ConvergenceWarning, match="lr=0.1 and batch_size=1"):
        run(0.1, 1)


def test_carrying_on_at_the_minimum_is_no_bad_run():
    z, y, _ = problem(squared, 2, 0)
    w = Value(np.full(2, 5.0))
    optimizer = optim.SGD([w], lr=0.02)

    def loss(x, y):
        return squared(x @ w, y)

    assert all("grew" not in mg.fit(loss, optimizer, (z, y), epochs=5).reason for _ in range(8))


def test_epochs_fitted_one_at_a_time_are_not_measured_again_unless_they_blow_up():
    rng = np.random.default_rng(0)
    x, y, w, calls = rng.normal(size=640), rng.normal(size=640), Value(1.0), []
    optimizer = optim.SGD([w], lr=0.01)

    def loss(x, y):
        calls.append(len(x))
        return ((w * x - y) ** 2).mean()

    options = {"epochs": 1, "batch_size": 32, "jit": False, "seed": 0}
    mg.fit(loss, optimizer, (x, y), **options)
    calls.clear()
    for _ in range(5):
        mg.fit(loss, optimizer, (x, y), **options)
    assert sum(calls) == 5 * 640
    optimizer.lr = 1.5
    with pytest.warns(mg.ConvergenceWarning, match="grew"):
        mg.fit(loss, optimizer, (x, y), **options)


def _cube_root(a):
    return root(lambda x: x**3 + x - a, 1.0).x[0]


@pytest.mark.slow
def test_a_plain_bowl_through_a_solver_needs_no_third_derivative(monkeypatch):
    monkeypatch.delattr(Objective, "twists")
    monkeypatch.delattr(Surface, "twists")
    a = Value(1.0)
    assert mg.fit(lambda: (_cube_root(a) - 2) ** 2 + 1, optim.LBFGS([a])).converged
    assert a.data == pytest.approx(10)


@pytest.mark.slow
def test_a_parameter_that_runs_away_through_a_solver_is_named():
    a = Value(1.0)
    with pytest.warns(mg.ConvergenceWarning, match="a may be running away"):
        assert not mg.fit(lambda: 1 + _cube_root(np.exp(-a)), optim.LBFGS([a])).converged
