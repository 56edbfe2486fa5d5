"""Sliding windows, for convolution and pooling.

The entries at one place in every window are a strided slice of the input. So a 3 by 3 window
is nine slices, however many windows there are.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import whole
from ..core.overridables import put, scatter_add
from ..core.standin import Array

Size = int | Sequence[int]
Sizes = tuple[int, ...]


def sizes(name: str, size: Size, axes: int, least: int = 1) -> Sizes:
    """A setting for each axis, from one for each or one for all."""
    if not isinstance(size, (tuple, list)):
        return (whole(name, size, least),) * axes
    if len(size) != axes:
        raise ValueError(f"{name} must be a number, or {axes} of them, not {size!r}")
    return tuple(whole(name, number, least) for number in size)


def check_axes(x: Array, axes: int, channels: int | None = None) -> None:
    """Refuse an input that is not one signal or image with its channels first, or a batch."""
    if x.ndim - axes not in (1, 2) or channels not in (None, x.shape[-axes - 1]):
        one = f"{channels or 'channels'}, {'length' if axes == 1 else 'height, width'}"
        raise ValueError(f"expected an input of shape (rows, {one}) or ({one}), not {x.shape}")


class Windows(NamedTuple):
    """Where the windows lie on an input. Each field but the first has an item for each axis."""

    shape: Sizes  # the input's
    kernel: Sizes
    stride: Sizes
    dilation: Sizes
    margins: tuple[tuple[int, int], ...]  # the padding before and after

    @property
    def operations(self) -> int:
        """About how many a pass over the windows makes: a few for each place."""
        return 4 * math.prod(self.kernel)

    @property
    def grid(self) -> Sizes:
        """How many windows there are along each axis."""
        return tuple([len(range(x.start, x.stop, x.step)) for x in self._places()[0][1:]])

    def pieces(self, x: Array, fill: float = 0.0) -> list[Array]:
        """For each place in the window, row by row, the entry there in every window."""
        if any(map(any, self.margins)):
            padded, inside = self._padding()
            x = put(np.broadcast_to(x.dtype.type(fill), padded), inside, x)
        return [x[index] for index in self._places()]

    def put_back(self, pieces: list[Array]) -> Array:
        """The gradient of the input, from those of its `pieces`."""
        padded, inside = self._padding()
        return scatter_add(pieces, self._places(), padded)[inside]

    def _padding(self) -> tuple[Sizes, tuple[Any, ...]]:
        """The shape of the padded input, and where the input lies in it."""
        axes = len(self.kernel)
        edges = [(a, a + n, a + n + b) for n, (a, b) in zip(self.shape[-axes:], self.margins)]
        shape = (*self.shape[:-axes], *(end for *_, end in edges))
        return shape, (..., *(slice(start, stop) for start, stop, _ in edges))

    @functools.lru_cache(64)  # noqa: B019  (it keeps only tuples alive)
    def _places(self) -> list[tuple[Any, ...]]:
        lengths, per_axis = self._padding()[0][-len(self.kernel) :], []
        for length, size, step, gap in zip(lengths, self.kernel, self.stride, self.dilation):
            starts = length - gap * (size - 1)
            if starts < 1:
                raise ValueError(
                    f"a window of size {self.kernel} does not fit in an input of size {lengths}, "
                    "padding included: use a smaller kernel, or more padding"
                )
            per_axis.append([slice(k * gap, k * gap + starts, step) for k in range(size)])
        return [(..., *index) for index in itertools.product(*per_axis)]


def over_rows(batch: Any, op: Any, x: Any, windows: Windows) -> Array:
    """How `vmap` runs an op on windows: its rows are one more leading axis."""
    return op(x.rows, windows=windows._replace(shape=x.rows.shape))
