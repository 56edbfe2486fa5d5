"""Triangular solves and the matrix exponential, for both the ops and the compiler to name.

NumPy lacks both. SciPy's solves are on a BLAS of its own, whose threads would compete with NumPy's.
"""

import numpy as np

_MOST_ROWS = 40  # of a block that is solved whole


def substituted(
    a: np.ndarray, b: np.ndarray, lower: bool, most_rows: int = _MOST_ROWS
) -> np.ndarray:
    """The columns `x` for which `a @ x` is `b`, where one triangle of `a` is read."""
    if a.ndim < 2 or b.ndim < 2 or not a.shape[-2] == a.shape[-1] == b.shape[-2]:
        raise ValueError(f"a must be square, with a row for each of b's: not {a.shape}, {b.shape}")
    if not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("the triangular matrix is singular: its diagonal holds a 0")
    size, batch = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = np.empty(batch + b.shape[-2:], np.result_type(a, b))
    is_read = np.tri(min(size, most_rows), dtype=bool).T
    order = slice(None, None, -1 if lower else 1)  # elimination leaves an upper triangle as it is
    for start in range(0, size, most_rows)[:: 1 if lower else -1]:
        stop = min(start + most_rows, size)
        rows, known = slice(start, stop), slice(start) if lower else slice(stop, size)
        rest = b[..., rows, :] - a[..., rows, known] @ x[..., known, :]
        block = a[..., rows, rows][..., order, order]
        block = np.where(is_read[: stop - start, : stop - start], block, 0)
        x[..., rows, :] = np.linalg.solve(block, rest[..., order, :])[..., order, :]
    if most_rows > 1 and np.isnan(x).any():  # in a block, it spreads to rows that do not read it
        return substituted(a, b, lower, 1)
    return x


def exponential(a: np.ndarray) -> np.ndarray:
    """The exponential of each matrix."""
    import scipy.linalg

    return scipy.linalg.expm(a)
