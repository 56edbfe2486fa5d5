"""Chooses the writer for each kernel."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from . import ir
from .kernels import control, factor, loops, matmul, routine, scalar_table, scans, transpose
from .kernels.code import Function, KernelCode
from .kernels.winograd import Convolution
from .native import threads
from .native.machine import Target
from .passes.fusion import Kernel

SLIGHT_SHARE = 0.004

# How each op that runs alone is written: `writer(code, kernel, *where its args and results are)`.
_WRITERS: dict[type[ir.Expr], Callable[..., Any]] = {
    ir.Matmul: matmul.PlainProduct,
    ir.GatherMatmul: matmul.GatheringProduct,
    ir.ScatterMatmul: matmul.ScatteringProduct,
    ir.Winograd: Convolution,
    ir.Transposed: transpose.write_transposed,
    ir.Factor: factor.write_factor,
    ir.Routine: routine.write_routine,
    ir.Scan: scans.write_small_scan,
    ir.Check: control.write_check,
    ir.Call: control.write_callback,
}


class Launch(NamedTuple):
    """All that is needed to run a kernel."""

    function: Function
    slots: list[Any]
    parts: int


def written(kernels: list[Kernel], target: Target) -> list[Launch]:
    """A launch for each kernel. Code that takes next to none of the time is compiled in haste."""
    launches = [write(kernel, target) for kernel in kernels]
    spent: dict[Function, float] = defaultdict(float)
    for kernel, launch in zip(kernels, launches):
        spent[launch.function] += kernel.cycles()
    slight = SLIGHT_SHARE * sum(spent.values())
    best = {code: code.unoptimized() if cycles < slight else code for code, cycles in spent.items()}
    return [launch._replace(function=best[launch.function]) for launch in launches]


def write(kernel: Kernel, target: Target) -> Launch:
    code, (node, *results) = KernelCode(target.vectors), kernel.nodes
    if kernel.kind == "scalars" and len(kernel.nodes) >= scalar_table.MIN_NODES:
        function = scalar_table.write_table(code, kernel)
    elif kernel.kind != "alone":
        function = loops.write_loops(code, kernel)
    else:
        starts = [code.slot(x.address) for x in (*node.args, *(results or [node]))]
        if isinstance(node, ir.Scan) and node.layout:
            inner = written(node.layout.kernels, target)
            share_out, pool = threads.write_share_out(target), code.slot(threads.pool)
            scans.write_large_scan(code, kernel, starts, inner, share_out, pool)
        else:
            _WRITERS[type(node)](code, kernel, *starts)
        function = code.finish(kind=node.name)
    return Launch(function, code.slots, kernel.parts)
