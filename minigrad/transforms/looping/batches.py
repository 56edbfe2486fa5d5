"""A batch of loops, as one loop whose step takes a batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import ops
from ...core.arrays import detached, gather
from ...core.loops import Loop
from ...core.standin import Array, new_level
from ...engine.value import Value
from ..batching import Batched
from .running import TAKERS, Marks, reached, run_loop


def _batched(loop: Loop, operands: Sequence[Array], batch: Batched) -> list[Array]:
    count, one = loop.carries, Batched(np.zeros(1), new_level())

    def differing(marks: Marks) -> tuple[Marks, Marks]:
        return reached(loop, operands, marks, lambda x: one.like(np.asarray(x)[None]), one.has)

    marks, results = differing(list(map(batch.has, operands)))
    if loop.gate is None or not marks[loop.gate]:
        return _over_rows(loop, operands, batch, marks, results, run_loop)
    # Each row stops by itself.
    wider, operands = _undoing(loop, operands)
    spares = wider.carries - count
    marks, results = [True] * wider.carries + marks[count:], [True] * (len(results) + spares)
    found = _over_rows(wider, operands, batch, marks, results, _while_any)
    return found[:count] + found[wider.carries :]


def _over_rows(
    loop: Loop, operands: Sequence[Array], batch: Batched, marks: Marks, results: Marks, run: Any
) -> list[Array]:
    """Run the loop on the rows of the marked operands."""
    count = loop.carries

    def step(arguments: list[Array]) -> list[Array]:
        rows = Batched(ops.broadcast_to(0.0, batch.count), new_level())
        found = loop.step([rows.like(x) if mark else x for x, mark in zip(arguments, marks)])
        return [rows.rows_of(x) if mark else x for x, mark in zip(found, results)]

    carries, sliced, shared = loop.parts(
        [batch.rows_of(x) if mark else x for x, mark in zip(operands, marks)]
    )
    sliced = [ops.swapaxes(x, 0, 1) if mark else x for x, mark in zip(sliced, marks[count:])]
    found = run(replace(loop, step=step), [*carries, *sliced, *shared])
    return [
        batch.like(x if i < count else ops.swapaxes(x, 0, 1)) if mark else x
        for i, (x, mark) in enumerate(zip(found, results))
    ]


def chosen(is_open: Array, these: Sequence[Array], those: Sequence[Array]) -> list[Array]:
    """`these` in the rows whose gate is open, and `those` in the others."""
    return [np.where(is_open, x, y) for x, y in zip(these, those)]


def of_a_live_row(x: Array, is_open: Array) -> Array:
    """What `x` is in the first row whose gate is open, as a constant that any row can borrow."""
    if isinstance(x, Value):
        return of_a_live_row(x.snapshot(), is_open)
    if not (isinstance(x, Batched) and isinstance(is_open, Batched)):
        return detached(x)
    if x.level > is_open.level:
        return x.like(of_a_live_row(x.rows, is_open))
    row = gather(detached(x.rows), np.argmax(is_open.rows)) if is_open.has(x) else x
    return of_a_live_row(row, np.any(is_open.rows))


def _undoing(loop: Loop, operands: Sequence[Array]) -> tuple[Loop, list[Array]]:
    """A loop whose step all rows take, and that undoes it for those whose gate is shut.

    Such a row is given numbers that suit the step, so that it neither raises nor makes a NaN:
    those of its own last step, which spare carries keep, or if it took none, a live row's.
    """
    gate, count = loop.gate, loop.carries
    assert gate is not None
    is_forward = gate < count  # a backward loop finds the numbers that the forward one was given
    fed = [i for i in range(count) if is_forward and i not in (gate, loop.ungated, *loop.row_gates)]

    def step(arguments: list[Array]) -> list[Array]:
        given = arguments[:count] + arguments[count + len(fed) :]
        is_open = given[gate]
        for i, spare in zip(fed, arguments[count:]):
            given[i] = np.where(is_open, given[i], spare)
        found = loop.step(given)
        carries, rows = chosen(is_open, found[:count], arguments), found[count:]
        if loop.ungated is not None:
            carries[loop.ungated] = found[loop.ungated]
        if not is_forward:
            rows = chosen(is_open, rows, [np.zeros((), np.result_type(x)) for x in rows])
        return [*carries, *(detached(given[i]) for i in fed), *rows]

    starts = operands[gate] if is_forward else operands[gate][0]
    spares = [of_a_live_row(operands[i], starts) for i in fed]
    carries, sliced, shared = loop.parts(operands)
    shared = [
        np.where(starts, x, of_a_live_row(x, starts)) if _is_beside(x, starts) else x
        for x in shared
    ]
    wider = replace(loop, step=step, carries=count + len(fed))
    return wider, [*carries, *spares, *sliced, *shared]


def _is_beside(x: Array, rows: Array) -> bool:
    return isinstance(rows, Batched) and rows.has(x)


def _while_any(loop: Loop, operands: list[Array]) -> list[Array]:
    """Run a loop whose gate is a batch, with one more operand: whether any row's is open."""
    gate, count = loop.gate, loop.carries
    assert gate is not None
    is_carry = gate < count

    def step(arguments: list[Array]) -> list[Array]:
        found = loop.step(arguments[:count] + arguments[count + 1 :])
        return [*found[:count], np.any(found[gate]), *found[count:]] if is_carry else found

    if is_carry:
        wider = replace(loop, carries=count + 1, row_gates=(*loop.row_gates, gate))
    else:
        wider = replace(loop, sliced=loop.sliced + 1)
    wider = replace(wider, step=step, gate=count)
    found = run_loop(wider, [*operands[:count], np.any(operands[gate], axis=-1), *operands[count:]])
    return found[:count] + found[count + is_carry :]


TAKERS[Batched] = _batched
