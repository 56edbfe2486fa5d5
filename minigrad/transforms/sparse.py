"""`Sparse`: a batch of gradients that are nearly all zeros.

The rows of a Jacobian start as rows of the identity, and elementwise ops, slices and sums keep
them that thin. Where the entries lie is known from the shapes alone, so only their numbers are
computed, traced or recorded. Any other op gets the full rows.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import is_basic, shape_of
from ..core.op import Op
from ..core.overridables import gather, put, scatter_add
from ..core.reading import as_array
from ..core.standin import Array, outermost
from ..ops.indexing import Scattered
from ..ops.registry import OPS
from .batching import Batched

# These ops send each entry to one place at most. So does an index that holds no array.
_MOVERS = {OPS[name] for name in ("reshape", "transpose", "sum", "scatter", "concatenate")}
_GETITEM, _MATMUL, _WHERE = OPS["getitem"], OPS["matmul"], OPS["where"]
_SPARSITY = 16  # with more than one entry in this many, full rows are faster


class Sparse(Batched):
    """Rows with `numbers` at `places`, which count through all the rows and never repeat.

    `rest` holds any full rows that were added to it. Its level is a little above theirs.
    """

    def __init__(
        self, batch: Batched, shape: tuple[int, ...], places: np.ndarray, numbers: Array
    ) -> None:
        self.count, self.batch, self.level = batch.count, batch.batch, batch.batch + 0.5
        self.shape, self.dtype, self.places, self.numbers = shape, numbers.dtype, places, numbers
        self.rest: Batched | None = None

    @functools.cached_property
    def index(self) -> tuple[np.ndarray, ...]:
        return np.unravel_index(self.places, (self.count, *self.shape))

    @functools.cached_property
    def rows(self) -> Array:
        if self.rest is None:
            return scatter_add([self.numbers], [self.index], (self.count, *self.shape))
        return put(self.rest.rows, self.index, gather(self.rest.rows, self.index) + self.numbers)

    def _like(self, numbers: Array) -> "Sparse":
        return Sparse(self, self.shape, self.places, numbers)

    def _meets(self, other: Array) -> bool:
        """Whether an elementwise op with `other` would touch only our entries."""
        return _is_thin(self) and np.broadcast_shapes(shape_of(other), self.shape) == self.shape

    def _beside(self, other: Array) -> Array:
        """The entry of `other` that each of ours meets."""
        if self.has(other):
            rows = ops.broadcast_to(self.padded(other, self.ndim), (self.count, *self.shape))
            return gather(rows, self.index)
        if not shape_of(other):
            return other
        return gather(ops.broadcast_to(other, self.shape), self.index[1:])

    def call_numpy(self, ufunc: Any, args: Any, kwargs: Any) -> Any:
        if type(ufunc) is np.ufunc and not kwargs:
            other = as_array(args[1] if len(args) == 2 and args[0] is self else args[0])
            scales = ufunc is np.multiply or (ufunc is np.divide and args[0] is self)
            if scales and not self.has(other) and self._meets(other):
                return self._like(ufunc(self.numbers, self._beside(other)))
            if ufunc is np.negative and _is_thin(self):
                return self._like(-self.numbers)
            alike = self.has(other) and other.dtype == self.dtype
            if ufunc is np.add and alike and other.shape == self.shape:
                return self._plus(other)
        return super().call_numpy(ufunc, args, kwargs)

    def _plus(self, other: Batched) -> Batched:
        parts = [x for x in (self, other) if isinstance(x, Sparse)]
        total = _merged(self, self.shape, [(x.places, x.numbers) for x in parts])
        rests = [x.rest if isinstance(x, Sparse) else x for x in (self, other)]
        if full := [rest for rest in rests if rest is not None]:
            total.rest = sum(full[1:], start=full[0])
        return total

    def process(self, op: Op, operands: Sequence[Any], settings: dict[str, Any]) -> Array:
        if op is _WHERE and (condition := settings["condition"]) is not self:
            zeroes = all(x is self or (type(x) in (int, float) and x == 0) for x in operands)
            if zeroes and self._meets(condition):
                numbers = (self.numbers if x is self else x for x in operands)
                return self._like(np.where(self._beside(condition), *numbers))
        moves = is_basic(settings["index"]) if op is _GETITEM else op in _MOVERS
        if (
            moves
            and all(self.has(x) and _is_thin(x) for x in operands)
            and outermost(settings.values()) is None
        ):
            return _moved(op, operands, settings)
        if op is _MATMUL and operands[0] is self and self._picks_rows_of(operands[1]):
            picked = self.numbers[:, None] * gather(operands[1], self.index[-1])
            return self.like(picked.reshape((self.count, *self.shape[:-1], picked.shape[1])))
        return super().process(op, operands, settings)

    def _picks_rows_of(self, matrix: Array) -> bool:
        """Whether each of our rows is a vector with one entry, so a product picks and scales."""
        if self.has(matrix) or len(shape_of(matrix)) != 2 or not _is_thin(self):
            return False
        is_vector = self.shape[-1:] == (self.size,)
        return is_vector and np.array_equal(self.index[0], np.arange(self.count))


def _is_thin(x: Array) -> bool:
    return (
        isinstance(x, Sparse) and x.rest is None and _SPARSITY * len(x.places) <= x.count * x.size
    )


def _moved(op: Op, operands: Sequence[Sparse], settings: dict[str, Any]) -> Sparse:
    """The op's own rule, given a label for each entry of the result, says where each entry goes."""
    blanks = [np.broadcast_to(0.0, x.shape) for x in operands]
    out = np.asarray(op.forward(*blanks, **settings))
    labels = np.arange(1, out.size + 1).reshape(out.shape)  # 0 marks an entry that is dropped
    found = op.rules[0](labels, out, *blanks, **settings)
    parts = []
    for x, targets in zip(operands, found if op.joint else [found]):
        targets = targets.whole() if type(targets) is Scattered else targets
        targets = np.broadcast_to(targets, (x.count, *x.shape))[x.index]
        kept = np.flatnonzero(targets)
        numbers = x.numbers if len(kept) == len(targets) else gather(x.numbers, kept)
        parts.append((x.index[0][kept] * out.size + targets[kept] - 1, numbers))
    return _merged(operands[0], out.shape, parts)


def _merged(
    batch: Batched, shape: tuple[int, ...], parts: list[tuple[np.ndarray, Array]]
) -> Sparse:
    """One batch from lists of places and numbers, adding up those that share a place."""
    places, slots = np.unique(np.concatenate([own for own, _ in parts]), return_inverse=True)
    if len(parts) == 1 and len(places) == len(slots):
        return Sparse(batch, shape, *parts[0])
    numbers = ops.concatenate([numbers for _, numbers in parts])
    return Sparse(batch, shape, places, scatter_add([numbers], [slots], places.shape))


def identity_rows(batch: Batched, start: int) -> Sparse:
    """Rows of the identity matrix from this one on, in the shape of a batch."""
    places = start + np.arange(batch.count) * (batch.size + 1)
    return Sparse(batch, batch.shape, places, np.ones(batch.count, batch.dtype))
