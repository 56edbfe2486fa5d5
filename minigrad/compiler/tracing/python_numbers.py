"""Python's numbers raise or grow where a processor's give inf or wrap around.

Compiled code checks that it is clear of those cases, and leaves them to the plain function.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir import BOOL, FLOAT64, INT64, Node
from .translate import NoKernel

if TYPE_CHECKING:
    from .trace import Trace

LARGEST_INTEGER = 2**62


def check_arithmetic(
    trace: "Trace", ufunc: np.ufunc, operands: tuple[Any, ...], actual: float, result: Node
) -> None:
    """Add the checks for an operator that gave a Python number."""
    graph = trace.graph
    if type(actual) is int:
        if ufunc in (np.power, np.left_shift):
            raise NoKernel
        if ufunc in (np.add, np.subtract, np.multiply, np.negative, np.absolute):
            rough = graph.map(ufunc.__name__, *(trace.node(x, FLOAT64) for x in operands))
            _check_range(trace, rough, -LARGEST_INTEGER, LARGEST_INTEGER)
    elif ufunc is np.divide:
        divisor = trace.node(operands[1], FLOAT64)
        if divisor.number is None:
            trace.checks.append(graph.cast(divisor, BOOL))
    elif ufunc is np.power:
        if not math.isfinite(actual):
            raise NoKernel
        trace.checks.append(graph.map("isfinite", result, dtype=BOOL))


def check_fits(trace: "Trace", actual: int, node: Node, dtype: np.dtype) -> None:
    """Add the check for a Python integer that is to take an array's dtype."""
    limits = np.iinfo(dtype)
    if not limits.min <= actual <= limits.max:
        raise NoKernel
    _check_range(trace, node, limits.min, min(limits.max, np.iinfo(INT64).max))


def _check_range(trace: "Trace", node: Node, least: int, most: int) -> None:
    for test, bound in (("greater_equal", least), ("less_equal", most)):
        limit = trace.graph.constant(bound, node.dtype)
        trace.checks.append(trace.graph.map(test, node, limit, dtype=BOOL))
