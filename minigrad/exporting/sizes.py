"""One graph for any number of rows, from recordings for a few numbers.

A model reads its input's lengths as Python integers, which leave no trace. So it is recorded again
with one more row, and the file computes each constant that has changed from the input's shape.
A model may still behave otherwise past some length, so its steps are also recorded for a great one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import same_bits
from ..core.standin import Array
from ..core.trees import leaves, rebuilt
from .symbols import DEPENDS_ON_LENGTH, Recording, Step, blank

_GREAT_LENGTH, _MOST_ENTRIES = 20_011, 2**24  # the latter, of a constant that grows with it


class Free(NamedTuple):
    """A length that the file leaves open."""

    axes: tuple[int | None, ...]  # where each input has it, if it does
    length: int  # it is recorded at this length and at the next

    def read(self, g: Recording) -> str:
        """The length in the file. ONNX Runtime lets inputs differ in it, so a reshape checks."""
        pairs = [(f"input_{i}", axis) for i, axis in enumerate(self.axes) if axis is not None]
        length, *others = (g.Gather(g.Shape(name), axis) for name, axis in pairs)
        for other in others:
            length = g.Size(g.Reshape(g.Range(0, other, 1), g.Reshape(length, [1]), allowzero=1))
        return length


def merged(recordings: list[Recording], free: list[Free]) -> list[Step]:
    """The steps for any lengths. The recordings are in the order of `itertools.product`."""
    g = Recording(prefix="size_")
    for first, each_input in _side_by_side(recordings):
        inputs = [
            x[0] if type(x[0]) is str else _constant(g, x, free, first.line) for x in each_input
        ]
        g.steps.append(first._replace(inputs=inputs))
    return g.steps


def check_great_length(
    short: Recording, longer: Recording, record: Callable[[int, Any], Recording]
) -> None:
    """Raise unless the trend from one recording to the next goes on. It takes no arithmetic.

    `record` makes a recording for a length that is so much greater, from its foretold results.
    """
    pairs = [x for _, inputs in _side_by_side([short, longer]) for x in inputs]
    growth = max([np.size(more) - np.size(less) for less, more in pairs] + [1])
    extra = min(_GREAT_LENGTH, max(_MOST_ENTRIES // growth, 100))

    def carried_on(less: Any, more: Any) -> Any:
        return np.where(np.equal(less, more), less, less + extra * np.subtract(more, less))

    def foretold(less: Any, more: Any) -> Any:
        shapes = (carried_on(a.shape, b.shape) for a, b in zip(leaves(less), leaves(more)))
        return rebuilt(less, (blank(x.astype(int), a.dtype) for x, a in zip(shapes, leaves(less))))

    great = record(extra, map(foretold, short.results, longer.results))
    for step, inputs in _side_by_side([short, longer, great]):
        for less, more, most in (x for x in inputs if type(x[0]) is not str):
            if less.shape != more.shape:
                less, more, most = map(np.shape, (less, more, most))
            is_fixed = np.array_equal(less, more, equal_nan=True)
            expected = less if is_fixed else carried_on(less, more)
            if not np.array_equal(most, expected, equal_nan=True):
                raise ValueError(DEPENDS_ON_LENGTH + step.line)
    for less, more, most in zip(short.results, longer.results, great.results):
        if list(map(np.shape, leaves(most))) != list(map(np.shape, leaves(foretold(less, more)))):
            raise ValueError(DEPENDS_ON_LENGTH)


def _side_by_side(recordings: list[Recording]) -> Any:
    """Each step of the first recording, and each of its inputs as all the recordings have it."""
    for steps in zip(*(g.steps for g in recordings)):  # a longer one differs before the end
        if len(set(map(_without_constants, steps))) > 1:
            raise ValueError(DEPENDS_ON_LENGTH + steps[0].line)
        yield steps[0], list(zip(*(step.inputs for step in steps)))


def _without_constants(step: Step) -> str:
    inputs = [x if isinstance(x, str) else (x.ndim, x.dtype) for x in step.inputs]
    return repr((inputs, step.outputs, step.attributes))


def _constant(g: Recording, seen: Any, free: list[Free], line: str) -> Array:
    """A constant, or the name of a result that is each of those `seen` at its lengths."""
    first = seen[0]
    if all(same_bits(first, x) for x in seen):
        return first
    if all(x.shape == first.shape for x in seen) and first.dtype.kind in "if":
        # Such as a shape. It is taken to be `start + slope * length`, which the check then tests.
        (this, *others), half = free, len(seen) // 2
        slopes = [np.asarray(more - less) for less, more in zip(seen[:half], seen[half:])]
        starts = [np.asarray(x - this.length * slope) for x, slope in zip(seen, slopes)]
        length = g.Cast(this.read(g), to=first.dtype)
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
    raise ValueError(DEPENDS_ON_LENGTH + line)
