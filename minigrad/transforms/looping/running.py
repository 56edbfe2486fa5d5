"""Who takes a `Loop`: as for an op, the stand-in of the highest level among its operands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.loops import Loop, loop_trace
from ...core.modes import switched
from ...core.standin import Array, outermost
from .staging import ShapesOnly, Staged, example

Marks = list[bool]
TAKERS: dict[type, Callable[..., list[Array]]] = {
    Staged: lambda loop, operands, x: x.stage.record(functools.partial(run_loop, loop), operands)
}


def run_loop(loop: Loop, operands: Sequence[Array]) -> list[Array]:
    """The last carries, and then the stacked results."""
    taker = outermost(operands)
    for kind, take in TAKERS.items():
        if isinstance(taker, kind):
            return take(loop, operands, taker)
    # Without a trace, it is being run again for an eager backward.
    trace = loop_trace.get()
    return trace.loop(loop, operands) if trace else loop.in_python(operands)


def reached(
    loop: Loop, operands: Sequence[Array], marks: Marks, wrap: Any, is_marked: Any
) -> tuple[Marks, Marks]:
    """The step's arguments and results that marked operands reach, sooner or later.

    It tries the step on plain numbers, with `wrap` round the marked ones.
    """
    numbers, count = loop.arguments(list(map(example, operands))), loop.carries
    while True:
        with np.errstate(all="ignore"), switched(loop_trace, ShapesOnly()):
            results = loop.step([wrap(x) if mark else x for x, mark in zip(numbers, marks)])
        found = list(map(is_marked, results))
        carries = [old or new for old, new in zip(marks[:count], found)]
        if carries == marks[:count]:
            return marks, carries + found[count:]
        marks = carries + marks[count:]
