"""How each kind of stand-in takes a `Loop`. Its batch and its derivatives are loops again."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import copied, numpy_float, shape_of, unboxed
from ..core.loops import Loop, loop_trace
from ..core.modes import recording, switched
from ..core.op import Op
from ..core.standin import Array, new_level, outermost
from ..engine.accumulate import fitted
from ..engine.graph import Leaf, Result
from ..engine.nested import is_at, value_at
from ..engine.value import Value
from .batching import Batched
from .forward import TANGENTS
from .staging import Staged, converted, example, require
from .tape import Tape

Marks = list[bool]


def run_loop(loop: Loop, operands: Sequence[Array]) -> list[Array]:
    """The last carries and the stacked results. The stand-in of the highest level takes it."""
    taker = outermost(operands)
    if isinstance(taker, Staged):
        return taker.stage.record(functools.partial(run_loop, loop), operands)
    if isinstance(taker, Batched):
        return _batched(loop, operands, taker)
    if isinstance(taker, Value):
        return _recorded(loop, operands, taker)
    if trace := loop_trace.get():
        return trace.loop(loop, operands)
    found = loop.step(loop.arguments(operands))  # only the shapes are wanted, as for an example
    stacked = (np.broadcast_to(y, (loop.length, *shape_of(y))) for y in found[loop.carries :])  # type: ignore[arg-type]
    return [*found[: loop.carries], *stacked]


def _reached(
    loop: Loop, operands: Sequence[Array], marks: Marks, wrap: Any, is_marked: Any
) -> tuple[Marks, Marks]:
    """The step's arguments and results that marked operands reach, sooner or later."""
    numbers = loop.arguments(list(map(example, operands)))
    while True:
        with np.errstate(all="ignore"), switched(loop_trace, None):
            results = loop.step([wrap(x) if mark else x for x, mark in zip(numbers, marks)])
        found, count = list(map(is_marked, results)), loop.carries
        carries = [old or new for old, new in zip(marks[:count], found)]
        if carries == marks[:count]:
            return marks, carries + found[count:]
        marks = carries + marks[count:]


def _batched(loop: Loop, operands: Sequence[Array], batch: Batched) -> list[Array]:
    marks, count, gate = list(map(batch.has, operands)), loop.carries, loop.gate
    one = Batched(np.zeros(1), new_level())

    def reached(marks: Marks) -> tuple[Marks, Marks]:
        return _reached(loop, operands, marks, lambda x: one.like(np.asarray(x)[None]), one.has)

    marks, results = reached(marks)
    if rows_differ := gate is not None and marks[gate]:  # in when they stop
        marks, results = reached([mark or i < count for i, mark in enumerate(marks)])
        results = [True] * len(results)

    def step(arguments: list[Array]) -> list[Array]:
        rows = Batched(ops.broadcast_to(0.0, batch.count), new_level())
        given = [rows.like(x) if mark else x for x, mark in zip(arguments, marks)]
        found = loop.step(given)
        if rows_differ:
            # What a gate that is a carry lets be stacked is only for a backward loop to skip.
            others = given[:count] + [None if gate < count else 0] * len(found)  # type: ignore
            found = [
                x if old is None or i == loop.ungated else np.where(given[gate], x, _like(old, x))  # type: ignore[index]
                for i, (x, old) in enumerate(zip(found, others))
            ]
        return [rows.rows_of(x) if mark else x for x, mark in zip(found, results)]

    carries, sliced, shared = loop.parts(
        [batch.rows_of(x) if mark else x for x, mark in zip(operands, marks)]
    )
    sliced = [ops.swapaxes(x, 0, 1) if mark else x for x, mark in zip(sliced, marks[count:])]
    run = _while_any if rows_differ else run_loop
    found = run(replace(loop, step=step), [*carries, *sliced, *shared])
    return [
        batch.like(x if i < count else ops.swapaxes(x, 0, 1)) if mark else x
        for i, (x, mark) in enumerate(zip(found, results))
    ]


def _like(x: Array, model: Array) -> Array:
    return np.result_type(example(model)).type(x) if type(x) is int else x


def _while_any(loop: Loop, operands: list[Array]) -> list[Array]:
    """Run a loop whose gate is a batch, with one more operand: whether any row's is open."""
    gate, count = loop.gate, loop.carries
    assert gate is not None
    is_carry = gate < count

    def step(arguments: list[Array]) -> list[Array]:
        found = loop.step(arguments[:count] + arguments[count + 1 :])
        return [*found[:count], np.any(found[gate]), *found[count:]] if is_carry else found

    sizes = {"carries": count + is_carry, "sliced": loop.sliced + (not is_carry)}
    operands = [*operands[:count], np.any(operands[gate], axis=-1), *operands[count:]]
    found = run_loop(replace(loop, step=step, gate=count, **sizes), operands)  # type: ignore[arg-type]
    return found[:count] + found[count + is_carry :]


def _recorded(loop: Loop, operands: Sequence[Array], taker: Value) -> list[Array]:
    """One node for the whole loop. It keeps the carries of each step, and nothing else."""
    level, count, trial = taker.level, loop.carries, new_level()
    are_values = [is_at(level, x) for x in operands]
    parents = [x.node if is_at(level, x) and recording.get() else None for x in operands]
    args = [numpy_float(x.snapshot()) if is_at(level, x) else copied(x) for x in operands]

    def reached(marks: Marks, is_marked: Callable[[Any], bool]) -> tuple[Marks, Marks]:
        return _reached(loop, args, marks, lambda x: value_at(trial, x, Leaf()), is_marked)

    _, give_values = reached(are_values, functools.partial(is_at, trial))
    if not any(parents):
        pairs = zip(run_loop(loop, args), give_values)
        return [taker.wrap(unboxed(x), None) if mark else x for x, mark in pairs]
    active, varying = reached(list(map(bool, parents)), lambda x: is_at(trial, x) and bool(x.node))

    def step(arguments: list[Array]) -> list[Array]:
        return loop.step(arguments) + arguments[:count]

    found = run_loop(loop if loop.length is None else replace(loop, step=step), args)
    settings = {"loop": loop, "active": active, "varying": varying, "kept": found[len(varying) :]}
    out = tuple(x if shape_of(x) else converted(x, np.result_type(example(x))) for x in found)
    nodes = Result(LOOP, parents, args, settings, out).outputs()
    return [
        taker.wrap(unboxed(x), node if varies else None) if is_value else x
        for x, node, is_value, varies in zip(found, nodes, give_values, varying)
    ]


def _chosen(items: Sequence[Any], marks: Marks) -> list[Any]:
    return [item for item, mark in zip(items, marks) if mark]


def _or_zeros(x: Array | None, like: Array) -> Array:
    return np.zeros(like.shape, like.dtype)[()] if x is None else numpy_float(x)


def _step_on_values(
    loop: Loop, arguments: list[Array], active: Marks
) -> tuple[list[Value], list[Value]]:
    """A step's active arguments and its results, as Values of a new level."""
    level = new_level()
    given = [value_at(level, x, Leaf()) if mark else x for x, mark in zip(arguments, active)]
    return _chosen(given, active), [
        x if is_at(level, x) else value_at(level, x, None) for x in loop.step(given)
    ]


def _without_nan(derivatives: list[Array]) -> None:
    """A step cannot tell which of its results were used, and so may have let a NaN through."""
    for x in derivatives:
        require(x == x, FloatingPointError, "a derivative through the loop is NaN")


def _backward(
    g: Sequence[Array | None],
    out: Sequence[Array],
    *operands: Array,
    loop: Loop,
    active: Marks,
    varying: Marks,
    kept: list[Array],
) -> list[Array | None]:
    """A loop the other way, whose step runs the first's again and pulls the gradients through.

    Its carries are the gradients of the carries, and the totals for the shared operands.
    """
    _check_length(loop)
    count, (carried, sliced, shared) = loop.carries, loop.parts(active)
    _, xs, others = loop.parts(operands)
    # At a higher order every result comes as a Value, even one that has no gradient.
    history = [x if mark else plain for x, mark, plain in zip(out[len(varying) :], carried, kept)]
    # Those gradients that come with a row for each step: of the results, and of the history.
    arriving = [mark and x is not None for x, mark in zip(g, varying + carried)]
    arriving[:count] = [False] * count
    seeded = carried + arriving[count:]
    first = [_or_zeros(*pair) for pair in _chosen(list(zip(g, out)), carried)]
    first += [_or_zeros(None, x) for x in _chosen(others, shared)]
    moving, rows = sum(carried), _chosen(g, arriving)

    def step(arguments: list[Array]) -> list[Array]:
        state, row, same = back.parts(arguments)
        given = row[: count + len(xs)] + same
        seeds = state[:moving] + row[count + len(xs) :]
        with switched(recording, True):
            inputs, outputs = _step_on_values(loop, given, active)
            own = iter(inputs)
            outputs += [next(own) if mark else None for mark in carried]  # type: ignore[misc]
            grads = _pulled(_chosen(outputs, seeded), inputs, seeds)
        totals = [old + new for old, new in zip(state[moving:], grads[moving + sum(sliced) :])]
        return grads[:moving] + totals + grads[moving : moving + sum(sliced)]

    gate = None if loop.gate is None else len(first) + loop.gate
    back = Loop(step, len(first), count + len(xs) + len(rows), loop.length, not loop.reverse, gate)
    found = run_loop(back, [*first, *history, *xs, *rows, *others])
    _without_nan(found)
    grads = iter(found[:moving] + found[len(first) :] + found[moving : len(first)])
    return [next(grads) if mark else None for mark in active]


def _check_length(loop: Loop) -> None:
    if loop.length is None:
        loop_trace.get().fail(
            "a gradient through while_loop keeps every step, so it must know how many there may "
            "be. Give it max_steps."
        )


def _together(values: list[Value]) -> Value:
    """One Value whose gradient is a list, with an item for each of these."""
    node = Result(_TOGETHER, [x.node for x in values], [x.raw for x in values], {}, ())
    return values[0].wrap(0.0, node)


def _pulled(outputs: list[Value], inputs: list[Value], seeds: list[Array]) -> list[Array]:
    if not outputs:
        return [_or_zeros(None, x) for x in inputs]
    grads = Tape(_together(outputs), inputs).pull(seeds, record=False)
    return [x[()] if type(x) is np.ndarray else x for x in grads]


def _forward(
    given: list[Array | None], *operands: Array, loop: Loop, active: Marks, varying: Marks, **_: Any
) -> tuple[Array | None, ...]:
    """The loop again, with a tangent beside each active operand."""
    count, (carried, sliced, _shared) = loop.carries, loop.parts(active)
    tangents = [_or_zeros(*pair) if mark else None for *pair, mark in zip(given, operands, active)]
    keeps_history, moving = loop.length is not None, sum(carried)

    def step(arguments: list[Array]) -> list[Array]:
        parts, sizes = both.parts(arguments), [len(part) for part in loop.parts(operands)]
        numbers = [x for part, size in zip(parts, sizes) for x in part[:size]]
        changes = [x for part, size in zip(parts, sizes) for x in part[size:]]
        with switched(recording, True):
            inputs, outputs = _step_on_values(loop, numbers, active)
            found = Tape(_together(_chosen(outputs, varying)), inputs).push(changes, record=False)
        pairs = zip(
            found if type(found) is list else [None] * len(outputs), _chosen(outputs, varying)
        )
        found = [fitted(_or_zeros(x, y), y) for x, y in pairs]
        return loop.step(numbers)[:count] + found + (changes[:moving] if keeps_history else [])

    gate = loop.gate if loop.gate is None or loop.gate < count else loop.gate + moving
    sizes = {"carries": count + moving, "sliced": loop.sliced + sum(sliced)}
    both = replace(loop, step=step, gate=gate, **sizes)  # type: ignore[arg-type]
    parts = zip(loop.parts(operands), loop.parts(tangents))
    found = run_loop(both, [x for pair in parts for part in pair for x in part if x is not None])
    _without_nan(found[count:])
    changes = iter(found[count:])
    return tuple(next(changes) if mark else None for mark in varying + carried * keeps_history)


LOOP = Op("loop", run_loop, [_backward], joint=True)
_TOGETHER = Op("together", list, [lambda g, out, *args: g], joint=True)
TANGENTS.update({LOOP: _forward, _TOGETHER: lambda given, *args: given})
