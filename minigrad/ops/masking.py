"""Zeroing the entries that a mask does not keep."""

import numpy as np

from ..standin import Array

_BITS = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}


def masked(keep: Array, x: Array) -> Array:
    """`np.where(keep, x, 0)`, for a boolean mask.

    NumPy's `where` branches on each entry, which is many times slower on a mask with no pattern.
    Multiplying the floats would keep a NaN, so plain arrays multiply their bits.
    """
    if type(x) is np.ndarray and type(keep) is np.ndarray and x.size > 256 and x.dtype in _BITS:
        return (x.view(_BITS[x.dtype]) * keep).view(x.dtype)
    return np.where(keep, x, 0)
