"""When to compile. `jit`, `fit` and the pieces of eager code all go by `calls_to_wait`.

`jit` and `fit` count calls and read no clock, because compiled code rounds differently, and a
seeded run must give the same digits however busy the machine is.
"""

import math
from collections import Counter
from typing import Any

import numpy as np

from ..engine.value import Value

# Tracing is paid for by native calls. Far enough in debt, a function runs plainly between traces.
CALLS_THAT_PAY = 100
MAX_UNPAID_TRACES = 24
MOST_CALLS_TO_WAIT = 50_000  # after traces that did not foretell the real call

FREE_SHAPES = 4  # a full batch and a last one, for training and for validation
CALLS_A_PROGRAM = 20  # tracing and compiling take as long as this many plain calls, at the least
SHARE_TO_RISK = 0.2  # of the plain calls' time, on programs that may never be used again
MAX_SHAPES = 1024  # that are counted
# Rough seconds: to compile a graph, for each root of its size; and for NumPy to run its parts.
_A_ROOT, _AN_OP, _AN_ENTRY, _A_MULTIPLY = 7e-3, 3e-6, 5e-10, 2e-11
_LEAST_CALL = 3e-4  # a shorter one counts as this, since its programs cost too little to be felt


def calls_to_wait(
    price: float, made: int, repaid_in: float = 0, sure: int = -1, most: float = math.inf
) -> float:
    """How many more plain calls to make before compiling, after those that were `made`.

    Nobody knows how many calls are to come, so wait until `price` of them have been made, which is
    what compiling is taken to cost. If none then follows, only as much time again has been lost.

    A caller may know that at least `sure` calls are to come, and at most `most`. Compiling is
    `repaid_in` so many native calls: it is done at once if those are sure, and never if they
    cannot come.
    """
    if sure >= repaid_in:
        return 0
    wait = max(0.0, float(np.ceil(price)) - made)
    return math.inf if wait and most - wait < repaid_in else wait


class Budget:
    """For a function under `jit`, whose calls may each need another program."""

    def __init__(self) -> None:
        self._unpaid_traces, self.plain_calls_left = 0.0, 0
        self._failures = 0
        self._free: set[Any] = set()
        self._calls: Counter[Any] = Counter()  # plain ones, for each set of shapes that waits
        self._credit = 0.0  # in plain calls,
        self._price: float = CALLS_A_PROGRAM  # as this is
        self._has_many_shapes = False

    def earn(self, native_calls: int) -> None:
        self._unpaid_traces = max(0, self._unpaid_traces - native_calls / CALLS_THAT_PAY)
        self._credit += native_calls / 2

    def reason_to_wait(self, shapes: Any) -> str:
        """Asked for each call that no program can make. With "", it may be traced."""
        if self.plain_calls_left:
            self.plain_calls_left -= 1
            return "its traces have not paid for themselves, so it waits before the next"
        if len(self._free) < FREE_SHAPES:
            self._free.add(shapes)
        if shapes not in self._free and not self._has_many_shapes:
            self._has_many_shapes = True
            self._credit -= self._price  # for the traces so far, and for loading LLVM
        if shapes in self._free or self._has_waited(shapes):
            return ""
        return "its arguments have many shapes, and each waits until it has come often"

    def _has_waited(self, shapes: Any) -> bool:
        """Shapes that have come often will probably come as often again."""
        if len(self._calls) > MAX_SHAPES:
            self._calls = Counter(dict(self._calls.most_common(MAX_SHAPES // 2)))
        self._calls[shapes] += 1
        self._credit += SHARE_TO_RISK
        if calls_to_wait(CALLS_A_PROGRAM, self._calls[shapes]) or self._credit < self._price:
            return False
        self._credit -= self._price
        del self._calls[shapes]
        return True

    def holds_back(self, shapes: Any) -> bool:
        """Asked before a trace is compiled. Once there are many shapes, the first few wait too."""
        return self._has_many_shapes and shapes in self._free and not self._has_waited(shapes)

    def set_price(self, nodes: Any) -> None:
        """Judge from a trace's graph how many plain calls the next program will cost."""
        size, seconds = _work(nodes)
        self._price = max(CALLS_A_PROGRAM, _A_ROOT * math.sqrt(size) / max(seconds, _LEAST_CALL))

    def count_failure(self) -> None:
        """A trace was of no use. One more is tried at once, and then they come ever more seldom."""
        self.plain_calls_left = min(16**self._failures - 1, MOST_CALLS_TO_WAIT)
        self._failures += self.plain_calls_left < MOST_CALLS_TO_WAIT

    def count_trace(self) -> None:
        self._unpaid_traces = min(self._unpaid_traces + 1, MAX_UNPAID_TRACES + 10)
        self.plain_calls_left = int(2 ** (self._unpaid_traces - MAX_UNPAID_TRACES - 1))


def _work(nodes: Any) -> tuple[int, float]:
    """How many ops a graph has, and about how many seconds NumPy takes for them."""
    size, seconds = 0, 0.0
    for node in nodes:
        if node.name == "scan":
            inner, each = _work(node.nodes)
            size, seconds = size + inner, seconds + each * (node.length or 1)
        elif node.kernel != "none":
            depth = node.args[0].shape[-1] if node.name == "matmul" else 0
            size, seconds = (
                size + 1,
                seconds + _AN_OP + node.size * (_AN_ENTRY + depth * _A_MULTIPLY),
            )
    return size, seconds


def shapes_in(args: Any, kwargs: Any) -> Any:
    """Those of the arrays among some arguments. A long list has only its length."""
    return _shapes(args, 3), _shapes(kwargs, 3)


def _shapes(x: Any, depth: int) -> Any:
    if isinstance(x, (np.ndarray, Value)):
        return x.shape
    if type(x) not in (tuple, list, dict):
        return None
    if not depth or len(x) > 32:
        return len(x)
    return tuple(_shapes(item, depth - 1) for item in (x.values() if type(x) is dict else x))
