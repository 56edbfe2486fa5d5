"""Pooling: the largest entry of each window, or its mean."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ops.indexing import Scattered
from ..ops.masking import masked
from ..ops.registry import Kind, bare
from ..standin import Array
from .common import read
from .module import Module
from .windows import Size, check_axes, padded, places, sizes


def _all_to_the_first(g: Array, out: Array, x: Array, indices: list[Any]) -> Scattered:
    pieces, unclaimed = [], np.True_
    for index in indices[:-1]:
        still_unclaimed = unclaimed & (x[index] < out)
        pieces.append(masked(unclaimed ^ still_unclaimed, g))
        unclaimed = still_unclaimed
    pieces.append(masked(unclaimed, g))
    return Scattered(pieces, list(indices), x.shape)


_largest = bare(
    "max_pool",
    lambda x, indices: functools.reduce(np.maximum, (x[index] for index in indices)),
    _all_to_the_first,
    kind=Kind.SELECTS,
)


def _windows(
    axes: int, input: Array, kernel_size: Size, stride: Size | None, padding: Size, fill: float
) -> tuple[Array, list[Any]]:
    """The padded input, and the index of each place in its windows."""
    x, kernel = read(input), sizes("kernel_size", kernel_size, axes)
    check_axes(x, axes)
    margins = sizes("padding", padding, axes, least=0)
    if any(2 * margin > size for margin, size in zip(margins, kernel)):
        raise ValueError(f"padding {padding} is more than half of kernel_size {kernel_size}")
    x = padded(x, [(margin, margin) for margin in margins], fill)
    steps = kernel if stride is None else sizes("stride", stride, axes)
    return x, places(x.shape, kernel, steps, (1,) * axes)


def _average(x: Array, indices: list[Any]) -> Array:
    return functools.reduce(operator.add, (x[index] for index in indices)) / len(indices)


def max_pool1d(
    input: Array, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Array:
    """The largest entry of each window along the last axis. Of ties, the first gets the gradient.

    A window that holds NaN gives NaN, and its first entry gets the gradient.

    >>> mg.nn.functional.max_pool1d(Value([[1.0, 2.0, 4.0, 3.0]]), 2).data
    array([[2., 4.]])
    """
    x, indices = _windows(1, input, kernel_size, stride, padding, -np.inf)
    return _largest(x, indices=indices)


def max_pool2d(
    input: Array, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Array:
    """The largest entry of each window over the last two axes.

    >>> mg.nn.functional.max_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 2).data
    array([[[4.]]])
    """
    x, indices = _windows(2, input, kernel_size, stride, padding, -np.inf)
    return _largest(x, indices=indices)


def avg_pool1d(
    input: Array, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Array:
    """The mean of each window along the last axis. Padding counts as zeros.

    >>> mg.nn.functional.avg_pool1d(Value([[1.0, 2.0, 4.0, 3.0]]), 2).data
    array([[1.5, 3.5]])
    """
    return _average(*_windows(1, input, kernel_size, stride, padding, 0.0))


def avg_pool2d(
    input: Array, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Array:
    """The mean of each window over the last two axes. Padding counts as zeros.

    >>> mg.nn.functional.avg_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 2).data
    array([[[2.5]]])
    """
    return _average(*_windows(2, input, kernel_size, stride, padding, 0.0))


class _Pool(Module):
    _pool: Callable[..., Array]

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, input: Array) -> Array:
        return type(self)._pool(input, self.kernel_size, self.stride, self.padding)


class MaxPool1d(_Pool):
    """`max_pool1d` as a module.

    >>> mg.nn.MaxPool1d(2)(np.ones((5, 3, 8))).shape
    (5, 3, 4)
    """

    _pool = max_pool1d


class MaxPool2d(_Pool):
    """`max_pool2d` as a module.

    >>> mg.nn.MaxPool2d(2)(np.ones((5, 3, 8, 8))).shape
    (5, 3, 4, 4)
    """

    _pool = max_pool2d


class AvgPool1d(_Pool):
    """`avg_pool1d` as a module.

    >>> mg.nn.AvgPool1d(2, stride=1)(np.ones((5, 3, 8))).shape
    (5, 3, 7)
    """

    _pool = avg_pool1d


class AvgPool2d(_Pool):
    """`avg_pool2d` as a module.

    >>> mg.nn.AvgPool2d((2, 4))(np.ones((5, 3, 8, 8))).shape
    (5, 3, 4, 2)
    """

    _pool = avg_pool2d
