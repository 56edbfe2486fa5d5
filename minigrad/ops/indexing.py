"""Reading and assigning entries by index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import arrays
from ..arrays import shape_of
from ..standin import Array
from .registry import Kind, composite, primitive

__all__: list[str] = []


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
    if isinstance(item, (list, tuple)) and not item:
        return np.zeros(0, np.intp)
    item = arrays.as_array(item)
    if arrays.dtype_of(item).kind == "f" and type(item) is not bool:
        raise IndexError("an index must hold integers or booleans, not floats: use .astype(int)")
    return np.copy(item)


@primitive(
    lambda g, out, x, index: Scattered([g], [index], shape_of(x)),
    numpy=[arrays.gather],
    kind=Kind.SELECTS,
    view=True,
)
def _getitem(x: Array, index: Any) -> Array:
    return arrays.gather(x, index)


@primitive(
    lambda g, out, *pieces, indices, shape: [arrays.gather(g, index) for index in indices],
    kind=Kind.MOVES,
    variadic=True,
)
def _scatter(*pieces: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return arrays.scatter_add(pieces, indices, shape)


@composite(arrays.scatter_add)
def _scatter_add(pieces: Sequence[Array], indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return _scatter(*pieces, indices=indices, shape=shape)


def _assigned_entries(g: Array, out: Array, x: Array, entries: Array, index: Any) -> Array:
    taken = arrays.gather(g, index)
    if arrays.is_basic(index):
        return taken
    # Where an index repeats, only the last entry written there is kept.
    turn = np.arange(taken.size).reshape(taken.shape)
    last = arrays.gather(arrays.put(np.zeros(g.shape, turn.dtype), index, turn), index)
    return np.where(last == turn, taken, 0)


@primitive(
    lambda g, out, x, entries, index: arrays.put(g, index, 0.0),
    _assigned_entries,
    kind=Kind.SELECTS,
)
def _setitem(x: Array, entries: Array, index: Any) -> Array:
    return arrays.put(x, index, entries)


@composite(arrays.put)
def _put(x: Array, index: Any, entries: Array) -> Array:
    return _setitem(x, entries, index=index)
