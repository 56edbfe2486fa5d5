"""The backward pass: the chain rule, applied from the output to the leaves."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import numpy_float, unboxed
from ..core.modes import keeps_inner_grads, watcher
from ..core.standin import Array, StandIn
from ..ops.indexing import Scattered
from ..ops.registry import Kind
from ..transforms.batching import Batched
from .accumulate import add_part
from .graph import Leaf, Node, ScalarResult, birth, outputs_first
from .masks import Usage
from .pairing import check_pairing
from .squares import smoothed

Lift = Callable[[Array, Node | None], Array]
_MOVES, _SELECTS = Kind.MOVES, Kind.SELECTS  # an enum's members are slow to look up


def backward(root: Node, seed: Array) -> None:
    """Add to each leaf's gradient, and show this pass's gradient on the inner nodes."""
    light = type(seed) is float and not watcher.get()
    if light and type(root) is ScalarResult and _scalar_backward(root, seed):
        return
    order = outputs_first(root)
    ends = None if keeps_inner_grads.get() else {node for node in order if not node.op}
    for node, grad in flow(order, numpy_float(seed), ends).items():
        if type(node) is Leaf:
            _give(node, grad if type(grad) is ndarray and grad.ndim else unboxed(grad))
        else:
            node.grad, node.grad_exposed = grad, False


def _give(leaf: Leaf, grad: Array) -> None:
    leaf.grad = leaf.grad + grad if leaf.unspent else grad
    leaf.unspent, leaf.grad_exposed = True, False


@np.errstate(all="ignore")
def flow(
    order: list[Node],
    seed: Array,
    ends: Collection[Node] | None = None,
    lift: Lift | None = None,
    used: Array | None = None,
) -> dict[Node, Array]:
    """The gradient at every node of `order`, or only at `ends`, from `seed` at its first.

    `lift` turns saved numbers back into Values, so that the pass is itself recorded. `used` marks
    the entries of the seed that count.
    """
    check_pairing(order)
    if lift:
        order = smoothed(order, ends or ())
    if watch := watcher.get():
        with watch.backward_pass():
            return _sweep(order, seed, ends, lift, Usage(order, used, bool(lift)), watch.backward)
    ops = [node.op for node in order if node.op]
    if used is None and not any([op.kind is _SELECTS or op.steep for op in ops]):
        return _sweep(order, seed, ends, lift)
    if lift is None and not isinstance(getattr(order[0], "out", None), StandIn):
        # Following unused entries costs time and matters only once a NaN appears, so try without.
        grads = _sweep(order, seed, ends)
        results = grads.values() if ends else (grads[node] for node in order if not node.op)
        if not any(map(_may_hold_nan, results)):
            return grads
    return _sweep(order, seed, ends, lift, Usage(order, used, bool(lift)))


def _may_hold_nan(grad: Array) -> bool:
    numbers = grad.rows if isinstance(grad, Batched) else grad
    if isinstance(numbers, StandIn):
        return True
    square = np.vdot(numbers, numbers) if type(numbers) is ndarray else numbers
    return square != square


def _sweep(
    order: list[Node],
    seed: Array,
    ends: Collection[Node] | None,
    lift: Lift | None = None,
    usage: Usage | None = None,
    inspect: Callable[[Node, Array], None] | None = None,
) -> dict[Node, Array]:
    wanted = set(order) if ends else None
    grads = {order[0]: seed}
    pieces: dict[Node, Scattered] = {}
    for node in order:
        if pieces and node in pieces:
            add_part(grads, pieces, node, pieces.pop(node).dense())
        op = node.op
        if op is None or node not in grads:
            continue
        out, args, settings = node.out, node.args, node.settings
        if lift:
            out, args = lift(out, node), tuple(map(lift, args, node.parents))
        elif type(out) is not ndarray and isinstance(out, float) and op.kind is not _MOVES:
            out, args = numpy_float(out), tuple(map(numpy_float, args))
        g = grads.pop(node) if ends and node not in ends else grads[node]
        given = (usage.before_rule(node, g) if usage else g, out) + args
        parts = op.rules[0](*given, **settings) if op.variadic else None
        position = -1
        for parent in node.parents:
            position += 1
            if parent is None or (wanted and parent not in wanted):
                continue
            if parts is None:
                rule = op.rules[position]
                part = rule(*given, **settings) if settings else rule(*given)
            else:
                part = parts[position]
            if usage:
                part = usage.follow(node, position, parent, part)
                if inspect:
                    inspect(node, part)
            like = args[position]
            plain = type(part) is type(like) is ndarray
            if plain and part.shape == like.shape and part.dtype is like.dtype:
                grads[parent] = grads[parent] + part if parent in grads else part
            else:
                add_part(grads, pieces, parent, part, like)
    return grads


@np.errstate(all="ignore")
def _scalar_backward(root: ScalarResult, seed: float) -> bool:
    """The same pass on Python floats. It declines if it meets a tensor or a NaN."""
    visit = object()
    inner: list[Any] = []
    totals: dict[Any, float] = {}
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if type(node) is ScalarResult:
            if node.visit is not visit:
                node.visit, node.grad = visit, 0.0
                inner.append(node)
                pending.append(node.left)
                pending.append(node.right)
        elif type(node) is Leaf:
            totals[node] = 0.0
        elif node is not None:
            return False

    inner.sort(key=birth, reverse=True)
    root.grad = seed
    try:
        for node in inner:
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
            parent = node.right
            if parent is not None:
                part = rules[1](g, node.out, node.x, y)
                if type(parent) is Leaf:
                    totals[parent] += part
                else:
                    parent.grad += part
    except ArithmeticError:
        return False
    if any(total != total for total in totals.values()):
        return False
    for leaf, total in totals.items():
        _give(leaf, float(total))
    return True
