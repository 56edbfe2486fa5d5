"""The graph: what each op saw, kept for the backward pass.

A node points only at its parents, so a graph has no cycles and is freed with its output.
"""

import itertools
import operator
from typing import Any

import numpy as np

from ..core.standin import Array

tick = itertools.count().__next__  # the time, for ordering nodes

# A graph is freed all at once. glibc would hand that memory back to the system, and each step
# would fault it in again at up to half its time. Having seen one large block freed, it keeps it.
np.empty(30 * 2**20, np.uint8)


class Node:
    """A place in the graph where a gradient arrives."""

    __slots__ = ("born", "grad", "grad_exposed", "label")

    op: Any
    parents: tuple["Node | None", ...]  # None for a constant
    args: tuple[Array, ...]
    settings: dict[str, Any]
    out: Array
    grad: Array | None
    grad_exposed: bool  # the user may hold the very array
    label: str
    born: int  # later than any of its parents


class Leaf(Node):
    """Where a Value that the user made enters the graph."""

    __slots__ = ("spent_by", "unspent")
    op, parents = None, ()

    def __init__(self, label: str = "") -> None:
        self.grad, self.grad_exposed, self.label = None, False, label
        self.unspent = False  # it has been given a gradient since the last optimizer step
        self.spent_by: tuple[int, ...] = ()  # if not, the optimizers that have used that gradient
        self.born = tick()


class Result(Node):
    """An op, the numbers it was given and the numbers it gave."""

    __slots__ = ("args", "line", "named", "op", "out", "parents", "settings")

    line: tuple[str, int]  # the user's file and line, noted under `detect_anomaly`
    named: dict[int, Node]  # by position, the constants that have a label or come from one


class ScalarResult(Node):
    """A Result for one or two Python floats, with no tuples to build or collect."""

    __slots__ = ("left", "op", "out", "right", "visit", "x", "y")
    settings: dict[str, Any] = {}

    left: Any
    right: Any
    x: float
    y: float | None  # None for an op of one argument
    visit: object  # the last scalar pass that reached it

    @property
    def parents(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.left,) if self.y is None else (self.left, self.right)

    @property
    def args(self) -> tuple[Array, ...]:  # type: ignore[override]
        return (self.x,) if self.y is None else (self.x, self.y)


birth = operator.attrgetter("born")


def outputs_first(root: Node, stop_at: Any = ()) -> list[Node]:
    """Every node that `root` was computed from, newest first, so each is before its parents."""
    found: list[Any] = [root]
    seen = {root, None}
    for node in found:
        for parent in () if node in stop_at else node.parents:
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    found.sort(key=birth, reverse=True)
    return found
