"""Kernels that may stop the program: a check, and a call back into Python."""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import BOOL, Expr
from ..passes.fusion import Kernel
from .code import POINTER, KernelCode, Val

FAILED, INTERRUPTED = 1, -1  # after the second, a Python exception is waiting


def write_check(code: KernelCode, kernel: Kernel, verdict: Val, _: Val) -> None:
    code.leave_if(~code.load(verdict, BOOL), FAILED, rarely=True)


def write_callback(code: KernelCode, kernel: Kernel, *_: Val) -> None:
    callback = code.slot(_through_pointers(kernel.nodes[0]))
    pointers = code.call("PyLong_FromVoidPtr", [code.table], POINTER)
    answer = code.call("PyObject_CallOneArg", [callback, pointers], POINTER)
    code.call("Py_DecRef", [pointers], None)
    code.leave_if(answer == 0, INTERRUPTED)
    status = code.call("PyLong_AsLongLong", [answer])
    code.call("Py_DecRef", [answer], None)
    code.leave_if(status != 0, status)


def _through_pointers(node: Any) -> Callable[[int], int]:
    """A Call's function, as one that takes the address of its kernel's table."""
    function, table = node.function, ctypes.c_int64 * (len(node.args) + 1)
    viewers = [_viewer(each) for each in (*node.args, node)]

    def callback(pointers: int) -> int:
        *args, out = map(operator.call, viewers, table.from_address(pointers)[:])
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
    memory: Any = ctypes.c_char * node.base.nbytes
    offset = node.window.offset * dtype.itemsize
    strides = [stride * dtype.itemsize for stride in node.window.strides]

    @functools.lru_cache(1)  # most nodes are always in the same place
    def viewed(start: int) -> np.ndarray:
        return np.ndarray(shape, dtype, memory.from_address(start - offset), offset, strides)

    return viewed
