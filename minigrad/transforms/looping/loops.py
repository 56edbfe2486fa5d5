"""`scan` and `while_loop`: Python loops, whose body is staged once when `jit` is tracing.

A plain array cannot hold a Value or a batch, and nothing tells beforehand that a body will write
one into its carry. So a loop runs until that is refused, *lifts* its carry to that kind, and
starts again.
"""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...core.arrays import numpy_float, shape_of, unboxed
from ...core.checks import whole
from ...core.loops import in_a_body, lack_of_memory, loop_trace, unrolling
from ...core.modes import grad_level, switched
from ...core.overridables import detached, holds
from ...core.presuming import innermost
from ...core.reading import as_array
from ...core.refusals import call_strictly, raise_if_caught, refusal_behind
from ...core.standin import Array, new_level
from ...core.trees import children, leaves, located, mapped, rebuilt
from ...engine.nested import value_at
from ...engine.value import Value
from ...ops.dispatch import PLAIN
from ...random import stream
from ..batching import Batched
from ..vmap import InnerStream, vmap
from .carries import Carry, as_scalar, each, is_0d_array, own, size_of
from .effects import Reach, leaves_no_mark
from .running import borrowed
from .staging import OF_THE_NUMBERS, harmless, require
from .whole import Step, Whole

Run = Callable[[Carry], tuple[Any, Any]]
MOST_UNROLLED = 2  # steps; so few are not worth a loop
_NO_TRIAL = (
    "a scan of no steps must try its body to learn the shapes of its results, and this one "
    "raises, or changes something outside it: call scan only if there are steps to take"
)


def scan(
    f: Step, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Gives the last carry and every `y`.

    `init`, `xs` and `y` may be nested, and the `y` are stacked along a new first axis. With no
    `xs`, give `length`. `reverse` starts from the last row, and leaves each `y` beside its `x`.

    It is a Python loop, but under `jit` or `fit` the body is traced once and the loop is native.

    >>> mg.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    if not callable(f):
        raise TypeError(f"scan takes a function, not a {type(f).__name__}")
    xs = each(as_array, xs)
    length, carry = _length(xs, length), Carry(init, "scan", xs)

    def step(carry: Any, x: Any) -> Any:
        result = f(carry, x)
        if type(result) not in (tuple, list) or len(result) != 2:
            raise TypeError("scan's function must return a pair: (carry, y), or (carry, None)")
        return result

    if not length:
        return carry.copy().result, _no_rows(step, [f], carry, xs)
    if loop_trace.get() and length > MOST_UNROLLED:
        return Whole(step, [f], carry, xs).run(length, bool(reverse))
    order = range(length)[:: -1 if reverse else 1]
    return _in_attempts(functools.partial(_scan_in_python, step, xs, order), carry, [f])


def _scan_in_python(step: Step, xs: Any, order: range, first: Carry) -> tuple[Any, Any]:
    rows, carry = [], first.copy()
    is_array, lend = xs is not None and children(xs) is None, carry.own
    for i in order:
        x = lend(xs[i], True) if is_array else each(lambda x: lend(x[i], True), xs)  # noqa: B023
        new, y = step(carry.tree, x)
        carry.update(new)
        rows.append(list(map(own, leaves(y))))  # the next step may write into one
        if len(rows) == 1 and (problem := lack_of_memory(len(order) * size_of(rows[0]))):
            raise MemoryError(problem)
    ys = _stacked(rows[:: order.step])
    if carry.dtypes != first.dtypes:  # the first steps saw a number that had yet to take its dtype
        ys = list(map(_narrowed, ys, rows[-1]))
    return carry.result, rebuilt(y, ys)


def _narrowed(stacked: Array, last: Array) -> Array:
    is_narrower = hasattr(last, "dtype") and last.dtype.itemsize < stacked.dtype.itemsize
    is_alike = is_narrower and last.dtype.kind == stacked.dtype.kind
    return stacked.astype(last.dtype) if is_alike else stacked


def _no_rows(step: Step, users: list[Any], carry: Carry, xs: Any) -> Any:
    """The stacked results of no steps. Only the body knows their shapes, so it has to be tried."""
    rewind = _rewinder(stream.get())

    def some_y(items: list[Array], row: Any, *_: Any) -> Any:
        rows = each(lambda x: np.stack([x, x]), row)  # two, as a number may take another dtype
        run = functools.partial(_scan_in_python, step, rows, range(2))
        return each(lambda y: y[1], _in_attempts(run, carry.holding(items), users)[1])

    def trial() -> Any:
        try:
            with contextlib.suppress(TypeError):  # a batch of no rows has no numbers to fail on
                none = [ops.broadcast_to(x, (0, *x.shape)) for x in carry.items]
                return vmap(some_y)(none, xs, np.zeros(0))
            # Python reads the numbers, so it is given invented ones.
            row = each(lambda x: harmless(np.zeros(x.shape[1:], x.dtype))[()], xs)
            return each(lambda y: y[None][:0], some_y(carry.items, row))
        except (IndexError, ArithmeticError, ValueError) as error:
            raise ValueError(_NO_TRIAL) from error
        finally:
            rewind()

    with np.errstate(all="ignore"), switched(loop_trace, None):
        ys = trial()
        if not leaves_no_mark(trial, users):
            raise ValueError(_NO_TRIAL)
    return ys


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    max_steps: int | None = None,
) -> Any:
    """Run `carry = body(carry)` for as long as `condition(carry)` holds. Gives the last carry.

    Needing more than `max_steps` raises RuntimeError. Under `jit` the loop is native, and its
    gradient needs `max_steps`, to set memory aside. Under `vmap` each row stops by itself.

    >>> mg.while_loop(lambda x: x < 100, lambda x: 2 * x, 1)
    np.int64(128)
    """
    if not (callable(condition) and callable(body)):
        raise TypeError("while_loop takes two functions of the carry: a condition, and a body")
    max_steps = None if max_steps is None else whole("max_steps", max_steps, 0)

    def test(carry: Any) -> Array:
        truth = condition(carry)
        if type(truth) is np.bool_:
            return truth
        truth = as_array(truth)
        if shape_of(truth):
            raise ValueError(
                f"while_loop's condition must give one truth, not shape {truth.shape}: end it "
                "with .any() or .all()"
            )
        return np.not_equal(truth, False)

    def staged(carry: Carry) -> tuple[Any, Array]:
        goes_on = test(carry.copy().tree)
        loop = Whole(lambda state, _: (body(state), None), users, carry, None, test)
        return loop.run(max_steps, goes_on=goes_on)

    carry, users = Carry(init, "while_loop"), [condition, body]
    if (loop_trace.get() or in_a_body.get()) and max_steps != 0:
        last, goes_on = staged(carry)
    else:
        in_python = functools.partial(_while_in_python, test, body, max_steps, users)
        last, goes_on = _in_attempts(in_python, carry, users, staged)
    if max_steps is not None:
        problem = f"while_loop has not ended after max_steps={max_steps}: allow it more steps"
        require(~goes_on, RuntimeError, problem)
    return last


def _while_in_python(
    test: Callable[[Any], Array], body: Any, limit: int | None, users: list[Any], first: Carry
) -> tuple[Any, Array]:
    """The last carry, and whether the condition still holds."""
    carry, before = first.copy(), None
    goes_on = starts = test(carry.tree)
    for _ in itertools.count() if limit is None else range(limit):
        is_batch = getattr(goes_on, "level", 0)
        if holds(~innermost(goes_on)) if is_batch else not goes_on:
            break
        if not is_batch or holds(innermost(goes_on)):
            carry.update(body(carry.tree))
        else:  # a row that has finished takes the first step again, and keeps its result
            if not before:
                before, spare = Reach(users), [borrowed(detached(x), starts) for x in first.items]
            stepping = carry.where(goes_on, spare)
            stepping.update(body(stepping.tree))
            carry = stepping.where(goes_on, carry.items)
        raise_if_caught()  # or a write that was refused could keep the loop from ending
        goes_on = goes_on & test(carry.tree)
    if before and not Counter(before.checksums) <= Counter(Reach(users).checksums):
        raise TypeError(
            "inside vmap, while_loop's body changes an array outside it, and would go on doing so "
            "for the rows that have finished: keep that array in the carry"
        )
    return carry.result, goes_on


def _length(xs: Any, length: int | None) -> int:
    lengths = {} if length is None else {"length": whole("length", length, 0)}
    for name, x in located(xs, "xs"):
        if x is not None:
            if not shape_of(x):
                raise ValueError(
                    f"{name} has shape (), with no rows to scan: pass an array, and not a list, "
                    "or let the function close over a number that all steps share"
                )
            lengths[f"{name} of shape {x.shape}"] = x.shape[0]
    if not lengths:
        raise ValueError("scan needs to know how many steps to take: give it `xs` or `length`")
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} gives {count}" for name, count in lengths.items())
        raise ValueError(f"scan needs one number of steps, but {found}: cut them to one length")
    return next(iter(lengths.values()))


def _stacked(rows: list[list[Array]]) -> list[Array]:
    shapes = {tuple([x if x is None else shape_of(x) for x in row]) for row in rows}
    if len(shapes) > 1:
        raise ValueError(
            f"scan stacks each step's y, but one has the shapes {list(shapes.pop())} and another "
            f"{list(shapes.pop())}: give it the same shapes at every step"
        )
    return [None if column[0] is None else _joined(column) for column in zip(*rows)]


def _joined(rows: tuple[Array, ...]) -> Array:
    """`np.stack`, without a call or a node for each row to give it an axis."""
    if PLAIN.issuperset(map(type, rows)):
        return np.array(rows)
    if not (shape := shape_of(rows[0])):
        return np.stack(rows)
    return np.copy(np.reshape(np.concatenate(rows), (len(rows), *shape)))


def _in_attempts(run: Run, carry: Carry, users: list[Any], staged: Run | None = None) -> Any:
    """The last carry and the other result of `run`. `users` are the user's functions in that.

    `staged` is the same loop with its body staged. Only there can a row of a batch that has
    finished borrow what the body closes over, so it is the last resort if such a row raises.
    """
    refused: list[Any] = []  # the stand-ins that the carry could not hold, lowest level first
    newest, rewind = new_level(), _rewinder(stream.get())
    trace = None if in_a_body.get() else unrolling.get() or loop_trace.get()
    lift = functools.partial(_lifted, refused, getattr(trace, "writable", None))
    carry.own = lift if hasattr(trace, "writable") else own

    def again(run: Run = run) -> tuple[Any, Any]:
        rewind()
        carry.own = lift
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


def _rewinder(state: Any) -> Callable[[], None]:
    """A function that puts a random stream back to where it is now."""
    if not isinstance(state, InnerStream) or state.is_used:
        return functools.partial(setattr, state, "words", state.words)
    rewind_outer = _rewinder(state.outer)  # from which it is made again when it is needed

    def rewind() -> None:
        vars(state).pop("words", None)
        rewind_outer()

    return rewind


def _times(refused: list[Any], level: float) -> int:
    return sum(kind.level == level for kind in refused)


def _lifted(refused: list[Any], tracing: Any, x: Any, is_a_row: bool = False) -> Any:
    """The floats of a carry are lifted first. Integers and rows wait for a second refusal."""
    x = own(x)
    if not (shape_of(x) or is_0d_array(x)):
        return x
    if tracing and type(x) is np.ndarray:
        x = tracing(x)  # a trace cannot start again, but lets Python read a constant
    for kind in refused:
        is_float = x.dtype.kind == "f"
        is_due = (is_float and not is_a_row) or _times(refused, kind.level) == 2
        if is_due and getattr(x, "level", 0) < kind.level:
            lifted = x if x.shape else as_scalar(x)
            if isinstance(kind, Batched):
                lifted = kind.like(kind.rows_of(lifted))
            elif is_float:
                lifted = value_at(kind.level, unboxed(lifted), None)
            x = lifted if x.shape else np.where(True, lifted, lifted)  # an array, with no axes
    return x


def _lowered(results: tuple[Any, Any], init: Any) -> tuple[Any, Any]:
    """A lifted array into which no Value was ever written is plain again."""

    def plain(x: Array, first: Array = None) -> Array:
        while isinstance(x, Value) and not (x.requires_grad or isinstance(first, Value)):
            x = numpy_float(x.data if x.level == 1 else x.snapshot())
        return x

    last, other = results
    return rebuilt(last, map(plain, leaves(last), leaves(init))), mapped(plain, other)
