"""`Batched`: many gradients that pass for one, so that one backward pass gives many rows.

A derivative rule is linear in its gradient, so it applies only a few ops to it. Those have a
batching rule here, and any other runs once for each row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import as_array, holds, is_basic, shape_of
from ..core.standin import Array, StandIn
from ..core.trees import leaves, mapped
from ..ops.reductions import axes_of
from ..ops.registry import FROM_NUMPY, OPS, VALUE_LAYER, Kind, Op


class Batched(StandIn):
    """Stands for any one of `rows`: an array, a tracer or a Value with one more axis in front."""

    layer = VALUE_LAYER + 1

    shape: tuple[int, ...]

    def __init__(self, rows: Array) -> None:
        self.rows, self.shape, self.dtype = rows, rows.shape[1:], rows.dtype

    def _apply(self, op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Array:
        if op in _RULES:
            return Batched(_RULES[op](op, *operands, **settings))
        if op.kind is Kind.ELEMENTWISE and not settings:
            return Batched(_entrywise(op, *operands))
        return row_by_row(op, operands, settings)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            raise TypeError("a batch of gradients cannot be changed in place")
        if method == "__call__" and not kwargs and not ufunc.signature:
            return Batched(_entrywise(ufunc, *args))
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return Batched(_entrywise(function, *args))
        if function in FROM_NUMPY:
            return FROM_NUMPY[function](*args, **kwargs)
        if function is holds:
            return holds(self.rows)
        return row_by_row(function, args, kwargs)

    def __getitem__(self, index: Any) -> Array:
        return Batched(_getitem(OPS["getitem"], self, index))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a batch of gradients is not one array")

    def __bool__(self) -> bool:
        raise TypeError("a batch of gradients has no single truth value")


def row_by_row(function: Callable[..., Array], args: Any, kwargs: Any) -> Batched:
    """Call a function that gives one array for each row of its batched arguments."""

    def for_row(row: int) -> Array:
        given = mapped(lambda x: x.rows[row] if isinstance(x, Batched) else x, (args, kwargs))
        result = function(*given[0], **given[1])
        if not hasattr(result, "shape"):
            raise TypeError("only a function that gives an array can run on a batch of gradients")
        return result

    return Batched(np.stack([for_row(row) for row in range(_count((args, kwargs)))]))


def _count(operands: Any) -> int:
    return next(len(x.rows) for x in leaves(operands) if isinstance(x, Batched))


def rows_of(x: Array, count: int) -> Array:
    """The rows of `x`. If it is not batched, they are all alike."""
    return x.rows if isinstance(x, Batched) else ops.broadcast_to(x, (count, *shape_of(x)))


def padded(x: Array, rank: int) -> Array:
    """The rows of a batch, shaped to broadcast against arrays with this many axes."""
    if not isinstance(x, Batched):
        return x
    missing = rank - len(x.shape)
    return x.rows.reshape((len(x.rows), *(1,) * missing, *x.shape)) if missing else x.rows


def _entrywise(function: Callable[..., Array], *operands: Array, **settings: Any) -> Array:
    arrays = [as_array(x) for x in operands]
    rank = max([len(shape_of(x)) for x in arrays])
    return function(*[padded(x, rank) for x in arrays], **settings)


def _sum(op: Op, x: Batched, axis: Any = None, keepdims: bool = False) -> Array:
    return op(x.rows, axis=tuple(i + 1 for i in axes_of(x, axis)), keepdims=keepdims)


def _cumsum(op: Op, x: Batched, axis: int | None = None) -> Array:
    return op(x.ravel().rows, axis=1) if axis is None else op(x.rows, axis=axis % x.ndim + 1)


def _reshape(op: Op, x: Batched, shape: Any) -> Array:
    return op(x.rows, shape=(len(x.rows), *(shape if np.iterable(shape) else [shape])))


def _transpose(op: Op, x: Batched, axes: Any = None) -> Array:
    order = reversed(range(x.ndim)) if axes is None else axes
    return op(x.rows, axes=(0, *(axis % x.ndim + 1 for axis in order)))


def _broadcast_to(op: Op, x: Batched, shape: Any) -> Array:
    shape = tuple(shape) if np.iterable(shape) else (shape,)
    return op(padded(x, len(shape)), shape=(len(x.rows), *shape))


def _concatenate(op: Op, *parts: Array, axis: int) -> Array:
    count = _count(parts)
    return op(*(rows_of(part, count) for part in parts), axis=axis + (axis >= 0))


# NumPy may put the axes of an index's arrays first, but it leaves a last axis last. So for such
# an index the rows go to the back.


def _items(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _rows_last(x: Array, count: int) -> Array:
    return ops.moveaxis(rows_of(x, count), 0, -1)


def _getitem(op: Op, x: Batched, index: Any) -> Array:
    if is_basic(index):
        return op(x.rows, index=(slice(None), *_items(index)))
    taken = op(_rows_last(x, len(x.rows)), index=(*_items(index), slice(None)))
    return ops.moveaxis(taken, -1, 0)


def _setitem(op: Op, x: Array, entries: Array, index: Any) -> Array:
    count = _count((x, entries))
    index = (*_items(index), slice(None))
    return ops.moveaxis(op(_rows_last(x, count), _rows_last(entries, count), index=index), -1, 0)


def _scatter(op: Op, *pieces: Array, indices: Any, shape: tuple[int, ...]) -> Array:
    count = _count(pieces)
    if all(map(is_basic, indices)):
        indices = [(slice(None), *_items(index)) for index in indices]
        return op(*(rows_of(x, count) for x in pieces), indices=indices, shape=(count, *shape))
    indices = [(*_items(index), slice(None)) for index in indices]
    total = op(*(_rows_last(x, count) for x in pieces), indices=indices, shape=(*shape, count))
    return ops.moveaxis(total, -1, 0)


def _matmul(op: Op, x: Array, y: Array) -> Array:
    x, y = as_array(x), as_array(y)
    if y.ndim == 1:
        return (x @ y[:, None])[..., 0].rows
    if x.ndim == 1:
        return (x[None] @ y)[..., 0, :].rows
    if not isinstance(x, Batched) and x.ndim == 2 and y.shape[-1] == 1:
        return (y.mT @ x.mT).mT.rows
    if not isinstance(y, Batched) and y.ndim == 2 and y.size:  # one large product, not many
        product = op(x.rows.reshape(-1, y.shape[0]), y)
        return product.reshape((*x.rows.shape[:-1], y.shape[1]))
    return _entrywise(op, x, y)


def _solve_columns(op: Op, a: Array, b: Array) -> Array:
    if isinstance(a, Batched):
        return _entrywise(op, a, b)
    count, width = len(b.rows), b.shape[-1]  # as more columns, the rows share one factorization
    solved = op(a, _rows_last(b, count).reshape((*b.shape[:-1], width * count)))
    return ops.moveaxis(solved.reshape((*solved.shape[:-1], width, count)), -1, 0)


_RULES: dict[Op, Callable[..., Array]] = {
    **{
        OPS[name]: _entrywise
        for name in ("add", "subtract", "negative", "copy", "astype", "cofactors")
    },
    OPS["where"]: lambda op, x, y, condition: _entrywise(np.where, condition, x, y),
    **{
        OPS[rule.__name__[1:]]: rule
        for rule in (
            *(_sum, _cumsum, _reshape, _transpose, _broadcast_to, _concatenate),
            *(_getitem, _setitem, _scatter, _matmul, _solve_columns),
        )
    },
}
