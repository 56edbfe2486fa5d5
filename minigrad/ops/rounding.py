"""Step functions, whose slope is 0 everywhere, and remainders."""

from typing import Any

import numpy as np

from ..core.op import Kind
from ..core.standin import Array
from .registry import defop

__all__ = ["ceil", "floor", "floor_divide", "mod", "round", "sign", "trunc"]

_STEP: dict[str, Any] = {"kind": Kind.SELECTS, "pointwise": True, "kinked": True}


def flat(g: Array, *_: Any, **__: Any) -> Array:
    """The rule of a step function. It selects nothing, so not even a NaN gets through."""
    return np.where(False, g, 0)


@defop(flat, numpy=[np.sign], **_STEP, method=True)
def sign(x: Array) -> Array:
    """-1, 0 or 1.

    >>> mg.sign(Value([-3.0, 0.0])).data
    array([-1.,  0.])
    """
    return np.sign(x)


@defop(flat, numpy=[np.floor], **_STEP, method=True)
def floor(x: Array) -> Array:
    """Each entry rounded down.

    >>> mg.floor(Value(-1.5)).data
    -2.0
    """
    return np.floor(x)


@defop(flat, numpy=[np.ceil], **_STEP, method=True)
def ceil(x: Array) -> Array:
    """Each entry rounded up.

    >>> mg.ceil(Value(-1.5)).data
    -1.0
    """
    return np.ceil(x)


@defop(flat, numpy=[np.trunc], **_STEP)
def trunc(x: Array) -> Array:
    """Each entry rounded towards zero.

    >>> mg.trunc(Value(-1.5)).data
    -1.0
    """
    return np.trunc(x)


@defop(flat, numpy=[np.round, np.around, np.rint], **_STEP)
def round(x: Array, decimals: int = 0) -> Array:
    """Each entry rounded to some decimal places. A half goes to the even side.

    >>> mg.round(Value([0.5, 1.5])).data
    array([0., 2.])
    """
    return np.round(x, decimals)


@defop(flat, flat, numpy=[np.floor_divide], **_STEP)
def floor_divide(x: Array, y: Array) -> Array:
    """`x // y`.

    >>> mg.floor_divide(Value(7.0), 2).data
    3.0
    """
    return np.floor_divide(x, y)


@defop(
    lambda g, out, x, y: g,
    lambda g, out, x, y: g * -np.floor_divide(x, y),
    numpy=[np.remainder],
    kind=Kind.ELEMENTWISE,
    kinked=True,
)
def mod(x: Array, y: Array) -> Array:
    """`x % y`, which has the sign of `y`.

    >>> mg.mod(Value(7.0), 2).data
    1.0
    """
    return np.remainder(x, y)
