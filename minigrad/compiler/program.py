"""From graph to program: runs the passes, compiles the kernels and fills the runner's tables."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .ir import BOOL, INT64, Expr, Graph, Shape, canonical_dtype, cell_dtype, dense_strides
from .kernels import control, loops, matmul, scalar_table, transpose
from .kernels.call import Call
from .kernels.code import Function, Vectors
from .native import machine, runner, threads
from .native.runner import Passing, Plan
from .passes import costs, dead_code, fusion, memory, ownership, splitting

MIN_ENTRIES_TO_RELEASE_GIL = 1_000_000  # some tens of microseconds of work
SLIGHT_SHARE = 0.004


class Input(NamedTuple):
    node: Expr
    type: type  # np.ndarray, or the exact type of a scalar


class Output(NamedTuple):
    node: Expr
    type: type
    replaces: Expr | None = None  # an input of the same form, to be overwritten


def aligned_empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, as those that a program overwrites must."""
    block = np.empty(math.prod(shape) * dtype.itemsize + memory.ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % memory.ALIGNMENT)


class Program:
    """Native code for a graph. Call `run(results, log, *inputs, *new_arrays)`.

    `new_arrays` are empty arrays for the array outputs that replace no input. Scalar outputs are
    appended to `results`, after the number of passes. Given a float64 array as `log`, the program
    makes a pass for each entry and writes its last output but one there, until its last is true.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Input],
        outputs: Sequence[Output],
        checks: list[Expr],
        threaded: bool = True,
    ) -> None:
        arguments = list(inputs)
        targets: dict[Expr, Expr] = {}
        boxes: list[tuple[Expr, type]] = []
        for node, kind, target in outputs:
            if kind is not np.ndarray:
                node = graph.cast(node, cell_dtype(node.dtype))
            if target is None:
                target = Expr("empty", (), node.shape, node.dtype)
                arguments += [Input(target, kind)] if kind is np.ndarray else []
            if kind is not np.ndarray:
                boxes.append((target, kind))
            if node.size:
                targets[_own_node(graph, node, targets)] = target
        cells = [node for node, kind in inputs if kind is not np.ndarray]
        cells = list(dict.fromkeys([*cells, *(node for node, _ in boxes)]))

        _add_one_check(graph, checks)
        state = {node for node, target in targets.items() if target.op == "input"}
        nodes = dead_code.live_nodes(graph.nodes, list(targets), state)
        nodes = ownership.own_bases(nodes, list(targets))
        thread_count = threads.thread_count() if threaded else 1
        kernels = splitting.split(fusion.fuse(nodes, list(targets)), thread_count)
        self.layout = memory.plan(kernels, targets, cells)
        self.calls = _written(self.layout.kernels, machine.host().vectors)
        self.libraries = machine.load([call.function for call in self.calls], machine.host())
        if any(call.parts > 1 for call in self.calls):
            threads.start_workers(thread_count - 1)

        self.arena = aligned_empty((self.layout.arena_size,), np.dtype(np.uint8))
        for node, home in self.layout.homes.items():
            if node.op == "constant":
                self.arena[home : home + len(node.detail)] = memoryview(node.detail)  # type: ignore
        self._tables: list[Any] = []  # the runner has their addresses
        self._fields = self._plan(arguments, set(targets.values()), boxes)
        self.run: Callable[..., int] = runner.bind(self._fields)

    def take_passes(self) -> int:
        """How many passes it has made since this was last asked."""
        passes, self._fields[Plan.PASSES] = int(self._fields[Plan.PASSES]), 0
        return passes

    def _table(self, rows: Sequence[Any], counted: bool = True) -> int:
        table = np.array([len(rows)] * counted + [field for row in rows for field in row], INT64)
        self._tables.append(table)
        return table.ctypes.data

    def _plan(
        self,
        arguments: list[Input],
        written: set[Expr],
        boxes: list[tuple[Expr, type]],
    ) -> np.ndarray:
        homes: dict[Expr, Any] = self.layout.homes
        arena = self.arena.ctypes.data
        rows: list[Any] = []
        for node, kind in arguments:
            if kind is np.ndarray:
                how = (
                    Passing.OVERWRITTEN if node in written and node.op == "input" else Passing.ARRAY
                )
                dtype, shape = (
                    id(canonical_dtype(node.dtype)),
                    self._table([node.shape], counted=False),
                )
                rows.append((how, id(kind), dtype, len(node.shape), shape, 0))
            else:
                rows.append((_scalar_kind(kind), id(kind), 0, 0, 0, arena + homes[node]))
        fields = {Plan.ARGUMENTS: self._table(rows)}
        first = fields[Plan.ARGUMENTS] + 8 * (1 + runner.Argument.DATA)
        data_of = {
            node: first + 8 * len(runner.Argument) * i for i, (node, _) in enumerate(arguments)
        }

        slots = np.zeros(sum(len(call.slots) for call in self.calls), INT64)
        self._tables.append(slots)
        start, patches, steps = slots.ctypes.data, [], []
        values: list[int] = []
        for function, its_slots, parts in self.calls:
            kernel = self.libraries[function.name].addresses[function.name]
            steps.append((kernel, start + 8 * len(values), parts))
            for slot in its_slots:
                if type(slot) is not tuple:
                    values.append(slot.ctypes.data if type(slot) is np.ndarray else id(slot))
                    continue
                home, offset = slot[0], slot[1] * slot[0].dtype.itemsize
                while type(home) is Expr and home in homes:
                    home = homes[home]
                if type(home) is Expr:  # in an argument, whose address is known only at the call
                    patches.append((start + 8 * len(values), data_of[home], offset))
                values.append(0 if type(home) is Expr else arena + home + offset)
        slots[:] = values

        box_rows = [
            (
                arena + homes[node],
                Passing.SINGLE if kind is np.float32 else _scalar_kind(kind),
                id(kind),
            )
            for node, kind in boxes
        ]
        fields[Plan.PATCHES], fields[Plan.CALLS] = self._table(patches), self._table(steps)
        fields[Plan.BOXES], fields[Plan.POOL] = self._table(box_rows), threads.pool.ctypes.data
        fields.update(zip((Plan.STOP, Plan.LOGGED), (row[0] for row in reversed(box_rows))))
        kernels = self.layout.kernels
        entries = sum(node.size for kernel in kernels for node in kernel.nodes)
        needs_python = any(kernel.kind == "call" for kernel in kernels)
        passes = sys.maxsize if needs_python else MIN_ENTRIES_TO_RELEASE_GIL // (entries + 1)
        fields[Plan.PASSES_WITH_GIL] = passes
        return np.array([fields.get(field, 0) for field in Plan], INT64)

    def describe(self) -> str:
        """One line for each kernel, in the order they run."""
        return "\n".join(map(_described, self.layout.kernels, self.calls))

    def llvm_ir(self) -> str:
        return machine.module_text(call.function for call in self.calls)


def _written(kernels: list[fusion.Kernel], vectors: Vectors) -> list[Call]:
    """A call for each kernel. Code that takes next to none of the time is compiled in haste."""
    calls = [write(kernel, vectors) for kernel in kernels]
    spent: dict[Function, float] = defaultdict(float)
    for kernel, call in zip(kernels, calls):
        spent[call.function] += costs.cycles(kernel)
    slight = SLIGHT_SHARE * sum(spent.values())
    best = {code: code.unoptimized() if cycles < slight else code for code, cycles in spent.items()}
    return [call._replace(function=best[call.function]) for call in calls]


def write(kernel: fusion.Kernel, vectors: Vectors) -> Call:
    if kernel.kind == "scalars" and len(kernel.nodes) >= scalar_table.MIN_NODES:
        return scalar_table.write_table(kernel, vectors)
    return _WRITERS[kernel.kind](kernel, vectors)


_WRITERS = {
    "loops": loops.write_loops,
    "scalars": loops.write_loops,
    "matmul": matmul.write_matmul,
    "transposed": transpose.write_transposed,
    "check": control.write_check,
    "call": control.write_callback,
}


def _described(kernel: fusion.Kernel, call: Call) -> str:
    shape = kernel.domain if kernel.kind == "loops" else kernel.nodes[-1].shape
    ops = [f"{node.detail[0]}.reduce" if node.op == "reduce" else node.op for node in kernel.nodes]
    more = f" and {len(ops) - 24} more" if len(ops) > 24 else ""
    parts = f" [{call.parts} parts]" if call.parts > 1 else ""
    return f"{shape}: {' '.join(ops[:24])}{more}{parts}"


def _scalar_kind(kind: type) -> int:
    return {"f": Passing.FLOAT, "u": Passing.UNSIGNED}.get(np.dtype(kind).kind, Passing.INTEGER)


def _own_node(graph: Graph, node: Expr, taken: dict[Expr, Expr]) -> Expr:
    """A node with the same entries that some kernel computes, and that no other output uses."""
    node = graph.in_rows(node)
    if node.window == (dense_strides(node.shape), 0) and node.size == node.base.size:
        node = node.base  # the same bytes under another shape
    if node.op in fusion.NO_WORK or node in taken or node.size == 1:  # scalars are stored last
        node = Expr("copy", (node,), node.shape, node.dtype)
        graph.nodes.append(node)
    return node


def _add_one_check(graph: Graph, checks: list[Expr]) -> None:
    verdict = None
    for check in dict.fromkeys(checks):
        holds = graph.reshape(graph.reduce("logical_and", check, range(len(check.shape))), ())
        verdict = holds if verdict is None else graph.map("bitwise_and", verdict, holds)
    if verdict:
        graph.add("check", (verdict,), (), BOOL)
