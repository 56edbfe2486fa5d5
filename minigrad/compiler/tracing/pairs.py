"""Complex numbers in native code, which has only real ones.

Their node is a call that joins two parts. What comes next takes the parts, so the call is dropped.
"""

from typing import Any

import numpy as np

from ...core.arrays import as_complex
from ..ir import NATIVE_DTYPES, Call
from . import views
from .errors import NoKernel
from .tracer import Tracer, actual_of, is_numeric, tracers_in


def by_parts(trace: Any, function: Any, args: Any, kwargs: Any, actual: Any) -> Tracer | None:
    """The result of a call that takes or gives complex numbers, if their parts can give it."""

    def parts_of(z: Any) -> Any:
        if type(z) is not Tracer:
            return np.real(z), np.imag(z)
        if z.recorder is not trace or getattr(z.current_node(), "function", None) is not as_complex:
            raise NoKernel
        numbers = np.real(z.actual).copy(), np.imag(z.actual).copy()
        return [Tracer(trace, x, node) for x, node in zip(numbers, z.node.args)]

    sources = tracers_in((args, kwargs))
    if not is_numeric(actual) or not any(map(np.iscomplexobj, [actual, *actual_of(sources)])):
        return None
    if (dtype := np.asarray(actual).real.dtype) not in NATIVE_DTYPES or not np.size(actual):
        return None
    try:
        with np.errstate(all="ignore"):
            parts = trace.recipes[complex](parts_of, function, *args, **kwargs)
    except (NoKernel, TypeError, ValueError, NotImplementedError):
        return None
    if [np.shape(x) for x in parts] != [np.shape(actual)] * (1 + np.iscomplexobj(actual)):
        return None
    nodes = [trace.node(x, dtype) for x in parts]
    tests = (np.isfinite(Tracer(trace, actual_of(x), node)) for x, node in zip(parts, nodes))
    if not all(trace.presume(test, in_loops=True) for test in tests):  # NumPy has rules of its own
        return None
    if len(nodes) == 2:
        nodes = [trace.graph.add(Call, tuple(nodes), actual.shape, actual.dtype, as_complex, True)]
    views.freeze_if_shared(result := Tracer(trace, actual, nodes[0]), actual, sources)
    return result
