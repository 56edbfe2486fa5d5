"""What the benchmarks run on."""

import ctypes
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm

from .timing import timed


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
