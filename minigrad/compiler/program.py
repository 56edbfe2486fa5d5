"""From graph to program: runs the passes, compiles the kernels and fills the runner's tables."""

import math
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .body import entries, holds_any
from .ir import INT64, Expr, Graph, Shape, canonical_dtype, cell_dtype
from .kernels.code import Function
from .native import machine, runner, threads
from .native.runner import Passing, Plan
from .passes import fusion, memory
from .passes.schedule import own_node, schedule, with_lean_loops
from .writing import written

MIN_ENTRIES_TO_RELEASE_GIL = 1_000_000  # some tens of microseconds of work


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
        watches: Sequence[tuple[int, ...]] = (),  # rows of `runner.Watch`
    ) -> None:
        graph.check(checks)
        graph, nodes = with_lean_loops(graph, [output.node for output in outputs])
        arguments = list(inputs)
        targets: dict[Expr, Expr] = {}
        boxes: list[tuple[Expr, type]] = []
        for node, (_, kind, target) in zip(nodes, outputs):
            if kind is not np.ndarray:
                node = graph.cast(node, cell_dtype(node.dtype))
            if target is None:
                target = Expr("empty", (), node.shape, node.dtype)
                arguments += [Input(target, kind)] if kind is np.ndarray else []
            if kind is not np.ndarray:
                boxes.append((target, kind))
            if node.size:
                targets[own_node(graph, node, targets)] = target
        cells = [node for node, kind in inputs if kind is not np.ndarray]
        cells = list(dict.fromkeys([*cells, *(node for node, _ in boxes)]))

        thread_count = threads.thread_count() if threaded else 1
        self.layout = schedule(graph, targets, cells, thread_count)
        self.calls = written(self.layout.kernels, machine.host())
        inner = [slot for call in self.calls for slot in call.slots if type(slot) is Function]
        self.functions = [*(call.function for call in self.calls), *inner]
        self.libraries = machine.load(self.functions, machine.host())
        if any(call.parts > 1 or call.has_threads for call in self.calls):
            threads.start_workers(thread_count - 1)

        self.arena = aligned_empty((self.layout.arena_size,), np.dtype(np.uint8))
        for node, home in self.layout.homes.items():
            if node.op == "constant":
                self.arena[home : home + len(node.detail)] = memoryview(node.detail)  # type: ignore
        self._tables: list[Any] = []  # the runner has their addresses
        self._fields = self._plan(arguments, set(targets.values()), boxes)
        self._fields[Plan.WATCHES] = self._table(watches)
        self.run: Callable[..., int] = runner.bind(self._fields)

    def take_passes(self) -> int:
        """How many passes it has made since this was last asked."""
        passes, self._fields[Plan.PASSES] = int(self._fields[Plan.PASSES]), 0
        return passes

    def _address(self, thing: Any) -> int:
        if type(thing) is Function:
            return self.libraries[thing.name].addresses[thing.name]
        return thing.ctypes.data if type(thing) is np.ndarray else id(thing)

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
        for function, its_slots, parts, _ in self.calls:
            steps.append((self._address(function), start + 8 * len(values), parts))
            for slot in its_slots:
                if type(slot) is not tuple:
                    values.append(self._address(slot))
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
        work = sum(entries(node) for kernel in kernels for node in kernel.nodes)
        needs_python = any(holds_any(kernel.nodes[0], ["call"]) for kernel in kernels)
        passes = sys.maxsize if needs_python else MIN_ENTRIES_TO_RELEASE_GIL // (work + 1)
        fields[Plan.PASSES_WITH_GIL] = passes
        return np.array([fields.get(field, 0) for field in Plan], INT64)

    def describe(self) -> str:
        """One line for each kernel, in the order they run."""
        return "\n".join(map(_described, self.layout.kernels))

    def llvm_ir(self) -> str:
        return machine.module_text(self.functions)


def _described(kernel: fusion.Kernel) -> str:
    if kernel.kind == "scan":
        body = kernel.nodes[0].detail
        head = f"scan of {body.length or 'any number of'} steps"
        inner = "\n".join(map(_described, body.layout.kernels)) if body.layout else ""
        return f"{head}:\n{textwrap.indent(inner, '  ')}" if inner else f"{head}, in registers"
    shape = kernel.domain if kernel.kind == "loops" else kernel.nodes[-1].shape
    ops = [f"{node.detail[0]}.reduce" if node.op == "reduce" else node.op for node in kernel.nodes]
    more = f" and {len(ops) - 24} more" if len(ops) > 24 else ""
    parts = f" [{kernel.parts} parts]" if kernel.parts > 1 else ""
    return f"{shape}: {' '.join(ops[:24])}{more}{parts}"


def _scalar_kind(kind: type) -> int:
    return {"f": Passing.FLOAT, "u": Passing.UNSIGNED}.get(np.dtype(kind).kind, Passing.INTEGER)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A copy that native code may overwrite."""
    copy = aligned_empty(array.shape, canonical_dtype(array.dtype))
    copy[...] = array
    return copy
