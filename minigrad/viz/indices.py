"""Index notation: an array is the formula for any one of its entries, and its shape.

Each axis has an index, counted from the last as broadcasting counts them. An axis of length 1 has
none. So moving axes about is only a matter of renaming indices.
"""

import functools
from typing import Any

import sympy

Shape = tuple[int, ...]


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


def entry(expr: Any, shape: Shape, chosen: list[Any]) -> Any:
    """The entry at these indices, one for each axis."""
    pairs = {old: new for old, new in zip(indices(shape), chosen) if old != 0 and old != new}
    return expr.xreplace(pairs) if pairs else expr


def summed(expr: Any, index: Any, length: int) -> Any:
    factor, term = expr.as_independent(index, as_Add=False)
    if not term.has(index):
        return factor * term * length
    for part in sympy.Mul.make_args(term):  # a delta picks one term
        if isinstance(part, sympy.KroneckerDelta) and index in part.args:
            return factor * term.xreplace({index: part.args[1 - part.args.index(index)]})
    used = {variable for inner in term.atoms(sympy.Sum) for variable in inner.variables}
    bound = next(_bound(n) for n in range(len(used) + 1) if _bound(n) not in used)
    return factor * sympy.Sum(term.xreplace({index: bound}), (bound, 0, length - 1))
