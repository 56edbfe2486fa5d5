"""Worker threads, which run parts of a kernel and never enter Python.

The caller takes parts from the front of the range and workers take them from the back, so with
two threads each sees the same data from kernel to kernel. The caller never waits for a worker to
wake, and a part's result does not depend on who ran it.
"""

import ctypes
import functools
import os

import numpy as np

from ..ir import BOOL, INT64
from ..kernels.code import INT32, POINTER, Code, Function, Val
from .machine import Library, Target, host

MAX_THREADS = 16
SPINS = 10_000  # a worker looks for work this many times, a fraction of a millisecond, then sleeps

# The pool's fields. Those that are written by different threads lie on different cache lines.
RANGE, KERNEL, TABLE, DONE, IN_USE, WORKERS, FIRST_WORKER = 0, 1, 2, 16, 32, 33, 48
POOL, ASLEEP, LOCK, WORKER_FIELDS = range(4)

pool = np.zeros(FIRST_WORKER + MAX_THREADS * WORKER_FIELDS, INT64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # workers may outlive the interpreter's modules
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: pool.fill(0))


def thread_count() -> int:
    """One for each core that this process may use, and no more than OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores or 1, int(wanted) if wanted.isdigit() else MAX_THREADS, MAX_THREADS))


def start_workers(count: int) -> None:
    api = ctypes.pythonapi
    new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))
    start = ctypes.PYFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
    while pool[WORKERS] < count:
        worker = pool[FIRST_WORKER + pool[WORKERS] * WORKER_FIELDS :]
        worker[POOL], worker[LOCK] = pool.ctypes.data, new_lock()
        start(("PyThread_start_new_thread", api))(_worker_address(), worker.ctypes.data)
        pool[WORKERS] += 1


def forever(function: Function) -> int:
    """The address of a function whose code is never freed."""
    library = Library([function], host())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    library.engine.detach()
    return library.addresses[function.name]


@functools.cache
def _worker_address() -> int:
    return forever(write_worker(host()))


def _atomic(code: Code, operation: str, record: Val, field: int, number: int | Val) -> Val:
    address = code.at(record, INT64, field)
    return code.emit(f"atomicrmw {operation} {address}, {code.integer(number)} seq_cst", INT64)


def _read(code: Code, record: Val, field: int) -> Val:
    return code.emit(f"load atomic i64, {code.at(record, INT64, field)} acquire, align 8", INT64)


def _pause(code: Code, target: Target, waited: Val) -> None:
    """Wait a moment. Now and then give way, in case the thread we wait for needs this core."""
    with code.when((waited & 63) == 63):
        code.call("SwitchToThread" if "windows" in target.triple else "sched_yield", [], INT32)
    if target.triple.startswith("x86"):
        code.call("llvm.x86.sse2.pause", [], None)
    elif target.triple.startswith(("aarch64", "arm64")):
        code.call("llvm.aarch64.hint", [code.int32(1)], None)


def _run_one(target: Target, from_front: bool) -> Function:
    """Claim a part and run it. Gives 0 if there was none. RANGE packs the first and the end."""
    code = Code(target.vectors, POINTER)
    (shared,) = code.parameters
    seen = _read(code, shared, RANGE)
    first, end = seen & 0xFFFF, seen >> 16
    code.leave_if(first >= end, 0)
    rest = seen + 1 if from_front else seen - (1 << 16)
    address = code.at(shared, INT64, RANGE)
    swap = code.emit(f"cmpxchg {address}, {seen}, {rest} seq_cst seq_cst", INT64)
    with code.when(code.emit(f"extractvalue {{i64, i1}} {swap.name}, 1", BOOL)):
        part = first if from_front else end - 1
        code.call(code.field(shared, KERNEL), [code.field(shared, TABLE), part])
        _atomic(code, "add", shared, DONE, 1)
    return code.finish(1, "run_one").unoptimized()


def write_worker(target: Target) -> Function:
    code = Code(target.vectors, POINTER)
    (worker,) = code.parameters
    shared, lock = code.field(worker, POOL), code.field(worker, LOCK)
    wait = [lock, code.int32(1)]
    code.call("PyThread_acquire_lock", wait, INT32)
    idle = [code.integer(0)]
    for _ in code.range(0, 2**63 - 1, idle):
        ran = code.call(_run_one(target, from_front=False), [shared])
        idle[0] = (ran == 0).choose(idle[0] + 1, 0)
        _pause(code, target, idle[0])
        with code.when(idle[0] > SPINS, idle):
            _atomic(code, "xchg", worker, ASLEEP, 1)
            code.call("PyThread_acquire_lock", wait, INT32)
            idle[0] = code.integer(0)
    return code.finish(kind="worker").unoptimized()


@functools.cache
def write_share_out(target: Target) -> Function:
    """Run all the parts of a kernel: alone, if another program has the workers."""
    code = Code(target.vectors, POINTER, POINTER, POINTER, INT64)
    shared, kernel, table, parts = code.parameters
    with code.when(_atomic(code, "xchg", shared, IN_USE, 1) != 0):
        for part in code.range(0, parts):
            code.call(kernel, [table, part])
        code.leave(0)
    for field, value in ((KERNEL, kernel), (TABLE, table), (DONE, code.integer(0))):
        code.store(value, code.at(shared, INT64, field))
    _atomic(code, "xchg", shared, RANGE, parts << 16)
    for number in code.between(0, code.field(shared, WORKERS, INT64)):
        worker = code.at(code.at(shared, INT64, FIRST_WORKER), INT64, number, WORKER_FIELDS)
        with code.when(_read(code, worker, ASLEEP) != 0):
            _atomic(code, "xchg", worker, ASLEEP, 0)
            code.call("PyThread_release_lock", [code.field(worker, LOCK)], None)
    for tries in code.range(0, 2**63 - 1):
        with code.when(code.call(_run_one(target, from_front=True), [shared]) == 0):
            with code.when(_read(code, shared, DONE) == parts):
                _atomic(code, "xchg", shared, IN_USE, 0)
                code.leave(0)
            _pause(code, target, tries)
    return code.finish(kind="share_out").unoptimized()
