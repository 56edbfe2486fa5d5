"""`vmap`: a function written for one row, run on many at once."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from .. import ops, random
from ..core.arrays import copied, shape_of
from ..core.modes import grad_level, plain_only, switched
from ..core.reading import as_array
from ..core.standin import Array, StandIn, new_level
from ..core.trees import leaves, located, matched, rebuilt
from ..ops.pairs import by_parts, is_complex
from .aliases import call_on_copies
from .batching import Batched
from .modules import is_module

_AN_AXIS = (int, type(None))


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` for each row of its arguments, with no Python loop, and the results stacked.

    `in_axes` says which axis holds the rows: one for all the arguments, or a tuple with an item
    for each, nested as they are. None passes an argument whole to every row. Keyword arguments
    have their rows along axis 0. `out_axes` says where the rows go in the results.

    A module is mapped over the first axis of its parameters, as `nn.stack` makes them. Each row
    draws its own random numbers.

    >>> mg.vmap(mg.grad(lambda w, x: (w * x) ** 2), in_axes=(None, 0))(1.0, np.array([1.0, 3.0]))
    array([ 2., 18.])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not a {type(f).__name__}")

    def mapped_over_rows(*args: Any, **kwargs: Any) -> Any:
        level = new_level()
        sizes: dict[str, int] = {}
        axes = matched(args, in_axes, "in_axes", _AN_AXIS) + [0] * len(leaves(kwargs))
        named = [*located(args, "args"), *located(kwargs, "kwargs")]
        rows = [_batched(*pair, axis, level, sizes) for pair, axis in zip(named, axes)]
        if len(set(sizes.values())) != 1:
            found = ", ".join(f"{name} has {size}" for name, size in sizes.items()) or "none is"
            raise ValueError(
                f"vmap needs equally many rows in each argument that is mapped, but {found}: "
                "give in_axes=None for one that every row shares"
            )
        batch = Batched(ops.broadcast_to(0.0, next(iter(sizes.values()))), level)
        args, kwargs = rebuilt((args, kwargs), rows)
        stream = InnerStream(lambda: batch.like(random.split(batch.count)))
        with (
            switched(grad_level, new_level()),
            switched(plain_only, True),
            switched(random.stream, stream),
        ):
            result = call_on_copies(f, args, kwargs, [(x, y) for (_, x), y in zip(named, rows)])
        places = matched(result, out_axes, "out_axes", _AN_AXIS)
        return rebuilt(result, (_stacked(batch, *pair) for pair in zip(leaves(result), places)))

    return functools.update_wrapper(mapped_over_rows, f, ("__name__", "__qualname__"), ())


def _batched(name: str, x: Any, axis: Any, level: int, sizes: dict[str, int]) -> Any:
    if axis is None or x is None:
        return x if hasattr(x, "declared") else copied(x)  # a write is the function's own
    if is_module(x):
        own = x.named_parameters() + x.named_buffers()
        rows = {id(p): _batched(f"{name}.{key}", p, axis, level, sizes) for key, p in own}
        for p in x.parameters():
            rows[id(p)].in_a_layer = True  # so that the copy's `parameters()` lists it
        return copy.deepcopy(x, rows) if rows else x
    if is_complex(x):
        return by_parts(lambda part: _batched(name, part, axis, level, sizes), x)
    x = as_array(x)
    shape = shape_of(x)
    if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"{name} has shape {shape}, with no axis {axis!r} to map over: pass an array of rows, "
            "and not a list, or give in_axes=None for it"
        )
    sizes[f"{name} of shape {shape}"] = shape[axis]
    x = x.twin() if isinstance(x, StandIn) else x
    return Batched(ops.moveaxis(x, axis, 0) if axis else x, level)


def _stacked(batch: Batched, x: Any, axis: int | None) -> Any:
    if is_complex(x):
        return by_parts(lambda part: _stacked(batch, part, axis), x)
    if x is None or (axis is None and not batch.has(x)):
        return x
    if axis is None:
        raise ValueError(f"a result of shape {x.shape} differs by row: give it an axis in out_axes")
    rows = batch.rows_of(as_array(x))
    return copied(ops.moveaxis(rows, 0, axis) if axis else rows)


class InnerStream(random.Stream):
    """The random state inside `vmap` or a loop's body, which is made only if something draws."""

    def __init__(self, make: Callable[[], Array]) -> None:
        self.outer, self.make = random.stream.get(), make

    @functools.cached_property
    def words(self) -> Array:
        with switched(random.stream, self.outer):
            return self.make()

    @property
    def is_used(self) -> bool:
        return "words" in vars(self)
