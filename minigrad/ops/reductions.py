"""Ops that combine entries along axes."""

import builtins
import math
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.arrays import shape_of
from ..core.op import Kind, Op
from ..core.presuming import presumed
from ..core.reading import as_floats
from ..core.standin import Array
from .arithmetic import square
from .edges import per
from .pairs import Complex
from .registry import COMPOSITES, bare, composite, defop
from .shortcuts import max_along, sum_along, summed

Axis = int | tuple[int, ...] | None
Flag = Literal[True, False]  # a bool, as NumPy's type stubs want it spelled


def axes_of(x: Array, axis: Axis) -> tuple[int, ...]:
    """The axes that a reduction of `x` runs over, counted from the front."""
    rank = getattr(x, "ndim", 0)
    if axis is None or not rank:
        return tuple(range(rank))
    if type(axis) is int:
        return (normalize_axis_index(axis, rank),)
    return normalize_axis_tuple(axis, rank)


def count_along(x: Array, axis: Axis) -> int:
    """How many entries go into each result of a reduction."""
    return math.prod(x.shape if axis is None else map(x.shape.__getitem__, axes_of(x, axis)))


def kept_shape(x: Array, axis: Axis) -> tuple[int, ...]:
    """The shape of a reduction of `x` with `keepdims`."""
    shape = list(shape_of(x))
    for i in axes_of(x, axis):
        shape[i] = 1
    return tuple(shape)


def with_axes(reduced: Array, x: Array, axis: Axis) -> Array:
    """Put back the axes that a reduction of `x` removed, so that it broadcasts against `x`."""
    return reduced if axis is None else reduced.reshape(kept_shape(x, axis))


def in_totals(used: Array, x: Array, axis: Axis = None, **_: Any) -> list[Array]:
    """What a reduction reads: for each entry of its result, a line of `x`."""
    return [with_axes(used, x, axis)]


def in_lines(used: Array, x: Array, axis: Axis = -1) -> list[Array]:
    """What an op reads if each entry of its result comes from the whole of its line."""
    return [np.any(used, axis=axes_of(x, axis), keepdims=True)]


def to_totals(given: Any, fixed: Any, out: Array, x: Array, axis: Axis = None, **_: Any) -> Any:
    """An entry reaches only the result for its own line."""
    if given[0] is np.True_:
        return given
    lines = np.any(np.broadcast_to(given[0], shape_of(x)), axis=axes_of(x, axis))
    return [lines.reshape(shape_of(out))]


def _to_shares(given: Any, fixed: Any, out: Array, x: Array, axis: Axis = -1) -> list[Array]:
    """A class that is masked by -inf has no share, whatever the others are."""
    return [np.True_ if fixed[0] is np.False_ else ~(fixed[0] & (x == -np.inf) & (out == out))]


TOTALS: dict[str, Any] = {"reads": in_totals, "reaches": to_totals}
_EXTREMES: dict[str, Any] = {"kind": Kind.SELECTS, "reaches": to_totals, "kinked": True}
_SHARES: dict[str, Any] = {"reads": in_lines, "reaches": _to_shares}


@defop(lambda g, out, x, axis=None, **_: with_axes(g, x, axis), kind=Kind.MOVES, method=True)
def sum(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The sum over some axes, or over all.

    >>> mg.sum(Value([[1.0, 2.0], [3.0, 4.0]]), axis=0).data
    array([4., 6.])
    """
    return summed(x, axis, keepdims)


@composite(np.mean, method=True)
def mean(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The average over some axes, or over all.

    >>> mg.mean(Value([1.0, 2.0])).data
    1.5
    """
    x = x if type(x) is Complex else as_floats(x)
    return sum(x, axis=axis, keepdims=keepdims) / count_along(x, axis)


@composite(np.var)
def var(x: Array, axis: Axis = None, *, ddof: float = 0, keepdims: Flag = False) -> Array:
    """The variance: the sum of squares about the mean, divided by the count less `ddof`.

    >>> mg.var(Value([1.0, 3.0]), ddof=1).data
    2.0
    """
    x = as_floats(x)
    squares = sum(square(x - mean(x, axis, keepdims=True)), axis=axis, keepdims=keepdims)
    return squares / builtins.max(count_along(x, axis) - float(ddof), 0)


def scale_for_powers(x: Array, axis: Axis, power: float) -> Array:
    """What to divide `x` by, so that its powers stay in range. For most numbers it is 1."""
    if not x.size:
        return np.ones(kept_shape(x, axis), x.dtype)
    peak = np.max(np.abs(x), axis=axis, keepdims=True)
    limit = float(np.finfo(x.dtype).max) ** (0.5 / power)
    is_extreme = ((peak > limit) & (peak < np.inf)) | ((peak < 1 / limit) & (peak > 0))
    return np.where(is_extreme, peak, 1)


def _length(x: Array, axis: Axis, keepdims: Flag, count: float = 1) -> Array:
    """The root of the sum of squares, once that is divided by `count`."""
    x = as_floats(x)
    scale = scale_for_powers(x, axis, 2)
    squares = summed(np.square(x / scale), axis, keepdims)
    return np.sqrt(squares / count) * scale.reshape(squares.shape)


def _length_back(g: Array, out: Array, x: Array, axis: Axis, count: float = 1, **_: Any) -> Array:
    return with_axes(g / count, x, axis) * per(x, with_axes(out, x, axis))


def _squares_back(g: Array, out: Array, x: Array, axis: Axis, count: float = 1, **_: Any) -> Array:
    return with_axes(g / count, x, axis) * (2 * x)


_SQUARES = Op("length_squared", lambda x, **how: _length(x, **how) ** 2, [_squares_back], **TOTALS)
length = bare("length", _length, _length_back, square=_SQUARES, **TOTALS)


@composite(np.std)
def std(x: Array, axis: Axis = None, *, ddof: float = 0, keepdims: Flag = False) -> Array:
    """The square root of `var`. Its gradient is 0 where the numbers are all equal.

    >>> mg.std(Value([1.0, 3.0])).data
    1.0
    """
    x = as_floats(x)
    if count_along(x, axis) < 2:
        return var(x, axis, ddof=ddof, keepdims=keepdims)  # always 0 or NaN, so it has no kink
    # The mean of equal numbers is rounded, but their differences from the first are exactly 0.
    x = x - x[tuple(slice(1 if i in axes_of(x, axis) else None) for i in range(x.ndim))]
    count = builtins.max(count_along(x, axis) - float(ddof), 0)
    return length(x - mean(x, axis, keepdims=True), axis=axis, keepdims=keepdims, count=count)


# On a plain array compiled code must give NumPy's result, whose squares may leave the range.
COMPOSITES[np.std] = lambda *args, **settings: np.sqrt(var(*args, **settings))


def _share_among_ties(g: Array, out: Array, x: Array, axis: Axis = None, **_: Any) -> Array:
    chosen = (x == with_axes(out, x, axis)) | (x != x)
    ties = np.sum(chosen, axis=axis, keepdims=True).astype(g.dtype)
    return np.where(chosen, with_axes(g, x, axis) / ties, 0)


@defop(_share_among_ties, numpy=[np.amax], method=True, **_EXTREMES)
def max(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The largest entry over some axes, or over all. Ties share the gradient equally.

    >>> mg.max(Value([1.0, 3.0])).data
    3.0
    """
    return np.maximum.reduce(x, axis=axis, keepdims=keepdims)


@defop(_share_among_ties, numpy=[np.amin], method=True, **_EXTREMES)
def min(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The smallest entry over some axes, or over all. Ties share the gradient equally.

    >>> mg.min(Value([1.0, 3.0])).data
    1.0
    """
    return np.minimum.reduce(x, axis=axis, keepdims=keepdims)


@composite(np.ptp)
def ptp(a: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The largest entry less the smallest.

    >>> mg.ptp(Value([1.0, 4.0, 2.0])).data
    3.0
    """
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def _logsumexp_back(g: Array, out: Array, x: Array, axis: Axis = None, **_: Any) -> Array:
    if presumed(out != -np.inf):  # then compiled code shares the forward pass's exponentials
        return with_axes(g, x, axis) * softmax(x, axis)
    nothing = with_axes(out == -np.inf, x, axis)
    return with_axes(g, x, axis) * np.where(nothing, 0, softmax(np.where(nothing, 0, x), axis))


@defop(_logsumexp_back, method=True, **TOTALS)
def logsumexp(x: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """`log(sum(exp(x)))`, with no overflow. Where every entry is -inf, the gradient is 0.

    >>> mg.logsumexp(Value([1000.0, -np.inf])).data
    1000.0
    """
    x = as_floats(x)
    peak = max_along(x, axis)
    if not presumed(is_finite := np.isfinite(peak)):
        peak = np.where(is_finite, peak, 0)
    with np.errstate(divide="ignore", over="ignore"):
        logarithm = np.log(summed(np.exp(x - peak), axis, keepdims))
    return logarithm + peak.reshape(logarithm.shape)


@defop(lambda g, out, x, axis=-1: g - np.exp(out) * sum_along(g, axis), method=True, **_SHARES)
def log_softmax(x: Array, axis: Axis = -1) -> Array:
    """The logarithm of `softmax`, with no overflow.

    >>> mg.log_softmax(Value([1000.0, 0.0])).data
    array([    0., -1000.])
    """
    x = as_floats(x)
    shifted = x - max_along(x, axis)
    return shifted - np.log(sum_along(np.exp(shifted), axis))


@defop(lambda g, out, x, axis=-1: out * (g - sum_along(g, axis, out)), method=True, **_SHARES)
def softmax(x: Array, axis: Axis = -1) -> Array:
    """`exp(x)`, scaled to sum to 1 along an axis.

    >>> mg.softmax(Value([1000.0, 1000.0])).data
    array([0.5, 0.5])
    """
    x = as_floats(x)
    weights = np.exp(x - max_along(x, axis))
    return weights / sum_along(weights, axis)
