"""Pooling: the largest entry of each window, or its mean.

In adaptive pooling, the windows are as large as they must be to give an output of a set size.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from ..core.hot import hot
from ..core.op import Kind, Op
from ..core.options import options_of, with_options
from ..core.standin import Array
from ..ops.registry import bare
from ..ops.shortcuts import masked
from ..transforms.batching_rules import rule_for
from .common import read
from .module import Module
from .windows import Size, Windows, check_axes, over_rows, sizes

OutputSize = int | Sequence[int | None]  # None keeps an axis as it is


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
    "max_pool", largest_piece, all_to_the_first, kind=Kind.SELECTS, tame=True, kinked=True
)
_average = bare(
    "avg_pool",
    mean_piece,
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


def _adapted(reduce: Callable[..., Array], axes: int, input: Array, size: OutputSize) -> Array:
    x = read(input)
    check_axes(x, axes)
    if isinstance(size, Sequence) and len(size) == axes:
        size = [old if new is None else new for old, new in zip(x.shape[-axes:], size)]
    for count in reversed(sizes("output_size", size, axes)):  # type: ignore[arg-type]
        x = reduce(*_cut(x, count))
        x = x.mT if axes == 2 else x
    return x


def _cut(x: Array, count: int) -> tuple[Array, np.ndarray | None]:
    """The last axis as (windows, places), and if their widths differ, which places are real."""
    length = x.shape[-1]
    if length % count == 0:
        return x.reshape(*x.shape[:-1], count, length // count), None
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    places = starts + np.arange((stops - starts).max())
    return np.take(x, np.minimum(places, stops - 1), -1), places < stops


def _mean_of(windows: Array, real: np.ndarray | None) -> Array:
    if real is None:
        return windows.mean(axis=-1)
    return np.where(real, windows, 0).sum(axis=-1) / real.sum(axis=-1).astype(windows.dtype)


def _largest_of(windows: Array, real: np.ndarray | None) -> Array:
    """Unlike `max`, it gives the whole gradient to the first of a tie."""
    *others, width = windows.shape
    return max_pool1d(windows.reshape(-1, width), width).reshape(others)


def adaptive_avg_pool1d(input: Array, output_size: OutputSize) -> Array:
    """The mean of each of this many windows along the last axis.

    >>> mg.nn.functional.adaptive_avg_pool1d(Value([[1.0, 2.0, 4.0]]), 2).data
    array([[1.5, 3. ]])
    """
    return _adapted(_mean_of, 1, input, output_size)


def adaptive_avg_pool2d(input: Array, output_size: OutputSize) -> Array:
    """The mean of each of this many windows over the last two axes.

    >>> mg.nn.functional.adaptive_avg_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 1).data
    array([[[2.5]]])
    """
    return _adapted(_mean_of, 2, input, output_size)


def adaptive_max_pool1d(input: Array, output_size: OutputSize) -> Array:
    """The largest entry of each of this many windows along the last axis.

    >>> mg.nn.functional.adaptive_max_pool1d(Value([[1.0, 2.0, 4.0]]), 2).data
    array([[2., 4.]])
    """
    return _adapted(_largest_of, 1, input, output_size)


def adaptive_max_pool2d(input: Array, output_size: OutputSize) -> Array:
    """The largest entry of each of this many windows over the last two axes.

    >>> mg.nn.functional.adaptive_max_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 1).data
    array([[[4.]]])
    """
    return _adapted(_largest_of, 2, input, output_size)


class _Pool(Module):
    _function: ClassVar[Callable[..., Array]]

    def forward(self, input: Array) -> Array:
        return type(self)._function(input, **options_of(self))


@with_options
class _SlidingPool(_Pool):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride


@with_options
class _MaxPool(_SlidingPool):
    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False


@with_options
class _AdaptivePool(_Pool):
    output_size: OutputSize


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a module.

    >>> mg.nn.MaxPool1d(2)(np.ones((5, 3, 8))).shape
    (5, 3, 4)
    """

    _function = max_pool1d


class MaxPool2d(_MaxPool):
    """`max_pool2d` as a module.

    >>> mg.nn.MaxPool2d(2)(np.ones((5, 3, 8, 8))).shape
    (5, 3, 4, 4)
    """

    _function = max_pool2d


class AvgPool1d(_SlidingPool):
    """`avg_pool1d` as a module.

    >>> mg.nn.AvgPool1d(2, stride=1)(np.ones((5, 3, 8))).shape
    (5, 3, 7)
    """

    _function = avg_pool1d


class AvgPool2d(_SlidingPool):
    """`avg_pool2d` as a module.

    >>> mg.nn.AvgPool2d((2, 4))(np.ones((5, 3, 8, 8))).shape
    (5, 3, 4, 2)
    """

    _function = avg_pool2d


class AdaptiveAvgPool1d(_AdaptivePool):
    """`adaptive_avg_pool1d` as a module.

    >>> mg.nn.AdaptiveAvgPool1d(2)(np.ones((5, 3, 7))).shape
    (5, 3, 2)
    """

    _function = adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    """`adaptive_avg_pool2d` as a module.

    >>> mg.nn.AdaptiveAvgPool2d(2)(np.ones((5, 3, 7, 7))).shape
    (5, 3, 2, 2)
    """

    _function = adaptive_avg_pool2d


class AdaptiveMaxPool1d(_AdaptivePool):
    """`adaptive_max_pool1d` as a module.

    >>> mg.nn.AdaptiveMaxPool1d(2)(np.ones((5, 3, 7))).shape
    (5, 3, 2)
    """

    _function = adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptivePool):
    """`adaptive_max_pool2d` as a module.

    >>> mg.nn.AdaptiveMaxPool2d(2)(np.ones((5, 3, 7, 7))).shape
    (5, 3, 2, 2)
    """

    _function = adaptive_max_pool2d
