"""Likelihoods under `jit` beside JAX, and a one-off fit beside SciPy's `curve_fit`."""

import functools

import numpy as np

from .probe import in_fresh_process
from .report import duration, figure, race
from .timing import in_turns, repeating, timed


def gp(xp, sp, rng, points, way):
    """A Gaussian process's likelihood, in each of the ways that people write it."""

    def loss(p, x, y):
        distances = (x[:, None] - x[None, :]) ** 2
        cov = xp.exp(p[0] - distances / (2 * xp.exp(p[1]))) + xp.exp(p[2]) * np.eye(points)
        if way == "solve":
            return (y @ xp.linalg.solve(cov, y) + xp.linalg.slogdet(cov)[1]) / 2
        root = xp.linalg.cholesky(cov)
        return y @ sp.linalg.cho_solve((root, True), y) / 2 + xp.log(xp.diag(root)).sum()

    x = rng.uniform(-3, 3, points)
    return loss, (np.array([0.0, 0.0, -2.0]), x, np.sin(x) + rng.normal(0, 0.3, points))


def counts(xp, sp, rng, rows):
    def loss(p, X, y):
        size, mean = xp.exp(p[-1]), xp.exp(X @ p[:-1])
        return -sp.stats.nbinom.logpmf(y, size, size / (size + mean)).sum()

    y = rng.negative_binomial(2, 0.3, rows).astype(float)
    return loss, (rng.normal(0, 0.3, 6), rng.normal(size=(rows, 5)), y)


WORKLOADS = {  # each with its size and its target
    "gp-small, by `cho_solve`": (functools.partial(gp, way="cholesky"), 30, 2),
    "gp-small, by `solve` and `slogdet`": (functools.partial(gp, way="solve"), 30, 2),
    "gp, by `cho_solve`": (functools.partial(gp, way="cholesky"), 300, 1.3),
    "gp, by `solve` and `slogdet`": (functools.partial(gp, way="solve"), 300, 1.3),
    "counts": (counts, 3000, 2),
}


def rivals(name, seed):
    """The workload's loss and gradient as a call of no arguments, by minigrad and by JAX."""
    import jax

    import minigrad as mg

    jax.config.update("jax_enable_x64", True)
    make, size, _ = WORKLOADS[name]
    if seed is not None:
        size = round(size * 1.5 ** np.random.default_rng(seed).uniform(-1, 1))
    loss, args = make(np, mg.scipy, np.random.default_rng(0), size)
    ours = functools.partial(mg.jit(mg.value_and_grad(loss)), *args)
    loss, args = make(jax.numpy, jax.scipy, np.random.default_rng(0), size)
    function, args = jax.jit(jax.value_and_grad(loss)), jax.device_put(args)

    def theirs():
        result = function(*args)
        result[0].block_until_ready()  # one computation makes both
        return result

    for _ in range(3):
        np.testing.assert_allclose(np.hstack(ours()), np.hstack(theirs()), rtol=1e-8)
    return {"minigrad": ours, "jax.jit": theirs}


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def one_off(library):
    """A fit of three parameters from ones, with the library's import."""
    t = np.linspace(0, 4, 50)
    y = decay(t, 2.5, 1.3, 0.5) + np.random.default_rng(0).normal(0, 0.05, 50)
    if library == "curve_fit":
        from scipy.optimize import curve_fit

        return curve_fit(decay, t, y)[0]
    import minigrad as mg

    p = [mg.Value(1.0) for _ in range(3)]
    mg.fit(lambda t, y: ((decay(t, *p) - y) ** 2).sum(), mg.optim.LBFGS(p), (t, y))
    return [each.data for each in p]


def first_fit(library):
    return timed(one_off, library)[0]


def measure(options):
    for name, (_, _, target) in WORKLOADS.items():
        runs = {library: repeating(call) for library, call in rivals(name, options.seed).items()}
        seconds = in_turns(runs, options.turns, options.seconds)
        yield race(name, seconds["minigrad"], "jax.jit", seconds["jax.jit"], target)
    fits = {name: functools.partial(one_off, name) for name in ("minigrad", "curve_fit")}
    np.testing.assert_allclose(*(fit() for fit in fits.values()), rtol=1e-6)
    runs = {name: repeating(fit) for name, fit in fits.items()}
    for what, (ours, theirs) in {
        "a fit of 3 parameters": in_turns(runs, options.turns, options.seconds).values(),
        "the same in a new process, with imports": [in_fresh_process(first_fit, x) for x in fits],
    }.items():
        yield what, duration(ours), f"curve_fit {duration(theirs)}", f"{figure(theirs / ours)}×", ""
