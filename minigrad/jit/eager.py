"""Eager code that has run for as long as compiling it would take is compiled.

The parts below `jit` know nothing of this: the end of this file wraps some of their functions.
Only code made of arithmetic, comparisons and copies may be listed there. The compiler rounds those
exactly as NumPy does, so no number depends on when the switch comes, bar the sign of a zero.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, cast

from numpy import ascontiguousarray, ndarray

from ..core import arrays
from ..core.advice import Function
from ..core.modes import plain_only, switched
from ..core.standin import Array
from ..nn import convolution, pooling
from ..ops import choice
from ..optim import Optimizer
from .function import BAR_PIECES, Compiled

SECONDS_BEFORE_COMPILING = 0.05  # the unit of cost: about what a small function takes to compile
OPERATIONS_A_UNIT, KERNELS_A_UNIT = 500, 12
MAX_COST = 6  # a longer wait would be felt as a stall, however much time it saved later
# With fewer entries, finding native code costs what it saves. With more, it keeps too much memory.
SIZES = range(2**13, 2**21)
# Native code keeps working memory of about its first array's size, so the total is limited.
MAX_ENTRIES, LEAST_ENTRIES = 2**24, 2**17


class Promoted:
    """A function, whose `call` turns into native code.

    It makes about this many `operations` on arrays, which need this many different `kernels`.
    If it raises it must have changed nothing, since it may then be called again plainly.
    """

    def __init__(self, function: Callable[..., Any], operations: int, kernels: int = 1) -> None:
        self.function, self.seconds, self.traces_paid = function, 0.0, 0
        self.cost = max(1, operations / OPERATIONS_A_UNIT + kernels / KERNELS_A_UNIT)
        self.native: Any = None

    def call(self, *args: Any) -> Any:
        if plain_only.get() is BAR_PIECES:
            with switched(plain_only, False):
                return self.call(*args)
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
                self.native = self.native or Compiled(self.function, strict=False, amid_eager=True)
        return result


_recent: dict[Any, tuple[Promoted, int]] = {}  # each with its entries, in order of use


def _promoted_for(
    function: Callable[..., Any], forms: list[Any], settings: Any, entries: int
) -> Promoted:
    """The Promoted for this kind of call. A new one pushes out those that are longest unused."""
    key = function, *forms, *settings.items()
    found = _recent.pop(key, None)
    if found is None:
        total = max(entries, LEAST_ENTRIES)
        operations = sum(getattr(setting, "operations", 1) for setting in settings.values())
        found = Promoted(functools.partial(function, **settings), operations), total
        for other, (_, its_entries) in reversed(_recent.copy().items()):
            total += its_entries
            if total > MAX_ENTRIES:
                _recent.pop(other, None)
    _recent[key] = found
    return found[0]


def promoted(function: Function) -> Function:
    """For a function of arrays, whose other arguments come by keyword and can be hashed.

    A setting that makes the function loop says how many `operations` that comes to.
    """

    @functools.wraps(function)
    def dispatch(*inputs: Array, **settings: Any) -> Array:
        if type(inputs[0]) is ndarray and inputs[0].size in SIZES:
            forms = [(x.shape, x.dtype) for x in inputs if type(x) is ndarray]
            if len(forms) == len(inputs):
                piece = _promoted_for(function, forms, settings, inputs[0].size)
                # Native results are in C order, and the order decides how later sums round.
                return ascontiguousarray(piece.call(*inputs))
        return function(*inputs, **settings)

    return cast(Function, dispatch)


_step = Optimizer.step


@functools.wraps(_step)
def step(self: Optimizer, closure: Callable[[], Any] | None = None) -> Any:
    if closure is not None:
        return _step(self, closure)
    cache = self._compiled
    if cache.step is None:
        if not self._is_ours():
            return _step(self)
        shapes = [param.shape for param in self.params]  # a rule has up to 15 operations or so
        cache.step = Promoted(_plain_step, 15 * len(shapes), len(set(shapes)))
    return cache.step.call(self)


def _plain_step(optimizer: Optimizer) -> None:
    _step(optimizer)


Optimizer.step = step  # type: ignore[method-assign]
for _module, _names in {
    arrays: ["artanh_of_erf"],
    choice: ["positive_part", "where_positive"],
    convolution: ["stacked", "unstacked"],
    pooling: ["largest_piece", "all_to_the_first", "mean_piece", "even_shares"],
}.items():
    for _name in _names:
        setattr(_module, _name, promoted(getattr(_module, _name)))
