"""The kernel of a Scan: one that calls its body's kernels, or one that stays in registers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ..ir import BOOL, BYTE, INT64, LONG_RUN, Constant, Expr, Scan
from ..passes.fusion import Kernel
from .code import INT32, POINTER, Code, Function, KernelCode, Val
from .control import INTERRUPTED
from .small_arrays import SmallArrays, lanes_of


def write_large_scan(
    code: KernelCode, kernel: Kernel, starts: Any, body: Any, share_out: Function, pool: Val
) -> None:
    """Its table holds those of the body's kernels. In a copy, each step moves the rows' slots.

    The kernels are called by address, so that they are compiled once for all loops and lengths.
    """
    scan, args, places = _started(code, kernel, starts)
    count, slots, (launches, parts) = scan.carries, code.slots, body
    outside = dict(zip(scan.inputs, scan.args)) | dict(zip(scan.outputs, kernel.nodes[1:]))
    rows = {*scan.inputs[count : count + scan.sliced], *scan.outputs[count:]}
    tables, moving = [], {}
    for launch in launches:
        slots.append(launch.function)
        tables.append(len(slots))
        for slot in launch.slots:
            if type(slot) is tuple and (home := scan.layout.home(slot[0])) in rows:
                moving[len(slots)] = home
            slots.append(_outer_address(scan, outside, *slot) if type(slot) is tuple else slot)

    for carry, first, place in zip(scan.inputs[:count], args, places):
        code.copy(first, place, code.slot(carry.nbytes))
    outer, code = code, code if parts == 1 else KernelCode(code.vectors)  # each part has the loop
    code.slots = slots
    own = code.scratch(8 * len(slots))
    code.copy(code.table, own, 8 * len(slots))
    for row in _steps(code, scan, args, [], lambda gate: code.load(places[gate], BOOL)):
        for position, home in moving.items():
            moved = code.at(code.field(code.table, position), BYTE, row * code.slot(home.nbytes))
            code.store(moved, code.at(own, INT64, position))
        for launch, start in zip(launches, tables):
            function, table = code.field(code.table, start - 1), code.at(own, POINTER, start)
            if launch.parts > parts:
                code.call(share_out, [pool, function, table, launch.parts])
            else:
                status = code.call(function, [table, code.part])
                code.leave_if(status != 0, status, rarely=True)
    if parts > 1:
        outer.call(share_out, [pool, outer.slot(code.finish(kind="steps")), outer.table, parts])


def _outer_address(scan: Scan, outside: dict[Expr, Expr], node: Expr, offset: int) -> Any:
    """For an address in a loop's body, the slot that stands for it in the graph outside."""
    if isinstance(node, Constant):
        return node.contents.reshape(-1)[offset:]
    home = scan.layout.home(node)
    if isinstance(home, int):
        return scan, home + offset * node.dtype.itemsize
    return outside[home].base, outside[home].window.offset + offset


def write_small_scan(code: KernelCode, kernel: Kernel, *starts: Val) -> None:
    """One function for the whole loop, whose carries never leave the registers."""
    scan, args, places = _started(code, kernel, starts)
    count, carries = scan.carries, scan.inputs[: scan.carries]
    width = code.width_for((*scan.nodes, *scan.inputs))

    def packed(arrays: SmallArrays, nodes: Sequence[Expr]) -> list[Val]:
        found = map(arrays.read, nodes)
        return [arrays.vector(x.flat[group]) for x in found for group in arrays.groups(x.shape)]

    def unpacked() -> SmallArrays:
        """A fresh start from the carried registers: what other blocks computed is out of reach."""
        arrays, registers = SmallArrays(code, width), iter(carried)
        for node in carries:
            sizes = (group.stop - group.start for group in arrays.groups(node.shape))
            arrays.arrays[node] = np.concatenate([lanes_of(next(registers), n) for n in sizes])
        return arrays

    arrays = SmallArrays(code, width)
    arrays.pointers.update(zip(carries, args))
    carried = packed(arrays, carries)
    for row in _steps(code, scan, args, carried, lambda i: packed(unpacked(), [carries[i]])[0]):
        arrays = unpacked()
        for i, (node, start) in enumerate(zip(scan.inputs[count:], args[count:])):
            arrays.pointers[node] = code.at(start, node.dtype, row, node.size * (i < scan.sliced))
        for node in scan.nodes:
            arrays.compute(node)
        for node, place in zip(scan.outputs[count:], places[count:]):
            arrays.store(arrays.read(node), code.at(place, node.dtype, row, node.size))
        carried[:] = packed(arrays, scan.outputs[:count])
    arrays = unpacked()
    for node, place in zip(carries, places):
        arrays.store(arrays.read(node), place)


def _started(code: Code, kernel: Kernel, starts: Sequence[Val]) -> tuple[Scan, Any, Any]:
    """A kernel's Scan, where its arguments are, and where its results go."""
    scan, results = cast(Scan, kernel.nodes[0]), kernel.nodes[1:]
    places = starts[len(scan.args) :]
    if scan.gate is not None:  # a step that is skipped gives zeros
        for result, place in list(zip(results, places))[scan.carries :]:
            code.clear(place, result.nbytes)
    return scan, starts[: len(scan.args)], places


def _steps(
    code: KernelCode, scan: Scan, args: list[Val], carried: list[Val], carry: Callable[[int], Val]
) -> Iterator[Any]:
    """Write the loop, and give the row of a step. `carry(i)` reads one that is the gate."""
    length, gate = code.slot(scan.length or 2**63 - 1), scan.gate
    goes_on = (lambda: carry(gate)) if gate is not None and gate < scan.carries else None
    for turn in code.range(0, length, carried, goes_on):
        if scan.is_long:
            period = 1 << (LONG_RUN // 10 // scan.entries_a_step).bit_length()
            with code.when((turn & (period - 1)) == period - 1, rarely=True):
                held = code.call("PyGILState_Ensure", [], INT32)
                raised = code.call("PyErr_CheckSignals", [], INT32)
                code.call("PyGILState_Release", [held], None)
                code.leave_if(raised != 0, INTERRUPTED)
        row = length - 1 - turn if scan.reverse else turn
        is_open: Any = True
        if gate is not None:
            is_open = goes_on() if goes_on else code.load(code.at(args[gate], BOOL, row), BOOL)
        with code.when(is_open, carried):
            yield row
