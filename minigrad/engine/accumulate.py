"""Adding up the parts of a gradient. This is the one place where broadcasting is undone."""

from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import FLOAT64
from ..core.op import Op
from ..core.standin import Array
from ..ops.indexing import Deferred as Deferred
from ..ops.indexing import Scratch as Scratch
from ..ops.shortcuts import sum_along, sum_leading


def accumulate(total: Any, part: Any, like: Array) -> Any:
    """`total + part`, once the part has the shape and dtype of `like`. `total` may be None."""
    if type(part) is not ndarray:
        if type(part) is float:
            part = np.float64(part)
        elif type(part) is not np.float64 and isinstance(part, Deferred):
            return part if total is None else part + total
    shape, dtype = ((), FLOAT64) if type(like) is float else (like.shape, like.dtype)
    if (given := part.shape) != shape:
        extra = len(given) - len(shape)
        if extra > 0 and given[extra:] == shape:  # it was repeated, as a bias is for each row
            part = sum_leading(part, extra)
        elif type(part) is dtype.type:  # the gradient of a sum: a quick `broadcast_to`
            part = ndarray(shape, part.dtype, part, 0, (0,) * len(shape))
        else:
            part = unbroadcast(part, shape)
    if part.dtype is not dtype and part.dtype != dtype:
        part = part.astype(dtype)
    return part if total is None else total + part


def fitted(part: Array, like: Array) -> Array:
    """A gradient in the shape and dtype of the array that it is for."""
    return accumulate(None, part, like)


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes that broadcasting added, and repeat it along those it lacks."""
    extra = grad.ndim - len(shape)
    wanted = (1,) * extra + shape
    axes = tuple(i for i in range(-grad.ndim, 0) if wanted[i] == 1 and grad.shape[i] != 1)
    if axes:
        grad = sum_along(grad, axes)
    if extra > 0:
        grad = grad.reshape(grad.shape[extra:])
    return grad if grad.shape == shape else np.broadcast_to(grad, shape)


class _Several(Deferred):
    """The gradients of an op's several results, with None for those that have none yet."""

    def __init__(self, parts: list[Array | None]) -> None:
        self.parts = parts

    def __add__(self, other: "_Several") -> "_Several":
        pairs = zip(self.parts, other.parts)
        return _Several([x if y is None else y if x is None else x + y for x, y in pairs])

    def whole(self) -> tuple[Array | None, ...]:
        return tuple(self.parts)


def _to_its_op(g: Array, out: Array, x: Array, position: int, count: int) -> _Several:
    return _Several([None] * position + [g] + [None] * (count - position - 1))


OUTPUT = Op("output", lambda x, position, count: x, [_to_its_op])  # one of several results
