"""Transposed convolution: each entry of the input adds a filter's worth to the output."""

import math
from typing import Any

from ..core.checks import whole
from ..core.standin import Array
from . import convolution
from .common import read
from .resizing import pad
from .windows import Size, Windows, check_axes, sizes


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
    weight = read(weight)
    x = read(input, weight)
    if weight.ndim != axes + 2 or len(weight) % whole("groups", groups):
        raise ValueError(
            f"the weight needs {axes + 2} axes (inputs, outputs / groups, *kernel), with the "
            f"inputs a multiple of groups={groups}, but has shape {weight.shape}"
        )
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
    columns = weight.reshape(*split, depth, -1).mT @ x.reshape(
        *batch, *split, depth, math.prod(grid)
    )
    windows = Windows((*batch, outputs, *full), kernel, stride, dilation, ((0, 0),) * axes)
    columns = columns.reshape(*batch, outputs, math.prod(kernel), *grid)
    result = convolution.unstacked(columns, windows=windows)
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


class _ConvTranspose(convolution.Filters):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, groups, bias, dtype)
        self.stride = sizes("stride", stride, self._axes)
        self.padding = sizes("padding", padding, self._axes, least=0)
        self.output_padding = sizes("output_padding", output_padding, self._axes, least=0)
        self.dilation = sizes("dilation", dilation, self._axes)

    def forward(self, input: Array) -> Array:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _spread(self._axes, input, self.weight, self.bias, *settings)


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
