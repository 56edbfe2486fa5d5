"""Ops that combine entries along axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays import as_array, shape_of
from ..standin import Array
from .registry import Kind, composite, primitive

__all__ = ["log_softmax", "max", "mean", "softmax", "sum"]

Axis = int | tuple[int, ...] | None


def _with_axes(reduced: Array, x: Array, axis: Axis) -> Array:
    """Put back the axes that a reduction of `x` removed, so that it broadcasts against `x`."""
    if axis is None:
        return reduced
    shape = shape_of(x)
    axes = normalize_axis_tuple(axis, len(shape))
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(shape)])


@primitive(
    lambda g, out, x, axis=None, keepdims=False: _with_axes(g, x, axis),
    numpy=[np.sum],
    kind=Kind.MOVES,
    method=True,
)
def sum(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The sum over some axes, or over all.

    >>> mg.sum(Value([[1.0, 2.0], [3.0, 4.0]]), axis=0).data
    array([4., 6.])
    """
    return np.add.reduce(x, axis=axis, keepdims=keepdims)


@composite(np.mean, method=True)
def mean(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The average over some axes, or over all.

    >>> mg.mean(Value([1.0, 2.0])).data
    1.5
    """
    x = as_array(x)
    shape = shape_of(x)
    axes = range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape))
    return sum(x, axis=axis, keepdims=keepdims) / math.prod(shape[i] for i in axes)


def _share_among_ties(g: Array, out: Array, x: Array, axis: Axis = None, **_: Any) -> Array:
    chosen = (x == _with_axes(out, x, axis)) | (x != x)
    ties = np.sum(chosen, axis=axis, keepdims=True).astype(g.dtype)
    return np.where(chosen, _with_axes(g, x, axis) / ties, 0)


@primitive(_share_among_ties, numpy=[np.max, np.amax], kind=Kind.SELECTS, method=True)
def max(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The largest entry over some axes, or over all. Ties share the gradient equally.

    >>> mg.max(Value([1.0, 3.0])).data
    3.0
    """
    return np.maximum.reduce(x, axis=axis, keepdims=keepdims)


@primitive(
    lambda g, out, x, axis=-1: g - np.exp(out) * g.sum(axis=axis, keepdims=True), method=True
)
def log_softmax(x: Array, axis: Axis = -1) -> Array:
    """The logarithm of `softmax`, with no overflow.

    >>> mg.log_softmax(Value([1000.0, 0.0])).data
    array([    0., -1000.])
    """
    shifted = x - np.maximum.reduce(x, axis=axis, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis=axis, keepdims=True))


@primitive(
    lambda g, out, x, axis=-1: out * (g - (g * out).sum(axis=axis, keepdims=True)), method=True
)
def softmax(x: Array, axis: Axis = -1) -> Array:
    """`exp(x)`, scaled to sum to 1 along an axis.

    >>> mg.softmax(Value([1000.0, 1000.0])).data
    array([0.5, 0.5])
    """
    weights = np.exp(x - np.maximum.reduce(x, axis=axis, keepdims=True))
    return weights / np.add.reduce(weights, axis=axis, keepdims=True)
