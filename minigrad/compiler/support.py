"""Whether native code can run in this process. Importing this does not load LLVM."""

import functools
import platform
import sys
import sysconfig

import numpy as np

from ..interrupts import uninterrupted

PROCESSORS = ("x86_64", "aarch64", "arm64")  # as LLVM names them


def why_not_native() -> str | None:
    """What keeps this process from making and running native code, or None if nothing does."""
    if sys.is_finalizing():  # no module can be imported, and a new thread would never run
        return "native code cannot be made while Python is shutting down"
    # A process may give up executable memory at any time, so that is asked afresh.
    reason = _lasting_obstacle() or _no_executable_memory()
    return f"native code cannot run here: {reason}" if reason else None


@functools.cache
def _lasting_obstacle() -> str:
    return uninterrupted(_first_obstacle)  # or a signal handler's error would be taken for one


def _first_obstacle() -> str:
    """Each test makes the next one safe: a wrong guess in native code would end the process."""
    if sys.implementation.name != "cpython":
        return f"it needs CPython, and this is {platform.python_implementation()}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "it needs the GIL, and this build of Python is free-threaded"
    try:
        from .native import machine, runner

        if not runner.layouts_hold():
            return "this build of Python or NumPy lays out its objects in an unknown way"
        processor = machine.host().triple.partition("-")[0]
        if processor not in PROCESSORS:
            return f"it needs an x86-64 or AArch64 processor, and this is {processor}"
        return _no_executable_memory() or _failed_trial()
    except Exception as error:  # a missing or broken llvmlite may raise anything
        return f"llvmlite is missing or does not work ({error!r})"


def _no_executable_memory() -> str:
    from .native import machine

    try:
        machine.llvm().check_jit_execution()
    except OSError:
        return "the system denies this process executable memory"
    return ""


def _failed_trial() -> str:
    """Compile and run `-x`."""
    from .ir import FLOAT64, Graph
    from .program import Input, Output, Program

    graph = Graph()
    x = graph.input((2,), FLOAT64)
    outputs = [Output(graph.map("negative", x), np.ndarray)]
    program, result = Program(graph, [Input(x, np.ndarray)], outputs, [], False), np.zeros(2)
    program.run([], None, np.array([1.0, 2.0]), result)
    return "" if result.tolist() == [-1, -2] else "a trial program gave a wrong result"
