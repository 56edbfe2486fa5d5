"""Eager code that has run for as long as compiling it would take is compiled.

The parts below `jit` offer such pieces through `core/hot.py`, whose hooks this file fills in.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

from ..core.hot import hooks
from ..core.modes import plain_only, switched
from .function import BAR_PIECES, Compiled

SECONDS_BEFORE_COMPILING = 0.05  # the unit of cost: about what a small function takes to compile
OPERATIONS_A_UNIT, KERNELS_A_UNIT = 500, 12
MAX_COST = 6  # a longer wait would be felt as a stall, however much time it saved later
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


def _promoted_for(function: Any, forms: list[Any], settings: Any, entries: int) -> Promoted:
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


hooks.piece, hooks.piece_for = Promoted, _promoted_for
