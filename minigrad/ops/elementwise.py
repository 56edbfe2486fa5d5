"""Smooth functions of each entry: exponentials, logarithms, activations and trigonometry."""

import math
from typing import Any

import numpy as np

from ..core import overridables
from ..core.op import Kind, Op
from ..core.reading import as_floats
from ..core.standin import Array
from .arithmetic import SMOOTH, multiply, square
from .edges import infinite_term, per
from .registry import composite, defop

STEEP: dict[str, Any] = SMOOTH | {"steep": True}  # a finite result may have an infinite slope


@defop(lambda g, out, x: g * out, scalar=math.exp, **SMOOTH)
def exp(x: Array) -> Array:
    """e to the power of each entry.

    >>> mg.exp(Value(0.0)).data
    1.0
    """
    return np.exp(x)


@defop(lambda g, out, x: g / x, scalar=math.log, **SMOOTH)
def log(x: Array) -> Array:
    """The natural logarithm.

    >>> mg.log(Value(1.0)).data
    0.0
    """
    return np.log(x)


@defop(lambda g, out, x: g / (2 * out), scalar=math.sqrt, **STEEP)
def sqrt(x: Array) -> Array:
    """The square root.

    >>> mg.sqrt(Value(9.0)).data
    3.0
    """
    return np.sqrt(x)


@defop(lambda g, out, x: g * (1 - out * out), scalar=math.tanh, **SMOOTH)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent.

    >>> mg.tanh(Value(1000.0)).data
    1.0
    """
    return np.tanh(x)


@defop(lambda g, out, x: g * (out * (1 - out)), scalar=lambda x: 1 / (1 + math.exp(-x)), **SMOOTH)
@np.errstate(over="ignore")  # an infinite exp gives 0, which is right
def sigmoid(x: Array) -> Array:
    """The logistic function `1 / (1 + exp(-x))`, with no overflow.

    >>> mg.sigmoid(Value([-1000.0, 0.0])).data
    array([0. , 0.5])
    """
    return np.reciprocal(1 + np.exp(-as_floats(x)))


@defop(lambda g, out, x: g * np.exp(x), scalar=math.expm1, **SMOOTH)
def expm1(x: Array) -> Array:
    """`exp(x) - 1`, accurate near 0.

    >>> mg.expm1(Value(1e-20)).data
    1e-20
    """
    return np.expm1(x)


@defop(lambda g, out, x: g * (out * math.log(2)), scalar=math.exp2, **SMOOTH)
def exp2(x: Array) -> Array:
    """2 to the power of each entry.

    >>> mg.exp2(Value(3.0)).data
    8.0
    """
    return np.exp2(x)


@defop(lambda g, out, x: g / (1 + x), scalar=math.log1p, **SMOOTH)
def log1p(x: Array) -> Array:
    """`log(1 + x)`, accurate near 0.

    >>> mg.log1p(Value(1e-20)).data
    1e-20
    """
    return np.log1p(x)


@defop(lambda g, out, x: g / (x * math.log(2)), scalar=math.log2, **SMOOTH)
def log2(x: Array) -> Array:
    """The logarithm to base 2.

    >>> mg.log2(Value(8.0)).data
    3.0
    """
    return np.log2(x)


@defop(lambda g, out, x: g / (x * math.log(10)), scalar=math.log10, **SMOOTH)
def log10(x: Array) -> Array:
    """The logarithm to base 10.

    >>> mg.log10(Value(100.0)).data
    2.0
    """
    return np.log10(x)


@defop(lambda g, out, x: g / (3 * out * out), scalar=math.cbrt, **STEEP)
def cbrt(x: Array) -> Array:
    """The cube root.

    >>> mg.cbrt(Value(-8.0)).data
    -2.0
    """
    return np.cbrt(x)


def _erf_back(g: Array, out: Array, x: Array) -> Array:
    return g * (np.exp(-x * x) * (2 / math.sqrt(math.pi)))


@defop(_erf_back, numpy=[overridables.erf], scalar=math.erf, **SMOOTH)
def erf(x: Array) -> Array:
    """The error function.

    >>> mg.erf(Value(1.0)).data
    0.8427007...
    """
    return overridables.erf(x)


@defop(lambda g, out, x: g * sigmoid(x), scalar=lambda x: math.log1p(math.exp(x)), **SMOOTH)
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`, with no overflow.

    >>> mg.softplus(Value([-1000.0, 1000.0])).data
    array([   0., 1000.])
    """
    x = as_floats(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _normal_cdf(x: Array) -> Array:
    return 0.5 * erf(x * math.sqrt(0.5)) + 0.5


def _gelu_back(g: Array, out: Array, x: Array) -> Array:
    return g * (_normal_cdf(x) + x * np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5)


@defop(_gelu_back, kind=Kind.ELEMENTWISE)
def _gelu(x: Array) -> Array:
    return x * _normal_cdf(x)


@composite(method=True)
def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`, or its approximation by `"tanh"`.

    >>> mg.gelu(Value(1.0)).data
    0.8413447...
    """
    x = as_floats(x)
    if approximate == "none":
        return _gelu(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * square(x))))
    raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')


@defop(
    lambda g, out, x, y: g * np.where(out == -np.inf, 0, sigmoid(x - y)),
    lambda g, out, x, y: g * np.where(out == -np.inf, 0, sigmoid(y - x)),
    absorbing=(infinite_term, infinite_term),
    kind=Kind.ELEMENTWISE,
)
def logaddexp(x: Array, y: Array) -> Array:
    """`log(exp(x) + exp(y))`, with no overflow.

    >>> mg.logaddexp(Value(1000.0), 0).data
    1000.0
    """
    return np.logaddexp(x, y)


@defop(lambda g, out, x: g * np.cos(x), scalar=math.sin, **SMOOTH)
def sin(x: Array) -> Array:
    """The sine of an angle in radians.

    >>> mg.sin(Value(0.0)).data
    0.0
    """
    return np.sin(x)


@defop(lambda g, out, x: g * -np.sin(x), scalar=math.cos, **SMOOTH)
def cos(x: Array) -> Array:
    """The cosine of an angle in radians.

    >>> mg.cos(Value(0.0)).data
    1.0
    """
    return np.cos(x)


@defop(lambda g, out, x: g * (1 + out * out), scalar=math.tan, **SMOOTH)
def tan(x: Array) -> Array:
    """The tangent of an angle in radians.

    >>> mg.tan(Value(0.0)).data
    0.0
    """
    return np.tan(x)


@defop(lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)), scalar=math.asin, **STEEP)
def arcsin(x: Array) -> Array:
    """The inverse of `sin`.

    >>> mg.arcsin(Value(1.0)).data
    1.5707963...
    """
    return np.arcsin(x)


@defop(lambda g, out, x: g / -np.sqrt((1 - x) * (1 + x)), scalar=math.acos, **STEEP)
def arccos(x: Array) -> Array:
    """The inverse of `cos`.

    >>> mg.arccos(Value(1.0)).data
    0.0
    """
    return np.arccos(x)


@defop(lambda g, out, x: g / (1 + x * x), scalar=math.atan, **SMOOTH)
def arctan(x: Array) -> Array:
    """The inverse of `tan`.

    >>> mg.arctan(Value(1.0)).data
    0.7853981...
    """
    return np.arctan(x)


@defop(lambda g, out, x: g * np.cosh(x), scalar=math.sinh, **SMOOTH)
def sinh(x: Array) -> Array:
    """The hyperbolic sine.

    >>> mg.sinh(Value(0.0)).data
    0.0
    """
    return np.sinh(x)


@defop(lambda g, out, x: g * np.sinh(x), scalar=math.cosh, **SMOOTH)
def cosh(x: Array) -> Array:
    """The hyperbolic cosine.

    >>> mg.cosh(Value(0.0)).data
    1.0
    """
    return np.cosh(x)


@defop(lambda g, out, x: g / np.hypot(x, 1), scalar=math.asinh, **SMOOTH)
def arcsinh(x: Array) -> Array:
    """The inverse of `sinh`.

    >>> mg.arcsinh(Value(0.0)).data
    0.0
    """
    return np.arcsinh(x)


@defop(lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)), scalar=math.acosh, **STEEP)
def arccosh(x: Array) -> Array:
    """The inverse of `cosh`.

    >>> mg.arccosh(Value(1.0)).data
    0.0
    """
    return np.arccosh(x)


@defop(lambda g, out, x: g / ((1 - x) * (1 + x)), scalar=math.atanh, **SMOOTH)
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
