"""The hooks by which `jit` compiles a piece of eager code, once that has run for long.

Only code made of arithmetic, comparisons and copies may be a piece. The compiler rounds those
exactly as NumPy does, so no number depends on when the switch comes, bar the sign of a zero.
Whole layers round differently, so `nn/warming.py` counts their work and reads no clock.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from numpy import ascontiguousarray, ndarray

from .standin import Array

# With fewer entries, finding native code costs what it saves. With more, it keeps too much memory.
SIZES = range(2**13, 2**21)
# Native code keeps working memory of about its first array's size, so the total is limited.
MAX_ENTRIES, LEAST_ENTRIES = 2**24, 2**17


class _Hooks:
    """`jit/eager.py` fills these in. Each gives a piece, whose `call` does as its function does."""

    piece: Callable[..., Any]  # a new one, for a function and its counts of operations and kernels
    piece_for: Callable[..., Any]  # the one for a function, with these forms, settings and size
    compiled: Callable[..., Any]  # and this a function that is compiled without waiting


class _Counted(threading.local):
    """A thread's layers and the work that they have done. `seed` starts them afresh."""

    def __init__(self) -> None:
        self.kinds: dict[Any, Any] = {}


hooks, counted = _Hooks(), _Counted()


def kept_in(recent: dict[Any, Any], key: Any, entries: int, new: Callable[[], Any]) -> Any:
    """What is kept for this kind of call. A new one pushes out those that are longest unused."""
    found = recent.pop(key, None)
    if found is None:
        found = new(), (total := max(entries, LEAST_ENTRIES))
        for other, (_, its_entries) in reversed(recent.copy().items()):
            total += its_entries
            if total > MAX_ENTRIES:
                recent.pop(other, None)
    recent[key] = found
    return found[0]


def hot(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a function of arrays, whose other arguments come by keyword and can be hashed.

    A setting that makes the function loop says how many `operations` that comes to.
    """

    @functools.wraps(function)
    def dispatch(*inputs: Array, **settings: Any) -> Array:
        if type(inputs[0]) is ndarray and inputs[0].size in SIZES:
            forms = [(x.shape, x.dtype) for x in inputs if type(x) is ndarray]
            if len(forms) == len(inputs):
                piece = hooks.piece_for(function, forms, settings, inputs[0].size)
                # Native results are in C order, and the order decides how later sums round.
                return ascontiguousarray(piece.call(*inputs))
        return function(*inputs, **settings)

    return dispatch
