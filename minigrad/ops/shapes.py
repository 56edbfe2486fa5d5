"""Ops that rearrange entries."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.arrays import FLOAT32, FLOAT64, shape_of
from ..core.op import Kind
from ..core.overridables import as_integers, gather
from ..core.reading import as_array
from ..core.standin import Array
from .registry import composite, defop, for_values

VIEW: dict[str, Any] = {"kind": Kind.MOVES, "view": True}
_NO_BYTES = np.dtype([])


def _blank(shape: Sequence[int]) -> np.ndarray:
    """An array that takes no memory, on which NumPy can check a call and work out its shape."""
    return np.empty(shape, _NO_BYTES)


@defop(lambda g, out, x, shape: g.reshape(getattr(x, "shape", ())), **VIEW)
def reshape(x: Array, shape: Any) -> Array:
    """The same entries in a new shape.

    >>> mg.reshape(Value([1.0, 2.0]), (2, 1)).shape
    (2, 1)
    """
    return x.reshape(shape) if type(x) is np.ndarray else np.reshape(x, shape)


def _transpose_back(g: Array, out: Array, x: Array, axes: Sequence[int] | None = None) -> Array:
    if axes is None:
        return g.T
    back = [0] * len(axes)
    for place, axis in enumerate(axes):
        back[axis] = place
    return g.transpose(tuple(back))


@defop(_transpose_back, **VIEW)
def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    """The same entries with the axes in a new order, reversed if none is given.

    >>> mg.transpose(Value([[1.0, 2.0]])).shape
    (2, 1)
    """
    return x.transpose(axes) if type(x) is np.ndarray else np.transpose(x, axes)


@defop(lambda g, out, x, shape: g, **VIEW)
def broadcast_to(x: Array, shape: Any) -> Array:
    """`x` repeated to fill a shape.

    >>> mg.broadcast_to(Value(1.0), (2,)).data
    array([1., 1.])
    """
    return np.broadcast_to(x, shape)


@for_values(np.broadcast_arrays)
def broadcast_arrays(*args: Array) -> tuple[Array, ...]:
    """Each array, repeated to fill the shape that they have together.

    >>> mg.broadcast_arrays(Value(1.0), [2.0, 3.0])[0].data
    array([1., 1.])
    """
    arrays = [np.asarray(x) if type(x) in (bool, int, float) else as_array(x) for x in args]
    shape = np.broadcast_shapes(*map(shape_of, arrays))
    return tuple(x if shape_of(x) == shape else broadcast_to(x, shape) for x in arrays)


@defop(lambda g, out, x: g, numpy=[np.positive], kind=Kind.MOVES, pointwise=True)
def copy(x: Array) -> Array:
    """The same entries, in a Value that can be assigned to without changing `x`.

    >>> mg.copy(Value(1.0)).data
    1.0
    """
    return np.copy(x)


@defop(lambda g, out, x, dtype: g, kind=Kind.MOVES, pointwise=True)
def _astype(x: Array, dtype: Any) -> Array:
    return (np.asarray(x) if type(x) in (float, int, bool) else x).astype(dtype)


@composite(np.astype)
def astype(x: Array, dtype: Any) -> Array:
    """The same entries as float32 or float64, or as a plain array of integers or booleans.

    >>> mg.astype(Value(1.0), np.float32).dtype
    dtype('float32')
    """
    x, dtype = as_array(x), np.dtype(dtype)
    if dtype in (FLOAT32, FLOAT64) or not getattr(x, "level", 0):
        return _astype(x, dtype=dtype)
    if dtype.kind not in "biu":
        raise TypeError(f"dtype {dtype} is not supported: use float32 or float64")
    return as_integers(x, dtype)


@composite(np.swapaxes, method=True)
def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    """The same entries with two axes swapped.

    >>> mg.swapaxes(Value(np.ones((1, 2, 3))), 0, -1).shape
    (3, 2, 1)
    """
    x = as_array(x)
    axes = list(range(getattr(x, "ndim", 0)))
    first, second = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[first], axes[second] = second, first
    return transpose(x, axes=tuple(axes))


@composite(np.expand_dims)
def expand_dims(x: Array, axis: int | tuple[int, ...]) -> Array:
    """The same entries with new axes of length 1.

    >>> mg.expand_dims(Value([1.0, 2.0]), 0).shape
    (1, 2)
    """
    shape = shape_of(x := as_array(x))
    if type(axis) is not int:
        return reshape(x, shape=np.expand_dims(_blank(shape), axis).shape)
    axis = normalize_axis_index(axis, len(shape) + 1)
    return reshape(x, shape=(*shape[:axis], 1, *shape[axis:]))


@composite(np.moveaxis)
def moveaxis(x: Array, source: Any, destination: Any) -> Array:
    """The same entries with some axes moved to new places, and the others kept in order.

    >>> mg.moveaxis(Value(np.ones((1, 2, 3))), 0, -1).shape
    (2, 3, 1)
    """
    x = as_array(x)
    numbered = _blank(range(getattr(x, "ndim", 0)))  # axis i has length i, so it shows where i goes
    return transpose(x, axes=np.moveaxis(numbered, source, destination).shape)


@composite(np.ravel)
def ravel(x: Array) -> Array:
    """The same entries along one axis.

    >>> mg.ravel(Value([[1.0], [2.0]])).data
    array([1., 2.])
    """
    return reshape(x, shape=-1)


@composite(np.squeeze)
def squeeze(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The same entries without some axes of length 1, or without any.

    >>> mg.squeeze(Value([[1.0, 2.0]])).shape
    (2,)
    """
    x = as_array(x)
    return reshape(x, shape=_blank(shape_of(x)).squeeze(axis).shape)


@composite(np.flip)
def flip(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The same entries in reverse order along some axes, or along all.

    >>> mg.flip(Value([1.0, 2.0])).data
    array([2., 1.])
    """
    x = as_array(x)
    rank = len(shape_of(x))
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
    return gather(x, tuple(slice(None, None, -1 if i in axes else 1) for i in range(rank)))


@composite(np.flipud)
def _flipud(x: Array) -> Array:
    return flip(x, 0)


@composite(np.fliplr)
def _fliplr(x: Array) -> Array:
    return flip(x, 1)


def with_rank(x: Array, rank: int) -> Array:
    """`x` with leading axes of length 1 added, until it has at least this many."""
    x = as_array(x)
    shape = shape_of(x)
    return x if len(shape) >= rank else reshape(x, shape=(1,) * (rank - len(shape)) + shape)


@composite(np.atleast_1d)
def _atleast_1d(x: Array, *more: Array) -> Any:
    return tuple(map(_atleast_1d, (x, *more))) if more else with_rank(x, 1)


@composite(np.atleast_2d)
def _atleast_2d(x: Array, *more: Array) -> Any:
    return tuple(map(_atleast_2d, (x, *more))) if more else with_rank(x, 2)


def _split_back(g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    edges = itertools.accumulate([part.shape[axis] for part in parts], initial=0)
    before = (slice(None),) * (axis % g.ndim)
    return [g[(*before, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@defop(_split_back, kind=Kind.MOVES, joint=True)
def _concatenate(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis=axis)


@composite(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have, or flattened if it is None.

    >>> mg.concatenate([Value([1.0]), [2.0]]).data
    array([1., 2.])
    """
    if axis is None:
        return _concatenate(*map(ravel, arrays), axis=0)
    return _concatenate(*arrays, axis=axis)


@composite(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis.

    >>> mg.stack([Value(1.0), Value(2.0)]).data
    array([1., 2.])
    """
    return _concatenate(*[expand_dims(array, axis) for array in arrays], axis=axis)
