"""Making signals and images larger or smaller: padding and interpolation."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.options import options_of, with_options
from ..core.reading import as_array
from ..core.standin import Array
from ..engine.summaries import may_summarize, summary
from .common import read
from .module import Module
from .windows import Size, sizes

_BORDERS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_AXES = {"nearest": (3, 4, 5), "linear": (3,), "bilinear": (4,)}  # of the inputs that each takes

Scale = float | Sequence[float]


def pad(
    input: Array, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Array:
    """A border, as (left, right, top, bottom, ...): the last axis comes first, unlike in `np.pad`.

    `mode` is "constant", "reflect", "replicate" or "circular". A negative constant border crops.

    >>> mg.nn.functional.pad(Value([[1.0, 2.0]]), (1, 0), value=9).data
    array([[9., 1., 2.]])
    """
    x = as_array(input)
    if mode not in _BORDERS:
        raise ValueError(f"mode must be one of {list(_BORDERS)}, not {mode!r}")
    if np.ndim(pad) != 1 or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(
            f"pad needs two numbers for each of the last axes of shape {x.shape}, such as "
            f"(left, right), not {pad!r}"
        )
    edges = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    crops = min(pad, default=0) < 0
    if mode != "constant" and (value or crops):
        raise ValueError(f'only mode="constant" takes a value or a negative border, not {mode!r}')
    if any(length + sum(edge) < 0 for length, edge in zip(x.shape, edges)):
        raise ValueError(f"pad={pad!r} crops more than there is of shape {x.shape}")
    options: Any = {"constant_values": value} if value else {}
    x = np.pad(x, np.maximum(edges, 0), _BORDERS[mode], **options)  # type: ignore[call-overload]
    if crops:
        x = x[tuple(slice(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(x.shape, edges))]
    return x


def interpolate(
    input: Array,
    size: Size | None = None,
    scale_factor: Scale | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Array:
    """Resize the axes after (rows, channels), to a size or by a factor.

    `mode` is "nearest", "linear" for signals, or "bilinear" for images.

    >>> mg.nn.functional.interpolate(Value([[[0.0, 4.0]]]), scale_factor=2, mode="linear").data
    array([[[0., 1., 3., 4.]]])
    """
    x = given = read(input)
    if x.ndim not in _AXES.get(mode, ()):
        raise ValueError(
            f'mode must be "nearest", "linear" for shape (rows, channels, length), or "bilinear" '
            f"for (rows, channels, height, width), not {mode!r} for {x.shape}"
        )
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if mode == "nearest" and align_corners is not None:
        raise ValueError('align_corners means nothing to mode="nearest": leave it out')
    old = x.shape[2:]
    if scale_factor is None:
        new = sizes("size", size, len(old))  # type: ignore[arg-type]
        steps = [n / m for n, m in zip(old, new)]
    else:
        factors = np.broadcast_to(scale_factor, len(old)).tolist()
        new = sizes("the scaled size", [math.floor(n * k) for n, k in zip(old, factors)], len(old))
        steps = [1 / factor for factor in factors]
    is_small_image = len(new) == 2 and sum(new) <= 128
    # The last axis is the slowest to pick along, so it goes first, before the others have grown.
    for axis, (length, step) in reversed(list(enumerate(zip(new, steps), 2))):
        if mode == "nearest":
            x = _along(x, axis, _nearest, length, step, is_small_image)
        elif length != x.shape[axis]:
            x = _along(x, axis, _blended, length, step, bool(align_corners))
    return np.copy(x) if x is given else x


def _nearest(x: Array, axis: int, length: int, step: float, is_small_image: bool) -> Array:
    """Rounding decides the pixel, so it is done as in PyTorch, which has two ways on the CPU."""
    count = x.shape[axis]
    if is_small_image and length in (count, 2 * count):
        step = count / length
    dtype = np.float32 if is_small_image else x.dtype.type
    places = (np.arange(length, dtype=dtype) * dtype(step)).astype(np.float32)
    return np.take(x, np.minimum(places.astype(int), count - 1), axis)


def _blended(x: Array, axis: int, length: int, step: float, corners: bool) -> Array:
    last, counts = x.shape[axis] - 1, np.arange(length)
    places = np.linspace(0, last, length) if corners else (counts + 0.5) * step - 0.5
    share, below = np.modf(np.maximum(places, 0))
    share = share.astype(x.dtype).reshape(-1, *(1,) * (x.ndim - axis - 1))
    low, high = (np.take(x, np.minimum(below.astype(int) + k, last), axis) for k in (0, 1))
    return (1 - share) * low + share * high


# Either way is linear, so on plain arrays it is a product with what it makes of the identity.
def _along(x: Array, axis: int, way: Callable[..., Array], length: int, *options: Any) -> Array:
    most = 16 if way is _nearest else 128  # entries, beyond which the product is the slower
    is_short = x.shape[axis] <= most and length <= 4 * most
    resize = _BY_MATRIX if is_short and may_summarize(x) else _by_ops
    return resize(x, axis=axis, way=way, options=(length, *options))


def _by_ops(x: Array, axis: int, way: Callable[..., Array], options: Any) -> Array:
    return way(x, axis, *options)


@functools.lru_cache(32)
def _matrix(count: int, dtype: np.dtype, **how: Any) -> Array:
    return _by_ops(np.eye(count, dtype=dtype), 1, **how)


def _times(x: Array, matrix: Array, axis: int) -> Array:
    rows = x.reshape(-1, len(matrix), after := math.prod(x.shape[axis + 1 :]))
    result = matrix.T @ rows if after > 1 else rows[..., 0] @ matrix
    return result.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def _by_matrix(x: Array, axis: int, **how: Any) -> Array:
    if not np.isfinite(x).all():  # the matrix's zeros would spread it
        return _by_ops(x, axis, **how)
    return _times(x, _matrix(x.shape[axis], x.dtype, **how), axis)


def _back_by_matrix(g: Array, out: Array, x: Array, axis: int, **how: Any) -> Array:
    return _times(g, _matrix(x.shape[axis], x.dtype, **how).T, axis)


_BY_MATRIX = summary("resize", _by_ops, _by_matrix, _back_by_matrix)


@with_options
class Upsample(Module):
    """`interpolate` as a module.

    >>> mg.nn.Upsample(scale_factor=2)(np.ones((5, 3, 4, 4))).shape
    (5, 3, 8, 8)
    """

    size: Size | None = None
    scale_factor: Scale | None = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, input: Array) -> Array:
        return interpolate(input, **options_of(self))
