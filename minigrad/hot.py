"""Eager code that has run for as long as compiling it would take is compiled.

Only code made of arithmetic, comparisons and copies may ask for this. The compiler rounds those
exactly as NumPy does, so no number depends on when the switch comes.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, ClassVar, cast

from numpy import ascontiguousarray, ndarray

from .spellings import Function
from .standin import Array
from .switches import plain_only

SECONDS_BEFORE_COMPILING = 0.05
# With fewer entries, finding native code costs what it saves. With more, it keeps too much memory.
SIZES = range(2**13, 2**21)
MAX_FORMS = 32  # of one function's arguments


class Hot:
    """A function, whose `call` turns into native code."""

    compile: ClassVar[Callable[[Any], Callable[..., Any]]]  # supplied by minigrad.jit

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.seconds = function, 0.0
        self.native: Callable[..., Any] | None = None

    def call(self, *arrays: Array) -> Any:
        if self.native is not None:
            return self.native(*arrays)
        started = time.perf_counter()
        result = self.function(*arrays)
        if not plain_only.get():
            self.seconds += time.perf_counter() - started
            if self.seconds > SECONDS_BEFORE_COMPILING:
                self.native = Hot.compile(self.function)
        return result


def native_when_hot(function: Function) -> Function:
    """For a function of arrays, whose other arguments come by keyword and can be hashed."""

    @functools.lru_cache(MAX_FORMS)
    def of_form(*forms: Any, **settings: Any) -> Hot:
        return Hot(functools.partial(function, **settings))

    @functools.wraps(function)
    def dispatch(*arrays: Array, **settings: Any) -> Array:
        if type(arrays[0]) is ndarray and arrays[0].size in SIZES:
            forms = [(x.shape, x.dtype) for x in arrays if type(x) is ndarray]
            if len(forms) == len(arrays):
                # Native results are in C order, and the order decides how later sums round.
                return ascontiguousarray(of_form(*forms, **settings).call(*arrays))
        return function(*arrays, **settings)

    return cast(Function, dispatch)
