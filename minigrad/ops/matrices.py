"""Diagonals and triangles of matrices."""

import numpy as np

from ..core.arrays import as_array, dtype_of, scatter_add, shape_of
from ..core.standin import Array
from .choice import where
from .reductions import sum
from .registry import composite
from .shapes import moveaxis

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


def _triangle(x: Array, k: int, lower: bool) -> Array:
    x = as_array(x)
    rows, columns = x.shape[-2:] if x.ndim > 1 else 2 * x.shape
    kept = np.tri(rows, columns, k, bool) == lower
    return where(kept, x, np.zeros((), dtype_of(x)))


@composite(np.tril)
def tril(x: Array, k: int = 0) -> Array:
    """`x` with zeros above its diagonal number `k`.

    >>> mg.tril(Value(np.ones((2, 2)))).data
    array([[1., 0.],
           [1., 1.]])
    """
    return _triangle(x, k, lower=True)


@composite(np.triu)
def triu(x: Array, k: int = 0) -> Array:
    """`x` with zeros below its diagonal number `k`.

    >>> mg.triu(Value(np.ones((2, 2)))).data
    array([[1., 1.],
           [0., 1.]])
    """
    return _triangle(x, k - 1, lower=False)


def _diagonal_index(rows: int, columns: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    row = np.arange(max(-offset, 0), min(rows, columns - offset))
    return row, row + offset


@composite(np.diagonal)
def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The entries on a diagonal of two axes, as a new last axis.

    >>> mg.diagonal(Value([[1.0, 2.0], [3.0, 4.0]])).data
    array([1., 4.])
    """
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    return x[(..., *_diagonal_index(x.shape[-2], x.shape[-1], offset))][...]  # a view


@composite(np.diag)
def diag(x: Array, k: int = 0) -> Array:
    """The matrix with a vector on its diagonal number `k`, or that diagonal of a matrix.

    >>> mg.diag(Value([1.0, 2.0])).data
    array([[1., 0.],
           [0., 2.]])
    """
    x = as_array(x)
    if len(shape_of(x)) not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {shape_of(x)}")
    if x.ndim == 2:
        return diagonal(x, k)
    side = len(x) + abs(k)
    return scatter_add([x], [_diagonal_index(side, side, k)], (side, side))


@composite(np.trace)
def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The sum of a diagonal.

    >>> mg.trace(Value([[1.0, 2.0], [3.0, 4.0]])).data
    5.0
    """
    return sum(diagonal(x, offset, axis1, axis2), axis=-1)
