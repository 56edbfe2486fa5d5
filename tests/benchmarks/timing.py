"""Timing rivals in turns."""

import gc
import statistics
import time

WARM_UP_TURNS = 20  # so that whatever a runner compiles or caches late is in place


def wait_for_quiet():
    """Sleep until the last runner's threads (BLAS, OpenMP, XLA) have stopped spinning."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def repeating(function):
    """A function of no arguments as a `run` for `in_turns`."""

    def run(count):
        for _ in range(count):
            function()
        return count

    return run


def in_turns(runs, turns, seconds, warm_up_turns=WARM_UP_TURNS):
    """The median seconds a step for each run. `run(n)` takes n steps or more, and says how many."""
    gc.collect()
    gc.freeze()  # no runner's collections should have to walk the other libraries' objects
    counts = {}
    for name, run in runs.items():
        run(1)
        spent, steps = timed(run, 1)
        while spent < seconds / 4:
            spent, steps = timed(run, steps * 4)
        warm = time.perf_counter() + warm_up_turns * seconds
        while time.perf_counter() < warm:
            spent, steps = timed(run, max(1, round(steps * seconds / spent)))
        counts[name] = max(1, round(steps * seconds / spent))
    times = {name: [] for name in runs}
    for _ in range(turns):
        for name, run in runs.items():
            gc.collect()
            wait_for_quiet()
            spent, steps = timed(run, counts[name])
            times[name].append(spent / steps)
    gc.unfreeze()
    return {name: statistics.median(each) for name, each in times.items()}
