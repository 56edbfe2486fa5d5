"""Gradients of an ODE by many numbers, which come from a pass back through its steps."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.scipy.integrate import odeint, solve_ivp
from tests.scipy.test_solvers import compiled

rng = np.random.default_rng(0)
RATES, START, TIMES = rng.normal(size=(8, 8)) / 3, rng.normal(size=8), np.array([0, 1, 1, 2.5])


def solved(a, y0=START, t0=0.0, times=TIMES):
    return (odeint(lambda y, t: a @ y, y0, np.append(t0, times + 1))[1:] ** 2).sum()


def exact(a, y0=START, t0=0.0, times=TIMES):
    return sum(((mg.scipy.linalg.expm(a * (t + 1 - t0)) @ y0) ** 2).sum() for t in times)


def test_by_the_parameters_the_start_and_the_times():
    given = RATES, START, 0.3, TIMES + np.arange(4)
    for ours, theirs in zip(*(mg.grad(f, (0, 1, 2, 3))(*given) for f in (solved, exact))):
        assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda f: compiled(mg.grad(f)), marks=pytest.mark.slow),
        lambda f: lambda a: mg.vmap(mg.grad(f))(np.stack([a, -a])),
        lambda f: mg.grad(lambda a: mg.vmap(lambda y0: f(a, y0))(np.eye(8)[:2]).sum()),
        lambda f: mg.grad(lambda a: (mg.grad(f)(a[0, 0] * RATES) * RATES).sum()),
    ],
)
def test_under_other_transforms(transform):
    assert_allclose(transform(solved)(RATES), transform(exact)(RATES), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("count", [16, pytest.param(64, marks=pytest.mark.slow)])
def test_a_product_with_the_hessian_takes_one_direction(count):
    def total(p):
        return (solve_ivp(lambda t, y: -p * y, (0, 2), np.ones(count), rtol=1e-6).y ** 2).sum()

    p, way = np.linspace(0.1, 1, count), 1e-30 * np.sin(np.arange(count))
    found = mg.grad(lambda p: mg.grad(total)(p) @ way)(p)
    assert_allclose(found, 16 * np.exp(-4 * p) * way, rtol=1e-4, atol=1e-37)


def test_the_steps_suit_the_gradient_where_the_solution_is_at_rest():
    """There are more of them than compiled code first has room for."""
    pitches = np.linspace(1, 120, 60)

    def last(p):
        return solve_ivp(lambda t, y: p @ np.cos(pitches * t) - y, (0, 3), [0]).y[0, -1]

    wanted = np.cos(3 * pitches) + pitches * np.sin(3 * pitches) - np.exp(-3)
    assert_allclose(compiled(mg.grad(last))(np.zeros(60)), wanted / (1 + pitches**2), atol=1e-6)


def test_the_steps_suit_modes_that_the_solution_lacks():
    line = 144 * (np.eye(12, k=1) + np.eye(12, k=-1) - 2 * np.eye(12))
    heat, wave = np.kron(line, np.eye(12)) + np.kron(np.eye(12), line), np.sin(np.arange(1, 13) / 4)

    def sensor(start):
        return solve_ivp(lambda t, y: heat @ y, (0, 0.4), start, rtol=1e-8).y[65, -1]

    slope = mg.grad(sensor)(np.outer(wave, wave).ravel())
    assert_allclose(slope, scipy.linalg.expm(0.4 * heat)[65], rtol=1e-3)


@pytest.mark.slow
def test_the_steps_suit_the_knots_of_a_flat_control():
    knots = np.linspace(0, 10, 60)

    def last(p):
        return solve_ivp(lambda t, y: np.interp(t, knots, p), (0, 10), [0], rtol=1e-8).y[0, -1]

    assert_allclose(compiled(mg.grad(last))(np.ones(60))[1:-1], knots[1], rtol=1e-4)


def test_a_stiff_problem_goes_the_other_way():
    a = RATES - np.diag(np.geomspace(0.1, 1e6, 8))
    slope = mg.grad(lambda a: odeint(lambda y, t: a @ y, START, [0, 1], rtol=1e-5)[-1, 0])(a)
    wanted = scipy.linalg.expm_frechet(a.T, np.outer(np.eye(8)[0], START))[1]
    assert_allclose(slope, wanted, rtol=1e-3, atol=1e-7)


def test_a_jump_that_moves_is_refused():
    def last(p):
        return solve_ivp(lambda t, y: np.where(t < p[7], p.sum(), 0) - y, (0, 2), [0]).y[0, -1]

    with pytest.raises(RuntimeError, match="jumps"):
        mg.grad(last)(np.ones(60))


def test_only_the_columns_after_a_failure_have_no_gradient():
    def column(p, i):
        return solve_ivp(lambda t, y: p.mean() * y * y, (0, 2), [1], t_eval=[0.5, 2]).y[0, i]

    assert_allclose(mg.grad(column)(np.ones(60), 0), 2 / 60, rtol=1e-4)
    with np.errstate(all="ignore"):
        assert np.isnan(mg.grad(column)(np.ones(60), 1)).all()
