"""Reading an op's operands, whatever form they come in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, dtype_of, numpy_float
from ..core.modes import recording
from ..core.op import Kind, Op
from ..core.reading import as_array
from ..core.standin import Array
from .graph import Node, Result
from .storage import Storage, frozen

_MOVES = Kind.MOVES


def read(operand: Any, op: Op, operands: Sequence[Any]) -> tuple[Array, Node | None]:
    """An operand's numbers, as floats that will not change, and its node if it has one."""
    if isinstance(operand, Storage):
        numbers = operand.snapshot() if operand.exposed else operand.raw
        # A float64 scalar is kept as a Python float, which NumPy would round to float32.
        if type(numbers) is float:
            numbers = np.float64(numbers)
        elif isinstance(numbers, float) and any(dtype_of(x) != FLOAT64 for x in operands):
            numbers = numpy_float(numbers)  # a traced one, where each conversion costs a step
        return numbers, operand.node
    numbers = as_array(operand)
    if isinstance(numbers, Storage):  # it was an array of Values
        return read(numbers, op, operands)
    if type(numbers) is bool:
        return float(numbers), None
    if numbers.dtype.kind != "f":
        return numbers.astype(_promoted(operands)), None
    return kept(numbers, op), None


def kept(array: Array, op: Op) -> Array:
    """A caller's array, copied if a rule may read it, since the caller may refill it by then."""
    return frozen(array) if op.kind is not _MOVES and recording.get() else array


def _promoted(operands: Sequence[Any]) -> np.dtype:
    """The floats that NumPy would turn integers and booleans into, beside the other operands."""
    arrays = [as_array(x) for x in operands]
    return np.result_type(0.0, *(x.dtype for x in arrays if not isinstance(x, (int, float))))


def name_constants(result: Storage, node: Result, operands: Sequence[Any]) -> None:
    """For pictures, note which of the op's constants have a label or come from one that has."""
    for position, x in enumerate(operands):
        if isinstance(x, Storage) and not x.node and hasattr(x, "pictured"):
            node.named = getattr(node, "named", {}) | {position: x.pictured}
            if type(result) is not tuple and result.node is None:
                result.pictured = node
