"""Linear algebra, as in `scipy.linalg`. Each function takes batches of matrices.

`overwrite_a`, `overwrite_b` and `check_finite` change nothing: a NaN gives a NaN.
"""

from typing import TYPE_CHECKING

import numpy as np

from .. import ops
from ..core.advice import missing_names
from ..core.overridables import detached, opaque
from ..core.reading import as_floats
from ..core.standin import Array
from ..core.substitution import exponential
from ..ops.edges import in_matrices
from ..ops.factors import solve_triangle
from ..ops.registry import defop
from ..transforms.batching_rules import on_the_last_axes, rule_for


def solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` for which `a @ x` is `b`, or `a.T @ x` with `trans="T"`. One triangle is read.

    >>> mg.scipy.linalg.solve_triangular(Value([[1.0, 1.0], [0.0, 2.0]]), [3.0, 4.0]).data
    array([1., 2.])
    """
    a, b = as_floats(a), as_floats(b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'trans must be 0 or "N", or to transpose, 1 or "T", not {trans!r}')
    if unit_diagonal:
        a = ops.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = a.mT, not lower
    if b.ndim == 1:
        return ops.copy(solve_triangle(a, b[:, None], lower=bool(lower))[..., 0])
    return solve_triangle(a, b, lower=bool(lower))


def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper triangular `U` for which `U.T @ U` is `a`, or with `lower`, as in NumPy.

    >>> mg.scipy.linalg.cholesky(Value([[9.0]])).data
    array([[3.]])
    """
    return ops.cholesky(a, upper=not lower)


def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`(cholesky(a, lower), lower)`, for `cho_solve`.

    >>> mg.scipy.linalg.cho_factor(Value([[9.0]]))
    (Value([[3.]]), False)
    """
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[Array, bool], b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """The `x` for which `a @ x` is `b`, from a Cholesky factor of `a` and whether it is the lower.

    >>> mg.scipy.linalg.cho_solve((Value([[2.0]]), True), [8.0]).data
    array([2.])
    """
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes a pair first: write cho_solve((factor, lower), b)")
    (c, lower), b = c_and_lower, as_floats(b)
    halfway = solve_triangular(c, b[:, None] if b.ndim == 1 else b, int(not lower), lower)
    x = solve_triangular(c, halfway, int(lower), lower)
    return ops.copy(x[..., 0]) if b.ndim == 1 else x


def _expm_back(g: Array, out: Array, a: Array) -> Array:
    # The derivative is a corner of a larger exponential, to which a large `g` would do harm.
    side, size = a.shape[-1], detached(abs(g).sum(axis=(-2, -1), keepdims=True))
    size = np.where(size > 0, size, 1)
    whole = ops.block([[a.mT, g / size], [np.zeros(a.shape, a.dtype), a.mT]])
    return _expm(whole)[..., :side, side:] * size


@defop(_expm_back, reads=in_matrices)
def _expm(a: Array) -> Array:
    return opaque(exponential, as_floats(a))


rule_for("expm")(on_the_last_axes)


def expm(A: Array) -> Array:
    """The exponential of a matrix.

    >>> mg.scipy.linalg.expm(Value([[0.0, 2.0], [0.0, 0.0]])).data
    array([[1., 2.],
           [0., 1.]])
    """
    A = as_floats(A)
    return _expm(A.reshape(1, 1) if A.size == 1 and A.ndim < 2 else A)


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = missing_names(globals())
