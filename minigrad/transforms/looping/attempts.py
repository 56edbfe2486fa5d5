"""Runs a loop in Python, and starts it again if it was refused for a reason that can be removed.

A plain array cannot hold a Value or a batch, and nothing tells beforehand that a body will write
one into its carry. So the loop runs until that is refused, and then *lifts* its carry to that kind.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import shape_of
from ...core.loops import in_a_body, loop_trace, unrolling
from ...core.modes import grad_level
from ...core.standin import Array, CannotHold, new_level
from ...core.trees import leaves, mapped, rebuilt
from ...engine.nested import value_at
from ...engine.value import Value
from ..batching import Batched
from .carries import Carry, own
from .effects import leaves_no_mark, rewinder
from .staging import OF_THE_NUMBERS

Run = Callable[[Carry], tuple[Any, Any]]


def in_attempts(run: Run, carry: Carry, users: list[Any], staged: Run | None = None) -> Any:
    """The last carry and the other result of `run`. `users` are the user's functions in that.

    `staged` is the same loop with its body staged. Only there can a row of a batch that has
    finished borrow what the body closes over, so it is the last resort if such a row raises.
    """
    refused: list[Any] = []  # the stand-ins that the carry could not hold
    tried: list[Run] = []
    newest, rewind, first = new_level(), rewinder(), carry.items
    trace = unrolling.get() or loop_trace.get()
    tracing = trace.writable if hasattr(trace, "writable") and not in_a_body.get() else None

    def attempt(run: Run = run) -> tuple[Any, Any]:
        if tried:
            rewind()
        tried.append(run)
        if refused or tracing:
            carry.own = functools.partial(_lifted, refused, tracing, False)
            carry.own_row = functools.partial(_lifted, refused, tracing, True)
        return run(carry.holding(first))

    while True:
        try:
            last, other = attempt()
            break
        except (TypeError, ValueError, IndexError) as error:
            kind = _refused(error)
            if kind is None and staged and isinstance(error, OF_THE_NUMBERS):
                if grad_level.get() > 1 and leaves_no_mark(attempt, users):  # inside vmap
                    with contextlib.suppress(TypeError, FloatingPointError):
                        return attempt(staged)
            if kind is None or kind.level > newest or _times(refused, kind.level) == 2:
                raise
            if not leaves_no_mark(attempt, users):
                error.add_note(
                    f"{carry.loop} could not start again with a carry that can hold it, since its "
                    "body changes something outside it, or draws from a generator."
                )
                raise
            refused.append(kind)
            refused.sort(key=lambda x: x.level)
    if refused:
        pairs = zip(leaves(last), leaves(carry.tree))
        last = rebuilt(last, (x if isinstance(y, Value) else _lowered(x) for x, y in pairs))
        other = mapped(_lowered, other)
    return last, other


def _times(refused: list[Any], level: float) -> int:
    return sum(kind.level == level for kind in refused)


def _refused(error: BaseException | None) -> Any:
    """The stand-in that could not be written. NumPy may have raised its own error over ours."""
    while error is not None and not isinstance(error, CannotHold):
        error = error.__cause__
    return error.stand_in if error and isinstance(error.stand_in, (Value, Batched)) else None


def _lifted(refused: list[Any], tracing: Any, is_a_row: bool, x: Any) -> Any:
    """The floats of a carry are lifted first. Integers and rows wait for a second refusal."""
    x = own(x)
    if not shape_of(x):
        return x
    if tracing and type(x) is np.ndarray:
        x = tracing(x)  # a trace cannot start again, but lets Python read a constant
    for kind in refused:
        is_float = x.dtype.kind == "f"
        is_due = (is_float and not is_a_row) or _times(refused, kind.level) == 2
        if is_due and getattr(x, "level", 0) < kind.level:
            if isinstance(kind, Batched):
                x = kind.like(kind.rows_of(x))
            elif is_float:
                x = value_at(kind.level, x, None)
    return x


def _lowered(x: Array) -> Array:
    """A lifted array into which no Value was ever written is plain again."""
    while isinstance(x, Value) and x.node is None and x.shape:
        x = x.data if x.level == 1 else x.raw
    return x
