"""The main table: the time of one whole training step, for each workload and runner."""

import sys
import traceback

import numpy as np

from . import runners, workloads
from .timing import in_turns, timed


def measure(kind, options):
    """One row. A runner that fails, or whose losses differ from eager's, gets no time."""
    workload = workloads.make(kind, options.seed)
    expected = runners.start("eager", workload).first_losses()
    tolerance = 1e-9 if workload.data[0].dtype == np.float64 else 1e-4
    runs, errors = {}, {}
    for name in options.runners:
        if not runners.applies(name, kind):
            continue
        try:
            seconds, runs[name] = timed(checked, name, workload, expected, tolerance)
            print(f"{kind}: {name} ready in {seconds:.1f} s", file=sys.stderr)
        except Exception as error:
            traceback.print_exc()
            errors[name] = traceback.format_exception_only(error)[0].strip().splitlines()[0]
    return {
        "name": kind,
        "shape": workload.shape,
        "flops": workload.flops,
        "targets": dict(zip(runners.OURS, workloads.KINDS[kind][0])),
        "seconds": in_turns(runs, options.turns, options.seconds),
        "errors": errors,
    }


def checked(name, workload, expected, tolerance):
    runner = runners.start(name, workload)
    losses = runner.first_losses()
    if not np.allclose(losses, expected, rtol=tolerance, atol=0):
        raise ValueError(f"the first losses are {losses}, but eager minigrad's are {expected}")
    runner.run(max(1, workload.warm_up))
    return runner.run
