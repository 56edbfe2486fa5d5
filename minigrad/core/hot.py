"""The hooks by which `jit` compiles a piece of eager code, once that has run for long.

Only code made of arithmetic, comparisons and copies may be offered. The compiler rounds those
exactly as NumPy does, so no number depends on when the switch comes, bar the sign of a zero.
"""

import functools
from collections.abc import Callable
from typing import Any

from numpy import ascontiguousarray, ndarray

from .standin import Array

# With fewer entries, finding native code costs what it saves. With more, it keeps too much memory.
SIZES = range(2**13, 2**21)


class _Hooks:
    """`jit/eager.py` fills these in. Each gives a piece, whose `call` does as its function does."""

    piece: Callable[..., Any]  # a new one, for a function and its counts of operations and kernels
    piece_for: Callable[..., Any]  # the one for a function, with these forms, settings and size


hooks = _Hooks()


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
