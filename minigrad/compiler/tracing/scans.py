"""Records a `Loop` as one node, whose body is traced once."""

import dataclasses
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...core.arrays import copied
from ...core.loops import Loop, loop_trace
from ...core.modes import switched
from ..body import Body, add_scan, enclosed, parameter
from ..ir import Expr, Graph, canonical_dtype
from ..program import Input, Output, Program
from .tracer import Recorder, Tracer, actual_of

MOST_IN_PYTHON = 5_000  # operations in all the steps of a loop; more are worth native code
is_inside: ContextVar[bool] = ContextVar("is_inside", default=False)


def record(trace: Recorder, loop: Loop, operands: Sequence[Any], runs: bool = True) -> list[Tracer]:
    """The loop's results. Unless it `runs`, their numbers are placeholders."""
    graph, count, stepped = trace.graph, loop.carries, loop.carries + loop.sliced
    args = [_sealed(graph, trace.node(x)) for x in operands]
    outer = args[:stepped]
    inputs = [parameter(x, x.shape if i < count else x.shape[1:]) for i, x in enumerate(outer)]
    graph.fixed.update(args[stepped:])
    numbers = loop.arguments(actual_of(list(operands)))
    start, first_check = len(graph.nodes), len(trace.checks)
    given = [Tracer(trace, copied(x), node) for x, node in zip(numbers, inputs + args[stepped:])]
    # Only the step's first numbers are at hand, so an inner loop need not run through them.
    with switched(is_inside, True), np.errstate(all="ignore"):
        results = loop.step(given)
    outputs = [trace.node(x, node.dtype) for x, node in zip(results, inputs[:count])]
    outputs += map(trace.node, results[count:])
    if not all(x.size for x in (*outer, *outputs)):
        raise ValueError("a native loop cannot carry or stack an empty array")

    graph.check(trace.checks[first_check:])
    del trace.checks[first_check:]
    inside, nodes, outputs, shared = enclosed(graph.nodes[start:], inputs, outputs)
    graph.nodes[start:] = [node for node in graph.nodes[start:] if node not in inside]
    form = loop.carries, loop.sliced, loop.length, loop.reverse, loop.gate
    body = Body(nodes, [*inputs, *shared.values()], outputs, *form)
    found = add_scan(graph, body, [*outer, *shared])

    if is_inside.get() or not runs:
        stacked = [np.broadcast_to(x, n.shape) for x, n in zip(actual_of(results), found)]
        actual = [*numbers[:count], *stacked[count:]]
    elif (actual := _if_short(trace, loop, operands, len(nodes))) is None:
        trace.has_long_loops = True
        actual = _natively(found, dict(zip(args, actual_of(list(operands)))))
    actual = [np.array(x, node.dtype, order="C")[()] for x, node in zip(actual, found)]
    for i, first in enumerate(numbers[:count]):
        actual[i] = actual[i].item() if type(first) in (bool, int, float) else actual[i]
    return [Tracer(trace, x, node) for x, node in zip(actual, found)]


def _sealed(graph: Graph, node: Expr) -> Expr:
    """The same entries in C order, in a node that no rewrite of the body will look behind."""
    node = graph.dense(node)
    return graph.add("copy", (node,), node.shape, node.dtype) if node.op == "matmul" else node


def _natively(results: list[Expr], known: dict[Expr, Any]) -> list[np.ndarray]:
    """The numbers of some nodes, from a program of their own that starts at the known ones."""
    graph, twins, arrays = Graph(), {}, {}
    for node, numbers in known.items():
        if node.op != "constant":
            twins[node] = graph.input(node.shape, node.dtype)
            arrays[twins[node]] = np.array(numbers, canonical_dtype(node.dtype), order="C")

    def twin(node: Expr) -> Expr:
        if node not in twins:
            twins[node] = graph.repeat(node, twin)
        return twins[node]

    inputs = [Input(node, np.ndarray) for node in arrays]
    program = Program(graph, inputs, [Output(twin(x), np.ndarray) for x in results], [])
    found = [np.empty(x.shape, canonical_dtype(x.dtype)) for x in results]
    if program.run([], None, *arrays.values(), *found):
        raise FloatingPointError("a check failed at some step of the loop")
    return found


class _TooLong(Exception):
    pass


def _if_short(trace: Recorder, loop: Loop, operands: Sequence[Any], size: int) -> Any:
    """The loop's results from Python, which rounds as a plain call does, or None if it is long."""
    if trace.has_long_loops:
        return None
    taker = _InPython(trace.masks_loops, MOST_IN_PYTHON // (size + 1))
    try:
        with switched(loop_trace, taker), np.errstate(all="ignore"):
            return taker.loop(loop, actual_of(list(operands)))
    except _TooLong:
        return None


@dataclasses.dataclass
class _InPython:
    """Takes a loop that runs in Python, and its inner loops."""

    masks_loops: bool
    steps_left: int

    def loop(self, loop: Loop, operands: Sequence[Any]) -> list[Any]:
        def step(arguments: list[Any]) -> list[Any]:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise _TooLong
            return loop.step(arguments)

        if loop.gate is None and (loop.length or 0) > self.steps_left:
            raise _TooLong
        return dataclasses.replace(loop, step=step).in_python(operands)
