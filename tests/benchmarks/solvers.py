"""Gradients through solvers under `jit`, beside diffrax and optimistix."""

import functools

import numpy as np

import minigrad as mg
from minigrad.scipy.integrate import solve_ivp
from minigrad.scipy.optimize import root

from .report import race
from .timing import in_turns, repeating

TOLERANCES = 10.0 ** -np.arange(3, 10.5, 0.5)
ERROR = 1e-6  # each side takes its loosest tolerance that gives a gradient this good


def predators(xp, rng):
    def field(t, y, p):
        return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])

    p = np.array([1.5, 1.0, 3.0, 1.0]) * rng.uniform(0.9, 1.1, 4)
    return field, p, np.ones(2), np.linspace(0, 10, 50), "RK45"


def robertson(xp, rng):
    def field(t, y, p):
        a, b, c = 0.04 * p[0] * y[0], 3e7 * p[1] * y[1] * y[1], 1e4 * p[2] * y[1] * y[2]
        return xp.stack([c - a, a - b - c, b])

    return field, rng.uniform(0.9, 1.1, 3), np.eye(3)[0], np.geomspace(1e-2, 1e4, 20), "Radau"


def neural(xp, rng):
    def field(t, y, p):
        return xp.tanh(y @ p[:64].reshape(2, 32) + p[64:96]) @ p[96:].reshape(32, 2)

    return field, rng.normal(size=160) / 2, np.ones(2), np.linspace(0, 5, 20), "RK45"


def wide_neural(xp, rng):
    def field(t, y, p):
        return xp.tanh(y @ p[:1024].reshape(16, 64)) @ p[1024:].reshape(64, 16)

    return field, rng.normal(size=2048) / 6, np.ones(16), np.linspace(0, 5, 20), "RK45"


def ours(problem, seed, tol):
    field, p, y0, times, method = problem(np, np.random.default_rng(seed))

    def loss(p, tol):
        options = {"args": (p,), "rtol": tol, "atol": tol / 1000}
        return (solve_ivp(field, (0, times[-1]), y0, method, times, **options).y ** 2).sum()

    return functools.partial(mg.jit(mg.grad(loss)), p, np.array(tol))


@functools.cache
def _diffrax_gradient(problem, seed):
    import diffrax
    import jax

    field, p, y0, times, method = problem(jax.numpy, np.random.default_rng(seed))

    def loss(p, tol):
        solver = diffrax.Dopri5() if method == "RK45" else diffrax.Kvaerno5()
        found = diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), solver, 0.0, times[-1], None, y0, p),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=tol, atol=tol / 1000),
        )
        return (found.ys**2).sum()

    return functools.partial(jax.jit(jax.grad(loss)), jax.device_put(p))


def theirs(problem, seed, tol):
    gradient = _diffrax_gradient(problem, seed)
    return lambda: gradient(tol).block_until_ready()


def at_the_error(make, exact):
    for tol in TOLERANCES:
        call = make(tol)
        if np.abs(call() - exact).max() <= ERROR * np.abs(exact).max():
            return call
    raise AssertionError("no tolerance gives the same gradient")


def roots(seed):
    """Kepler's equation for 1,000 orbits."""
    import jax
    import optimistix

    rng = np.random.default_rng(seed)
    data = rng.uniform(0, 0.8, 1000), rng.uniform(0.1, 6, 1000)

    def with_ours(e, mean):
        return root(lambda x: x - e * np.sin(x) - mean, mean).x[0]

    def with_theirs(e, mean):
        solver = optimistix.Newton(rtol=1e-8, atol=1e-8)
        return optimistix.root_find(
            lambda x, _: x - e * jax.numpy.sin(x) - mean, solver, mean
        ).value

    mine = mg.jit(mg.grad(lambda *data: mg.vmap(with_ours)(*data).sum()))
    peer = jax.jit(jax.grad(lambda *data: jax.vmap(with_theirs)(*data).sum()))
    on_device = jax.device_put(data)
    np.testing.assert_allclose(mine(*data), peer(*on_device), atol=1e-8)
    return functools.partial(mine, *data), lambda: peer(*on_device).block_until_ready()


def measure(options):
    import jax

    jax.config.update("jax_enable_x64", True)
    seed = options.seed or 0

    def row(name, peer, calls, target):
        seconds = in_turns(dict(enumerate(map(repeating, calls))), options.turns, options.seconds)
        return race(name, seconds[0], peer, seconds[1], target)

    for problem in predators, robertson, neural, wide_neural:
        exact = ours(problem, seed, 1e-11)()  # which diffrax must then reproduce
        calls = [at_the_error(functools.partial(x, problem, seed), exact) for x in (ours, theirs)]
        yield row(f"ODE gradient, {problem.__name__.replace('_', ' ')}", "diffrax", calls, 10)
    yield row("gradient through 1,000 roots", "optimistix", roots(seed), 3)
