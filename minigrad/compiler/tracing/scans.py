"""Records a `Loop` as one node, whose body is traced once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import copied
from ...core.loops import MOST_IN_PYTHON, Loop, lack_of_memory, loop_trace
from ...core.modes import switched
from ..graph import Graph, Input, Output, Twins, rewritten
from ..ir import BYTE, Constant, Empty, Expr, Placeholder, Scan, canonical_dtype
from ..support import why_not_native
from .tracer import Recorder, Tracer, actual_of, is_inside


def record(trace: Recorder, loop: Loop, operands: Sequence[Any], runs: bool = True) -> list[Tracer]:
    """The loop's results. Unless it `runs`, their numbers are placeholders."""
    graph, count, stepped = trace.graph, loop.carries, loop.carries + loop.sliced
    args = [graph.dense(trace.node(x)) for x in operands]
    outer = args[:stepped]
    shapes = [x.shape if i < count else x.shape[1:] for i, x in enumerate(outer)]
    inputs: list[Expr] = [Placeholder((), shape, x.dtype) for shape, x in zip(shapes, outer)]
    graph.fixed.update(args[stepped:])
    numbers = loop.arguments(actual_of(list(operands)))
    start, first_check = len(graph.nodes), len(trace.checks)
    given = [Tracer(trace, copied(x), node) for x, node in zip(numbers, [*inputs, *args[stepped:]])]
    # Only the step's first numbers are at hand, so an inner loop need not run through them.
    with switched(is_inside, True), np.errstate(all="ignore"):
        results = loop.step(given)
    outputs = [trace.node(x, node.dtype) for x, node in zip(results, inputs[:count])]
    outputs += map(trace.node, results[count:])
    if not all(x.size for x in (*outer, *outputs)):
        raise ValueError("a native loop cannot carry or stack an empty array")

    graph.check(trace.checks[first_check:])
    del trace.checks[first_check:]
    nodes, shared = _cut_out(graph, start, inputs, outputs)
    body, rows = rewritten(nodes, outputs, known=shared)
    outer, inputs = [*outer, *shared], [*inputs, *shared.values()]
    form = loop.carries, loop.sliced, loop.length, loop.reverse, loop.gate
    found = graph.scan(Scan(tuple(outer), (0,), BYTE, tuple(body.nodes), (*inputs,), rows, *form))
    # What a stretch stacks is for its gradient, which may need little of it, or for an outer loop.
    if problem := not loop.is_a_stretch and lack_of_memory(sum(x.nbytes for x in found)):
        trace.fail(problem)

    copy: bool | None = True
    if is_inside.get() or not runs:
        pairs = zip(actual_of(results), found)
        stacked = [np.broadcast_to(np.asarray(x, n.dtype), n.shape) for x, n in pairs]
        actual = [*numbers[:count], *stacked[count:]]
    else:
        actual = _if_short(trace, loop, operands, _size(body.nodes))
        if actual is None or trace.presumes_in_loops:
            if reason := why_not_native():
                trace.fail(reason)
            native = _natively(found, dict(zip(args, actual_of(list(operands)))))
        if actual is None:
            trace.has_long_loops, actual, copy = True, native, None  # they are new already
    for i, node in enumerate(found[: count if loop.is_a_stretch else None]):
        actual[i] = np.array(actual[i], node.dtype, order="C", copy=copy)[()]
    for i, first in enumerate(numbers[:count]):
        actual[i] = actual[i].item() if type(first) in (bool, int, float) else actual[i]
    return [Tracer(trace, x, node) for x, node in zip(actual, found)]


def _size(nodes: Sequence[Expr]) -> int:
    """How many ops there are, with those of any inner loops."""
    return sum(1 + _size(x.nodes) if isinstance(x, Scan) else 1 for x in nodes)


def _cut_out(
    graph: Graph, start: int, inputs: Sequence[Expr], outputs: list[Expr]
) -> tuple[list[Expr], dict[Expr, Expr]]:
    """Take from a graph the new nodes that depend on these inputs. The rest need not be in a loop.

    Gives those nodes, and a new input for each one outside that they read.
    """
    inside, nodes = set(inputs), []
    for node in graph.nodes[start:]:
        if not inside.isdisjoint(node.args):
            inside.add(node)
            nodes.append(node)
    graph.nodes[start:] = [node for node in graph.nodes[start:] if node not in inside]
    read = [x.base for x in (*(arg for node in nodes for arg in node.args), *outputs)]
    outside = [x for x in read if x not in inside and type(x) is not Empty and x.number is None]
    return nodes, {x: Placeholder((), x.shape, x.dtype) for x in outside}


def _natively(results: list[Expr], known: dict[Expr, Any]) -> list[np.ndarray]:
    """The numbers of some nodes, from a program of their own that starts at the known ones."""
    from ..program import Program  # slow to import, and a trace may never compile

    graph, given = Graph(), [x for x in known if not isinstance(x, Constant)]
    twins = Twins(graph, {x: graph.input(x.shape, x.dtype) for x in given})
    inputs = [Input(twins[x], np.ndarray) for x in given]
    program = Program(graph, inputs, [Output(twins[x], np.ndarray) for x in results], [])
    arrays = [np.array(known[x], canonical_dtype(x.dtype), order="C") for x in given]
    found = [np.empty(x.shape, canonical_dtype(x.dtype)) for x in results]
    if program.run([], None, *arrays, *found):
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
