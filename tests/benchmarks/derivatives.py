"""`grad`, `jacobian` and `hessian`: eager beside HIPS autograd, and compiled beside JAX."""

import functools

import numpy as np

from .report import race
from .timing import in_turns, repeating


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def residuals(xp, x):
    """As many outputs as inputs, each depending on all of them."""
    return xp.tanh(x) * xp.sum(x * x) - xp.exp(-x[::-1])


def two_layers(matrix, xp, x):
    """Its Jacobian is dense, and needs a full matrix product."""
    return xp.tanh(matrix @ xp.tanh(matrix @ x))


def measure(options):
    import autograd
    import autograd.numpy
    import jax

    import minigrad as mg

    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(options.seed or 0)
    for size in (10, 1000):
        size = size if options.seed is None else round(size * 1.5 ** rng.uniform(-1, 1))
        x = rng.uniform(-1, 1, size)
        dense = functools.partial(two_layers, rng.normal(size=(size, size)) / size**0.5)
        for name, shown, f in [
            ("grad", "Rosenbrock", rosenbrock),
            ("jacobian", "elementwise and a sum", residuals),
            ("jacobian", "two dense layers", dense),
            ("hessian", "Rosenbrock", rosenbrock),
        ]:
            ours, hips, theirs = (
                getattr(library, name)(functools.partial(f, xp))
                for library, xp in [(mg, np), (autograd, autograd.numpy), (jax, jax.numpy)]
            )
            calls = {
                "eager": functools.partial(ours, x),
                "jit": functools.partial(mg.jit(ours), x),
                "autograd": functools.partial(hips, x),
                "jax.jit": functools.partial(_finished, jax.jit(theirs), jax.device_put(x)),
            }
            expected = calls["autograd"]()
            for call in 3 * [calls["jit"]] + [calls["eager"], calls["jax.jit"]]:
                np.testing.assert_allclose(call(), expected, rtol=1e-9, atol=1e-9)
            runs = {runner: repeating(call) for runner, call in calls.items()}
            seconds = in_turns(runs, options.turns, options.seconds)
            for runner, peer in [("eager", "autograd"), ("jit", "jax.jit")]:
                what = f"`{name}`, {shown}, {size:,} inputs, {runner}"
                yield race(what, seconds[runner], peer, seconds[peer], 2)


def _finished(function, x):
    return function(x).block_until_ready()
