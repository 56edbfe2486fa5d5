"""The backward pass: the chain rule, applied from the output to the leaves."""

from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from .arrays import FLOAT64, numpy_float, settled, shape_of
from .graph import Leaf, Node, ScalarResult, outputs_first
from .ops.indexing import Scattered
from .ops.registry import Kind
from .standin import Array, StandIn

Lift = Callable[[Array, Node | None], Array]


def backward(root: Node, seed: Array) -> None:
    """Add to each leaf's gradient, and show this pass's gradient on the inner nodes."""
    if type(root) is ScalarResult and type(seed) is float and _scalar_backward(root, seed):
        return
    for node, grad in flow(outputs_first(root), numpy_float(seed)).items():
        if type(node) is Leaf:
            _give(node, settled(grad))
        else:
            node.grad, node.grad_lent = grad, False


def _give(leaf: Leaf, grad: Array) -> None:
    leaf.grad = leaf.grad + grad if leaf.unspent else grad
    leaf.unspent, leaf.grad_lent = True, False


@np.errstate(all="ignore")
def flow(
    order: list[Node],
    seed: Array,
    wanted: Container[Node] | None = None,
    lift: Lift | None = None,
    used: Array | None = None,
) -> dict[Node, Array]:
    """The gradient at every node of `order`, or at the `wanted` ones, from `seed` at its first.

    `lift` turns saved numbers back into Values, so that the pass is itself recorded. `used` marks
    the entries of the seed that count.
    """
    if lift is None:
        # Following unused entries costs time and matters only once a NaN appears, so try without.
        grads = _sweep(order, seed, wanted, None, None)
        if used is None and not any(node.op and node.op.kind is Kind.SELECTS for node in order):
            return grads
        ends = grads.values() if wanted else (grads[node] for node in order if not node.op)
        if not any(map(_may_hold_nan, ends)):
            return grads
    return _sweep(order, seed, wanted, lift, _Usage(order, used))


def _may_hold_nan(grad: Array) -> bool:
    if isinstance(grad, StandIn):
        return getattr(grad, "may_hold_nan", True)
    square = np.vdot(grad, grad)
    return square != square


def _sweep(
    order: list[Node],
    seed: Array,
    wanted: Container[Node] | None,
    lift: Lift | None,
    usage: "_Usage | None",
) -> dict[Node, Array]:
    grads = {order[0]: seed}
    pieces: dict[Node, Scattered] = {}
    for node in order:
        if node in pieces:
            _add(grads, pieces, node, pieces.pop(node).dense())
        op = node.op
        if op is None or node not in grads:
            continue
        g, out, args, parents = grads[node], node.out, node.args, node.parents
        if lift:
            out, args = lift(out, node), tuple(map(lift, args, parents))
        elif isinstance(out, float) and op.kind is not Kind.MOVES:
            out, args = numpy_float(out), tuple(map(numpy_float, args))
        parts = op.rules[0](g, out, *args, **node.settings) if op.variadic else None
        for position, parent in enumerate(parents):
            if parent is None or (wanted is not None and parent not in wanted):
                continue
            if parts is None:
                part = op.rules[position](g, out, *args, **node.settings)
            else:
                part = parts[position]
            if usage:
                part = usage.follow(node, position, parent, part)
            _add(grads, pieces, parent, part, args[position])
    return grads


def _add(
    totals: dict[Node, Array],
    pieces: dict[Node, Scattered],
    node: Node,
    part: Any,
    like: Any = None,
) -> None:
    """Add a part to a node's total, first giving it the shape and dtype of `like`."""
    if type(part) is Scattered:
        gathered = pieces.setdefault(node, part)
        if gathered is not part:
            gathered.pieces += part.pieces
            gathered.indices += part.indices
        return
    if like is not None:
        shape, dtype = ((), FLOAT64) if type(like) is float else (like.shape, like.dtype)
        if type(part) is float or part.shape != shape:
            part = unbroadcast(numpy_float(part), shape)
        if part.dtype != dtype:
            part = part.astype(dtype)
    totals[node] = totals[node] + part if node in totals else part


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes that broadcasting added, and repeat it along those it lacks."""
    extra = grad.ndim - len(shape)
    if extra > 0:
        grad = grad.sum(axis=tuple(range(extra)))
    if grad.shape != shape:
        axes = tuple(i for i in range(-grad.ndim, 0) if shape[i] == 1 and grad.shape[i] != 1)
        if axes:
            grad = grad.sum(axis=axes, keepdims=True)
        if grad.shape != shape:
            grad = np.broadcast_to(grad, shape)
    return grad


class _Usage:
    """Follows which entries the output used, so that a branch not taken cannot leak a NaN.

    A zero gradient is not enough to tell: `0 * inf` must stay NaN where the zero is an accident.
    An op that only moves or selects entries passes a mask back by its own derivative rule.
    """

    def __init__(self, order: list[Node], used: Array | None) -> None:
        self.counts: dict[Node, Array] = {} if used is None else {order[0]: used}
        self.pieces: dict[Node, Scattered] = {}
        self.all_used = {order[0]} if used is None else set()
        self.cares = set(_caring(reversed(order)))
        self.node: Node | None = None

    def follow(self, node: Node, position: int, parent: Node, part: Array) -> Array:
        """Note which of the parent's entries this node used, and zero the others in `part`."""
        if node is not self.node:
            self.node, self.mask, self.moved = node, self._mask(node), None
        mask, kind = self.mask, node.op.kind
        if mask is not None and kind is Kind.ELEMENTWISE:
            part = np.where(mask != 0, part, 0)
        if parent not in self.cares or parent in self.all_used:
            return part
        if kind is Kind.MIXES or (mask is None and kind is not Kind.SELECTS):
            self.all_used.add(parent)
            return part
        if mask is None:
            mask = np.ones(shape_of(node.out), np.float32)
        if kind is not Kind.ELEMENTWISE:
            mask = self._moved(node, position, mask)
        _add(self.counts, self.pieces, parent, mask, node.args[position])
        return part

    def _mask(self, node: Node) -> Array | None:
        if node in self.all_used or node not in self.cares:
            return None
        if node in self.pieces:
            _add(self.counts, self.pieces, node, self.pieces.pop(node).dense())
        mask = self.counts.pop(node)
        return None if type(mask) is np.ndarray and mask.all() else (mask != 0).astype(np.float32)

    def _moved(self, node: Node, position: int, mask: Array) -> Array:
        op, args = node.op, map(numpy_float, node.args)
        if not op.variadic:
            moved = op.rules[position](mask, node.out, *args, **node.settings)
            return moved if type(moved) is Scattered else abs(moved)
        self.moved = self.moved or op.rules[0](mask, node.out, *args, **node.settings)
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


def _scalar_backward(root: ScalarResult, seed: float) -> bool:
    """The same pass on Python floats. It declines if it meets a tensor or a NaN."""
    visit = object()
    inner: list[Any] = [root]
    leaves = []
    for node in inner:
        for parent in (node.left, node.right):
            if parent is None:
                continue
            if type(parent) is ScalarResult:
                if parent.visit is visit:
                    parent.waiting += 1
                else:
                    parent.visit, parent.waiting, parent.grad = visit, 1, 0.0
                    inner.append(parent)
            elif type(parent) is not Leaf:
                return False
            elif parent.visit is not visit:
                parent.visit = visit
                leaves.append(parent)

    totals = dict.fromkeys(leaves, 0.0)
    root.grad = seed
    ready: list[Any] = [root]
    try:
        for node in ready:
            g, y, rules = node.grad, node.y, node.op.rules
            parent = node.left
            if parent is not None:
                part = (
                    rules[0](g, node.out, node.x) if y is None else rules[0](g, node.out, node.x, y)
                )
                if type(parent) is Leaf:
                    totals[parent] += part
                else:
                    parent.grad += part
                    parent.waiting -= 1
                    if not parent.waiting:
                        ready.append(parent)
            parent = node.right
            if parent is not None:
                part = rules[1](g, node.out, node.x, y)
                if type(parent) is Leaf:
                    totals[parent] += part
                else:
                    parent.grad += part
                    parent.waiting -= 1
                    if not parent.waiting:
                        ready.append(parent)
    except ArithmeticError:
        return False
    if any(total != total for total in totals.values()):
        return False
    for leaf, total in totals.items():
        _give(leaf, float(total))
    return True
