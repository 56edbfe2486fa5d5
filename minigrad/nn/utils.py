"""Gradient clipping, for between `backward()` and `step()`."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, numpy_float, unboxed
from ..core.overridables import holds
from ..core.reading import as_floats
from ..engine.graph import Leaf
from ..engine.value import Value


def _with_gradients(parameters: Value | Iterable[Value]) -> list[Any]:
    """The leaves whose gradients the next step would use, or after a step, those that it left."""
    params = [parameters] if isinstance(parameters, Value) else parameters
    nodes = dict.fromkeys(param.node for param in params)
    leaves = [node for node in nodes if type(node) is Leaf and node.grad is not None]
    return [leaf for leaf in leaves if leaf.unspent] or leaves


def _check_positive(name: str, number: float) -> None:
    if not holds(number > 0):
        raise ValueError(f"{name} must be above 0, not {number}")


def clip_grad_norm_(
    parameters: Value | Iterable[Value],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> float:
    """Scale the gradients down together until their norm is at most `max_norm`.

    It returns the norm that they had.

    >>> w = Value([0.0, 0.0])
    >>> w.grad = [30.0, 40.0]
    >>> mg.nn.utils.clip_grad_norm_([w], 5.0), w.grad.round(3)
    (50.0, array([3., 4.]))
    """
    _check_positive("max_norm", max_norm)
    _check_positive("norm_type", norm_type)
    leaves = _with_gradients(parameters)
    if not leaves:
        return 0.0
    # In float64, since exploding float32 gradients overflow when they are squared.
    grads = [numpy_float(leaf.grad).astype(FLOAT64) for leaf in leaves]
    if norm_type == math.inf:
        norm = functools.reduce(np.maximum, (abs(g).max() for g in grads if g.size), np.float64(0))
    else:
        powers = (g * g if norm_type == 2 else abs(g) ** norm_type for g in grads)
        norm = sum(power.sum() for power in powers) ** (1 / norm_type)
    if error_if_nonfinite and not holds(np.isfinite(norm)):
        raise RuntimeError(f"the gradients' norm is {norm}, so they cannot be clipped")
    scale = unboxed(np.minimum(max_norm / (norm + 1e-6), 1.0))
    for leaf in leaves:
        leaf.grad, leaf.grad_exposed = leaf.grad * scale, False
    return unboxed(norm)


def clip_grad_value_(parameters: Value | Iterable[Value], clip_value: float) -> None:
    """Limit each entry of the gradients to the range from `-clip_value` to `clip_value`.

    >>> w = Value([0.0, 0.0])
    >>> w.grad = [-3.0, 0.5]
    >>> mg.nn.utils.clip_grad_value_([w], 1.0)
    >>> w.grad
    array([-1. ,  0.5])
    """
    _check_positive("clip_value", clip_value)
    limit = unboxed(as_floats(clip_value, FLOAT64))
    for leaf in _with_gradients(parameters):
        leaf.grad = unboxed(np.minimum(np.maximum(leaf.grad, -limit), limit))
        leaf.grad_exposed = False
