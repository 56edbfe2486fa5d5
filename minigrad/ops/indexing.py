"""Reading and assigning entries by index, and picking the diagonals and triangles of matrices."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import arrays, overridables
from ..core.arrays import dtype_of, shape_of
from ..core.op import Kind, bind_with
from ..core.overridables import scatter_add
from ..core.reading import as_array
from ..core.standin import Array, CannotHold, outermost
from .choice import where
from .reductions import sum
from .registry import bare, composite
from .shapes import astype, broadcast_to, moveaxis, ravel


class Deferred:
    """A gradient that stays in pieces until it is needed. `+` joins it to another."""

    def __add__(self, other: Any) -> "Deferred":
        raise NotImplementedError

    def whole(self) -> Any:
        raise NotImplementedError


class Scratch(np.ndarray):
    """A gradient that nothing else holds, so that a rule may write into it."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array  # what is computed from one is a plain array


class Scattered(Deferred):
    """`rest`, or zeros, with pieces added at some indices.

    A thousand slices of one array then fill one array of zeros, and not a thousand.
    """

    def __init__(
        self, pieces: list[Array], indices: list[Any], shape: tuple[int, ...], rest: Array = None
    ) -> None:
        self.pieces, self.indices, self.shape, self.rest = pieces, indices, shape, rest

    def __add__(self, other: Any) -> "Scattered":
        if type(other) is Scattered:
            if len(other.pieces) > len(self.pieces):
                return other + self
            self.pieces += other.pieces
            self.indices += other.indices
            other = other.rest
        if other is not None:
            self.rest = other if self.rest is None else self.rest + other
        return self

    def whole(self) -> Array:
        pieces, indices = self.pieces, self.indices
        if type(self.rest) is Scratch and outermost((pieces, indices)) is None:
            for piece, index in zip(pieces, indices):
                np.add.at(self.rest, index, piece)
            return self.rest
        if set(map(type, pieces)) == {np.ndarray} and all(map(arrays.is_basic, indices)):
            total: Array = np.zeros(self.shape, pieces[0].dtype)  # plain slices, the usual case
            total[indices[0]] = pieces[0]
            for piece, index in zip(pieces[1:], indices[1:]):
                total[index] += piece
        else:
            total = scatter_add(pieces, indices, self.shape) if pieces else 0
        return total if self.rest is None else self.rest + total


def private_index(index: Any) -> Any:
    """The same index with its lists and arrays copied, so that backward sees what forward saw."""
    if arrays.is_basic(index):
        return index
    return tuple(map(_private_item, index)) if isinstance(index, tuple) else _private_item(index)


def _private_item(item: Any) -> Any:
    if type(item) is not tuple and arrays.is_basic(item):
        return item
    if type(item) is slice:  # with a bound in an array, which the caller may change
        bounds = item.start, item.stop, item.step
        return slice(*(_private_item(x[()]) if type(x) is np.ndarray else x for x in bounds))
    if issubclass(type(item), np.integer):
        return int(item)
    if isinstance(item, (list, tuple, range)) and not item:
        return np.zeros(0, np.intp)
    item = as_array(item)
    if type(item) is not bool and dtype_of(item).kind == "f":
        raise IndexError("an index must hold integers or booleans, not floats: use .astype(int)")
    is_a_traced_scalar = isinstance(item, (int, np.integer)) and not getattr(item, "level", 1)
    return item if is_a_traced_scalar else np.copy(item)  # which would be an array, and pick a copy


_PLAIN_ITEMS = {int, slice, np.ndarray, type(None), type(...)}


def _getitem(x: Array, index: Any) -> Array:
    items = index if type(index) is tuple else (index,)
    if type(x) is np.ndarray and _PLAIN_ITEMS.issuperset(map(type, items)):
        if type(items[-1] if items else None) is np.ndarray and x.flags.c_contiguous:
            if (axis := overridables.lone_axis(index)) is not None and axis < x.ndim:
                return x.take(items[-1], axis)
        return x[index]
    return overridables.gather(x, index)


_PICKS: dict[str, Any] = {"kind": Kind.SELECTS, "linear": True}
GETITEM = bare(
    "getitem",
    _getitem,
    lambda g, out, x, index: Scattered([g], [index], getattr(x, "shape", ())),
    view=True,
    **_PICKS,
)


@composite(overridables.gather)
def _gather(x: Array, index: Any) -> Array:
    if hasattr(type(x), "note_view"):  # it takes writes, and knows when the result is a view
        return x[index]
    index = private_index(index)
    return bind_with(index, GETITEM, (x,), {"index": index})


_SCATTER = bare(
    "scatter",
    lambda *pieces, indices, shape: scatter_add(pieces, indices, shape),
    lambda g, out, *pieces, indices, shape: [overridables.gather(g, index) for index in indices],
    kind=Kind.MOVES,
    joint=True,
)


@composite(scatter_add)
def _scatter_add(pieces: Sequence[Array], indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    indices = [private_index(index) for index in indices]
    return bind_with(indices, _SCATTER, pieces, {"indices": indices, "shape": shape})


def _setitem(entries: Array, x: Array, index: Any, in_place: bool = False) -> Array:
    if not in_place or outermost((entries, index)) is not None:
        return overridables.put(x, index, entries)
    x[index] = entries
    return x


def _to_the_entries(g: Array, out: Array, entries: Array, x: Array, index: Any, **_: Any) -> Array:
    taken = np.array(g[index]) if type(g) is Scratch else overridables.gather(g, index)
    if not any(map(shape_of, index if type(index) is tuple else [index])):
        return taken
    # Where an index repeats, only the last entry written there is kept.
    turn = np.arange(taken.size).reshape(taken.shape)
    last = overridables.gather(overridables.put(np.zeros(g.shape, turn.dtype), index, turn), index)
    return np.where(last == turn, taken, 0)


def _to_the_rest(
    g: Array, out: Array, entries: Array, x: Array, index: Any, in_place: bool = False
) -> Any:
    if not in_place or outermost((g, index)) is not None:
        return overridables.put(g, index, 0.0)
    rest = g if type(g) is Scratch else np.array(g).view(Scratch)
    rest[index] = 0
    return Scattered([], [], g.shape, rest)


# The entries come first, so that their rule has read `g` before the other writes into it.
SETITEM = bare("setitem", _setitem, _to_the_entries, _to_the_rest, **_PICKS)


@composite(overridables.put)
def _put(x: Array, index: Any, entries: Array) -> Array:
    index = private_index(index)
    return bind_with(index, SETITEM, (entries, x), {"index": index})


@composite(np.add.at)
def _add_at(a: Array, indices: Any, b: Array) -> None:
    entries = broadcast_to(astype(b, a.dtype), shape_of(overridables.gather(a, indices)))
    total = a + scatter_add([entries], [indices], a.shape)
    try:
        a[...] = total
    except CannotHold as error:
        problem = "np.add.at cannot put these numbers into a plain array: start from np.zeros_like"
        raise CannotHold(f"{problem}(v), or use np.bincount", error.stand_in) from None


@composite(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    marks, entries = np.zeros(a.shape, bool), ravel(val)
    np.fill_diagonal(marks, True, wrap)
    if entries.size:  # too few are repeated, as in NumPy
        a[np.nonzero(marks)] = entries[np.arange(marks.sum()) % entries.size]


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """An index that applies `item` to one axis, counted from the front."""
    return (*[slice(None)] * axis, item)


def with_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """`x` and the axis counted from the front. No axis means the only one of `x` flattened."""
    x = as_array(x)
    if axis is None or (axis in (0, -1) and not shape_of(x)):
        return ravel(x), 0
    return x, normalize_axis_index(axis, len(shape_of(x)))


@composite(np.take)
def take(x: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    """The entries at some positions along an axis. `mode` may also be "wrap" or "clip".

    >>> mg.take(Value([1.0, 2.0, 3.0]), [2, 0]).data
    array([3., 1.])
    """
    x, axis = with_axis(x, axis)
    indices = np.copy(_private_item(indices))
    if indices.dtype == bool:
        indices = indices.astype(np.intp)
    if mode == "wrap":
        indices = indices % x.shape[axis]
    elif mode == "clip":
        indices = np.clip(indices, 0, x.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    picked = overridables.gather(x, along(axis, indices))
    return picked if indices.shape else arrays.copied(picked)  # never a view


@composite(np.take_along_axis)
def take_along_axis(x: Array, indices: Array, axis: int | None = -1) -> Array:
    """From each line along an axis, the entries at that line's own positions.

    >>> mg.take_along_axis(Value([[1.0, 2.0], [3.0, 4.0]]), [[1], [0]], axis=1).data
    array([[2.],
           [3.]])
    """
    x, axis = with_axis(x, axis)
    indices = as_array(indices)
    if len(shape_of(indices)) != x.ndim:
        raise ValueError(f"indices of shape {shape_of(indices)} must have {x.ndim} axes, like x")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    lines = np.indices(x.shape, sparse=True)
    return overridables.gather(x, (*lines[:axis], indices, *lines[axis + 1 :]))


def _triangle(x: Array, k: int, lower: bool) -> Array:
    x = as_array(x)
    rows, columns = x.shape[-2:] if x.ndim > 1 else 2 * x.shape
    kept = np.tri(rows, columns, k, bool) == lower
    return where(kept, x, np.zeros((), dtype_of(x)))


@composite(np.tril)
def tril(x: Array, k: int = 0) -> Array:
    """`x` with zeros above its diagonal number `k`.

    >>> mg.tril(Value(np.ones((2, 2)))).data
    array([[1., 0.],
           [1., 1.]])
    """
    return _triangle(x, k, lower=True)


@composite(np.triu)
def triu(x: Array, k: int = 0) -> Array:
    """`x` with zeros below its diagonal number `k`.

    >>> mg.triu(Value(np.ones((2, 2)))).data
    array([[1., 1.],
           [0., 1.]])
    """
    return _triangle(x, k - 1, lower=False)


def _diagonal_index(rows: int, columns: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    offset = operator.index(offset)  # since a narrow integer of NumPy's would wrap around
    row = np.arange(max(-offset, 0), min(rows, columns - offset))
    return row, row + offset


@composite(np.diagonal)
def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The entries on a diagonal of two axes, as a new last axis.

    >>> mg.diagonal(Value([[1.0, 2.0], [3.0, 4.0]])).data
    array([1., 4.])
    """
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    return x[(..., *_diagonal_index(x.shape[-2], x.shape[-1], offset))][...]  # a view


@composite(np.diag)
def diag(x: Array, k: int = 0) -> Array:
    """The matrix with a vector on its diagonal number `k`, or that diagonal of a matrix.

    >>> mg.diag(Value([1.0, 2.0])).data
    array([[1., 0.],
           [0., 2.]])
    """
    x = as_array(x)
    if len(shape_of(x)) not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {shape_of(x)}")
    if x.ndim == 2:
        return diagonal(x, k)
    side = len(x) + abs(operator.index(k))
    return scatter_add([x], [_diagonal_index(side, side, k)], (side, side))


@composite(np.trace)
def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The sum of a diagonal.

    >>> mg.trace(Value([[1.0, 2.0], [3.0, 4.0]])).data
    5.0
    """
    return sum(diagonal(x, offset, axis1, axis2), axis=-1)
