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
from ...core.refusals import call_strictly, refusal_behind
from ...core.standin import Array, new_level
from ...core.trees import leaves, mapped, rebuilt
from ...engine.nested import value_at
from ...engine.value import Value
from ...random import stream
from ..batching import Batched
from .carries import Carry, own
from .effects import leaves_no_mark
from .staging import OF_THE_NUMBERS

Run = Callable[[Carry], tuple[Any, Any]]


def in_attempts(run: Run, carry: Carry, users: list[Any], staged: Run | None = None) -> Any:
    """The last carry and the other result of `run`. `users` are the user's functions in that.

    `staged` is the same loop with its body staged. Only there can a row of a batch that has
    finished borrow what the body closes over, so it is the last resort if such a row raises.
    """
    refused: list[Any] = []  # the stand-ins that the carry could not hold
    newest, rewind = new_level(), rewinder(stream.get())
    trace = unrolling.get() or loop_trace.get()
    if tracing := None if in_a_body.get() else getattr(trace, "writable", None):
        carry.own = functools.partial(_lifted, refused, tracing)

    def again(run: Run = run) -> tuple[Any, Any]:
        rewind()
        carry.own = functools.partial(_lifted, refused, tracing)
        return call_strictly(run, carry)

    while True:
        try:
            return _lowered(again(), carry.tree) if refused else call_strictly(run, carry)
        except (TypeError, ValueError, IndexError) as error:
            kind: Any = getattr(refusal_behind(error), "stand_in", None)
            if kind is None and staged and isinstance(error, OF_THE_NUMBERS):
                if grad_level.get() > 1 and leaves_no_mark(again, users):  # inside vmap
                    with contextlib.suppress(TypeError, FloatingPointError):
                        return again(staged)
            is_from_outside = isinstance(kind, (Value, Batched)) and kind.level <= newest
            if not is_from_outside or _times(refused, kind.level) == 2:
                raise
            if not leaves_no_mark(again, users):
                error.add_note(
                    f"{carry.loop} could not start again with a carry that can hold it, since its "
                    "body changes something outside it, or draws from a generator."
                )
                raise
            refused.append(kind)
            refused.sort(key=lambda x: x.level)


def rewinder(state: Any) -> Callable[[], None]:
    """A function that puts a random stream back to where it is now."""
    try:
        return functools.partial(setattr, state, "words", object.__getattribute__(state, "words"))
    except AttributeError:  # inside vmap or a body, it is made from the outer one when needed
        rewind_outer = rewinder(state.outer)

    def rewind() -> None:
        with contextlib.suppress(AttributeError):
            del state.words
        rewind_outer()

    return rewind


def _times(refused: list[Any], level: float) -> int:
    return sum(kind.level == level for kind in refused)


def _lifted(refused: list[Any], tracing: Any, x: Any, is_a_row: bool = False) -> Any:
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


def _lowered(results: tuple[Any, Any], init: Any) -> tuple[Any, Any]:
    """A lifted array into which no Value was ever written is plain again."""

    def plain(x: Array, first: Array = None) -> Array:
        while isinstance(x, Value) and x.node is None and x.shape and not isinstance(first, Value):
            x = x.data if x.level == 1 else x.raw
        return x

    last, other = results
    return rebuilt(last, map(plain, leaves(last), leaves(init))), mapped(plain, other)
