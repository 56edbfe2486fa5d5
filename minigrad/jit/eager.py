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


class Piece:
    """A function, whose `call` turns into native code.

    It makes about this many `operations` on arrays, which need this many different `kernels`.
    If it raises it must have changed nothing, since it may then be called again plainly. Its
    numbers are the same either way, so here the clock may say what a plain call costs.
    """

    def __init__(self, function: Callable[..., Any], operations: int, kernels: int = 1) -> None:
        self.function, self.traces_paid = function, 0
        self.native: Compiled | None = None
        self.cost = max(1, operations / OPERATIONS_A_UNIT + kernels / KERNELS_A_UNIT)
        self.made, self.due = 0, 1 if self.cost <= MAX_COST else math.inf  # plain calls
        self.seconds = math.inf  # of the quickest that was timed

    def call(self, *args: Any) -> Any:
        if (is_plain := plain_only.get()) is BAR_PIECES:
            with switched(plain_only, False):
                return self.call(*args)
        # A call of a new kind is traced and compiled again, so plain calls pay for each trace.
        if self.native and self.native.traces <= self.traces_paid:
            try:
                return self.native(*args)
            except (ImportError, MemoryError, RecursionError):  # the function itself needs less
                self.native, self.due = None, math.inf
        self.made += not is_plain
        if is_plain or self.made < self.due:
            return self.function(*args)
        started, result = time.perf_counter(), self.function(*args)
        self.seconds = min(self.seconds, time.perf_counter() - started + 1e-9)
        wait = max(0.0, self.cost * SECONDS_BEFORE_COMPILING / self.seconds - self.made)
        self.due = self.made + wait
        if not wait:
            self.made, self.due, self.traces_paid = 0, 1, self.traces_paid + 1
            self.native = self.native or Compiled(self.function, strict=False, amid_eager=True)
        return result


_recent: dict[Any, tuple[Piece, int]] = {}  # each with its entries, in order of use


def _piece_for(function: Any, forms: list[Any], settings: Any, entries: int) -> Piece:
    """The Piece for this kind of call. A new one pushes out those that are longest unused."""
    key = function, *forms, *settings.items()
    found = _recent.pop(key, None)
    if found is None:
        total = max(entries, LEAST_ENTRIES)
        operations = sum(getattr(setting, "operations", 1) for setting in settings.values())
        found = Piece(functools.partial(function, **settings), operations), total
        for other, (_, its_entries) in reversed(_recent.copy().items()):
            total += its_entries
            if total > MAX_ENTRIES:
                _recent.pop(other, None)
    _recent[key] = found
    return found[0]


hooks.piece, hooks.piece_for = Piece, _piece_for
