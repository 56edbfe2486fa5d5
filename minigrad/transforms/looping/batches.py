"""A batch of loops, as one loop whose step takes a batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ... import ops
from ...core.arrays import detached, gather
from ...core.loops import Loop
from ...core.presuming import is_on_trial
from ...core.standin import Array, new_level
from ...engine.value import Value
from ..batching import Batched
from .running import TAKERS, reached, run_loop


def _batched(loop: Loop, operands: Sequence[Array], batch: Batched) -> list[Array]:
    count, one = loop.carries, Batched(np.zeros(1), new_level())
    marks = list(map(batch.has, operands))
    marks, results = reached(
        loop, operands, marks, lambda x: one.like(np.asarray(x)[None]), one.has
    )
    if has_gates := loop.gate is not None and marks[loop.gate]:  # each row stops by itself
        loop, operands = _undoing(loop, operands, batch)
        marks = [i < count or batch.has(x) for i, x in enumerate(operands)]
        results = [True] * len(results)

    def step(arguments: list[Array]) -> list[Array]:
        rows = Batched(ops.broadcast_to(0.0, batch.count), new_level())
        found = loop.step([rows.like(x) if mark else x for x, mark in zip(arguments, marks)])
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


def chosen(is_open: Array, these: Sequence[Array], those: Sequence[Array]) -> list[Array]:
    """`these` in the rows whose gate is open, and `those` in the others."""
    return [np.where(is_open, x, y) for x, y in zip(these, those)]


def borrowed(x: Array, starts: Array) -> Array:
    """`x`, in which each row that takes no step has the numbers of one that does."""
    return np.where(starts, x, _of_a_live_row(x, starts))


def _of_a_live_row(x: Array, is_open: Array) -> Array:
    """What `x` is in the first row whose gate is open, as a constant."""
    if isinstance(x, Value):
        return _of_a_live_row(x.snapshot(), is_open)
    if not (isinstance(x, Batched) and isinstance(is_open, Batched)):
        return x
    if x.level > is_open.level:
        return x.like(_of_a_live_row(x.rows, is_open))
    row = gather(detached(x.rows), np.argmax(is_open.rows)) if is_open.has(x) else x
    return _of_a_live_row(row, np.any(is_open.rows))


def _undoing(loop: Loop, operands: Sequence[Array], batch: Batched) -> tuple[Loop, list[Array]]:
    """A loop whose step all rows take, and that undoes it for those whose gate is shut.

    Such a row takes the first step again, whose numbers suit it, and so it neither raises nor
    makes a NaN. The carries for that are more shared operands. A step that cannot raise does
    without them, until a derivative has been NaN.
    """
    gate, count, size = loop.gate, loop.carries, len(operands)
    assert gate is not None
    is_forward = gate < count  # a backward loop finds the numbers that the forward one was given
    is_quick = loop.takes_any_numbers and is_on_trial()
    kept = gate, loop.ungated, *loop.row_gates
    fed = [i for i in range(count) if is_forward and not is_quick and i not in kept]

    def step(arguments: list[Array]) -> list[Array]:
        given, is_open = arguments[:size], arguments[gate]
        for i, first in zip(fed, arguments[size:]):
            given[i] = np.where(is_open, given[i], first)
        found = loop.step(given)
        carries, rows = chosen(is_open, found[:count], arguments), found[count:]
        if loop.ungated is not None:
            carries[loop.ungated] = found[loop.ungated]
        if not is_forward:
            rows = chosen(is_open, rows, [np.zeros((), np.result_type(x)) for x in rows])
        return carries + rows

    if is_quick:
        return replace(loop, step=step), list(operands)
    starts = operands[gate] if is_forward else operands[gate][0]
    carries, sliced, shared = loop.parts(operands)
    shared += [detached(carries[i]) for i in fed]
    shared = [borrowed(x, starts) if batch.has(x) and batch.has(starts) else x for x in shared]
    return replace(loop, step=step), [*carries, *sliced, *shared]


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
