"""`scan`, `vmap` and small algebra under `jit`, beside JAX."""

import functools
import tracemalloc
import types

import numpy as np

from .loop_workloads import WORKLOADS, ode
from .probe import in_fresh_process
from .report import duration, figure, race, verdict
from .timing import in_turns, repeating, timed


def compiled(library, name, seed):
    """A workload as a call of no arguments, which waits for its result."""
    rng = np.random.default_rng(seed or 0)

    def sized(size):
        return size if seed is None else round(size * 1.5 ** rng.uniform(-1, 1))

    if library == "minigrad":
        import minigrad as mg

        function, args = WORKLOADS[name][0](mg, np, rng, sized)
        return functools.partial(mg.jit(function), *args)
    import jax

    jax.config.update("jax_enable_x64", True)
    names = {name: getattr(jax, name) for name in ("grad", "value_and_grad", "vmap", "nn")}
    lib = types.SimpleNamespace(scan=jax.lax.scan, **names)
    function, args = WORKLOADS[name][0](lib, jax.numpy, rng, sized)
    function, args = jax.jit(function), jax.device_put(args)

    def call():
        result = function(*args)
        jax.tree.leaves(result)[0].block_until_ready()  # one computation makes them all
        return result

    return call


def first_calls(library, name, seed):
    call = compiled(library, name, seed)
    return timed(repeating(call), 3)[0]


def measure(options):
    import jax

    for name in options.loops or WORKLOADS:
        calls = {library: compiled(library, name, options.seed) for library in ("minigrad", "jax")}
        expected = jax.tree.leaves(calls["jax"]())
        for _ in range(3):
            for ours, theirs in zip(jax.tree.leaves(calls["minigrad"]()), expected, strict=True):
                tolerance = 1e-3 if theirs.dtype == np.float32 else 1e-8
                np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())
        runs = {library: repeating(call) for library, call in calls.items()}
        seconds = in_turns(runs, options.turns, options.seconds)
        yield race(name, seconds["minigrad"], "jax.jit", seconds["jax"], WORKLOADS[name][1])
        ours, theirs = (in_fresh_process(first_calls, x, name, options.seed) for x in calls)
        yield (
            f"{name}, first three calls",
            duration(ours),
            f"jax.jit {duration(theirs)}",
            f"{figure(theirs / ours)}×",
            verdict("1×, or 0.3 s", ours <= max(theirs, 0.3)),
        )


def _ode_costs(steps):
    """Seconds for the first three calls, and the peak bytes of a second function's."""
    import minigrad as mg

    function, args = ode(mg, np, np.random.default_rng(0), lambda _: steps)
    seconds = timed(repeating(functools.partial(mg.jit(function), *args)), 3)[0]
    tracemalloc.start()
    repeating(functools.partial(mg.jit(function), *args))(3)
    return seconds, tracemalloc.get_traced_memory()[1]


def long_loop(options):
    (short, few), (long, many) = (in_fresh_process(_ode_costs, n) for n in (1000, 100_000))
    carries = (many - few) / (99_000 * 16)
    yield (
        "ode of 100,000 steps, first three calls",
        duration(long),
        f"1,000 steps {duration(short)}",
        f"{figure(long / short)}× as long",
        verdict("1.5×", long <= 1.5 * short),
    )
    yield (
        "ode of 100,000 steps, peak memory",
        f"{figure(many / 1e6)} MB",
        "",
        f"{figure(carries)} carries a step",
        "",
    )
