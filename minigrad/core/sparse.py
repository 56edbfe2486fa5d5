"""A constant SciPy sparse matrix on either side of `@`."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .arrays import shape_of
from .reading import as_array, is_sparse
from .standin import Array, overridable


class Entries(NamedTuple):
    """A private copy of a sparse matrix."""

    numbers: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, int]

    @property
    def T(self) -> "Entries":
        return Entries(self.numbers, self.columns, self.rows, (self.shape[1], self.shape[0]))


@overridable
def sparse_product(x: Array, matrix: Entries) -> Array:
    """`matrix @ x`, for a vector or a matrix `x`."""
    from scipy.sparse import coo_array

    product = coo_array((matrix.numbers, (matrix.rows, matrix.columns)), matrix.shape) @ x
    return np.reshape(product, (matrix.shape[0], *x.shape[1:]))


def sparse_matmul(x: Any, y: Any) -> Array:
    """`x @ y`, where one is sparse and the other a stand-in."""
    on_the_left = is_sparse(x)
    matrix, dense = (x, as_array(y)) if on_the_left else (y, as_array(x))
    matrix = matrix.copy().tocoo()  # converting the user's own would fill a cache in it
    if matrix.ndim != 2 or len(shape_of(dense)) not in (1, 2):
        raise ValueError(f"a sparse @ takes a matrix and one or two axes, not {x.shape}, {y.shape}")
    if x.shape[-1] != y.shape[0]:
        raise ValueError(f"shapes {x.shape} and {y.shape} do not fit for @")
    entries = Entries(as_array(matrix.data), matrix.row, matrix.col, matrix.shape)
    if on_the_left:
        return sparse_product(dense, matrix=entries)
    return sparse_product(dense.T, matrix=entries.T).T.copy()


def asked_by_a_sparse_product() -> bool:
    """For `__array__` and `__class__`: SciPy's `@` hands over only to what is no array, and what
    NumPy reads as `np.array(None)`."""
    frame = sys._getframe(2)
    is_named_so = frame.f_code.co_name == "_matmul_dispatch"
    return is_named_so and frame.f_globals.get("__name__", "").startswith("scipy.sparse")
