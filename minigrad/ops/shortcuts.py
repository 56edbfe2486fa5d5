"""Quicker roads round NumPy's slow spots. Plain arrays take them, and stand-ins the usual one."""

import math
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.arrays import FLOAT32, FLOAT64, MOST_FLOAT32_TERMS
from ..core.standin import Array

_BITS = {FLOAT32: np.int32, FLOAT64: np.int64}
_PLAIN = {ndarray, float, int}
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


def either_of(keep: Array, x: Array, y: Array) -> Array:
    """`np.where(keep, x, y)`, with no branches, for the same reason."""
    if type(keep) is ndarray and keep.size > 1024 and {type(x), type(y)} <= _PLAIN:
        if (dtype := np.result_type(x, y)) in _BITS:
            first, second = (np.asarray(each, dtype).view(_BITS[dtype]) for each in (x, y))
            return ((first ^ second) * keep ^ second).view(dtype)
    return np.where(keep, x, y)


def summed(x: Array, axis: Any = None, keepdims: Any = False) -> Array:
    """`np.sum`, accurate over any number of float32 terms.

    NumPy adds in pairs only along a contiguous axis. Along others, a float32 total stops growing.
    """
    if type(x) is not ndarray:
        if getattr(x, "level", 0):
            return x.sum(axis=axis, keepdims=keepdims)  # which spares NumPy's dispatch
    elif x.size > MOST_FLOAT32_TERMS and x.dtype == FLOAT32:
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
        elif x.ndim > 1 and y.ndim > 1 and x.shape[-1] == y.shape[-2] == 1:
            return x * y  # for which `matmul` has only a slow loop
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
    if type(x) is ndarray and (ones := _ONES.get(x.dtype)) is not None and x.size:
        rows = x.reshape(-1, x.shape[-1]) if 1 < count == x.ndim - 1 else x
        if (count == 1 or rows is not x) and rows.ndim <= 2 and len(rows) <= _MOST_ROWS:
            return ones[: len(rows)].dot(rows)
    return _rounded_by(sum_leading, summed(x, tuple(range(count))), x, count)


def sum_along(x: Array, axis: Any, times: Array = None) -> Array:
    """The sum of floats over some axes, which are kept. They may be multiplied by others first."""
    if type(x) is ndarray and x.ndim > 1 and x.dtype in _ONES and axis is not None:
        if x.size > 4096 and (times is None or (type(times) is ndarray and times.shape == x.shape)):
            return _sum_by_rows(x, sorted(normalize_axis_tuple(axis, x.ndim)), times)
        if times is not None:
            return sum_along(x * times, axis)
        if axis in (-1, x.ndim - 1) and x.size:
            ones = _ONES[x.dtype][: x.shape[-1], None]
            if x.ndim == 2:
                return x.dot(ones)
            return x.reshape(-1, len(ones)).dot(ones).reshape(*x.shape[:-1], 1)
    total = summed(x if times is None else x * times, axis, keepdims=True)
    return _rounded_by(sum_along, total, x, axis, times)


def _rounded_by(shortcut: Any, total: Array, *args: Any) -> Array:
    """A trace is checked against the plain call, in which Adam may make a step of pure rounding."""
    return total.rounded_by(shortcut, *args) if hasattr(type(total), "rounded_by") else total


def _sum_by_rows(x: ndarray, axes: list[int], times: ndarray | None) -> Array:
    """The last axes make a row, which BLAS sums. What is then left to sum is small."""
    first = x.ndim
    while axes and axes[-1] == first - 1 and math.prod(x.shape[first - 1 :]) <= _MOST_ROWS:
        first = axes.pop()
    if first == x.ndim:
        x = x if times is None else x * times
    else:
        rows = x.reshape(-1, width := math.prod(x.shape[first:]))
        if times is None:
            totals = rows.dot(_ONES[x.dtype][:width])
        else:
            totals = np.vecdot(rows, times.reshape(rows.shape))
        x = totals.reshape(x.shape[:first] + (1,) * (x.ndim - first))
    if axes == [0]:
        return sum_leading(x, 1)[None]
    return summed(x, tuple(axes), keepdims=True) if axes else x


def max_along(x: Array, axis: Any) -> Array:
    """The largest entry over some axes, which are kept, or 0 if there are no entries."""
    if not x.size:
        return summed(x, axis, keepdims=True)
    if type(x) is ndarray and x.ndim > 1 and axis in (-1, x.ndim - 1) and x.shape[-1] in _SHORT:
        if x.size <= 2**16:  # turning a larger one would miss the cache
            rows = np.asfortranarray(x if x.ndim == 2 else x.reshape(-1, x.shape[-1]))
            return np.maximum.reduce(rows, 1).reshape(*x.shape[:-1], 1)
    return np.maximum.reduce(x, axis=axis, keepdims=True)
