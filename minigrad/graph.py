"""The graph: what each op saw, kept for the backward pass.

A node points only at its parents, so a graph has no cycles and is freed with its output.
"""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from .ops.registry import Op
from .standin import Array

# Each thread has its own setting of these.
recording: ContextVar[bool] = ContextVar("recording", default=True)
plain_only: ContextVar[bool] = ContextVar("plain_only", default=False)  # `jit` stands aside
watcher: ContextVar[Any] = ContextVar("watcher", default=None)  # set by `detect_anomaly`

clock = itertools.count()

# A graph is freed all at once. glibc would hand that memory back to the system, and each step
# would fault it in again at up to half its time. Having seen one large block freed, it keeps it.
np.empty(30 * 2**20, np.uint8)


@contextlib.contextmanager
def switched(switch: ContextVar[Any], setting: Any) -> Iterator[None]:
    """Give a switch this setting for the length of a block."""
    token = switch.set(setting)
    try:
        yield
    finally:
        switch.reset(token)


def no_grad(function: Any = None) -> Any:
    """Record no graph, in a `with` block or a decorated function. Other threads still record.

    >>> with mg.no_grad():
    ...     (Value(1.0) * 2).requires_grad
    False
    """
    if inspect.isgeneratorfunction(function):
        raise TypeError("a generator runs after its call: put `with no_grad():` around the loop")
    block = switched(recording, False)
    return block if function is None else block(function)


class Node:
    """A place in the graph where a gradient arrives."""

    __slots__ = ("grad", "grad_lent", "label", "visit", "waiting")

    op: Any
    parents: tuple["Node | None", ...]  # None for a constant
    args: tuple[Array, ...]
    settings: dict[str, Any]
    out: Array
    grad: Array | None
    grad_lent: bool  # the user may hold the very array
    label: str
    visit: object  # these two are the scalar pass's scratch space
    waiting: int


class Leaf(Node):
    """Where a Value that the user made enters the graph."""

    __slots__ = ("born", "unspent")
    op, parents = None, ()

    def __init__(self, label: str = "") -> None:
        self.grad, self.grad_lent, self.label, self.visit = None, False, label, None
        self.unspent = False  # it has been given a gradient since the last optimizer step
        self.born = next(clock)


class Result(Node):
    """An op, the numbers it was given and the numbers it gave."""

    __slots__ = ("args", "line", "named", "op", "out", "parents", "settings")

    line: tuple[str, int]  # the user's file and line, noted under `detect_anomaly`
    named: dict[int, Node]  # by position, the constants that have a label or come from one

    def __init__(
        self, op: Op, parents: tuple[Any, ...], args: tuple[Array, ...], settings: Any, out: Array
    ) -> None:
        self.op, self.parents, self.args, self.settings, self.out = op, parents, args, settings, out
        self.grad = None


class ScalarResult(Node):
    """A Result for one or two Python floats, with no tuples to build or collect."""

    __slots__ = ("left", "op", "out", "right", "x", "y")
    settings: dict[str, Any] = {}

    left: Any
    right: Any
    x: float
    y: float | None  # None for an op of one argument

    @property
    def parents(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.left,) if self.y is None else (self.left, self.right)

    @property
    def args(self) -> tuple[Array, ...]:  # type: ignore[override]
        return (self.x,) if self.y is None else (self.x, self.y)


def outputs_first(root: Node, stop_at: Any = ()) -> list[Node]:
    """Every node that `root` was computed from, each before its parents. It never recurses."""
    users: dict[Any, int] = {root: 0, None: 1}  # a constant counts as seen, and is never ready
    found: list[Any] = [root]
    for node in found:
        for parent in () if node in stop_at else node.parents:
            if parent in users:
                users[parent] += 1
            else:
                users[parent] = 1
                found.append(parent)
    order: list[Any] = [root]
    for node in order:
        for parent in () if node in stop_at else node.parents:
            users[parent] = left = users[parent] - 1
            if not left:
                order.append(parent)
    return order
