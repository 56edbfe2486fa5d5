"""Chooses the order of axes in memory for a whole graph, so that arrays are seldom turned.

A convolution gives its result with the channels last, and a `Turned` copy of it in NumPy's order.
Here each op that reads such a copy reads what was copied, and works in that order too. Its own
result is then a Turned copy. In the end, few of these copies are read, and only those are made.

An op on many short rows starts the same thing, with a long axis last, to fill its vectors.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .. import ir
from ..graph import Graph, Twins, is_a_turned_product
from ..ir import Expr, Shape, Turned, Window, squeezed
from .scans import trimmed

SHORT, LONG = 7, 256  # the lengths of axes that are better swapped


def follow(graph: Graph, node: Expr) -> Expr | None:
    """The rule that does so."""
    if not any(isinstance(x.base, Turned) for x in node.args) and long_axis(node) is None:
        return None
    args = [_seen(graph, arg) for arg in node.args]
    match node:
        case ir.Transposed() | ir.Map(name="copy") if args[0] is not node.args[0]:
            return graph.turned(args[0])
        case ir.Map() | ir.Reduce():
            axes = [_fastest(new) for old, new in zip(node.args, args) if new is not old]
            axis = next((axis for axis in axes if axis is not None), long_axis(node))
            return _with_last(graph, node, args, axis)
        case ir.Put(offsets=None):
            return _put(graph, node, *args)
        case ir.Matmul():
            a, b = args
            if len(b.shape) == 3 and b.window.strides[1] == 1 and not a.window.strides[0]:
                return graph.turned(graph.flipped(graph.matmul(*map(graph.flipped, (b, a)))))
            return graph.matmul(a, b)
        case ir.GatherMatmul() | ir.ScatterMatmul() | ir.Winograd():
            dense = [new if new.is_in_order else old for old, new in zip(node.args, args)]
            return graph.add(*node.form(tuple(dense)))
    return None


def settle(graph: Graph, node: Expr) -> Expr | None:
    """The rule that makes the copies that are left."""
    return graph.dense(node.args[0]) if isinstance(node, Turned) else None


def turn_products(nodes: list[Expr], outputs: Sequence[Expr]) -> tuple[list[Expr], Sequence[Expr]]:
    """Make a product the other way round, where only a turned copy of it is read.

    It is never made both ways, which round differently: its maximum might then equal no entry.
    """
    uses = Counter([*(arg for node in nodes for arg in node.args), *outputs])
    old, twins, turned = Graph(), Twins(Graph(), {}), {}
    for node in nodes:
        if isinstance(node, ir.Transposed) or node.name == "copy":
            view, product = node.args[0], node.args[0].base
            if is_a_turned_product(view) and uses[view] == uses[product] == 1:
                b, a = map(old.flipped, product.args)
                if not old.is_quicker_turned(a, b):
                    turned[node] = old.matmul(a, b)
    if not turned:
        return nodes, outputs
    for node in nodes:
        twins[node] = twins[turned.get(node, node)]
    outputs = [twins[node] for node in outputs]
    return trimmed(twins.graph.nodes, outputs), outputs


def long_axis(node: Expr) -> int | None:
    """The axis for the vectors to run along, if the op starts a run of work on many short rows.

    Such an op spreads out small arrays, which are cheap to turn, or a reduction as in a softmax.
    """
    if not isinstance(node, ir.Map) or len(lengths := squeezed(node.shape)) < 2:
        return None
    starts = 1 < max(x.base.size for x in node.args) < node.size
    starts |= any(isinstance(x.base, ir.Reduce) and x.base.size > SHORT for x in node.args)
    long = [axis for axis, length in enumerate(node.shape) if length >= LONG]
    return long[-1] if long and starts and lengths[-1] <= SHORT else None


def _fastest(view: Expr) -> int | None:
    """The axis along which a view's entries are neighbours, unless it repeats them."""
    strides = view.window.strides
    repeats = any(n > 1 and not step for n, step in zip(view.shape, strides))
    return strides.index(1) if 1 in strides and not repeats else None


def _order(shape: Shape, last: int | None) -> list[int]:
    """The axes with one moved to the end, if that moves any entry."""
    axes = list(range(len(shape)))
    if last is not None and squeezed(shape[last + 1 :]):
        axes.append(axes.pop(last))
    return axes


def _turned_back(graph: Graph, node: Expr, order: list[int]) -> Expr:
    if order == sorted(order):
        return node
    return graph.turned(graph.transpose(node, np.argsort(order)))


def _with_last(graph: Graph, node: ir.Map | ir.Reduce, args: list[Expr], axis: int | None) -> Expr:
    order = _order(node.domain, axis)
    args = [graph.transpose(arg, order) for arg in args]
    if isinstance(node, ir.Reduce):
        result = graph.reduce(node.how, args[0], map(order.index, node.axes))
    else:
        result = graph.map(node.name, *args, dtype=node.dtype)
    return _turned_back(graph, result, order)


def _put(graph: Graph, node: ir.Put, first: Expr, piece: Expr) -> Expr | None:
    """Padding, or the gradient of pooling. An array that has contents is not turned for it."""
    strides, axis = node.window.strides, None
    if first is not node.args[0]:
        axis = _fastest(first)
    elif first.number is not None or isinstance(first, ir.Empty):
        along = _fastest(piece) if piece is not node.args[1] else None
        is_slice = len(squeezed(piece.shape)) == len(squeezed(node.shape))
        if along is not None and is_slice and (step := node.where.strides[along]) in strides:
            axis = strides.index(step)
    order = _order(node.shape, axis)
    shape = tuple(node.shape[i] for i in order)
    blank = graph.add(ir.Empty, (), shape, node.dtype)
    where = _through(graph.transpose(blank, np.argsort(order)), piece.shape, node.where)
    if axis is None or where is None:
        return None
    first = blank if isinstance(first, ir.Empty) else graph.transpose(first, order)
    first = first if first.number is not None else graph.dense(first)
    loops = _order(piece.shape, where.strides.index(1) if 1 in where.strides else None)
    where = where._replace(strides=tuple(where.strides[i] for i in loops))
    result = graph.put(first, graph.transpose(piece, loops), where, node.mode)
    return _turned_back(graph, result, order)


def _seen(graph: Graph, node: Expr) -> Expr:
    """The same entries as a view of what a Turned node copies, if they are one."""
    if isinstance(node.base, Turned):
        (view,) = node.base.args
        if window := _through(view, node.shape, node.window):
            return graph.view(view, node.shape, *window)
    return node


def _through(view: Expr, shape: Shape, window: Window) -> Window | None:
    """Where the entries in a window on a copy of a view lie in the view's own memory.

    A step in the window is so many steps along each of the view's axes. The answer holds if all
    the steps together run over the end of none.
    """
    lengths, steps = [1], [0]
    for length, step in zip(view.shape, view.window.strides):
        if steps[-1] == step * length:  # the two axes are as good as one
            lengths[-1], steps[-1] = lengths[-1] * length, step
        elif length > 1:
            lengths.append(length)
            steps.append(step)
    flat = [window.offset, *window.strides]
    if not 0 <= min(flat) <= max(flat) < view.size:
        return None
    moves = np.array(np.unravel_index(flat, lengths))
    if (moves @ [1, *(n - 1 for n in shape)] >= lengths).any():
        return None
    offset, *strides = (steps @ moves).tolist()
    return Window(tuple(strides), view.window.offset + offset)
