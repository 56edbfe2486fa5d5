"""Index notation: an array is the formula for any one of its entries, and its shape.

Each axis has an index, counted from the last as broadcasting counts them. An axis of length 1 has
none. So moving axes about is only a matter of renaming indices.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

Shape = tuple[int, ...]


class Unwritable(Exception):
    """Says why an op has no formula."""


@functools.cache
def index_of(axis: int) -> Any:
    """The index along an axis, such as -1."""
    return sympy.Dummy(f"axis{-axis}", integer=True)


@functools.cache
def _bound(number: int) -> Any:
    """An index for sums. Each takes the first that is free, so that equal sums look alike."""
    return sympy.Dummy(f"sum{number}", integer=True)


def indices(shape: Shape) -> list[Any]:
    """What picks an entry along each axis."""
    return [index_of(axis) if shape[axis] != 1 else sympy.S.Zero for axis in range(-len(shape), 0)]


def picks(shape: Shape, move: Callable[[np.ndarray], Any]) -> tuple[dict[Any, Any], Shape]:
    """What each index becomes under a reshape, a transpose or an indexing, and the new shape.

    NumPy makes the move, on an array of its own. An axis that has kept its length and its stride
    has only changed places, and along any other, one entry was picked.
    """
    before = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    after = move(before)
    if after.ndim and not np.may_share_memory(before, after):
        raise Unwritable("it picks entries by an array")
    axes = zip(after.shape, after.strides, indices(after.shape))
    kept = {(length, stride): index for length, stride, index in axes if length != 1}
    first = np.unravel_index(after.flat[0], shape)
    old_axes = zip(indices(shape), shape, before.strides, first)
    new = {i: kept.pop((n, stride), sympy.Integer(at)) for i, n, stride, at in old_axes if n != 1}
    if kept:
        raise Unwritable("it takes a part of an axis, or splits or joins axes")
    return new, after.shape


def summed(expr: Any, index: Any, length: int) -> Any:
    """The sum over an index, with any factor that does not depend on it outside."""
    factor, term = expr.as_independent(index, as_Add=False)
    if not term.has(index):
        return factor * term * length
    for part in sympy.Mul.make_args(term):  # a delta picks one term
        if isinstance(part, sympy.KroneckerDelta) and index in part.args:
            return factor * term.xreplace({index: part.args[1 - part.args.index(index)]})
    used = {variable for inner in term.atoms(sympy.Sum) for variable in inner.variables}
    bound = next(_bound(n) for n in range(len(used) + 1) if _bound(n) not in used)
    return factor * sympy.Sum(term.xreplace({index: bound}), (bound, 0, length - 1))
