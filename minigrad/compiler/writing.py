"""Chooses the writer for each kernel, and writes the loop that runs a body's kernels."""

from collections import defaultdict
from typing import Any

from .ir import BOOL, INT64, Expr
from .kernels import control, factor, loops, matmul, scalar_table, small_scan, steps, transpose
from .kernels.call import Call, address, start_kernel
from .kernels.code import POINTER, Function
from .native import threads
from .native.machine import Target
from .passes import costs
from .passes.fusion import Kernel

SLIGHT_SHARE = 0.004

_WRITERS = {
    "loops": loops.write_loops,
    "scalars": loops.write_loops,
    "matmul": matmul.write_matmul,
    "transposed": transpose.write_transposed,
    "factor": factor.write_factor,
    "scan": small_scan.write_small_scan,
    "check": control.write_check,
    "call": control.write_callback,
}


def written(kernels: list[Kernel], target: Target) -> list[Call]:
    """A call for each kernel. Code that takes next to none of the time is compiled in haste."""
    calls = [write(kernel, target) for kernel in kernels]
    spent: dict[Function, float] = defaultdict(float)
    for kernel, call in zip(kernels, calls):
        spent[call.function] += costs.cycles(kernel)
    slight = SLIGHT_SHARE * sum(spent.values())
    best = {code: code.unoptimized() if cycles < slight else code for code, cycles in spent.items()}
    return [call._replace(function=best[call.function]) for call in calls]


def write(kernel: Kernel, target: Target) -> Call:
    if kernel.kind == "scalars" and len(kernel.nodes) >= scalar_table.MIN_NODES:
        return scalar_table.write_table(kernel, target.vectors)
    if kernel.kind == "scan" and kernel.nodes[0].detail.layout:
        return _write_scan(kernel, target)
    return _WRITERS[kernel.kind](kernel, target.vectors)


def _write_scan(kernel: Kernel, target: Target) -> Call:
    """Its table holds those of the body's kernels. In a copy, each step moves the rows' slots.

    The kernels are called by address, so that they are compiled once for all loops and lengths.
    """
    scan, *results = kernel.nodes
    body, code = scan.detail, start_kernel(target.vectors)
    count, table = body.carries, code.parameters[0]
    calls = written(body.layout.kernels, target)
    outside = dict(zip(body.inputs, scan.args)) | {body.outputs[x.detail]: x for x in results}
    rows = {*body.inputs[count : count + body.sliced], *body.outputs[count:]}

    slots: list[Any] = [*map(address, (*scan.args, *results)), threads.pool]
    pool, starts, moving = len(slots) - 1, [], {}
    for call in calls:
        slots.append(call.function)
        starts.append(len(slots))
        for slot in call.slots:
            if type(slot) is tuple:
                home, slot = _outside(scan, outside, *slot)
                if home in rows:
                    moving[len(slots)] = home
            slots.append(slot)

    own = code.scratch(8 * len(slots))
    code.copy(table, own, 8 * len(slots))
    args, places = steps.pointers(code, kernel)
    for carry, first, place in zip(body.inputs[:count], args, places):
        code.copy(first, place, carry.size * carry.dtype.itemsize)

    def is_open(row: Any) -> Any:
        gate = body.gate
        return code.load(places[gate] if gate < count else code.at(args[gate], BOOL, row), BOOL)

    for row in steps.each(code, body, [], is_open):
        for position, home in moving.items():
            moved = code.at(code.field(table, position), home.dtype, row, home.size)
            code.store(moved, code.at(own, INT64, position))
        for call, start in zip(calls, starts):
            function, its_table = code.field(table, start - 1), code.at(own, POINTER, start)
            if call.parts > 1:
                shared = [code.field(table, pool), function, its_table, call.parts]
                code.call(threads.write_share_out(target), shared)
            else:
                status = code.call(function, [its_table, 0])
                with code.when(status != 0, rarely=True):
                    code.leave(status)
    has_threads = any(call.parts > 1 or call.has_threads for call in calls)
    return Call(code.finish(kind="scan"), slots, 1, has_threads)


def _outside(scan: Expr, outside: dict[Expr, Expr], node: Expr, offset: int) -> tuple[Any, Any]:
    """For an address in a loop's body: its home there, and the slot for it in the outer graph."""
    homes, size = scan.detail.layout.homes, node.dtype.itemsize
    home: Any = node
    if node.op == "constant":
        return None, node.contents.reshape(-1)[offset:]
    while type(home) is Expr and home in homes:
        home = homes[home]
    if type(home) is not Expr:
        return None, (scan, home + offset * size)
    base, start = address(outside[home])
    return home, (base, start + offset)
