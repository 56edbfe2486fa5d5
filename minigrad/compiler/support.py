"""Whether native code can run in this process. Importing this does not load LLVM."""

import functools
import os
import platform
import sys
import threading

import numpy as np

from ..core.interrupts import uninterrupted

PROCESSORS = ("x86_64", "aarch64", "arm64")  # as LLVM names them

# Held by the test and by each compilation. A child forked in the middle of either would inherit
# LLVM's locks, held by no thread.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def why_not_native() -> str | None:
    """What keeps this process from making and running native code, or None if nothing does."""
    if sys.is_finalizing():  # no module can be imported, and a new thread would never run
        return "native code cannot be made while Python is shutting down"
    with lock:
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
    if "free-threading" in sys.version:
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
    """Run a program that only checks its argument. It needs no code that others do not."""
    from .graph import Graph, Input
    from .ir import FLOAT64
    from .native.runner import MISMATCH
    from .program import Program

    graph = Graph()
    program = Program(graph, [Input(graph.input((2,), FLOAT64), np.ndarray)], [], [], False)
    passes: list[int] = []
    statuses = [program.run(passes, None, np.zeros(length)) for length in (2, 3)]
    return "" if (statuses, passes) == ([0, MISMATCH], [1]) else "a trial gave a wrong result"
