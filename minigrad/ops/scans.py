"""Ops that run along an axis: running sums and products, differences and sorting."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.arrays import FLOAT32, FLOAT64, MOST_FLOAT32_TERMS, dtype_of, shape_of
from ..core.op import Kind, unmasked
from ..core.reading import as_array
from ..core.standin import Array
from .choice import where
from .indexing import along, take_along_axis
from .reductions import TOTALS, Axis, Flag, axes_of, count_along, kept_shape, mean, with_axes
from .registry import composite, defop, for_values
from .shapes import broadcast_to, concatenate, flip, moveaxis, reshape


def _cumsum_back(g: Array, out: Array, x: Array, axis: int | None = None) -> Array:
    axis = axis or 0
    return flip(cumsum(flip(g, axis), axis), axis).reshape(shape_of(x))


@defop(_cumsum_back, kind=Kind.MOVES)
def cumsum(x: Array, axis: int | None = None) -> Array:
    """The running sum along an axis, or over all entries.

    >>> mg.cumsum(Value([1.0, 2.0, 3.0])).data
    array([1., 3., 6.])
    """
    if dtype_of(x) == FLOAT32 and count_along(x, axis) > MOST_FLOAT32_TERMS:
        return np.cumsum(x.astype(FLOAT64), axis).astype(FLOAT32)
    return np.cumsum(x, axis)


def stretch(x: Array, axis: int, start: int | None, stop: int | None = None) -> Array:
    """A slice along one axis. To move that axis would have compiled code move the numbers."""
    return x[along(axis % x.ndim, slice(start, stop))]


def _delayed(running: Array, axis: int = 0) -> Array:
    """From running products along an axis, the product of the entries before each one."""
    ones = np.ones(kept_shape(running, axis), running.dtype)
    return stretch(concatenate([ones, running], axis), axis, 0, -1)


def _up_to_the_last(used: Array, x: Array, axis: int | None = None) -> list[Array]:
    return [_cumsum_back(used.astype(FLOAT32), used, x, axis) != 0]


def _cumprod_back(g: Array, out: Array, x: Array, axis: int | None = None) -> Array:
    g, used = unmasked(g)
    if used is not np.True_:
        x = np.where(_up_to_the_last(used, x, axis)[0], x, 1)
    # Dividing by x would fail at a zero. So sum g[i] + x[i+1] * (g[i+1] + x[i+2] * (...)) for
    # every i at once, doubling the number of terms in each round.
    axis = axis or 0
    total, factors, reach = g, stretch(reshape(x, out.shape), axis, 1), 1
    while reach < out.shape[axis]:
        longer = stretch(total, axis, 0, -reach) + factors * stretch(total, axis, reach)
        total = concatenate([longer, stretch(total, axis, -reach)], axis)
        factors, reach = (
            stretch(factors, axis, 0, -reach) * stretch(factors, axis, reach),
            2 * reach,
        )
    return (total * _delayed(out, axis)).reshape(shape_of(x))


@defop(_cumprod_back, reads=_up_to_the_last, takes_masks=True)
def cumprod(x: Array, axis: int | None = None) -> Array:
    """The running product along an axis, or over all entries.

    >>> mg.cumprod(Value([1.0, 2.0, 3.0])).data
    array([1., 2., 6.])
    """
    return np.cumprod(x, axis)


def product_of_others(x: Array) -> Array:
    """For each entry, the product of the others along the last axis. It never divides."""
    x = moveaxis(x, -1, 0)  # so that each step of the products takes a whole row
    return moveaxis(_delayed(cumprod(x, 0)) * _delayed(cumprod(x[::-1], 0))[::-1], 0, -1)


def as_last_axis(x: Array, axes: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """`x` with these axes moved to the end and merged, and its shape just before the merge."""
    moved = moveaxis(x, axes, range(-len(axes), 0))
    shape = shape_of(moved)
    kept = len(shape) - len(axes)
    return reshape(moved, (*shape[:kept], math.prod(shape[kept:]))), shape


def _prod_back(g: Array, out: Array, x: Array, axis: Axis = None, **_: Any) -> Array:
    axes = axes_of(x, axis)
    rows, shape = as_last_axis(x, axes)
    others = moveaxis(product_of_others(rows).reshape(shape), range(-len(axes), 0), axes)
    return with_axes(g, x, axis) * others


@defop(_prod_back, **TOTALS)
def prod(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The product over some axes, or over all. Its gradient is right at zeros too.

    >>> mg.prod(Value([2.0, 3.0])).data
    6.0
    """
    return np.multiply.reduce(x, axis=axis, keepdims=keepdims)


@composite(np.diff)
def diff(
    x: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    """The differences between neighbours along an axis, taken `n` times.

    >>> mg.diff(Value([1.0, 4.0, 9.0])).data
    array([3., 5.])
    """
    if n < 0:
        raise ValueError(f"diff needs an order of 0 or more, not {n}")
    x = as_array(x)
    if not n:
        return x
    shape = shape_of(x)
    axis = normalize_axis_index(axis, len(shape))
    parts = [as_array(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        edge = (*shape[:axis], 1, *shape[axis + 1 :])
        x = concatenate([p if shape_of(p) else broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        x = stretch(x, axis, 1) - stretch(x, axis, 0, -1)
    return x


@defop(lambda g, out, x: g, kind=Kind.MOVES, pointwise=True, kinked=True)
def _sorted(x: Array) -> Array:
    """Shows in the graph that an index came from the numbers, and changes where two cross."""
    return np.copy(x)


@for_values(np.sort)
def sort(x: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """The entries in rising order along an axis. Equal entries always keep their order.

    >>> mg.sort(Value([3.0, 1.0, 2.0])).data
    array([1., 2., 3.])
    """
    if not getattr(x := as_array(x), "level", 0):  # no gradient needs to know the order
        return np.sort(x, axis, kind="stable")
    return _sorted(take_along_axis(x, np.argsort(x, axis=axis, kind="stable"), axis))


@composite(np.median)
def median(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The middle entry over some axes, or the mean of the middle two.

    >>> mg.median(Value([9.0, 1.0, 2.0])).data
    2.0
    """
    x = as_array(x)
    rows = sort(as_last_axis(x, axes_of(x, axis))[0])
    count = rows.shape[-1]
    middle = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1)
    if count:  # a NaN sorts last, and must not go unseen
        middle = where(np.isnan(rows[..., -1]), rows[..., -1], middle)
    return with_axes(middle, x, axes_of(x, axis)) if keepdims else middle
