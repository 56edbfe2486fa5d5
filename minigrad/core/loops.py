"""`Loop`: what `scan` and `while_loop` hand to the compiler."""

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .memory import fits_in_memory
from .overridables import gather
from .standin import Array

Item = TypeVar("Item")

loop_trace: ContextVar[Any] = ContextVar("loop_trace", default=None)  # it takes loops whole
unrolling: ContextVar[Any] = ContextVar("unrolling", default=None)  # a trace that takes each step
in_a_body: ContextVar[bool] = ContextVar("in_a_body", default=False)  # that runs once for all
is_repeat: ContextVar[bool] = ContextVar("is_repeat", default=False)  # of a step, for a derivative
MOST_IN_PYTHON = 5_000  # operations in all the steps of a loop; more are worth native code
IS_NAN = "a derivative through the loop is NaN"


class Unsolved(RuntimeError):
    """A solver found no answer for these numbers. A line search may go on to try others."""


@dataclass
class Room:
    """How many steps of a `while_loop` a gradient keeps. `jit` traces again if it needs more."""

    steps: int = 256
    is_short: bool = False  # of some loop's `max_steps`


room: ContextVar[Room | None] = ContextVar("room", default=None)


def lack_of_memory(size: int) -> str:
    """Why a loop cannot stack this many bytes, or "" if it may."""
    if fits_in_memory(size):
        return ""
    problem = f"a loop would keep {size / 1e9:,.0f} GB, which is more than this machine's memory"
    return f"{problem}: return less from each step, or take fewer steps."


@dataclass(eq=False, repr=False)
class Loop:
    """A step that depends on its arguments alone, and how often to take it.

    The operands are the first carries, the arrays with a row for each step, and those that all
    steps share. `step` takes a list of the carries, those rows and the shared arrays. It gives a
    list of the next carries, and then a row of each stacked result.
    """

    step: Callable[[list[Array]], list[Array]]
    carries: int
    sliced: int
    length: int | None  # None for no limit
    reverse: bool = False
    gate: int | None = None  # where that argument is false, a step keeps the carries and gives 0s
    ungated: int | None = None  # a carry that moves on for as long as any row of a batch does
    row_gates: tuple[int, ...] = ()  # in a batch of loops, the carries that say which rows go on
    takes_any_numbers: bool = False  # no numbers can make its step raise, or go on for ever
    is_a_stretch: bool = False  # of a longer loop, which copies its carries for each one
    buffers: tuple[int, ...] = ()  # carries of which a step reads only a few entries

    def parts(self, operands: Sequence[Item]) -> tuple[list[Item], list[Item], list[Item]]:
        """The carries, the sliced and the shared."""
        items, end = list(operands), self.carries + self.sliced
        return items[: self.carries], items[self.carries : end], items[end:]

    def arguments(self, operands: Sequence[Array], row: int | None = None) -> list[Array]:
        """What the step is given at this row, or else at one that it is sure to take, if any."""
        carries, sliced, shared = self.parts(operands)
        row = -(self.reverse and self.gate is None) if row is None else row
        return [*carries, *(gather(x, row) for x in sliced), *shared]

    def in_python(self, operands: Sequence[Array]) -> list[Array]:
        """The last carries and the stacked results, step by step."""
        operands, count, length = list(operands), self.carries, self.length
        rows: dict[int, list[Array]] = {}
        for row in itertools.count() if length is None else range(length)[:: 1 - 2 * self.reverse]:
            arguments = self.arguments(operands, row)
            if self.gate is None or arguments[self.gate]:
                results = self.step(arguments)
                operands[:count], rows[row if length else 0] = results[:count], results[count:]
            elif self.gate < count:
                break
        some = next(iter(rows.values())) if rows else self.step(self.arguments(operands))[count:]
        zeros = list(map(np.zeros_like, some))
        columns = zip(*(rows.get(row, zeros) for row in range(length or 0)))
        return operands[:count] + list(map(np.stack, columns))
