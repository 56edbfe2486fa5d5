"""`Tape`: the part of a graph between some inputs and an output, and the products it gives."""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import copied, shape_of, unboxed
from ..core.modes import recording, switched
from ..core.reading import as_array, as_floats
from ..core.standin import Array, new_level
from ..engine.accumulate import fitted
from ..engine.backward import backpropagate, chain_rule
from ..engine.graph import Node, Result, outputs_first, written_out
from ..engine.nested import value_at
from ..engine.squares import smoothed
from ..engine.value import Value
from .batching import Batched
from .forward import push_forward, zeros_like
from .sparse import identity_rows

# A Jacobian is taken a batch of rows at a time. These limit the entries in its gradients.
_MOST_AT_A_NODE, _MOST_IN_ALL = 2**22, 2**26
_WORTH_SPARSE = 200  # rows


class Tape:
    """The nodes through which `output` depends on `inputs`.

    With `independent`, no input was computed from another, so the walk can stop at them.
    A product with `record` is made of Values, and can be differentiated in turn.
    """

    def __init__(self, output: Value, inputs: Sequence[Value], independent: bool = True) -> None:
        self.output, self.inputs = output, inputs
        self.ends: set[Any] = {x.node for x in inputs}
        order = outputs_first(output.node, self.ends if independent else ()) if output.node else []
        self.other_leaves: list[Any] = [n for n in order if not n.op and n not in self.ends]
        if self.other_leaves or not independent:  # some of the nodes may come from no input
            live = set(self.ends)
            for node in reversed(order):
                if not live.isdisjoint(node.parents):
                    live.add(node)
            order = [node for node in order if node in live]
        self.as_recorded = order

    @functools.cached_property
    def order(self) -> list[Node]:
        """The nodes, newest first, with none that stands for many."""
        return written_out(self.as_recorded)

    def has_a_leaf_before(self, time: int) -> bool:
        """Whether the output depends on a Value that is no input, and was made before a `tick`."""
        return any(leaf.born < time for leaf in self.other_leaves)

    def pull(self, seed: Array, record: bool, used: Array | None = None) -> list[Array]:
        """`seed` times the Jacobian, for each input. `used` marks its entries that count."""
        order, is_seen = self._order(record, may_summarize=True)
        rule = self._recorded_rule if record else chain_rule
        was_recording = recording.set(True)  # as `switched` would, without its six calls
        try:
            grads = backpropagate(order, seed, rule, self.ends, used, is_seen) if order else {}
        finally:
            recording.reset(was_recording)
        return [grads[x.node] if x.node in grads else zeros_like(x) for x in self.inputs]

    def push(self, seeds: Sequence[Array], record: bool, used: Sequence[Array] = ()) -> Array:
        """The Jacobian times a vector, which has a part for each input."""
        (order, is_seen), nodes = self._order(record), [x.node for x in self.inputs]
        tangents, moving = dict(zip(nodes, seeds)), dict(zip(nodes, used))
        seen_as = self._in_values if record else lambda node: node
        with switched(recording, True):
            found = push_forward(order, tangents, seen_as, moving, is_seen) if order else None
        return zeros_like(self.output) if found is None else found

    def _order(self, record: bool, may_summarize: bool = False) -> tuple[list[Node], bool]:
        """The nodes for a pass, and whether another derivative may see that pass."""
        if record or self.output.level > 1:
            return smoothed(self.order, self.ends), True
        return self.as_recorded if may_summarize else self.order, False

    def _recorded_rule(self, node: Node, g: Array, wanted: Any) -> list[Any]:
        return chain_rule(self._in_values(node), g, wanted)

    def _in_values(self, node: Any) -> Node:
        """The node with Values in place of its numbers, so that a rule records what it does."""
        wrap = self.output.wrap
        if type(node.out) is tuple:
            out: Any = tuple(wrap(unboxed(each.out), each) for each in node.outputs())
        else:
            out = wrap(node.out, node)
        args = list(node.args)
        for i, parent in enumerate(node.parents):
            if parent is not None:
                args[i] = wrap(args[i], parent)
        return Result(node.op, node.parents, args, node.settings, out)

    def jacobian(self, record: bool) -> list[Array]:
        """For each input, a matrix with a row for each entry of the output."""
        output, inputs = self.output, self.inputs
        if not output.size or not self.order:
            return [np.zeros((output.size, x.size), x.dtype) for x in inputs]
        with switched(recording, True):
            if output.size > sum(x.size for x in inputs):
                # A user's rule may have no derivative of its own, which leaves the long way.
                with contextlib.suppress(TypeError, ValueError, AttributeError):
                    (columns,) = self._by_batches(
                        inputs, [output], lambda seeds, used: [self.push(seeds, record, used)]
                    )
                    return [part.T for part in cut(columns, inputs)]
            return self._by_batches(
                [output], inputs, lambda seeds, used: self.pull(seeds[0], record, *used)
            )

    def _by_batches(self, starts: Sequence[Value], ends: Sequence[Value], product: Any) -> Any:
        """For each end, a matrix whose rows are the products with the starts' unit vectors."""
        size, dtype = sum(x.size for x in starts), np.result_type(*(x.dtype for x in starts))
        if size <= 1:
            found = product([x.ones() for x in starts], []) if size else [[]] * len(ends)
            return [ops.reshape(part, (size, x.size)) for part, x in zip(found, ends)]
        batches: list[list[Array]] = [[] for _ in ends]
        step, shape = self.rows_at_once(), starts[0].shape if len(starts) == 1 else (size,)
        for first in range(0, size, step):
            count = min(step, size - first)
            units = Batched(np.eye(count, size, first, dtype).reshape(count, *shape), new_level())
            seed = identity_rows(units, first) if size >= _WORTH_SPARSE else units
            parts = product(_shared_out(seed, starts), _shared_out(units, starts))
            for rows, x, part in zip(batches, ends, parts):
                rows.append(units.rows_of(part).reshape(count, x.size))
        return [rows[0] if len(rows) == 1 else np.concatenate(rows) for rows in batches]

    def rows_at_once(self) -> int:
        """How many vectors one batched pass can take, within the limits on memory."""
        sizes = [math.prod(shape_of(node.out)) for node in self.order if node.op]
        widest = max(1, *sizes, *(x.size for x in self.inputs))
        return max(1, min(_MOST_AT_A_NODE // widest, _MOST_IN_ALL // (sum(sizes) + 1)))


def _shared_out(vector: Array, likes: Sequence[Value]) -> list[Array]:
    if len(likes) == 1:
        return [vector]
    return [fitted(part.reshape(x.shape), x) for part, x in zip(cut(vector, likes), likes)]


def as_value(x: Any, level: float = 1) -> Value:
    """`x` itself if it is a Value of this level, and otherwise a constant. A table loses labels."""
    if type(x) is not Value:
        x = as_array(x)
    if isinstance(x, Value) and x.level == level:
        return x
    if level == 1:
        return Value(x, requires_grad=False)
    return value_at(level, copied(as_floats(x)), None)


def flattened(parts: Sequence[Array]) -> Array:
    """One array as it is, or the entries of several end to end."""
    return parts[0] if len(parts) == 1 else ops.concatenate(parts or [np.zeros(0)], axis=None)


def joined(parts: Sequence[Array], level: float = 1) -> Value:
    """The same as `flattened`, as one Value."""
    return as_value(flattened(parts), level)


def cut(whole: Array, likes: Sequence[Array]) -> list[Array]:
    """Cut the first axis, which runs over the entries of several arrays, into a part for each."""
    if len(likes) == 1:
        return [whole]
    return ops.split(whole, list(itertools.accumulate(x.size for x in likes)))[:-1]
