"""A compiled value and gradient of ordinary programs, beside `jax.jit`.

  python -m tests.benchmarks.programs [NAME ...]

The process keeps to one core, and counts its own CPU time, so other work disturbs it little.
"""

import functools
import os
import statistics
import sys
import time
import types

from .report import duration, figure, table


def libraries():
    """minigrad and JAX under the same names, each with its NumPy."""
    import jax
    import numpy as np
    from jax.experimental.sparse import BCSR

    import minigrad as mg

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    both = (mg, np, mg.scan, lambda x: x), (jax, jax.numpy, jax.lax.scan, BCSR.from_scipy_sparse)
    for library, xp, scan, sparse in both:
        names = {name: getattr(library, name) for name in ("jit", "value_and_grad", "grad", "vmap")}
        names |= {"special": library.scipy.special, "linalg": library.scipy.linalg}
        yield types.SimpleNamespace(scan=scan, sparse=sparse, **names), xp


def compiled(program, size):
    import numpy as np

    made = [(lib, *program(lib, xp, np.random.default_rng(0), size)) for lib, xp in libraries()]
    return paired([(lib.jit(lib.value_and_grad(loss)), args) for lib, loss, args in made])


def paired(rivals):
    """Our call and JAX's, each from a function and its arguments, once their results agree."""
    import jax
    import numpy as np

    (ours, args), (theirs, placed) = rivals
    ours, placed = functools.partial(ours, *args), jax.device_put(placed)

    def waited():
        result = theirs(*placed)
        first = result[0] if type(result) is tuple else result
        first.block_until_ready()  # one computation makes them all
        return result

    for _ in range(4):
        for found, expected in zip(*map(jax.tree.leaves, (ours(), waited())), strict=True):
            tolerance = 1e-3 if expected.dtype == np.float32 else 1e-6
            np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())
    return ours, waited


def cpu_seconds(calls, turns=7, seconds=0.02):
    """The median CPU time of each call, when they take turns."""

    def timed(call, count):
        start = time.process_time()
        for _ in range(count):
            call()
        return (time.process_time() - start) / count

    counts = [max(1, round(seconds / max(timed(call, 3), 1e-6))) for call in calls]
    times = [list(map(timed, calls, counts)) for _ in range(turns)]
    return [statistics.median(column) for column in zip(*times)]


def race(programs):
    """Print a table of these programs, at both their sizes."""
    rows, ratios = [], []
    for name, (program, sizes) in programs.items():
        rows.append([name])
        for size in sizes:
            ours, theirs = cpu_seconds(compiled(program, size))
            ratios.append(theirs / ours)
            rows[-1] += f"{size:,}", duration(ours), f"{figure(ratios[-1])}×"
    if rows:
        print(table(["Program", "Small", "Time", "Speed-up", "Large", "Time", "Speed-up"], rows))
        mean, losses = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
        print(f"\nThe geometric mean is {figure(mean)}, and {losses} of {len(ratios)} lose.\n")


def keep_to_one_core():
    """Both libraries count the cores when they are first imported."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def main(names):
    keep_to_one_core()
    from .program_workloads import PROGRAMS
    from .untuned_workloads import UNTUNED

    tables = [PROGRAMS, UNTUNED]
    if unknown := set(names).difference(*tables):
        sys.exit(
            f"there is no {min(unknown)}: choose from {', '.join(x for t in tables for x in t)}"
        )
    for programs in tables:
        race({name: entry for name, entry in programs.items() if name in names or not names})


if __name__ == "__main__":
    main(sys.argv[1:])
