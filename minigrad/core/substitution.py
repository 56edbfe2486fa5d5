"""Triangular solves, which NumPy lacks, for both the ops and the compiler to name."""

import numpy as np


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
