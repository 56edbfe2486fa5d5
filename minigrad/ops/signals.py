"""Functions that are known at points: grids, interpolation, slopes, areas and convolution."""

import math
import operator
from typing import Any, Literal

import numpy as np

from ..core.arrays import FLOAT64, dtype_of, shape_of
from ..core.overridables import detached, gather, opaque
from ..core.presuming import presumed
from ..core.reading import as_array, as_floats, in_one_dtype
from ..core.standin import Array
from . import reductions
from .choice import where
from .edges import as_in
from .joining import pad
from .reductions import Axis, axes_of
from .registry import COMPOSITES, composite, defop, for_values
from .scans import diff, stretch
from .shapes import broadcast_to, concatenate, copy, moveaxis, reshape, with_rank


@composite(np.linspace)
def _linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace needs 0 points or more, not {num}")
    (start, stop), steps = in_one_dtype(start, stop), num - bool(endpoint)
    step = (stop - start) / max(steps, 1)
    counts = np.arange(num, dtype=step.dtype).reshape(num, *[1] * step.ndim)
    points = where(counts == max(steps, 1), stop, start + counts * step[None])
    points = copy(moveaxis(points if dtype is None else as_floats(points, dtype), 0, axis))
    return (points, step if steps > 0 else math.nan) if retstep else points


@composite(np.meshgrid, unless=lambda *xi, copy=True, **_: not copy)  # its container varies
def meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Array, ...]:
    """Each coordinate at every point of a grid. With "xy" the first two axes are swapped.

    >>> mg.meshgrid(Value([1.0, 2.0, 3.0]), [0.0, 1.0])[0].shape
    (2, 3)
    """
    xi = tuple(map(as_array, xi))
    # On plain vectors as long as these, NumPy checks `indexing` and shows where each axis goes.
    models = np.meshgrid(*(np.empty(np.size(x), bool) for x in xi), sparse=True, indexing=indexing)
    lines = [reshape(x, model.shape) for x, model in zip(xi, models)]
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    grids = [line if sparse else broadcast_to(line, shape) for line in lines]
    return tuple(map(np.copy, grids) if copy else grids)


def _interval(points: Array, x: Array) -> Array:
    """Which pair of neighbours each `x` is between: a bisection, which batches and compiles."""
    found, last = np.zeros(x.shape, np.intp), max(len(points) - 2, 0)
    for power in reversed(range(last.bit_length())):
        further = np.minimum(found + 2**power, last)
        found = np.where(gather(points, further) <= x, further, found)
    return found


@for_values(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Any = None
) -> Array:
    """The broken line through rising `xp` and `fp`, at `x`. At a corner it has the next slope.

    >>> mg.interp(Value(0.25), [0.0, 1.0], [0.0, 8.0]).data
    2.0
    """
    x, xp, fp = (as_floats(each, FLOAT64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    if period == 0:
        raise ValueError("period must not be 0")
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, gather(xp, order) % period, gather(fp, order)
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    elif type(points := detached(xp)) is np.ndarray and np.any(points[1:] < points[:-1]):
        raise ValueError("interp needs xp in rising order: sort it, and fp along with it")
    i = _interval(detached(xp), detached(x))
    j = np.minimum(i + 1, len(xp) - 1)
    start, height, width = gather(xp, i), gather(fp, i), gather(xp, j) - gather(xp, i)
    with np.errstate(all="ignore"):
        inside = (gather(fp, j) - height) / width * (x - start) + height
    inside = where((x == start) & np.isnan(inside), height, inside)  # beside a NaN or an infinity
    inside = as_in(np.interp, where(x >= xp[-1], fp[-1], inside), x, xp, fp)
    inside = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, inside)


def _interp_if_rising(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> Array:
    """For compiled code on plain arrays. For other points, NumPy's answer depends on its search."""
    if not presumed(diff(as_floats(xp)) > 0, in_loops=True):
        raise NotImplementedError
    return interp(x, xp, fp, left, right)


def _searchsorted(a: Array, v: Array, side: str = "left") -> Array:
    """The same for the count of the entries that come before each `v`, of which NaN is the last."""
    if "f" not in (dtype_of(as_array(x)).kind for x in (a, v)):
        raise NotImplementedError
    a, v = as_floats(a, FLOAT64), as_floats(v, FLOAT64)
    if len(a) < 2 or not presumed(a[1:] >= a[:-1], in_loops=True):
        raise NotImplementedError
    count = np.zeros(v.shape, np.intp)
    for power in reversed(range(len(a).bit_length())):
        further = np.minimum(count + 2**power, len(a))
        entry = gather(a, further - 1)
        count = np.where(entry >= v if side == "left" else entry > v, count, further)
    return count


COMPOSITES.update({np.interp: _interp_if_rising, np.searchsorted: _searchsorted})


@composite(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    """The area under the broken line through `y`, at the points `x` or `dx` apart.

    >>> mg.trapezoid(Value([0.0, 2.0, 2.0])).data
    3.0
    """
    y = as_array(y)
    widths = as_array(dx if x is None else x)
    if np.ndim(widths) > (0 if x is None else 1):  # only a vector `x` lies along `axis`
        widths = moveaxis(with_rank(widths, y.ndim), axis, -1)
    y, widths = moveaxis(y, axis, -1), widths if x is None else diff(widths)
    return reductions.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, -1)


@composite(np.gradient)
def _gradient(f: Array, *varargs: Array, axis: Axis = None, edge_order: int = 1) -> Any:
    f = as_floats(f)
    axes, spacings = axes_of(f, axis), [as_floats(each) for each in varargs or [1.0]]
    if len(spacings) == 1 and not shape_of(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("gradient takes one spacing or one for each axis, and edge_order 1 or 2")
    slopes = []
    for i, spacing in zip(axes, spacings):
        slope = _slopes(f, i % f.ndim, spacing, edge_order).astype(f.dtype)
        slopes.append(as_in(np.gradient, slope, f, spacing, axis=i, edge_order=edge_order))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """Along an axis, those of the parabola through each point and its neighbours."""
    count = f.shape[axis]
    if count <= edge_order or shape_of(spacing) not in ((), (count,)):
        raise ValueError(f"gradient needs over {edge_order} points, and a coordinate for each")
    widths = diff(spacing) if shape_of(spacing) else broadcast_to(spacing, count - 1)
    widths = reshape(widths, (count - 1, *[1] * (f.ndim - 1 - axis)))
    first = diff(stretch(f, axis, 0, 2), axis=axis) / widths[0]
    last = diff(stretch(f, axis, -2), axis=axis) / widths[-1]
    chords = diff(f, axis=axis) / widths
    bends = diff(chords, axis=axis) / (widths[1:] + widths[:-1])
    if edge_order == 2:
        first = first - stretch(bends, axis, 0, 1) * widths[0]
        last = last + stretch(bends, axis, -1) * widths[-1]
    if shape_of(spacing):
        inner = stretch(chords, axis, 0, -1) + bends * widths[:-1]
    else:
        inner = (stretch(f, axis, 2) - stretch(f, axis, 0, -2)) / (2 * spacing)
    return concatenate([first, inner, last], axis)


def _slide_by_signal(g: Array, out: Array, a: Array, v: Array) -> Array:
    return convolve(g, v)


def _slide_by_kernel(g: Array, out: Array, a: Array, v: Array) -> Array:
    return correlate(a, g)


@defop(_slide_by_signal, _slide_by_kernel, bilinear=True)
def _slide(a: Array, v: Array) -> Array:
    """The product of `v` with each stretch of `a` that is as long."""
    if getattr(a, "level", 0) or getattr(v, "level", 0):  # a batch
        return gather(a, np.arange(len(a) - len(v) + 1)[:, None] + np.arange(len(v))) @ v
    return opaque(np.correlate, a, v)


@composite(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    """The products of `v` with `a`, as it slides along. `mode` may also be "same" or "full".

    >>> mg.correlate(Value([1.0, 2.0, 4.0]), [-1.0, 1.0]).data
    array([1., 2.])
    """
    a, v = with_rank(a, 1), with_rank(v, 1)
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"expected two vectors with entries, not shapes {a.shape} and {v.shape}")
    if len(v) > len(a):
        return copy(correlate(v, a, mode)[::-1])
    margins = {"valid": 0, "same": (len(v) // 2, (len(v) - 1) // 2), "full": len(v) - 1}
    if mode not in margins:
        raise ValueError(f'mode must be "valid", "same" or "full", not {mode!r}')
    result = _slide(pad(a, margins[mode]), v)
    # The zeros of the margins would meet an infinity in `v`.
    return result if mode == "valid" else as_in(np.correlate, result, a, v, mode=mode)


@composite(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    """`correlate` with the shorter vector reversed: the product of two polynomials.

    >>> mg.convolve(Value([1.0, 1.0]), [1.0, -1.0]).data
    array([ 1.,  0., -1.])
    """
    longer, shorter = sorted((with_rank(a, 1), with_rank(v, 1)), key=len, reverse=True)
    return correlate(longer, shorter[::-1], mode)


@composite(np.sinc)
def sinc(x: Array) -> Array:
    """`sin(pi * x) / (pi * x)`, smooth through 0.

    >>> mg.sinc(Value(0.0)).data
    1.0
    """
    y = as_floats(x) * math.pi
    is_near = abs(y) < 1  # where the quotient's derivatives cancel
    square, far, series = np.square(where(is_near, y, 0)), where(is_near, 1, y), 1
    for k in range(20, 0, -2):
        series = 1 - series * square / (k * (k + 1))
    return where(is_near, series, np.sin(far) / far)
