"""How each op that is not entry by entry runs on all the rows of a batch at once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import ops
from ..core.arrays import is_basic, shape_of
from ..core.op import Op
from ..core.standin import Array
from ..ops.reductions import axes_of
from ..ops.registry import OPS
from .batching import RULES, Batched, along_an_axis, along_axes, below, refuse_a_mask

Rule = Callable[..., Any]


def rule_for(*names: str) -> Callable[[Rule], Rule]:
    """Declare the rule for these ops. It takes `(batch, op, *operands)`, and gives the rows."""

    def register(rule: Rule) -> Rule:
        RULES.update({OPS[name]: rule for name in names})
        return rule

    return register


@rule_for("inv", "det", "slogdet", "cofactors", "cholesky", "svd", "eigh", "qr", "pinv")
def on_the_last_axes(batch: Batched, op: Op, x: Batched, **settings: Any) -> Any:
    if x.ndim < 2:
        raise np.linalg.LinAlgError(f"{op.name} needs a matrix, but a row has shape {x.shape}")
    return op(x.rows, **settings)


rule_for("sum", "prod", "max", "min", "length", "logsumexp")(along_axes)
rule_for("softmax", "log_softmax")(functools.partial(along_axes, axis=-1))
rule_for("cumsum", "cumprod")(along_an_axis)
rule_for("lstsq", "dft")(Batched.entrywise)


def _as_tuple(shape: Any) -> tuple[int, ...]:
    return tuple(shape) if np.iterable(shape) else (shape,)


@rule_for("reshape")
def _reshape(batch: Batched, op: Op, x: Batched, shape: Any) -> Array:
    shape = _as_tuple(shape)
    if -1 in shape:  # which an empty batch would leave open
        shape = np.broadcast_to(0, x.shape).reshape(shape).shape
    return op(x.rows, shape=(batch.count, *shape))


@rule_for("transpose")
def _transpose(batch: Batched, op: Op, x: Batched, axes: Any = None) -> Array:
    order = reversed(range(x.ndim)) if axes is None else axes_of(x, tuple(axes))
    return op(x.rows, axes=(0, *(axis + 1 for axis in order)))


@rule_for("broadcast_to")
def _broadcast_to(batch: Batched, op: Op, x: Batched, shape: Any) -> Array:
    return op(batch.padded(x, len(_as_tuple(shape))), shape=(batch.count, *_as_tuple(shape)))


@rule_for("concatenate")
def _concatenate(batch: Batched, op: Op, *parts: Array, axis: int) -> Array:
    return op(*map(batch.rows_of, parts), axis=normalize_axis_index(axis, np.ndim(parts[0])) + 1)


@rule_for("matmul")
def _matmul(batch: Batched, op: Op, x: Array, y: Array) -> Array:
    if not (shape_of(x) and shape_of(y)):
        raise ValueError("@ needs vectors or matrices, but a row is one number: write *")
    if y.ndim == 1:
        return (x @ y[:, None])[..., 0].rows
    if x.ndim == 1:
        return (x[None] @ y)[..., 0, :].rows
    if not batch.has(x) and x.ndim == 2 and y.shape[-1] == 1:
        return (y.mT @ x.mT).mT.rows
    if not batch.has(y) and y.ndim == 2 and y.size and x.shape[-1] == len(y):
        product = op(x.rows.reshape(-1, len(y)), y)  # one large product, not many
        return product.reshape((*x.rows.shape[:-1], y.shape[1]))
    return batch.entrywise(op, x, y)


@rule_for("solve_columns", "solve_triangle")
def _solve_columns(batch: Batched, op: Op, a: Array, b: Array, **settings: Any) -> Array:
    if batch.has(a):
        return batch.entrywise(op, a, b, **settings)
    width = b.shape[-1]  # as more columns, the rows share one factorization
    columns = ops.moveaxis(b.rows, 0, -1).reshape((*b.shape[:-1], width * batch.count))
    solved = op(a, columns, **settings)
    return ops.moveaxis(solved.reshape((*solved.shape[:-1], width, batch.count)), -1, 0)


class _Index:
    """An index for each row as one for all the rows, whose first item picks the row."""

    def __init__(self, batch: Batched, index: Any, rank: int) -> None:
        self.batch = batch
        self.index: tuple[Any, ...]
        self.source: list[int] = []
        self.destination: list[int] = []
        items = list(index if type(index) is tuple else (index,))
        if is_basic(index):
            self.index = (slice(None), *items)
            return
        if any(batch.has(item) and item.dtype == bool for item in items):
            refuse_a_mask()
        # With an array in the index, integers count as arrays too.
        picks = [i for i, item in enumerate(items) if type(item) is int or not is_basic(item)]
        axes = max(1 if _is_mask(items[i]) else len(shape_of(items[i])) for i in picks)
        row = np.arange(batch.count).reshape(batch.count, *(1,) * axes)
        self.index = (row, *(batch.padded(item, axes) for item in items))
        # The row's array puts their axes first, but NumPy leaves neighbouring ones where they are.
        if picks[0] and picks[-1] - picks[0] == len(picks) - 1:
            taken = sum(len(shape_of(x)) if _is_mask(x) else x is not None for x in items)
            before = sum(rank - taken + 1 if x is ... else 1 for x in items[: picks[0]])
            self.source = list(range(1, axes + 1))
            self.destination = [axis + before for axis in self.source]

    def picked(self, rows: Array) -> Array:
        return ops.moveaxis(rows, self.source, self.destination) if self.source else rows

    def to_place(self, entries: Array, shape: tuple[int, ...]) -> Array:
        """Entries as the index for all the rows wants them. `shape` is what it picks for a row."""
        extra = len(shape_of(entries)) - len(shape)
        entries = entries.reshape(entries.shape[extra:]) if extra > 0 else entries
        rows = self.batch.rows_of(ops.broadcast_to(entries, shape))
        return ops.moveaxis(rows, self.destination, self.source) if self.source else rows


def _is_mask(item: Any) -> bool:
    return type(item) is bool or getattr(item, "dtype", None) == np.bool_


def _shape_picked(shape: tuple[int, ...], index: Any) -> tuple[int, ...]:
    items = index if type(index) is tuple else (index,)
    blank = (x if is_basic(x) or _is_mask(x) else np.zeros(shape_of(x), np.intp) for x in items)
    return np.broadcast_to(0, shape)[tuple(blank)].shape


@rule_for("getitem")
def _getitem(batch: Batched, op: Op, x: Array, index: Any) -> Array:
    found = _Index(batch, index, len(shape_of(x)))
    if batch.has(x):
        return found.picked(below(op)(x.rows, index=found.index))
    # One table for all the rows, such as an embedding's, is not repeated for each.
    return found.picked(below(op)(x[None], index=(0 * found.index[0], *found.index[1:])))


@rule_for("setitem")
def _setitem(batch: Batched, op: Op, entries: Array, x: Array, index: Any, **_: Any) -> Array:
    found = _Index(batch, index, len(shape_of(x)))
    entries = found.to_place(entries, _shape_picked(shape_of(x), index))
    return below(op)(entries, batch.rows_of(x), index=found.index)


@rule_for("scatter")
def _scatter(batch: Batched, op: Op, *pieces: Array, indices: Any, shape: Any) -> Array:
    found = [_Index(batch, index, len(shape)) for index in indices]
    rows = [
        each.to_place(piece, _shape_picked(shape, index))
        for each, piece, index in zip(found, pieces, indices)
    ]
    return below(op)(*rows, indices=[each.index for each in found], shape=(batch.count, *shape))
