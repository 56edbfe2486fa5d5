"""NumPy's indexing, as a window on a buffer and, for integer arrays, offsets that shift it."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ...core import arrays, overridables, reading
from .. import ir
from ..ir import BOOL, INT64, Expr, Shape, Window, dense_window
from .errors import NoKernel
from .tracer import Recorder, Tracer, actual_of, dtype_of, tracers_in
from .translate import translates


class Selection(NamedTuple):
    shape: Shape
    window: Window
    offsets: Expr | None  # has the selection's shape


def _select(trace: Recorder, shape: Shape, window: Window, given: Any) -> Selection:
    """Resolve an index, which NumPy has vetted, and check that its arrays stay in range."""
    graph, index = trace.graph, _items(trace, given)
    has_arrays = any(isinstance(item, Expr) for item in index)
    if not any(item is ... for item in index):
        index = [*index, ...]
    unnamed = len(shape) - sum(item is not None and item is not ... for item in index)
    axes = iter(zip(shape, window.strides))
    kept: list[tuple[int, int]] = []  # the length and stride of each axis of the result
    start, offsets = window.offset, None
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
                shift = _shifts(trace, item, length, stride)
                offsets = shift if offsets is None else graph.map("add", offsets, shift)
            else:
                start += stride * (operator.index(item) % length)

    if offsets is not None:
        # The arrays' axes take their place if they stand together, and otherwise come first.
        at = new_axes_at if arrays_at[-1] - arrays_at[0] < len(arrays_at) else 0
        strides = (0,) * at + offsets.window.strides + (0,) * (len(kept) - at)
        kept[at:at] = [(length, 0) for length in offsets.shape]
        offsets = graph.view(offsets, tuple(n for n, _ in kept), strides, offsets.window.offset)
    window = Window(tuple(stride if length != 1 else 0 for length, stride in kept), start)
    return Selection(tuple(length for length, _ in kept), window, offsets)


def _shifts(trace: Recorder, index: Expr, length: int, stride: int) -> Expr:
    """Each index as an offset that is safe to use even where its check is going to fail."""
    graph = trace.graph
    if isinstance(index, ir.Constant):
        return graph.constant(index.contents % length * stride)
    index = graph.map("where", graph.map("less", index, 0), graph.map("add", index, length), index)
    valid = graph.within(index, 0, length - 1)
    trace.checks += [valid] if valid.size else []
    return graph.map("multiply", graph.map("where", valid, index, 0), stride)


def fixed(trace: Recorder, index: Any) -> Any:
    """The index with real numbers in its slices and masks, which decide the result's shape."""
    if type(index) is tuple:
        return tuple(fixed(trace, item) for item in index)
    if type(index) is slice:
        return slice(*trace.untraced((index.start, index.stop, index.step), "use in a slice"))
    if any(tracer.dtype == BOOL for tracer in tracers_in(index)):
        return trace.untraced(index, "a boolean mask as an index")
    return index


def _items(trace: Recorder, index: Any) -> list[Any]:
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if issubclass(type(item), np.integer) or type(item) is not tuple and arrays.is_basic(item):
            items.append(item)
        elif dtype_of(reading.as_array(item)) != BOOL:
            items.append(trace.node(item, INT64))
        elif np.ndim(item):
            items.extend(map(trace.graph.constant, np.nonzero(item)))
        else:
            raise NoKernel
    return items


@translates(overridables.gather)
def _gather(trace: Recorder, actual: Any, x: Any, index: Any) -> Expr:
    graph, node = trace.graph, trace.node(x)
    shape, window, offsets = _select(trace, node.shape, node.window, index)
    if offsets is None:
        part = graph.view(node, shape, *window)
        # A view would keep the next write to an array that is being filled from going in place.
        is_filling = isinstance(node, ir.Put) and node.mode != "fill" and 16 * part.size < node.size
        return graph.map("copy", part) if is_filling else part
    return graph.add(ir.Gather, (node.base, offsets), shape, node.dtype, window)


def _placed(trace: Recorder, base: Expr, chosen: Selection, piece: Expr, mode: str) -> Expr:
    if 0 in chosen.shape:
        return base
    node = trace.graph.broadcast(piece, chosen.shape)
    return trace.graph.put(base, node, chosen.window, mode, chosen.offsets)


@translates(overridables.put)
def _put(trace: Recorder, actual: Any, x: Any, index: Any, entries: Any) -> Expr:
    chosen = _select(trace, actual.shape, dense_window(actual.shape), index)
    is_a_scalar = type(entries) is Tracer and isinstance(entries.actual, np.integer)
    if is_a_scalar and actual.dtype.kind == "i" and not np.can_cast(entries.dtype, actual.dtype):
        trace.require_integer(entries, actual.dtype)  # NumPy wraps only an array
    return _placed(trace, trace.node(x), chosen, trace.node(entries, actual.dtype), "set")


@translates(overridables.scatter_add)
def _scatter_add(trace: Recorder, actual: Any, pieces: Any, indices: Any, shape: Any) -> Expr:
    graph = trace.graph
    targets = [_select(trace, actual.shape, dense_window(actual.shape), index) for index in indices]
    parts: dict[Any, tuple[Any, Selection, Expr]] = {}
    for turn, (piece, index, target) in enumerate(zip(pieces, indices, targets)):
        node, key = trace.node(piece, actual.dtype), target if arrays.is_basic(index) else turn
        if key in parts:  # those for one slice are added on the way
            node = graph.map("add", parts[key][2], node)
        parts[key] = index, target, node
    indices = [index for index, _, _ in parts.values()]
    targets = [target for _, target, _ in parts.values()]
    tiled = _are_tiles(indices, targets, actual.shape)
    if tiled:  # they need no zeros under them, and no adding
        total = graph.add(ir.Empty, (), actual.shape, actual.dtype)
    else:
        total = graph.constant(np.broadcast_to(actual.dtype.type(0), actual.shape))
    for _, target, piece in parts.values():
        total = _placed(trace, total, target, piece, "fill" if tiled else "add")
    return total


def _are_tiles(indices: Any, targets: list[Selection], shape: Shape) -> bool:
    """Whether these are slices that cover an array once over."""
    entries = sum(math.prod(target.shape) for target in targets)
    if entries != math.prod(shape) or not all(map(arrays.is_basic, indices)):
        return False
    covered = np.zeros(shape, bool)
    for index in indices:
        covered[index] = True
    return bool(covered.all())


def masked(x: Any, mask: Any, entry: Any) -> Any:
    """`x` after `x[mask] = entry`, or None unless that is one entry for a traced mask.

    That needs no shape that depends on the numbers.
    """
    if type(mask) is not Tracer or mask.dtype != BOOL or np.ndim(entry) or not mask.shape:
        return None
    actual = overridables.put(*actual_of((x, mask, entry)))  # which raises what NumPy would
    if type(entry) is not Tracer:
        entry = overridables.put(np.empty((), actual.dtype), ..., entry)
    mask = mask.reshape(mask.shape + (1,) * (actual.ndim - mask.ndim))
    return np.where(mask, entry.astype(actual.dtype), x)
