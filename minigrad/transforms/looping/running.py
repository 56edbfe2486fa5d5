"""Who takes a `Loop`: as for an op, the stand-in of the highest level among its operands.

Each passes a loop on to the level below, until the last one reaches the compiler's trace. A batch
of loops is one loop whose step takes a batch. For Values, a loop is one node of the graph, which
keeps the carries of each step. Its derivatives are loops too: their step runs the first one's again
on Values of a new level, and so has derivatives of its own.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import ops
from ...core.arrays import copied, detached, gather, numpy_float, unboxed
from ...core.loops import Loop, loop_trace
from ...core.modes import recording, switched
from ...core.op import Op
from ...core.presuming import is_on_trial
from ...core.standin import Array, new_level, outermost
from ...engine.accumulate import fitted
from ...engine.backward import backpropagate, chain_rule
from ...engine.graph import Leaf, Result
from ...engine.masks import Masked, Masks
from ...engine.nested import is_at, value_at
from ...engine.squares import smoothed
from ...engine.value import Value
from ..batching import Batched
from ..forward import TANGENTS
from ..tape import Tape
from .staging import ShapesOnly, Staged, example, require

Marks = list[bool]
_NEEDS_A_LIMIT = (
    "a gradient through a compiled while_loop keeps every step, so it must know how many there "
    "may be. Give it max_steps."
)


def run_loop(loop: Loop, operands: Sequence[Array]) -> list[Array]:
    """The last carries, and then the stacked results."""
    taker = outermost(operands)
    if isinstance(taker, Staged):
        return taker.stage.record(functools.partial(run_loop, loop), operands)
    if isinstance(taker, Batched):
        return _batched(loop, operands, taker)
    if isinstance(taker, Value):
        return _recorded(loop, operands, taker)
    trace = loop_trace.get()  # with none, the loop is being run again for an eager backward
    return trace.loop(loop, operands) if trace else loop.in_python(operands)


def _reached(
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


def _batched(loop: Loop, operands: Sequence[Array], batch: Batched) -> list[Array]:
    count, one = loop.carries, Batched(np.zeros(1), new_level())
    marks = list(map(batch.has, operands))
    marks, results = _reached(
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
        carries = [np.where(is_open, new, old) for new, old in zip(found[:count], arguments)]
        rows = found[count:]
        if loop.ungated is not None:
            carries[loop.ungated] = found[loop.ungated]
        if not is_forward:
            rows = [np.where(is_open, x, np.zeros((), np.result_type(x))) for x in rows]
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


class RecordedLoop:
    """A loop node's one setting. After the loop's results come its carries, as steps found them."""

    def __init__(self, loop: Loop, level: float, active: Marks, varying: Marks) -> None:
        self.loop, self.level = loop, level
        self.active, self.varying = active, varying  # a step's arguments and results with gradients


def _with_history(*args: Array, run: RecordedLoop) -> tuple[Array, ...]:
    loop = run.loop
    keeping = replace(loop, step=lambda given: loop.step(given) + given[: loop.carries])
    return tuple(run_loop(loop if loop.length is None else keeping, args))


def _recorded(loop: Loop, operands: Sequence[Array], taker: Value) -> list[Array]:
    level, trial = taker.level, new_level()
    parents = [x.node if is_at(level, x) and recording.get() else None for x in operands]
    args = [numpy_float(x.snapshot()) if is_at(level, x) else copied(x) for x in operands]

    def spread(marks: Marks, is_marked: Callable[[Any], bool]) -> tuple[Marks, Marks]:
        leaf = Leaf() if any(parents) else None
        return _reached(loop, args, marks, lambda x: value_at(trial, x, leaf), is_marked)

    _, are_values = spread([is_at(level, x) for x in operands], functools.partial(is_at, trial))
    if not any(parents):
        pairs = zip(run_loop(loop, args), are_values)
        return [taker.wrap(unboxed(x), None) if mark else x for x, mark in pairs]
    active, varying = spread(list(map(bool, parents)), lambda x: is_at(trial, x) and bool(x.node))
    run = RecordedLoop(loop, level, active, varying)
    found = _with_history(*args, run=run)
    nodes = Result(LOOP, parents, args, {"run": run}, found).outputs()
    return [
        taker.wrap(unboxed(x), node if varies else None) if is_value else x
        for x, node, is_value, varies in zip(found, nodes, are_values, varying)
    ]


def _chosen(items: Sequence[Any], marks: Marks) -> list[Any]:
    return [item for item, mark in zip(items, marks) if mark]


def _or_zeros(x: Array | None, like: Array) -> Array:
    return np.zeros(like.shape, like.dtype)[()] if x is None else numpy_float(x)


def _on_values(run: RecordedLoop, arguments: list[Array]) -> tuple[list[Any], list[Any]]:
    """A step's arguments and results, where the active ones are Values of a new level."""
    level = new_level()
    given = [value_at(level, x, Leaf()) if mark else x for x, mark in zip(arguments, run.active)]
    found = zip(run.loop.step(given), run.varying)
    return given, [
        value_at(level, x, None) if mark and not is_at(level, x) else x for x, mark in found
    ]


def _tape(outputs: list[Value], inputs: list[Value]) -> Tape:
    """A tape whose seed, and whose tangent, is a list with an item for each output."""
    node = Result(_TOGETHER, [x.node for x in outputs], [x.snapshot() for x in outputs], {}, ())
    return Tape(inputs[0].wrap(0.0, node), inputs)


def _pulled(outputs: list[Value], inputs: list[Any], seeds: list[Masked]) -> list[Masked]:
    tape = _tape(outputs, inputs)
    order = smoothed(tape.order, tape.ends)
    masks = Masks(order, None, True, tape.ends)
    pull: Any = backpropagate.__wrapped__  # type: ignore[attr-defined]
    grads = pull(order, seeds, masks.around(chain_rule), tape.ends) if order else {}
    found = [Masked(grads[x.node], masks.of(x.node)) if x.node in grads else None for x in inputs]
    return list(map(_filled, found, inputs))


def _filled(g: Masked | None, like: Array) -> Masked:
    """A gradient and a mask that are both arrays."""
    if g is None or g.used is None:
        return Masked(_or_zeros(g and g.grad, like), np.full(like.shape, g is not None)[()])
    return Masked(numpy_float(g.grad), g.used)


def _backward(
    g: Sequence[Masked | None], out: Sequence[Array], *operands: Array, run: RecordedLoop
) -> list[Any]:
    """A loop the other way. It carries the carries' gradients, and totals for the shared.

    Masks that go from step to step would slow every loop. So they come along only once a
    derivative has been NaN without them.
    """
    loop, trace = run.loop, loop_trace.get()
    if loop.length is None:
        if trace:
            trace.fail(_NEEDS_A_LIMIT)
        raise RuntimeError(_NEEDS_A_LIMIT)
    (carried, sliced, shared), (_, xs, others) = loop.parts(run.active), loop.parts(operands)
    # At a higher order every result comes as a Value, even one that has no gradient.
    history = zip(out[len(run.varying) :], carried)
    steps = [*(x.snapshot() if not mark and is_at(run.level, x) else x for x, mark in history), *xs]
    # A step is seeded at its carries, at its rows of the results, and at its row of the history.
    count, moving, stacked = loop.carries, sum(carried), sum(sliced)
    arriving = [m and x is not None for x, m in zip(g[count:], run.varying[count:] + carried)]
    first = _chosen(list(map(_filled, g, out[:count])), carried)
    first += [_filled(None, x) for x in _chosen(others, shared)]
    rows = [_filled(*pair) for pair in _chosen(list(zip(g, out))[count:], arriving)]
    width = 2 if trace is None or trace.masks_loops else 1

    def packed(grads: list[Masked]) -> list[Array]:
        return [x for each in grads for x in (each.grad, each.used)[:width]]

    def unpacked(arrays: list[Array]) -> list[Masked]:
        return [Masked(*arrays[i : i + width]) for i in range(0, len(arrays), width)]

    def step(arguments: list[Array]) -> list[Array]:
        state, row, same = back.parts(arguments)
        before, seeds = unpacked(state), unpacked(row[len(steps) :])
        with switched(recording, True):
            given, results = _on_values(run, row[: len(steps)] + same)
            outputs = _chosen(results + given[:count], carried + arriving)
            grads = _pulled(outputs, _chosen(given, run.active), before[:moving] + seeds)
        totals = [old + new for old, new in zip(before[moving:], grads[moving + stacked :])]
        return packed(grads[:moving] + totals + grads[moving : moving + stacked])

    size = width * len(first)
    gate = None if loop.gate is None else size + loop.gate
    back = Loop(step, size, len(steps) + width * len(rows), loop.length, not loop.reverse, gate)
    back = replace(back, takes_any_numbers=loop.takes_any_numbers)
    found = unpacked(run_loop(back, [*packed(first), *steps, *packed(rows), *others]))
    grads = iter(found[:moving] + found[len(first) :] + found[moving : len(first)])
    return [next(grads) if mark else None for mark in run.active]


def _forward(
    given: list[Array | None], *operands: Array, run: RecordedLoop
) -> tuple[Array | None, ...]:
    """The loop again, with a tangent after the operands of each part."""
    loop, count = run.loop, run.loop.carries
    carried, sliced, _ = loop.parts(run.active)
    moving, parts = sum(carried), loop.parts(operands)
    tangents = [_or_zeros(*pair) if m else None for *pair, m in zip(given, operands, run.active)]

    def step(arguments: list[Array]) -> list[Array]:
        pairs = list(zip(both.parts(arguments), map(len, parts)))
        numbers = [x for part, size in pairs for x in part[:size]]
        changes = [x for part, size in pairs for x in part[size:]]
        with switched(recording, True):
            inputs, results = _on_values(run, numbers)
            outputs = _chosen(results, run.varying)
            found = _tape(outputs, _chosen(inputs, run.active)).push(changes, record=False)
        found = found if type(found) is list else [None] * len(outputs)
        found = [fitted(_or_zeros(x, y), y) for x, y in zip(found, outputs)]
        return loop.step(numbers)[:count] + found + (changes[:moving] if loop.length else [])

    gate = loop.gate if loop.gate is None or loop.gate < count else loop.gate + moving
    both = replace(
        loop, step=step, gate=gate, carries=count + moving, sliced=loop.sliced + sum(sliced)
    )
    pairs = zip(parts, loop.parts(tangents))
    found = run_loop(both, [x for own, more in pairs for x in own + more if x is not None])
    changes, marks = iter(found[count:]), run.varying + (carried if loop.length else [])
    return tuple(next(changes) if mark else None for mark in marks)


def _without_nan(derivatives: list[Array]) -> None:
    """If a loop's derivative is NaN, `jit` traces again with more care, to see if it must be."""
    for x in derivatives if loop_trace.get() else ():
        require(x == x, FloatingPointError, "a derivative through the loop is NaN")


LOOP = Op("loop", _with_history, [_backward], joint=True, after_pass=_without_nan)
_TOGETHER = Op("together", list, [lambda g, out, *args: g], joint=True)
TANGENTS.update({LOOP: _forward, _TOGETHER: lambda given, *args: given})
