"""Averages, covariances, quantiles and counts, and reductions that skip NaN."""

import operator
from typing import Any

import numpy as np

from ..core import overridables
from ..core.arrays import FLOAT64, dtype_of, shape_of
from ..core.overridables import detached, holds
from ..core.presuming import innermost
from ..core.reading import as_array, as_floats
from ..core.standin import Array
from . import reductions
from .choice import clip, where
from .edges import as_in
from .indexing import diagonal, take
from .reductions import Axis, Flag, axes_of, kept_shape
from .registry import composite, for_values
from .scans import as_last_axis, sort
from .shapes import astype, broadcast_to, concatenate, copy, moveaxis, reshape, squeeze, with_rank


@composite(np.average)
def average(
    a: Array,
    axis: Axis = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: Flag = False,
) -> Any:
    """The mean by some weights, and if `returned`, their sum.

    >>> mg.average(Value([1.0, 5.0]), weights=[3, 1]).data
    2.0
    """
    a = as_floats(a)
    is_even, axes = weights is None, axes_of(a, axis)
    weights = np.ones(a.shape, a.dtype) if is_even else as_array(weights)
    weights = as_floats(weights, np.result_type(a.dtype, dtype_of(weights)))
    if shape_of(weights) != a.shape:
        if axis is None or shape_of(weights) != tuple(a.shape[i] for i in axes):
            raise ValueError(
                f"weights of shape {shape_of(weights)} fit neither {a.shape} nor its axis {axis}"
            )
        weights = moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
    total = reductions.sum(broadcast_to(weights, a.shape), axis, keepdims=keepdims)
    if not (is_even or holds(total != 0)):
        raise ZeroDivisionError("the weights add up to 0, so there is no average")
    result = reductions.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


@composite(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Array:
    """The covariances of the rows of `m` and `y`, or without `rowvar`, of their columns.

    >>> mg.cov(Value([1.0, 3.0])).data
    2.0
    """
    parts = [as_floats(part, FLOAT64) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov takes vectors or matrices, not shapes {[x.shape for x in parts]}")
    rows = [with_rank(part if rowvar else part.T, 2) for part in parts]
    if not len(rows[0]):
        return as_floats(rows[0][:, :0])
    if y is not None and not rowvar and parts[1].shape[:-1] == (1,):
        rows[1] = parts[1]  # NumPy leaves one row as it is
    x = concatenate(rows)
    counts, trust = (
        np.ones(x.shape[1]) if w is None else as_floats(w) for w in (fweights, aweights)
    )
    if not counts.shape == trust.shape == x.shape[1:] or not holds((counts >= 0) & (trust >= 0)):
        raise ValueError(f"weights must be {x.shape[1]} numbers, none of them negative")
    weights = counts * trust
    total, x = weights.sum(), x - average(x, 1, weights if x.size else None, keepdims=True)
    freedom = total - (int(not bias) if ddof is None else ddof) * (weights * trust).sum() / total
    return copy(as_floats(squeeze(x * weights @ x.T / clip(freedom, 0)), dtype))


@composite(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    """The correlations of the rows of `x` and `y`, or without `rowvar`, of their columns.

    >>> mg.corrcoef(Value([1.0, 2.0, 3.0]), [1.0, 3.0, 2.0]).data[0]
    array([1. , 0.5])
    """
    covariances = with_rank(cov(x, y, rowvar, dtype=dtype), 2)
    deviations = np.sqrt(diagonal(covariances))
    return clip(squeeze(covariances / deviations[:, None] / deviations[None, :]), -1, 1)


# As `q` goes from 0 to 1, these methods move through the entries and this many more. The rest jump.
_EXTRA_PLACES = {
    "interpolated_inverted_cdf": 0,
    "hazen": 0,
    "weibull": 1,
    "median_unbiased": 1 / 3,
    "normal_unbiased": 1 / 4,
}


def _place(q: Array, count: int, method: str) -> Array:
    """Where a quantile lies among this many sorted entries."""
    if method == "linear":
        return q * (count - 1)
    place = overridables.opaque(np.quantile, np.arange(float(count)), detached(q), method=method)
    slope = count + _EXTRA_PLACES[method] if method in _EXTRA_PLACES else 0
    return place + (q - detached(q)) * slope * ((place > 0) & (place < count - 1))


def _of_integers(a: Array, *args: Any, **kwargs: Any) -> bool:
    """NumPy subtracts two neighbours in their own dtype, which may wrap around."""
    return dtype_of(as_array(a)).kind != "f"


@composite(np.quantile, unless=_of_integers)
def quantile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: Flag = False
) -> Array:
    """The number below which a share `q` of the entries lie, by any of NumPy's methods.

    >>> mg.quantile(Value([4.0, 0.0, 2.0]), 0.25).data
    1.0
    """
    a, given, is_number = as_floats(a), as_array(q), q.__class__ in (int, float)
    q, axes = as_floats(q), axes_of(a, axis)
    if not holds((q >= 0) & (q <= 1)):
        raise ValueError("quantiles must lie between 0 and 1, and percentiles between 0 and 100")
    rows = moveaxis(sort(as_last_axis(a, axes)[0]), -1, 0)
    place, last = _place(q, len(rows), method), len(rows) - 1
    below = np.minimum(astype(place, np.intp), max(last - 1, 0))
    low, high = take(rows, below, 0), take(rows, np.minimum(below + 1, last), 0)
    share = reshape(place - below, q.shape + (1,) * (rows.ndim - 1))
    share = share.astype(a.dtype if is_number else np.result_type(a.dtype, q.dtype))
    result = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    result = where(np.isnan(result), where(share < 0.5, low, high), result)  # beside an infinity
    result = where(np.isnan(rows[-1:]).reshape(rows.shape[1:]), np.nan, result)  # NaN sorts last
    result = as_in(np.quantile, result, a, given, axis=axis, method=method)
    return copy(reshape(result, q.shape + kept_shape(a, axis))) if keepdims else result


@composite(np.percentile, unless=_of_integers)
def percentile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: Flag = False
) -> Array:
    """`quantile` at `q / 100`.

    >>> mg.percentile(Value([4.0, 0.0, 2.0]), 25).data
    1.0
    """
    return quantile(a, as_array(q) / 100, axis, method=method, keepdims=keepdims)


@for_values(np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    """The sum of the weights at each whole number. Under `jit` or `vmap`, give `minlength`.

    >>> mg.bincount([0, 2, 0], Value([1.0, 2.0, 3.0])).data
    array([4., 0., 2.])
    """
    x, minlength = as_array(x), operator.index(minlength)
    if weights is None:
        return astype(bincount(x, np.ones(shape_of(x)), minlength), np.intp)
    weights = as_floats(weights, FLOAT64)
    if dtype_of(x).kind not in "biu" or weights.ndim != 1 or x.shape != weights.shape:
        raise ValueError("bincount needs a vector of integers, and a weight for each")
    if minlength < 0 or not holds((x := x.astype(np.intp)) >= 0):
        raise ValueError("bincount takes no negative numbers")
    if x.size and not (minlength and holds(x < minlength)):
        minlength = int(innermost(x).max()) + 1
        if not holds(x.max() == minlength - 1):
            raise ValueError(f"the rows' counts differ in length: give minlength={minlength}")
    return overridables.scatter_add([weights], [x], (minlength,))


@composite(np.nansum)
def nansum(a: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The sum of the entries that are not NaN.

    >>> mg.nansum(Value([1.0, np.nan])).data
    1.0
    """
    a = as_array(a)
    return reductions.sum(where(np.isnan(a), 0, a), axis, keepdims=keepdims)


@composite(np.nanmean)
def nanmean(a: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The mean of the entries that are not NaN.

    >>> mg.nanmean(Value([1.0, np.nan, 3.0])).data
    2.0
    """
    a = as_floats(a)
    count = reductions.sum(~np.isnan(a), axis, keepdims=keepdims)
    return nansum(a, axis, keepdims=keepdims) / count.astype(a.dtype)


def _nan_extreme(pick: Any, fill: float, a: Array, axis: Axis, keepdims: Flag) -> Array:
    is_nan = np.isnan(a := as_array(a))
    if dtype_of(a).kind != "f":
        return pick(a, axis, keepdims=keepdims)
    found = pick(where(is_nan, fill, a), axis, keepdims=keepdims)
    # If that is the fill itself, only the entries that really hold it share the gradient.
    ties = reductions.sum(a == fill, axis, keepdims=keepdims).astype(a.dtype)
    shared = reductions.sum(where(a == fill, a, 0), axis, keepdims=keepdims) / np.maximum(ties, 1)
    found = where(found == fill, shared, found)
    return where(np.all(is_nan, axis, keepdims=keepdims), np.nan, found)[()]


@composite(np.nanmax)
def nanmax(a: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The largest of the entries that are not NaN.

    >>> mg.nanmax(Value([1.0, np.nan])).data
    1.0
    """
    return _nan_extreme(reductions.max, -np.inf, a, axis, keepdims)


@composite(np.nanmin)
def nanmin(a: Array, axis: Axis = None, *, keepdims: Flag = False) -> Array:
    """The smallest of the entries that are not NaN.

    >>> mg.nanmin(Value([1.0, np.nan])).data
    1.0
    """
    return _nan_extreme(reductions.min, np.inf, a, axis, keepdims)


@composite(np.nanstd)
def nanstd(a: Array, axis: Axis = None, *, ddof: float = 0, keepdims: Flag = False) -> Array:
    """`std` of the entries that are not NaN.

    >>> mg.nanstd(Value([1.0, np.nan, 3.0])).data
    1.0
    """
    is_nan = np.isnan(a := as_floats(a))
    if a.size:  # as in `std`, so that equal numbers leave exactly 0
        a = a - nanmax(detached(a), axis, keepdims=True)
    deviations = where(is_nan, 0, a - nanmean(a, axis, keepdims=True))
    freedom = reductions.sum(~is_nan, axis, keepdims=keepdims).astype(a.dtype) - float(ddof)
    size = reductions.length(deviations, axis=axis, keepdims=keepdims)
    return size / np.sqrt(where(freedom > 0, freedom, np.nan))


@composite(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool | None = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    """`x` with numbers in place of NaN and the infinities: by default 0 and the largest.

    >>> mg.nan_to_num(Value([1.0, np.nan])).data
    array([1., 0.])
    """
    x = as_array(x)
    if dtype_of(x).kind != "f":
        return np.copy(x) if copy else x
    x = as_floats(x)
    largest = float(np.finfo(x.dtype).max)
    result = where(x == np.inf, largest if posinf is None else posinf, where(np.isnan(x), nan, x))
    result = where(x == -np.inf, -largest if neginf is None else neginf, result).astype(x.dtype)
    if copy or not x.shape:
        return result
    x[...] = result
    return x


@for_values(np.logaddexp.reduce)
def _logaddexp_reduce(x: Array, axis: Axis = 0, *, keepdims: Flag = False) -> Array:
    return reductions.logsumexp(x, axis, keepdims=keepdims)


@composite(np.logaddexp.accumulate)
def _logaddexp_accumulate(x: Array, axis: int = 0) -> Array:
    # Each round doubles the number of terms in every entry. No one shift would suit them all.
    x, reach = moveaxis(as_floats(x), axis, 0), 1
    while reach < len(x):
        x, reach = concatenate([x[:reach], np.logaddexp(x[:-reach], x[reach:])]), 2 * reach
    return copy(moveaxis(x, 0, axis))
