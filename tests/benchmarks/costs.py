"""Costs that must grow no faster than the job, at a size and at ten times that size.

Each runs in a fresh process with a cap on its memory, and counts its own CPU time.
"""

import collections
import statistics
import time
from pathlib import Path

import numpy as np

import minigrad as mg

from .probe import in_fresh_process, megabytes, reset_peak
from .report import duration, figure, verdict

JOBS = {}
LIBRARIES = 600  # megabytes of address space that LLVM, BLAS and their threads reserve


def job(what, size, cap, growth=20, once=False):
    """`cap` is in megabytes. The time of a call may grow by `growth` with ten times the size."""

    def register(make):
        JOBS[make.__name__] = make, what, size, cap, growth, once
        return make

    return register


def compiled(function, *args):
    function = mg.jit(function)
    return lambda: function(*args)


@job("a NaN gradient of a GARCH `scan` of {:,} steps", 2000, 100)
def nan_gradient(n):
    def loss(p, returns):
        def step(variance, x):
            return p[0] + p[1] * x * x + p[2] * variance, x * x / variance + np.log(variance)

        return mg.scan(step, 1.0, returns)[1].sum()

    slope, returns = mg.jit(mg.grad(loss)), np.random.default_rng(0).normal(size=n)
    for _ in range(3):
        slope(np.array([0.1, 0.1, 0.8]), returns)
    return lambda: slope(np.array([np.nan, 0.1, 0.8]), returns)


@job("the gradient of four steps of a `while_loop`, with `max_steps` {:,}", 100_000, 100, 2)
def few_steps(n):
    def loss(x):
        return mg.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x, n).sum()

    return compiled(mg.grad(loss), np.full(100, 16.0))


@job("{:,} writes in a Python loop, to as many rows of 100", 200, 300)
def writes(n):
    def filled(x):
        v = np.zeros_like(x)
        for i in range(1, n):
            v[i] = v[i - 1] * x[i] + 1
        return v.sum()

    return compiled(filled, np.full((n, 100), 0.5))


@job("the gradient of a `scan` that fills a buffer of {:,}", 10_000, 1000)
def buffer(n):
    def loss(a, xs):
        def step(carry, x):
            buffer, i = carry
            buffer[i] = np.tanh(a * buffer[i - 1] + x)
            return (buffer, i + 1), None

        return mg.scan(step, (a * np.zeros(n), 0), xs)[0][0].sum()

    return compiled(mg.grad(loss), 0.5, np.linspace(-1, 1, n))


@job("the gradient of {:,} steps that pass on a 200×200 matrix", 1000, 300)
def carried_matrix(n):
    def loss(matrix, xs):
        def step(carry, x):
            return (np.tanh(carry[1] @ carry[0] + x), carry[1]), None

        return mg.scan(step, (np.zeros(200), matrix), xs)[0][0].sum()

    return compiled(mg.grad(loss), np.eye(200), np.zeros((n, 200)))


@job("the gradient of `lstsq` on {:,}×3", 20_000, 200)
def least_squares(n):
    a, b = np.split(np.random.default_rng(0).normal(size=(n, 4)), [3], 1)
    return lambda: mg.grad(lambda a, b: np.linalg.lstsq(a, b)[0].sum(), (0, 1))(a, b)


@job("the gradient of a 200×200 matrix that {:,} rows of a `vmap` share", 10_000, 1200)
def shared_matrix(n):
    slope = mg.grad(lambda w, rows: mg.vmap(lambda x: np.tanh(w @ x).sum())(rows).sum())
    rows = np.ones((n, 200))
    return lambda: slope(np.eye(200), rows)


@job("`len(frame.columns)` of {:,} MB", 160, 1800, 2)
def frame_columns(n):
    import pandas as pd

    frame = pd.DataFrame(np.ones((n * 12_500, 10)), copy=False)
    return compiled(lambda x: x * len(frame.columns), np.ones(2))


@job("`len` of a deque of {:,}", 50_000, 100, 2)
def deque_length(n):
    recent = collections.deque(range(n))
    return compiled(lambda x: x * len(recent), np.ones(2))


@job("one item of a nested list of {:,}×500", 200, 100, 2)
def nested_item(n):
    table = [[float(j) for j in range(500)] for _ in range(n)]
    return compiled(lambda x: x * table[3][4], np.ones(2))


@job("Adam on an embedding of {:,} MB", 122, 7500)
def embedding(n):
    layer = mg.nn.Embedding(n * 4096, 64)
    optimizer = mg.optim.Adam(layer.parameters())

    def step(rows):
        optimizer.zero_grad()
        (layer(rows) ** 2).sum().backward()
        optimizer.step()

    return compiled(step, np.arange(128))


def refused(function, x, words):
    def call():
        with np.testing.assert_raises_regex(mg.TraceError, words):
            mg.jit(function)(x)

    return call


@job("refusing a `scan` whose results take {:,} GB", 80_000, 100, 2, once=True)
def too_large(n):
    def f(x):
        return mg.scan(lambda c, _: (c / 2, c), x, length=n * 12_500)[1].sum()

    return refused(f, np.ones(10**4), "GB")


@job("refusing a Python loop of {:,} operations", 5_000_000, 4000, 2, once=True)
def too_long(n):
    def f(x):
        for _ in range(n):
            x = np.sin(x)
        return x

    return refused(f, np.ones(2), "limit")


def _costs(name, size, cap):
    """Seconds for the first three calls and for a later one, and peak megabytes with the data."""
    import resource

    import pandas  # noqa: F401 - so that it is not counted

    def timed(count=1):
        start = time.process_time()
        for _ in range(count):
            call()
        return (time.process_time() - start) / count

    toy = compiled(mg.grad(lambda x: (x @ x).sum()), np.eye(2))
    for _ in range(3):
        toy()
    before, most = reset_peak(), round(megabytes("VmSize") + LIBRARIES + cap) * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    with np.errstate(all="ignore"):
        make, *_, once = JOBS[name]
        call = make(size)
        if once:
            return None, timed(), megabytes("VmHWM") - before
        first, count = 3 * timed(3), int(0.01 / timed()) + 1
        later = statistics.median(timed(count) for _ in range(5 if count > 1 else 1))
    return first, later, megabytes("VmHWM") - before


def rows(names):
    def cell(first, later, peak):
        start = "" if first is None else f" a call, first three {duration(first)}"
        return f"{duration(later)}{start}, {peak:,.0f} MB"

    for name in names:
        _, what, size, cap, growth, _ = JOBS[name]
        what, target = what.format(10 * size), f"{growth}× and {cap:,} MB"
        small = in_fresh_process(_costs, name, size, cap)
        try:
            large = in_fresh_process(_costs, name, 10 * size, cap)
        except MemoryError:
            yield what, "out of memory", f"a tenth: {cell(*small)}", "", verdict(target, False)
            continue
        ratio = large[1] / small[1]
        met = verdict(target, ratio <= growth and large[2] <= cap)
        yield what, cell(*large), f"a tenth: {cell(*small)}", f"{figure(ratio)}× the time", met


def measure(options):
    if Path("/proc/self/status").exists():
        yield from rows(JOBS)
