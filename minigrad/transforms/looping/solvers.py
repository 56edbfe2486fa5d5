"""`Solver`: a loop that is differentiated by a rule of its own, and not through its steps.

The rule needs everything that the user's function reads, so `Closed` first makes operands of what
that closes over. Solvers are then handed from level to level, as loops are in `running.py`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...core.arrays import copied, numpy_float, unboxed
from ...core.loops import Loop, in_a_body, loop_trace, unrolling
from ...core.modes import grad_level, recording, switched, watcher
from ...core.op import Op, unmasked
from ...core.overridables import holds
from ...core.presuming import is_on_trial, looks_later
from ...core.reading import as_floats
from ...core.standin import Array, new_level, outermost
from ...core.trees import leaves, mapped, rebuilt
from ...engine.graph import Leaf, Result
from ...engine.nested import is_at, value_at
from ...engine.value import Value
from ..batching import Batched
from ..tape import Tape, as_value
from .effects import Memory
from .staging import Stage, Staged, example

Function = Callable[..., Any]
_RUNS_ONCE = (
    "a solver runs its function once for all steps, so an array to fill must start as "
    "np.zeros_like of the argument, and Python cannot read that argument's numbers"
)


class Solver(NamedTuple):
    """`solve(operands)` gives a list of float arrays, of which only the first has a gradient.

    `pull(g, results, operands, active)` gives the gradient of each active operand, by position,
    where `g` is a pair: the first result's gradient, and a mask of its entries in use.
    If it is written over `results[0]` and the operands, it has derivatives of its own.
    """

    solve: Callable[[list[Array]], list[Array]]
    pull: Callable[[Array, list[Array], list[Array], list[int]], dict[int, Array]]
    memory: Memory | None = None  # for its last results, if it may be asked for them again


class Closed:
    """One run of `f`, as a function of its arguments and then a list like `operands`.

    `eps` is the coarsest rounding within it.
    """

    def __init__(self, f: Function, *likes: Array) -> None:
        stage = Stage()
        given = [Staged(stage, example(x), is_plain=True) for x in likes]
        inputs = [x.variable for x in given]
        try:
            with switched(recording, True), stage.running():
                if (result := f(*given)) is None:
                    raise TypeError("the function returned None: return its result")
                result = as_floats(result)
        except (TypeError, ValueError) as error:
            if stage.problem is None:
                raise
            raise TypeError(f"{_RUNS_ONCE}. {stage.problem}") from error
        if stage.stream.is_used:
            raise ValueError("a solver's function cannot draw random numbers: draw them beforehand")
        floats = [dtype for dtype in (result.dtype, *stage.dtypes) if dtype.kind == "f"]
        self.shape, self.eps = result.shape, max(float(np.finfo(dtype).eps) for dtype in floats)
        self.replay, self.operands = stage.finish(inputs, [result])

    def __call__(self, *args: Any) -> Array:
        return self.replay([*args[:-1], *args[-1]])[0]


class _OnTrial:
    """In a trace's place, so that a derivative checks for NaN and does without masks until then."""

    masks_loops, namespaces = False, None
    loop = staticmethod(Loop.in_python)


def quickened(f: Function, *likes: Array) -> Function:
    """`f`, which takes derivatives, as its bare NumPy calls, with masks only if it gives NaN.

    Masks would be most of its calls. If the first row of its result has a NaN, none would help.
    """
    trace = loop_trace.get()
    if not is_on_trial() and (trace or unrolling.get() or in_a_body.get()):
        return f

    def checked(*args: Array) -> Array:
        is_sound = np.all((found := f(*args)) == found) | np.any(found[0] != found[0])
        holds(is_sound)
        return found

    try:
        with switched(loop_trace, trace or _OnTrial()), switched(looks_later, True):
            bare = Closed(checked, *likes)
    except TypeError:  # a primitive's rule may need real arrays
        return f
    if trace:
        trace.has_loops = True  # so that a failed check has it traced again, with masks
        return lambda *args: bare(*args, bare.operands)

    def call(*args: Array) -> Array:
        try:
            return bare(*args, bare.operands)
        except (FloatingPointError, np.linalg.LinAlgError):
            return f(*args)

    return call


def solved(solver: Solver, operands: Sequence[Array]) -> list[Array]:
    """The solver's results, from whichever stand-in has the highest level."""
    taker = outermost(operands)
    if isinstance(taker, Staged):
        return taker.stage.record(functools.partial(solved, solver), operands)
    if isinstance(taker, Batched):
        return _batched(solver, operands, taker)
    if isinstance(taker, Value):
        return _recorded(solver, operands, taker)
    is_eager = taker is None and loop_trace.get() is None
    memory = solver.memory if is_eager and solver.memory is not None else {}
    key = [(np.shape(x), np.asarray(x).tobytes()) for x in operands] if is_eager else []
    if memory.get("key") != key:
        # A step that is only tried may well be NaN, which is worth no warning and is no anomaly.
        with np.errstate(all="ignore"), switched(watcher, None):
            memory.update(results=solver.solve(list(operands)), key=key)
    return memory["results"]


def by_rows(f: Function, args: Sequence[Array], marks: Sequence[bool]) -> Any:
    """`f(args)` for each row of the marked arguments: a `vmap` with nothing to check or copy."""
    batch = Batched(ops.broadcast_to(0.0, len(args[marks.index(True)])), new_level())
    with switched(grad_level, new_level()):
        found = f([batch.like(x) if mark else x for x, mark in zip(args, marks)])
    return mapped(batch.rows_of, found)


def _batched(solver: Solver, operands: Sequence[Array], batch: Batched) -> list[Array]:
    marks = list(map(batch.has, operands))

    def pull(g: Any, results: list[Array], operands: list[Array], active: list[int]) -> Any:
        given = g, results, operands
        own = [True] * len(leaves((g, results)))

        def for_a_row(items: list[Array]) -> Any:
            g, results, operands = rebuilt(given, items)
            return solver.pull(g, results, operands, active)

        return by_rows(for_a_row, leaves(given), own + marks)

    rows = [x.rows if mark else x for x, mark in zip(operands, marks)]
    memory = None if solver.memory is None else solver.memory.setdefault(tuple(marks), Memory())
    found = solved(Solver(lambda rows: by_rows(solver.solve, rows, marks), pull, memory), rows)
    return list(map(batch.like, found))


def _recorded(solver: Solver, operands: Sequence[Array], taker: Value) -> list[Array]:
    level = taker.level
    parents = [x.node if is_at(level, x) and recording.get() else None for x in operands]
    args = [numpy_float(x.snapshot()) if is_at(level, x) else copied(x) for x in operands]
    found = solved(solver, args)
    settings = {"solver": solver, "active": [i for i, node in enumerate(parents) if node]}
    node = Result(SOLVE, parents, args, settings, tuple(found)).outputs()[0]
    return [taker.wrap(unboxed(found[0]), node if any(parents) else None), *found[1:]]


def _backward(g: Any, out: Any, *operands: Array, solver: Solver, active: list[int]) -> list[Any]:
    grad, used = unmasked(g[0])
    given = grad, np.broadcast_to(used, out[0].shape)
    with switched(looks_later, False):  # a rule may act on a NaN, and not pass it on
        found = solver.pull(given, list(out), list(map(numpy_float, operands)), active)
    return [found.get(i) for i in range(len(operands))]


def _forward(*operands: Array, solver: Solver, active: list[int]) -> tuple[Array, ...]:
    return tuple(solved(solver, operands))


SOLVE = Op("solve", _forward, [_backward], joint=True, takes_masks=True, may_skip=True)


def taped(f: Function, inputs: Sequence[Array]) -> Tape:
    """A run of `f(inputs)` at a level of its own, so that only these inputs are differentiated."""
    level = new_level()
    variables = [value_at(level, x, Leaf()) for x in inputs]
    with switched(recording, True), switched(grad_level, level):
        return Tape(as_value(f(variables), level), variables)


def pulled(f: Function, operands: list[Array], active: list[int], g: Array) -> dict[int, Array]:
    """`g` times the derivative of `f(operands)` by each active one, by position."""

    def of_the_active(variables: list[Array]) -> Array:
        moved = dict(zip(active, variables))
        return f([moved.get(i, operand) for i, operand in enumerate(operands)])

    tape = taped(of_the_active, [operands[i] for i in active])
    return dict(zip(active, tape.pull(g, record=False)))


def linearized(f: Function, x: Array) -> tuple[Array, Array]:
    """`f(x)`, and a matrix of its derivatives with a row for each of its entries."""
    tape = taped(lambda given: f(*given), [x])
    return numpy_float(tape.output.snapshot()), tape.jacobian(record=False)[0]
