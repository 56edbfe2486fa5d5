"""Quicker roads round NumPy's slow spots. Plain arrays take them, and stand-ins the usual one."""

import math
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.arrays import FLOAT32, FLOAT64, MOST_FLOAT32_TERMS
from ..core.standin import Array

_BITS = {FLOAT32: np.int32, FLOAT64: np.int64}
_SMALL_MATRIX = 8192  # entries

# A NumPy reduction starts a loop for each row, so short rows are slow. BLAS sums them as a product.
_SHORT, _MOST_ROWS = range(1, 129), 4096
_ONES = {dtype: np.ones(_MOST_ROWS, dtype) for dtype in _BITS}


def masked(keep: Array, x: Array) -> Array:
    """`np.where(keep, x, 0)`, for a boolean mask.

    NumPy's `where` branches on each entry, which is many times slower on a mask with no pattern.
    Multiplying the floats would keep a NaN, so plain arrays multiply their bits.
    """
    if type(x) is ndarray and type(keep) is ndarray and x.size > 256 and x.dtype in _BITS:
        return (x.view(_BITS[x.dtype]) * keep).view(x.dtype)
    return np.where(keep, x, 0)


def summed(x: Array, axis: Any = None, keepdims: Any = False) -> Array:
    """`np.sum`, accurate over any number of float32 terms.

    NumPy adds in pairs only along a contiguous axis. Along others, a float32 total stops growing.
    """
    if getattr(x, "level", 0):
        return x.sum(axis=axis, keepdims=keepdims)  # which spares NumPy's dispatch
    if type(x) is ndarray and x.size > MOST_FLOAT32_TERMS and x.dtype == FLOAT32:
        axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
        in_pairs = x.ndim  # the axes from this one on are summed as one contiguous run
        while x.flags.c_contiguous and in_pairs - 1 in axes:
            in_pairs -= 1
        if math.prod([x.shape[i] for i in axes if i < in_pairs]) > MOST_FLOAT32_TERMS:
            return np.add.reduce(x, axis, FLOAT64, keepdims=keepdims).astype(FLOAT32)
    return np.add.reduce(x, axis=axis, keepdims=keepdims)


def count_true(mask: Array) -> Array:
    """`mask.sum()`."""
    return int(np.count_nonzero(mask)) if type(mask) is ndarray else mask.sum()


def sum_where(keep: Array, x: Array) -> Array:
    """The sum of the entries that a mask of the same shape keeps."""
    if type(x) is type(keep) is ndarray:
        return np.add.reduce(x[keep])
    return np.where(keep, x, 0).sum()


def product(x: Array, y: Array) -> Array:
    """`x @ y`."""
    if type(x) is type(y) is ndarray:
        if x.ndim == y.ndim == 2:
            # `dot` starts in half the time, but to it NaN times a lone 0 is 0.
            if 1 < x.size < _SMALL_MATRIX and 1 < y.size < _SMALL_MATRIX:
                return x.dot(y)
        elif x.ndim > 2 and y.ndim > 2 and _is_worth_turning(y, x):
            y = y.copy()
    elif getattr(x, "level", 0):
        return x @ y  # which spares NumPy's dispatch
    return np.matmul(x, y)


def _is_worth_turning(y: ndarray, x: ndarray) -> bool:
    """BLAS is several times slower when `y` is a stack of small matrices that are transposed."""
    is_transposed = y.strides[-2] == y.itemsize
    is_small = y.shape[-2] * y.shape[-1] <= _SMALL_MATRIX // 2
    copy_is_cheap = x.shape[-2] >= 8 and y.size < 4 * x.size
    return is_transposed and is_small and copy_is_cheap


def sum_leading(x: Array, count: int) -> Array:
    """The sum over the first `count` axes."""
    if type(x) is ndarray and x.dtype in _ONES and x.size:
        rows = x.reshape(-1, x.shape[-1]) if 1 < count == x.ndim - 1 else x
        if (count == 1 or rows is not x) and rows.ndim <= 2 and len(rows) <= _MOST_ROWS:
            return _ONES[x.dtype][: len(rows)].dot(rows)
    return summed(x, tuple(range(count)))


def sum_along(x: Array, axis: Any) -> Array:
    """The sum of floats over some axes, which are kept."""
    if type(x) is ndarray and x.ndim > 1 and axis in (-1, x.ndim - 1) and x.shape[-1] in _SHORT:
        ones = _ONES[x.dtype][: x.shape[-1], None]
        if x.ndim == 2:
            return x.dot(ones)
        return x.reshape(-1, len(ones)).dot(ones).reshape(*x.shape[:-1], 1)
    return summed(x, axis, keepdims=True)


def max_along(x: Array, axis: Any) -> Array:
    """The largest entry over some axes, which are kept, or 0 if there are no entries."""
    if not x.size:
        return summed(x, axis, keepdims=True)
    if type(x) is ndarray and x.ndim > 1 and axis in (-1, x.ndim - 1) and x.shape[-1] in _SHORT:
        if x.size <= 2**16:  # turning a larger one would miss the cache
            rows = np.asfortranarray(x if x.ndim == 2 else x.reshape(-1, x.shape[-1]))
            return np.maximum.reduce(rows, 1).reshape(*x.shape[:-1], 1)
    return np.maximum.reduce(x, axis=axis, keepdims=True)
