"""The graph: what each op saw, kept for the backward pass.

`x * x + x` makes three nodes. Each points only at its parents, so a graph is freed with its end.

    Leaf(x)  <=  Result(multiply, parents=[x, x])  <=  Result(add, parents=[product, x])
"""

import itertools
import operator
from collections.abc import Callable, Container, Sequence
from contextvars import ContextVar
from typing import Any

from numpy import ndarray

from ..core.arrays import copied, unboxed
from ..core.op import Op, Settings
from ..core.standin import Array
from .accumulate import OUTPUT

tick = itertools.count().__next__  # a clock, to tell which of two nodes was made first
# Ops read it through this, so that `jit` can count the nodes that its own thread makes.
clock: ContextVar[Callable[[], int]] = ContextVar("clock", default=tick)


class Node:
    """A place in the graph where a gradient arrives."""

    __slots__ = ("born", "grad", "grad_exposed", "is_boxed", "label")

    op: Any  # None for a leaf
    parents: Sequence["Node | None"]  # where each argument came from, with None for a constant
    args: Sequence[Array]  # the numbers that the op was given
    settings: Settings  # its other arguments, such as an axis
    out: Array  # the numbers that it gave
    grad: Array | None
    grad_exposed: bool  # the user may hold that very array
    is_boxed: bool  # it may be an entry of an array of objects. Unset until that is asked
    label: str
    born: int

    def set_grad(self, grad: Array | None) -> None:
        self.grad, self.grad_exposed = grad, False

    def check_is_whole(self) -> None:
        """Raise if some of this node's gradient goes round it, as inside a compiled function."""

    def exposed_grad(self) -> Array:
        """The gradient in an array of its own, since a pass may give two nodes the same one."""
        grad: Array = self.grad
        if getattr(grad, "shape", ()) and not self.grad_exposed:
            grad = self.grad = grad.copy()
            self.grad_exposed = True
        return unboxed(grad)


class Leaf(Node):
    """Where a Value that the user made enters the graph."""

    __slots__ = ("is_stale", "spent_by", "stepped", "unspent")
    op, parents = None, ()

    def __init__(self, label: str = "") -> None:
        self.grad, self.grad_exposed, self.label, self.born = None, False, label, tick()
        self.unspent = False  # it has been given a gradient since the last optimizer step
        self.spent_by: tuple[int, ...] = ()  # if not, the optimizers that have used that gradient
        self.stepped = -1  # when an optimizer last did
        self.is_stale = False  # its gradient is from a graph that was used before that step

    def receive(self, grad: Array) -> None:
        """Gradients add up over passes, until an optimizer's step has used them."""
        grad = grad if type(grad) is ndarray and grad.ndim else unboxed(grad)
        self.grad = self.grad + grad if self.unspent else grad
        self.unspent, self.grad_exposed, self.is_stale = True, False, False

    def gradient_for(self, optimizer: int) -> Array | None:
        """The gradient, in an array that nobody will change, unless this optimizer has used it."""
        is_owed = not self.unspent and self.spent_by and optimizer not in self.spent_by
        if self.grad is None or not (self.unspent or is_owed):
            return None
        if self.is_stale:
            raise RuntimeError(
                "the loss, or the predictions in it, were computed before the last step, so this "
                "gradient is the old parameters': compute the loss again from the inputs at each "
                "step, and .detach() any state that is kept"
            )
        return copied(self.grad) if self.grad_exposed else self.grad

    def spend_on(self, optimizer: int) -> None:
        """Note that an optimizer has stepped along the gradient. A second call changes nothing."""
        if self.unspent:
            self.spent_by, self.unspent = (optimizer,), False
        elif optimizer not in self.spent_by:
            self.spent_by += (optimizer,)
        self.stepped = tick()

    def set_grad(self, grad: Array | None) -> None:
        self.grad, self.grad_exposed, self.unspent = grad, False, grad is not None
        self.is_stale = False


class Result(Node):
    """An op, the numbers it was given and the numbers it gave."""

    __slots__ = ("args", "line", "named", "op", "out", "parents", "settings")

    line: tuple[str, int]  # the user's file and line, noted under `detect_anomaly`
    named: dict[int, Node]  # for pictures: by position, the constants that have a label

    def __init__(
        self, op: Op, parents: Sequence[Any], args: Sequence[Array], settings: Settings, out: Array
    ) -> None:
        self.op = op
        self.parents = parents
        self.args = args
        self.settings = settings
        self.out = out
        self.grad = None
        self.born = clock.get()()

    def outputs(self) -> list["Result"]:
        """For an op with several results, a node for each."""
        parents, count = [self if any(self.parents) else None], len(self.out)
        return [
            Result(OUTPUT, parents, [out], {"position": position, "count": count}, out)
            for position, out in enumerate(self.out)
        ]


class _Replacement(Result):
    """Takes another node's place in a pass, as another way to the same numbers."""

    __slots__ = ("replaced",)

    def __init__(self, replaced: Node, way: Node) -> None:
        self.replaced, self.out, self.op = replaced, replaced.out, way.op
        self.parents, self.args, self.settings = way.parents, way.args, way.settings
        self.grad = None

    def __hash__(self) -> int:
        return hash(self.replaced)

    def __eq__(self, other: object) -> bool:
        return getattr(other, "replaced", other) is self.replaced


def in_place_of(node: Node, way: list[Node]) -> list[Node]:
    """The nodes of another way to a node's numbers, newest first, to take its place in a pass."""
    nodes = [_Replacement(node, way[0]), *way[1:]]
    for step, each in enumerate(nodes):  # a later pass sorts them by age
        each.born = node.born - step / len(nodes)  # type: ignore[assignment]
    return nodes


def written_out(order: list[Node]) -> list[Node]:
    """The same pass, where each op that stands for many has given way to those."""
    if not any([node.op and node.op.nodes for node in order]):
        return order
    live = set(order)  # a pass may leave out what comes from none of its inputs
    full: list[Node] = []
    for node in order:
        if node.op and node.op.nodes:
            nodes = in_place_of(node, node.op.nodes(node))  # all, as a later pass may reach any
            for each in reversed(nodes):
                if not live.isdisjoint(each.parents):
                    live.add(each)
            full += filter(live.__contains__, nodes)
        else:
            full.append(node)
    return full


birth = operator.attrgetter("born")


def outputs_first(root: Node, stop_at: Container[Node] = ()) -> list[Node]:
    """Every node that `root` was computed from, newest first, so each is before its parents."""
    found: list[Any] = [root]
    seen = {root, None}
    for node in found:  # it grows as we go
        if node not in stop_at:
            for parent in node.parents:
                if parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    found.sort(key=birth, reverse=True)
    return found


def mark_stale(root: Node) -> None:
    """Mark the leaves that have been stepped since this graph last read them.

    That is so if a loss, or the predictions in it, are computed once before a training loop.
    """
    last_read: dict[Any, int] = {}
    for node in outputs_first(root):
        for parent in node.parents:
            if type(parent) is Leaf:
                parent.is_stale = last_read.setdefault(parent, node.born) < parent.stepped
