"""Reading and assigning entries by index."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import arrays
from ..core.arrays import as_array, shape_of
from ..core.standin import Array
from .registry import Kind, composite, defop
from .shapes import ravel

__all__ = ["take", "take_along_axis"]


class Scattered:
    """A gradient that is zero except at some indices.

    It stays in pieces until it is needed, so that a thousand slices of one array fill one
    array of zeros and not a thousand.
    """

    def __init__(self, pieces: list[Array], indices: list[Any], shape: tuple[int, ...]) -> None:
        self.pieces, self.indices, self.shape = pieces, indices, shape

    def dense(self) -> Array:
        return arrays.scatter_add(self.pieces, self.indices, self.shape)


def private_index(index: Any) -> Any:
    """The same index with its lists and arrays copied, so that backward sees what forward saw."""
    if arrays.is_basic(index):
        return index
    if isinstance(index, tuple):
        return tuple(_private_item(item) for item in index)
    return _private_item(index)


def _private_item(item: Any) -> Any:
    if type(item) is not tuple and arrays.is_basic(item):
        return item
    if type(item) is slice:  # with a bound in an array, which the caller may change
        return slice(
            *(
                _private_item(bound[()]) if type(bound) is np.ndarray else bound
                for bound in (item.start, item.stop, item.step)
            )
        )
    if issubclass(type(item), np.integer):
        return int(item)
    if isinstance(item, (list, tuple, range)) and not item:
        return np.zeros(0, np.intp)
    item = arrays.as_array(item)
    if type(item) is not bool and arrays.dtype_of(item).kind == "f":
        raise IndexError("an index must hold integers or booleans, not floats: use .astype(int)")
    return np.copy(item)


@defop(
    lambda g, out, x, index: Scattered([g], [index], shape_of(x)),
    numpy=[arrays.gather],
    kind=Kind.SELECTS,
    view=True,
)
def _getitem(x: Array, index: Any) -> Array:
    return x[index] if type(x) is np.ndarray and arrays.is_basic(index) else arrays.gather(x, index)


@defop(
    lambda g, out, *pieces, indices, shape: [arrays.gather(g, index) for index in indices],
    kind=Kind.MOVES,
    variadic=True,
)
def _scatter(*pieces: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return arrays.scatter_add(pieces, indices, shape)


@composite(arrays.scatter_add)
def _scatter_add(pieces: Sequence[Array], indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return _scatter(*pieces, indices=[private_index(index) for index in indices], shape=shape)


def _assigned_entries(g: Array, out: Array, x: Array, entries: Array, index: Any) -> Array:
    taken = arrays.gather(g, index)
    if arrays.is_basic(index):
        return taken
    # Where an index repeats, only the last entry written there is kept.
    turn = np.arange(taken.size).reshape(taken.shape)
    last = arrays.gather(arrays.put(np.zeros(g.shape, turn.dtype), index, turn), index)
    return np.where(last == turn, taken, 0)


@defop(
    lambda g, out, x, entries, index: arrays.put(g, index, 0.0),
    _assigned_entries,
    kind=Kind.SELECTS,
)
def _setitem(x: Array, entries: Array, index: Any) -> Array:
    return arrays.put(x, index, entries)


@composite(arrays.put)
def _put(x: Array, index: Any, entries: Array) -> Array:
    return _setitem(x, entries, index=private_index(index))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """An index that applies `item` to one axis, counted from the front."""
    return (*[slice(None)] * axis, item)


def with_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """`x` and the axis counted from the front. No axis means the only one of `x` flattened."""
    if axis is None:
        return ravel(x), 0
    x = as_array(x)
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
    return arrays.gather(x, along(axis, indices))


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
    return arrays.gather(x, (*lines[:axis], indices, *lines[axis + 1 :]))
