"""What ops share for their edge cases: kinks, NaNs, infinities and entries that are not used.

The functions of masks are what an op declares as `absorbing`, `reads` and `reaches`. See `Op`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import dtype_of
from ..core.op import Kind
from ..core.overridables import detached, opaque
from ..core.presuming import presumed
from ..core.standin import Array
from .registry import defop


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


@defop(
    lambda g, out, slope, x, at: g,
    lambda g, out, slope, x, at: g * np.where(at, np.nan, 0),
    kind=Kind.ELEMENTWISE,
    steep=True,
)
def _kink(slope: Array, x: Array, at: Array) -> Array:
    return slope


def kinked(slope: Array, x: Array, size: Array) -> Array:
    """`slope`, whose own derivative by `x` is NaN where `size` is 0.

    A slope that is only a convention, such as 0 for `abs` at 0, has no slope of its own.
    """
    if not getattr(x, "level", 0):
        return slope  # nothing will differentiate it
    return _kink(slope, x, at=size == 0)


def per(side: Array, radius: Array) -> Array:
    """`side / radius`, and 0 at the origin, where no direction is the right one."""
    return kinked(side / np.where(radius == 0, 1, radius), side, radius)


@defop(lambda g, out, x, y: g, lambda g, out, x, y: 0 * g, kind=Kind.ELEMENTWISE, tame=True)
def _namesake(ours: Array, theirs: Array) -> Array:
    return np.copy(theirs)


def as_in(function: Callable[..., Array], result: Array, *arrays: Array, **settings: Any) -> Array:
    """`result`, with the numbers of `function(*arrays, **settings)` unless all is finite.

    This is for a formula that is NumPy's function on paper, but not beside a NaN or an infinity.
    It still gives the derivatives, and the numbers where it can, since it batches and compiles.
    """
    if all(presumed(np.isfinite(x), in_loops=True) for x in (*arrays, result)):
        return result
    theirs = opaque(function, *map(detached, arrays), **settings)
    return _namesake(result, theirs.astype(dtype_of(result)))
