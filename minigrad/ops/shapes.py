"""Ops that rearrange entries."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import as_array, shape_of
from ..standin import Array
from .registry import Kind, composite, primitive

__all__ = [
    "astype",
    "broadcast_to",
    "concatenate",
    "copy",
    "expand_dims",
    "reshape",
    "stack",
    "swapaxes",
    "transpose",
]

VIEW = {"kind": Kind.MOVES, "view": True}


@primitive(lambda g, out, x, shape: g.reshape(shape_of(x)), numpy=[np.reshape], **VIEW)
def reshape(x: Array, shape: Any) -> Array:
    """The same entries in a new shape.

    >>> mg.reshape(Value([1.0, 2.0]), (2, 1)).shape
    (2, 1)
    """
    return np.reshape(x, shape)


def _transpose_back(g: Array, out: Array, x: Array, axes: Sequence[int] | None = None) -> Array:
    if axes is None:
        return g.T
    return g.transpose(sorted(range(g.ndim), key=lambda i: axes[i] % g.ndim))


@primitive(_transpose_back, numpy=[np.transpose], **VIEW)
def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    """The same entries with the axes in a new order, reversed if none is given.

    >>> mg.transpose(Value([[1.0, 2.0]])).shape
    (2, 1)
    """
    return np.transpose(x, axes)


@primitive(lambda g, out, x, shape: g, numpy=[np.broadcast_to], **VIEW)
def broadcast_to(x: Array, shape: Any) -> Array:
    """`x` repeated to fill a shape.

    >>> mg.broadcast_to(Value(1.0), (2,)).data
    array([1., 1.])
    """
    return np.broadcast_to(x, shape)


@primitive(lambda g, out, x: g, numpy=[np.copy, np.positive], kind=Kind.MOVES)
def copy(x: Array) -> Array:
    """The same entries, in a Value that can be assigned to without changing `x`.

    >>> mg.copy(Value(1.0)).data
    1.0
    """
    return np.copy(x)


@primitive(lambda g, out, x, dtype: g, numpy=[np.astype], kind=Kind.MOVES)
def astype(x: Array, dtype: Any) -> Array:
    """The same entries as float32 or float64.

    >>> mg.astype(Value(1.0), np.float32).dtype
    dtype('float32')
    """
    return (np.float64(x) if type(x) is float else x).astype(dtype)


@composite(np.swapaxes)
def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    """The same entries with two axes swapped.

    >>> mg.swapaxes(Value(np.ones((1, 2, 3))), 0, -1).shape
    (3, 2, 1)
    """
    x = as_array(x)
    axes = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return transpose(x, axes=tuple(axes))


@composite(np.expand_dims)
def expand_dims(x: Array, axis: int | tuple[int, ...]) -> Array:
    """The same entries with new axes of length 1.

    >>> mg.expand_dims(Value([1.0, 2.0]), 0).shape
    (1, 2)
    """
    x = as_array(x)
    shape = list(shape_of(x))
    for position in sorted(normalize_axis_tuple(axis, len(shape) + np.size(axis))):
        shape.insert(position, 1)
    return reshape(x, shape=tuple(shape))


def _split_back(g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    before = (slice(None),) * (axis % g.ndim)
    return [g[(*before, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@primitive(_split_back, kind=Kind.MOVES, variadic=True)
def _concatenate(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis=axis)


@composite(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have, or flattened if it is None.

    >>> mg.concatenate([Value([1.0]), [2.0]]).data
    array([1., 2.])
    """
    if axis is None:
        return _concatenate(*(reshape(array, -1) for array in arrays), axis=0)
    return _concatenate(*arrays, axis=axis)


@composite(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis.

    >>> mg.stack([Value(1.0), Value(2.0)]).data
    array([1., 2.])
    """
    return _concatenate(*(expand_dims(array, axis) for array in arrays), axis=axis)
