"""Measurements that need a fresh process. `in_fresh_process` runs one and returns its result."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import runners, workloads
from .timing import timed


def in_fresh_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def medians_in_turns(function, *rivals):
    """For each rival's arguments, the median result of three fresh processes."""
    turns = [[in_fresh_process(function, *args) for args in rivals] for _ in range(3)]
    return np.median(turns, axis=0).tolist()


def first_calls(name, kind, seed):
    """Seconds for the first three steps, with the library imported and the weights in place."""
    return timed(runners.start(name, workloads.make(kind, seed)).first_losses)[0]


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def reset_peak():
    """Start Linux's record of peak memory again, and give the megabytes now in use."""
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def _after_imports(name, workload):
    """Start a runner once a toy step has set off every lazy import, and the data is made."""
    toy = workloads.mlp(np.random.default_rng(0), [2, 2], 2, "tanh")
    for each in [name, "jit"] if name == "eager" else [name]:  # an eager step loads LLVM in the end
        runners.start(each, toy).run(5)
    before = reset_peak()
    return runners.start(name, workload), before


def memory(name, kind, seed):
    """Peak megabytes above the imports, after 2,000 steps and after 6,000."""
    runner, before = _after_imports(name, workloads.make(kind, seed))
    runner.run(2000)
    early = megabytes("VmHWM")
    runner.run(4000)
    return early - before, megabytes("VmHWM") - before


def costs(name, what, size):
    """Seconds for the first three steps, seconds a step and peak megabytes, at one size."""
    runner, before = _after_imports(name, SCALED[what](np.random.default_rng(0), size))
    first = timed(runner.first_losses)[0]
    step = np.median([timed(runner.run, 1)[0] for _ in range(7)])
    return first, step, megabytes("VmHWM") - before


def _chain(rng, length):
    def loss(ops, p, x, y):
        total = p["slope"]
        for _ in range(length // 2):
            total = ops.tanh(total + p["intercept"])
        return total

    return replace(workloads.line(rng, 2), loss=loss)


SCALED = {
    "rows": workloads.line,
    "scalar nodes": _chain,
    "unrolled steps": lambda rng, steps: workloads.gru(rng, steps, 32, 16),
}
