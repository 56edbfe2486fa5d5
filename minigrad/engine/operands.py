"""Reading an op's operands, and noting what pictures and errors need to know of its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import FLOAT64, as_array, dtype_of, numpy_float
from ..core.modes import recording, watcher
from ..core.op import Kind, Op
from ..core.standin import Array
from .graph import Result
from .storage import Storage, frozen

_MOVES = Kind.MOVES


def numbers_and_nodes(op: Op, operands: Sequence[Any]) -> tuple[list[Array], list[Any]]:
    """Each operand's numbers, as floats that will not change, and its node or None."""
    args: list[Array] = []
    parents: list[Any] = []
    may_widen = False
    for operand in operands:
        if isinstance(operand, Storage):
            arg = operand.snapshot() if operand.exposed else operand.raw
            parents.append(operand.node)
            if type(arg) is not ndarray:
                may_widen = len(operands) > 1
        else:
            arg = operand
            parents.append(None)
            if type(arg) is not float and type(arg) is not int:
                arg = as_array(arg)
                if arg is not operand and isinstance(arg, Storage):  # it was an array of Values
                    return numbers_and_nodes(op, list(map(as_array, operands)))
                if type(arg) is bool or arg.dtype.kind != "f":
                    may_widen = True
                elif op.kind is not _MOVES and recording.get():
                    arg = frozen(arg)  # the caller may refill it before backward reads it
        args.append(arg)
    return _widened(args, operands) if may_widen else args, parents


def _widened(args: list[Array], operands: Sequence[Any]) -> list[Array]:
    """The same numbers in the dtypes that NumPy's own scalars and integers would come to."""
    for arg in args:
        if (
            type(arg) is not float
            and type(arg) is not int
            and getattr(arg, "dtype", None) is not FLOAT64
        ):
            break
    else:
        return args
    # A float64 scalar is kept as a Python float, which NumPy would round to float32.
    return _all_floats(
        [numpy_float(x) if isinstance(v, Storage) else x for x, v in zip(args, operands)]
    )


def _all_floats(args: list[Array]) -> list[Array]:
    """Turn integers and booleans into the floats that NumPy would promote them to."""
    if all([type(arg) is not bool and dtype_of(arg).kind == "f" for arg in args]):
        return args
    dtype = np.result_type(0.0, *(arg.dtype for arg in args if not isinstance(arg, (int, float))))
    return [
        float(arg) if type(arg) is bool else arg if dtype_of(arg).kind == "f" else arg.astype(dtype)
        for arg in args
    ]


def annotate(result: Storage, node: Result, operands: Sequence[Any]) -> None:
    """Note which constants had labels, and look for anomalies."""
    if not all(node.parents):
        for operand in operands:
            if isinstance(operand, Storage) and not operand.node and hasattr(operand, "pictured"):
                _name_constants(result, node, operands)
    if watch := watcher.get():
        watch.forward(node)


def _name_constants(result: Storage, node: Result, operands: Sequence[Any]) -> None:
    if recording.get():
        pairs = [(i, x) for i, x in enumerate(operands) if node.parents[i] is None]
        node.named = {
            i: x.pictured for i, x in pairs if isinstance(x, Storage) and hasattr(x, "pictured")
        }
        if result.node is None:
            result.pictured = node
