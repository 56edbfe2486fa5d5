"""Solving by a triangular matrix, on which the rules of the factorizations rest."""

import numpy as np

from ..core.arrays import as_floats, opaque
from ..core.standin import Array
from .registry import bare


def substituted(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    """The columns `x` for which `a @ x` is `b`, where one triangle of `a` is read."""
    from scipy.linalg import blas

    if a.ndim < 2 or b.ndim < 2 or not a.shape[-2] == a.shape[-1] == b.shape[-2]:
        raise ValueError(f"a must be square, with a row for each of b's: not {a.shape}, {b.shape}")
    if not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("the triangular matrix is singular: its diagonal holds a 0")
    batch, dtype = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), np.result_type(a, b)
    a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    x, solve = np.array(b, dtype, order="C"), blas.strsm if dtype == np.float32 else blas.dtrsm
    for i in np.ndindex(batch) if x.size else ():  # BLAS sees each matrix transposed
        solve(1, a[i].T, x[i].T, side=1, lower=not lower, overwrite_b=True)
    return x


def _back(g: Array, out: Array, a: Array, b: Array, lower: bool) -> list[Array]:
    by_b = solve_triangle(a.mT, g, lower=not lower)
    return [(np.tril if lower else np.triu)(by_b @ -out.mT), by_b]


solve_triangle = bare(
    "solve_triangle",
    lambda a, b, lower: opaque(substituted, as_floats(a), as_floats(b), lower=lower),
    _back,
    joint=True,
)
