"""From graph to program: runs the passes, compiles the kernels and fills the runner's tables."""

import math
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .graph import Graph, Input, Output
from .ir import INT64, Call, Constant, Empty, Expr, Reduce, Scan, Shape, canonical_dtype
from .kernels.code import Function
from .native import machine, runner, threads
from .native.runner import Argument, Passing, Plan
from .passes import fusion, memory
from .passes.schedule import schedule
from .sharing import shared
from .writing import Launch, written

MIN_ENTRIES_TO_RELEASE_GIL = 1_000_000  # some tens of microseconds of work
_FLOATS = {"d": Passing.FLOAT, "f": Passing.SINGLE}


def aligned_empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, as those that a program overwrites must."""
    block = np.empty(math.prod(shape) * dtype.itemsize + memory.ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % memory.ALIGNMENT)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A copy that native code may overwrite."""
    copy = aligned_empty(array.shape, canonical_dtype(array.dtype))
    copy[...] = array
    return copy


class _Kernels(NamedTuple):
    layout: memory.Layout
    launches: list[Launch]
    inputs: Sequence[Input]
    places: list[Input]  # where the outputs go
    goals: dict[Expr, Expr]  # the node that is to end up in each
    in_setup: int  # how many of the launches


def _kernels(
    graph: Graph, inputs: Sequence[Input], outputs: Sequence[Output], thread_count: int, target: Any
) -> _Kernels:
    places = [Input(old or Empty((), x.shape, x.dtype), kind) for x, kind, old in outputs]
    goals = {place: x.node for (place, *_), x in zip(places, outputs) if place.size}
    cells = dict.fromkeys(x.node for x in (*inputs, *places) if x.type is not np.ndarray)
    steady = {x.node for x in inputs if x.is_steady}
    layout = schedule(graph, goals, list(cells), thread_count, steady)
    setup = written(replace(layout, kernels=layout.setup), target)
    return _Kernels(layout, [*setup, *written(layout, target)], inputs, places, goals, len(setup))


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
        thread_count = threads.thread_count() if threaded else 1
        settings = inputs, outputs, thread_count, machine.host()
        kernels = shared(graph.nodes, settings, lambda: _kernels(graph, *settings))
        # They may come from an equal graph, whose nodes then stand for this one's.
        self.layout, self.launches, inputs, places, goals, in_setup = kernels
        held = {kernel.reads()[0].base for kernel in self.layout.setup}
        self.held = [i for i, x in enumerate(inputs) if x.node in held]  # of the steady inputs
        inner = [slot for x in self.launches for slot in x.slots if type(slot) is Function]
        self.functions = [*(launch.function for launch in self.launches), *inner]
        self.libraries = machine.load(self.functions, machine.host())
        if any(kernel.parts > 1 for kernel in self.layout.all_kernels()):
            threads.start_workers(thread_count - 1)

        self.arena = aligned_empty((self.layout.arena_size,), np.dtype(np.uint8))
        for node in self.layout.homes:
            if isinstance(node, Constant):
                self._in_arena(node)[:] = node.contents.ravel()
        self._kept: list[Any] = []  # the runner has their addresses
        self._plan = np.zeros(len(Plan), INT64)
        new = [x for x in places if x.type is np.ndarray and isinstance(x.node, Empty)]
        self._plan_launches(self._plan_arguments([*inputs, *new], goals), in_setup)
        self._plan_results([x for x in places if x.type is not np.ndarray])
        self._plan[Plan.WATCHES] = self._table(watches)
        self.run: Callable[..., int] = runner.bind(self._plan)

    def take_passes(self) -> int:
        """How many passes it has made since this was last asked."""
        passes, self._plan[Plan.PASSES] = int(self._plan[Plan.PASSES]), 0
        return passes

    def _in_arena(self, node: Expr) -> np.ndarray:
        return self.arena[self.layout.homes[node] :][: node.nbytes].view(node.dtype)

    def _address(self, thing: Any) -> int:
        """Where native code finds a Function, an array's entries or any other object."""
        if type(thing) is Function:
            return self.libraries[thing.name].addresses[thing.name]
        self._kept.append(thing)
        return thing.ctypes.data if type(thing) is np.ndarray else id(thing)

    def _table(self, rows: Sequence[Sequence[int]]) -> int:
        return self._address(np.array([len(rows), *(x for row in rows for x in row)], INT64))

    def _plan_arguments(self, arguments: list[Input], goals: dict[Expr, Expr]) -> dict[Expr, int]:
        """Gives, for each argument, the field in which the runner notes where its entries are."""
        rows: list[Any] = []
        for node, kind, _ in arguments:
            if kind is np.ndarray:
                is_overwritten = node in goals and not isinstance(node, Empty)
                passing = Passing.OVERWRITTEN if is_overwritten else Passing.ARRAY
                dtype, shape = canonical_dtype(node.dtype), np.array(node.shape, INT64)
                rows.append((passing, id(kind), id(dtype), len(shape), self._address(shape), 0))
            else:
                passing = _FLOATS.get(node.dtype.char, Passing.INTEGER)
                rows.append((passing, id(kind), 0, 0, 0, self._in_arena(node).ctypes.data))
        held = [[i] for i in self.held]
        self._plan[Plan.STEADY] = self._table(held)
        self._plan[Plan.HELD] = self._address([self._plan] * len(held))
        self._plan[Plan.ARGUMENTS] = table = self._table(rows)
        first = table + 8 * (1 + Argument.DATA)
        return {x.node: first + 8 * len(Argument) * i for i, x in enumerate(arguments)}

    def _plan_launches(self, noted: dict[Expr, int], in_setup: int) -> None:
        """The kernels' own tables lie end to end. A patch fills a slot afresh at each call."""
        slots = np.zeros(sum(len(launch.slots) for launch in self.launches), INT64)
        start, arena = self._address(slots), self.arena.ctypes.data
        patches, steps, filled = [], [], 0
        for function, its_slots, parts, _ in self.launches:
            steps.append((self._address(function), start + 8 * filled, parts))
            for slot in its_slots:
                if type(slot) is not tuple:
                    slots[filled] = slot if type(slot) is int else self._address(slot)
                elif isinstance(home := self.layout.home(slot[0]), int):
                    slots[filled] = arena + home + slot[1] * slot[0].dtype.itemsize
                else:
                    patches.append((start + 8 * filled, noted[home], slot[1] * home.dtype.itemsize))
                filled += 1
        self._plan[Plan.PATCHES] = self._table(patches)
        self._plan[Plan.SETUP] = self._table(steps[:in_setup])
        self._plan[Plan.CALLS] = self._table(steps[in_setup:])
        self._plan[Plan.POOL] = threads.pool.ctypes.data
        work = sum(node.entries for kernel in self.layout.kernels for node in kernel.nodes)
        needs_python = any(isinstance(x.nodes[0], Call) for x in self.layout.all_kernels())
        passes = sys.maxsize if needs_python else MIN_ENTRIES_TO_RELEASE_GIL // (work + 1)
        self._plan[Plan.PASSES_WITH_GIL] = passes

    def _plan_results(self, scalars: list[Input]) -> None:
        """Indexing an array gives NumPy's scalar, and indexing its memoryview gives Python's."""
        cells: list[np.ndarray] = [self._in_arena(node).view(kind) for node, kind, _ in scalars]
        boxes = [x.data if y.type in (bool, int, float) else x for x, y in zip(cells, scalars)]
        self._kept.append(boxes)
        self._plan[Plan.BOXES] = self._table([[id(box)] for box in boxes])
        for field, cell in zip((Plan.STOP, Plan.LOGGED), reversed(cells)):
            self._plan[field] = cell.ctypes.data
        self._plan[Plan.SINGLE] = len(cells) > 1 and cells[-2].dtype == np.float32

    def describe(self) -> str:
        """One line for each kernel, in the order they run."""
        kept = [f"{_described(kernel)} [kept]" for kernel in self.layout.setup]
        return "\n".join([*kept, *map(_described, self.layout.kernels)])

    def llvm_ir(self) -> str:
        return machine.module_text(self.functions)


def _described(kernel: fusion.Kernel) -> str:
    if isinstance(scan := kernel.nodes[0], Scan):
        head = f"scan of {scan.length or 'any number of'} steps"
        inner = "\n".join(map(_described, scan.layout.kernels)) if scan.layout else ""
        return f"{head}:\n{textwrap.indent(inner, '  ')}" if inner else f"{head}, in registers"
    shape = kernel.domain if kernel.kind == "loops" else kernel.nodes[-1].shape
    ops = [f"{x.how}.reduce" if isinstance(x, Reduce) else x.name for x in kernel.nodes]
    more = f" and {len(ops) - 24} more" if len(ops) > 24 else ""
    parts = f" [{kernel.parts} parts]" if kernel.parts > 1 else ""
    return f"{shape}: {' '.join(ops[:24])}{more}{parts}"
