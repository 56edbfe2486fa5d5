"""The few array functions that NumPy lacks. Stand-ins take over their calls, too."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .arrays import FLOAT32, FLOAT64, MOST_FLOAT32_TERMS, dtype_of, is_basic, numpy_float
from .hot import hot
from .reading import as_floats
from .standin import Array, overridable

_WHOLE = slice(None)


@overridable
def as_integers(x: Array, dtype: Any) -> Array:
    """`x.astype(dtype)`, for integers or booleans, which have no gradient."""
    return (np.asarray(x) if type(x) in (float, int, bool) else x).astype(dtype)


@overridable
def detached(x: Array) -> Array:
    """The same numbers, through which no gradient flows at any level."""
    return x


@overridable
def gather(x: Array, index: Any) -> Array:
    """`x[index]`, for when the index may be a stand-in although `x` is not."""
    return numpy_float(x)[index] if type(x) is float else x[index]


@overridable
def put(x: Array, index: Any, entries: Array) -> Array:
    """A copy of `x` after `x[index] = entries`."""
    result = np.array(x, order="C")
    result[index] = entries
    return result


@overridable
def scatter_add(pieces: Sequence[Array], indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Zeros of this shape, with each piece added at its index. Repeated entries add up."""
    if len(pieces) <= 2:  # each fills an array of its own
        added = [_in_rounds(piece, index, shape) for piece, index in zip(pieces, indices)]
        if all([x is not None for x in added]):
            return functools.reduce(operator.iadd, added)
    dtype = dtype_of(pieces[0])
    crowd = MOST_FLOAT32_TERMS + math.prod(shape)
    if (
        dtype == FLOAT32
        and sum([piece.size for piece in pieces]) > crowd
        and not all(map(is_basic, indices))
    ):
        wide = [np.asarray(piece, FLOAT64) for piece in pieces]
        return scatter_add(wide, indices, shape).astype(FLOAT32)
    total = np.zeros(shape, dtype)
    for piece, index in zip(pieces, indices):
        if is_basic(index) and (view := total[index]).base is total:
            view += piece
        elif (places := _flat_places(total, index, np.size(piece))) is not None:
            entries = np.broadcast_to(piece, places.shape)
            order = np.argsort(places.strides)[::-1]  # as they lie, which spares a copy
            np.add.at(total.reshape(-1), *(x.transpose(order).ravel() for x in (places, entries)))
        else:
            np.add.at(total, index, piece)
    return total


def lone_axis(index: Any) -> int | None:
    """For an index such as `[:, :, integers]`, which `np.take` is faster at: the integers' axis."""
    *before, last = index if type(index) is tuple and index else (index,)
    if type(last) is ndarray and last.dtype.kind == "i":
        if all([type(item) is slice and item == _WHOLE for item in before]):
            return len(before)
    return None


def _in_rounds(piece: Array, index: Any, shape: tuple[int, ...]) -> Array | None:
    """`scatter_add` along one axis: each place takes its first slab, then its second, and so on.

    It declines where a round would be too small to pay, or the index leaves most places empty.
    """
    if type(piece) is not ndarray or piece.size < 4096 or (axis := lone_axis(index)) is None:
        return None
    places, length = index[-1] if type(index) is tuple else index, shape[axis]
    before, after = shape[:axis], shape[axis + 1 :]
    if piece.shape != before + places.shape + after or length > 2 * places.size:
        return None
    places = np.arange(length)[places.ravel()]  # which checks them, and counts them from the front
    counts = np.bincount(places, minlength=length)
    if (rounds := counts.max()) > min(piece.size // 2048, MOST_FLOAT32_TERMS):
        return None
    slabs = piece.reshape(*before, places.size, *after)
    order, starts = np.argsort(places, kind="stable"), np.cumsum(counts) - counts
    ahead: Any = (_WHOLE,) * axis

    def taken(turn: int) -> ndarray:
        found = slabs.take(order.take(starts + turn, mode="clip"), axis)
        found[*ahead, counts <= turn] = 0
        return found

    total = taken(0)
    for turn in range(1, rounds):
        if 4 * len(owed := np.flatnonzero(counts > turn)) > length:
            total += taken(turn)
        else:
            total[*ahead, owed] += slabs.take(order[starts[owed] + turn], axis)
    return total


def _flat_places(x: ndarray, index: Any, count: int) -> ndarray | None:
    """Where the entries of `x[index]` are, if that is cheap. `at` is far faster along one axis."""
    if x.ndim < 2 or count < 256:
        return None
    if type(index) is ndarray and index.dtype.kind in "iu":
        width = x.size // len(x)
        rows = index.astype(np.intp)[..., None] * width + np.arange(width)
        return rows.reshape(index.shape + x.shape[1:])
    return np.arange(x.size).reshape(x.shape)[index] if x.size < 8 * count else None


# artanh(erf(x)) / x as a polynomial in x**2, highest power first: a minimax fit for |x| up to 4.
_ERF_SERIES = (
    *(5.42160281e-09, 2.7576157e-08, -4.79460672e-06, 8.4596595e-05),
    *(-0.000614838277, -0.000195288119, 0.102769864, 1.12837925),
)


@hot
def artanh_of_erf(x: Array) -> Array:
    x = np.minimum(np.maximum(x, -4), 4)
    square = x * x
    total = square * _ERF_SERIES[0] + _ERF_SERIES[1]
    for coefficient in _ERF_SERIES[2:]:
        total *= square
        total += coefficient
    return total * x


@overridable
def erf(x: Array) -> Array:
    """The error function of each entry."""
    x = as_floats(x)
    if x.dtype == FLOAT32:
        return np.tanh(artanh_of_erf(x))
    from scipy import special

    return special.erf(x)


@overridable
def holds(condition: Array) -> bool:
    """Whether the condition is true everywhere: the test to use before raising an error.

    Compiled code repeats the test at every call, and runs the plain function if it fails.
    """
    return bool(condition.all() if type(condition) is ndarray else condition)


@overridable
def opaque(function: Callable[..., Array], /, *arrays: Array, **settings: Any) -> Array:
    """`function(*arrays, **settings)`, always run on real arrays, even from compiled code.

    For matrices that are not singular, compiled code takes `function.when_regular` if it can.
    """
    return function(*arrays, **settings)
