"""Ops that choose among entries. What they do not choose gets no gradient, not even a NaN."""

import numpy as np

from ..standin import Array
from .registry import Kind, composite, primitive

__all__ = ["relu", "where"]


@primitive(
    lambda g, out, x: np.where(x <= 0, 0, g) if type(x) is not float else 0.0 if x <= 0 else g,
    kind=Kind.SELECTS,
    scalar=lambda x: 0.0 if x <= 0 else x,
    method=True,
)
def relu(x: Array) -> Array:
    """`max(x, 0)`, with slope 0 at 0.

    >>> mg.relu(Value([-1.0, 2.0])).data
    array([0., 2.])
    """
    return np.maximum(x, 0)


@primitive(
    lambda g, out, x, y, condition: np.where(condition, g, 0),
    lambda g, out, x, y, condition: np.where(condition, 0, g),
    kind=Kind.SELECTS,
)
def _where(x: Array, y: Array, condition: Array) -> Array:
    return np.where(condition, x, y)


@composite(np.where)
def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where the condition holds and `y` elsewhere.

    >>> mg.where([True, False], Value([1.0, 2.0]), 0).data
    array([1., 0.])
    """
    return _where(x, y, condition=np.not_equal(condition, False))  # also a private copy
