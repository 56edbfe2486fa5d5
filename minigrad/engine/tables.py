"""Values that come from pandas or Polars data, so that a function means what it does plainly.

Arithmetic on a table gives a table, whose `.std()` divides by n - 1, whose `.mean()` goes down
each column, and whose rows pair up by label. A `Labelled` Value gives that number, or raises.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.advice import explain_missing
from ..core.arrays import as_array, holds, is_sparse, is_table, shape_of
from ..core.standin import Array, outermost
from ..ops.dispatch import OpTaker, op_for
from ..ops.reductions import axes_of
from .value import Value

Labels = tuple[tuple[Any, int] | None, ...]  # for each axis, the table and the axis that name it

_REDUCTIONS = ("sum", "mean", "prod", "min", "max", "std", "var", "argmin", "argmax", "median")
_SCANS = ("cumsum", "cumprod")
_ENTRYWISE = ("clip", "round", "abs", "copy", "astype", "detach")
_MOVES = ("__getitem__", "squeeze", "take", "repeat", "transpose")


class Labelled(Value):
    """A Value that knows which table names the entries along each of its axes."""

    __slots__ = ("labels",)
    is_table = True
    labels: Labels

    def _as_traced(self) -> Value:
        """The same Value without its labels, as `np.asarray` of a table is."""
        return _same_as(self, Value)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__.replace("amax", "max").replace("amin", "min")
        if args and args[0] is self and name in (*_REDUCTIONS, *_SCANS):
            return self._along(name, *args[1:], **kwargs)
        if args and args[0] is self and name in ("clip", "round"):
            return self._entrywise(name, *args[1:], **kwargs)
        if args and args[0] is self and name in _MOVES:
            return self._moved(name, *args[1:], **kwargs)
        return super().call_numpy(function, args, kwargs)

    def _along(self, name: str, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        plain = self._as_traced()
        if name != "median" and not holds(plain == plain):
            raise ValueError(
                f"{name} meets NaN, which pandas would skip and NumPy would not: drop those rows "
                "first with .dropna(), or use .to_numpy() on the data"
            )
        result = getattr(np, name)(plain, axis, *args, **kwargs)
        gone = () if name in _SCANS else axes_of(plain, axis)
        return with_labels(result, tuple(x for i, x in enumerate(self.labels) if i not in gone))

    def _entrywise(self, name: str, *args: Any, **kwargs: Any) -> Any:
        labels = _merged([self, *args, *kwargs.values()])
        return with_labels(getattr(self._as_traced(), name)(*args, **kwargs), labels)

    def __neg__(self) -> Any:
        return np.negative(self)

    def dot(self, other: Any) -> Any:
        return self @ other

    def _moved(self, name: str, *args: Any, **kwargs: Any) -> Any:
        plain = self._as_traced()
        places = _places(self.labels, plain.shape, name, args, kwargs)
        if places is None:
            picked = getattr(plain, name)(*args, **kwargs)
            return with_labels(picked, tuple(x and (_NO_NAMES, 0) for x in self.labels))
        return with_labels(plain.ravel()[as_array(places)], labels_of(places))

    def __setitem__(self, index: Any, entries: Any) -> None:
        places = _places(self.labels, self.shape, "__getitem__", (index,), {})
        if places is not None:
            _merged([places, entries])
            index = np.unravel_index(as_array(places), self.shape)
        super().__setitem__(index, as_array(entries))

    def __iter__(self) -> Iterator[Array]:
        if self.ndim > 1:
            raise TypeError("a loop over a frame gives its columns: use .to_numpy() on the data")
        return iter(self._as_traced())


_NO_NAMES = object()  # stands for a table that pairs rows by position, as those of Polars do


def _define(name: str, method: Callable[..., Any]) -> None:
    setattr(Labelled, name, lambda self, *args, **kwargs: method(self, name, *args, **kwargs))


def _as_a_table_would(self: Labelled, name: str, axis: Any = 0, **kwargs: Any) -> Any:
    if name in ("std", "var"):
        kwargs.setdefault("ddof", 1)
    return self._along(name, {"index": 0, "columns": 1}.get(axis, axis), **kwargs)


def _define_operator(name: str, ufunc: np.ufunc) -> None:
    setattr(Labelled, f"__{name}__", lambda self, other: self.beside_tables(ufunc, (self, other)))
    setattr(Labelled, f"__r{name}__", lambda self, other: self.beside_tables(ufunc, (other, self)))
    setattr(Labelled, f"__i{name}__", getattr(Labelled, f"__{name}__"))


for _name in (*_REDUCTIONS, *_SCANS):
    _define(_name, _as_a_table_would)
for _name in _MOVES:
    _define(_name, Labelled._moved)
for _name in _ENTRYWISE:
    _define(_name, Labelled._entrywise)
for _name, _ufunc in zip(
    ("add", "sub", "mul", "truediv", "pow", "matmul"),
    (np.add, np.subtract, np.multiply, np.divide, np.power, np.matmul),
):
    _define_operator(_name, _ufunc)
explain_missing(
    Labelled, {"values to_numpy iloc loc": "use .to_numpy() on the data, before the arithmetic"}
)


def beside_tables(self: Value, ufunc: np.ufunc, operands: Any) -> Any:
    """An operator or a ufunc, some of whose operands are tables or come from them."""
    if outermost(operands).level > 1 or any(map(is_sparse, operands)):
        return OpTaker.beside_tables(self, ufunc, operands)
    for operand in operands:
        _refuse_a_matrix(operand)
    if ufunc is np.matmul:
        left, right = map(labels_of, operands)
        _paired(left[-1] if left else None, right[0] if right else None)
        labels = left[:-1] + right[1:]
    else:
        labels = _merged(operands)
    return with_labels(op_for(ufunc)(*(x if x is None else as_array(x) for x in operands)), labels)


Value.beside_tables = beside_tables  # type: ignore[method-assign, assignment]


def like(given: Any, value: Value) -> Value:
    """A Value that was made from an argument, with that argument's labels."""
    _refuse_a_matrix(given)
    return with_labels(value, labels_of(given)) if is_table(given) else value


def _refuse_a_matrix(operand: Any) -> None:
    if isinstance(operand, np.matrix):
        raise TypeError(
            "for an np.matrix, * and ** are matrix products and every result is a matrix, which "
            "is not so for a Value: write np.asarray(matrix), and @ for a product"
        )


def labels_of(x: Any) -> Labels:
    if isinstance(x, Labelled):
        return x.labels
    if is_table(x):
        return tuple((x, axis) for axis in range(len(x.shape)))
    return (None,) * np.ndim(x)


def _same_as(value: Value, kind: type[Value]) -> Any:
    twin = object.__new__(kind)
    twin.raw, twin.node, twin.exposed = value.snapshot(), value.node, False
    twin.view_of = None
    if hasattr(value, "pictured"):
        twin.pictured = value.pictured
    return twin


def with_labels(result: Any, labels: Labels) -> Any:
    if not (type(result) is Value and any(labels) and len(labels) == len(shape_of(result))):
        return result
    twin = _same_as(result, Labelled)
    twin.labels = labels
    return twin


def _merged(operands: Any) -> Labels:
    """The labels of operands that broadcast together, which must agree."""
    each = [labels_of(x) for x in operands if isinstance(x, Value) or is_table(x)]
    merged: list[Any] = [None] * max(map(len, each))
    for labels in each:
        for axis in range(-len(labels), 0):
            merged[axis] = _paired(merged[axis], labels[axis])
    return tuple(merged)


def _paired(one: Any, other: Any) -> Any:
    if one and other and (one[0] is not other[0] or one[1] != other[1]):
        if not _asked(_are_alike, *one, *other):
            raise ValueError(
                "these tables' labels differ, so pandas would pair their entries by label and "
                "NumPy by position. For labels, use a.align(b) first; for positions, .to_numpy()"
            )
    return one or other


def _asked(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, which a table passed to a compiled function asks again at each call."""
    for arg in args:
        if hasattr(type(arg), "_derived"):
            return arg._derived(function, *args)
    return function(*args)


def _index(table: Any, axis: int) -> Any:
    return table.axes[axis] if hasattr(type(table), "axes") else None


def _are_alike(one: Any, its_axis: int, other: Any, others_axis: int) -> bool:
    first, second = _index(one, its_axis), _index(other, others_axis)
    return first is None or second is None or bool(first.equals(second))


def _places(labels: Labels, shape: tuple[int, ...], *call: Any) -> Any:
    """What this call of a method picks from a table of positions, or None if pandas refuses it."""
    if len(labels) > 2 or not any(x and hasattr(x[0].__class__, "axes") for x in labels):
        return None
    return _asked(_picked, *call, shape, *(part for x in labels for part in x or (None, 0)))


def _picked(name: str, args: Any, kwargs: Any, shape: tuple[int, ...], *pairs: Any) -> Any:
    pandas = sys.modules["pandas"]
    kind = pandas.Series if len(shape) == 1 else pandas.DataFrame
    table = kind(np.arange(np.prod(shape)).reshape(shape), *map(_index, pairs[::2], pairs[1::2]))
    try:
        return getattr(table, name)(*args, **kwargs)
    except (AttributeError, LookupError, ValueError, TypeError, pandas.errors.InvalidIndexError):
        return None
