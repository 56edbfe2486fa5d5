"""Scaling by a length or a spread, where normalization.py goes by the layer or the batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.checks import whole
from ..core.standin import Array
from ..ops.reductions import Axis, axes_of, with_axes
from ..ops.scans import as_last_axis
from .common import fill, parameter, read
from .module import Module
from .normalization import as_shape, last_axes, read_for, scaled_and_shifted, standardized


def normalize(input: Array, p: float = 2.0, dim: Axis = 1, eps: float = 1e-12) -> Array:
    """Divide the vectors along the axes `dim` by their `p`-norms, or by `eps` if that is more.

    >>> mg.nn.functional.normalize(Value([[3.0, 4.0]])).data
    array([[0.6, 0.8]])
    """
    x = read(input)
    axes = axes_of(x, None if dim == () else dim)
    if len(axes) == 1:
        return x / np.maximum(ops.linalg.norm(x, p, axes, keepdims=True), eps)
    sizes = ops.linalg.norm(as_last_axis(x, axes)[0], p, -1)  # of vectors, and not of matrices
    return x / np.maximum(with_axes(sizes, x, axes), eps)


def cosine_similarity(x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between the vectors along axis `dim`, once the two are broadcast.

    >>> mg.nn.functional.cosine_similarity(Value([[3.0, 4.0]]), [[1, 0], [0, 1]]).data
    array([0.6, 0.8])
    """
    x1 = read(x1)
    x2 = read(x2, x1)
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    first, second = (normalize(np.broadcast_to(x, shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(axis=dim)


def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    eps: float | None = None,
) -> Array:
    """Give the last axes a mean square of 1, and then scale. `eps` is the dtype's unless told.

    >>> mg.nn.functional.rms_norm(Value([1.0, 7.0]), 2, eps=0).data
    array([0.2, 1.4])
    """
    x, shape = read_for(input, weight), as_shape(normalized_shape)
    square = (x * x).mean(axis=last_axes(x, shape), keepdims=True)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return scaled_and_shifted(x / np.sqrt(square + eps), weight, None, shape)


def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardise each row's groups of channels, along axis 1. Then scale and shift each channel.

    >>> mg.nn.functional.group_norm(Value([[1.0, 3.0, 20.0, 10.0]]), 2, eps=0).data
    array([[-1.,  1.,  1., -1.]])
    """
    x = read_for(input, weight)
    if x.ndim < 2 or x.shape[1] % whole("num_groups", num_groups):
        raise ValueError(
            f"expected shape (rows, channels, ...), with the channels a multiple of "
            f"num_groups={num_groups}, not {x.shape}"
        )
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    x = standardized(groups, axes=(2,), eps=eps).reshape(x.shape)
    return scaled_and_shifted(x, weight, bias, (x.shape[1], *(1,) * (x.ndim - 2)))


class RMSNorm(Module):
    """`rms_norm`, with a learned scale (Zhang and Sennrich, 2019).

    >>> mg.nn.RMSNorm(4)(np.ones((2, 4))).shape
    (2, 4)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        shape = self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = parameter(np.ones(shape), dtype) if elementwise_affine else None

    def reset_parameters(self) -> None:
        """Go back to a scale of 1."""
        fill((self.weight, 1.0))

    def forward(self, input: Array) -> Array:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """`group_norm`, with a learned scale and shift (Wu and He, 2018).

    >>> mg.nn.GroupNorm(2, 6)(np.ones((5, 6, 4, 4))).shape
    (5, 6, 4, 4)
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        if whole("num_channels", num_channels) % whole("num_groups", num_groups):
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = parameter(np.ones(num_channels), dtype) if affine else None
        self.bias = parameter(np.zeros(num_channels), dtype) if affine else None

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        fill((self.weight, 1.0), (self.bias, 0.0))

    def forward(self, input: Array) -> Array:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
