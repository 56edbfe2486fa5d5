"""The pseudo-inverse, and least squares."""

from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, as_floats, detached, holds, opaque
from ..core.op import unmasked
from ..core.standin import Array
from .factors import rounding_in, svdvals
from .reading import columns_in_use, in_matrices, in_systems
from .registry import bare, defop, for_values
from .shapes import astype

__all__ = ["lstsq", "pinv"]

_EPS = float(np.finfo(FLOAT64).eps)


def _rank_of(a: Array, rcond: float) -> tuple[Array, Array]:
    """The rank of each matrix, and a factor that is NaN if `rcond` drops more than rounding."""
    s = svdvals(detached(a))[..., None, :]
    kept = s > rcond * s[..., :1]
    drops_much = np.any(~kept & (s > rounding_in(s)), axis=-1, keepdims=True)
    return kept.sum(axis=-1, keepdims=True), np.where(drops_much, np.nan, np.ones((), a.dtype))


def _pinv_back(g: Array, out: Array, a: Array, rcond: float) -> Array:
    """Golub and Pereyra's formula, which holds for as long as the rank stays."""
    rows, columns = a.shape[-2:]
    if rows < columns:  # so that no product has two long sides
        return _pinv_back(g.mT, out.mT, a.mT, rcond).mT
    rank, validity = _rank_of(a, rcond)
    turns = g @ out.mT
    left, right = g.mT @ (out @ out.mT), turns.mT - turns.mT @ (out @ a)
    # At full rank these terms are 0, and all that they would add is rounding.
    left = np.where(rank < rows, left - a @ (out @ left), 0)
    return (left + out.mT @ (np.where(rank < columns, right, 0) - turns)) * validity


@defop(_pinv_back, reads=in_matrices)
def _pinv(a: Array, rcond: float) -> Array:
    return opaque(np.linalg.pinv, a, rcond)


@for_values(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, *, rtol: float | None = 1e-15) -> Array:
    """The pseudo-inverse. Its gradient is NaN if `rcond` drops more of `a` than rounding.

    >>> mg.linalg.pinv(Value([[3.0, 4.0]])).data
    array([[0.12],
           [0.16]])
    """
    if rcond is not None and rtol != 1e-15:
        raise ValueError("rcond and rtol are two names for one thing: give only one")
    a, cutoff = as_floats(a), rtol if rcond is None else rcond
    usual = max(a.shape[-2:], default=0) * float(np.finfo(a.dtype).eps)
    return _pinv(a, rcond=usual if cutoff is None else float(cutoff))


def _fit_arrays(a: np.ndarray, b: np.ndarray, rcond: float) -> tuple[np.ndarray, ...]:
    """NumPy's `x`, squares and rank for each system of a batch, all as matrices."""
    batch, width = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-1]
    a, b = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    x, squares, rank = (np.zeros(batch + n) for n in ((a.shape[-1], width), (1, width), (1, 1)))
    for i in np.ndindex(batch):
        x[i], left_over, rank[i], _ = np.linalg.lstsq(a[i], b[i], rcond)
        squares[i] = left_over if left_over.size else 0
    return x, squares, rank


def _fit_back(g: Any, out: Any, a: Array, b: Array, rcond: float) -> list[Array]:
    """`_pinv_back` for `pinv(a) @ b`, in an order that keeps every product thin."""
    (by_x, in_x), (by_squares, in_squares) = map(unmasked, g[:2])
    x, (rows, columns) = out[0], a.shape[-2:]
    if in_x is not np.True_ and in_squares is not np.True_:
        used = np.broadcast_to(in_x | in_squares, x.shape)
        x, b = columns_in_use(x, used), columns_in_use(b, used)
    misses, by_a, by_b = b - a @ x, np.zeros(a.shape), np.zeros(b.shape)
    if by_x is not None:
        inverse, (rank, validity) = _pinv(a, rcond=rcond), _rank_of(a, rcond)
        by_b = inverse.mT @ by_x
        left = np.where(rank < rows, misses @ (inverse @ by_b).mT, 0)
        right = np.where(rank < columns, (inverse.mT @ x) @ (by_x - a.mT @ by_b).mT, 0)
        by_a = (left + right) * validity
    if by_squares is not None:
        by_b = by_b + 2 * misses * by_squares
    return [by_a - by_b @ x.mT, by_b]


_fit = bare(
    "lstsq",
    lambda a, b, rcond: opaque(_fit_arrays, a, b, rcond),
    _fit_back,
    joint=True,
    reads=in_systems,
    takes_masks=True,
)


@for_values(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Any, ...]:
    """The shortest `x` that brings `a @ x` nearest to `b`, the sums of squares left over, the rank
    of `a` and its singular values. The sums are empty unless `a` is tall and of full rank.

    >>> mg.linalg.lstsq([[1.0], [1.0]], Value([1.0, 3.0]))[0].data
    array([2.])
    """
    a, b = as_floats(a), as_floats(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq needs a matrix a with a row for each of b's, not shapes {a.shape} and {b.shape}"
        )
    rcond = max(a.shape) * _EPS if rcond is None else float(rcond)
    rcond = rcond if 0 < rcond < 1 else _EPS / 2  # as LAPACK reads it
    # NumPy works in float64, whatever it is given.
    dtype, a, b = np.result_type(a.dtype, b.dtype), as_floats(a, FLOAT64), as_floats(b, FLOAT64)
    x, squares, rank = _fit(a, b[:, None] if b.ndim == 1 else b, rcond=rcond)
    x, rank = x[:, 0] if b.ndim == 1 else x, astype(rank, np.int32)[0, 0]
    has_squares = len(a) > len(x) and holds(rank == len(x))
    squares = squares[0] if has_squares else squares[0, :0]
    return x.astype(dtype), squares.astype(dtype), rank, svdvals(a).astype(dtype)
