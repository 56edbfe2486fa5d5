"""Pooling: the largest entry of each window, or its mean."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ..core.hot import hot
from ..core.op import Kind, Op
from ..core.standin import Array
from ..ops.registry import bare
from ..ops.shortcuts import masked
from ..transforms.batching_rules import rule_for
from .common import read
from .module import Module
from .windows import Size, Windows, check_axes, over_rows, sizes


@hot
def largest_piece(x: Array, windows: Windows) -> Array:
    first, *others = windows.pieces(x, -np.inf)
    return functools.reduce(np.maximum, others, first) if others else np.copy(first)


@hot
def all_to_the_first(g: Array, out: Array, x: Array, windows: Windows) -> Array:
    shares, unclaimed = [], np.True_
    for piece in windows.pieces(x, -np.inf)[:-1]:
        still_unclaimed = unclaimed & (piece < out)
        shares.append(masked(unclaimed ^ still_unclaimed, g))
        unclaimed = still_unclaimed
    return windows.put_back([*shares, masked(unclaimed, g)])


@hot
def mean_piece(x: Array, windows: Windows) -> Array:
    return functools.reduce(operator.add, windows.pieces(x)) / math.prod(windows.kernel)


@hot
def even_shares(g: Array, windows: Windows) -> Array:
    count = math.prod(windows.kernel)
    return windows.put_back([g / count] * count)


_largest = bare(
    "max_pool",
    lambda x, windows: largest_piece(x, windows=windows),
    lambda g, out, x, windows: all_to_the_first(g, out, x, windows=windows),
    kind=Kind.SELECTS,
    tame=True,
    kinked=True,
)
_average = bare(
    "avg_pool",
    lambda x, windows: mean_piece(x, windows=windows),
    lambda g, out, x, windows: even_shares(g, windows=windows),
    kind=Kind.SELECTS,
    tame=True,
    linear=True,
)
rule_for("max_pool", "avg_pool")(over_rows)


def _pooled(
    op: Op,
    axes: int,
    input: Array,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Array:
    x, kernel = read(input), sizes("kernel_size", kernel_size, axes)
    check_axes(x, axes)
    margins = sizes("padding", padding, axes, least=0)
    if any(2 * margin > size for margin, size in zip(margins, kernel)):
        raise ValueError(f"padding {padding} is more than half of kernel_size {kernel_size}")
    steps = kernel if stride is None else sizes("stride", stride, axes)
    gaps, after = sizes("dilation", dilation, axes), margins
    if ceil_mode:
        after = tuple(map(_rounded_up, x.shape[-axes:], kernel, steps, gaps, margins))
    return op(x, windows=Windows(x.shape, kernel, steps, gaps, tuple(zip(margins, after))))


def _rounded_up(length: int, size: int, step: int, gap: int, margin: int) -> int:
    """The padding at the end that lets in a last, partial window, if that starts in the input."""
    room = length + 2 * margin - gap * (size - 1) - 1
    extra = -room % step
    return margin + extra if room + extra < length + margin else margin


def max_pool1d(
    input: Array,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest entry of each window along the last axis. Of ties, the first gets the gradient.

    A window that holds NaN gives NaN, and its first entry gets the gradient.

    >>> mg.nn.functional.max_pool1d(Value([[1.0, 2.0, 4.0, 3.0]]), 2).data
    array([[2., 4.]])
    """
    return _pooled(_largest, 1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Array,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest entry of each window over the last two axes.

    >>> mg.nn.functional.max_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 2).data
    array([[[4.]]])
    """
    return _pooled(_largest, 2, input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Array, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Array:
    """The mean of each window along the last axis. Padding counts as zeros.

    >>> mg.nn.functional.avg_pool1d(Value([[1.0, 2.0, 4.0, 3.0]]), 2).data
    array([[1.5, 3.5]])
    """
    return _pooled(_average, 1, input, kernel_size, stride, padding)


def avg_pool2d(
    input: Array, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Array:
    """The mean of each window over the last two axes. Padding counts as zeros.

    >>> mg.nn.functional.avg_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 2).data
    array([[[2.5]]])
    """
    return _pooled(_average, 2, input, kernel_size, stride, padding)


class _Pool(Module):
    _pool: Callable[..., Array]

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, input: Array) -> Array:
        return type(self)._pool(input, self.kernel_size, self.stride, self.padding)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, input: Array) -> Array:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return type(self)._pool(input, *settings)


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a module.

    >>> mg.nn.MaxPool1d(2)(np.ones((5, 3, 8))).shape
    (5, 3, 4)
    """

    _pool = max_pool1d


class MaxPool2d(_MaxPool):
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
