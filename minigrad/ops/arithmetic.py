"""The operators: + - * / ** and abs."""

import math
import operator

import numpy as np

from ..core.op import Kind
from ..core.standin import Array
from .kinks import kinked
from .reading import infinite_term, zero_or_infinite
from .registry import OPS, defop

__all__ = [
    "abs",
    "add",
    "divide",
    "multiply",
    "negative",
    "power",
    "reciprocal",
    "square",
    "subtract",
]


@defop(
    lambda g, out, x, y: g,
    lambda g, out, x, y: g,
    numpy=[np.add],
    kind=Kind.MOVES,
    pointwise=True,
    scalar=operator.add,
    absorbing=(infinite_term, infinite_term),
)
def add(x: Array, y: Array) -> Array:
    """`x + y`.

    >>> mg.add(Value(1.0), 2).data
    3.0
    """
    return np.add(x, y)


@defop(
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g,
    numpy=[np.subtract],
    kind=Kind.MOVES,
    pointwise=True,
    scalar=operator.sub,
    absorbing=(infinite_term, infinite_term),
)
def subtract(x: Array, y: Array) -> Array:
    """`x - y`.

    >>> mg.subtract(Value(1.0), 2).data
    -1.0
    """
    return np.subtract(x, y)


@defop(
    lambda g, out, x: -g,
    numpy=[np.negative],
    kind=Kind.MOVES,
    pointwise=True,
    scalar=operator.neg,
    scales=(0,),
)
def negative(x: Array) -> Array:
    """`-x`.

    >>> mg.negative(Value(1.0)).data
    -1.0
    """
    return np.negative(x)


@defop(
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    numpy=[np.multiply],
    kind=Kind.ELEMENTWISE,
    scalar=operator.mul,
    absorbing=(zero_or_infinite, zero_or_infinite),
    tame=True,
    scales=(0, 1),
)
def multiply(x: Array, y: Array) -> Array:
    """`x * y`.

    >>> mg.multiply(Value(3.0), 2).data
    6.0
    """
    return np.multiply(x, y)


@defop(
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: g * (-out / y),
    numpy=[np.divide],
    kind=Kind.ELEMENTWISE,
    scalar=operator.truediv,
    absorbing=(zero_or_infinite, zero_or_infinite),
    tame=bool,  # by a number that is not 0
    scales=(0,),
)
def divide(x: Array, y: Array) -> Array:
    """`x / y`.

    >>> mg.divide(Value(3.0), 2).data
    1.5
    """
    return np.divide(x, y)


def _power_by_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):
        return g * (y * (x if y == 2 else x ** (y - 1) if y else 1))
    # x**0 is flat, even at 0, where the usual formula gives 0 * inf.
    return g * (y * np.where((x == 0) & (y == 0), 1, x) ** (y - 1))


def _power_by_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    # 0**y is flat for positive y, where the usual formula gives 0 * -inf.
    return g * (out * np.log(x + ((x == 0) & (y >= 0))))


@defop(
    _power_by_base,
    _power_by_exponent,
    numpy=[np.power],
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
    return np.square(x) if type(y) in (int, float) and y == 2 else np.power(x, y)


@defop(
    lambda g, out, x: g * (2 * x),
    numpy=[np.square],
    kind=Kind.ELEMENTWISE,
    scalar=lambda x: x * x,
    tame=True,
    exponent=lambda x: 2,
    method=True,
)
def square(x: Array) -> Array:
    """`x * x`.

    >>> mg.square(Value(3.0)).data
    9.0
    """
    return np.square(x)


@defop(
    lambda g, out, x: g * -(out * out),
    numpy=[np.reciprocal],
    kind=Kind.ELEMENTWISE,
    scalar=lambda x: 1 / x,
    method=True,
)
def reciprocal(x: Array) -> Array:
    """`1 / x`.

    >>> mg.reciprocal(Value(4.0)).data
    0.25
    """
    return np.reciprocal(x)


@defop(
    lambda g, out, x: g * kinked(np.sign(x), x, x),
    numpy=[np.absolute, np.fabs],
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
