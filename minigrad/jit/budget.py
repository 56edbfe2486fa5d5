"""When `jit` traces and compiles. It counts calls and reads no clock, because compiled code rounds
differently, and a seeded run must give the same digits however busy the machine is.
"""

import math
from typing import Any

import numpy as np

from ..engine.value import Value

# Tracing is paid for by native calls. Far enough in debt, a function runs plainly between traces.
CALLS_THAT_PAY = 100
MAX_UNPAID_TRACES = 24
MOST_CALLS_TO_WAIT = 50_000  # after traces that did not foretell the real call

FREE_SHAPES = 4  # a full batch and a last one, for training and for validation
CALLS_A_PROGRAM = 20  # tracing and compiling take as long as this many plain calls, at the least
# Of the plain calls' time, on programs that may never be used again. Looking for a program costs up
# to as much again, and the two together should add under a quarter.
SHARE_TO_RISK = 0.1
PRICE_OF_THE_FIRST = 3  # in programs. It loads LLVM, and the helpers that later ones share
MAX_SHAPES = 1024  # that are counted
# Rough seconds: to compile a graph, for each root of its size; and for NumPy to run its parts.
_A_ROOT, _AN_OP, _AN_ENTRY, _A_MULTIPLY = 7e-3, 3e-6, 5e-10, 2e-11
# Each forward op also makes a Value, while eager code has quick ways through loops and updates.
_OTHERWISE, _IN_TRAINING = 1.5, 0.5
_LEAST_CALL = 3e-4  # a shorter one counts as this, since its programs cost too little to be felt


class Budget:
    """For a function under `jit`, whose calls may each need another program."""

    def __init__(self) -> None:
        self._unpaid_traces, self.plain_calls_left = 0.0, 0
        self._failures = 0
        self._calls: dict[Any, float] = {}  # plain ones, by their shapes; infinite once paid for
        self._credit = 0.0  # in plain calls,
        self._price = 0.0  # as this is, once a trace has been kept
        self._has_compiled = False

    def earn(self, native_calls: int) -> None:
        self._unpaid_traces = max(0, self._unpaid_traces - native_calls / CALLS_THAT_PAY)
        self._credit += native_calls  # each saves most of a plain call, and the rest is risked
        self._has_compiled |= native_calls > 0

    def reason_to_wait(self, shapes: Any) -> str:
        """Asked for each call that no program can make. With "", it may be traced."""
        if self.plain_calls_left:
            self.plain_calls_left -= 1
            return "its traces have not paid for themselves, so it waits before the next"
        return "a new shape waits until it has come often" if self.holds_back(shapes) else ""

    def holds_back(self, shapes: Any) -> bool:
        """Asked before tracing and compiling. Shapes that have come often will probably go on."""
        calls = self._calls[shapes] = self._calls.pop(shapes, 0) + 1
        if len(self._calls) > MAX_SHAPES:
            del self._calls[next(iter(self._calls))]
        if len(self._calls) <= FREE_SHAPES:  # but until one has come twice, there may be no end
            return calls == 1 and self._price > 0 and not self._has_compiled
        self._credit += SHARE_TO_RISK
        price = self._price * (1 if self._has_compiled else PRICE_OF_THE_FIRST)
        if CALLS_A_PROGRAM <= calls < math.inf and self._credit >= price:
            self._credit, self._calls[shapes] = self._credit - price, math.inf
        return self._calls[shapes] < math.inf

    def set_price(self, nodes: Any, trains: bool) -> None:
        """Judge from a trace's graph how many plain calls the next program will cost."""
        size, seconds = _work(nodes)
        seconds *= _IN_TRAINING if trains else _OTHERWISE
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
            size += 1
            seconds += _AN_OP + node.size * (_AN_ENTRY + depth * _A_MULTIPLY)
    return size, seconds


def shapes_in(x: Any, depth: int = 4) -> Any:
    """Those of the arrays among some arguments. A long list has only its length."""
    if isinstance(x, (np.ndarray, Value)):
        return x.shape
    if type(x) not in (tuple, list, dict):
        return None
    if not depth or len(x) > 32:
        return len(x)
    return tuple([shapes_in(item, depth - 1) for item in (x.values() if type(x) is dict else x)])
