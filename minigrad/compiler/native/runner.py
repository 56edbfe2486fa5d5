"""The one native function that Python calls. It checks the arguments and runs a program's kernels.

A program is data: tables of 8-byte fields, laid out by `program.py`. So the runner is compiled
once, and a program with a thousand calls of one kernel compiles as fast as one with a single call.

`run(results, log, *arguments)` appends to the list `results` how many passes it made, and then
the scalar outputs. If it appends nothing, it has changed nothing, and its result says why.
"""

import ctypes
import enum
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir import BOOL, FLOAT32, FLOAT64, INT64
from ..kernels.code import INT32, POINTER, Code, Function, Val
from ..kernels.control import FAILED
from ..kernels.functions import as_float
from ..passes.memory import ALIGNMENT
from . import threads
from .machine import Target, host

CHECK_FAILED, MISMATCH, BUSY = FAILED, 2, 3
CALLS_A_COPY = 256  # holding its steady arguments makes others copy them at most this seldom

Plan = enum.IntEnum(
    "Plan",
    "IN_USE PASSES PASSES_WITH_GIL POOL LOGGED SINGLE STOP WATCHES ARGUMENTS PATCHES CALLS BOXES "
    "SETUP STEADY HELD CREDIT",
    start=0,
)  # SINGLE says whether the number at LOGGED is a float32
# What `GETTER(HOLDER, KEY)` must give. With no getter, KEY counts the holder's words.
Watch = enum.IntEnum("Watch", "GETTER HOLDER KEY EXPECTED", start=0)
Argument = enum.IntEnum("Argument", "KIND TYPE DTYPE RANK SHAPE DATA", start=0)
Passing = enum.IntEnum("Passing", "ARRAY OVERWRITTEN FLOAT INTEGER SINGLE", start=0)
Patch = enum.IntEnum("Patch", "SLOT DATA OFFSET", start=0)
Step = enum.IntEnum("Step", "KERNEL TABLE PARTS", start=0)

Steady = enum.IntEnum("Steady", "POSITION", start=0)  # of an argument that SETUP's steps read
Box = enum.IntEnum("Box", "SEQUENCE", start=0)  # whose one item is a scalar output

# Fields of CPython's object header, and of the array struct that is part of NumPy's C interface.
_TYPE = object.__basicsize__ // 8 - 1
_DATA, _RANK, _SHAPE, _, _BASE, _DTYPE, _FLAGS = range(_TYPE + 1, _TYPE + 8)
_C_ORDER, _OWNS_DATA, _WRITEABLE = 0x1, 0x4, 0x400


def layouts_hold() -> bool:
    """Whether real objects have their fields where the runner looks for them."""
    if ctypes.sizeof(ctypes.c_void_p) != 8 or np.ndarray.__basicsize__ < 8 * _FLAGS + 4:
        return False

    def field(thing: Any, index: int, kind: Any = ctypes.c_uint64) -> Any:
        return kind.from_address(id(thing) + 8 * index)

    base, single = np.empty(6), np.float32(1.5)
    view, bits = base.reshape(2, 3), _C_ORDER | _OWNS_DATA | _WRITEABLE
    references = field(view, 0, ctypes.c_int32)
    before, holders = references.value, [view] * 1000
    pointers = {_TYPE: id(np.ndarray), _DATA: view.ctypes.data, _BASE: id(base)}
    return (
        # A profiler on another thread, such as Dask's, may take or drop a reference meanwhile.
        abs(references.value - before - len(holders)) < 10
        and all(field(view, index).value == wanted for index, wanted in pointers.items())
        and field(view, _DTYPE).value == id(view.dtype)
        and field(view, _RANK, ctypes.c_int32).value == 2
        and field(view, _FLAGS, ctypes.c_int32).value & bits == _C_ORDER | _WRITEABLE
        and field(base, _FLAGS, ctypes.c_int32).value & bits == bits
        and field(single, _DATA, ctypes.c_float).value == single
        # Last, since this follows a pointer.
        and field(view, _SHAPE, ctypes.POINTER(ctypes.c_int64))[:2] == [2, 3]
    )


def _rows(code: Code, plan: Val, field: int, columns: Any) -> Any:
    """Loop over one of the plan's tables, each of which starts with its number of rows."""
    table = code.field(plan, field)
    for index in code.between(0, code.field(table, 0, INT64)):
        yield index, code.at(code.at(table, INT64, 1), INT64, index, len(columns))


def _take_argument(target: Target) -> Function:
    """Note where an argument's data is, or give MISMATCH if it is not what the program expects."""
    code = Code(target.vectors, POINTER, POINTER)
    row, given = code.parameters

    refuse_if = functools.partial(code.leave_if, result=MISMATCH)
    refuse_if(code.field(given, _TYPE) != code.field(row, Argument.TYPE))
    kind, cell = code.field(row, Argument.KIND, INT64), code.field(row, Argument.DATA)
    for passing, dtype in (Passing.FLOAT, FLOAT64), (Passing.SINGLE, FLOAT32):
        with code.when(kind == passing):
            code.store(as_float(code.call("PyFloat_AsDouble", [given], FLOAT64), dtype), cell)
            code.leave(0)
    with code.when(kind == Passing.INTEGER):  # a shorter one is read from the cell's first bytes
        overflow = code.scratch(4)
        code.store(code.call("PyLong_AsLongLongAndOverflow", [given, overflow]), cell)
        refuse_if(code.load(overflow, INT32) != 0)
        code.leave(0)

    rank, flags = code.field(row, Argument.RANK, INT64), code.field(given, _FLAGS, INT32)
    refuse_if(code.field(given, _DTYPE) != code.field(row, Argument.DTYPE))
    refuse_if(code.field(given, _RANK, INT32).convert("sext", INT64) != rank)
    refuse_if((flags & _C_ORDER) == 0)
    shapes = code.field(given, _SHAPE), code.field(row, Argument.SHAPE)
    for axis in code.between(0, rank):
        refuse_if(code.field(shapes[0], axis, INT64) != code.field(shapes[1], axis, INT64))
    data = code.field(given, _DATA, INT64)
    code.store(data, code.at(row, INT64, Argument.DATA))
    with code.when(kind == Passing.OVERWRITTEN):
        # Only its holder and this call may see the array, or someone's snapshot would change.
        # It is a view, for alignment's sake, of a base that nothing else may see either.
        base = code.field(given, _BASE)
        refuse_if((code.load(given, INT32) != 2) | (base == 0) | ((flags & _WRITEABLE) == 0))
        refuse_if(code.load(base, INT32) != 1)
        refuse_if(code.field(base, _TYPE) != code.field(row, Argument.TYPE))
        refuse_if(((code.field(base, _FLAGS, INT32) & _OWNS_DATA) == 0) | (data % ALIGNMENT != 0))
    return code.finish(kind="take").unoptimized()


def _has_changed(target: Target) -> Function:
    """Whether any of the Python objects that the program relies on is no longer as it was."""
    code = Code(target.vectors, POINTER)
    for _, row in _rows(code, code.parameters[0], Plan.WATCHES, Watch):
        getter, holder = code.field(row, Watch.GETTER), code.field(row, Watch.HOLDER)
        key, found = code.field(row, Watch.KEY, INT64), [code.integer(0)]
        with code.when(getter == 0, found):
            found[0] = code.field(holder, key, INT64)
        with code.when(getter != 0, found):
            found[0] = code.call(getter, [holder, key])
        with code.when(found[0] != code.field(row, Watch.EXPECTED, INT64)):
            code.call("PyErr_Clear", [], None)
            code.leave(1)
    return code.finish(kind="watch")


def _needs_setup(target: Target) -> Function:
    """Whether any steady argument is another array than the one that the list HELD holds.

    It then holds these, so that whoever would change one must copy it first. Where that keeps
    happening, as when training and predicting take turns, it holds the plan itself for a while.
    """
    code = Code(target.vectors, POINTER, POINTER, POINTER)
    holder, plan, args = code.parameters
    held, cell = code.field(plan, Plan.HELD), code.at(plan, INT64, Plan.CREDIT)
    code.store(credit := (code.load(cell, INT64) + 1).intrinsic("smin", CALLS_A_COPY), cell)

    def each_steady() -> Iterator[tuple[Val, Val]]:
        for index, row in _rows(code, plan, Plan.STEADY, Steady):
            yield index, code.field(args, code.field(row, Steady.POSITION, INT64) + 2)

    for position, given in each_steady():
        old = code.call("PyList_GetItem", [held, position], POINTER)
        with code.when(old != given):
            code.store(credit := (old == holder).choose(credit, credit - CALLS_A_COPY), cell)
            for index, array in each_steady():
                code.call("Py_IncRef", [item := (credit < 0).choose(holder, array)], None)
                code.call("PyList_SetItem", [held, index, item], INT32)
            code.leave(1)
    return code.finish(kind="held")


def _run_steps(code: Code, target: Target, plan: Val, field: int) -> None:
    for _, step in _rows(code, plan, field, Step):
        kernel, table = code.field(step, Step.KERNEL), code.field(step, Step.TABLE)
        parts = code.field(step, Step.PARTS, INT64)
        with code.when(parts == 1):
            status = code.call(kernel, [table, 0])
            code.leave_if(status != 0, status)
        with code.when(parts != 1):
            pool = code.field(plan, Plan.POOL)
            code.call(threads.write_share_out(target), [pool, kernel, table, parts])


def _run_passes(target: Target) -> Function:
    """Run the kernels `times` times, or until one fails or the stop flag is set."""
    code = Code(target.vectors, POINTER, POINTER, INT64, POINTER, INT64)
    plan, log, times, passes, needs_setup = code.parameters
    with code.when(needs_setup != 0):
        _run_steps(code, target, plan, Plan.SETUP)
    for turn in code.range(0, times):
        _run_steps(code, target, plan, Plan.CALLS)
        code.store(turn + 1, passes)
        with code.when(log != 0):
            cell = code.field(plan, Plan.LOGGED)
            both = [as_float(code.load(cell, dtype), FLOAT64) for dtype in (FLOAT32, FLOAT64)]
            logged = code.field(plan, Plan.SINGLE, BOOL).choose(*both)
            code.store(logged, code.at(log, FLOAT64, turn))
            code.leave_if(code.load(code.field(plan, Plan.STOP), BOOL), 0)
    return code.finish(kind="passes")


def write_runner(target: Target) -> Function:
    code = Code(target.vectors, POINTER, POINTER, INT64)
    holder, args, _ = code.parameters
    plan, results, log = code.field(holder, _DATA), code.field(args, 0), code.field(args, 1)
    in_use = code.at(plan, INT64, Plan.IN_USE)  # the GIL guards this flag

    def answer(status: Any) -> None:
        code.leave(code.call("PyLong_FromLongLong", [status], POINTER).convert("ptrtoint", INT64))

    def append(item: Val) -> None:
        code.call("PyList_Append", [results, item], INT32)
        code.call("Py_DecRef", [item], None)

    with code.when(code.load(in_use, INT64) != 0):
        answer(BUSY)
    with code.when(code.call(_has_changed(target), [plan]) != 0):
        answer(CHECK_FAILED)
    for index, row in _rows(code, plan, Plan.ARGUMENTS, Argument):
        with code.when(code.call(_take_argument(target), [row, code.field(args, index + 2)]) != 0):
            answer(MISMATCH)
    for _, row in _rows(code, plan, Plan.PATCHES, Patch):
        data = code.load(code.field(row, Patch.DATA), INT64)
        code.store(data + code.field(row, Patch.OFFSET, INT64), code.field(row, Patch.SLOT))
    code.store(code.integer(1), in_use)
    needs_setup = code.call(_needs_setup(target), [holder, plan, args])

    repeat = [code.constant(0, POINTER), code.integer(1)]
    with code.when(code.field(log, _TYPE) == code.field(holder, _TYPE), repeat):
        repeat[:] = code.field(log, _DATA), code.field(code.field(log, _SHAPE), 0, INT64)
    releases = code.field(plan, Plan.PASSES_WITH_GIL, INT64) < repeat[1]
    saved = [code.constant(0, POINTER)]
    with code.when(releases, saved):
        saved[0] = code.call("PyEval_SaveThread", [], POINTER)
    counter = code.scratch(8)
    code.store(code.integer(0), counter)
    status = code.call(_run_passes(target), [plan, *repeat, counter, needs_setup])
    with code.when(releases):
        code.call("PyEval_RestoreThread", saved, None)

    passes = code.load(counter, INT64)
    code.store(code.field(plan, Plan.PASSES, INT64) + passes, code.at(plan, INT64, Plan.PASSES))
    with code.when(passes > 0):
        error = [code.scratch(8) for _ in range(3)]  # set an interrupt aside while we call Python
        with code.when(status < 0):
            code.call("PyErr_Fetch", error, None)
        append(code.call("PyLong_FromLongLong", [passes], POINTER))
        for _, row in _rows(code, plan, Plan.BOXES, Box):
            append(code.call("PySequence_GetItem", [code.field(row, Box.SEQUENCE), 0], POINTER))
        with code.when(status < 0):
            code.call("PyErr_Restore", [code.load(part, POINTER) for part in error], None)
    code.store(code.integer(0), in_use)
    with code.when(status >= 0):
        answer(status)
    return code.finish(0, "run").unoptimized()


@functools.cache
def _definition() -> np.ndarray:
    """CPython's PyMethodDef for the runner: a name, an address and METH_FASTCALL."""
    name = np.frombuffer(b"run\0", np.uint8)
    definition = np.array([name.ctypes.data, threads.forever(write_runner(host())), 0x80, 0], INT64)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, definition)))
    return definition


def bind(plan: np.ndarray) -> Any:
    """The runner as a built-in function of this plan: a tenth of the cost of a ctypes call."""
    types = ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    new_function = ctypes.PYFUNCTYPE(*types)(("PyCFunction_NewEx", ctypes.pythonapi))
    return new_function(_definition().ctypes.data, plan, None)
