"""Calls a routine of SciPy's LAPACK for each matrix of a batch, with no Python in between."""

import ctypes
from typing import Any, cast

import numpy as np

from ..ir import BOOL, FLOAT64, INT64, Block, Routine
from ..passes.fusion import Kernel
from .code import POINTER, KernelCode, Val
from .control import FAILED


def write_routine(code: KernelCode, kernel: Kernel, *starts: Val) -> None:
    """Fortran takes everything by address. An int64 serves for a shorter integer or a letter."""
    node, result = cast(Routine, kernel.nodes[0]), starts[-1]
    function = code.field(code.slot(np.array([_address_of(node.name)], INT64)), 0)
    work, status = code.call("malloc", [8 * node.work + 8], POINTER), code.scratch(8)
    code.leave_if(work == 0, FAILED, rarely=True)

    def given(position: int, index: Any) -> Val:
        arg = node.args[position]
        return code.at(starts[position], arg.dtype, index, arg.window.strides[0])

    def address(parameter: Any, index: Any) -> Val:
        if type(parameter) is not Block:
            code.store(code.integer(parameter), cell := code.scratch(8))
            return cell
        if parameter.start is None:
            return given(parameter.arg, index)
        if not parameter.size:
            return code.at(work, FLOAT64, parameter.start)
        place = code.at(result, FLOAT64, index * parameter.size + parameter.start)
        if parameter.arg:
            code.copy(given(parameter.arg, index), place, 8 * parameter.size)
        return place

    for index in code.range(0, node.args[0].size):
        pointers = [address(parameter, index) for parameter in node.parameters]
        code.store(code.integer(0), status)
        is_wanted = code.load(given(0, index), BOOL)
        with code.when(is_wanted):
            code.call(function, [*pointers, status], None)
        is_done = is_wanted & (code.load(status, INT64) == 0)
        code.store(is_done.convert("uitofp", FLOAT64), code.at(result, FLOAT64, index))
    code.call("free", [work], None)


def _address_of(name: str) -> int:
    from scipy.linalg import cython_lapack

    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    reader = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(reader(("PyCapsule_GetPointer", api))(capsule, label(capsule)))
