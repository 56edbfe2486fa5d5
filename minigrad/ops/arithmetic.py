"""The operators `+ - * / ** // %` and `abs`, and the step functions, whose slope is 0."""

import math
import operator
from typing import Any

import numpy as np

from ..core.op import Kind
from ..core.standin import Array
from .edges import infinite_term, kinked, zero_or_infinite
from .registry import OPS, defop

_LINEAR: dict[str, Any] = {"kind": Kind.MOVES, "pointwise": True}
_TERMS: dict[str, Any] = _LINEAR | {"absorbing": (infinite_term, infinite_term)}
_FACTORS: dict[str, Any] = {"kind": Kind.ELEMENTWISE, "absorbing": (zero_or_infinite,) * 2}
SMOOTH: dict[str, Any] = {"kind": Kind.ELEMENTWISE, "method": True}
CHOOSES: dict[str, Any] = {"kind": Kind.SELECTS, "pointwise": True, "kinked": True}


@defop(lambda g, out, x, y: g, lambda g, out, x, y: g, scalar=operator.add, **_TERMS)
def add(x: Array, y: Array) -> Array:
    """`x + y`.

    >>> mg.add(Value(1.0), 2).data
    3.0
    """
    return np.add(x, y)


@defop(lambda g, out, x, y: g, lambda g, out, x, y: -g, scalar=operator.sub, **_TERMS)
def subtract(x: Array, y: Array) -> Array:
    """`x - y`.

    >>> mg.subtract(Value(1.0), 2).data
    -1.0
    """
    return np.subtract(x, y)


@defop(lambda g, out, x: -g, scalar=operator.neg, scales=(0,), **_LINEAR)
def negative(x: Array) -> Array:
    """`-x`.

    >>> mg.negative(Value(1.0)).data
    -1.0
    """
    return np.negative(x)


@defop(
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    scalar=operator.mul,
    tame=True,
    scales=(0, 1),
    **_FACTORS,
)
def multiply(x: Array, y: Array) -> Array:
    """`x * y`.

    >>> mg.multiply(Value(3.0), 2).data
    6.0
    """
    return np.multiply(x, y)


@defop(
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: g * -out / y,  # `out / y` may be out of range where the result is not
    scalar=operator.truediv,
    tame=bool,  # by a number that is not 0
    scales=(0,),
    **_FACTORS,
)
def divide(x: Array, y: Array) -> Array:
    """`x / y`.

    >>> mg.divide(Value(3.0), 2).data
    1.5
    """
    return np.divide(x, y)


def _raised(x: Array, y: Array, usual: Any = operator.pow) -> Array:
    """`x ** y`. In float32, NumPy's is many times slower for a negative base than for its size."""
    if type(y) in (int, float) and type(x) is np.ndarray and x.dtype == np.float32 and y % 1 == 0:
        if y == 3:
            return x * x * x
        if y not in (-1, 0, 1, 2):
            size = np.power(np.absolute(x), y)
            return np.copysign(size, x) if y % 2 else size
    return usual(x, y)


def _power_by_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):
        if y < 0:  # x ** (y - 1) may be out of range too
            return g * (y * out) / x
        return g * (y * (x if y == 2 else _raised(x, y - 1) if y else 1))
    # x**0 is flat, even at 0, where the usual formula gives 0 * inf.
    base = np.where((x == 0) & (y == 0), 1, x)
    return g * (y * base ** np.where(y < 0, y, y - 1)) / np.where(y < 0, x, 1)


def _power_by_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    # 0**y is flat for positive y, where the usual formula gives 0 * -inf.
    return g * (out * np.log(x + ((x == 0) & (y >= 0))))


@defop(
    _power_by_base,
    _power_by_exponent,
    kind=Kind.ELEMENTWISE,
    scalar=math.pow,
    absorbing=(
        lambda out, y: (y == 0) | (np.isinf(y) & (out != 1)),
        lambda out, x: zero_or_infinite(out, x) | (x == 1),
    ),
    steep=True,
    tame=lambda y: y is not None and y >= 0 and y % 1 == 0,
    exponent=lambda x, y: y,
)
def power(x: Array, y: Array) -> Array:
    """`x ** y`, with a Value on either side.

    >>> mg.power(2, Value(3.0)).data
    8.0
    """
    return np.square(x) if type(y) in (int, float) and y == 2 else _raised(x, y, np.power)


@defop(
    lambda g, out, x: g * (2 * x), scalar=lambda x: x * x, tame=True, exponent=lambda x: 2, **SMOOTH
)
def square(x: Array) -> Array:
    """`x * x`.

    >>> mg.square(Value(3.0)).data
    9.0
    """
    return np.square(x)


@defop(lambda g, out, x: g * -out * out, scalar=lambda x: 1 / x, **SMOOTH)
def reciprocal(x: Array) -> Array:
    """`1 / x`.

    >>> mg.reciprocal(Value(4.0)).data
    0.25
    """
    return np.reciprocal(x)


@defop(
    lambda g, out, x: g * kinked(np.sign(x), x, x),
    numpy=[np.fabs],
    kind=Kind.ELEMENTWISE,
    scalar=math.fabs,
    square=OPS["square"],
    kinked=True,
    tame=True,
    method=True,
)
def abs(x: Array) -> Array:
    """The size of each entry, with slope 0 at 0.

    >>> mg.abs(Value(-3.0)).data
    3.0
    """
    return np.absolute(x)


def _flat(g: Array, *_: Any, **__: Any) -> Array:
    """The rule of a step function. It selects nothing, so not even a NaN gets through."""
    return np.where(False, g, 0)


@defop(_flat, method=True, **CHOOSES)
def sign(x: Array) -> Array:
    """-1, 0 or 1.

    >>> mg.sign(Value([-3.0, 0.0])).data
    array([-1.,  0.])
    """
    return np.sign(x)


@defop(_flat, method=True, **CHOOSES)
def floor(x: Array) -> Array:
    """Each entry rounded down.

    >>> mg.floor(Value(-1.5)).data
    -2.0
    """
    return np.floor(x)


@defop(_flat, method=True, **CHOOSES)
def ceil(x: Array) -> Array:
    """Each entry rounded up.

    >>> mg.ceil(Value(-1.5)).data
    -1.0
    """
    return np.ceil(x)


@defop(_flat, **CHOOSES)
def trunc(x: Array) -> Array:
    """Each entry rounded towards zero.

    >>> mg.trunc(Value(-1.5)).data
    -1.0
    """
    return np.trunc(x)


@defop(_flat, numpy=[np.around, np.rint], **CHOOSES)
def round(x: Array, decimals: int = 0) -> Array:
    """Each entry rounded to some decimal places. A half goes to the even side.

    >>> mg.round(Value([0.5, 1.5])).data
    array([0., 2.])
    """
    return np.round(x, decimals)


@defop(_flat, _flat, **CHOOSES)
def floor_divide(x: Array, y: Array) -> Array:
    """`x // y`.

    >>> mg.floor_divide(Value(7.0), 2).data
    3.0
    """
    return np.floor_divide(x, y)


@defop(
    lambda g, out, x, y: g,
    lambda g, out, x, y: g * -np.floor_divide(x, y),
    kind=Kind.ELEMENTWISE,
    kinked=True,
)
def mod(x: Array, y: Array) -> Array:
    """`x % y`, which has the sign of `y`.

    >>> mg.mod(Value(7.0), 2).data
    1.0
    """
    return np.remainder(x, y)
