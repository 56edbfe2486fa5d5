"""Runs NumPy code through the compiler alone, with no guards and no Values."""

import numpy as np

import minigrad as mg
from minigrad.compiler.graph import Input, Output
from minigrad.compiler.ir import canonical_dtype
from minigrad.compiler.native import machine
from minigrad.compiler.program import Program
from minigrad.compiler.tracing.trace import Trace
from minigrad.core.loops import loop_trace
from minigrad.core.modes import switched
from minigrad.core.trees import leaves, mapped
from minigrad.ops.registry import COMPOSITES

AVX2 = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma"
FEATURE_SETS = {
    "sse2": "+sse2",
    "avx2": AVX2,
    "avx512": AVX2 + ",+avx512f,+avx512vl,+avx512bw,+avx512dq",
}


def runnable_targets():
    """The host, and each x86 feature set that it can run."""
    host = machine.host()
    has = set(host.features.split(","))
    subsets = {
        name: features for name, features in FEATURE_SETS.items() if set(features.split(",")) <= has
    }
    return {"host": host} | {
        name: machine.Target(host.triple, "x86-64", f) for name, f in subsets.items()
    }


def build(function, *inputs, steady=False):
    """The program for a function that returns a list of arrays, and the traced results."""
    trace = Trace(COMPOSITES)
    traced = [trace.input(array) for array in inputs]
    with np.errstate(all="ignore"), switched(loop_trace, trace):
        results = function(*(tracer for tracer, _ in traced))
    outputs = [Output(trace.node(result), np.ndarray) for result in results]
    trace.close()
    arriving = [Input(node, type(tracer.actual), steady) for tracer, node in traced]
    return Program(trace.graph, arriving, outputs, trace.checks), results


def run(function, *inputs, allocate=np.empty, steady=False):
    program, results = build(function, *inputs, steady=steady)
    arrays = [allocate(x.shape, canonical_dtype(x.dtype)) for x in (*inputs, *results)]
    for array, given in zip(arrays, inputs):
        array[...] = given
    assert program.run([], None, *arrays) == 0
    return arrays[len(inputs) :]


def _own(result):
    return result.copy() if isinstance(result, np.ndarray) else result


def compiled_result(function, *args):
    """What `mg.jit(function)` gives once it is running native code, which gives no views."""
    compiled = mg.jit(lambda *given: mapped(_own, function(*given)))
    for _ in range(4):
        traces, result = compiled.traces, compiled(*args)
        if compiled.compiles and compiled.traces == traces:
            return result
    raise AssertionError(f"never ran native code:\n{compiled.explain()}")


def in_loops(function, *args):
    """What `mg.jit(function)` gives, once it runs native loops and has unrolled none."""
    compiled = mg.jit(function)
    results = []
    for _ in range(3):
        mg.seed(0)
        results.append(compiled(*args))
    assert "scan of" in compiled.kernels() and "unrolled" not in compiled.explain()
    for first, last in zip(leaves(results[0]), leaves(results[-1]), strict=True):
        first, last = (x.data if isinstance(x, mg.Value) else x for x in (first, last))
        assert type(first) is type(last)
        if first is not None:
            tolerance = 1e-4 if np.result_type(first) == np.float32 else 1e-8
            np.testing.assert_allclose(first, last, rtol=tolerance, atol=tolerance)
    mg.seed(0)
    return results[-1]
