"""Which entries of a result depend on an argument at all, as `d * 0` and `inf / s` do not.

Only a number that cannot change counts. The zero in `x * x` at 0 is an accident.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import numpy_float, shape_of
from ..core.op import Kind, bind_with
from ..core.presuming import innermost
from ..core.standin import Array, StandIn
from .graph import Leaf, Node

# A mask is an array of booleans that broadcasts. These two are told by identity, to save work.
ALL, NONE = np.True_, np.False_


def simplest(mask: Array) -> Array:
    """The same mask, as ALL or NONE if it is known to be one of them."""
    if type(mask) is not np.ndarray:
        return mask if isinstance(mask, StandIn) else ALL if mask else NONE
    count = np.count_nonzero(mask)
    return NONE if not count else ALL if count == mask.size else mask


def both(a: Array, b: Array) -> Array:
    return b if a is ALL or b is NONE else a if b is ALL or a is NONE else a & b


def either(masks: Iterable[Array]) -> Array:
    found = NONE
    for mask in masks:
        if mask is ALL:
            return ALL
        found = found if mask is NONE else mask if found is NONE else found | mask
    return found


def marked(mask: Array, like: Array, mark: float = 1) -> Array:
    """A mask as numbers in the shape of an array, for an op or a rule to carry along."""
    return np.broadcast_to(np.where(mask, np.float32(mark), np.float32(0)), shape_of(like))


def cleaned(x: Array, mask: Array) -> Array:
    """`x` with a zero for each NaN or infinity outside the mask."""
    return x if mask is ALL else np.where(mask | np.isfinite(x), x, 0)


class Dependence:
    """Goes forward through a graph, with a mask of the entries that can change.

    `known` has those of the inputs of a loop's body. All of any other leaf can change.
    """

    def __init__(self, order: list[Node], is_recorded: bool, known: Any = ()) -> None:
        self.is_recorded = is_recorded
        self.is_final = True  # or else a loop's body may yet be differentiated by its constants
        self.changing: dict[Node | None, Array] = dict(known)
        for node in (node for node in reversed(order) if node.op):
            given = [self._can_change(node, i) for i in range(len(node.args))]
            if node.op.spreads:
                self.changing[node] = node.op.spreads(given, node.out, *node.args, **node.settings)
            elif type(given[0]) is tuple:  # this is one of a loop's results
                self.changing[node] = simplest(given[0][node.settings["position"]])
            else:
                # A slope of 0 at a kink is a convention: `sign(x)` at 0 does change.
                at_a_kink = node.op.kinked and node.op.pointwise
                reached = given if at_a_kink else self.carried(node, given)
                self.changing[node] = simplest(either(reached))

    def _can_change(self, node: Node, position: int) -> Array:
        if (parent := node.parents[position]) is not None:
            return self.changing.get(parent, ALL)
        data = innermost(node.args[position])
        if hasattr(data, "requires_grad"):  # an outer derivative will change it
            return ALL
        self.is_final &= not getattr(data, "level", 0)
        return NONE

    def _fixed_beside(self, node: Node, position: int) -> Array:
        """Where the other argument stays as it is while the one at this position changes."""
        own, other = node.parents[position], node.parents[1 - position]
        are_apart = isinstance(own, Leaf) and isinstance(other, Leaf) and own is not other
        if are_apart and not self.is_recorded:
            return ALL
        mask = self._can_change(node, 1 - position)
        return NONE if mask is ALL else ~mask

    def on(self, node: Node, position: int) -> Array:
        """Where the result of an op that works entry by entry depends on this argument."""
        test = node.op.absorbing[position] if node.op.absorbing else None
        if test is None or (fixed := self._fixed_beside(node, position)) is NONE:
            return ALL
        absorbs = both(fixed, simplest(test(node.out, node.args[1 - position])))
        return ALL if absorbs is NONE else simplest(~(absorbs & np.equal(node.out, node.out)))

    def partners(self, node: Node, position: int) -> Array:
        """For a product, the entries of the other factor that are not zero for good."""
        if position > 1 or (fixed := self._fixed_beside(node, position)) is NONE:
            return ALL
        return simplest(~both(fixed, np.equal(node.args[1 - position], 0)))

    def through_product(self, node: Node, position: int, entries: Array) -> Array:
        """Where a product depends on some entries of one argument."""
        masks = [entries, self.partners(node, position)]
        if position > 1 or (masks[0] is masks[1] is ALL):
            reached = entries
        else:
            reached = _product(node, masks[:: 1 - 2 * position]) != 0
        for i in (0, 1):  # an infinite term swallows the others
            if i != position and (fixed := self._fixed_beside(node, 1 - i)) is not NONE:
                if (infinite := simplest(both(fixed, np.isinf(node.args[i])))) is not NONE:
                    swallowed = _product(node, [infinite, ALL][:: 1 - 2 * i]) != 0
                    reached = reached & ~(swallowed & np.isinf(node.out))
        return reached

    def carried(self, node: Node, given: Sequence[Array]) -> list[Array]:
        """From masks of the arguments, those of the entries of the result that they reach."""
        op, pairs = node.op, list(enumerate(given))
        if op.bilinear:
            return [x if x is NONE else self.through_product(node, i, x) for i, x in pairs]
        if is_entrywise(node):
            return [x if x is NONE else both(x, self._passed(node, i)) for i, x in pairs]
        if op.reaches:
            fixed = [~self._can_change(node, i) for i, _ in pairs]
            found = op.reaches(given, fixed, node.out, *node.args, **node.settings)
            return [x if x is NONE else simplest(found[i]) for i, x in pairs]
        if not op.linear or (
            given[0] is ALL and (op.view or op.kind is Kind.MOVES) and not op.joint
        ):
            return [ALL]
        reached = _moved(node, given)
        if op.kind is Kind.MOVES and not op.view and simplest(np.isinf(node.out)) is not NONE:
            infinite = [~self._can_change(node, i) & np.isinf(x) for i, x in enumerate(node.args)]
            reached = reached & ~(_moved(node, infinite) & np.isinf(node.out))  # as in a product
        return [reached]

    def _passed(self, node: Node, position: int) -> Array:
        if node.op.kind is not Kind.SELECTS:
            return self.on(node, position)
        numbers = map(numpy_float, (node.out, *node.args))
        return node.op.rules[position](marked(ALL, node.out), *numbers, **node.settings) != 0


def is_entrywise(node: Node) -> bool:
    """Whether each of the node's rules only multiplies by a slope."""
    return node.op.pointwise and not node.op.joint and type(node.out) is not tuple


def linear_map(node: Node, arrays: Sequence[Array]) -> Any:
    """The node's op with its settings, on other arrays, which it leaves as they are."""
    settings = {name: setting for name, setting in node.settings.items() if name != "in_place"}
    return bind_with(list(settings.values()), node.op, arrays, settings)


def _moved(node: Node, masks: Sequence[Array]) -> Array:
    marks = [marked(mask, arg, np.nan) for mask, arg in zip(masks, node.args)]
    return linear_map(node, marks) != 0  # NaNs, unlike ones, cannot cancel


def _product(node: Node, masks: Sequence[Array]) -> Array:
    return linear_map(node, list(map(marked, masks, node.args)))
