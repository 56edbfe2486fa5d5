"""What comes from pandas or Polars data keeps its meaning for a closed list of uses.

Arithmetic on a column gives a column, whose `.std()` divides by n - 1 and whose rows pair up by
label. So its result is `Labelled`. That takes elementwise ops, a few reductions, and whatever would
read a table as a plain array anyway. Any other use raises.
"""

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ..core.advice import explain_missing
from ..core.op import Op, Settings, bind
from ..core.operators import ARITHMETIC, define_operators
from ..core.overridables import holds
from ..core.reading import acts_as_table, as_array
from ..core.signatures import by_position
from ..core.standin import Array, StandIn
from ..core.trees import mapped
from ..ops.registry import METHODS, OPS

Labels = tuple[Any, int]  # a table, and its axis that names the rows

_REDUCTIONS = {"sum", "mean", "std", "var", "min", "max", "any", "all"}
_ENTRYWISE = {"round", "astype", "copy", "detach", "abs"}
_ENTRYWISE |= {name for name in METHODS.keys() & OPS if OPS[name].pointwise}
# NumPy's functions that read a table as an array. Others may call the table's own methods.
_READ_AS_ARRAYS = {
    *(np.where, np.stack, np.concatenate, np.column_stack, np.dot, np.outer, np.linalg.norm),
    *(np.polyval, np.interp, np.diff, np.sort, np.median, np.quantile, np.average, np.allclose),
    *(np.hstack, np.vstack, np.cov, np.corrcoef, np.percentile, np.trapezoid, np.isclose, np.copy),
    *(np.shape, np.ndim, np.size, np.result_type, np.ravel, np.zeros_like, np.ones_like),
}
_REMEDY = "call .to_numpy() on the data, before the arithmetic"


def _refuse(use: str) -> NoReturn:
    raise TypeError(f"these numbers come from a table, for which {use} may differ: {_REMEDY}")


class Labelled(StandIn):
    """Numbers that know which table names their rows."""

    __slots__ = ()
    has_labels = True
    labels: Labels
    __neg__ = StandIn.__neg__

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            _refuse(f"this call of np.{ufunc.__name__}")
        return combined(ufunc, args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # It takes the call before any Value that has no labels.
        return self.call_numpy(function, *by_position(function, args, kwargs))

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if (type(function) is np.ufunc or function is np.clip) and not kwargs:
            return combined(function, args)
        if function in _READ_AS_ARRAYS or getattr(function, "__module__", "").startswith(
            "minigrad"
        ):
            return function(*mapped(_unlabelled, args), **mapped(_unlabelled, kwargs))
        if function is np.round and is_pandas(self.labels):
            return self.round(*args[1:], **kwargs)
        if name not in _REDUCTIONS or self.ndim > 1 or kwargs.keys() - {"axis", "ddof"}:
            _refuse(f"this {name}")
        _refuse_nan(as_array(self), name)
        return function(*map(_unlabelled, args), **kwargs)

    def clip(self, lower: Any = None, upper: Any = None) -> Any:  # type: ignore[override]
        return combined(np.clip, (self, lower, upper))

    def __iter__(self) -> Iterator[Array]:
        return iter(as_array(self)) if self.ndim == 1 else _refuse("a loop")


def _method(name: str) -> Callable[..., Any]:
    def method(self: Labelled, *args: Any, **options: Any) -> Any:
        if name in _ENTRYWISE:
            return with_labels(getattr(as_array(self), name)(*args, **options), self.labels)
        if name not in _REDUCTIONS or args:  # by position, pandas takes an axis and Polars ddof
            _refuse("an index" if "item" in name else f"this {name}")
        return getattr(np, name)(self, **({"ddof": 1} if name in ("std", "var") else {}) | options)

    return method


# An array's other methods and operators call NumPy's functions, which come to `call_numpy`.
for _name in (*METHODS, *_ENTRYWISE, *_REDUCTIONS, "dot", "__getitem__", "__setitem__"):
    setattr(Labelled, _name, _method(_name))
define_operators(Labelled, ARITHMETIC, lambda _, operator, *pair: combined(operator.ufunc, pair))
explain_missing(Labelled, {"values to_numpy iloc loc median quantile shift diff": _REMEDY})


class LabelledArray(Labelled):
    """The result of a comparison, where no pandas column can hold it, as under `jit`."""

    level = 0.5  # above that of a tracer, which it may hold
    shape: tuple[int, ...]

    def __init__(self, numbers: Array, labels: Labels) -> None:
        self.numbers, self.labels = numbers, labels
        self.shape, self.dtype = numbers.shape, numbers.dtype

    def _as_traced(self) -> Array:
        return self.numbers

    def process(self, op: Op, operands: Any, settings: Settings) -> Any:
        return bind(op, list(map(as_array, operands)), settings)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numbers, dtype)


def combined(function: Any, operands: Any) -> Any:
    """An operator or a ufunc, some of whose operands are tables or come from them."""
    tables, plain = list(filter(acts_as_table, operands)), list(map(_unlabelled, operands))
    name, every = function.__name__, list(map(labels_of, tables))
    nullable = [x for x in every if _asked(_is_nullable, x[0])]
    labels = max(nullable + every, key=is_pandas)  # of the table that passes on most to the result
    has_frame = any(len(x.shape) > 1 for x in tables)
    has_polars = not all(map(is_pandas, every))  # or one of pandas' arrays, which has no labels
    for other in every:
        if other is not labels:
            _check_alike(labels, other)
    result = function(*plain)
    if function is np.matmul:
        if result.ndim > 1 or (np.ndim(plain[0]) > 1 and (has_frame or has_polars)):
            _refuse("this product")
        # A vector times a pandas frame is a column, with a row for each of the frame's columns.
        is_column = has_frame and not has_polars
        return with_labels(result, (labels_of(tables[-1])[0], 1)) if is_column else result
    is_wider = np.shape(result) != tables[0].shape
    if (has_polars and (has_frame or is_wider)) or (has_frame and tables[1:]):
        _refuse(f"this {name}")
    if function is np.clip and (bounds := [x for x in plain[1:] if x is not None]):
        if has_polars or not holds(np.less_equal(bounds[0], bounds[-1])):
            _refuse("this clip")  # pandas ignores a bound that is NaN, and sorts the two
    # Polars puts NaN above all numbers, and NA stays NA even where NaN would not stay NaN.
    if nullable or (has_polars and result.dtype == bool):
        stays = (result != result) & any(x is labels for x in nullable)
        for x in plain:
            _refuse_nan(x, name, unless=stays)
    return result if is_wider else with_labels(result, labels)  # pandas has no wider result


def with_labels(result: Any, labels: Labels) -> Any:
    if getattr(result, "level", 0) > 1:
        _refuse("a step inside vmap or a loop")
    if getattr(result, "level", 0):
        return result.labelled(labels)
    if type(result) is np.ndarray and result.ndim == 1 and (index := _index(*labels)) is not None:
        return sys.modules["pandas"].Series(result, index)
    return LabelledArray(result, labels)


def like(given: Any, value: Any) -> Any:
    """A Value that was made from an argument, with that argument's labels."""
    return value if _unlabelled(given) is given else with_labels(value, labels_of(given))


def labels_of(table: Any) -> Labels:
    return table.labels if isinstance(table, Labelled) else (table, 0)


def is_pandas(labels: Labels) -> bool:
    return hasattr(labels[0].__class__, "axes")


def _unlabelled(x: Any) -> Any:
    if isinstance(x, np.matrix):
        raise TypeError(
            "for an np.matrix, * and ** are matrix products and every result is a matrix, which "
            "is not so for a Value: write np.asarray(matrix), and @ for a product"
        )
    return as_array(x) if acts_as_table(x) else x


def _refuse_nan(x: Array, use: str, unless: Array = False) -> None:
    if not holds((x == x) | unless):
        raise ValueError(
            f"{use} meets NaN, which a table treats as missing and NumPy does not: drop those "
            f"rows first with .dropna(), or {_REMEDY}"
        )


def _asked(question: Callable[..., bool], *args: Any) -> bool:
    """A table that was passed to a compiled function asks the question again at each call."""
    askers = [x._derived for x in args if hasattr(type(x), "_derived")]
    return (*askers, operator.call)[0](question, *args)


def _is_nullable(table: Any) -> bool:
    """Whether a column has one of pandas' own dtypes, whose missing entry is NA and not NaN."""
    dtypes = table.dtypes if hasattr(type(table), "columns") else [getattr(table, "dtype", None)]
    return any(str(getattr(dtype, "na_value", "")) == "<NA>" for dtype in dtypes)


def _check_alike(one: Labels, other: Labels) -> None:
    if not _asked(_are_alike, *one, *other):
        raise ValueError(
            "these tables' labels differ, so pandas would pair their entries by label and "
            "NumPy by position. For labels, use a.align(b) first; for positions, .to_numpy()"
        )


def _index(table: Any, axis: int) -> Any:
    return table.axes[axis] if hasattr(type(table), "axes") else None


def _are_alike(one: Any, its_axis: int, other: Any, others_axis: int) -> bool:
    first, second = _index(one, its_axis), _index(other, others_axis)
    return first is None or second is None or bool(first.equals(second))
