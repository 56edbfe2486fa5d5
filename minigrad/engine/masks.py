"""Which entries the output used, so that a branch not taken cannot leak a NaN."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import numpy_float, shape_of
from ..core.op import Kind
from ..core.standin import Array
from .accumulate import OUTPUT, Deferred, accumulate
from .graph import Leaf, Node

# A zero in the other argument makes the result independent of the one at this position.
_ANNULLED = {("multiply", 0), ("multiply", 1), ("divide", 1), ("power", 1)}


@dataclass
class Masked:
    """A gradient with its mask, or None if all is used. A compiled loop takes and gives these."""

    grad: Array
    used: Array | None = None

    def __add__(self, other: "Masked") -> "Masked":
        is_whole = self.used is None or other.used is None
        return Masked(self.grad + other.grad, None if is_whole else self.used | other.used)  # type: ignore[operator]


class Masks:
    """Goes back through the graph beside the gradient, with a mask of the entries in use.

    A zero gradient is not enough to tell: `0 * inf` must stay NaN where the zero is an accident.
    An op that only moves or selects entries passes a mask back by its own derivative rule.
    """

    def __init__(
        self, order: list[Node], used: Array | None, is_recorded: bool, asked: Iterable[Node] = ()
    ) -> None:
        self.near_steep, self.is_recorded = near_steep(order), is_recorded
        self.masks: dict[Any, Array] = {}  # from users that work entry by entry
        self.counts: dict[Any, Any] = {} if used is None else {order[0]: used}  # from the rest
        self.all_used: set[Any] = {order[0]} if used is None else set()
        self.cares = _caring(reversed(order), set(asked))

    def around(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """The same chain rule, which passes nothing back from an entry that was not used."""

        def masked_rule(node: Node, g: Array, wanted: Any) -> list[tuple[int, Array]]:
            if node.op.name == "matmul" and node in self.near_steep and not all(node.parents):
                g = np.where(_has_a_nonzero_line(node), g, 0)
            mask = self.of(node)
            parts = rule(node, Masked(g, mask) if _is_of_a_loop(node) else g, wanted)
            moved: dict[Any, Any] = {}  # the mask, as a joint rule moves it back
            return [(i, self._follow(node, i, part, mask, moved)) for i, part in parts]

        return masked_rule

    def of(self, node: Node) -> Array | None:
        """A node's mask, once all that use it have had their turn. It can be asked for once."""
        if node in self.all_used or node not in self.cares:
            return None
        mask = self.masks.pop(node, None)
        if (count := self.counts.pop(node, None)) is not None:
            counted = (count.whole() if isinstance(count, Deferred) else count) != 0
            mask = counted if mask is None else mask | counted
        return None if type(mask) is np.ndarray and mask.all() else mask

    def _follow(self, node: Node, position: int, part: Array, mask: Array, moved: Any) -> Array:
        """Note which of the parent's entries this node used, and zero the others in `part`."""
        op, parent, like = node.op, node.parents[position], node.args[position]
        if type(part) is Masked:
            if part.used is None:
                self.all_used.add(parent)
            elif parent in self.cares:
                count = part.used.astype(np.float32)
                self.counts[parent] = accumulate(self.counts.get(parent), count, like)
            return part.grad
        if node in self.near_steep:
            if (depends := depends_on(node, position, self.is_recorded)) is not None:
                mask = depends if mask is None else mask & depends
        if mask is not None and op.kind is Kind.ELEMENTWISE:
            part = np.where(mask, part, 0)
        if parent not in self.cares or parent in self.all_used:
            return part
        in_step = op.pointwise and op.kind is not Kind.SELECTS
        if op.kind is Kind.MIXES or (mask is None and op.kind is not Kind.SELECTS):
            self.all_used.add(parent)
        elif in_step and shape_of(like) == shape_of(node.out):
            earlier = self.masks.get(parent, mask)
            self.masks[parent] = mask if earlier is mask else earlier | mask
        else:
            ones = np.ones(shape_of(node.out), "f4") if mask is None else mask.astype(np.float32)
            count = ones if in_step else _moved_back(node, position, ones, moved)
            self.counts[parent] = accumulate(self.counts.get(parent), count, like)
        return part


def _moved_back(node: Node, position: int, mask: Array, moved: dict[Any, Any]) -> Any:
    op, given = node.op, map(numpy_float, (node.out, *node.args))
    if not op.joint:
        return op.rules[position](mask, *given, **node.settings)
    if not moved:
        moved.update(enumerate(op.rules[0](mask, *given, **node.settings)))
    return moved[position]


def depends_on(node: Node, position: int, is_recorded: bool) -> Array | None:
    """Where the result depends on this argument at all, as `d * 0` does not depend on `d`."""
    if (node.op.name, position) not in _ANNULLED:
        return None
    own, other, data = node.parents[position], node.parents[1 - position], node.args[1 - position]
    apart = isinstance(own, Leaf) and isinstance(other, Leaf) and own is not other
    if not (other is None or (apart and not is_recorded)):
        return None  # that zero may be an accident, as in sqrt(x * x)
    if (type(data) in (int, float) and data) or hasattr(data, "requires_grad"):
        return None
    return np.broadcast_to(np.not_equal(data, 0), shape_of(node.out))


def _has_a_nonzero_line(node: Node) -> Array:
    """For a product with data, the entries that do not come from a row or a column of zeros."""
    x, y = node.args
    data, axis = (x, -1) if node.parents[0] is None else (y, max(-2, -y.ndim))
    return np.any(data != 0, axis=axis, keepdims=x.ndim > 1 and y.ndim > 1)


def _is_of_a_loop(node: Any) -> bool:
    return node.op is OUTPUT and node.parents[0] is not None and bool(node.parents[0].op.after_pass)


def _caring(leaves_first: Iterable[Node], cares: set[Node]) -> set[Node]:
    """These nodes, and those from which a mask could reach one, or an op with slopes to hide."""
    for node in leaves_first:
        kind = node.op.kind if node.op else Kind.MIXES
        if (
            kind is Kind.ELEMENTWISE
            or _is_of_a_loop(node)
            or (kind is not Kind.MIXES and cares.intersection(node.parents))
        ):
            cares.add(node)
    return cares


def near_steep(order: list[Node]) -> set[Node]:
    """The nodes that an infinite slope can reach, and those whose masks can reach one."""
    steep = {node for node in order if node.op and node.op.steep and not is_whole_power(node)}
    if not steep:
        return steep
    before: set[Node | None] = set(steep)
    after = set(steep)
    for node in order:
        if node in before and node.op and node.op.kind is not Kind.MIXES:
            before.update(node.parents)
    for node in reversed(order):
        if not after.isdisjoint(node.parents) and node.op.kind is not Kind.MIXES:
            after.add(node)
    return {node for node in order if node in before or node in after}


def is_whole_power(node: Node) -> bool:
    exponent = node.args[-1]
    is_fixed = node.parents[-1] is None and type(exponent) in (int, float)
    return node.op.name == "power" and is_fixed and exponent % 1 == 0
