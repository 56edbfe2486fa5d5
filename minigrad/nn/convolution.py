"""Convolution and its transpose, as one matrix product with the windows laid out as columns."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, InitVar
from typing import Any, ClassVar

import numpy as np

from ..core.checks import whole
from ..core.hot import hot
from ..core.op import Kind
from ..core.options import Count, with_options
from ..core.standin import Array
from ..engine.accumulate import accumulate
from ..engine.summaries import may_summarize, summary
from ..ops.registry import OPS, bare
from ..transforms.batching_rules import rule_for
from .common import draw_evenly, exported_whole, parameter, read
from .module import Module
from .resizing import pad
from .windows import Size, Sizes, Windows, check_axes, over_rows, sizes

_MATMUL = OPS["matmul"]
_MOST_COLUMNS = 2**19  # entries, in one part of a batch
_FEWEST_PARTS = 4  # that are worth making the columns twice


@hot
def stacked(x: Array, windows: Windows) -> Array:
    return np.stack(windows.pieces(x), axis=-len(windows.kernel) - 1)


@hot
def unstacked(g: Array, windows: Windows) -> Array:
    grid = (slice(None),) * len(windows.kernel)
    return windows.put_back([g[(..., place, *grid)] for place in range(math.prod(windows.kernel))])


# Gives each channel an axis for the places in a window, ahead of the axes for the windows.
_unfold = bare(
    "unfold",
    stacked,
    lambda g, out, x, windows: unstacked(g, windows=windows),
    kind=Kind.SELECTS,
    linear=True,
    tame=True,
)
rule_for("unfold")(over_rows)


def _as_matrices(x: Array, filters: Array, windows: Windows) -> Sizes:
    """The shape in which the filters multiply the windows of `x`: a column for each."""
    batch = x.shape[: -len(windows.kernel) - 1]
    return (*batch, *filters.shape[:-2], filters.shape[-1], math.prod(windows.grid))


def _columns(x: Array, filters: Array, windows: Windows) -> Array:
    return _unfold(x, windows=windows).reshape(_as_matrices(x, filters, windows))


def _filtered(x: Array, filters: Array, windows: Windows) -> Array:
    return filters @ _columns(x, filters, windows)


# The columns of a whole batch are many times its size. Eager code makes those of a few rows at a
# time, which stay in the cache, and makes them again for the backward pass.
def _rows_at_once(x: Array, filters: Array, windows: Windows) -> int:
    entries = math.prod([x.shape[1], *windows.kernel, *windows.grid])
    return max(1, max(_MOST_COLUMNS, 4 * filters.size) // max(1, entries))


def _parts(x: Array, filters: Array, windows: Windows) -> Iterator[tuple[slice, Windows]]:
    count = _rows_at_once(x, filters, windows)
    for first in range(0, len(x), count):
        rows = slice(first, first + count)
        yield rows, windows._replace(shape=x[rows].shape)


def _in_parts(x: Array, filters: Array, windows: Windows) -> Array:
    out = np.empty((len(x), *filters.shape[:-1], math.prod(windows.grid)), x.dtype)
    for rows, part in _parts(x, filters, windows):
        np.matmul(filters, _columns(x[rows], filters, part), out=out[rows])
    return out


def _by_input(g: Array, out: Array, x: Array, filters: Array, windows: Windows) -> Array:
    grad = np.empty(x.shape, x.dtype)
    for rows, part in _parts(x, filters, windows):
        unread = np.broadcast_to(0, _as_matrices(x[rows], filters, part))
        to_columns = _MATMUL.rules[1](g[rows], out[rows], filters, unread)
        grad[rows] = unstacked(to_columns.reshape(*part.shape[:2], -1, *part.grid), windows=part)
    return grad


def _by_filters(g: Array, out: Array, x: Array, filters: Array, windows: Windows) -> Array:
    total = None
    for rows, part in _parts(x, filters, windows):
        grad = _MATMUL.rules[0](g[rows], out[rows], filters, _columns(x[rows], filters, part))
        total = accumulate(total, grad, filters)
    return total


_IN_PARTS = summary("convolve", _filtered, _in_parts, _by_input, _by_filters)


def margins_for(
    padding: Size | str, kernel: Sizes, stride: Sizes, dilation: Sizes
) -> tuple[tuple[int, int], ...]:
    if not isinstance(padding, str):
        return tuple((margin, margin) for margin in sizes("padding", padding, len(kernel), least=0))
    if padding == "valid":
        return ((0, 0),) * len(kernel)
    if padding != "same" or max(stride) > 1:
        raise ValueError(f'padding is a number, "valid", or "same" at stride 1, not {padding!r}')
    totals = (gap * (size - 1) for size, gap in zip(kernel, dilation))
    return tuple((total // 2, total - total // 2) for total in totals)


def _operands(axes: int, input: Array, weight: Array, groups: int, layout: str) -> list[Array]:
    """The input and the weight as floats. `layout` says what the weight's first two axes are."""
    weight = read(weight)
    if len(shape := weight.shape) != axes + 2 or shape[0] % whole("groups", groups):
        raise ValueError(
            f"the weight needs {axes + 2} axes ({layout}, *kernel), with the first a multiple of "
            f"groups={groups}, but has shape {shape}"
        )
    return [read(input, weight), weight]


@exported_whole
def _convolve(
    axes: int,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Size,
    padding: Size | str,
    dilation: Size,
    groups: int,
) -> Array:
    x, weight = _operands(axes, input, weight, groups, "outputs, inputs / groups")
    outputs, kernel = len(weight), weight.shape[2:]
    check_axes(x, axes, weight.shape[1] * groups)
    stride, dilation = sizes("stride", stride, axes), sizes("dilation", dilation, axes)
    margins = margins_for(padding, kernel, stride, dilation)

    windows = Windows(x.shape, kernel, stride, dilation, margins)
    split = (groups,) if groups > 1 else ()
    filters = weight.reshape(*split, outputs // groups, math.prod(weight.shape[1:]))
    is_large = x.ndim > axes + 1 and len(x) >= _FEWEST_PARTS * _rows_at_once(x, filters, windows)
    filtered = _IN_PARTS if is_large and may_summarize(x, filters) else _filtered
    result = filtered(x, filters, windows=windows)
    result = result.reshape(*x.shape[: -axes - 1], outputs, *windows.grid)
    return result if bias is None else result + read(bias, weight).reshape(outputs, *(1,) * axes)


def conv1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Array:
    """Slide filters (outputs, channels, size) along an input (rows, channels, length).

    >>> mg.nn.functional.conv1d([[[1, 2, 4]]], Value([[[-1.0, 1.0]]])).data
    array([[[1., 2.]]])
    """
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Array:
    """Slide filters (outputs, channels, *size) over an input (rows, channels, height, width).

    >>> mg.nn.functional.conv2d(np.ones((1, 1, 2, 3)), Value(np.ones((1, 1, 2, 2)))).data
    array([[[[4., 4.]]]])
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@exported_whole
def _spread(
    axes: int,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Size,
    padding: Size,
    output_padding: Size,
    groups: int,
    dilation: Size,
) -> Array:
    """The transpose of `_convolve`: each entry of the input adds a filter's worth to the output."""
    x, weight = _operands(axes, input, weight, groups, "inputs, outputs / groups")
    check_axes(x, axes, len(weight))
    stride, dilation = sizes("stride", stride, axes), sizes("dilation", dilation, axes)
    crops = sizes("padding", padding, axes, least=0)
    extras = sizes("output_padding", output_padding, axes, least=0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, stride, dilation)):
        raise ValueError(f"output_padding {extras} must be less than the stride or the dilation")
    batch, grid, kernel = x.shape[: -axes - 1], x.shape[-axes:], weight.shape[2:]
    full = [(n - 1) * s + d * (k - 1) + 1 for n, s, d, k in zip(grid, stride, dilation, kernel)]
    if any(n + extra <= 2 * crop for n, extra, crop in zip(full, extras, crops)):
        raise ValueError(f"padding {crops} leaves nothing of an output of size {tuple(full)}")

    outputs, depth = weight.shape[1] * groups, len(weight) // groups
    split = (groups,) if groups > 1 else ()
    filters = weight.reshape(*split, depth, -1).mT
    columns = filters @ x.reshape(*batch, *split, depth, math.prod(grid))
    windows = Windows((*batch, outputs, *full), kernel, stride, dilation, ((0, 0),) * axes)
    columns = columns.reshape(*batch, outputs, math.prod(kernel), *grid)
    result = unstacked(columns, windows=windows)
    if any(crops + extras):
        result = pad(result, [n for c, e in zip(crops[::-1], extras[::-1]) for n in (-c, e - c)])
    return result if bias is None else result + read(bias, weight).reshape(outputs, *(1,) * axes)


def conv_transpose1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Array:
    """The transpose of `conv1d`, with filters of shape (channels, outputs, size).

    >>> mg.nn.functional.conv_transpose1d([[1, 2]], Value([[[1.0, 10.0]]]), stride=2).data
    array([[ 1., 10.,  2., 20.]])
    """
    return _spread(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Array:
    """The transpose of `conv2d`, with filters of shape (channels, outputs, *size).

    >>> mg.nn.functional.conv_transpose2d([[[1, 2]]], Value([[[[1.0, 3.0]]]]), stride=2).data
    array([[[1., 3., 2., 6.]]])
    """
    return _spread(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@with_options
class _Filters(Module):
    """What a convolution's layer shares with its transpose's."""

    in_channels: Count
    out_channels: Count
    kernel_size: Size
    stride: Size = 1
    _: KW_ONLY
    dtype: InitVar[Any] = None

    _axes: ClassVar[int]

    def _add_filters(self, first: int, second: int, groups: int, bias: bool, dtype: Any) -> None:
        """`first` and `second` are the channels, in the order that the weight has them."""
        if first % groups or second % groups:
            raise ValueError(f"groups={groups} must divide {first} and {second} channels")
        kernel = self.kernel_size = sizes("kernel_size", self.kernel_size, self._axes)
        self.weight = parameter(np.zeros((first, second // groups, *kernel)), dtype)
        self.bias: Any = parameter(np.zeros(self.out_channels), dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        draw_evenly(math.prod(self.weight.shape[1:]) ** -0.5, self.weight, self.bias)


@with_options
class _Conv(_Filters):
    padding: Size | str = 0
    dilation: Size = 1
    groups: Count = 1
    bias: InitVar[bool] = True

    def __post_init__(self, bias: bool, dtype: Any) -> None:
        self.stride = sizes("stride", self.stride, self._axes)
        self.dilation = sizes("dilation", self.dilation, self._axes)
        self._add_filters(self.out_channels, self.in_channels, self.groups, bias, dtype)
        margins_for(self.padding, self.weight.shape[2:], self.stride, self.dilation)  # or raise now

    def forward(self, input: Array) -> Array:
        settings = self.stride, self.padding, self.dilation, self.groups
        return _convolve(self._axes, input, self.weight, self.bias, *settings)


@with_options
class _ConvTranspose(_Filters):
    padding: Size = 0
    output_padding: Size = 0
    groups: Count = 1
    bias: InitVar[bool] = True
    dilation: Size = 1

    def __post_init__(self, bias: bool, dtype: Any) -> None:
        for name, least in ("stride", 1), ("padding", 0), ("output_padding", 0), ("dilation", 1):
            setattr(self, name, sizes(name, getattr(self, name), self._axes, least))
        self._add_filters(self.in_channels, self.out_channels, self.groups, bias, dtype)

    def forward(self, input: Array) -> Array:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _spread(self._axes, input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """`conv1d` with learned filters.

    >>> mg.nn.Conv1d(2, 4, 3, stride=2)(np.ones((5, 2, 9))).shape
    (5, 4, 4)
    """

    _axes = 1


class Conv2d(_Conv):
    """`conv2d` with learned filters.

    >>> mg.nn.Conv2d(1, 8, 3, padding=1)(np.ones((5, 1, 28, 28))).shape
    (5, 8, 28, 28)
    """

    _axes = 2


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` with learned filters.

    >>> mg.nn.ConvTranspose1d(4, 2, 3, stride=2)(np.ones((5, 4, 4))).shape
    (5, 2, 9)
    """

    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with learned filters.

    >>> mg.nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1)(np.ones((5, 8, 14, 14))).shape
    (5, 1, 28, 28)
    """

    _axes = 2
