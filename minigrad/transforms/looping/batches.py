"""A batch of loops, as one loop whose step takes a batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ... import ops
from ...core.loops import Loop
from ...core.standin import Array, new_level
from ..batching import Batched
from .running import TAKERS, Marks, reached, run_loop


def _batched(loop: Loop, operands: Sequence[Array], batch: Batched) -> list[Array]:
    count, one = loop.carries, Batched(np.zeros(1), new_level())

    def differing(marks: Marks) -> tuple[Marks, Marks]:
        return reached(loop, operands, marks, lambda x: one.like(np.asarray(x)[None]), one.has)

    marks, results = differing(list(map(batch.has, operands)))
    if has_gates := loop.gate is not None and marks[loop.gate]:  # each row stops by itself
        marks, results = [mark or i < count for i, mark in enumerate(marks)], [True] * len(results)

    def step(arguments: list[Array]) -> list[Array]:
        rows = Batched(ops.broadcast_to(0.0, batch.count), new_level())
        given = [rows.like(x) if mark else x for x, mark in zip(arguments, marks)]
        found = _gated(loop, given) if has_gates else loop.step(given)
        return [rows.rows_of(x) if mark else x for x, mark in zip(found, results)]

    carries, sliced, shared = loop.parts(
        [batch.rows_of(x) if mark else x for x, mark in zip(operands, marks)]
    )
    sliced = [ops.swapaxes(x, 0, 1) if mark else x for x, mark in zip(sliced, marks[count:])]
    run = _while_any if has_gates else run_loop
    found = run(replace(loop, step=step), [*carries, *sliced, *shared])
    return [
        batch.like(x if i < count else ops.swapaxes(x, 0, 1)) if mark else x
        for i, (x, mark) in enumerate(zip(found, results))
    ]


def _gated(loop: Loop, arguments: list[Array]) -> list[Array]:
    """A step that all rows take, and that is undone for those whose gate is shut."""
    assert loop.gate is not None
    is_open, found = arguments[loop.gate], loop.step(arguments)
    for i, x in enumerate(found):
        if i < loop.carries and i != loop.ungated:
            found[i] = np.where(is_open, x, arguments[i])
        # A while loop stacks only its carries, for a backward loop. Zeros might not suit its step.
        elif i >= loop.carries and loop.gate >= loop.carries:
            found[i] = np.where(is_open, x, np.zeros((), np.result_type(x)))
    return found


def _while_any(loop: Loop, operands: list[Array]) -> list[Array]:
    """Run a loop whose gate is a batch, with one more operand: whether any row's is open."""
    gate, count = loop.gate, loop.carries
    assert gate is not None
    is_carry = gate < count

    def step(arguments: list[Array]) -> list[Array]:
        found = loop.step(arguments[:count] + arguments[count + 1 :])
        return [*found[:count], np.any(found[gate]), *found[count:]] if is_carry else found

    wider = replace(
        loop, step=step, gate=count, carries=count + is_carry, sliced=loop.sliced + (not is_carry)
    )
    found = run_loop(wider, [*operands[:count], np.any(operands[gate], axis=-1), *operands[count:]])
    return found[:count] + found[count + is_carry :]


TAKERS[Batched] = _batched
