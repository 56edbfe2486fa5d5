"""Views and writes. Nodes never change, so a write gives an array's owner a new node.

A view remembers how its node follows from its owner's, and catches up when it is next used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Empty, Expr
from .tracer import Recorder, Tracer, actual_of

_ORDER_AT = {np.ravel: 1, np.reshape: 2}


def owner_of(tracer: Tracer) -> Tracer:
    return tracer if tracer.owner is None else tracer.owner


def link(view: Tracer, source: Tracer, derive: Callable[[Tracer], Expr]) -> None:
    """Note that `view` shares the memory of `source`, and that its node is `derive(source)`."""
    earlier, stand_in = source.replay, Tracer(source.recorder, source.actual, source.node)

    def replay(owners_node: Expr) -> Expr:
        stand_in.node = earlier(owners_node) if earlier else owners_node
        return derive(stand_in)

    view.owner, view.replay = owner_of(source), replay
    view.version = view.owner.version


def note_reshape(source: Any, result: Any) -> None:
    """Whether these share memory depends on how the source lies, which a write would tell."""
    if type(source) is type(result) is Tracer and source.shape:
        owner_of(source).merged = owner_of(result).merged = True


def freeze_if_shared(result: Tracer, actual: Any, sources: list[Tracer]) -> None:
    """A view that we cannot follow must never see a write, and nor must its source."""
    for source in sources:
        if np.may_share_memory(actual, source.actual):
            owner_of(result).read_only = owner_of(source).read_only = True


def shared_alike(result: Any, actual: Any, sources: list[Tracer]) -> Any:
    """A recipe may give a view where NumPy gives a copy, or the reverse. A write would tell."""
    if type(result) is not Tracer:
        return result
    if type(actual) is not np.ndarray:  # a scalar, for which it may give an array of no axes
        return result.recorder.wrap(actual, result)
    shared = [source for source in sources if np.may_share_memory(actual, source.actual)]
    if not shared or not np.may_share_memory(result.actual, actual):
        result = result.recorder.wrap(actual, result)  # with NumPy's own view, if it is one
        freeze_if_shared(result, actual, shared)
    return result


def write(trace: Recorder, target: Tracer, contents: Any) -> None:
    """Replace a tracer's entries, in such a way that its views and its owner follow."""
    owner = owner_of(target)
    if owner.read_only:
        trace.unwritable = owner
        trace.fail(
            "an array that came from outside is changed in place, or one with a view that jit "
            "cannot follow, such as np.diag's or a slice of complex numbers. Work on a .copy()."
        )
    trace.reads_layout |= owner.merged
    node = _after_write(trace, target, contents) if trace.live else None
    np.copyto(target.actual, actual_of(contents))
    if node:
        owner.node = node
    owner.version += 1


def _after_write(trace: Recorder, target: Tracer, contents: Any) -> Expr:
    graph, owner = trace.graph, owner_of(target)
    node = graph.broadcast(trace.node(contents, target.dtype), target.shape)
    if target.replay is None:
        return node
    blank = graph.add(Empty, (), owner.shape, owner.dtype)
    seen = target.replay(blank)
    if seen.base is not blank:
        trace.fail("a write through this view cannot be followed. Index the array itself.")
    return graph.put(owner.node, node, seen.window, "set")


def in_c_order(trace: Recorder, function: Any, args: Any, kwargs: Any) -> tuple[Any, ...] | None:
    """For a call with the order "K" or "A", the call that gives the same from any layout."""
    at = _ORDER_AT.get(function)
    if at is None or type(args[0]) is not Tracer:
        return None
    x, order = args[0], args[at] if len(args) > at else kwargs.get("order")
    if order not in ("K", "A", "k", "a") or x.ndim < 2:
        return None
    trace.reads_layout = True
    if order in "Aa":
        return function, args[:at], {**kwargs, "order": "F" if x.actual.flags.fnc else "C"}
    axes = sorted(range(x.ndim), key=lambda axis: -abs(x.actual.strides[axis]))
    if not np.array_equal(x.actual.transpose(axes).ravel(), x.actual.ravel("K"), equal_nan=True):
        trace.fail('order="K" cannot be followed for this array. Use order="C" or "F".')
    return function, (x.transpose(axes),), {}
