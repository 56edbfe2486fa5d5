"""Long runs of scalar ops, as a table that a few small loops work through.

Machine code for each of 100,000 ops would take LLVM many seconds. Here the ops are sorted by
depth and kind, and each run of one kind is a loop over the positions of its arguments.
"""

import itertools
from typing import Any

import numpy as np

from ..ir import INT64, Expr
from ..passes.fusion import Kernel
from . import maths
from .code import Function, KernelCode, Val

MIN_NODES = 200
_INDEX = np.dtype(np.int32)
Signature = tuple[str, np.dtype, tuple[np.dtype, ...]]  # an op, its dtype and its arguments'


def write_table(code: KernelCode, kernel: Kernel) -> Function:
    outside = list(dict.fromkeys(kernel.reads()))
    results = [node for node in kernel.nodes if node in kernel.stored]
    depth = dict.fromkeys((arg.base for arg in outside), 0)
    steps: list[tuple[int, Any, Expr]] = [(0, ("load", arg.dtype, ()), arg) for arg in outside]
    for node in kernel.nodes:
        depth[node] = 1 + max([depth[arg.base] for arg in node.args])
        kind = node.name, node.dtype, tuple(arg.dtype for arg in node.args)
        steps.append((depth[node], kind, node))
    steps += [(len(depth) + 1, ("store", node.dtype, (node.dtype,)), node) for node in results]
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(s[1] for s in steps))}
    steps.sort(key=lambda step: (step[0], kinds[step[1]]))

    # Step i leaves its result in cell i. A load or a store names its slot in place of a cell.
    slots = code.slots
    cell: dict[Expr, int] = {}
    listing: list[int] = []
    runs = done = 0
    for (_, kind), group in itertools.groupby(steps, lambda step: step[:2]):
        nodes = [step[2] for step in group]
        listing += kinds[kind], len(nodes)
        for node in nodes:
            if kind[0] in ("load", "store"):
                listing += [cell[node], 2 + len(slots)] if kind[2] else [2 + len(slots)]
                slots.append(node.address)
            else:
                listing += [cell[arg] if arg in cell else cell[arg.base] for arg in node.args]
            cell[node], done = done, done + 1
        runs += 1
    slots[:0] = np.array([runs, *listing], _INDEX), np.empty(len(steps), INT64)
    return _interpreter(code, kinds)


def _interpreter(code: KernelCode, kinds: dict[Signature, int]) -> Function:
    """The kernel, whose table has the steps, the cells, and then the addresses of nodes."""
    table = code.table
    start, cells = code.field(table, 0), code.field(table, 1)

    def read(pointer: Val, position: int) -> Val:
        return maths.cast(code.load(code.at(pointer, _INDEX, position), _INDEX), INT64)

    cursors = [code.at(start, _INDEX, 1), cells]
    for _ in code.range(0, read(start, 0), cursors):
        number, count = read(cursors[0], 0), read(cursors[0], 1)
        cursors[0] = code.at(cursors[0], _INDEX, 2)
        for (op, dtype, arg_dtypes), its_number in kinds.items():
            with code.when(number == its_number, cursors):
                for _ in code.range(0, count, cursors):
                    row, result = cursors
                    args = [code.field(cells, read(row, i), d) for i, d in enumerate(arg_dtypes)]
                    if op == "load":
                        code.store(code.load(code.field(table, read(row, 0)), dtype), result)
                    elif op == "store":
                        code.store(args[0], code.field(table, read(row, 1)))
                    else:
                        code.store(maths.evaluate(op, dtype, *args), result)
                    length = len(args) + (op in ("load", "store"))
                    cursors[:] = code.at(row, _INDEX, length), code.at(result, INT64, 1)
    return code.finish(kind="scalar_table")
