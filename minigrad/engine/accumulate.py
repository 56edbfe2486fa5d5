"""Adding up the parts of a gradient. This is the one place where broadcasting is undone."""

from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import FLOAT64
from ..core.standin import Array, StandIn
from ..ops.indexing import Scattered
from ..ops.shortcuts import sum_leading, summed
from .graph import Node


def add_part(
    totals: dict[Node, Array],
    pieces: dict[Node, Scattered],
    node: Node,
    part: Any,
    like: Any = None,
) -> None:
    """Add a part to a node's total, first giving it the shape and dtype of `like`."""
    if type(part) is Scattered:
        gathered = pieces.setdefault(node, part)
        if gathered is not part:
            gathered.pieces += part.pieces
            gathered.indices += part.indices
        return
    if like is not None:
        shape, dtype = ((), FLOAT64) if type(like) is float else (like.shape, like.dtype)
        if type(part) is float:
            part = np.float64(part)
        if part.shape != shape:
            part = unbroadcast(part, shape)
        if part.dtype is not dtype and part.dtype != dtype:
            part = part.astype(dtype)
    totals[node] = totals[node] + part if node in totals else part


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes that broadcasting added, and repeat it along those it lacks."""
    if not grad.ndim:
        if isinstance(grad, StandIn) or not shape:
            return np.broadcast_to(grad, shape) if shape else grad
        return ndarray(shape, grad.dtype, grad[()], 0, (0,) * len(shape))  # a quick broadcast_to
    extra = grad.ndim - len(shape)
    if extra > 0 and grad.shape[extra:] == shape:
        return sum_leading(grad, extra)
    wanted = (1,) * extra + shape
    axes = tuple(i for i in range(-grad.ndim, 0) if wanted[i] == 1 and grad.shape[i] != 1)
    if axes:
        grad = summed(grad, axes, keepdims=True)
    if extra > 0:
        grad = grad.reshape(grad.shape[extra:])
    return grad if grad.shape == shape else np.broadcast_to(grad, shape)
