"""Which entries the output used, so that a branch not taken cannot leak a NaN."""

from collections.abc import Iterable

import numpy as np

from ..core.arrays import numpy_float, shape_of
from ..core.standin import Array
from ..ops.indexing import Scattered
from ..ops.registry import Kind
from .accumulate import add_part
from .graph import Leaf, Node

# A zero in the other argument makes the result independent of the one at this position.
_ANNULLED = {("multiply", 0), ("multiply", 1), ("divide", 1), ("power", 1)}


class Usage:
    """Goes back through the graph beside the gradient, with a mask of the entries in use.

    A zero gradient is not enough to tell: `0 * inf` must stay NaN where the zero is an accident.
    An op that only moves or selects entries passes a mask back by its own derivative rule.
    """

    def __init__(self, order: list[Node], used: Array | None, is_recorded: bool) -> None:
        self.near_steep, self.is_recorded = _near_steep(order), is_recorded
        self.masks: dict[Node, Array] = {}  # from users that work entry by entry
        self.counts: dict[Node, Array] = {} if used is None else {order[0]: used}  # from the rest
        self.pieces: dict[Node, Scattered] = {}
        self.all_used = {order[0]} if used is None else set()
        self.cares = set(_caring(reversed(order)))
        self.node: Node | None = None  # the node in hand, with its mask and that mask moved back
        self.mask: Array | None = None
        self.moved: list[Array] | None = None

    def follow(self, node: Node, position: int, parent: Node, part: Array) -> Array:
        """Note which of the parent's entries this node used, and zero the others in `part`."""
        if node is not self.node:
            self.node, self.mask, self.moved = node, self._mask(node), None
        mask, kind, like = self.mask, node.op.kind, node.args[position]
        if node in self.near_steep and (depends := self._depends(node, position)) is not None:
            mask = depends if mask is None else mask & depends
        if mask is not None and kind is Kind.ELEMENTWISE:
            part = np.where(mask, part, 0)
        if parent not in self.cares or parent in self.all_used:
            return part
        in_step = kind is Kind.ELEMENTWISE or (kind is Kind.MOVES and node.op.scalar is not None)
        if kind is Kind.MIXES or (mask is None and kind is not Kind.SELECTS):
            self.all_used.add(parent)
        elif in_step and shape_of(like) == shape_of(node.out):
            earlier: Array = self.masks.get(parent, mask)
            self.masks[parent] = mask if earlier is mask else earlier | mask
        else:
            ones = (
                np.ones(shape_of(node.out), np.float32) if mask is None else mask.astype(np.float32)
            )
            count = ones if in_step else self._moved(node, position, ones)
            add_part(self.counts, self.pieces, parent, count, like)
        return part

    def _depends(self, node: Node, position: int) -> Array | None:
        """Where the result depends on this argument at all, as `d * 0` does not depend on `d`."""
        if (node.op.name, position) not in _ANNULLED:
            return None
        own, other, data = (
            node.parents[position],
            node.parents[1 - position],
            node.args[1 - position],
        )
        apart = isinstance(own, Leaf) and isinstance(other, Leaf) and own is not other
        if not (other is None or (apart and not self.is_recorded)):
            return None  # that zero may be an accident, as in sqrt(x * x)
        if type(data) in (int, float) and data:
            return None
        return np.broadcast_to(np.not_equal(data, 0), shape_of(node.out))

    def before_rule(self, node: Node, g: Array) -> Array:
        """The gradient of a product with data, less the entries that a line of zeros made."""
        if node.op.name != "matmul" or node not in self.near_steep or all(node.parents):
            return g
        (x, y), by_left = node.args, node.parents[0] is not None
        if by_left:
            depends = np.any(y != 0, axis=max(-2, -y.ndim), keepdims=x.ndim > 1 and y.ndim > 1)
        else:
            depends = np.any(x != 0, axis=-1, keepdims=x.ndim > 1 and y.ndim > 1)
        return np.where(depends, g, 0)

    def _mask(self, node: Node) -> Array | None:
        if node in self.all_used or node not in self.cares:
            return None
        if node in self.pieces:
            add_part(self.counts, self.pieces, node, self.pieces.pop(node).dense())
        mask = self.masks.pop(node, None)
        if node in self.counts:
            counted = self.counts.pop(node) != 0
            mask = counted if mask is None else mask | counted
        return None if type(mask) is np.ndarray and mask.all() else mask

    def _moved(self, node: Node, position: int, mask: Array) -> Array:
        op, out, args = node.op, numpy_float(node.out), map(numpy_float, node.args)
        if not op.variadic:
            moved = op.rules[position](mask, out, *args, **node.settings)
            return moved if type(moved) is Scattered else abs(moved)
        self.moved = self.moved or op.rules[0](mask, out, *args, **node.settings)
        return self.moved[position]


def _caring(leaves_first: Iterable[Node]) -> set[Node]:
    """The nodes from which a mask could reach an op with slopes to hide."""
    cares: set[Node] = set()
    for node in leaves_first:
        kind = node.op.kind if node.op else Kind.MIXES
        if kind is Kind.ELEMENTWISE or (
            kind is not Kind.MIXES and cares.intersection(node.parents)
        ):
            cares.add(node)
    return cares


def _near_steep(order: list[Node]) -> set[Node]:
    """The nodes that an infinite slope can reach, and those whose masks can reach one."""
    steep = {node for node in order if node.op and node.op.steep and not _is_whole_power(node)}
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


def _is_whole_power(node: Node) -> bool:
    exponent = node.args[-1]
    is_fixed = node.parents[-1] is None and type(exponent) in (int, float)
    return node.op.name == "power" and is_fixed and exponent % 1 == 0
