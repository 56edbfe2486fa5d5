"""Timing rivals in turns, and measuring the machine that they run on."""

import ctypes
import os
import platform
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm


def wait_for_quiet():
    """Sleep until the last runner's threads (BLAS, OpenMP, XLA) have stopped spinning."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def repeating(function):
    """A function of no arguments as a `run` for `in_turns`."""

    def run(count):
        for _ in range(count):
            function()
        return count

    return run


def in_turns(runs, turns, seconds):
    """The median seconds a step for each run. `run(n)` takes n steps or more, and says how many."""
    counts = {}
    for name, run in runs.items():
        run(1)
        spent, steps = timed(run, 1)
        while spent < seconds / 4:
            spent, steps = timed(run, steps * 4)
        counts[name] = max(1, round(steps * seconds / spent))
    times = {name: [] for name in runs}
    for _ in range(turns):
        for name, run in runs.items():
            wait_for_quiet()
            spent, steps = timed(run, counts[name])
            times[name].append(spent / steps)
    return {name: statistics.median(each) for name, each in times.items()}


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()} ({llvm.get_host_cpu_name()})"


def peak_flops():
    """The float32 rate of all cores on independent multiply-adds that never touch memory."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    chains, rounds, vector = range(12), 4_000_000, f"<{lanes} x float>"
    lines = [
        "define void @spin(ptr %p) {\nentry:",
        *(f"%start{i} = load volatile {vector}, ptr %p, align 4" for i in [*chains, "x"]),
        "br label %loop\nloop:\n%n = phi i64 [0, %entry], [%next, %loop]",
        *(f"%a{i} = phi {vector} [%start{i}, %entry], [%b{i}, %loop]" for i in chains),
        *(
            f"%b{i} = call {vector} @llvm.fmuladd.v{lanes}f32"
            f"({vector} %startx, {vector} %startx, {vector} %a{i})"
            for i in chains
        ),
        f"%next = add i64 %n, 1\n%more = icmp ult i64 %next, {rounds}",
        "br i1 %more, label %loop, label %done\ndone:",
        *(f"store volatile {vector} %b{i}, ptr %p, align 4" for i in chains),
        "ret void\n}",
        f"declare {vector} @llvm.fmuladd.v{lanes}f32({vector}, {vector}, {vector})",
    ]
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features.flatten())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    zeros = [(ctypes.c_float * lanes)() for _ in range(cores())]
    with ThreadPoolExecutor(cores()) as pool:
        best = min(timed(lambda: list(pool.map(spin, zeros)))[0] for _ in range(8))
    return 2 * lanes * len(chains) * rounds * cores() / best
