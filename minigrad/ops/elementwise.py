"""Smooth functions of each entry."""

import math

import numpy as np

from ..standin import Array
from .registry import Kind, primitive

__all__ = ["exp", "log", "sigmoid", "sqrt", "tanh"]

SMOOTH = {"kind": Kind.ELEMENTWISE, "method": True}


@primitive(lambda g, out, x: g * out, numpy=[np.exp], scalar=math.exp, **SMOOTH)
def exp(x: Array) -> Array:
    """e to the power of each entry.

    >>> mg.exp(Value(0.0)).data
    1.0
    """
    return np.exp(x)


@primitive(lambda g, out, x: g / x, numpy=[np.log], scalar=math.log, **SMOOTH)
def log(x: Array) -> Array:
    """The natural logarithm.

    >>> mg.log(Value(1.0)).data
    0.0
    """
    return np.log(x)


@primitive(lambda g, out, x: g / (2 * out), numpy=[np.sqrt], scalar=math.sqrt, **SMOOTH)
def sqrt(x: Array) -> Array:
    """The square root.

    >>> mg.sqrt(Value(9.0)).data
    3.0
    """
    return np.sqrt(x)


@primitive(lambda g, out, x: g * (1 - out * out), numpy=[np.tanh], scalar=math.tanh, **SMOOTH)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent.

    >>> mg.tanh(Value(1000.0)).data
    1.0
    """
    return np.tanh(x)


@primitive(lambda g, out, x: g * out * (1 - out), scalar=lambda x: 1 / (1 + math.exp(-x)), **SMOOTH)
def sigmoid(x: Array) -> Array:
    """The logistic function `1 / (1 + exp(-x))`, with no overflow.

    >>> mg.sigmoid(Value([-1000.0, 0.0])).data
    array([0. , 0.5])
    """
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)
