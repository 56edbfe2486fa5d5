"""Two textbook descents, against figures worked out in float64 from the analytic gradients."""

import contextlib

import numpy as np
import pytest
from pytest import approx

import minigrad as mg
from minigrad import Value, optim
from minigrad.nn import functional as F
from tests.sweeps import mostly_slow

# Twenty rows of the Boston housing data (Harrison and Rubinfeld, 1978): lstat and medv.
X = np.array(
    [
        "9.04",
        "3.53",
        "18.07",
        "5.52",
        "17.27",
        "11.97",
        "18.33",
        "24.16",
        "12.87",
        "14.33",
        "17.92",
        "17.1",
        "36.98",
        "12.34",
        "11.74",
        "11.66",
        "17.58",
        "30.62",
        "2.97",
        "18.13",
    ],
    float,
)
Y = np.array(
    [
        "23.6",
        "32.4",
        "13.6",
        "22.8",
        "16.1",
        "20.0",
        "17.8",
        "14.0",
        "19.6",
        "16.8",
        "21.5",
        "18.9",
        "7.0",
        "21.2",
        "18.5",
        "29.8",
        "18.8",
        "10.2",
        "50.0",
        "14.1",
    ],
    float,
)

both_ways = pytest.mark.parametrize("jit", [False, True])
eagerly_if_slow = pytest.mark.parametrize("jit", mostly_slow([False, True], [True]))


def descend(slope, intercept, lr, jit, **options):
    params = [param for param in (slope, intercept) if isinstance(param, Value)]
    optimizer = optim.GD(params, lr=lr)
    result = mg.fit(
        lambda x, y: ((y - (slope * x + intercept)) ** 2).sum(),
        optimizer,
        (X, Y),
        jit=jit,
        **options,
    )
    assert result.compiled == jit
    return result


@pytest.mark.parametrize(
    ("iteration", "ssr", "after", "within"),
    [
        (0, 3135.980384, 49.562512, 1e-9),
        (100, 744.2144159438118, 39.23993349461594, 1e-9),
        (200, 743.5337009918546, 39.065788298623325, 1e-9),
        (1900, 743.5335072, 39.0628, 1e-9),
    ],
)
@both_ways
def test_intercept_only(jit, iteration, ssr, after, within):
    intercept = Value(50.0)
    result = descend(-1.2, intercept, 0.001, jit, epochs=iteration + 1)
    assert (result.losses[iteration], intercept.data) == approx((ssr, after), abs=within)
    assert iteration or intercept.grad == approx(437.488, abs=1e-9)


@both_ways
def test_intercept_only_stops_by_tol(jit):
    intercept = Value(50.0)
    result = descend(-1.2, intercept, 0.001, jit, epochs=2000, tol=1e-6)
    assert (result.epochs, result.converged) == (236, True)
    assert intercept.data == approx(39.06351600680701, abs=1e-9)


@pytest.mark.parametrize(
    ("iteration", "expected"),
    [
        (0, (62265.187029, 12.8233342, -0.543850026)),
        (100, (2181.0979183961836, 14.560213823245821, 0.10920049601057986)),
        (1000, (947.3755594067846, 24.836369592846417, -0.4106147304836496)),
        (1900, (676.6293052881647, 29.650337485634847, -0.6541273695123809)),
    ],
)
@both_ways
def test_slope_and_intercept(jit, iteration, expected):
    slope, intercept = Value(3.3), Value(13.0)
    result = descend(slope, intercept, 1e-4, jit, epochs=iteration + 1)
    assert (result.losses[iteration], intercept.data, slope.data) == approx(expected, abs=1e-9)


@both_ways
def test_two_thousand_updates_fall_short_of_least_squares(jit):
    slope, intercept = Value(3.3), Value(13.0)
    result = descend(slope, intercept, 1e-4, jit, epochs=2000, tol=1e-6)
    assert (intercept.data, slope.data) == approx((29.98987596, -0.67130279), abs=1e-8)
    assert not result.converged and "ran out of epochs" in result.reason


@eagerly_if_slow
def test_many_more_reach_it(jit):
    slope, intercept = Value(3.3), Value(13.0)
    result = descend(slope, intercept, 1e-4, jit, epochs=102_000, step_tol=1e-12)
    assert result.converged
    assert (intercept.data, slope.data) == approx((33.89301229, -0.86874138), abs=1e-8)
    assert result.losses[-1] == approx(600.5074433, abs=1e-7)


@both_ways
def test_too_high_a_rate(jit):
    slope, intercept = Value(3.3), Value(13.0)
    with pytest.raises(mg.DivergenceError, match=r"epoch 144, with lr=0\.001\b"):
        descend(slope, intercept, 0.001, jit, epochs=2000)
    assert np.isfinite([slope.data, intercept.data]).all()
    with pytest.warns(mg.ConvergenceWarning, match="grew"):
        result = descend(Value(3.3), Value(13.0), 0.000162, jit, epochs=2000)
    assert np.isfinite(result.losses).all() and "grew" in result.reason


@pytest.mark.parametrize(("lr", "rises"), [(0.00016153, False), (0.00016155, True)])
@eagerly_if_slow
def test_the_edge_of_stability(jit, lr, rises):
    with pytest.warns(mg.ConvergenceWarning, match="grew") if rises else contextlib.nullcontext():
        losses = descend(Value(3.3), Value(13.0), lr, jit, epochs=5000).losses
    assert (losses[-1] > losses[-3]) == rises


@pytest.mark.parametrize(("loss", "share"), [(F.ssr, 1), (F.mse_loss, 1 / 3)])
@both_ways
def test_three_points(jit, loss, share):
    slope, intercept = Value(0.0), Value(0.0)
    optimizer = optim.GD([slope, intercept], lr=0.01)

    def step(x, y):
        loss(slope * x + intercept, y).backward()
        optimizer.step()

    step = mg.jit(step) if jit else step
    for _ in range(4):  # the later rounds run native code
        slope.data = intercept.data = 0.0
        step(np.array([0.5, 2.0, 1.0]), np.array([0.8, 1.0, 1.5]))
        assert (slope.grad, intercept.grad) == approx((-7.8 * share, -6.6 * share), abs=1e-12)
        assert (slope.data, intercept.data) == approx((0.078 * share, 0.066 * share), abs=1e-12)
