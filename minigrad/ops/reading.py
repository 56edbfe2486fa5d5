"""What ops declare about the entries that their results depend on. See `Op`."""

from typing import Any

import numpy as np

from ..core.standin import Array


def zero_or_infinite(out: Array, other: Array) -> Array:
    """Where a factor makes a product or a quotient the same, whatever the other is."""
    return np.equal(other, 0) | np.isinf(other)


def infinite_term(out: Array, other: Array) -> Array:
    """Where a term makes a sum the same, whatever the other is."""
    return np.isinf(other) & np.isinf(out)


def in_matrices(used: Array, a: Array, **_: Any) -> list[Array]:
    """Each matrix of a batch is read only for its own results."""
    return [np.any(used, axis=tuple(range(a.ndim - 2, used.ndim)))[..., None, None]]


def in_systems(used: Array, a: Array, b: Array, **_: Any) -> list[Array]:
    """Each column of a solution reads the whole matrix, and its own column of `b`."""
    columns = np.any(used, axis=-2, keepdims=True)
    return [np.any(columns, axis=-1, keepdims=True), columns]


def to_solutions(
    given: list[Array], fixed: list[Array], out: Array, a: Array, b: Array, **_: Any
) -> list[Array]:
    """A column of zeros has the same solution, whatever the matrix is."""
    is_zero = np.all(fixed[1] & (b == 0) & (out == 0), axis=-2, keepdims=True)
    columns = np.any(np.broadcast_to(given[1], out.shape), axis=-2, keepdims=True)
    return [~is_zero, columns]


def columns_in_use(x: Array, used: Array) -> Array:
    """`x` with zeros for each column that holds a NaN or an infinity, and is not used."""
    if used is np.True_:
        return x
    is_finite = np.all(np.isfinite(x), axis=-2, keepdims=True)
    return np.where(np.any(used, axis=-2, keepdims=True) | is_finite, x, 0)
