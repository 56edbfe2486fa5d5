"""Lets a product read overlapping windows where they lie, and add its result back into them.

A convolution stacks shifted slices of an array, many times its size, only to multiply them by a
matrix. Here the product gets a list of offsets for each axis, and the stack is never made. Its
vectors then run along the other operand's channels, so the result is turned afterwards.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import ir
from ..graph import Graph
from ..ir import INT64, Expr, Matmul, Put, Window

MIN_ROW_BYTES = 40  # fewer channels would leave most of a tile's lanes idle
MIN_GROWTH = 1.5  # the stack must be this many times larger than what is turned in its place


class _Piece(NamedTuple):
    """One slice: where it lies in the stack, and in the array that the windows cover."""

    shape: tuple[int, ...]
    stacked: Window
    spread: Window


def _each_product(graph: Graph, node: Expr) -> Expr | None:
    """Windows times one matrix, as in a convolution."""
    for a, b, is_flipped in _both_ways(graph, node) if isinstance(node, Matmul) else ():
        if not b.window.strides[0] and (found := _gathered(a, b.shape[2], a.shape[2])):
            source, (matrices, rows, depth) = found
            b = graph.dense(graph.first(b))
            args = source, b, _list(graph, matrices, rows), _list(graph, depth)
            product = graph.add(ir.GatherMatmul, args, (*a.shape[:2], b.shape[1]), node.dtype)
            return graph.dense(graph.flipped(product)) if is_flipped else product
    return None


def _sum_of_products(graph: Graph, node: Expr) -> Expr | None:
    """Products with windows, summed over the batch, as in the gradient of a filter."""
    if not isinstance(node, ir.Reduce) or (node.how, node.axes) != ("add", (0,)):
        return None
    for a, b, is_flipped in _both_ways(graph, node.args[0]):
        if found := _gathered(a, b.shape[2], a.shape[1]):
            source, (matrices, rows, depth) = found
            b = graph.as_matrix(graph.dense(b))
            args = source, b, _list(graph, rows), _list(graph, matrices, depth)
            product = graph.add(ir.GatherMatmul, args, (1, len(rows), b.shape[1]), node.dtype)
            return graph.dense(graph.flipped(product)) if is_flipped else product
    return None


def _added_slices(graph: Graph, node: Expr) -> Expr | None:
    """A product whose slices are added into windows, as in a transposed convolution."""
    if not isinstance(node, Put) or len(node.shape) < 3:
        return None
    product = node.args[1].base
    if not (ways := _both_ways(graph, product)):
        return None
    chain, first = _chain(node, "add")
    if first.number != 0:
        return None
    pieces = [_Piece(x.domain, x.args[1].window, x.where) for x in chain]
    (b, a, _), (count, channels, *grid) = ways[0], node.shape
    offsets, plane, places = _offsets(pieces, product), math.prod(grid), len(chain)
    if not offsets or b.window.strides[0] or product.shape[:2] != (count, channels * places):
        return None
    matrices, columns, rows = offsets
    shifts, depth = columns[:places], b.shape[2]
    is_by_planes = (
        np.array_equal(matrices, np.arange(count) * channels * plane)
        and np.array_equal(columns, np.add.outer(np.arange(channels) * plane, shifts).ravel())
        and 0 <= shifts.min() + rows.min() <= shifts.max() + rows.max() < plane
    )
    if not is_by_planes or not _pays(node.dtype, channels, places * len(rows) / plane):
        return None
    _, down, across = b.window.strides
    b = graph.view(b, (places, depth, channels), (down, across, down * places), b.window.offset)
    starts = _list(graph, np.arange(count) * plane * channels, rows * channels)
    a = graph.as_matrix(graph.dense(graph.flipped(a)))
    args = a, graph.dense(b), starts, _list(graph, shifts * channels)
    total = graph.add(ir.ScatterMatmul, args, (count, *grid, channels), node.dtype)
    return graph.dense(graph.transpose(total, [0, -1, *range(1, len(grid) + 1)]))


RULES = [_each_product, _sum_of_products, _added_slices]


def _pays(dtype: np.dtype, channels: int, growth: float) -> bool:
    return channels * dtype.itemsize >= MIN_ROW_BYTES and growth >= MIN_GROWTH


def _both_ways(graph: Graph, node: Expr) -> list[tuple[Expr, Expr, bool]]:
    """For a batch of products: its operands, and then those of its transpose."""
    if len(node.shape) != 3:
        return []
    if isinstance(node, Matmul):
        a, b = node.args
    elif isinstance(node, ir.Transposed) and isinstance(inner := node.args[0].base, Matmul):
        if len(inner.shape) != 3 or graph.flipped(inner) is not node.args[0]:
            return []
        b, a = map(graph.flipped, inner.args)
    else:
        return []
    return [(a, b, False), (graph.flipped(b), graph.flipped(a), True)]


def _chain(node: Expr, mode: str) -> tuple[list[Put], Expr]:
    """The slices of one array that were last put into a node, and what they were put into."""
    chain: list[Put] = []
    while isinstance(node, Put) and node.mode == mode and not node.offsets:
        if chain and node.args[1].base is not chain[0].args[1].base:
            break
        chain.append(node)
        node = node.args[0]
    return chain, node


def _gathered(a: Expr, channels: int, window: int) -> tuple[Expr, list[np.ndarray]] | None:
    """If `a` is a stack that is better not made: its source, and the offsets along its axes."""
    if not _pays(a.dtype, channels, window / channels):
        return None
    chain, first = _chain(a.base, "fill")
    offsets = _offsets([_Piece(x.domain, x.where, x.args[1].window) for x in chain], a)
    return (chain[0].args[1].base, offsets) if offsets and isinstance(first, ir.Empty) else None


def _offsets(pieces: list[_Piece], view: Expr) -> list[np.ndarray] | None:
    """For each axis of a view of a whole stack, how far its entries lie into the windows' array.

    An entry is at the sum of its axes' offsets. If that cannot be, the result is None.
    """
    forms = {(x.shape, x.stacked.strides, x.spread.strides) for x in pieces}
    if len(forms) > 1 or len(pieces) < 2 or view.window.offset or view.size != view.base.size:
        return None
    pieces = sorted(pieces, key=lambda piece: piece.stacked.offset)
    gap = pieces[1].stacked.offset
    if any(piece.stacked.offset != i * gap for i, piece in enumerate(pieces)):
        return None
    axes = [(stride, np.arange(n) * step) for n, stride, step in zip(*forms.pop()) if n > 1]
    axes.append((gap, np.array([piece.spread.offset for piece in pieces])))
    axes.sort(key=lambda axis: axis[0])

    lists, done = [np.zeros(1, INT64)] * len(view.shape), 1
    for stride, i in sorted((s, i) for i, s in enumerate(view.window.strides) if view.shape[i] > 1):
        if stride != done:
            return None
        while axes and axes[0][0] == done and len(lists[i]) < view.shape[i]:
            offsets = axes.pop(0)[1]
            lists[i], done = np.add.outer(offsets, lists[i]).ravel(), done * len(offsets)
        if len(lists[i]) != view.shape[i]:
            return None
    return None if axes else lists


def _list(graph: Graph, outer: np.ndarray, inner: np.ndarray | int = 0) -> Expr:
    offsets = np.add.outer(outer, inner).astype(INT64)
    return graph.add(ir.Constant, (), (offsets.size,), INT64, offsets.tobytes())
