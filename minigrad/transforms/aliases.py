"""`grad` and `vmap` give a function copies of its arguments, so a write stays in one copy.

Called plainly, a write to one argument reaches any other that shares its memory. With copies that
would be another function, so it is an error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import same_bits
from ..core.loops import loop_trace, unrolling
from ..core.refusals import call_strictly
from ..engine.value import Value
from ..engine.writes import Writable
from .batching import bare

Pair = tuple[Any, Any]  # an argument, and what the function gets for it: a copy, or itself
_ARRAYS = np.ndarray, np.memmap


def call_on_copies(f: Callable[..., Any], args: Any, kwargs: Any, pairs: list[Pair]) -> Any:
    """`f(*args, **kwargs)`, unless it writes to an argument whose alias cannot see the write."""
    if len(pairs) < 2:
        return call_strictly(f, *args, **kwargs)
    by_owner: dict[int, list[Pair]] = {}
    for given, passed in pairs:
        owner = given
        while isinstance(owner, Writable) and owner.view_of is not None:
            owner = owner.view_of.source
        if type(owner) in _ARRAYS:
            owner = base_of(owner)
        if isinstance(given, np.ndarray) or (isinstance(given, Writable) and given.shape):
            by_owner.setdefault(id(owner), []).append((given, passed))
    watched = []
    for group in by_owner.values():
        if len(group) > 1 and any(given is not passed for given, passed in group):
            watched += [(pair, _watch(pair[1]), group) for pair in group]
    trace = unrolling.get() or loop_trace.get()  # whose later calls may bring aliases
    copies = [y for x, y in pairs if x is not y] if hasattr(trace, "needs_no_aliases") else []
    traced = list(map(_watch, copies))
    result = call_strictly(f, *args, **kwargs)
    if any(was_written() for was_written in traced):
        trace.needs_no_aliases = True
    for pair, was_written, group in watched:
        if was_written() and any(_were_parted(pair, other) for other in group):
            raise ValueError(
                "the function writes to an argument that shares its numbers with another, but "
                "under grad or vmap each has a copy of its own. Pass a .copy(), or write "
                "`a = a + b` for `a += b`"
            )
    return result


def base_of(array: Any) -> Any:
    """What owns an array's memory. It may be a file or a buffer, and no array."""
    base = array.obj if type(array) is memoryview else getattr(array, "base", None)
    return array if base is None else base_of(base)


def _watch(x: Any) -> Callable[[], bool]:
    """A function that says whether `x` has been written to since now."""
    if type(x) in _ARRAYS:
        before = x.copy()
        return lambda: not same_bits(x, before)
    if isinstance(x, Value) and not x.shape:  # it stands for an array with no axes
        node = x.node
        return lambda: x.node is not node
    view = x[...] if isinstance(x, Writable) and not x.has_labels else None
    return lambda: getattr(type(view), "is_outdated", False)


def _were_parted(one: Pair, other: Pair) -> bool:
    """Whether two arguments share entries, and what the function got for them does not."""
    if one is other or (one[0] is one[1] and other[0] is other[1]):
        return False
    a, b = bare(one[0]), bare(other[0])
    return a is b or (type(a) in _ARRAYS and type(b) in _ARRAYS and np.shares_memory(a, b))
