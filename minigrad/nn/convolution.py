"""Convolution, as one matrix product with the windows laid out as columns."""

import math
from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.hot import hot
from ..core.op import Kind
from ..core.standin import Array
from ..ops.registry import bare
from ..transforms.batching_rules import rule_for
from .common import draw_evenly, parameter, read
from .module import Module
from .windows import Size, Sizes, Windows, check_axes, over_rows, sizes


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
    lambda x, windows: stacked(x, windows=windows),
    lambda g, out, x, windows: unstacked(g, windows=windows),
    kind=Kind.SELECTS,
    linear=True,
    tame=True,
)
rule_for("unfold")(over_rows)


def _margins(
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
    weight = read(weight)
    x = read(input, weight)
    if weight.ndim != axes + 2 or len(weight) % whole("groups", groups):
        raise ValueError(
            f"the weight needs {axes + 2} axes (outputs, inputs / groups, *kernel), with the "
            f"outputs a multiple of groups={groups}, but has shape {weight.shape}"
        )
    outputs, kernel = len(weight), weight.shape[2:]
    check_axes(x, axes, weight.shape[1] * groups)
    stride, dilation = sizes("stride", stride, axes), sizes("dilation", dilation, axes)
    margins = _margins(padding, kernel, stride, dilation)

    columns = _unfold(x, windows=Windows(x.shape, kernel, stride, dilation, margins))
    batch, grid = x.shape[: -axes - 1], columns.shape[-axes:]
    split, depth = (groups,) if groups > 1 else (), math.prod(weight.shape[1:])
    columns = columns.reshape(*batch, *split, depth, math.prod(grid))
    result = weight.reshape(*split, outputs // groups, depth) @ columns
    result = result.reshape(*batch, outputs, *grid)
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


class Filters(Module):
    """The layer for a convolution or its transpose, whose weight has the channels swapped."""

    _axes: int
    _is_transposed = False

    def __init__(
        self, inputs: int, outputs: int, kernel_size: Size, groups: int, bias: bool, dtype: Any
    ) -> None:
        self.groups = whole("groups", groups)
        if whole("in_channels", inputs) % groups or whole("out_channels", outputs) % groups:
            raise ValueError(f"groups={groups} must divide {inputs} and {outputs} channels")
        first, second = (inputs, outputs) if self._is_transposed else (outputs, inputs)
        kernel = sizes("kernel_size", kernel_size, self._axes)
        self.weight = parameter(np.zeros((first, second // groups, *kernel)), dtype)
        self.bias = parameter(np.zeros(outputs), dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        draw_evenly(math.prod(self.weight.shape[1:]) ** -0.5, self.weight, self.bias)

    @property
    def in_channels(self) -> int:
        """The number of channels that it takes."""
        return len(self.weight) if self._is_transposed else self.weight.shape[1] * self.groups

    @property
    def out_channels(self) -> int:
        """The number of channels that it gives."""
        return self.weight.shape[1] * self.groups if self._is_transposed else len(self.weight)

    @property
    def kernel_size(self) -> Sizes:
        """The size of a filter along each axis."""
        return self.weight.shape[2:]


class _Conv(Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, groups, bias, dtype)
        self.stride = sizes("stride", stride, self._axes)
        self.dilation = sizes("dilation", dilation, self._axes)
        _margins(padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding

    def forward(self, input: Array) -> Array:
        settings = self.stride, self.padding, self.dilation, self.groups
        return _convolve(self._axes, input, self.weight, self.bias, *settings)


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
