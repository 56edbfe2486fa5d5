"""Lets a product read overlapping windows where they lie, and add its result back into them.

A convolution stacks shifted slices of an array, many times its size, only to multiply them by a
matrix. Here the product gets a list of offsets for each axis, and the stack is never made. Its
vectors then run along the other operand's channels, so images are taken and given with their
channels last. `layouts.py` then saves turning them back between one convolution and the next.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..graph import Graph
from ..ir import INT64, Expr, Matmul, Put, Window

MIN_ROW_BYTES = 20  # fewer channels would leave most of a tile's lanes idle
WINOGRAD_SHARE = 0.85  # of a direct product's time, by our estimate, below which it is chosen
BLOCK, LINE = 48, 16  # the patches that it works on at once, and the entries in a cache line


class _Piece(NamedTuple):
    """One slice: where it lies in the stack, and in the array that the windows cover."""

    shape: tuple[int, ...]
    stacked: Window
    spread: Window


class _Images(NamedTuple):
    """Windows that lie alike on every plane of an array of shape (count, channels, plane)."""

    items: int
    channels: int
    plane: int
    shifts: np.ndarray  # of the places in a window
    starts: np.ndarray  # of the windows

    def windows(self, graph: Graph) -> Expr:
        """With the channels last, the offset of each window."""
        return _list(graph, np.arange(self.items) * self.plane, self.starts, self.channels)

    def grid(self) -> tuple[int, int] | None:
        """The height and width of a plane, if the windows are all those of 3×3 in it."""
        width = int(self.shifts[3]) if len(self.shifts) == 9 else 0
        if width < 3 or self.plane % width:
            return None
        places = np.arange(self.plane).reshape(-1, width)
        pairs = (self.shifts, places[:3, :3]), (self.starts, places[:-2, :-2])
        return places.shape if all(np.array_equal(x, y.ravel()) for x, y in pairs) else None


def _images(size: int, places: int, offsets: list[np.ndarray]) -> _Images | None:
    """What windows come to, given the offsets of their matrices, themselves and their entries."""
    (matrices, starts, entries), count = offsets, len(offsets[0])
    channels, shifts = max(1, len(entries) // places), entries[:places]
    plane, rest = divmod(size, count * channels)
    is_by_planes = (
        np.array_equal(matrices, np.arange(count) * channels * plane)
        and np.array_equal(entries, np.add.outer(np.arange(channels) * plane, shifts).ravel())
        and 0 <= shifts.min() + starts.min() <= shifts.max() + starts.max() < plane
    )
    return _Images(count, channels, plane, shifts, starts) if is_by_planes and not rest else None


def _each_product(threads: int, graph: Graph, node: Expr) -> Expr | None:
    """Windows times one matrix, as in a convolution."""
    for a, b, is_flipped in _both_ways(graph, node) if isinstance(node, Matmul) else ():
        if not b.window.strides[0] and (found := _gathered(graph, a, b.shape[2])):
            (source, lists, images), shape = found, (*a.shape[:2], b.shape[2])
            b = graph.in_order(_swapped(graph, graph.first(b), images.channels if images else 1))
            product = _by_winograd(threads, graph, images, "output", source, b)
            product = product or graph.add(ir.GatherMatmul, (source, b, *lists), shape, b.dtype)
            product = graph.reshape(product, shape)
            return graph.turned(graph.flipped(product) if is_flipped else product)
    return None


def _sum_of_products(threads: int, graph: Graph, node: Expr) -> Expr | None:
    """Products with windows, summed over the batch, as in the gradient of a filter."""
    ways = []
    if isinstance(node, ir.Reduce) and (node.how, node.axes) == ("add", (0,)):
        ways = [(graph.flipped(a), b, flips) for a, b, flips in _both_ways(graph, node.args[0])]
    for a, b, flips in _both_ways(graph, node, rank=2):  # the batch may be part of the depth
        is_stack = isinstance(a.base, ir.Transposed) and len(a.base.shape) == 3
        if is_stack and graph.flipped(a) is graph.as_matrix(a.base):
            ways.append((a.base.args[0], b, flips))
    for a, b, is_flipped in ways:
        if found := _gathered(graph, a, b.shape[-1]):
            (source, lists, images), shape = found, (a.shape[2], b.shape[-1])
            args = source, graph.as_matrix(graph.in_order(b)), *lists[::-1]
            terms = _by_winograd(threads, graph, images, "filters", *args[:2])
            terms = terms or graph.add(ir.GatherMatmul, args, (1, *shape), b.dtype)
            total = graph.reshape(graph.reduce("add", terms, [0]), shape)
            total = _swapped(graph, total, len(images.shifts) if images else 1)
            total = graph.dense(graph.flipped(graph.broadcast(total, (*node.shape[:-2], *shape))))
            return total if is_flipped else graph.turned(graph.flipped(total))  # as filters lie
    return None


def _added_slices(threads: int, graph: Graph, node: Expr) -> Expr | None:
    """A product whose slices are added into windows, as in a transposed convolution."""
    if not isinstance(node, Put) or len(node.shape) < 3:
        return None
    product = node.args[1].base
    if not (ways := _both_ways(graph, product)):
        return None
    chain, first = _chain(node, "add")
    (b, a, _), (count, channels, *grid), places = ways[0], node.shape, len(chain)
    if first.number != 0 or b.window.strides[0] or product.shape[:2] != (count, channels * places):
        return None
    offsets = _offsets([_Piece(x.domain, x.args[1].window, x.where) for x in chain], product)
    images = offsets and _images(node.size, places, [offsets[i] for i in (0, 2, 1)])
    if not images or not _pays(node.dtype, channels):
        return None
    (_, down, across), depth = b.window.strides, b.shape[2]
    b = graph.view(b, (places, depth, channels), (down, across, down * places), b.window.offset)
    a, b = graph.as_matrix(graph.in_order(graph.flipped(a))), graph.dense(b)
    args = a, b, images.windows(graph), _list(graph, images.shifts * channels)
    total, shape = _by_winograd(threads, graph, images, "input", a, b), (count, *grid, channels)
    total = graph.reshape(total or graph.add(ir.ScatterMatmul, args, shape, node.dtype), shape)
    return graph.turned(graph.transpose(total, [0, -1, *range(1, len(grid) + 1)]))


RULES = [_each_product, _sum_of_products, _added_slices]  # each takes the threads first


def _by_winograd(
    threads: int, graph: Graph, images: _Images | None, wanted: Any, a: Expr, b: Expr
) -> Expr | None:
    """The product of A and B by Winograd's method, if that is quicker. Float64 stays exact."""
    if not images or a.dtype != ir.FLOAT32 or not (grid := images.grid()):
        return None
    count, inputs, outputs = *images[:2], (a if wanted == "input" else b).shape[-1]
    x, y = (count, *grid, inputs), (count, grid[0] - 2, grid[1] - 2, outputs)
    ins, outs, parts = padded(inputs), padded(outputs), min(count, threads)

    def work(side: int) -> float:
        patches = math.ceil(count / parts) * math.ceil(y[1] / side) * math.ceil(y[2] / side)
        return (side + 2) ** 2 * (inputs * outs * (0.6 * patches + 4) + 4 * patches * (ins + outs))

    direct = 4.5 * math.prod(y[:3]) * inputs * outs / threads
    side = min((side for side in (2, 4) if side <= min(y[1:3])), key=work, default=0)
    if not side or work(side) > WINOGRAD_SHARE * direct:
        return None
    room = (side + 2) ** 2 * (BLOCK * (ins + outs) + ins * outs + 3 * LINE)
    shape = {"output": y, "input": x, "filters": (parts, 9, x[-1], y[-1])}[wanted]
    a = graph.reshape(a, y if wanted == "input" else x)
    args = a, b, graph.add(ir.Empty, (), (parts, room), a.dtype)
    return graph.add(ir.Winograd, args, shape, a.dtype, wanted, side, parts)


def padded(channels: int) -> int:
    return channels + -channels % LINE


def _swapped(graph: Graph, matrix: Expr, groups: int) -> Expr:
    """A matrix with the first row of each group of its rows, then the second of each, and so on."""
    rows, columns = matrix.shape
    grouped = graph.reshape(matrix, (groups, rows // groups, columns))
    return graph.reshape(graph.transpose(grouped, [1, 0, 2]), matrix.shape)


def _pays(dtype: np.dtype, channels: int) -> bool:
    return channels * dtype.itemsize >= MIN_ROW_BYTES


def _both_ways(graph: Graph, node: Expr, rank: int = 3) -> list[tuple[Expr, Expr, bool]]:
    """For a product: its operands, and then those of its transpose."""
    if len(node.shape) != rank:
        return []
    if isinstance(node, Matmul):
        a, b = node.args
    elif isinstance(node, ir.Transposed) and isinstance(inner := node.args[0].base, Matmul):
        if len(inner.shape) != rank or graph.flipped(inner) is not node.args[0]:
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


def _gathered(graph: Graph, a: Expr, channels: int) -> tuple[Expr, Any, _Images | None] | None:
    """If `a` is a stack that is better not made: its source, and where its rows and columns lie."""
    chain, first = _chain(a.base, "fill")
    offsets = _offsets([_Piece(x.domain, x.where, x.args[1].window) for x in chain], a)
    if not offsets or not _pays(a.dtype, channels) or not isinstance(first, ir.Empty):
        return None
    source = chain[0].args[1].base
    if not (images := _images(source.size, len(chain), offsets)):
        return source, (_list(graph, offsets[0], offsets[1]), _list(graph, offsets[2])), None
    entries = _list(graph, images.shifts * images.channels, np.arange(images.channels))
    source = graph.in_order(graph.flipped(graph.reshape(source, images[:3])))
    return source, (images.windows(graph), entries), images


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


def _list(graph: Graph, outer: np.ndarray, inner: np.ndarray | int = 0, step: int = 1) -> Expr:
    offsets = np.add.outer(outer, inner).astype(INT64) * step
    return graph.add(ir.Constant, (), (offsets.size,), INT64, offsets.tobytes())
