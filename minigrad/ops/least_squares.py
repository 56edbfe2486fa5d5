"""The pseudo-inverse, and least squares by it."""

from typing import Any

import numpy as np

from ..core.arrays import as_floats, detached, holds, opaque
from ..core.standin import Array
from .factors import rounding_in, svdvals
from .reading import in_matrices
from .registry import defop, for_values

__all__ = ["lstsq", "pinv"]


def _pinv_back(g: Array, out: Array, a: Array, rcond: float) -> Array:
    """Golub and Pereyra's formula, which holds for as long as the rank stays."""
    s = svdvals(detached(a))[..., None, :]
    kept = s > rcond * s[..., :1]
    rank, (rows, columns) = kept.sum(axis=-1, keepdims=True), a.shape[-2:]
    left, right = g.mT @ out @ out.mT, out.mT @ (out @ g.mT)
    # At full rank these terms are 0, and all that they would add is rounding.
    left = np.where(rank < rows, left - a @ (out @ left), 0)
    right = np.where(rank < columns, right - right @ out @ a, 0)
    drops_much = np.any(~kept & (s > rounding_in(s)), axis=-1, keepdims=True)
    ordinary = left + right - out.mT @ (g @ out.mT)
    return ordinary * np.where(drops_much, np.nan, np.ones((), g.dtype))


@defop(_pinv_back, reads=in_matrices)
def _pinv(a: Array, rcond: float) -> Array:
    return opaque(np.linalg.pinv, a, rcond)


def _usual_cutoff(a: Array) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@for_values(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, *, rtol: float | None = 1e-15) -> Array:
    """The pseudo-inverse. Its gradient is NaN if `rcond` drops more of `a` than rounding.

    >>> mg.linalg.pinv(Value([[3.0, 4.0]])).data
    array([[0.12],
           [0.16]])
    """
    a, cutoff = as_floats(a), rtol if rcond is None else rcond
    return _pinv(a, rcond=_usual_cutoff(a) if cutoff is None else float(cutoff))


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
    if rcond is None or rcond < 0:
        rcond = _usual_cutoff(a) if rcond is None else float(np.finfo(a.dtype).eps)
    inverse, s = pinv(a, rcond), svdvals(a)
    x, rank = inverse @ b, np.sum(s > rcond * s[:1])
    squares = np.square(b - a @ x).sum(axis=0).reshape(-1)
    has_squares = len(a) > len(x) and holds(rank == len(x))
    return x, squares if has_squares else squares[:0], rank, s
