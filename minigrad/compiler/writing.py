"""Chooses the writer for each kernel."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from . import ir
from .kernels import control, factor, loops, matmul, routine, scalar_table, scans, transpose
from .kernels.code import Function, KernelCode, SteeringCode
from .kernels.winograd import Convolution
from .native import threads
from .native.machine import Target
from .passes.fusion import Kernel
from .passes.memory import Layout

SLIGHT_SHARE = 0.004
_JOINABLE = ir.Matmul, ir.PackedMatmul, ir.Transposed
_STEERING = *_JOINABLE, ir.Packed, ir.GatherMatmul, ir.ScatterMatmul

# How each op that runs alone is written: `writer(code, kernel, *where its args and results are)`.
_WRITERS: dict[type[ir.Expr], Callable[..., Any]] = {
    ir.Matmul: matmul.PlainProduct,
    ir.Packed: matmul.write_packed,
    ir.PackedMatmul: matmul.PlainProduct,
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
    borders: dict[ir.Expr, Any]  # see `KernelCode.keeps_to`


def written(layout: Layout, target: Target) -> list[Launch]:
    """Launches for the kernels. Code that takes next to none of the time is compiled in haste."""
    launches = [write(kernel, target) for kernel in layout.kernels]
    spent: dict[Function, float] = defaultdict(float)
    for kernel, launch in zip(layout.kernels, launches):
        spent[launch.function] += kernel.cycles()
    slight = SLIGHT_SHARE * sum(spent.values())
    best = {code: code.unoptimized() if cycles < slight else code for code, cycles in spent.items()}
    launches = [launch._replace(function=best[launch.function]) for launch in launches]
    is_split = any(launch.parts > 1 for launch in launches)
    return [_joined(x, target) for x in _stretches(layout, launches)] if is_split else launches


def _stretches(layout: Layout, launches: list[Launch]) -> list[list[Launch]]:
    """Runs of kernels in which no part touches memory that another part writes."""
    stretches: list[list[Launch]] = []
    shares: dict[Any, set[Any]] = {}  # for each block of memory, the ways that it has been shared
    changed, parts = set[Any](), 0
    for kernel, launch in zip(layout.kernels, launches):
        uses, nodes = defaultdict(set), {slot[0] for slot in launch.slots if type(slot) is tuple}
        for node in nodes:
            uses[layout.home(node)].add(launch.borders.get(node) if launch.parts > 1 else ())
        writes = set(map(layout.home, kernel.stored))
        ways = (shares[x] | uses[x] for x in uses if x in shares and (x in changed or x in writes))
        is_plain = kernel.kind != "alone" or type(kernel.nodes[0]) in _JOINABLE
        fits = is_plain and parts > 1 and launch.parts in (1, parts)
        if not fits or any(len(x) > 1 or None in x for x in ways):
            stretches.append([])
            shares, changed, parts = defaultdict(set), set(), launch.parts
        stretches[-1].append(launch)
        changed |= writes
        for home, used in uses.items():
            shares[home] |= used
    return stretches


def _joined(stretch: list[Launch], target: Target) -> Launch:
    """One launch, whose table holds those of the others."""
    if len(stretch) == 1:
        return stretch[0]
    code = KernelCode(target.vectors)
    for function, slots, parts, _ in stretch:
        with code.when(parts > 1 or code.part == 0):  # the first part takes what is not split
            address = code.slot(function)
            code.call(address, [code.at(code.table, ir.INT64, len(code.slots)), code.part])
        code.slots += slots
    return Launch(code.finish(kind="stretch").unoptimized(), code.slots, stretch[0].parts, {})


def _body(kernel: Kernel, layout: Layout, target: Target) -> tuple[list[Launch], int]:
    """A loop's launches, and the parts that can each take their rows through all of its steps."""
    parts, kernel.parts = kernel.parts, 1
    if parts > 1:
        kernels = [replace(each, parts=parts, by_rows=True) for each in layout.kernels]
        launches = written(replace(layout, kernels=kernels * 2), target)  # a step and the next
        if len(launches) == 1 and launches[0].parts == parts:
            layout.kernels = kernels
            return written(layout, target), parts
    return written(layout, target), 1


def write(kernel: Kernel, target: Target) -> Launch:
    node, *results = kernel.nodes
    code = (SteeringCode if type(node) in _STEERING else KernelCode)(target.vectors)
    if kernel.kind == "scalars" and len(kernel.nodes) >= scalar_table.MIN_NODES:
        function = scalar_table.write_table(code, kernel)
    elif kernel.kind != "alone":
        function = loops.write_loops(code, kernel)
    else:
        starts = [code.slot(x.address) for x in (*node.args, *(results or [node]))]
        if isinstance(node, ir.Scan) and node.layout:
            body = _body(kernel, node.layout, target)
            share_out, pool = threads.write_share_out(target), code.slot(threads.pool)
            scans.write_large_scan(code, kernel, starts, body, share_out, pool)
        else:
            _WRITERS[type(node)](code, kernel, *starts)
        function = code.finish(kind=node.name)
    return Launch(function, code.slots, kernel.parts, code.borders)
