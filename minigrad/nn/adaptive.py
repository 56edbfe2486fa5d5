"""Adaptive pooling: the windows are as large as they must be to give an output of a set size."""

from collections.abc import Callable, Sequence

import numpy as np

from ..core.standin import Array
from .common import read
from .module import Module
from .pooling import max_pool1d
from .windows import check_axes, sizes

OutputSize = int | Sequence[int | None]  # None keeps an axis as it is


def _pooled(reduce: Callable[..., Array], axes: int, input: Array, size: OutputSize) -> Array:
    x = read(input)
    check_axes(x, axes)
    if isinstance(size, Sequence) and len(size) == axes:
        size = [old if new is None else new for old, new in zip(x.shape[-axes:], size)]
    for count in reversed(sizes("output_size", size, axes)):  # type: ignore[arg-type]
        x = reduce(*_windows(x, count))
        x = x.mT if axes == 2 else x
    return x


def _windows(x: Array, count: int) -> tuple[Array, np.ndarray | None]:
    """The last axis as (windows, places), and if their widths differ, which places are real."""
    length = x.shape[-1]
    if length % count == 0:
        return x.reshape(*x.shape[:-1], count, length // count), None
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    places = starts + np.arange((stops - starts).max())
    return np.take(x, np.minimum(places, stops - 1), -1), places < stops


def _mean(windows: Array, real: np.ndarray | None) -> Array:
    if real is None:
        return windows.mean(axis=-1)
    return np.where(real, windows, 0).sum(axis=-1) / real.sum(axis=-1).astype(windows.dtype)


def _largest(windows: Array, real: np.ndarray | None) -> Array:
    """Unlike `max`, it gives the whole gradient to the first of a tie."""
    *others, width = windows.shape
    return max_pool1d(windows.reshape(-1, width), width).reshape(others)


def adaptive_avg_pool1d(input: Array, output_size: OutputSize) -> Array:
    """The mean of each of this many windows along the last axis.

    >>> mg.nn.functional.adaptive_avg_pool1d(Value([[1.0, 2.0, 4.0]]), 2).data
    array([[1.5, 3. ]])
    """
    return _pooled(_mean, 1, input, output_size)


def adaptive_avg_pool2d(input: Array, output_size: OutputSize) -> Array:
    """The mean of each of this many windows over the last two axes.

    >>> mg.nn.functional.adaptive_avg_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 1).data
    array([[[2.5]]])
    """
    return _pooled(_mean, 2, input, output_size)


def adaptive_max_pool1d(input: Array, output_size: OutputSize) -> Array:
    """The largest entry of each of this many windows along the last axis.

    >>> mg.nn.functional.adaptive_max_pool1d(Value([[1.0, 2.0, 4.0]]), 2).data
    array([[2., 4.]])
    """
    return _pooled(_largest, 1, input, output_size)


def adaptive_max_pool2d(input: Array, output_size: OutputSize) -> Array:
    """The largest entry of each of this many windows over the last two axes.

    >>> mg.nn.functional.adaptive_max_pool2d(Value([[[1.0, 2.0], [4.0, 3.0]]]), 1).data
    array([[[4.]]])
    """
    return _pooled(_largest, 2, input, output_size)


class _AdaptivePool(Module):
    _pool: Callable[..., Array]

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def forward(self, input: Array) -> Array:
        return type(self)._pool(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptivePool):
    """`adaptive_avg_pool1d` as a module.

    >>> mg.nn.AdaptiveAvgPool1d(2)(np.ones((5, 3, 7))).shape
    (5, 3, 2)
    """

    _pool = adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    """`adaptive_avg_pool2d` as a module.

    >>> mg.nn.AdaptiveAvgPool2d(2)(np.ones((5, 3, 7, 7))).shape
    (5, 3, 2, 2)
    """

    _pool = adaptive_avg_pool2d


class AdaptiveMaxPool1d(_AdaptivePool):
    """`adaptive_max_pool1d` as a module.

    >>> mg.nn.AdaptiveMaxPool1d(2)(np.ones((5, 3, 7))).shape
    (5, 3, 2)
    """

    _pool = adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptivePool):
    """`adaptive_max_pool2d` as a module.

    >>> mg.nn.AdaptiveMaxPool2d(2)(np.ones((5, 3, 7, 7))).shape
    (5, 3, 2, 2)
    """

    _pool = adaptive_max_pool2d
