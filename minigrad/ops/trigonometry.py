"""The trigonometric and hyperbolic functions, and their inverses."""

import math

import numpy as np

from ..core.op import Kind, Op
from ..core.standin import Array
from .arithmetic import multiply
from .elementwise import SMOOTH, STEEP
from .kinks import per
from .reading import infinite_term
from .registry import composite, defop

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cos",
    "cosh",
    "hypot",
    "sin",
    "sinh",
    "tan",
]


@defop(lambda g, out, x: g * np.cos(x), numpy=[np.sin], scalar=math.sin, **SMOOTH)
def sin(x: Array) -> Array:
    """The sine of an angle in radians.

    >>> mg.sin(Value(0.0)).data
    0.0
    """
    return np.sin(x)


@defop(lambda g, out, x: g * -np.sin(x), numpy=[np.cos], scalar=math.cos, **SMOOTH)
def cos(x: Array) -> Array:
    """The cosine of an angle in radians.

    >>> mg.cos(Value(0.0)).data
    1.0
    """
    return np.cos(x)


@defop(lambda g, out, x: g * (1 + out * out), numpy=[np.tan], scalar=math.tan, **SMOOTH)
def tan(x: Array) -> Array:
    """The tangent of an angle in radians.

    >>> mg.tan(Value(0.0)).data
    0.0
    """
    return np.tan(x)


@defop(
    lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)), numpy=[np.arcsin], scalar=math.asin, **STEEP
)
def arcsin(x: Array) -> Array:
    """The inverse of `sin`.

    >>> mg.arcsin(Value(1.0)).data
    1.5707963...
    """
    return np.arcsin(x)


@defop(
    lambda g, out, x: g / -np.sqrt((1 - x) * (1 + x)), numpy=[np.arccos], scalar=math.acos, **STEEP
)
def arccos(x: Array) -> Array:
    """The inverse of `cos`.

    >>> mg.arccos(Value(1.0)).data
    0.0
    """
    return np.arccos(x)


@defop(lambda g, out, x: g / (1 + x * x), numpy=[np.arctan], scalar=math.atan, **SMOOTH)
def arctan(x: Array) -> Array:
    """The inverse of `tan`.

    >>> mg.arctan(Value(1.0)).data
    0.7853981...
    """
    return np.arctan(x)


@defop(lambda g, out, x: g * np.cosh(x), numpy=[np.sinh], scalar=math.sinh, **SMOOTH)
def sinh(x: Array) -> Array:
    """The hyperbolic sine.

    >>> mg.sinh(Value(0.0)).data
    0.0
    """
    return np.sinh(x)


@defop(lambda g, out, x: g * np.sinh(x), numpy=[np.cosh], scalar=math.cosh, **SMOOTH)
def cosh(x: Array) -> Array:
    """The hyperbolic cosine.

    >>> mg.cosh(Value(0.0)).data
    1.0
    """
    return np.cosh(x)


@defop(lambda g, out, x: g / np.hypot(x, 1), numpy=[np.arcsinh], scalar=math.asinh, **SMOOTH)
def arcsinh(x: Array) -> Array:
    """The inverse of `sinh`.

    >>> mg.arcsinh(Value(0.0)).data
    0.0
    """
    return np.arcsinh(x)


@defop(
    lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    numpy=[np.arccosh],
    scalar=math.acosh,
    **STEEP,
)
def arccosh(x: Array) -> Array:
    """The inverse of `cosh`.

    >>> mg.arccosh(Value(1.0)).data
    0.0
    """
    return np.arccosh(x)


@defop(lambda g, out, x: g / ((1 - x) * (1 + x)), numpy=[np.arctanh], scalar=math.atanh, **SMOOTH)
def arctanh(x: Array) -> Array:
    """The inverse of `tanh`.

    >>> mg.arctanh(Value(0.0)).data
    0.0
    """
    return np.arctanh(x)


_HYPOT_SQUARED = Op(
    "hypot_squared",
    lambda x, y: x * x + y * y,
    (lambda g, out, x, y: g * (2 * x), lambda g, out, x, y: g * (2 * y)),
    Kind.ELEMENTWISE,
)


@defop(
    lambda g, out, x, y: g * per(x, out),
    lambda g, out, x, y: g * per(y, out),
    numpy=[np.hypot],
    absorbing=(infinite_term, infinite_term),
    square=_HYPOT_SQUARED,
    kind=Kind.ELEMENTWISE,
)
def hypot(x: Array, y: Array) -> Array:
    """`sqrt(x**2 + y**2)`, with no overflow, and with slopes of 0 at the origin.

    >>> mg.hypot(Value(3.0), 4).data
    5.0
    """
    return np.hypot(x, y)


def _per_square(side: Array, radius: Array) -> Array:
    return per(per(side, radius), radius)


@defop(
    lambda g, out, y, x: g * _per_square(x, np.hypot(x, y)),
    lambda g, out, y, x: g * -_per_square(y, np.hypot(x, y)),
    numpy=[np.arctan2],
    absorbing=[lambda out, other: np.isinf(other)] * 2,
    rough=True,
    kind=Kind.ELEMENTWISE,
)
def arctan2(y: Array, x: Array) -> Array:
    """The angle of the point `(x, y)`, with slopes of 0 at the origin.

    >>> mg.arctan2(Value(0.0), -1).data
    3.1415926...
    """
    return np.arctan2(y, x)


@composite(np.deg2rad, np.radians)
def _radians(x: Array) -> Array:
    return multiply(x, math.pi / 180)


@composite(np.rad2deg, np.degrees)
def _degrees(x: Array) -> Array:
    return multiply(x, 180 / math.pi)
