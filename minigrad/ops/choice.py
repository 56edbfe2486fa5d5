"""Ops that choose among entries. What they do not choose gets no gradient, not even a NaN."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import dtype_of
from ..core.hot import hot
from ..core.op import Kind, bind_with
from ..core.reading import as_array
from ..core.standin import Array
from .arithmetic import CHOOSES
from .registry import bare, composite, defop, for_values
from .shapes import astype, copy
from .shortcuts import either_of, masked


@hot
def where_positive(g: Array, out: Array) -> Array:
    return masked(out != 0, g)


def _relu_back(g: Array, out: Array, x: Array) -> Array:
    return where_positive(g, out) if type(x) is not float else g if out else 0.0


@defop(_relu_back, scalar=lambda x: 0.0 if x <= 0 else x, method=True, tame=True, **CHOOSES)
@hot
def relu(x: Array) -> Array:
    """`max(x, 0)`, with slope 0 at 0.

    >>> mg.relu(Value([-1.0, 2.0])).data
    array([0., 2.])
    """
    return np.maximum(x, 0)


_WHERE = bare(
    "where",
    lambda x, y, condition: either_of(condition, x, y),
    lambda g, out, x, y, condition: masked(condition, g),
    lambda g, out, x, y, condition: masked(~condition, g),
    kind=Kind.SELECTS,
    pointwise=True,
)


@composite(np.where)
def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where the condition holds and `y` elsewhere.

    >>> mg.where([True, False], Value([1.0, 2.0]), 0).data
    array([1., 0.])
    """
    condition = np.not_equal(as_array(condition), False)  # a private copy
    return bind_with(condition, _WHERE, (x, y), {"condition": condition})


@composite(np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    """For each entry, the choice for the first condition that holds, or else `default`.

    >>> mg.select([[True, False], [True, True]], [Value(1.0), 2.0]).data
    array([1., 2.])
    """
    if not 0 < len(condlist) == len(choicelist):
        raise ValueError("select needs one condition or more, and a choice for each")
    choices = list(map(as_array, [*choicelist, default]))
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in choices])
    default = astype(choices.pop(), dtype)
    for condition, choice in reversed(list(zip(map(as_array, condlist), choices))):
        if type(condition) is not bool and dtype_of(condition) != np.bool_:
            raise TypeError(f"select's conditions must be booleans, not {dtype_of(condition)}")
        default = where(condition, choice, default)
    return default


def _passed(x: Array, out: Array) -> Array:
    """Where `x` became the result, as a NaN always does."""
    return np.equal(x, out) | np.not_equal(x, x)


def _if_chosen(g: Array, out: Array, x: Array, other: Array) -> Array:
    return masked(_passed(x, out), np.where(x == other, 0.5 * g, g))


_EITHER = _if_chosen, lambda g, out, x, y: _if_chosen(g, out, y, x)


@defop(*_EITHER, **CHOOSES)
def maximum(x: Array, y: Array) -> Array:
    """The larger of each pair of entries. A tie shares the gradient equally.

    >>> mg.maximum(Value([1.0, 3.0]), 2).data
    array([2., 3.])
    """
    return np.maximum(x, y)


@defop(*_EITHER, **CHOOSES)
def minimum(x: Array, y: Array) -> Array:
    """The smaller of each pair of entries. A tie shares the gradient equally.

    >>> mg.minimum(Value([1.0, 3.0]), 2).data
    array([1., 2.])
    """
    return np.minimum(x, y)


_UNLESS_BOUNDED = (
    lambda g, out, x, bound: masked(_passed(x, out), g),
    lambda g, out, x, bound: masked(~_passed(x, out), g),
)


@defop(*_UNLESS_BOUNDED, **CHOOSES)
def _at_least(x: Array, bound: Array) -> Array:
    return np.maximum(x, bound)


@defop(*_UNLESS_BOUNDED, **CHOOSES)
def _at_most(x: Array, bound: Array) -> Array:
    return np.minimum(x, bound)


@composite(np.clip)
def clip(
    x: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    """`x` kept between two bounds, either of which may be None. On a bound its slope is 1.

    >>> mg.clip(Value([-1.0, 0.5, 2.0]), 0, 1).data
    array([0. , 0.5, 1. ])
    """
    if any(a is not None and b is not None for a, b in ((a_min, min), (a_max, max))):
        raise ValueError("clip was given a bound twice: write `min` or `a_min`, `max` or `a_max`")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None:
        return copy(x) if high is None else _at_most(x, high)
    return _at_least(x, low) if high is None else _at_most(_at_least(x, low), high)


def _without_nan(x: Array, y: Array) -> tuple[Array, Array]:
    x, y = as_array(x), as_array(y)
    return where(x != x, y, x), where(y != y, x, y)


@for_values(np.fmax)
def fmax(x: Array, y: Array) -> Array:
    """`maximum`, which passes over a NaN on one side.

    >>> mg.fmax(Value([1.0, np.nan]), 0).data
    array([1., 0.])
    """
    return maximum(*_without_nan(x, y))


@for_values(np.fmin)
def fmin(x: Array, y: Array) -> Array:
    """`minimum`, which passes over a NaN on one side.

    >>> mg.fmin(Value([1.0, np.nan]), 2).data
    array([1., 2.])
    """
    return minimum(*_without_nan(x, y))
