"""Joins a compiled call's results to the eager graph, so that `backward` can go through them.

The graph that the call recorded in its sandbox is kept as a `Replay`, and stands in the real graph
as one node. That node holds the numbers that the call's ops took from outside: weights, data and
dropout masks. Its rule runs the ops again on those and goes back through them, and is compiled in
its turn. It reads nothing of the user's program, so it does not matter what has changed since.
"""

from typing import Any, NoReturn

import numpy as np

from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.tracer import Tracer
from ..core.arrays import numpy_float, unboxed
from ..core.frames import users_line
from ..core.op import Kind, Op
from ..core.standin import Array
from ..core.trees import mapped
from ..engine.accumulate import OUTPUT
from ..engine.backward import backpropagate, chain_rule
from ..engine.graph import Leaf, Result, birth
from ..engine.pairing import check_pairing
from ..engine.scalars import ScalarResult
from ..engine.storage import frozen
from ..engine.value import Value
from ..ops.registry import OPS
from ..transforms.looping.running import LOOP
from . import trust
from .copying.numerics import LARGE_ARRAY
from .results import Builder
from .run import Run

_MADE_BY_OP = Result, ScalarResult
_PLAIN = np.ndarray, np.generic
_ON_THE_GRAPH = "is on a graph, and is changed in place. Write `a = a + b` for `a += b`."


class _NoReplay(Exception):
    """The results stay sealed, so that a backward pass through them raises."""


class _Inner(Result):
    """A result that another was computed from. That part of its gradient goes round it."""

    __slots__ = ()

    def check_is_whole(self) -> None:
        _refuse("a compiled function hides the gradient of a result that another is computed from")


def linked(source: str, run: Run, builder: Builder, jit: Any) -> str:
    """The expression that a builder has made, but with its Values on the graph."""
    box, assigned = run.box, run.changes.assigned
    # A training step has had its backward pass, and should not pay for another.
    if any(Leaf in (type(slot.owner), type(slot.real)) for slot, _ in assigned):
        return source
    for slot, new in assigned:
        if isinstance(new, _MADE_BY_OP):
            box.trace.obstacle = box.blame(slot.place, _ON_THE_GRAPH, stores=True)
    ends = {name: x.node for name, x in builder.values.items() if isinstance(x.node, _MADE_BY_OP)}
    copies = {place.source: box.copies[id(real)].copy for real, place in box.values.items()}
    outside = {id(copy.node): source for source, copy in copies.items()}
    try:
        replay = Replay([*ends.values()], outside, {x.node for x in builder.values.values()}, jit)
    except _NoReplay:
        return source

    # What the call only reads need not come out of native code, and one copy serves all calls.
    changed = {id(slot.given) for slot, _ in assigned}
    holders = {id(copy.raw): source for source, copy in copies.items()}
    is_read_only = not run.changes.written and all(x.owner is not None for x, _ in assigned)
    inputs = {x.node: (key, x) for key, x in box.inputs.items() if key not in changed}

    def kept(numbers: Tracer) -> str:
        key, given = inputs.get(box.trace.node(numbers), (None, None))
        if key == id(numbers) and key in holders:
            return f"{box.guards.as_it_was(holders[key])}.snapshot()"
        if given and is_read_only and numbers.size > LARGE_ARRAY:
            return box.guards.call(frozen, given.place.source)
        return builder.number(numbers)

    values = [box.guards.as_it_was(outside[key]) for key in replay.inputs]
    saved = [kept(x) for x in replay.saved.values()]
    replay.saved = dict.fromkeys(replay.saved)  # or it would keep the trace alive
    lists = ends, [f"{x}.node" for x in values], [f"{x}.raw" for x in values], saved
    attach = box.guards.call(replay.attach, *(f"[{', '.join(items)}]" for items in lists))
    return f"({source}, {attach})[0]"


class Replay:
    """The ops that lead to some ends. Numbers and nodes are named by the ids that they had."""

    never_changes = True  # so a sandbox need not copy it

    def __init__(self, ends: list[Any], outside: Any, returned: set[Any], jit: Any) -> None:
        self.saved: dict[int, Any] = {}  # the numbers that each call keeps,
        self.constants: dict[int, Any] = {}  # and those that are the same for all
        order, used = list(dict.fromkeys(ends)), set[Any]()
        for node in order:  # it grows as we go
            new = {parent for parent in node.parents if parent} - used
            order += (x for x in new if isinstance(x, _MADE_BY_OP) and x not in ends)
            used |= new
        order.sort(key=birth)
        sources = {id(node): node for node in used.difference(order)}
        self.inputs = [key for key in outside if key in sources]
        # Any other is of a Value made inside, whose gradient nobody can read unless it is returned.
        is_read = any(sources[key] in returned for key in sources.keys() - outside)
        if is_read or not self.inputs or _may_be_crossed(ends, order):
            raise _NoReplay
        self.steps = list(map(self._step, order))
        self.ends = [(id(end), _mark_of(end), end in used) for end in ends]
        self.op, self.pull = Op("compiled", tuple, [self._back], joint=True), jit(self._pull)
        self.pull.expects_loops = any(node.op is LOOP for node in order)

    def _step(self, node: Result) -> tuple[Any, ...]:
        if not trust.is_our_op(node.op):
            raise _NoReplay  # a user's primitive, which may not give the same numbers again
        args = [  # the number of an `OUTPUT` is picked from its op's results
            id(parent) if node.op is OUTPUT or getattr(parent, "out", ...) is x else self._number(x)
            for parent, x in zip(node.parents, node.args)
        ]
        settings = mapped(self._number, node.settings)
        return id(node), node.op, [*map(id, node.parents)], args, settings

    def _number(self, thing: Any) -> int:
        if not (type(thing) in (Tracer, np.ndarray) or trust.is_shared(thing)):
            raise _NoReplay
        (self.saved if type(thing) is Tracer else self.constants)[id(thing)] = thing
        return id(thing)

    def attach(self, values: list[Value], parents: Any, args: Any, saved: Any) -> None:
        """Give the results of one call their node."""
        node = Result(self.op, parents, args, {"saved": saved}, tuple([x.raw for x in values]))
        for value, end, (_, mark, is_inner) in zip(values, node.outputs(), self.ends):
            label = value.label
            value.node = Result(mark[0], [end], [end.out], mark[1], end.out) if mark else end
            if is_inner:
                value.node.__class__ = _Inner
            if label:
                value.label = label

    def _back(self, seeds: Any, out: Any, *args: Array, saved: list[Array]) -> list[Array]:
        if any([isinstance(x, Value) for x in (*seeds, *args)]):
            _refuse("a second derivative cannot cross into a compiled function")
        seeds = tuple(map(numpy_float, seeds))
        if any([seed is not None and not isinstance(seed, _PLAIN) for seed in seeds]):
            return self._pull(seeds, *saved)[0]  # a batch of them
        parts, has_nan = self.pull(seeds, *saved)
        # As a selection, the seeds leave out their zeros, as a `where` around the call may have.
        if has_nan and not self._pull(seeds, *saved, kind=Kind.SELECTS)[1]:
            _refuse("a NaN in a compiled function may be in a branch that its caller did not take")
        return parts

    def _pull(self, seeds: tuple[Array, ...], *saved: Array, kind: Kind = Kind.MIXES) -> Any:
        """The inputs' gradients, from the seeds at the ends, and whether any holds a NaN."""
        numbers = dict(zip(self.saved, saved)) | self.constants
        nodes: dict[int, Any] = {key: Leaf() for key in self.inputs}
        inputs = list(nodes.values())
        for key, op, parents, arg_keys, layout in self.steps:
            args, settings = mapped(numbers.__getitem__, (arg_keys, layout))
            if op is OUTPUT:
                args = [args[0][settings["position"]]]
            out = op.forward(*args, **settings)
            numbers[key] = out if type(out) is tuple else unboxed(out)
            nodes[key] = Result(op, [nodes.get(p) for p in parents], args, settings, numbers[key])
        ends = [nodes[key] for key, _, _ in self.ends]
        sowing = Op("seeds", tuple, [lambda *_: seeds], kind, joint=True)
        root = Result(sowing, ends, [end.out for end in ends], {}, ends[0].out)
        grads = backpropagate([root, *reversed(nodes.values())], 1.0, chain_rule, set(inputs))
        parts = [grads.get(leaf) for leaf in inputs]
        return parts, np.isnan(sum(np.sum(part) for part in parts if part is not None))


def _refuse(problem: str) -> NoReturn:
    remedy = "Call backward() inside the function, use mg.grad, or call it under mg.disable_jit()."
    raise TraceError(f"{problem}. {remedy}{users_line()}")


def _may_be_crossed(ends: list[Result], order: list[Result]) -> bool:
    """Whether the caller, by summing a result, would make a loss that `backward` refuses."""
    totals = [Result(OPS["sum"], [end], [end.out], {}, 0.0) for end in ends]
    try:
        check_pairing([*totals, *reversed(order)])
    except (ValueError, TraceError):  # the second, if it has had to look into an argument's graph
        return True
    return False


def _mark_of(node: Result) -> tuple[Op, dict[str, Any]] | None:
    """A node that does nothing but keep the last op's name, for a loss that refuses a softmax."""
    if node.op.name in ("softmax", "sigmoid"):
        return Op(node.op.name, np.positive, [lambda g, out, x, **_: g]), node.settings
    return None
