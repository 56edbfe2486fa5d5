"""Matrix products."""

import numpy as np

from ..standin import Array
from .registry import primitive

__all__ = ["matmul"]


def _matmul_by_left(g: Array, out: Array, x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return g[..., None] * y
    return (g[..., None, :] @ y.mT)[..., 0, :] if x.ndim == 1 else g @ y.mT


def _matmul_by_right(g: Array, out: Array, x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * g[..., None, :]
    if y.ndim == 1:
        return (g[..., None, :] @ x)[..., 0, :]
    if y.ndim == 2 and x.ndim > 2 and y.size:  # one product, in place of many and their sum
        return x.reshape(-1, y.shape[0]).T @ g.reshape(-1, y.shape[1])
    return x.mT @ g


@primitive(_matmul_by_left, _matmul_by_right, numpy=[np.matmul])
def matmul(x: Array, y: Array) -> Array:
    """`x @ y`, for vectors, matrices and batches of matrices.

    >>> mg.matmul(Value([1.0, 2.0]), [3.0, 4.0]).data
    11.0
    """
    return np.matmul(x, y)
