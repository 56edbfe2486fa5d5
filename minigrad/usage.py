"""Which entries the output used, so that a branch not taken cannot leak a NaN."""

from collections.abc import Iterable

import numpy as np

from .arrays import numpy_float, shape_of
from .graph import Node
from .ops.indexing import Scattered
from .ops.registry import Kind
from .standin import Array
from .totals import add_part


class Usage:
    """Goes back through the graph beside the gradient, with a mask of the entries in use.

    A zero gradient is not enough to tell: `0 * inf` must stay NaN where the zero is an accident.
    An op that only moves or selects entries passes a mask back by its own derivative rule.
    """

    def __init__(self, order: list[Node], used: Array | None) -> None:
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
