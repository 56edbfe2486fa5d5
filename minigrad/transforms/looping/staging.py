"""Turns a loop's body, which may close over anything, into a function of its arguments alone.

The body runs once on `Staged` stand-ins, which list each call that they take part in. Whatever
else those calls use, such as a parameter, becomes one more argument. What does not depend on the
step never meets a `Staged`, and so is computed once, outside the loop.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ... import random
from ...core import arrays
from ...core.arrays import copied, numpy_float, shape_of
from ...core.loops import Loop, in_a_body, loop_trace
from ...core.modes import grad_level, recording, switched
from ...core.op import Op, Settings, bind_with
from ...core.standin import Array, StandIn, new_level
from ...core.trees import leaves, mapped
from ...engine.value import Value
from ...ops.dispatch import OpTaker
from ..batching import OF_THE_SHAPE, Batched


class Variable:
    """A place in a stage's list of calls, which each replay fills anew."""


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs), with a Variable for each stand-in
    results: list[Variable]
    is_recorded: bool  # or else it was made under `no_grad`


class ShapesOnly:
    """Takes the loops in a step that runs on examples, and gives numbers of the right form."""

    masks_loops = False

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
        self.stream = _StepStream(self, random.stream.get())

    def run(self, body: Callable[..., Any], *args: Any) -> Any:
        with (
            switched(in_a_body, True),
            switched(grad_level, new_level()),
            switched(random.stream, self.stream),
        ):
            return body(*args)

    def variable(self, x: Any) -> Any:
        """What to list in place of `x`. Anything but a stand-in is a constant."""
        if not isinstance(x, StandIn):
            return copied(x)
        if isinstance(x, Staged) and x.stage is self:
            return x.variable
        if x.is_table:
            raise TypeError("a table would lose its labels: use .to_numpy() on the data")
        key, kept = _as_it_is_now(x)
        return self.shared.setdefault(key, (Variable(), kept))[0]

    def record(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.is_open:
            raise TypeError("an array has left its loop by a side door: return it from the body")
        given = mapped(example, (args, kwargs))
        with switched(loop_trace, ShapesOnly), np.errstate(all="ignore"):
            results = mapped(lambda x: Staged(self, x), function(*given[0], **given[1]))
        variables = [x.variable for x in leaves(results)]
        arguments = mapped(self.variable, (args, kwargs))
        self.calls.append(_Call(function, arguments, variables, recording.get()))
        return results

    def finish(
        self, inputs: Sequence[Variable], outputs: Sequence[Array]
    ) -> tuple[Callable[[list[Array]], list[Array]], list[Array]]:
        """The body as a function of these inputs and then the shared arrays, and those arrays."""
        results, calls = list(map(self.variable, outputs)), self.calls
        parameters = [*inputs, *(variable for variable, _ in self.shared.values())]
        self.is_open = False

        def replay(arguments: list[Array]) -> list[Array]:
            known = dict(zip(parameters, arguments))

            def filled(x: Any) -> Any:
                return known[x] if type(x) is Variable else x

            for function, template, variables, is_recorded in calls:
                args, kwargs = mapped(filled, template)
                with switched(recording, is_recorded):
                    known.update(zip(variables, leaves(function(*args, **kwargs))))
            return list(map(filled, results))

        return replay, [kept for _, kept in self.shared.values()]


def _as_it_is_now(x: Any) -> tuple[Any, Array]:
    """A key that is the same for the same numbers, and a twin that no assignment will change."""
    if isinstance(x, Value):
        numbers = x.snapshot()
        return (id(numbers), id(x.node), x.level), x.wrap(numbers, x.node)
    if isinstance(x, Batched):
        return (id(x.rows), x.level), x.like(x.rows)
    if isinstance(x, Staged):
        return x.variable, Staged(x.stage, x.example, x.variable)
    twin = copied(x)
    return id(twin), twin


def example(x: Any) -> Any:
    """Real numbers of the shape and type that `x` stands for."""
    if not isinstance(x, StandIn):
        return x
    if isinstance(x, Staged):
        return x.example
    if isinstance(x, Value):
        return numpy_float(example(x.raw))
    return example(x.rows)[0] if isinstance(x, Batched) else x.actual


def require(condition: Array, error: type[Exception], problem: str) -> tuple[()]:
    """Raise unless the condition holds, now and whenever compiled code comes here."""
    if loop_trace.get() is not ShapesOnly and not arrays.holds(condition):
        raise error(problem)
    return ()


def _bound(op: Op, operands: Sequence[Array], settings: Settings) -> Any:
    return bind_with(list(settings.values()), op, operands, settings)


def _data(x: Array) -> Array:
    return numpy_float(x.data) if getattr(x, "level", 0) else x


class Staged(OpTaker):
    """Stands for an array that differs from step to step. `example` is the first step's."""

    def __init__(self, stage: Stage, example: Array, variable: Variable | None = None) -> None:
        self.stage, self.level, self.example = stage, stage.level, example
        self.variable, self.dtype = variable or Variable(), np.asarray(example).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.example)

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        return self.stage.record(functools.partial(_bound, op), operands, settings)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("out") is not None:
            raise TypeError("the body writes into an array from outside: write `a = a + x`")
        if function in OF_THE_SHAPE:
            return function(*map(example, args), **kwargs)
        if function is not arrays.holds:
            return self.stage.record(function, *args, **kwargs)
        self.stage.record(require, self, FloatingPointError, "a check in the loop's body failed")
        return True  # if not, the plain loop will run, and raise the error that this guards

    def __getitem__(self, index: Any) -> Any:
        return arrays.gather(self, index)

    def __setitem__(self, index: Any, entries: Any) -> None:
        result = arrays.put(self, index, entries)
        if getattr(result, "stage", None) is not self.stage:
            raise TypeError("this array is from outside the vmap or grad: start from np.zeros_like")
        self.variable, self.example = result.variable, result.example

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self.stage.record(converted, self, np.dtype(dtype))

    def for_a_type_test(self) -> Any:
        """Numbers of the type that the plain loop has here."""
        return self.example

    def detach(self) -> Any:
        return arrays.detached(self)

    @property
    def data(self) -> Array:
        return self.stage.record(_data, self)

    def _refuse_to_be_one(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "Python reads a number that differs from step to step. Choose with np.where, index "
            "with mg.take(array, i, axis=0), join with np.stack, and write np.exp for math.exp"
        )

    __bool__ = __array__ = __index__ = __float__ = __int__ = item = tolist = _refuse_to_be_one


def converted(x: Array, dtype: np.dtype) -> Array:
    """`x.astype(dtype)`, for Python's numbers too."""
    return dtype.type(x) if type(x) in (bool, int, float) else x.astype(dtype)


def _define_operator(name: str) -> None:
    """Python's own operator is listed, so that a Python number stays one and widens nothing."""
    function = getattr(operator, f"__{name}__")

    def forward(self: Staged, *other: Any) -> Any:
        if other and isinstance(other[0], StandIn) and other[0].level > self.level:
            return getattr(StandIn, f"__{name}__")(self, *other)
        return self.stage.record(function, self, *other)

    setattr(Staged, f"__{name}__", forward)
    if hasattr(operator, f"__i{name}__"):
        setattr(Staged, f"__i{name}__", forward)
        setattr(Staged, f"__r{name}__", lambda self, x: self.stage.record(function, x, self))


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "abs")
for _name in (*_ARITHMETIC, "and", "or", "xor", "lshift", "rshift"):
    _define_operator(_name)


class _StepStream(random.Stream):
    """The random state, which becomes a carry only if the body draws from it."""

    def __init__(self, stage: Stage, outer: random.Stream) -> None:
        self.stage, self.outer = stage, outer
        self.first: Variable | None = None

    def __getattr__(self, name: str) -> Array:
        if name != "words":
            raise AttributeError(name)
        self.words = Staged(self.stage, example(self.outer.words))
        self.first = self.words.variable
        return self.words
