"""The second table: scalar graphs, the first calls, import, memory and scaling."""

import statistics
import subprocess
import sys

import numpy as np

from . import probe
from .probe import in_fresh_process, medians_in_turns
from .report import duration, figure, race, verdict
from .timing import in_turns, repeating, timed


def scalar_step(Value, seed):
    """One step of a 2-16-16-1 net on 100 points, with a Value for every number."""
    rng = np.random.default_rng(seed or 0)
    points, width = (100, 16) if seed is None else rng.integers([70, 12], [140, 21]).tolist()
    inputs = rng.standard_normal((points, 2)).tolist()
    signs = [1.0 if a * b > 0 else -1.0 for a, b in inputs]
    layers = [
        [[Value(w) for w in rng.uniform(-0.5, 0.5, m + 1).tolist()] for _ in range(n)]
        for m, n in [(2, width), (width, width), (width, 1)]
    ]
    params = [w for layer in layers for neuron in layer for w in neuron]

    def predict(x):
        for layer in layers:
            x = [sum((w * a for w, a in zip(neuron[1:], x)), neuron[0]) for neuron in layer]
            x = x if layer is layers[-1] else [a.relu() for a in x]
        return x[0]

    def step():
        hinges = [
            (1 - sign * predict(list(map(Value, x)))).relu() for x, sign in zip(inputs, signs)
        ]
        loss = sum(hinges) * (1 / points)
        for p in params:
            p.grad = 0
        loss.backward()
        for p in params:
            p.data -= 0.05 * p.grad
        return loss

    return step


def scalars(options):
    return in_fresh_process(_scalar_rows, options)


def _scalar_rows(options):
    import micrograd.engine

    import minigrad as mg

    steps = {
        "micrograd": scalar_step(micrograd.engine.Value, options.seed),
        "eager": scalar_step(mg.Value, options.seed),
        "jit": mg.jit(scalar_step(mg.Value, options.seed)),
    }
    first = {name: timed(lambda f: [f().data for _ in range(3)], f) for name, f in steps.items()}
    for name in ("eager", "jit"):
        np.testing.assert_allclose(first[name][1], first["micrograd"][1], rtol=1e-9)
    runs = {name: repeating(step) for name, step in steps.items()}
    seconds = in_turns(runs, options.turns, options.seconds)
    spent = first["jit"][0]
    return [
        race("Scalar net, eager", seconds["eager"], "micrograd", seconds["micrograd"], 7),
        race("Scalar net, jit", seconds["jit"], "micrograd", seconds["micrograd"], 1000),
        (
            "Scalar net, first three jit calls",
            duration(spent),
            "",
            "",
            verdict("5 s", spent <= 5),
        ),
    ]


def first_calls(options):
    for kind in ("tiny", "digits", "mnist", "wide", "cnn", "gru", "gpt", "pinn"):
        rivals = [(name, kind, options.seed) for name in ("jit", "jax.jit")]
        ours, theirs = medians_in_turns(probe.first_calls, *rivals)
        yield race(f"First three calls, {kind}", ours, "jax.jit", theirs, 3)


def importing(options):
    code = (
        "from time import perf_counter as now; a = now(); import numpy; b = now(); "
        "import minigrad; print(b - a, now() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(7)]
    numpy, extra = (statistics.median(map(float, column)) for column in zip(*runs))
    result = f"{duration(extra)} more", verdict("20 ms", extra <= 0.02)
    yield "Import", duration(numpy + extra), f"NumPy {duration(numpy)}", *result


def memory(options):
    for kind in ("mnist", "cnn", "gpt"):
        _, theirs = in_fresh_process(probe.memory, "torch", kind, options.seed)
        for name, most in [("jit", 1), ("eager", 3)]:
            early, late = in_fresh_process(probe.memory, name, kind, options.seed)
            flat = late - early <= max(1, 0.1 * early)
            yield (
                f"Peak memory, {kind}, {name}",
                f"{late:.1f} MB",
                f"torch {theirs:.1f} MB",
                f"{late / theirs:.2f} of it, {late - early:+.1f} MB from step 2,000 to 6,000",
                verdict(f"at most {most}, flat", late <= most * theirs and flat),
            )


def scaling(options):
    # A million rows fit in a large cache, and four million do not.
    sizes = [("rows", 10**6), ("rows", 4 * 10**6), ("scalar nodes", 4000), ("unrolled steps", 16)]
    for what, size in sizes:
        for name in ("eager", "jit"):
            small, large = medians_in_turns(
                probe.costs, *((name, what, n) for n in (size, 10 * size))
            )
            # Less than a megabyte is within the allocator's noise.
            ratios = large[0] / small[0], large[1] / small[1], large[2] / max(small[2], 1)
            shown = [f"{duration(a)}, {duration(b)}, {c:.1f} MB" for a, b, c in (large, small)]
            yield (
                f"{10 * size:,} {what}, {name}: first three calls, a step, memory",
                shown[0],
                f"at {size:,}: {shown[1]}",
                ", ".join(f"{figure(ratio)}×" for ratio in ratios),
                verdict("at most 12×", max(ratios) <= 12),
            )
