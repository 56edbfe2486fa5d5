"""`Tape`: the part of a graph between some inputs and an output, and the products it gives.

Everything here is made from the backward pass. That pass is linear in its seed, so
differentiating it by the seed gives forward mode.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import dtype_of, numpy_float, shape_of
from ..core.modes import recording, switched
from ..core.standin import Array
from ..engine.backward import Lift, flow
from ..engine.graph import Leaf, Node, outputs_first
from ..engine.value import Value, wrap
from .batching import Batched, rows_of
from .sparse import identity_rows

# A Jacobian is taken a batch of rows at a time. These limit the entries in its gradients.
_MOST_AT_A_NODE, _MOST_IN_ALL = 2**22, 2**26
_WORTH_SPARSE = 200  # rows


class Input(Leaf):
    """Where a plain argument of a differentiated function enters the graph."""

    __slots__ = ()


class Tape:
    """The nodes through which `output` depends on `inputs`.

    With `independent`, no input was computed from another, so the walk can stop at them.
    """

    def __init__(self, output: Value, inputs: Sequence[Value], independent: bool = True) -> None:
        self.output, self.inputs = output, inputs
        self.ends: set[Any] = {x.node for x in inputs}
        root = output.node
        order = outputs_first(root, self.ends if independent else ()) if root else []
        self.other_leaves: list[Any] = [n for n in order if not n.op and n not in self.ends]
        if self.other_leaves or not independent:
            live = set(self.ends)
            for node in reversed(order):
                if not live.isdisjoint(node.parents):
                    live.add(node)
            order = [node for node in order if node in live]
        self.order = order

    def pull(self, seed: Array, record: bool, used: Array | None = None) -> list[Array]:
        """`seed` times the Jacobian, for each input. With `record`, they can be differentiated."""
        return self._flow(seed, _as_recorded if record else None, used)

    def _flow(self, seed: Array, lift: Lift | None, used: Array | None = None) -> list[Array]:
        grads: dict[Any, Array] = {}
        if self.order and lift:
            with switched(recording, True):
                grads = flow(self.order, seed, self.ends, lift, used)
        elif self.order:
            grads = flow(self.order, seed, self.ends, None, used)
        return [grads[x.node] if x.node in grads else _zeros(x) for x in self.inputs]

    def transposed(self, record: bool) -> "Tape":
        """A tape whose Jacobian is the transpose of this one's, with the inputs `joined`."""
        seed = Value(ones_like(self.output))
        seed.node = Input()
        with switched(recording, True):
            return Tape(joined(self._flow(seed, _as_recorded if record else _as_numbers)), [seed])

    def jacobian(self, record: bool) -> list[Array]:
        """For each input, a matrix with a row for each entry of the output."""
        if self.output.size > sum(x.size for x in self.inputs) + 32:
            try:
                transposed = self.transposed(record)
            except (TypeError, ValueError, AttributeError):
                pass  # a user's rule has no derivative of its own, which leaves the long way
            else:
                with switched(recording, True):
                    return cut(transposed._rows(record)[0].T, self.inputs, axis=1)
        with switched(recording, True):
            return self._rows(record)

    def _rows(self, record: bool) -> list[Array]:
        shape, size, dtype = self.output.shape, self.output.size, self.output.dtype
        if not size or not self.order:
            return [np.zeros((size, x.size), x.dtype) for x in self.inputs]
        if size == 1:
            grads = self.pull(ones_like(self.output), record)
            return [grad.reshape(1, x.size) for grad, x in zip(grads, self.inputs)]
        batches: list[list[Array]] = [[] for _ in self.inputs]
        step = self._rows_at_once()
        for start in range(0, size, step):
            count = min(step, size - start)
            seed = used = Batched(np.eye(count, size, start, dtype).reshape(count, *shape))
            if size >= _WORTH_SPARSE:
                seed = identity_rows(start, count, shape, dtype)
            for rows, x, grad in zip(batches, self.inputs, self.pull(seed, record, used)):
                rows.append(rows_of(grad, count).reshape(count, x.size))
        return [rows[0] if len(rows) == 1 else np.concatenate(rows) for rows in batches]

    def _rows_at_once(self) -> int:
        sizes = [math.prod(shape_of(node.out)) for node in self.order if node.op]
        widest = max(1, *sizes, *(x.size for x in self.inputs))
        return max(1, min(_MOST_AT_A_NODE // widest, _MOST_IN_ALL // (sum(sizes) + 1)))


def _as_recorded(x: Array, node: Node | None) -> Array:
    return x if node is None else wrap(x, node)


def _as_numbers(x: Array, node: Node | None) -> Array:
    return x if node is None else numpy_float(x)


def ones_like(value: Value) -> Array:
    """Plain ones, to start a pass from."""
    return np.ones(value.shape, value.dtype) if value.shape else value.dtype.type(1)


def _zeros(like: Array) -> Array:
    return np.zeros(shape_of(like), dtype_of(like))


def as_value(x: Array) -> Value:
    """`x` itself, or a constant if it is plain."""
    return x if isinstance(x, Value) else Value(x, requires_grad=False)


def flattened(parts: Sequence[Array]) -> Array:
    """One array as it is, or the entries of several end to end."""
    return parts[0] if len(parts) == 1 else ops.concatenate(parts or [np.zeros(0)], axis=None)


def joined(parts: Sequence[Array]) -> Value:
    """The same as `flattened`, as one Value."""
    return as_value(flattened(parts))


def cut(whole: Array, likes: Sequence[Array], axis: int = 0) -> list[Array]:
    """Cut an axis that runs over the entries of several arrays into a part for each."""
    if len(likes) == 1:
        return [whole]
    ends = list(itertools.accumulate(x.size for x in likes))
    return ops.split(whole, ends, axis)[:-1]
