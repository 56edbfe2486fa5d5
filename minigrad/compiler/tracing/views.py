"""Views and writes. Nodes never change, so a write gives an array's owner a new node.

A view remembers how its node follows from its owner's, and catches up when it is next used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Expr
from .tracer import Recorder, Tracer, actual_of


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


def current_node(tracer: Tracer) -> Expr:
    owner = owner_of(tracer)
    if tracer.replay and tracer.version != owner.version:
        tracer.node, tracer.version = tracer.replay(owner.node), owner.version
    return tracer.node


def freeze_if_shared(result: Tracer, actual: Any, sources: list[Tracer]) -> None:
    """A view that we cannot follow must never see a write, and nor must its source."""
    for source in sources:
        if np.may_share_memory(actual, source.actual):
            owner_of(result).read_only = owner_of(source).read_only = True


def write(trace: Recorder, target: Tracer, contents: Any) -> None:
    """Replace a tracer's entries, in such a way that its views and its owner follow."""
    owner = owner_of(target)
    if owner.read_only:
        trace.unwritable = owner
        trace.fail("an array that came from outside is changed in place. Work on a .copy().")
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
    blank = graph.add("empty", (), owner.shape, owner.dtype)
    seen = target.replay(blank)
    if seen.base is not blank:
        trace.fail("a write through this view cannot be followed. Index the array itself.")
    return graph.place(owner.node, seen.window, node, "set")
