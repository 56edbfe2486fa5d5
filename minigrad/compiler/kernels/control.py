"""Kernels that may stop the program: a check, and a call back into Python."""

import ctypes
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import BOOL, INT64, Expr
from ..passes.fusion import Kernel
from . import maths
from .call import Call, address, start_kernel
from .code import POINTER, Vectors

FAILED, INTERRUPTED = 1, -1  # after the second, a Python exception is waiting


def write_check(kernel: Kernel, vectors: Vectors) -> Call:
    code = start_kernel(vectors)
    holds = code.load(code.field(code.parameters[0], 0), BOOL)
    return Call(code.finish(maths.cast(~holds, INT64), "check"), [address(kernel.nodes[0].args[0])])


def write_callback(kernel: Kernel, vectors: Vectors) -> Call:
    (node,) = kernel.nodes
    code = start_kernel(vectors)
    table = code.parameters[0]
    pointers = code.call("PyLong_FromVoidPtr", [code.at(table, INT64, 1)], POINTER)
    answer = code.call("PyObject_CallOneArg", [code.field(table, 0), pointers], POINTER)
    code.call("Py_DecRef", [pointers], None)
    with code.when(answer == 0):
        code.leave(INTERRUPTED)
    status = code.call("PyLong_AsLongLong", [answer])
    code.call("Py_DecRef", [answer], None)
    slots = [_through_pointers(node), *map(address, (node, *node.args))]
    return Call(code.finish(status, "callback"), slots)


def _through_pointers(node: Expr) -> Callable[[int], int]:
    function, table = node.detail, ctypes.c_int64 * (1 + len(node.args))
    viewers = [_viewer(each) for each in (node, *node.args)]

    def callback(pointers: int) -> int:
        out, *args = map(operator.call, viewers, table.from_address(pointers)[:])
        try:
            result = np.asarray(function(*args))
        except Exception:  # the plain function will run next, and raise it from the user's line
            return FAILED
        if (result.shape, result.dtype) != (out.shape, out.dtype):
            return FAILED
        out[...] = result
        return 0

    return callback


def _viewer(node: Expr) -> Callable[[int], np.ndarray]:
    """A function from the address of a node's first entry to an array over its memory."""
    shape, dtype = node.shape, node.dtype
    memory: Any = ctypes.c_char * (node.base.size * dtype.itemsize)
    offset = node.window.offset * dtype.itemsize
    strides = [stride * dtype.itemsize for stride in node.window.strides]
    return lambda start: np.ndarray(
        shape, dtype, memory.from_address(start - offset), offset, strides
    )
