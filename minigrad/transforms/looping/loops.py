"""`scan` and `while_loop`: Python loops, whose body is staged once when `jit` is tracing."""

import itertools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from ... import random
from ...core.arrays import as_array, copied, holds, shape_of
from ...core.checks import whole
from ...core.loops import Loop, loop_trace, most_steps
from ...core.standin import Array
from ...core.trees import children, leaves, located, mapped, rebuilt
from .carries import Carry, first_carry, is_python_number
from .effects import Reach
from .running import run_loop
from .staging import Stage, Staged, converted, example, require

Body = Callable[[Any, Any], Any]
MOST_UNROLLED = 2  # steps; so few are not worth a loop


def scan(
    f: Body, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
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
    xs = mapped(lambda x: x if x is None else as_array(x), xs)
    length, init, most = _length(xs, length), first_carry(init), most_steps.get()
    if most and length > most:
        carry, ys = scan(f, init, _each(lambda x: x[:most], xs), most, reverse)
        return carry, _each(lambda y: y[np.minimum(np.arange(length), most - 1)], ys)
    if not length:  # one step tells the shapes
        _, ys = scan(f, init, _each(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), xs), 1)
        return init, _each(lambda y: y[:0], ys)

    def step(carry: Any, x: Any) -> Any:
        result = f(carry, x)
        if type(result) not in (tuple, list) or len(result) != 2:
            raise TypeError("scan's function must return a pair: (carry, y), or (carry, None)")
        return result

    if loop_trace.get() and length > MOST_UNROLLED:
        return _staged(step, [f], init, xs, length, bool(reverse))
    carry, rows = Carry(init, "scan"), []
    is_array = xs is not None and children(xs) is None
    for row in range(length)[:: -1 if reverse else 1]:
        new, y = step(carry.tree, xs[row] if is_array else _each(itemgetter(row), xs))
        carry.update(new)
        rows.append([copied(x) for x in leaves(y)])  # the next step may write into one
    return carry.tree, rebuilt(y, _stacked(rows[::-1] if reverse else rows))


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
    128
    """
    if not (callable(condition) and callable(body)):
        raise TypeError("while_loop takes two functions of the carry: a condition, and a body")
    max_steps = None if max_steps is None else whole("max_steps", max_steps, 0)
    most = most_steps.get()
    limit = min((n for n in (max_steps, most) if n is not None), default=None)

    def test(carry: Any) -> Array:
        truth = as_array(condition(carry))
        if shape_of(truth):
            raise ValueError(
                f"while_loop's condition must give one truth, not shape {truth.shape}: end it "
                "with .any() or .all()"
            )
        return np.not_equal(truth, False)

    carry = Carry(first_carry(init), "while_loop")
    goes_on = test(carry.tree)
    if loop_trace.get() and limit != 0:

        def step(state: Any, _: None) -> Any:
            new = Carry(state[1], "while_loop").update(body(state[1]))
            return (test(new), new), None

        first = goes_on, carry.tree
        (goes_on, carry.tree), _ = _staged(step, [condition, body], first, None, limit, gate=0)
    else:
        for _ in itertools.count() if limit is None else range(limit):
            is_batch = getattr(goes_on, "level", 0)
            if holds(~goes_on) if is_batch else not goes_on:
                break
            old = mapped(lambda x: np.copy(x) if shape_of(x) else x, carry.tree) if is_batch else ()
            new = carry.update(body(carry.tree))
            if is_batch:
                pairs = zip(leaves(new), leaves(old))
                kept = (x if x is None else np.where(goes_on, x, y) for x, y in pairs)
                carry.tree = rebuilt(new, kept)
            goes_on = goes_on & test(carry.tree)
    if max_steps is not None and not most:
        problem = f"while_loop has not ended after max_steps={max_steps}: allow it more steps"
        require(~goes_on, RuntimeError, problem)
    return carry.tree


def _each(function: Callable[..., Any], tree: Any) -> Any:
    return mapped(lambda x: x if x is None else function(x), tree)


def _arrays(tree: Any) -> list[Array]:
    return [x for x in leaves(tree) if x is not None]


def _with_arrays(tree: Any, arrays: Any) -> Any:
    remaining = iter(arrays)
    return _each(lambda _: next(remaining), tree)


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
    """`np.stack`, without a node for each row to give it an axis."""
    if not (shape := shape_of(rows[0])):
        return np.stack(rows)
    return np.copy(np.reshape(np.concatenate(rows), (len(rows), *shape)))


def _staged(
    step: Body,
    users: list[Any],
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool = False,
    gate: int | None = None,
    is_again: bool = False,
) -> tuple[Any, Any]:
    """The loop, from one run of its step. `users` are the user's functions in that."""
    loop_trace.get().has_loops = True
    stage, before = Stage(), Reach(users)
    carry = _each(lambda x: Staged(stage, example(x)), init)
    x = _each(lambda x: Staged(stage, example(x)[-reverse]), xs)
    carries, rows = ([each.variable for each in _arrays(tree)] for tree in (carry, x))
    checked = Carry(carry, "scan")
    new, y = stage.run(step, carry, x)
    new, y = checked.update(new), _each(as_array, y)
    after = Reach(users)
    if not after.has_variables_of(before) or (is_again and not after.is_as(before)):
        raise TypeError(
            "the body changes something outside it, or holds an iterator: use the carry or `xs`"
        )
    if not after.is_as(before):  # a first run also fills caches, and fetches what `jit` guards
        return _staged(step, users, init, xs, length, reverse, gate, is_again=True)

    firsts, nexts = _arrays(init), _arrays(new)
    pairs = list(zip(firsts, map(example, nexts)))
    if any(_adapts(*pair) for pair in pairs):  # a Python number takes the type that it comes to
        adapted = (_adapted(x, y) if _adapts(x, y) else x for x, y in pairs)
        return _staged(step, users, _with_arrays(init, adapted), xs, length, reverse, gate)

    stream, words = random.stream.get(), None
    if stage.stream.first:
        words = len(carries)
        carries.append(stage.stream.first)
        firsts.append(stream.words)
        nexts.append(stage.stream.words)
    replay, shared = stage.finish([*carries, *rows], [*nexts, *_arrays(y)])
    loop = Loop(replay, len(carries), len(rows), length, reverse, gate, words)
    results = run_loop(loop, [*firsts, *_arrays(xs), *shared])
    if words is not None:
        stream.words = results[words]
    return _with_arrays(new, results), _with_arrays(y, results[len(carries) :])


def _adapts(first: Array, following: Array) -> bool:
    return is_python_number(example(first)) and type(following) is not type(example(first))


def _adapted(first: Array, following: Array) -> Array:
    dtype = np.result_type(following)
    if np.result_type(example(first), dtype) != dtype:
        raise TypeError(f"a carry starts as a {type(example(first)).__name__}, and becomes {dtype}")
    return first * type(following)(1) if is_python_number(following) else converted(first, dtype)
