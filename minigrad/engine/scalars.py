"""A faster way for Values that hold Python floats. Without this file, no result would change.

A net of scalars has a node for every weight, so here a node has no lists, and no op calls NumPy.
Whatever is unusual, such as a division by zero or a NaN, takes the general way.
"""

from typing import Any

import numpy as np

from ..core.modes import recording, watcher
from ..core.op import NO_SETTINGS
from .graph import Leaf, Node, birth, clock, mark_stale

_new, _is_recording, _watcher, _clock = object.__new__, recording.get, watcher.get, clock.get


class ScalarResult(Node):
    """The node for an op on one or two Python floats."""

    __slots__ = ("left", "op", "out", "right", "visit", "x", "y")
    settings = NO_SETTINGS

    left: Any
    right: Any
    x: float
    y: float | None  # None for an op of one argument
    visit: object  # the last scalar pass that reached it

    @property
    def parents(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.left,) if self.y is None else (self.left, self.right)

    @property
    def args(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.x,) if self.y is None else (self.x, self.y)


def scalar_result(kind: type, op: Any, left: Any, right: Any, x: float, y: float | None) -> Any:
    """A Value of this class for `op(x, y)`, whose nodes are `left` and `right`. None declines."""
    if op.scalar is None or _watcher() or not _is_recording():
        return None
    result: Any
    node, result = ScalarResult(), _new(kind)
    try:
        result.raw = node.out = op.scalar(x) if y is None else op.scalar(x, y)
    except (ArithmeticError, ValueError):
        return None  # NumPy has an answer, such as inf
    node.op = op
    node.left = left
    node.right = right
    node.x = x
    node.y = y
    node.grad = node.visit = None
    node.born = _clock()()
    result.node = node
    result.exposed = False
    result.view_of = None
    return result


def scalar_pass(root: ScalarResult) -> bool:
    """The backward pass on Python floats. It declines if it meets a tensor or a NaN."""
    if _watcher():
        return False
    visit, is_reused = object(), False
    inner: list[Any] = []
    totals: dict[Any, float] = {}
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if type(node) is ScalarResult:
            if node.visit is not visit:
                is_reused = is_reused or node.visit is not None
                node.visit, node.grad = visit, 0.0
                inner.append(node)
                pending.append(node.left)
                pending.append(node.right)
        elif type(node) is Leaf:
            totals[node] = 0.0
        elif node is not None:
            return False
    inner.sort(key=birth, reverse=True)
    root.grad = 1.0
    try:
        _spread(inner, totals)
    except ArithmeticError:
        return False
    if any(total != total for total in totals.values()):
        return False
    for leaf, total in totals.items():
        leaf.receive(float(total))
    if is_reused:
        mark_stale(root)
    return True


@np.errstate(all="ignore")
def _spread(order: list[Any], totals: dict[Any, float]) -> None:
    for node in order:
        g, y, rules = node.grad, node.y, node.op.rules
        if (parent := node.left) is not None:
            part = rules[0](g, node.out, node.x) if y is None else rules[0](g, node.out, node.x, y)
            if type(parent) is Leaf:
                totals[parent] += part
            else:
                parent.grad += part
        if (parent := node.right) is not None:
            part = rules[1](g, node.out, node.x, y)
            if type(parent) is Leaf:
                totals[parent] += part
            else:
                parent.grad += part
