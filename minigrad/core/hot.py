"""Eager code that has run for as long as compiling it would take is compiled.

Only code made of arithmetic, comparisons and copies may ask for this. The compiler rounds those
exactly as NumPy does, so no number depends on when the switch comes, bar the sign of a zero.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, ClassVar, cast

from numpy import ascontiguousarray, ndarray

from .advice import Function
from .modes import plain_only
from .standin import Array

SECONDS_BEFORE_COMPILING = 0.05  # the unit of cost: about what a small function takes to compile
OPERATIONS_A_UNIT, KERNELS_A_UNIT = 500, 12
MAX_COST = 6  # a longer wait would be felt as a stall, however much time it saved later
# With fewer entries, finding native code costs what it saves. With more, it keeps too much memory.
SIZES = range(2**13, 2**21)
# Native code keeps working memory of about its first array's size, so the total is limited.
MAX_ENTRIES, LEAST_ENTRIES = 2**24, 2**17


class Hot:
    """A function, whose `call` turns into native code.

    It makes about this many `operations` on arrays, which need this many different `kernels`.
    If it raises it must have changed nothing, since it may then be called again plainly.
    """

    compile: ClassVar[Callable[[Any], Any]]  # supplied by minigrad.jit

    def __init__(self, function: Callable[..., Any], operations: int, kernels: int = 1) -> None:
        self.function, self.seconds, self.traces_paid = function, 0.0, 0
        self.cost = max(1, operations / OPERATIONS_A_UNIT + kernels / KERNELS_A_UNIT)
        self.native: Any = None

    def call(self, *args: Any) -> Any:
        # A call of a new kind is traced and compiled again, so eager time pays for each trace.
        if self.native is not None and self.native.traces <= self.traces_paid:
            try:
                return self.native(*args)
            except (ImportError, MemoryError, RecursionError):  # the function itself needs less
                self.native, self.cost = None, math.inf
        started = time.perf_counter()
        result = self.function(*args)
        if self.cost <= MAX_COST and not plain_only.get():
            self.seconds += time.perf_counter() - started
            if self.seconds > self.cost * SECONDS_BEFORE_COMPILING:
                self.seconds, self.traces_paid = 0.0, self.traces_paid + 1
                self.native = self.native or Hot.compile(self.function)
        return result


_recent: dict[Any, tuple[Hot, int]] = {}  # each with its entries, in order of use


def _hot(function: Callable[..., Any], forms: list[Any], settings: Any, entries: int) -> Hot:
    """The Hot for this kind of call. A new one pushes out those that are longest unused."""
    key = function, *forms, *settings.items()
    found = _recent.pop(key, None)
    if found is None:
        total = max(entries, LEAST_ENTRIES)
        operations = sum(getattr(setting, "operations", 1) for setting in settings.values())
        found = Hot(functools.partial(function, **settings), operations), total
        for other, (_, its_entries) in reversed(_recent.copy().items()):
            total += its_entries
            if total > MAX_ENTRIES:
                _recent.pop(other, None)
    _recent[key] = found
    return found[0]


def native_when_hot(function: Function) -> Function:
    """For a function of arrays, whose other arguments come by keyword and can be hashed.

    A setting that makes the function loop says how many `operations` that comes to.
    """

    @functools.wraps(function)
    def dispatch(*arrays: Array, **settings: Any) -> Array:
        if type(arrays[0]) is ndarray and arrays[0].size in SIZES:
            forms = [(x.shape, x.dtype) for x in arrays if type(x) is ndarray]
            if len(forms) == len(arrays):
                hot = _hot(function, forms, settings, arrays[0].size)
                # Native results are in C order, and the order decides how later sums round.
                return ascontiguousarray(hot.call(*arrays))
        return function(*arrays, **settings)

    return cast(Function, dispatch)
