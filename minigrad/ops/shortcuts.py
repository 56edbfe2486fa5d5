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
_SHORT_ROW, _MOST_ROWS = 128, 4096
_ONES = {dtype: np.ones(_MOST_ROWS, dtype) for dtype in _BITS}


def masked(keep: Array, x: Array) -> Array:
    """`np.where(keep, x, 0)`, for a boolean mask.

    NumPy's `where` branches on each entry, which is many times slower on a mask with no pattern.
    Multiplying the floats would keep a NaN, so plain arrays multiply their bits.
    """
    if type(x) is ndarray and type(keep) is ndarray and x.size > 256 and x.dtype in _BITS:
        return (x.view(_BITS[x.dtype]) * keep).view(x.dtype)
    return np.where(keep, x, 0)


def total(x: Array, axis: Any = None, keepdims: Any = False) -> Array:
    """`np.sum`, accurate over any number of float32 terms.

    NumPy adds in pairs only along a contiguous axis. Along others, a float32 total stops growing.
    """
    if type(x) is ndarray and x.size > MOST_FLOAT32_TERMS and x.dtype == FLOAT32:
        axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
        in_pairs = x.ndim if x.flags.c_contiguous else 0
        while in_pairs - 1 in axes:
            in_pairs -= 1
        one_by_one = [x.shape[i] for i in axes if i < in_pairs or not x.flags.c_contiguous]
        if math.prod(one_by_one) > MOST_FLOAT32_TERMS:
            return np.add.reduce(x, axis, FLOAT64, keepdims=keepdims).astype(FLOAT32)
    return np.add.reduce(x, axis=axis, keepdims=keepdims)


def summed(x: Array, axis: Any, keepdims: bool = False) -> Array:
    """`total` for an array, and a stand-in's own sum."""
    return total(x, axis, keepdims) if type(x) is ndarray else x.sum(axis=axis, keepdims=keepdims)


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


def _short_rows(x: Array, axis: Any) -> Any:
    """A plain array as a matrix, if `axis` is its last and is short. Otherwise None."""
    if type(x) is ndarray and x.ndim > 1 and axis in (-1, x.ndim - 1) and x.size:
        length = x.shape[-1]
        if length <= _SHORT_ROW:
            return x if x.ndim == 2 else x.reshape(-1, length)
    return None


def sum_along(x: Array, axis: Any) -> Array:
    """The sum of floats over some axes, which are kept."""
    rows = _short_rows(x, axis)
    if rows is None:
        return summed(x, axis, keepdims=True)
    sums = rows.dot(_ONES[x.dtype][: rows.shape[1], None])
    return sums if rows is x else sums.reshape(*x.shape[:-1], 1)


def max_along(x: Array, axis: Any) -> Array:
    """The largest entry over some axes, which are kept."""
    rows = _short_rows(x, axis)
    if rows is None or rows.size > 2**16:  # turning a larger one would miss the cache
        return np.maximum.reduce(x, axis=axis, keepdims=True)
    peaks = np.maximum.reduce(np.asfortranarray(rows), 1, keepdims=True)
    return peaks if rows is x else peaks.reshape(*x.shape[:-1], 1)
