"""NumPy's indexing, as a window on a buffer and, for integer arrays, offsets that shift it."""

import operator
from typing import Any, NamedTuple

from ..ir import BOOL, INT64, Expr, Graph, Shape, Window, dense_strides


class Selection(NamedTuple):
    shape: Shape
    window: Window
    offsets: Expr | None  # has the selection's shape
    in_range: list[Expr]  # booleans that must all be true


def select(graph: Graph, shape: Shape, window: Window, index: list[Any]) -> Selection:
    """Resolve an index of integers, slices, None, `...` and integer nodes. NumPy has vetted it."""
    has_arrays = any(isinstance(item, Expr) for item in index)
    if not any(item is ... for item in index):
        index = [*index, ...]
    unnamed = len(shape) - sum(item is not None and item is not ... for item in index)
    axes = iter(zip(shape, window.strides))
    kept: list[tuple[int, int]] = []  # the length and stride of each axis of the result
    start, offsets, in_range = window.offset, None, []
    arrays_at: list[int] = []  # where the arrays stand in the index
    new_axes_at = 0

    for position, item in enumerate(index):
        if item is None:
            kept.append((1, 0))
        elif item is ...:
            kept.extend(next(axes) for _ in range(unnamed))
        elif isinstance(item, slice):
            length, stride = next(axes)
            chosen = range(*item.indices(length))
            kept.append((len(chosen), stride * chosen.step))
            start += stride * chosen.start
        else:
            length, stride = next(axes)
            if has_arrays:  # beside an array, an integer counts as one too
                arrays_at.append(position)
                new_axes_at = len(kept)
            if isinstance(item, Expr):
                shift, valid = _shifts(graph, item, length, stride)
                offsets = shift if offsets is None else graph.map("add", offsets, shift)
                in_range += valid
            else:
                start += stride * (operator.index(item) % length)

    if offsets is not None:
        # The arrays' axes take their place if they stand together, and otherwise come first.
        at = new_axes_at if arrays_at[-1] - arrays_at[0] < len(arrays_at) else 0
        strides = (0,) * at + offsets.window.strides + (0,) * (len(kept) - at)
        kept[at:at] = [(length, 0) for length in offsets.shape]
        offsets = graph.view(offsets, tuple(n for n, _ in kept), strides, offsets.window.offset)
    window = Window(tuple(stride if length != 1 else 0 for length, stride in kept), start)
    return Selection(tuple(length for length, _ in kept), window, offsets, in_range)


def _shifts(graph: Graph, index: Expr, length: int, stride: int) -> tuple[Expr, list[Expr]]:
    """Each index as an offset that is safe to use whatever it was, and whether it was in range."""
    if index.op == "constant":
        return graph.constant(index.contents.astype(INT64) % length * stride), []
    index = graph.cast(index, INT64)
    zero, end, step = (graph.constant(number, INT64) for number in (0, length, stride))
    negative = graph.map("less", index, zero, dtype=BOOL)
    index = graph.map("where", negative, graph.map("add", index, end), index)
    valid = graph.map(
        "bitwise_and",
        graph.map("greater_equal", index, zero, dtype=BOOL),
        graph.map("less", index, end, dtype=BOOL),
    )
    return graph.map("multiply", graph.map("where", valid, index, zero), step), [valid]


def select_dense(graph: Graph, shape: Shape, index: list[Any]) -> Selection:
    return select(graph, shape, Window(dense_strides(shape)), index)
