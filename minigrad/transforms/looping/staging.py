"""Turns a loop's body, which may close over anything, into a function of its arguments alone.

The body runs once on `Staged` stand-ins, which list each call that they take part in. Whatever
else those calls use, such as a parameter, becomes one more argument. What does not depend on the
step never meets a `Staged`, and so is computed once, outside the loop.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ... import random
from ...core import arrays, overridables, reading
from ...core.arrays import copied, numpy_float, shape_of
from ...core.loops import Loop, in_a_body, is_repeat, loop_trace
from ...core.modes import grad_level, recording, switched
from ...core.op import Op, Settings, bind_with
from ...core.sparse import asked_by_a_sparse_product, sparse_matmul
from ...core.standin import OF_THE_FORM, Array, StandIn, new_level, outermost
from ...core.trees import leaves, mapped, rebuilt
from ...engine.value import Value
from ...engine.writes import GIVE_VIEWS, Writable, seen_through
from ..batching import Batched
from ..vmap import InnerStream
from .buffers import Uses

OF_THE_NUMBERS = (np.linalg.LinAlgError, IndexError)  # errors that other numbers might not give
_WRITERS = np.add.at, np.fill_diagonal
_LITERALS = (bool, int, float, str, slice, range)


class Variable:
    """A place in a stage's list of calls, which each replay fills anew."""


_IN_DOUBT = Variable()  # for an old name, which a write would reach at some steps only
_WRITES = "the body writes by a function of NumPy's: assign instead, as in `a[index] = b`"
_AS_AN_ARRAY = (
    "the body depends on whether a number in the carry is a scalar or an array with no axes, such "
    "as np.where gives: return it as `x[()]`, and write `x = x + y` for `x += y`"
)


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs), with a Variable for each stand-in
    results: list[Variable]
    is_recorded: bool  # or else it was made under `no_grad`


class ShapesOnly:
    """Takes the loops in a step that runs on examples, and gives numbers of the right form."""

    def __init__(self) -> None:
        trace = loop_trace.get()  # the step must pass the masks that it will when it really runs
        self.masks_loops = trace is None or trace.masks_loops

    @staticmethod
    def loop(loop: Loop, operands: Sequence[Array]) -> list[Array]:
        found, count, length = loop.step(loop.arguments(operands)), loop.carries, loop.length or 0
        return found[:count] + [np.broadcast_to(y, (length, *shape_of(y))) for y in found[count:]]


class Stage:
    """One run of a body."""

    def __init__(self) -> None:
        self.level, self.is_open = new_level(), True
        self.calls: list[_Call] = []
        self.shared: dict[Any, tuple[Variable, Array]] = {}
        self.words = Variable()  # the random state, which becomes a carry only if the body uses it
        self.stream = InnerStream(self._staged_words)
        self.problem: BaseException | None = None  # the first error that the plain loop may lack
        self.has_type_tests = False
        self.dtypes: set[np.dtype] = set()  # of the calls' results
        self.takes_any_numbers = True  # see `Loop`
        self.uses = Uses()

    def _staged_words(self) -> "Staged":
        words = self.stream.outer.words
        return Staged(self, example(words), is_plain(words), self.words)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The block in which the body runs. It raises any problem that the body has caught."""
        with (
            switched(in_a_body, True),
            switched(grad_level, new_level()),
            switched(random.stream, self.stream),
        ):
            yield
        if self.problem:
            raise TypeError(f"the body catches an error: {self.problem}") from self.problem

    def note(self, problem: BaseException) -> None:
        self.problem = self.problem or problem

    def refuse(self, problem: str) -> NoReturn:
        self.note(error := TypeError(problem))
        raise error

    def variable(self, x: Any) -> Any:
        """What to list in place of `x`. Anything but a stand-in is a constant."""
        if not isinstance(x, StandIn):
            return copied(x)
        if isinstance(x, Staged) and x.stage is self:
            return self.refuse(_AS_AN_ARRAY) if x.variable is _IN_DOUBT else x.variable
        if x.has_labels:
            self.refuse("a table would lose its labels: use .to_numpy() on the data")
        key, kept = _as_it_is_now(x)
        return self.shared.setdefault(key, (Variable(), kept))[0]

    def record(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """List a call, and make it on the examples to learn the form of its results."""
        if not self.is_open:
            raise TypeError("an array has left its loop by a side door: return it from the body")
        if not {"ignore", "warn"}.issuperset(np.geterr().values()):
            self.refuse("np.errstate must see the numbers of each step")
        args, kwargs = mapped(_without_objects, (args, kwargs))
        given = mapped(lambda x: _unwritable(example(x)), (args, kwargs))
        with switched(loop_trace, ShapesOnly()), np.errstate(all="ignore"):
            found = _called(function, *given)
        if found is None:
            self.refuse(_WRITES)
        self.takes_any_numbers &= _takes_any_numbers(function, args)
        operands = leaves((args, kwargs))
        results = mapped(lambda x: Staged(self, x, all(map(is_plain, operands))), found)
        for result in leaves(results):
            self.dtypes.add(result.dtype)
            result.is_lent = any(_lends(x) and _shares(x, result) for x in operands)
        variables = [x.variable for x in leaves(results)]
        arguments = mapped(self.variable, (args, kwargs))
        self.calls.append(_Call(function, arguments, variables, recording.get()))
        if function is _written:
            function, args = overridables.put, args[1:]
        self.uses.note(function, args, kwargs, results)
        return results

    def summary(self, inputs: Sequence[Variable], outputs: Sequence[Array]) -> tuple[Any, Any]:
        """The calls that the outputs come from, in a form to compare, and the shared arrays."""
        parts = list(map(self.variable, outputs))
        needed = {x for x in parts if type(x) is Variable}
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.results):
                parts += (more := leaves(call))
                needed.update(x for x in more if type(x) is Variable)
        shared = dict(self.shared.values())
        names = {variable: _summary(example(x)) for variable, x in shared.items()}
        names |= {variable: -1 - i for i, variable in enumerate(inputs)}
        order: dict[Variable, int] = {}
        calls = [
            names.get(x) or order.setdefault(x, len(order)) if type(x) is Variable else _summary(x)
            for x in parts
        ]
        return calls, [shared[x] for x in parts if type(x) is Variable and x in shared]

    def finish(
        self, inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> tuple[Callable[[list[Array]], list[Array]], list[Array]]:
        """The body as a function of these inputs and then the shared arrays, and those arrays."""
        results = _filler(list(map(self.variable, outputs)))
        calls = [(x, _filler(x.arguments[0]), _filler(x.arguments[1])) for x in self.calls]
        parameters = [*inputs, *(variable for variable, _ in self.shared.values())]
        self.is_open = False

        def replay(arguments: list[Array]) -> list[Array]:
            known = dict(zip(parameters, arguments))
            for (function, _, variables, is_recorded), args, kwargs in calls:
                if function is require and is_repeat.get():  # it has been passed already
                    continue
                was_recording = recording.set(is_recorded)  # as `switched` would, in fewer calls
                try:
                    found = _called(function, args(known), kwargs(known))
                finally:
                    recording.reset(was_recording)
                known.update(zip(variables, leaves(found)))
            return results(known)

        return replay, [kept for _, kept in self.shared.values()]


def _filler(tree: Any) -> Callable[[dict[Variable, Any]], Any]:
    """A function that builds the tree anew, with what is known for each Variable in it."""
    if (kind := type(tree)) is Variable:
        return operator.itemgetter(tree)
    if kind is tuple or kind is list:
        parts = list(map(_filler, tree))
        return lambda known: kind([part(known) for part in parts])
    if Variable not in map(type, leaves(tree)):
        return lambda known: tree.copy() if kind is dict else tree
    return lambda known: mapped(lambda x: known[x] if type(x) is Variable else x, tree)


def _takes_any_numbers(function: Any, args: Any) -> bool:
    """Whether a call is sure to be no final check, inner loop, factorisation or use of an index."""
    if function is require:  # `jit` answers this error by tracing again with more care
        return args[1] is FloatingPointError
    if getattr(function, "func", None) is not bound:
        return type(function) is np.ufunc or function in (converted, np.all, np.any, np.where)
    op, (operands, settings) = function.args[0], args
    is_simple = op.linear or op.bilinear or all(len(shape_of(x)) < 2 for x in operands)
    return op.pointwise or (is_simple and outermost(settings.values()) is None)


def _called(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Examples may come from a step that is never taken, and so need not suit the function."""
    try:
        return function(*args, **kwargs)
    except OF_THE_NUMBERS:
        if not isinstance(loop_trace.get(), ShapesOnly):
            raise
    return function(*mapped(harmless, args), **mapped(harmless, kwargs))


def harmless(x: Any) -> Any:
    """An array of the same kind that can be solved with, divided by, or used as an index."""
    if not isinstance(x, (np.ndarray, np.generic, StandIn)) or x.dtype.kind not in "iuf":
        return x
    x = x if x.size else np.zeros(np.maximum(x.shape, 1), x.dtype)
    numbers = np.eye(*x.shape[-2:]) if x.ndim > 1 else 1
    return np.where(False, x, np.asarray(numbers if x.dtype.kind == "f" else 0, x.dtype))


def _without_objects(x: Any) -> Any:
    return reading.as_array(x) if type(x) is np.ndarray and x.dtype == object else x


def _lends(x: Any) -> bool:
    return x.is_lent if isinstance(x, Staged) else isinstance(x, np.ndarray)


def _shares(x: Array, y: Array) -> bool:
    return bool(shape_of(y)) and np.may_share_memory(example(x), example(y))


def _unwritable(x: Any) -> Any:
    """An example that no call can change. One of no axes is a scalar, and so picks a view."""
    return arrays.read_only(x)[()] if type(x) is np.ndarray else x


def _summary(x: Any) -> Any:
    if isinstance(x, functools.partial):
        return x.func, getattr(x.args[0], "name", None)
    if isinstance(x, (np.ndarray, np.generic)):
        return x.shape, x.dtype, x.tobytes()
    return getattr(x, "__name__", None) or (repr(x) if type(x) in _LITERALS else type(x))


def _as_it_is_now(x: Any) -> tuple[Any, Array]:
    """A key that is the same for the same numbers, and a twin that no assignment will change."""
    if isinstance(x, Value):
        twin = x.twin()
        return (id(twin.snapshot()), id(x.node), x.level), twin
    if isinstance(x, Batched):
        return (id(x.rows), x.level), x.twin()
    if isinstance(x, Staged):
        return x.variable, x.twin()
    twin = copied(x)
    return id(twin), twin


def is_plain(x: Any) -> bool:
    """Whether the plain loop has a number or an array here, and not a Value or a batch."""
    return x.is_plain if isinstance(x, Staged) else not (isinstance(x, StandIn) and x.level)


def example(x: Any) -> Any:
    """Real numbers of the shape and type that `x` stands for."""
    if not isinstance(x, StandIn):
        return x
    if isinstance(x, Staged):
        return x.example
    if isinstance(x, Value):
        return numpy_float(example(x.snapshot()))
    if isinstance(x, Batched):
        return example(x.rows)[0] if x.count else np.zeros(x.shape, x.dtype)[()]
    return x.actual


def require(condition: Array, error: type[Exception], problem: str) -> tuple[()]:
    """Raise unless the condition holds, now and whenever compiled code comes here."""
    if not isinstance(loop_trace.get(), ShapesOnly) and not overridables.holds(condition):
        raise error(problem)
    return ()


def bound(op: Op, operands: Sequence[Array], settings: Settings) -> Any:
    return bind_with(list(settings.values()), op, operands, settings)


def _data(x: Array) -> Array:
    return numpy_float(x.data) if getattr(x, "level", 0) else x


def _written(before: Array, after: Array) -> Array:
    """A plain array stays plain when a constant Value is written into it."""
    is_constant = isinstance(after, Value) and after.node is None
    return after.data if is_constant and is_plain(before) else after


class Staged(Writable):
    """Stands for an array that differs from step to step. `example` is the first step's."""

    view_of = None
    is_lent = False  # it views a plain array from outside, or a `.data`, which no write would reach
    may_be_0d = False  # a carry that at some steps is an array with no axes, and not a scalar

    def __init__(self, stage: Stage, example: Array, is_plain: bool, variable: Any = None) -> None:
        self.stage, self.level, self.example, self.is_plain = stage, stage.level, example, is_plain
        self.variable, self.dtype = variable or Variable(), np.asarray(example).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.example)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` and `match` take the branch that they take in the plain loop."""
        return type(self.example) if self.is_plain and not asked_by_a_sparse_product() else Staged

    def for_a_type_test(self) -> Any:
        """Numbers of the type that the plain loop has here."""
        if not self.is_plain:
            self.stage.refuse("the body tests the type of what may be a Value or a batch")
        if self.may_be_0d:
            self.stage.refuse(_AS_AN_ARRAY)
        self.stage.has_type_tests = True
        return self.example

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        result = self.stage.record(functools.partial(bound, op), operands, settings)
        if op.view and result.shape and any(getattr(i, "may_be_0d", 0) for i in leaves(settings)):
            # An array as an index picks a copy, and a scalar a view. Only a write tells them apart.
            if isinstance(source := operands[0], Writable):
                return seen_through(source, result, self.stage.refuse, [_AS_AN_ARRAY], {})
        elif op.view:
            result.note_view(operands[0], op, settings)
        return result

    def update(self, result: Any, other: Any, symbol: str) -> Any:
        if not self.may_be_0d:
            return super().update(result, other, symbol)
        # A scalar and an array give the same, unless the old one is used again.
        if (result.level, result.shape, result.dtype) != (self.level, (), self.dtype):
            self.stage.refuse(_AS_AN_ARRAY)
        self.variable, result.may_be_0d = _IN_DOUBT, True
        return result

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is np.copy and self.may_be_0d:  # as is made of an index, and no less in doubt
            return self.twin()
        if function in GIVE_VIEWS or function in _WRITERS:  # whose ops tell of views and writes
            return super().call_numpy(function, args, kwargs)
        return self.without_op(function, args, kwargs)

    def without_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("out") is not None:
            self.stage.refuse("the body writes into an array from outside: write `a = a + x`")
        if function is np.matmul and any(map(reading.is_sparse, args)):
            return sparse_matmul(*args)
        if function in OF_THE_FORM:
            return function(*map(example, args), **kwargs)
        if function is overridables.holds:
            problem = "a check in the loop's body failed"
            self.stage.record(require, self, FloatingPointError, problem)
            return True  # if not, the plain loop will run, and raise the error that this guards
        results = self.stage.record(function, *args, **kwargs)
        sources = [
            x for x in args if isinstance(x, Staged) and function is not overridables.detached
        ]

        def linked(i: int, result: Staged) -> Staged:
            def again(*given: Any, **options: Any) -> Any:
                return leaves(function(*given, **options))[i]

            source = next((x for x in sources if _shares(x, result)), None)
            return result if source is None else seen_through(source, result, again, args, kwargs)

        return rebuilt(results, itertools.starmap(linked, enumerate(leaves(results))))

    def twin(self) -> "Staged":
        twin = Staged(self.stage, self.example, self.is_plain, self.variable)
        twin.may_be_0d = self.may_be_0d
        return twin

    def become(self, other: "Staged") -> None:
        other = other if other.is_plain else self.stage.record(_written, self, other)
        self.variable, self.example, self.is_plain = other.variable, other.example, other.is_plain

    def check_writable(self, how: str, is_certain: bool = True) -> None:
        if self.is_lent:
            self.stage.refuse("the body writes into an array from outside: keep that in the carry")

    def astype(self, dtype: Any, **options: Any) -> Any:
        if options.get("copy") is False and self.dtype == dtype:
            return self
        return self.stage.record(converted, self, np.dtype(dtype))

    def detach(self) -> Any:
        return overridables.detached(self)

    @property
    def data(self) -> Array:
        numbers = self.stage.record(_data, self)
        numbers.is_lent = True
        return numbers

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(self.example, name):
            self._refuse_to_be_one()
        raise AttributeError(f"a number that differs from step to step has no `.{name}`")

    def _refuse_to_be_one(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.stage.refuse(
            "Python reads a number that differs from step to step. Choose with np.where, index "
            "with mg.take(array, i, axis=0), join with np.stack, and write np.exp for math.exp"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype is None and not self.shape and self.dtype.kind == "f":
            return self.twin().boxed()
        return np.array(None) if asked_by_a_sparse_product() else self._refuse_to_be_one()

    __bool__ = __index__ = __float__ = __int__ = _refuse_to_be_one
    __hash__ = __str__ = __format__ = __reduce_ex__ = _refuse_to_be_one

    def __repr__(self) -> str:
        if self.stage.is_open:
            self.stage.note(TypeError("the body prints a number that differs from step to step"))
        return f"Staged({self.example!r})"


def converted(x: Array, dtype: np.dtype) -> Array:
    """`x.astype(dtype)`, for Python's numbers too."""
    return dtype.type(x) if type(x) in (bool, int, float, np.float64, np.int64) else x.astype(dtype)
