"""Who takes a `Loop`: as for an op, the stand-in of the highest level among its operands.

Each passes a loop on to the level below, until the last one reaches the compiler's trace. A batch
of loops is one loop whose step takes a batch. For Values, a loop is one node of the graph, which
keeps the carries of each step. Its derivatives are loops too: their step runs the first one's again
on Values of a new level, and so has derivatives of its own.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import ops
from ...core.arrays import copied, numpy_float, unboxed
from ...core.loops import IS_NAN, MOST_IN_PYTHON, Loop, is_repeat, loop_trace, room
from ...core.modes import recording, switched
from ...core.op import Op
from ...core.overridables import detached, gather
from ...core.presuming import innermost, is_on_trial, presumed
from ...core.standin import Array, new_level, outermost
from ...engine.accumulate import fitted
from ...engine.backward import backpropagate, chain_rule
from ...engine.dependence import ALL, NONE, Dependence
from ...engine.graph import Leaf, Result
from ...engine.masks import Masked, Masks
from ...engine.nested import is_at, value_at
from ...engine.squares import smoothed
from ...engine.value import Value
from ..batching import Batched
from ..forward import TANGENTS
from ..tape import Tape, as_value
from .carries import arrays, each, size_of, with_arrays
from .staging import ShapesOnly, Staged, example, require

Marks = list[bool]
MOST_HISTORY, MANY_TIMES = 2**28, 100  # in bytes, and as a multiple of all a loop's operands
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


def _run_nested(like: Loop, step: Any, carries: Any, sliced: Any, shared: Any) -> Any:
    """A loop whose three kinds of operand are nested, with None for any that is absent.

    `step` takes the three, and gives the next carries and a row of results. The rest is `like`'s.
    """
    operands = carries, sliced, shared
    layouts = {"operands": each(type, operands)}

    def flat_step(arguments: list[Array]) -> list[Array]:
        results = step(*with_arrays(layouts["operands"], arguments))
        layouts["results"] = each(type, results)
        return arrays(results)

    loop = replace(like, step=flat_step, carries=len(arrays(carries)), sliced=len(arrays(sliced)))
    loop.buffers = ()
    found = run_loop(loop, arrays(operands))
    return with_arrays(layouts["results"], found)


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
    """One loop over the rows of each operand that the batch reaches."""
    count, one = loop.carries, Batched(np.zeros(1), new_level())
    marks = list(map(batch.has, operands))
    marks, results = _reached(loop, operands, marks, lambda x: one.like(np.array([x])), one.has)
    if loop.gate is not None and marks[loop.gate]:
        return _while_any(loop, operands, batch)

    def step(arguments: list[Array]) -> list[Array]:
        rows = Batched(ops.broadcast_to(0.0, batch.count), new_level())
        found = loop.step([rows.like(x) if mark else x for x, mark in zip(arguments, marks)])
        return [rows.rows_of(x) if mark else x for x, mark in zip(found, results)]

    given = [batch.rows_of(x) if mark else x for x, mark in zip(operands, marks)]
    for i in range(count, count + loop.sliced):  # the steps come before the rows
        given[i] = ops.swapaxes(given[i], 0, 1) if marks[i] else given[i]
    found = run_loop(replace(loop, step=step, buffers=()), given)
    return [
        batch.like(x if i < count else ops.swapaxes(x, 0, 1)) if mark else x
        for i, (x, mark) in enumerate(zip(found, results))
    ]


def _while_any(loop: Loop, operands: Sequence[Array], batch: Batched) -> list[Array]:
    """A loop whose rows stop by themselves, as one that goes on while any row's gate is open.

    A finished row takes the first step again, whose numbers suit it, so it neither raises nor makes
    a NaN, and the outcome is dropped. The carries for that are more shared operands. A step that
    cannot raise does without them, until a derivative has been NaN.
    """
    gate, count, size = loop.gate, loop.carries, len(operands)
    assert gate is not None
    is_forward = gate < count  # a backward loop finds the numbers that the forward one was given
    is_careful = not (loop.takes_any_numbers and is_on_trial())
    kept = gate, loop.ungated, *loop.row_gates
    fed = [i for i in range(count) if is_forward and is_careful and i not in kept]

    def step(arguments: list[Array]) -> list[Array]:
        arguments = arguments[:count] + arguments[count + 1 :]  # without the new gate
        given, is_open = arguments[:size], arguments[gate]
        for i, first in zip(fed, arguments[size:]):
            given[i] = np.where(is_open, given[i], first)
        found = loop.step(given)
        carries = [np.where(is_open, new, old) for new, old in zip(found[:count], arguments)]
        if loop.ungated is not None:
            carries[loop.ungated] = found[loop.ungated]
        if is_forward:
            return [*carries, np.any(carries[gate].rows), *found[count:]]
        zeros = [np.zeros((), np.result_type(x)) for x in found[count:]]
        return carries + [np.where(is_open, x, zero) for x, zero in zip(found[count:], zeros)]

    carries, sliced, shared = loop.parts(operands)
    shared += [detached(carries[i]) for i in fed]
    starts = operands[gate] if is_forward else operands[gate][0]
    if is_careful and batch.has(starts):
        shared = [borrowed(x, starts) if batch.has(x) else x for x in shared]
    gates = batch.rows_of(operands[gate])
    if is_forward:  # the new gate is the last carry, or else the first of the sliced
        carries[gate] = batch.like(gates)
        wider = replace(loop, carries=count + 1, row_gates=(*loop.row_gates, gate))
    else:
        wider = replace(loop, sliced=loop.sliced + 1)
    given = [*carries, np.any(ops.swapaxes(gates, 0, -1), axis=-1), *sliced, *shared]
    found = _batched(replace(wider, step=step, gate=count), given, batch)
    return found[:count] + found[count + is_forward :]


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
    length, spare = loop.length or 0, room.get()
    if spare and loop.gate is not None and not loop.sliced and len(varying) == loop.carries:
        if length > spare.steps:  # so that a generous limit costs nothing
            spare.is_short = True
            last = _recorded(replace(loop, length=spare.steps), operands, taker)
            require(~last[loop.gate], FloatingPointError, "the loop needs room for more steps")
            return last
    most = max(MOST_HISTORY, MANY_TIMES * size_of(args))
    if loop.gate is None and length * size_of(args[: loop.carries]) > most:
        # A compiled first derivative keeps only what was read of a buffer. Within one long
        # stretch, the buffer's history is not worked out for the trace either.
        kept = [x for i, x in enumerate(args[: loop.carries]) if i not in loop.buffers]
        is_lean = length > MOST_IN_PYTHON and length * size_of(kept) <= most
        is_lean = is_lean and is_on_trial() and not any(getattr(x, "level", 0) for x in args)
        if not loop.is_a_stretch or (loop.buffers and not is_lean):
            return _in_stretches(loop, operands, length if is_lean else math.isqrt(length))
    leaves = {x for x in parents if isinstance(x, Leaf)}
    if len(leaves) > 1 and not leaves.isdisjoint(parents[: loop.carries]):
        _doubt_any_nan()  # in Python, the first step would know that its carry is a leaf
    run = RecordedLoop(loop, level, active, varying)
    found = _with_history(*args, run=run)
    nodes = Result(LOOP, parents, args, {"run": run}, found).outputs()
    return [
        taker.wrap(unboxed(x), node if varies else None) if is_value else x
        for x, node, is_value, varies in zip(found, nodes, are_values, varying)
    ]


def _in_stretches(loop: Loop, operands: Sequence[Array], size: int) -> list[Array]:
    """The same as a loop of loops, whose gradient keeps only each stretch's first carries."""
    (carries, sliced, shared), count, length = loop.parts(operands), loop.carries, loop.length or 0
    order, stacked = slice(None, None, -1 if loop.reverse else 1), []
    buffers = loop.buffers if size == length else ()
    for start, stretches, steps in (0, length // size, size), (-(length % size), 1, length % size):
        if steps:
            rows = [x[order][start:][: stretches * steps] for x in sliced]
            rows = [np.reshape(x, (stretches, steps, *x.shape[1:])) for x in rows]
            inner = replace(loop, length=steps, reverse=False, is_a_stretch=True, buffers=buffers)
            outer = Loop(functools.partial(run_loop, inner), count, loop.sliced, stretches)
            found = run_loop(outer, [*carries, *rows, *shared])
            carries = found[:count]
            stacked.append([np.reshape(y, (-1, *y.shape[2:])) for y in found[count:]])
    return carries + [np.concatenate(parts)[order] for parts in zip(*stacked)]


def _or_zeros(x: Array | None, like: Array) -> Array:
    return np.zeros(like.shape, like.dtype)[()] if x is None else numpy_float(x)


def _on_values(run: RecordedLoop, arguments: list[Array]) -> tuple[list[Any], list[Any]]:
    """A step's arguments and results, where the active ones are Values of a new level."""
    level = new_level()
    given = [value_at(level, x, Leaf()) if mark else x for x, mark in zip(arguments, run.active)]
    with switched(is_repeat, True):
        found = run.loop.step(given)
    results = [as_value(x, level) if mark else None for x, mark in zip(found, run.varying)]
    return [x if mark else None for x, mark in zip(given, run.active)], results


def _tape(outputs: list[Value], inputs: list[Value]) -> Tape:
    """A tape whose seed, and whose tangent, is a list with an item for each output."""
    node = Result(_TOGETHER, [x.node for x in outputs], [x.snapshot() for x in outputs], {}, ())
    return Tape(inputs[0].wrap(0.0, node), inputs)


def _by_node(inputs: list[Any], masks: list[Any]) -> dict[Any, Array]:
    return {x.node: mask for x, mask in zip(inputs, masks) if mask is not None}


def _is_nested(operands: Sequence[Array]) -> bool:
    """Whether another derivative may see what is computed from these."""
    return any(getattr(innermost(x), "level", 0) for x in operands)


def _changing(given: list[Array], out: Any, *operands: Array, run: RecordedLoop) -> tuple[Any, ...]:
    """A loop of masks, which finds the entries that can change as a Python loop's graph would."""
    loop, count = run.loop, run.loop.carries
    if loop.length is None or is_on_trial() or _is_nested(operands):
        return (ALL,) * len(out) + (None,) * len(operands)

    def full(mask: Array, like: Array, is_needed: bool) -> Array:
        return np.broadcast_to(mask, like.shape)[()] if is_needed else None

    def step(carries: Any, row: Any, same: Any) -> Any:
        with switched(recording, True):
            inputs, results = _on_values(run, row[0] + same[0])
        order = _tape(arrays(results), arrays(inputs)).order
        found = Dependence(order, True, _by_node(inputs, carries + row[1] + same[1])).changing
        masks = [y if y is None else full(found.get(y.node, NONE), y, True) for y in results]
        return masks[:count], masks[count:] + carries

    masks = list(map(full, given, operands, run.active))
    (first, by_row, by_shared), (_, xs, others) = loop.parts(masks), loop.parts(operands)
    gate = None if loop.gate is None else len(arrays(first)) + loop.gate
    like = replace(loop, gate=gate, ungated=None, row_gates=())
    rows = [*out[len(run.varying) :], *xs], by_row
    last, stacked = _run_nested(like, step, first, rows, (others, by_shared))
    return *(ALL if x is None else x for x in last + stacked), *masks


def _pulled(outputs: list[Any], inputs: list[Any], seeds: list[Any], changing: Any) -> list[Any]:
    """Each input's gradient with its mask, from those of the outputs. Any may be None."""
    tape = _tape([y for y, seed in zip(outputs, seeds) if seed], arrays(inputs))
    order = smoothed(tape.order, tape.ends)
    masks = Masks(order, None, True, tape.ends, changing=_by_node(inputs, changing))
    pull: Any = backpropagate.__wrapped__  # type: ignore[attr-defined]
    grads = (
        pull(order, [*filter(None, seeds)], masks.around(chain_rule), tape.ends) if order else {}
    )
    found = {node: Masked(grads[node], masks.of(node)) for node in grads if node in tape.ends}
    return [x if x is None else found.get(x.node) for x in inputs]


def _backward(given: Any, out: Sequence[Array], *operands: Array, run: RecordedLoop) -> list[Any]:
    """A loop the other way. It carries the carries' gradients, and totals for the shared.

    Masks that go from step to step would slow every loop. So they come along only once a
    derivative has been NaN without them.
    """
    loop, count, trace = run.loop, run.loop.carries, loop_trace.get()
    if loop.length is None:
        if trace:
            trace.fail(_NEEDS_A_LIMIT)
        raise RuntimeError(_NEEDS_A_LIMIT)
    has_masks = trace is None or trace.masks_loops
    g, changing = given[0], given[1] or [None] * (len(out) + len(operands))
    if _is_nested(operands):
        _doubt_any_nan()

    def filled(g: Masked | None, like: Array, is_needed: bool) -> Masked | None:
        """A gradient and any mask as arrays, in a dataclass that `_run_nested` can take apart."""
        if not is_needed:
            return None
        used = g.used if g and g.used is not None else np.full(like.shape, g is not None)[()]
        return Masked(_or_zeros(g and g.grad, like), used if has_masks else None)

    def step(carries: Any, row: Any, same: Any) -> Any:
        (later, totals), (numbers, seeds, masks) = carries, row
        with switched(recording, True):
            inputs, results = _on_values(run, numbers + same[0])
            grads = _pulled(results + inputs[:count], inputs, later + seeds, masks + same[1])
        earlier, by_row, by_shared = loop.parts(list(map(filled, grads, inputs, run.active)))
        return (earlier, [total and total + x for total, x in zip(totals, by_shared)]), by_row

    (carried, _, shared), (_, xs, others) = loop.parts(run.active), loop.parts(operands)
    # At a higher order every result comes as a Value, even one that has no gradient.
    history = zip(out[len(run.varying) :], carried)
    numbers = [x.snapshot() if not mark and is_at(run.level, x) else x for x, mark in history]
    # A step is seeded at its carries, at its rows of the results, and at its row of the history.
    arriving = [m and x is not None for x, m in zip(g[count:], run.varying[count:] + carried)]
    seeds = list(map(filled, g[count:], out[count:], arriving))
    last = list(map(filled, g, out, carried)), [filled(None, *pair) for pair in zip(others, shared)]
    gate = None if loop.gate is None else len(arrays(last)) + loop.gate  # now one of the sliced
    back = replace(loop, reverse=not loop.reverse, gate=gate, ungated=None, row_gates=())
    at_first, in_xs, in_shared = loop.parts(changing[len(out) :])
    at_each = [x if x is None else y for x, y in zip(at_first, changing[len(run.varying) :])]
    rows = numbers + xs, seeds, at_each + in_xs
    (by_init, by_shared), by_xs = _run_nested(back, step, last, rows, (others, in_shared))
    return by_init + by_xs + by_shared


def _forward(given: list[Array | None], *operands: Array, run: RecordedLoop) -> tuple[Any, ...]:
    """The loop again, with their tangents after each of the three kinds of operand."""
    loop, count = run.loop, run.loop.carries
    _doubt_any_nan()
    tangents = [_or_zeros(*pair) if m else None for *pair, m in zip(given, operands, run.active)]

    def step(*pairs: Any) -> Any:
        numbers, changes = ([x for part in parts for x in part] for parts in zip(*pairs))
        with switched(recording, True):
            inputs, results = _on_values(run, numbers)
            outputs = arrays(results)
            found = _tape(outputs, arrays(inputs)).push(arrays(changes), record=False)
        found = found if type(found) is list else [None] * len(outputs)
        found = with_arrays(results, [fitted(_or_zeros(x, y), y) for x, y in zip(found, outputs)])
        history = changes[:count] if loop.length else []
        return (loop.step(numbers)[:count], found[:count]), found[count:] + history

    both = loop
    if loop.gate is not None and loop.gate >= count:  # it now comes after the carries' tangents
        both = replace(loop, gate=loop.gate + sum(run.active[:count]))
    (_, last), stacked = _run_nested(both, step, *zip(loop.parts(operands), loop.parts(tangents)))
    return (*last, *stacked)


def _doubt_any_nan() -> None:
    """Note that the masks of some loop may know less than those of a Python loop."""
    if trace := loop_trace.get():
        trace.doubts_nan = True


def _without_nan(output: Array, derivatives: list[Array]) -> None:
    """If a loop's derivative is NaN, `jit` traces again with more care, to see if it must be.

    If there is doubt even then, only Python can tell, unless the output has no finite entry.
    """
    truths = [x == x for x in derivatives if loop_trace.get()]
    if truths and not is_on_trial() and not getattr(loop_trace.get(), "doubts_nan", False):
        is_sound = functools.reduce(np.logical_and, [np.all(innermost(x)) for x in truths])
        presumed(~is_sound)  # so that a call with no NaN goes back to the quicker trace
        return
    if truths and not is_on_trial() and not isinstance(output, (tuple, list)):
        is_lost = ~np.any(np.isfinite(output))
        presumed(is_lost)  # so that a call with a finite output goes back to the quicker trace
        truths = [truth | is_lost for truth in truths]
    for truth in truths:
        require(truth, FloatingPointError, IS_NAN)


LOOP = Op(
    "loop", _with_history, [_backward], joint=True, after_pass=_without_nan, spreads=_changing
)
_TOGETHER = Op("together", list, [lambda g, out, *args: g], joint=True)
TANGENTS.update({LOOP: _forward, _TOGETHER: lambda given, *args: given})
