"""Smooth functions of each entry."""

import math
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import as_floats
from ..core.op import Kind
from ..core.standin import Array
from .arithmetic import square
from .reading import infinite_term
from .registry import composite, defop

__all__ = [
    "cbrt",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "gelu",
    "log",
    "log10",
    "log1p",
    "log2",
    "logaddexp",
    "sigmoid",
    "softplus",
    "sqrt",
    "tanh",
]

SMOOTH: dict[str, Any] = {"kind": Kind.ELEMENTWISE, "method": True}
STEEP = SMOOTH | {"steep": True}


@defop(lambda g, out, x: g * out, numpy=[np.exp], scalar=math.exp, **SMOOTH)
def exp(x: Array) -> Array:
    """e to the power of each entry.

    >>> mg.exp(Value(0.0)).data
    1.0
    """
    return np.exp(x)


@defop(lambda g, out, x: g / x, numpy=[np.log], scalar=math.log, **SMOOTH)
def log(x: Array) -> Array:
    """The natural logarithm.

    >>> mg.log(Value(1.0)).data
    0.0
    """
    return np.log(x)


@defop(lambda g, out, x: g / (2 * out), numpy=[np.sqrt], scalar=math.sqrt, **STEEP)
def sqrt(x: Array) -> Array:
    """The square root.

    >>> mg.sqrt(Value(9.0)).data
    3.0
    """
    return np.sqrt(x)


@defop(lambda g, out, x: g * (1 - out * out), numpy=[np.tanh], scalar=math.tanh, **SMOOTH)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent.

    >>> mg.tanh(Value(1000.0)).data
    1.0
    """
    return np.tanh(x)


@defop(lambda g, out, x: g * (out * (1 - out)), scalar=lambda x: 1 / (1 + math.exp(-x)), **SMOOTH)
def sigmoid(x: Array) -> Array:
    """The logistic function `1 / (1 + exp(-x))`, with no overflow.

    >>> mg.sigmoid(Value([-1000.0, 0.0])).data
    array([0. , 0.5])
    """
    return _logistic(as_floats(x))


@np.errstate(over="ignore")  # an infinite exp gives 0, which is right
def _logistic(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-x))


@defop(lambda g, out, x: g * np.exp(x), numpy=[np.expm1], scalar=math.expm1, **SMOOTH)
def expm1(x: Array) -> Array:
    """`exp(x) - 1`, accurate near 0.

    >>> mg.expm1(Value(1e-20)).data
    1e-20
    """
    return np.expm1(x)


@defop(lambda g, out, x: g * (out * math.log(2)), numpy=[np.exp2], scalar=math.exp2, **SMOOTH)
def exp2(x: Array) -> Array:
    """2 to the power of each entry.

    >>> mg.exp2(Value(3.0)).data
    8.0
    """
    return np.exp2(x)


@defop(lambda g, out, x: g / (1 + x), numpy=[np.log1p], scalar=math.log1p, **SMOOTH)
def log1p(x: Array) -> Array:
    """`log(1 + x)`, accurate near 0.

    >>> mg.log1p(Value(1e-20)).data
    1e-20
    """
    return np.log1p(x)


@defop(lambda g, out, x: g / (x * math.log(2)), numpy=[np.log2], scalar=math.log2, **SMOOTH)
def log2(x: Array) -> Array:
    """The logarithm to base 2.

    >>> mg.log2(Value(8.0)).data
    3.0
    """
    return np.log2(x)


@defop(lambda g, out, x: g / (x * math.log(10)), numpy=[np.log10], scalar=math.log10, **SMOOTH)
def log10(x: Array) -> Array:
    """The logarithm to base 10.

    >>> mg.log10(Value(100.0)).data
    2.0
    """
    return np.log10(x)


@defop(lambda g, out, x: g / (3 * out * out), numpy=[np.cbrt], scalar=math.cbrt, **STEEP)
def cbrt(x: Array) -> Array:
    """The cube root.

    >>> mg.cbrt(Value(-8.0)).data
    -2.0
    """
    return np.cbrt(x)


@defop(
    lambda g, out, x: g * (np.exp(-x * x) * (2 / math.sqrt(math.pi))),
    numpy=[arrays.erf],
    scalar=math.erf,
    **SMOOTH,
)
def erf(x: Array) -> Array:
    """The error function.

    >>> mg.erf(Value(1.0)).data
    0.8427007...
    """
    return arrays.erf(x)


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
    numpy=[np.logaddexp],
    absorbing=(infinite_term, infinite_term),
    kind=Kind.ELEMENTWISE,
)
def logaddexp(x: Array, y: Array) -> Array:
    """`log(exp(x) + exp(y))`, with no overflow.

    >>> mg.logaddexp(Value(1000.0), 0).data
    1000.0
    """
    return np.logaddexp(x, y)
