"""Time minigrad beside its peers, and print Markdown tables.

  python -m tests.benchmarks                                  everything
  python -m tests.benchmarks --only steps --seed 1            the main table, on new shapes
  python -m tests.benchmarks --only cnn gpt --runners jit     quickly, with no peer
  python -m tests.benchmarks --load run.json --chart run.png  from an earlier --json

The peers are in the `bench` extra.
"""

import argparse
import compileall
import json
import os
import platform
import sys
import traceback
from pathlib import Path

import minigrad

from . import (
    costs,
    derivatives,
    layers,
    loops,
    machine,
    models,
    others,
    report,
    runs,
    solvers,
    steps,
)
from .runners import RUNNERS
from .workloads import KINDS

SECTIONS = {
    "scalars": others.scalars,
    "first-calls": others.first_calls,
    "import": others.importing,
    "memory": others.memory,
    "scaling": others.scaling,
    "costs": costs.measure,
    "derivatives": derivatives.measure,
    "layers": layers.measure,
    "models": models.measure,
    "runs": runs.measure,
    "loops": loops.measure,
    "long-loop": loops.long_loop,
    "solvers": solvers.measure,
}


def parse():
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, rows = parser.add_argument, ["steps", *KINDS, *SECTIONS]
    for flag, names in [("--only", rows), ("--runners", list(RUNNERS))]:
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=" ".join(names))
    add("--loops", nargs="+", choices=list(loops.WORKLOADS), metavar="NAME", help="only these")
    add("--layers", nargs="+", choices=list(layers.ROWS), metavar="NAME", help="only these")
    add("--seed", type=int, help="draw new shapes of each kind")
    add("--turns", type=int, default=5, help="turns for each runner (default 5)")
    add("--seconds", type=float, default=0.1, help="length of a turn (default 0.1)")
    add("--json", type=Path, help="save the results here")
    add("--load", type=Path, help="read saved results, and time nothing")
    add("--chart", type=Path, help="draw the main table in this .png or .svg file")
    options = parser.parse_args()
    if options.turns < 1 or options.seconds <= 0 or (options.seed or 0) < 0:
        parser.error("--turns and --seconds must be positive, and --seed not negative")
    return options


def measure(options):
    results = {"seed": options.seed, "steps": [], "others": [], "errors": {}}
    # Imports are timed with bytecode in place, as pip leaves it.
    compileall.compile_dir(Path(minigrad.__file__).parent, quiet=1)
    peak = machine.peak_flops()
    for name in [*KINDS, *SECTIONS]:
        try:
            if name in KINDS and {name, "steps"} & set(options.only):
                results["steps"].append(steps.measure(name, options))
            elif name in options.only:
                print(name, file=sys.stderr)
                for row in SECTIONS[name](options):
                    results["others"].append(row)
        except Exception as error:  # the other rows are still worth having
            traceback.print_exc()
            results["errors"][name] = repr(error)
    libraries = [n for n in ("numpy", "llvmlite", "torch", "jax", "pytensor") if n in sys.modules]
    results["machine"] = {
        "processor": machine.processor(),
        "cores": machine.cores(),
        "peak": max(peak, machine.peak_flops()),
        "versions": {"Python": platform.python_version()}
        | {name: sys.modules[name].__version__ for name in libraries},
        "settings": {
            name: os.environ[name]
            for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENBLAS_CORETYPE")
            if name in os.environ
        },
    }
    return results


def main():
    options = parse()
    results = json.loads(options.load.read_text()) if options.load else measure(options)
    print(report.markdown(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if options.chart:
        report.chart(results, options.chart)
    return bool(report.failures(results))


if __name__ == "__main__":
    sys.exit(main())
