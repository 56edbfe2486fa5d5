"""Sliding windows, for convolution and pooling.

The entries at one place in every window are a strided slice of the input. So a 3 by 3 window
is nine slices, however many windows there are.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..standin import Array
from .common import whole

Size = int | Sequence[int]
Sizes = tuple[int, ...]


def sizes(name: str, size: Size, axes: int, least: int = 1) -> Sizes:
    """A setting for each axis, from one for each or one for all."""
    each = size if isinstance(size, (tuple, list)) else [size] * axes
    if len(each) != axes:
        raise ValueError(f"{name} must be a number, or {axes} of them, not {size!r}")
    return tuple(whole(name, number, least) for number in each)


def check_axes(x: Array, axes: int, channels: int | None = None) -> None:
    """Refuse an input that is not one signal or image with its channels first, or a batch."""
    if x.ndim - axes not in (1, 2) or channels not in (None, x.shape[-axes - 1]):
        one = f"{channels or 'channels'}, {'length' if axes == 1 else 'height, width'}"
        raise ValueError(f"expected an input of shape (rows, {one}) or ({one}), not {x.shape}")


def padded(x: Array, margins: Sequence[tuple[int, int]], fill: float = 0.0) -> Array:
    """`x` with this many entries before and after each of its last axes."""
    if not any(map(any, margins)):
        return x
    return np.pad(x, [(0, 0)] * (x.ndim - len(margins)) + list(margins), constant_values=fill)


def places(shape: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes) -> list[tuple[Any, ...]]:
    """For each place in the window, row by row, the index that picks it from every window."""
    lengths, per_axis = shape[-len(kernel) :], []
    for length, size, step, gap in zip(lengths, kernel, stride, dilation):
        starts = length - gap * (size - 1)
        if starts < 1:
            raise ValueError(
                f"a window of size {kernel} does not fit in an input of size {lengths}, padding "
                "included: use a smaller kernel, or more padding"
            )
        per_axis.append([slice(k * gap, k * gap + starts, step) for k in range(size)])
    return [(..., *index) for index in itertools.product(*per_axis)]
