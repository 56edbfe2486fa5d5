"""`optimize` and `integrate` against SciPy, its differences, and closed forms."""

import statistics

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn
from minigrad.scipy import integrate, optimize
from minigrad.scipy.integrate import odeint, solve_ivp
from minigrad.scipy.optimize import fixed_point, minimize, root
from tests.sweeps import mostly_slow

TIGHT = {"rtol": 1e-7, "atol": 1e-9}
METHODS = ["RK45", "Radau"]


def compiled(f):
    """`f`, as native code from the third call on."""

    def call(*args):
        native = mg.jit(f)
        found = [native(*args) for _ in range(3)][-1]
        assert native.kernels()
        return found

    return call


def differences(f, x, h=1e-3):
    """Central differences of the fourth order, with an axis more for the entries of `x`."""
    steps = h * np.eye(len(x))
    columns = [8 * (f(x + s) - f(x - s)) - f(x + 2 * s) + f(x - 2 * s) for s in steps]
    return np.stack(columns, axis=-1) / (12 * h)


# Each is a function of one number, and the same in closed form.
CLOSED_FORMS = {
    "root": (lambda a: root(lambda x: x * x - a, 1.0).x[0], np.sqrt),
    "roots": (lambda a: root(lambda x: [x[0] * x[1] - a, x[0] - x[1]], [1, 1]).x[1], np.sqrt),
    "minimize": (lambda a: minimize(lambda x, a: np.exp(x) - a * x, 0.0, a).x[0], np.log),
    "least": (lambda a: minimize(lambda x: np.exp(x) - a * x, 0).fun, lambda a: a - a * np.log(a)),
    "fixed_point": (lambda a: fixed_point(lambda x: (x + a / x) / 2, 1.0), np.sqrt),
    "iteration": (lambda a: fixed_point(lambda x: (x + a / x) / 2, a, method="iteration"), np.sqrt),
    "RK45": (lambda a: solve_ivp(lambda t, y: a * y, (0, 1), [1], **TIGHT).y[0, -1], np.exp),
    "Radau": (lambda a: solve_ivp(lambda t, y: a * y, (0, 1), [1], "Radau").y[0, -1], np.exp),
    "times": (
        lambda a: odeint(lambda y, t: -t * y, a, np.stack([a / 2, a, 2 * a]))[-1, 0],
        lambda a: a * np.exp(-15 / 8 * a * a),
    ),
}


def total(f):
    return lambda a: mg.vmap(f)(a).sum()


def forward(f):
    return lambda a: mg.jvp(f, a, 1.0)[1]


NESTINGS = {
    "vmap": mg.vmap,
    "vmap-grad": lambda f: mg.vmap(mg.grad(f)),
    "grad-vmap": lambda f: mg.grad(total(f)),
    "grad-vmap-grad": lambda f: mg.grad(total(mg.grad(f))),
    "hessian-vmap": lambda f: mg.hessian(total(f)),
    "vmap-jvp-grad": lambda f: mg.vmap(forward(mg.grad(f))),
    "vmap-grad-jvp": lambda f: mg.vmap(mg.grad(forward(f))),
    "shared": lambda f: lambda a: mg.grad(lambda s: total(lambda b: f(s * b))(a))(1.0),
    "grad-vmap-vmap": lambda f: mg.grad(lambda a: total(total(f))(a[:, None] * [1, 1.1])),
}
# The ODE solvers share their rules, so one takes every nesting and the others take three.
_CASES = [
    (name, nesting)
    for name in CLOSED_FORMS
    for nesting in NESTINGS
    if name not in ("RK45", "times") or nesting in ("vmap", "shared", "grad-vmap-grad")
]


@pytest.mark.parametrize(
    ("name", "nesting"),
    mostly_slow(_CASES, [x for x in _CASES if x[0] in ("root", "minimize") or x[1] == "vmap"]),
)
def test_any_nesting(name, nesting):
    a = np.array([1.0, 1.3])  # the first starts each search on its answer
    found, expected = (NESTINGS[nesting](f)(a) for f in CLOSED_FORMS[name])
    assert_allclose(found, expected, rtol=1e-4 if name == "Radau" else 1e-6, atol=1e-12)


@pytest.mark.parametrize("name", mostly_slow([x for x in CLOSED_FORMS if x != "times"], ["root"]))
def test_compiled(name):
    nest, a = NESTINGS["grad-vmap-grad"], np.array([1.0, 1.3])
    ours, exact = CLOSED_FORMS[name]
    assert_allclose(compiled(nest(ours))(a), nest(exact)(a), rtol=1e-4 if name == "Radau" else 1e-6)


def test_a_start_on_the_answer_has_every_derivative():
    f = CLOSED_FORMS["root"][0]
    for expected in 1 / 2, -1 / 4, 3 / 8, -15 / 16:
        f = mg.grad(f)
        assert f(1.0) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("f", "x0", "x"),
    [
        (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1], [1, 1]),
        (lambda x: [x[0] ** 2 + x[1] - 3, x[0] * x[1] + x.sum() - 5], [0, 0], [1, 2]),  # singular
        (lambda x: [1e12 * (x[0] ** 2 - 2 + x[1]), 1e-9 * (x[1] ** 3 - x[0])], [3, 2], [1, 1]),
        (lambda x: np.arctan(x - 1), 10, 1),
        (lambda x: np.log(x) + 20, 1, np.exp(-20)),
        (lambda x: x * x - 1e-24, 1, 1e-12),
        (lambda x: x * x - 1e24, 1, 1e12),
        (lambda x: np.array([x[1] - 2, x[0] - 1]), pd.Series([0, 0]), [1, 2]),
    ],
)
def test_hard_roots(f, x0, x):
    found = root(f, x0)
    assert found.success
    assert_allclose(found.x, x, rtol=1e-12)


@pytest.mark.parametrize(
    ("f", "x0", "x"),
    [
        (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1], [1, 1]),
        (lambda x: ((x - [1e6, 2e-6]) ** 2).sum() + (x.prod() - 2) ** 2, [1, 1], [1e6, 2e-6]),
        (lambda x: 1e10 + np.cosh(x - 1), 4, 1),
        (lambda x: x - 1e-3 * np.log(x), 5, 1e-3),
        (lambda x: np.cos(x).sum(), [0.1, 2, 3], np.pi),
    ],
)
def test_hard_minima(f, x0, x):
    found = minimize(f, x0)
    assert found.success
    assert_allclose(found.x, x, rtol=1e-12)
    assert_allclose(found.hess, mg.hessian(lambda x: np.sum(f(x)))(found.x))


def test_fixed_point_keeps_its_shape_and_agrees_with_scipy():
    c = np.array([[10, 12.0], [3, 5]])
    problem = lambda x, c: np.sqrt(c / (x + 3)), np.ones((2, 2)), (c,)
    assert_allclose(fixed_point(*problem), scipy.optimize.fixed_point(*problem))
    assert fixed_point(lambda x: np.tanh(2 * x), 0.1, method="iteration") > 0.9
    with pytest.raises(RuntimeError, match="has not converged"):
        fixed_point(lambda x: x * x + 1, 1.0, maxiter=20)


@pytest.mark.parametrize(
    ("solve", "f", "x0"),
    [
        (root, lambda x, a: x * x + a, 1.0),
        (root, lambda x, a: x * x + 1e-24 * a, 1.0),
        (root, lambda x, a: np.log(-x * a), 1.0),
        (minimize, lambda x, a: a * x**3, 1.0),
        (minimize, lambda x, a: x[0] ** 2 - a * x[1] ** 2, [1, 0]),
        (minimize, lambda x, a: (x[0] * x[1] - 2 * a) ** 2, [1, 3]),
        (minimize, lambda x, a: abs(x - a), 0.3),
    ],
)
def test_a_failed_search_has_no_derivative(solve, f, x0):
    def search(a):
        return solve(f, x0, a, options={"maxiter": 50})

    def x(a):
        return search(a).x[0]

    assert not search(1.0).success and "converged" not in search(1.0).message
    for derivative in mg.grad(x), forward(x), mg.hessian(x), mg.grad(forward(x)):
        assert np.isnan(derivative(1.0))


def test_a_root_that_is_not_alone_has_no_derivative():
    def x(a):
        return root(lambda x: (0.1 * x[0] + 0.7 * x[1] - a) * np.array([1, 3]), [0, 0]).x[0]

    assert np.isnan(mg.grad(x)(0.0))


@pytest.mark.parametrize("run", mostly_slow([mg.vmap, compiled], [mg.vmap]), ids=["eager", "jit"])
def test_a_failed_row_spoils_no_other(run):
    run = compiled if run is compiled else lambda f: f
    a = np.array([4.0, -1.0])

    def searches(s):
        return mg.vmap(lambda a: root(lambda x: x * x - s * a, 1.0))(a)

    def of_the_successes(s):
        found = searches(s)
        return np.where(found.success, found.x[:, 0], 0).sum()

    assert_allclose(run(mg.vmap(mg.grad(CLOSED_FORMS["root"][0])))(a), [0.25, np.nan])
    assert np.isnan(run(mg.grad(lambda s: searches(s).x.sum()))(1.0))
    assert run(mg.grad(of_the_successes))(1.0) == pytest.approx(1)


COUNTS = np.random.default_rng(0).poisson([[2], [9], [4], [1]], (4, 5))
DOSES = np.linspace(-1, 1, 5)


def laplace(p, counts, lib):
    """One group's log-likelihood in a Poisson model with a random intercept."""
    variance = np.exp(2 * p[2])

    def joint(u):
        rate = p[0] + p[1] * DOSES + u[0]
        return (np.exp(rate) - counts * rate).sum() + u[0] ** 2 / (2 * variance) + p[2]

    if lib is optimize:
        mode = minimize(joint, 0.0)
        return -mode.fun - np.log(mode.hess[0, 0]) / 2

    def rates(u):
        return np.exp(p[0] + p[1] * DOSES + u).sum()

    u = scipy.optimize.brentq(lambda u: rates(u) - counts.sum() + u / variance, -9, 9, xtol=1e-15)
    return -joint([u]) - np.log(rates(u) + 1 / variance) / 2


@pytest.mark.parametrize("is_compiled", mostly_slow([False, True], [False]))
def test_poisson_mixed_model(is_compiled):
    def ours(p):
        return total(lambda counts: laplace(p, counts, optimize))(COUNTS)

    def theirs(p):
        return sum(laplace(p, counts, scipy.optimize) for counts in COUNTS)

    p, run = np.array([1.0, 0.2, -0.3]), compiled if is_compiled else lambda f: f
    value, gradient, hessian = run(lambda p: (*mg.value_and_grad(ours)(p), mg.hessian(ours)(p)))(p)
    assert_allclose(value, theirs(p), rtol=1e-12)
    assert_allclose(gradient, differences(theirs, p), rtol=1e-7)
    assert_allclose(hessian, differences(lambda p: differences(theirs, p), p), atol=1e-6)


def robertson(t, y, p):
    a, b, c = 0.04 * p[0] * y[0], 3e7 * p[1] * y[1] ** 2, 1e4 * p[2] * y[1] * y[2]
    return [c - a, a - b - c, b]


def reacted(p, lib=integrate, method="Radau", rtol=1e-4, end=1e4):
    options = {"args": (p,), "rtol": rtol, "atol": rtol * 1e-6}
    return lib.solve_ivp(robertson, (0, end), [1, 0, 0], method, **options).y[:, -1]


def reacted_by_scipy(p):
    return reacted(p, scipy.integrate, "LSODA", 1e-12)


def test_a_stiff_problem_under_rk45_names_radau():
    with pytest.raises(RuntimeError, match='stiff.*method="Radau"'):
        reacted(np.ones(3), method="RK45")


def test_a_solution_that_is_held_at_a_pole_fails():
    def solved(pole):
        return solve_ivp(lambda t, y: 5 - y / (y - pole), (0, 6), [0], rtol=1e-8).y[0, -1]

    native = mg.jit(solved)
    assert np.isfinite([native(np.array(-1.0)) for _ in range(3)]).all()
    assert np.isnan(native(np.array(0.3)))


@pytest.mark.parametrize("best", [1.9, 3.0])
def test_a_line_search_steps_back_from_where_a_solver_fails(best):
    a = mg.Value(0.0)

    def loss():
        if a.item() > 2:
            fixed_point(lambda x: x + 1, 0.0, maxiter=3)
        return np.hypot(a - best, 0.1)

    if best < 2:
        assert mg.fit(loss, mg.optim.LBFGS([a]), jit=False).converged
    else:
        with pytest.raises(RuntimeError, match="fixed_point"):
            mg.fit(loss, mg.optim.LBFGS([a]), jit=False)
    assert_allclose(a.item(), min(best, 2), rtol=1e-6)


@pytest.mark.slow
def test_robertson():
    p, y = np.ones(3), reacted_by_scipy(np.ones(3))
    assert_allclose(reacted(p), y, rtol=1e-5)
    assert_allclose(mg.jacobian(lambda t: reacted(p, end=t))(1e4), robertson(0, y, p), rtol=1e-3)


@pytest.mark.slow
def test_robertsons_derivatives():
    p = np.array([[1, 1, 1], [1.2, 0.9, 1.1]])
    first = [differences(reacted_by_scipy, row, 1e-2) for row in p]
    second = differences(lambda p: differences(reacted_by_scipy, p, 1e-2), p[1], 1e-2)

    def by_the_first(p):
        return mg.grad(lambda k: reacted([k, p[1], p[2]])[0])(p[0])

    assert_allclose(mg.jacobian(reacted)(p[0]), first[0], rtol=1e-4)
    assert_allclose(compiled(mg.vmap(mg.jacobian(reacted)))(p), first, rtol=1e-4)
    assert_allclose(compiled(mg.grad(by_the_first))(p[1]), second[0, 0], rtol=1e-3)
    stiff = odeint(robertson, [1, 0, 0], [0, 1e4], (p[0],), tfirst=True)
    assert_allclose(stiff[-1], reacted_by_scipy(p[0]), rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("times", [[0, 0.5, 0.5, 2], [2, 1, -1]], ids=["forward", "backward"])
def test_values_are_scipys(method, times):
    def pendulum(t, y):
        return np.array([y[1], np.cos(t) - np.sin(y[0])])

    found = solve_ivp(pendulum, (times[0], times[-1]), [1, 0], method, pd.Series(times), **TIGHT)
    expected = scipy.integrate.odeint(pendulum, [1, 0], times, tfirst=True, rtol=1e-12, atol=1e-12)
    assert found.success and found.status == 0 and list(found.t) == times
    assert_allclose(found.y, expected.T, atol=1e-6)


@pytest.mark.parametrize("method", mostly_slow(METHODS, ["RK45"]))
def test_a_solution_at_rest_has_accurate_derivatives(method):
    def end(f, y0=0.0):
        return solve_ivp(f, (0, 2), [y0], method, rtol=1e-6, atol=1e-8).y[0, -1]

    area = (1 - np.cos(10)) / 5
    by_force = mg.grad(lambda u: end(lambda t, y: u * np.sin(5 * t)))
    by_square = mg.hessian(lambda u: end(lambda t, y: u * u * np.sin(5 * t)))
    by_start = mg.grad(lambda y0: end(lambda t, y: -3 * y, y0))
    found = by_force(0.0), by_square(0.0), by_start(0.0)
    assert_allclose(found, [area, 2 * area, np.exp(-6)], rtol=2e-5)


@pytest.mark.slow
def test_a_solution_that_blows_up():
    def solve(a, method="RK45"):
        return solve_ivp(lambda t, y: a * y * y, (0, 2), [1], method, [0.2, 0.5, 2])

    for found in (solve(1.0, method) for method in METHODS):
        assert not found.success and found.status == -1
        assert_allclose(found.y, [[1.25, 2, np.nan]], rtol=1e-3)
    slopes = compiled(mg.vmap(mg.grad(lambda a: solve(a).y[0, -1])))(np.array([0.25, 1]))
    assert_allclose(slopes, [8, np.nan], rtol=1e-3)


def test_odeint_raises_when_it_fails():
    with pytest.raises(RuntimeError, match="odeint failed"):
        odeint(lambda y, t: np.sqrt(y), -1, [0, 1])


def end_of(f, method="RK45"):
    return lambda a: solve_ivp(f, (0, 2), [1], method, args=(a,)).y[0, -1]


JUMPS = {
    "where": lambda t, y, a: np.where(t < a, 1, 0),
    "small": lambda t, y, a: np.where(t < a, 1.001, 1) - y * y + np.sin(3 * t),
    "sign": lambda t, y, a: -a * (2 + np.sign(y)),
    "remainder": lambda t, y, a: t % a,
    "interp": lambda t, y, a: np.interp(t - a, [0, 1], [1, 2], left=0) - y,
    "astype": lambda t, y, a: (t / a).astype(int) - y,
    "quotient": lambda t, y, a: (t - a) / abs(t - a) - y,
    "arctan2": lambda t, y, a: np.arctan2(t - a, -1) - y,
    "stairs": lambda t, y, a: -a * np.round(y, 3),
    "on a fixed jump": lambda t, y, a: np.where(t < a, 1, 0) + np.where(t < 0.9, 5, 0),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", mostly_slow(JUMPS, ["interp"]))
def test_a_jump_that_moves_is_refused(name, method):
    with pytest.raises(RuntimeError, match="slope jumps"):
        mg.grad(end_of(JUMPS[name], method))(0.9)


# Each slope, and the derivative of y(2) at a = 0.9.
SUDDEN = {
    "ramp": (lambda t, y, a: np.clip((t - a) * 1e3, 0, 1), -1),
    "kink": (lambda t, y, a: np.where(y > 0.5, -a * y, -a / 2), -1),
    "fixed jump": (lambda t, y, a: np.where(t < 1, a, 0), 1),
    "low fixed jump": (lambda t, y, a: np.where(t < 1, a, 0.90001), 1),
    "tanh": (lambda t, y, a: np.tanh((t - a) * 1e7), -2),
    "by the state": (lambda t, y, a: np.tanh((y - a / 2) * 1e3) / 2 - 1, -1),
}


@pytest.mark.parametrize("run", [lambda f: f, pytest.param(compiled, marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", mostly_slow(SUDDEN, ["fixed jump"]))
def test_a_sudden_change_that_is_no_moving_jump_is_followed(name, method, run):
    f, expected = SUDDEN[name]
    assert run(mg.grad(end_of(f, method)))(0.9) == pytest.approx(expected, 1e-4)


def test_a_second_derivative_through_a_kink_that_moves_is_refused():
    with pytest.raises(RuntimeError, match="a kink, as in np.maximum"):
        mg.hessian(end_of(lambda t, y, a: -a * np.maximum(y, 0.5)))(0.9)
    fixed = end_of(lambda t, y, a: a * a * np.maximum(t, 1))
    assert mg.hessian(fixed)(0.9) == pytest.approx(5, 1e-4)


@pytest.mark.slow
def test_rounding_at_a_stiff_rest_is_no_jump():
    def rest(k):
        def slope(t, y):
            flow = 1e7 * (k * y[0] - y[1])
            return [1 - flow, flow - y[1]]

        return solve_ivp(slope, (0, 1e6), [0, 0], "Radau", rtol=1e-10, atol=1e-12).y[0, -1]

    assert compiled(mg.grad(rest))(0.7) == pytest.approx(-(1 + 1e-7) / 0.49, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_rounding_in_a_float32_net_is_no_jump(start):
    mg.seed(0)
    net = nn.MLP([2, 16, 2], activation=mg.tanh)

    def end(k):
        def slope(t, y):
            return net(y) - net(0 * y) * start - k * y

        return solve_ivp(slope, (0, 20), [start, start]).y[:, 1].sum()

    slope = mg.grad(end)(2.0)
    assert slope.item() == pytest.approx((end(2.1) - end(1.9)).item() / 0.2, rel=0.05, abs=1e-5)


@pytest.mark.parametrize("size", [1e-9, 1e-30])
def test_a_tiny_solution_is_not_lost_within_atol(size):
    times = np.array([0, 1, 3.0])
    assert_allclose(odeint(lambda y, t: -y, size, times)[:, 0], size * np.exp(-times), 1e-4)
    assert_allclose(odeint(lambda y, t: size - y, 0, times)[:, 0], -size * np.expm1(-times), 1e-4)
    assert odeint(lambda y, t: np.where(t < 2, 0, 1), size, times)[-1, 0] == pytest.approx(1, 1e-5)


def test_a_line_of_roots_is_no_success():
    chain = np.array([[0.9, 0.07, 0.03], [0.2, 0.7, 0.1], [0.15, 0.25, 0.6]])
    start, settled = np.ones(3) / 3, np.linalg.matrix_power(chain, 500)[0]
    assert not root(lambda x: x @ chain - x, start).success
    for method in "del2", "iteration":
        with pytest.raises(RuntimeError, match="fix the scale"):
            fixed_point(lambda x: x @ chain, start, method=method)
        assert_allclose(fixed_point(lambda x: x @ chain / x.sum(), start, method=method), settled)


def test_a_function_may_close_over_a_module_and_a_sparse_matrix():
    layer, matrix = nn.Linear(1, 1, bias=False), scipy.sparse.csr_array([[2.0]])
    solve_ivp(lambda t, y: layer(matrix @ y), (0, 1), [1], rtol=1e-6).y[0, -1].backward()
    assert_allclose(layer.weight.grad, 2 * np.exp(2 * layer.weight.data), rtol=1e-5)
    with mg.no_grad():
        assert not root(lambda x: layer(x) - 1, 0.0).x.requires_grad


@pytest.mark.slow
def test_solvers_nest_in_loops_and_in_each_other():
    def left(a, y0, end):
        return solve_ivp(lambda t, y: -a * y, (0, end), y0, **TIGHT).y[:, -1]

    def after_doses(a):
        return mg.scan(lambda y, dose: (left(a, y + dose, 1), None), np.zeros(1), np.ones(3))[0][0]

    def half_life(a):
        return root(lambda t: left(a, [1], t[0]) - 0.5, 1.0).x[0]

    expected = -sum(i * np.exp(-i) for i in (1, 2, 3))
    assert compiled(mg.grad(after_doses))(1.0) == pytest.approx(expected, 1e-6)
    assert compiled(mg.grad(half_life))(1.0) == pytest.approx(-np.log(2), 1e-6)


def test_an_array_of_entries_keeps_its_gradients_and_its_loop():
    def swing(a, join):
        def slope(y):
            return np.eye(2) @ join([y[1], -a * y[0]]) - y * join([y[0], 0.0])

        return mg.scan(lambda y, _: (y + 0.1 * slope(y), None), np.ones(2), length=9)[0].sum()

    native = mg.jit(mg.grad(lambda a: swing(a, np.array)))
    assert_allclose([native(1.5) for _ in range(3)], mg.grad(swing)(1.5, np.stack))
    assert "scan of 9 steps" in native.kernels()


def test_a_primitives_rule_may_need_real_arrays():
    @mg.primitive(lambda g, out, x: g * np.array(x, float) * 2)
    def square(x):
        return x * x

    def end(a):
        return solve_ivp(lambda t, y: -a * square(y), (0, 1), [1], rtol=1e-6).y[0, -1]

    assert mg.grad(end)(1.0) == pytest.approx(-1 / 4, 1e-5)


def test_a_graph_gives_the_same_gradient_again_without_another_solve(monkeypatch):
    _, pull_back = mg.vjp(lambda a: odeint(lambda y, t: -a * y, 1, [0, 1])[:, 0], 1.0)
    assert pull_back([0, 1])[0] == pytest.approx(-np.exp(-1))
    monkeypatch.setattr("minigrad.scipy.solving.sensitivity.integrate", None)
    assert pull_back([1, 2])[0] == pytest.approx(-2 * np.exp(-1))


def test_a_step_that_is_only_tried_is_no_anomaly():
    with mg.detect_anomaly():
        slope = mg.grad(lambda a: root(lambda x: np.log(x) + a, 10.0).x[0])(3.0)
    assert slope == pytest.approx(-np.exp(-3))


def decay(t, y):
    return -y


def filling(t, y):
    slope = np.zeros(1)
    slope[0] = -y[0]
    return slope


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: solve_ivp(decay, (0, 1), [1], events=decay), TypeError, "`events`"),
        (lambda: solve_ivp(decay, (0, 1), [1], dense_output=True), TypeError, "`t_eval`"),
        (lambda: solve_ivp(decay, (0, 1), [1], "BDF"), ValueError, "BDF.*Radau"),
        (lambda: solve_ivp(decay, (0, 1, 2), [1]), ValueError, "pair"),
        (lambda: solve_ivp(decay, (0, 1), [1], t_eval=[0, 2]), ValueError, "within t_span"),
        (lambda: solve_ivp(decay, (0, np.inf), [1]), ValueError, "finite"),
        (lambda: solve_ivp(decay, (0, 1), [[1]]), ValueError, "vector"),
        (lambda: solve_ivp(decay, (0, 1), [1], atol=-1), ValueError, "negative"),
        (lambda: solve_ivp(decay, (0, 1), [1], atol=[1, 1]), ValueError, "one for each"),
        (lambda: solve_ivp(lambda t, y: [t, t], (0, 1), [1]), ValueError, "y0's shape"),
        (lambda: solve_ivp(lambda t, y: y if t else -y, (0, 1), [1]), TypeError, "np.where"),
        (lambda: solve_ivp(filling, (0, 1), [1]), TypeError, "np.zeros_like"),
        (lambda: odeint(decay, 1, [0, 2, 1]), ValueError, "all rise or all fall"),
        (lambda: odeint(decay, 1, [0, 1], full_output=True), TypeError, "`full_output`"),
        (lambda: minimize(np.sum, [1], bounds=[(0, 1)]), TypeError, "`bounds`.*logarithm"),
        (lambda: minimize(np.sum, [1], method="Powell"), ValueError, "Powell"),
        (lambda: minimize(np.sin, [1, 2]), ValueError, "one number"),
        (lambda: root(np.sum, [1, 2]), ValueError, "each of the 2"),
        (lambda: root(np.sin, 1, options={"factor": 1}), TypeError, "`factor`"),
        (lambda: root(lambda x: None, 1), TypeError, "returned None"),
        (lambda: root(lambda x: x - mg.random.normal(), 1), ValueError, "random"),
        (lambda: fixed_point(np.sum, [1, 2]), ValueError, "shape"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("start", [np.pi / 2, 3 * np.pi / 2])
def test_a_start_on_a_pole_is_no_root(start):
    assert not root(lambda x: np.tan(x) - x, start).success


@pytest.mark.parametrize(
    "method, rate",
    [("Radau", 1e6), pytest.param("Radau", 1e9, marks=pytest.mark.slow)]
    + [pytest.param("RK45", rate, marks=pytest.mark.slow) for rate in (3, 40, 300)],
)
def test_derivatives_by_the_time_are_not_spoiled_by_stiffness(method, rate):
    def end(time):
        def slope(t, y):
            return rate * (np.sin(t) - y) + np.cos(t)

        return solve_ivp(slope, (0, time), [0], method, rtol=1e-6, atol=1e-9).y[0, -1]

    assert mg.grad(end)(2.0) == pytest.approx(np.cos(2), 1e-4)
    if rate != 1e6:  # which is the quick case
        assert compiled(mg.grad(mg.grad(end)))(2.0) == pytest.approx(-np.sin(2), 1e-4)


@pytest.mark.slow
def test_a_stiff_solution_has_mixed_derivatives_by_its_start_its_times_and_a_parameter():
    def exact(p):
        return p[2] * (np.sin(p[1]) - np.sin(p[0]))

    def solved(p):
        def slope(t, y):
            return [p[2] * np.cos(t), 1e5 * (y[0] - y[1]) + p[2] * np.cos(t)]

        return solve_ivp(slope, p[:2], [0, 0], "Radau", rtol=1e-7, atol=1e-9).y[1, -1]

    p = np.array([0.3, 2, 1.5])
    assert_allclose(compiled(mg.hessian(solved))(p), mg.hessian(exact)(p), atol=1e-4)


def test_a_mild_ode_has_a_slope_by_the_time_after_a_fixed_jump():
    def end(time, rate=1.0):
        return odeint(lambda y, t: np.where(t < 1, rate, 0) - rate * y, 0, [0, time])[-1, 0]

    assert mg.grad(end)(2.0) == pytest.approx(np.exp(-2) - np.exp(-1), 1e-6)


def test_a_narrow_feature_far_from_zero_is_not_taken_for_rounding():
    day = 2459000.5
    for offset in 0.005, 0.003, -0.006:
        found = minimize(lambda t: -np.exp(-(((t[0] - day) / 0.01) ** 2)), day + offset)
        assert found.success and abs(found.x[0] - day) < 1e-7
    found = root(lambda t: np.tanh((t - day) / 0.01), day + 0.010886)
    assert found.success and abs(found.x[0] - day) < 1e-7
    rootless = mg.vmap(lambda x0: root(lambda t: np.cos((t - day) / 0.01) + 2, x0).success)
    assert not rootless(day + np.linspace(0, 0.06, 200)).any()


def test_the_inverse_of_the_hessian():
    found = minimize(lambda x: x[0] ** 2 + 2 * (x[1] - 1) ** 2, [3, 3])
    assert_allclose(found.hess_inv, np.diag([0.5, 0.25]))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width, rtol", [(1e-6, 1e-7), (1e-4, 1e-10)])
def test_a_narrow_ramp_is_found_wherever_it_lies(method, width, rtol):
    def end(lag):
        def slope(t, y):
            return np.interp(t - lag, [0, width], [1.0, 0]) - y

        return solve_ivp(slope, (0, 2), [0], method, rtol=rtol, atol=rtol / 100).y[0, -1]

    lags, slope = np.random.default_rng(0).uniform(0.1, 1.9, 600), mg.jit(mg.grad(end))
    assert_allclose([slope(lag) for lag in lags], np.exp(lags + width / 2 - 2), 1e-4)


def test_a_function_that_fades_to_zero_has_no_root():
    assert not root(lambda x: np.tanh(x) - 1, 1.0).success
    assert root(lambda x: x * x, 0.0).success


@pytest.mark.parametrize("method", mostly_slow(METHODS, ["RK45"]))
@pytest.mark.parametrize("start, volume", [(0.01, 1e10), (0.0, 1e30)])
def test_a_tiny_derivative_is_not_lost_within_atol(method, start, volume):
    def end(load):
        def slope(t, c):
            return start - c + load * np.where(t < 1, 0, np.sin(5 * t)) / volume

        return solve_ivp(slope, (0, 4), [start], method).y[0, -1]

    exact = (np.sin(20) - 5 * np.cos(20) - np.exp(-3) * (np.sin(5) - 5 * np.cos(5))) / 26
    assert mg.grad(end)(0.0) * volume == pytest.approx(exact, 1e-3)


@pytest.mark.parametrize(
    "f, start",
    [
        (lambda x: 1 - np.exp(-2.5 * x), 0.3),
        (lambda x: 2 * x / (1 + x / 100), 30.0),
        (lambda x: np.tanh(2 * x), 0.4),
        (lambda x: np.exp(2 * (x - 1)), 0.7),
    ],
)
def test_of_several_fixed_points_it_finds_scipys(f, start):
    assert fixed_point(f, start) == pytest.approx(scipy.optimize.fixed_point(f, start))


def test_a_root_with_a_zero_beside_large_entries():
    towers = np.array([[-45, -260, -35], [-3, 250, 92], [-158, 210, -41], [-136, 228, -8]]) * 1e5
    ranges = np.linalg.norm(towers - [4e6, 0, 5e6], axis=1) + 300
    found = root(lambda v: np.linalg.norm(towers - v[:3], axis=1) + 3e8 * v[3] - ranges, [0] * 4)
    assert found.success
    assert_allclose(found.x[:3], [4e6, 0, 5e6], atol=1e-4)


def test_the_closer_look_for_a_jump_stays_in_its_own_loop():
    """Moved out of it, it would be taken at every smooth step, and double the time."""

    def last(p):
        return mg.scipy.integrate.solve_ivp(lambda t, y: -p[:2] * y + p[2:], (0, 1), [1, 2]).y.sum()

    native = mg.jit(mg.grad(last))
    for _ in range(3):
        native(np.ones(4))
    lines = native.kernels().splitlines()
    stages, samples = (
        [line.index(shape) for line in lines if shape in line] for shape in ("(5, 2)", "(15, 5, 2)")
    )
    assert min(samples) > statistics.mode(stages)  # by how far each is indented


@pytest.mark.parametrize("method", ["del2", "iteration"])
@pytest.mark.parametrize("f", [lambda x: x + 1 - np.tanh(x), lambda x: x + np.exp(30 - 2 * x)])
def test_a_point_that_only_rounding_leaves_in_place_is_not_fixed(f, method):
    with pytest.raises(RuntimeError, match="not converged"):
        fixed_point(f, 15.0, method=method)


def tank_by_odeint(k, end, level=0.0):
    return odeint(lambda y, t: 1 - k * np.sqrt(y), [level], np.linspace(0, end, 3))[-1, 0]


def tank_by_solve_ivp(k, end, level=0.0):
    return solve_ivp(lambda t, y: 1 - k * np.sqrt(y), (0, end), [level], **TIGHT).y[0, -1]


@pytest.mark.parametrize("tank", mostly_slow([tank_by_odeint, tank_by_solve_ivp], [tank_by_odeint]))
def test_a_derivative_that_cannot_start_spoils_no_other(tank):
    """From empty, the slope by the level is infinite at first, and so is that by the first time."""
    by_k, by_end, by_level = mg.grad(tank, (0, 1, 2))(0.3, 0.5, 0.0)
    assert by_k == pytest.approx((tank(0.301, 0.5) - tank(0.299, 0.5)) / 0.002, 1e-4)
    assert by_end == pytest.approx(1 - 0.3 * tank(0.3, 0.5) ** 0.5, 1e-6) and np.isnan(by_level)


@pytest.mark.slow
def test_a_batch_of_shots_whose_rows_end_at_different_times():
    def speed(p):
        def miss(v):
            ode = solve_ivp(lambda t, y: [y[1], -p[0] * y[0]], (0, p[1]), [0, v[0]], **TIGHT)
            return ode.y[0, -1:] - 1

        return root(miss, [1.0]).x[0]

    rows = np.array([[1, 1], [2, 1.2]])
    exact = mg.vmap(mg.grad(lambda p: p[0] ** 0.5 / np.sin(p[0] ** 0.5 * p[1])))(rows)
    assert_allclose(mg.vmap(mg.grad(speed))(rows), exact, 1e-6)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e-30])
@pytest.mark.parametrize("steepness", [10, 100])
def test_a_cycle_in_tiny_units_is_not_taken_for_rounding(unit, steepness):
    def ramp(x):
        return x - 1.5 + np.tanh(steepness * (x - 1))

    found = mg.vmap(lambda x0: root(lambda x: ramp(x / unit), x0 * unit).x[0])(
        np.arange(-3, 5, 0.3)
    )
    assert_allclose(found / unit, scipy.optimize.brentq(ramp, 0, 2), 1e-8)
    assert not root(lambda x: abs(x / unit - 1) + 1e-5, 0.0).success


@pytest.mark.parametrize("share", [1e-3, 1, 30])
def test_a_root_at_zero_where_part_of_the_function_is_rounding(share):
    def found(x0, c):
        result = root(lambda x: share * ((x + c) ** 2 - c * c) + x, x0)
        return result.success & (abs(result.x[0]) < 1e-12)

    assert mg.vmap(found)(np.geomspace(1e-14, 0.3, 40), np.linspace(0.5, 2, 40)).all()


@pytest.mark.slow
def test_a_hessian_from_a_start_where_the_slope_has_an_infinite_one():
    def level(p, start):
        return solve_ivp(lambda t, y: p[0] - p[1] * np.sqrt(y), (0, 2), [start], **TIGHT).y[0, -1]

    p, slope = np.array([1.0, 0.4]), mg.grad(level)
    differences = [(slope(p + step, 0) - slope(p - step, 0)) / 2e-3 for step in 1e-3 * np.eye(2)]
    assert_allclose(mg.hessian(level)(p, 0), differences, 1e-4)


GAPPY = np.array([0.3, np.nan, 1.0])


def of_the_rows(a, x):
    def one(x):
        found = root(lambda u: u - a * x, 1.0)
        return np.where(found.success, found.x[0], 0)

    return mg.vmap(one)(x).sum()


@pytest.mark.parametrize(
    "total",
    [
        lambda a, x: root(lambda u: np.nansum(u * (a * x)) - u * u, 9.0).x[0],
        lambda a, x: minimize(lambda u: u[0] ** 2 / 4 + np.nansum(u * (a * x)), 0.0).x[0] / -2,
        lambda a, x: solve_ivp(lambda t, y: [np.nansum(2 * t * (a * x))], (0, 1), [0]).y[0, -1],
        of_the_rows,
    ],
)
def test_a_missing_reading_that_a_solver_skips_leaves_no_nan(total):
    """Each comes to `a` times the sum of the readings."""
    compiled = mg.jit(mg.grad(total))
    assert_allclose([compiled(1.5, GAPPY) for _ in range(3)], 1.3)
    assert_allclose(mg.jacobian(lambda a: total(a, GAPPY) * np.ones(2))(1.5), 1.3)
    assert_allclose(mg.hessian(lambda a: total(a * a, GAPPY))(1.5), 2.6)


def test_a_missing_reading_that_a_solver_reads_gives_nan():
    def total(a):
        return root(lambda u: np.sum(u - a * GAPPY), 1.0).x[0]

    assert np.isnan([mg.grad(total)(1.5), *mg.jacobian(lambda a: total(a) * np.ones(2))(1.5)]).all()
