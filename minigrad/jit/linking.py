"""Joins a compiled call's results to the eager graph, so that `backward` can go through them.

The graph that the call recorded in its sandbox is kept as a `Plan`, and stands in the real graph
as one node. That node holds the numbers that the call's ops took from outside: weights, data and
dropout masks. Its rule runs the ops again on those and goes back through them, and is compiled in
its turn. It reads nothing of the user's program, so it does not matter what has changed since.

A result that others were computed from gets a node before theirs, so that its `.grad` is whole.
"""

import functools
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from ..compiler.ir import Expr
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.tracer import Tracer
from ..core.arrays import numpy_float, unboxed
from ..core.frames import users_line
from ..core.op import Kind, Op
from ..core.standin import Array
from ..core.trees import mapped
from ..engine.accumulate import OUTPUT
from ..engine.backward import backpropagate, chain_rule
from ..engine.graph import Leaf, Node, Result, birth
from ..engine.pairing import check_pairing
from ..engine.scalars import ScalarResult
from ..engine.storage import frozen
from ..engine.value import Value
from ..ops.registry import OPS
from ..transforms.looping.derivatives import LOOP
from . import results, trust
from .changes import Changes
from .copying.numerics import LARGE_ARRAY
from .run import Run
from .sandbox import Sandbox

_MADE_BY_OP = Result, ScalarResult
_PLAIN = np.ndarray, np.generic
_REMEDY = "Call backward() inside the function, use mg.grad, or call it under mg.disable_jit()."


class Step(NamedTuple):
    """One op. Numbers and nodes alike are named by their slots."""

    slot: int
    op: Op
    parents: tuple[int | None, ...]
    args: tuple[int, ...]
    names: tuple[str, ...]  # of its settings,
    settings: tuple[Any, ...]  # which have a slot for each leaf


class Plan(NamedTuple):
    inputs: tuple[int, ...]  # the slots that need a gradient
    saved: tuple[int, ...]  # the others that each call fills
    constants: tuple[tuple[int, Any], ...]
    steps: tuple[Step, ...]
    ends: tuple[int, ...]


class _Unplannable(Exception):
    """The results stay sealed, so that a backward pass through them raises."""


def linked(result: Any, run: Run, outputs: list[Array], jit: Any) -> str:
    """Like `results.source_of`, an expression for a result, but with its Values on the graph."""
    box, changes = run.box, run.changes
    named: dict[int, tuple[Value, str]] = {}
    source = results.source_of(result, box, outputs, named)
    ends = [(x, name) for x, name in named.values() if isinstance(x.node, _MADE_BY_OP)]
    # A training step has had its backward pass, and should not pay for another.
    if not ends or any(Leaf in (type(x.owner), type(x.real)) for x, _ in changes.assigned):
        return source
    changed = {id(slot.owner) for slot, _ in changes.assigned}
    # For each node from outside: how to read its Value, and its numbers if they have stayed.
    outside: dict[Any, tuple[str, Array]] = {}
    for real, place in box.values.items():
        copy = box.copies[id(real)].copy
        if not isinstance(copy.node, _MADE_BY_OP):
            outside[copy.node] = place.source, None if id(real) in changed else copy.raw
    kept, planned = {x.node for x, _ in named.values()}, []
    try:
        for stage in _in_stages(ends):
            planner = _Planner(dict(outside), kept)
            planned.append((stage, planner, planner.plan([x.node for x, _ in stage])))
            outside.update({x.node: (name, x.raw) for x, name in stage})
    except _Unplannable:
        return source

    large, links = _large_inputs(box, changes), []
    for stage, planner, plan in planned:
        saved = [
            large.get(box.trace.node(x)) or results.source_of(x, box, outputs)
            for x in planner.saved.values()
        ]
        parents, args = [], []
        for place_of_value, numbers in planner.inputs.values():
            value = box.guards.as_it_was(place_of_value)
            parents.append(f"{value}.node")
            is_kept = numbers is None
            args.append(
                f"{value}.snapshot()" if is_kept else results.source_of(numbers, box, outputs)
            )
        link = _Link(plan, [x.node for x, _ in stage], jit)
        lists = ([name for _, name in stage], parents, args, saved)
        links.append(box.guards.call(link.attach, *(f"[{', '.join(items)}]" for items in lists)))
    return f"({source}, {', '.join(links)})[0]"


def _in_order(ends: list[Any], outside: Container[Any]) -> list[Any]:
    """The nodes of the ops that lead to some ends, oldest first."""
    order, seen = list(dict.fromkeys(ends)), set(ends)
    for node in order:  # it grows as we go
        inner = {x for x in node.parents if isinstance(x, _MADE_BY_OP) and x not in outside}
        order += inner - seen
        seen |= inner
    return sorted(order, key=birth)


def _in_stages(ends: list[tuple[Value, str]]) -> list[list[tuple[Value, str]]]:
    """The results in groups, each computed only from those in earlier groups."""
    nodes: list[Any] = [value.node for value, _ in ends]
    order, is_end = _in_order(nodes, ()), set(nodes)
    if _may_be_crossed(nodes, order):
        raise _Unplannable
    depths: dict[Any, int] = {}  # how many results lie on the longest way to each node
    for node in order:
        depths[node] = (node in is_end) + max(depths.get(x, 0) for x in node.parents)
    stages: dict[int, list[tuple[Value, str]]] = {}
    for end in ends:
        stages.setdefault(depths[end[0].node], []).append(end)
    return [stages[depth] for depth in sorted(stages)]


def _large_inputs(box: Sandbox, changes: Changes) -> dict[Expr, str]:
    """How to keep each large array that the call only reads, with one copy for all calls."""
    if changes.written or changes.grown or any(x.owner is None for x, _ in changes.assigned):
        return {}  # it is read after the call, by when its name may lead to other numbers
    changed = {id(slot.given) for slot, _ in changes.assigned}
    return {
        given.first: box.guards.call(frozen, given.place.source)
        for key, given in box.inputs.items()
        if key not in changed and np.size(given.real) > LARGE_ARRAY
    }


class _Planner:
    def __init__(self, outside: dict[Any, tuple[str, Array]], returned: set[Any]) -> None:
        self.outside, self.returned = outside, returned
        self.slots: dict[Any, int] = {}
        self.inputs: dict[int, tuple[str, Array]] = {}
        self.saved: dict[int, Array] = {}
        self.constants: dict[int, Any] = {}

    def plan(self, ends: list[Any]) -> Plan:
        steps = tuple(map(self._step, _in_order(ends, self.outside)))
        if not self.inputs:
            raise _Unplannable
        last = tuple(self.slots[end] for end in ends)
        return Plan(tuple(self.inputs), tuple(self.saved), (*self.constants.items(),), steps, last)

    def _slot(self, key: Any) -> int:
        return self.slots.setdefault(key, len(self.slots))

    def _step(self, node: Result) -> Step:
        op: Any = node.op
        if not trust.is_our_op(op):
            raise _Unplannable  # a user's primitive, which may not give the same numbers again
        parents = tuple(map(self._parent, node.parents, node.args))
        args = tuple(map(self._arg, node.parents, parents, node.args))
        if op is OUTPUT:  # whose number is picked from its op's results
            args = (self.slots[node.parents[0]],)
        settings = mapped(self._number, tuple(node.settings.values()))
        return Step(self._slot(node), op, parents, args, (*node.settings,), settings)

    def _parent(self, parent: Node | None, numbers: Array) -> int | None:
        if parent is None or (isinstance(parent, _MADE_BY_OP) and parent not in self.outside):
            return self.slots.get(parent)
        if parent not in self.outside:  # a Value made inside, whose gradient nobody can read
            if parent in self.returned:
                raise _Unplannable
            return None
        (source, kept), slot = self.outside[parent], self._slot((parent, id(numbers)))
        self.inputs[slot] = source, None if numbers is kept else numbers
        return slot

    def _arg(self, parent: Any, slot: int | None, numbers: Array) -> int:
        is_as_made = slot in self.inputs or (
            isinstance(parent, _MADE_BY_OP) and parent.out is numbers
        )
        return slot if slot is not None and is_as_made else self._number(numbers)

    def _number(self, thing: Any) -> int:
        varies = type(thing) is Tracer  # each call must keep its own copy of that
        if not (varies or type(thing) is np.ndarray or trust.is_shared(thing)):
            raise _Unplannable
        (self.saved if varies else self.constants)[slot := self._slot(id(thing))] = thing
        return slot


def _may_be_crossed(ends: list[Result], order: list[Result]) -> bool:
    """Whether the caller, by summing a result, would make a loss that `backward` refuses."""
    totals = [Result(OPS["sum"], [end], [end.out], {}, 0.0) for end in ends]
    try:
        check_pairing([*totals, *reversed(order)])
    except (ValueError, TraceError):  # the second, if it has had to look into an argument's graph
        return True
    return False


def _pull(plan: Plan, seeds: tuple[Array, ...], *given: Array, kind: Kind = Kind.MIXES) -> Any:
    """The inputs' gradients, from the seeds at the ends, and whether any holds a NaN."""
    numbers = dict([*zip(plan.inputs + plan.saved, given), *plan.constants])
    nodes: dict[Any, Any] = {slot: Leaf() for slot in plan.inputs}
    inputs = list(nodes.values())
    for slot, op, parents, arg_slots, names, layout in plan.steps:
        args = [numbers[arg] for arg in arg_slots]
        settings = dict(zip(names, mapped(numbers.__getitem__, layout)))
        if op is OUTPUT:
            args = [args[0][settings["position"]]]
        out = op.forward(*args, **settings)
        numbers[slot] = out if type(out) is tuple else unboxed(out)
        nodes[slot] = Result(op, [nodes.get(p) for p in parents], args, settings, numbers[slot])
    ends = [nodes[slot] for slot in plan.ends]
    sowing = Op("seeds", tuple, [lambda *_: seeds], kind, joint=True)
    root = Result(sowing, ends, [end.out for end in ends], {}, ends[0].out)
    grads = backpropagate([root, *reversed(nodes.values())], 1.0, chain_rule, set(inputs))
    parts = [grads.get(leaf) for leaf in inputs]
    return parts, np.isnan(sum(np.sum(part) for part in parts if part is not None))


class _Link:
    """Makes the node for each call that follows one plan."""

    def __init__(self, plan: Plan, ends: list[Any], jit: Any) -> None:
        self.plan, self.op = plan, Op("compiled", tuple, [self._back], joint=True)
        self.pull = jit(functools.partial(_pull, plan))
        self.pull.expects_loops = any(step.op is LOOP for step in plan.steps)
        self.marks = list(map(_mark_of, ends))

    def attach(self, values: list[Value], parents: list[Node], args: Any, saved: Any) -> None:
        node = Result(self.op, parents, args, {"saved": saved}, tuple([x.raw for x in values]))
        for value, end, mark in zip(values, node.outputs(), self.marks):
            label = value.label
            value.node = Result(mark[0], [end], [end.out], mark[1], end.out) if mark else end
            if label:
                value.label = label

    def _back(self, seeds: Any, out: Any, *args: Array, saved: list[Array]) -> list[Array]:
        if any([isinstance(x, Value) for x in (*seeds, *args)]):
            problem = "a second derivative cannot cross into a compiled function."
            raise TraceError(f"{problem} {_REMEDY}{users_line()}")
        seeds = tuple(map(numpy_float, seeds))
        if any([seed is not None and not isinstance(seed, _PLAIN) for seed in seeds]):
            return _pull(self.plan, seeds, *args, *saved)[0]  # a batch of them
        parts, has_nan = self.pull(seeds, *args, *saved)
        # As a selection, the seeds leave out their zeros, as a `where` around the call may have.
        if has_nan and not _pull(self.plan, seeds, *args, *saved, kind=Kind.SELECTS)[1]:
            problem = (
                "a NaN in a compiled function may be in a branch that its caller did not take."
            )
            raise TraceError(f"{problem} {_REMEDY}{users_line()}")
        return parts


def _mark_of(node: Result) -> tuple[Op, dict[str, Any]] | None:
    """A node that does nothing but keep the last op's name, for a loss that refuses a softmax."""
    if node.op.name in ("softmax", "sigmoid"):
        return Op(node.op.name, np.positive, [lambda g, out, x, **_: g]), node.settings
    return None
