"""One graph for any number of rows, from recordings for a few numbers.

A model reads its input's lengths as Python integers, which leave no trace. So it is recorded again
with one more row, and the file computes each constant that has changed from the input's shape.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import same_bits
from ..core.standin import Array
from .symbols import Recording, Step

_REMEDY = "work on all the rows at once, with no Python loop over them and no np.random"


class Free(NamedTuple):
    """A length that the file leaves open."""

    axes: tuple[int | None, ...]  # where each input has it, if it does. The first always does
    length: int  # it is recorded at this length and at the next


def merged(recordings: list[list[Step]], free: list[Free]) -> list[Step]:
    """The steps for any lengths. The recordings are in the order of `itertools.product`."""
    g = Recording(prefix="size_")
    for steps in zip(*recordings):  # all end on the outputs, so a longer one differs on the way
        first, inputs = steps[0], []
        if len(set(map(_without_constants, steps))) > 1:
            raise ValueError(f"the model's ops depend on its input's length: {_REMEDY}{first.line}")
        for each in zip(*(step.inputs for step in steps)):
            is_a_name = type(each[0]) is str
            inputs.append(each[0] if is_a_name else _constant(g, list(each), free, first.line))
        g.steps.append(first._replace(inputs=inputs))
    return g.steps


def _without_constants(step: Step) -> str:
    inputs = [x if isinstance(x, str) else (x.ndim, x.dtype) for x in step.inputs]
    return repr((inputs, step.outputs, step.attributes))


def _constant(g: Recording, seen: list[np.ndarray], free: list[Free], line: str) -> Array:
    """A constant, or the name of a result that is each of those `seen` at its lengths."""
    first = seen[0]
    if all(same_bits(first, x) for x in seen):
        return first
    if all(x.shape == first.shape for x in seen) and first.dtype.kind in "if":
        # Such as a shape. It is taken to be `start + slope * length`, which the check then tests.
        (this, *others), half = free, len(seen) // 2
        slopes = [np.asarray(more - less) for less, more in zip(seen[:half], seen[half:])]
        starts = [np.asarray(x - this.length * slope) for x, slope in zip(seen, slopes)]
        length = g.Cast(g.Gather(g.Shape("input_0"), this.axes[0]), to=first.dtype)
        growth = g.Mul(_constant(g, slopes, others, line), length)
        return g.Add(_constant(g, starts, others, line), growth)
    if any(x.shape != first.shape for x in seen):
        shape = _constant(g, [np.array(x.shape, np.int64) for x in seen], free, line)
        lengths = zip(*(x.shape for x in seen))
        part = first[tuple(slice(1 if len(set(each)) > 1 else None) for each in lengths)]
        if all(same_bits(np.broadcast_to(part, x.shape), x) for x in seen):  # such as zeros
            return g.Expand(part, shape)
        if all(np.array_equal(x.ravel(), np.arange(x.size)) for x in seen):
            counted = g.Range(0, g.ReduceProd(shape, keepdims=0), 1)
            return g.Cast(g.Reshape(counted, shape, allowzero=1), to=first.dtype)
    raise ValueError(f"an array here is made anew for each length of the input: {_REMEDY}{line}")
