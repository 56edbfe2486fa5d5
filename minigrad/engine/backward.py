"""The backward pass: the chain rule, applied from the output to the leaves.

For `x * x + x` at x = 3, with g for the gradient of a node:

    add        has g = 1, the seed.  Its rules pass 1 to the product, and 1 to x.
    multiply   has g = 1.            Its rules pass g * 3 to x, and g * 3 to x again.
    x          has g = 1 + 3 + 3 = 7.
"""

from collections.abc import Callable, Container
from typing import Any

from numpy import ndarray

from ..core.arrays import numpy_float
from ..core.op import Kind
from ..core.standin import Array
from .accumulate import Deferred, accumulate
from .graph import Leaf, Node, mark_stale, outputs_first
from .safeguards import safeguarded

_MOVES = Kind.MOVES


def backward(root: Node, seed: Array) -> None:
    """Give each node its gradient, where that of `root` is `seed`."""
    order = outputs_first(root)
    is_reused = False
    for node, grad in backpropagate(order, seed, chain_rule, None).items():
        if type(node) is Leaf:
            node.receive(grad)
        else:  # an inner node shows only the latest pass
            is_reused = is_reused or node.grad is not None
            node.grad, node.grad_exposed = grad, False
    if is_reused:
        mark_stale(root)


@safeguarded  # keeps NaN out of branches not taken, by wrapping `rule`
def backpropagate(
    order: list[Node], seed: Array, rule: Callable[..., Any], keep: Container[Node] | None
) -> dict[Node, Array]:
    """The gradient of each node, or of those to `keep`, from `seed` at the first.

    A node comes after all that used it, so by its turn its gradient is complete.
    """
    grads: dict[Any, Array] = {order[0]: seed}
    wanted = set(order)
    for node in order:
        g = grads.get(node)
        if isinstance(g, Deferred):  # in pieces, as from x[0] and x[1]
            g = grads[node] = g.whole()
        if g is None or node.op is None:
            continue
        for i, part in rule(node, g, wanted):
            parent, x = node.parents[i], node.args[i]
            if type(part) is type(x) is ndarray and part.shape == x.shape and part.dtype is x.dtype:
                grads[parent] = grads[parent] + part if parent in grads else part
            else:  # it was broadcast, say, which has to be undone first
                grads[parent] = accumulate(grads.get(parent), part, x)
        if keep is not None and node not in keep:
            del grads[node]  # which frees its memory
    return grads


def chain_rule(node: Node, g: Array, wanted: Container[Node | None]) -> list[tuple[int, Array]]:
    """Each wanted parent's position, and its part of the node's gradient `g` by the op's rule."""
    op, out, args, settings = node.op, node.out, node.args, node.settings
    if type(out) is not ndarray and op.kind is not _MOVES and isinstance(out, float):
        g, out, *args = map(numpy_float, (g, out, *args))  # Python's 1 / 0 raises; NumPy's is inf
    parts = []
    if op.joint:  # one rule for all its arguments, as `concatenate` has
        for i, part in enumerate(op.rules[0](g, out, *args, **settings)):
            if part is not None and node.parents[i] in wanted:
                parts.append((i, part))
    elif len(args) == 2 and not settings:  # as for `x * y`, which is quicker spelled out
        (x, y), (left, right) = args, node.parents
        if left in wanted:
            parts.append((0, op.rules[0](g, out, x, y)))
        if right in wanted:
            parts.append((1, op.rules[1](g, out, x, y)))
    else:
        given = g, out, *args
        for i, parent in enumerate(node.parents):
            if parent in wanted:
                parts.append((i, op.rules[i](*given, **settings)))
    return parts
