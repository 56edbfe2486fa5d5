"""Which entries the output used, so that what was not used cannot leak a NaN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.arrays import numpy_float, shape_of
from ..core.op import Kind, unmasked
from ..core.op import Masked as Masked
from ..core.presuming import is_on_trial
from ..core.standin import Array
from ..ops.indexing import SETITEM
from .accumulate import OUTPUT, Deferred, accumulate, fitted
from .dependence import ALL, Dependence, both, cleaned, either, marked, simplest
from .graph import Node, Result

Parts = list[tuple[int, Array]]
ChainRule = Callable[[Node, Array, Any], Parts]


class Masks:
    """Goes back through the graph beside the gradient, with a mask of the entries in use.

    A zero gradient is not enough to tell: `0 * inf` must stay NaN where the zero is an accident.
    `asked` are the inputs of a loop's body, whose masks go on to the step before. Unless they are
    `thorough`, masks stop at a write or an op that mixes entries, and take no notice of the data.
    """

    def __init__(
        self,
        order: list[Node],
        used: Array | None,
        is_recorded: bool,
        asked: Iterable[Node] = (),
        thorough: bool | None = None,
        changing: Any = (),
    ) -> None:
        if thorough is None:  # a compiled loop is first tried with the masks that cost least
            thorough = not is_on_trial()
        self.depends = Dependence(order, is_recorded, changing) if thorough else None
        self.masks: dict[Any, Array] = {}  # from users that work entry by entry
        self.counts: dict[Any, Any] = {} if used is None else {order[0]: used}  # from the rest
        # The nodes from which a mask can reach something to hide.
        self.cares = set(asked if thorough else ())
        for node in reversed(order):
            if node.op and self._can_hide(node):
                self.cares.add(node)

    def _can_hide(self, node: Node) -> bool:
        if node.op.kind is Kind.MIXES or node.op is SETITEM:
            return bool(self.depends) or node.op is OUTPUT
        return node.op.kind is Kind.ELEMENTWISE or not self.cares.isdisjoint(node.parents)

    def around(self, rule: ChainRule) -> ChainRule:
        """The same chain rule, which passes nothing back from an entry that was not used."""

        def masked_rule(node: Node, g: Array, wanted: Any) -> Parts:
            op, mask = node.op, self._take(node)
            if op is OUTPUT:  # the mask stays with the gradient, until all the results have met
                return rule(node, Masked(g, None if mask is ALL else mask), wanted)
            if op.bilinear and self.depends:
                positions = [i for i, parent in enumerate(node.parents) if parent in wanted]
                return [(i, self._by_factor(rule, node, i, g, mask)) for i in positions]
            masks = [mask]
            if type(g) is tuple:
                masks = [unmasked(each)[1] for each in g if each is not None]
                if op.spreads:
                    g = g, self.depends and self.depends.changing[node]
                elif not op.takes_masks:
                    g = tuple(unmasked(x)[0] for x in g)
            elif op.takes_masks and self.depends and mask is not ALL:
                g = Masked(g, mask)
            parts = self._within_reach(rule, node, g, wanted)
            if op.pointwise and op.kind is not Kind.SELECTS:
                return [(i, self._by_slope(node, i, part, g, either(masks))) for i, part in parts]
            if op.linear or op.kind is not Kind.MIXES:
                self._move_back(node, [i for i, _ in parts], mask)
                return parts
            return [(i, self._by_mixing(node, i, part, masks)) for i, part in parts]

        return masked_rule

    def of(self, node: Node) -> Array | None:
        """A node's mask, or None if all is used. It can be asked for once, after all its users."""
        return None if (mask := self._take(node)) is ALL else mask

    def _take(self, node: Node) -> Array:
        mask, count = self.masks.pop(node, None), self.counts.pop(node, None)
        if node not in self.cares or mask is ALL or (mask is None and count is None):
            return ALL
        if count is not None:
            counted = (count.whole() if isinstance(count, Deferred) else count) != 0
            mask = counted if mask is None else mask | counted
        return ALL if simplest(mask) is ALL else mask

    def _note(self, node: Node, position: int, mask: Array) -> None:
        """Add to the entries of an argument that are used. The mask may be broadcast."""
        parent, like = node.parents[position], node.args[position]
        earlier = self.masks.get(parent, mask)
        if parent not in self.cares or earlier is ALL or mask is ALL:
            self.masks[parent] = ALL
        elif shape_of(mask) == shape_of(like):
            self.masks[parent] = mask if earlier is mask else earlier | mask
        else:
            self.counts[parent] = accumulate(self.counts.get(parent), mask.astype("f4"), like)

    def _only(self, mask: Array, part: Array) -> Array:
        """A gradient with zeros outside the mask."""
        if mask is ALL:
            return part
        if self.depends and not self.depends.is_final:
            mask = mask | np.isfinite(part)  # these are zeros already, but have slopes of their own
        return np.where(mask, part, 0)

    def _within_reach(self, rule: ChainRule, node: Node, g: Array, wanted: Any) -> Parts:
        """The rule's parts. A result that an argument cannot change passes no NaN back to it."""
        if not (node.op.reaches and self.depends):
            return rule(node, g, wanted)
        reached, parts = self.depends.carried(node, [ALL] * len(node.args)), []
        for i, parent in enumerate(node.parents):
            if parent in wanted:
                grad, used = unmasked(g)
                grad = cleaned(grad, _or_infinite(reached[i], node, grad))
                given = Masked(grad, used) if type(g) is Masked else grad
                parts.append((i, dict(rule(node, given, {parent}))[i]))
        return parts

    def _by_slope(self, node: Node, position: int, part: Array, g: Array, mask: Array) -> Array:
        depends = self.depends.on(node, position) if self.depends else ALL
        mask = both(mask, _or_infinite(depends, node, g))
        self._note(node, position, mask)
        return part if node.op.linear and depends is ALL else self._only(mask, part)

    def _move_back(self, node: Node, positions: list[int], mask: Array) -> None:
        """An op that moves, adds or selects entries passes a mask back by its own rule."""
        op, moved = node.op, None
        for i in positions:
            parent, like = node.parents[i], node.args[i]
            if mask is ALL and op.kind is Kind.MOVES:
                self.masks[parent] = ALL
            elif parent in self.cares and self.masks.get(parent) is not ALL:
                if moved is None or not op.joint:
                    given = (
                        marked(mask, node.out, np.nan),
                        *map(numpy_float, (node.out, *node.args)),
                    )
                    moved = op.rules[0 if op.joint else i](*given, **node.settings)
                count = moved[i] if op.joint else moved
                self.counts[parent] = accumulate(self.counts.get(parent), count, like)

    def _by_mixing(self, node: Node, position: int, part: Array, masks: list[Array]) -> Array:
        """By what the op says that it reads. If it does not say, any entry reads all."""
        if type(part) is Masked:  # from a loop, which has followed the masks itself
            self._note(node, position, unmasked(part)[1])
            return part.grad
        read = ALL
        if self.depends and not any(mask is ALL for mask in masks):
            reads = node.op.reads or (lambda used, *args, **_: [np.any(used)] * len(args))
            read = simplest(either(reads(x, *node.args, **node.settings)[position] for x in masks))
        if self.depends and node.op.may_skip:  # had it read a NaN, that one's gradient would be NaN
            read = both(read, simplest(~np.isnan(node.args[position]) | (part != 0)))
        self._note(node, position, read)
        return self._only(read, part)

    def _by_factor(
        self, rule: ChainRule, node: Node, position: int, g: Array, mask: Array
    ) -> Array:
        """A product's rule sums over terms, so those that are not used are cleaned beforehand."""
        assert self.depends
        partners, seen = self.depends.partners(node, position), node
        if (depends := simplest(self.depends.through_product(node, position, ALL))) is not ALL:
            mask = both(mask, _or_infinite(depends, node, g))
            g = cleaned(g, mask)
        if position < 2 and mask is not ALL:
            args, other = list(node.args), 1 - position
            args[other] = cleaned(args[other], _met(node, other, mask, ALL))
            seen = Result(node.op, node.parents, args, node.settings, node.out)
        part = dict(rule(seen, g, {node.parents[position]}))[position]
        read = _met(node, position, mask, partners)
        self._note(node, position, read)
        return self._only(read, part)


def _or_infinite(depends: Array, node: Node, g: Array) -> Array:
    """An infinite result that does count keeps the gradient that its rule gives."""
    return ALL if depends is ALL else depends | (np.isinf(node.out) & ((g > 0) | (g < 0)))


def _met(node: Node, position: int, used: Array, partners: Array) -> Array:
    """The entries of a factor that meet one of these partners, in a result that is used."""
    if used is ALL and partners is ALL:
        return ALL
    factors = [marked(ALL if i == position else partners, x) for i, x in enumerate(node.args[:2])]
    given = marked(used, node.out), node.out, *factors, *node.args[2:]
    terms = node.op.rules[position](*given, **node.settings)
    return simplest(fitted(terms, node.args[position]) != 0)
