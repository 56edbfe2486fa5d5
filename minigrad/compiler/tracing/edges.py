"""Cases that compiled code checks it is clear of, and leaves to the plain function.

Python's numbers raise or grow where a processor's give inf or wrap around, and NumPy's can be
told to raise.
"""

import math
import warnings
from typing import Any

import numpy as np

from ..ir import BOOL, FLOAT64, Expr
from .errors import NoKernel
from .tracer import Recorder, actual_of

LARGEST_INTEGER = 2**62
EXACT_AS_FLOAT = 2**53
CANNOT_REPORT = (
    "NumPy is told to raise here, and compiled code could not tell when to. It can for "
    "`invalid`, `divide` and `over`, outside loops, on floats that are all finite."
)


def reporting() -> set[str]:
    """The kinds of floating-point error on which NumPy would now do more than warn."""
    filters = warnings.filters
    quiet = ("ignore",) if filters and filters[0][0] == "error" else ("ignore", "warn")
    return {kind for kind, action in np.geterr().items() if action not in quiet}


def check_arithmetic(
    trace: Recorder, ufunc: np.ufunc, operands: tuple[Any, ...], actual: float, result: Expr
) -> None:
    """Add the checks for an operator that gave a Python number."""
    graph = trace.graph
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        divisor = trace.node(operands[1], FLOAT64)
        if divisor.number is None:
            trace.checks.append(graph.cast(divisor, BOOL))
        if ufunc is np.floor_divide and type(actual) is int:
            trace.require(operands[0], -LARGEST_INTEGER, LARGEST_INTEGER)
    elif type(actual) is bool:
        if float in (type(actual_of(x)) for x in operands):  # Python compares with no rounding
            for x in operands:
                if type(actual_of(x)) is int:
                    trace.require(x, -EXACT_AS_FLOAT, EXACT_AS_FLOAT)
    elif type(actual) is int:
        if ufunc in (np.power, np.left_shift):
            raise NoKernel
        if ufunc is np.right_shift:
            trace.require(operands[1], 0, LARGEST_INTEGER)
        if ufunc in (np.add, np.subtract, np.multiply, np.negative, np.absolute):
            rough = graph.map(ufunc.__name__, *(trace.node(x, FLOAT64) for x in operands))
            trace.checks.append(graph.within(rough, -LARGEST_INTEGER, LARGEST_INTEGER))
    elif ufunc is np.power:
        if not math.isfinite(actual):
            raise NoKernel
        trace.checks.append(graph.map("isfinite", result))
