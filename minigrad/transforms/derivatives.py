"""Derivatives of functions: `grad` and its kin.

They take numbers, arrays, and nested lists, tuples, dicts and dataclasses of them, and leave
every `.grad` alone. They give plain numbers and arrays, unless the result depends on a Value from
outside the call: then they give Values, which is how they nest. A module counts as a dict of its
parameters.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import copied, numpy_float, unboxed
from ..core.modes import differentiating, grad_level, plain_only, recording, switched
from ..core.overridables import detached
from ..core.reading import as_floats
from ..core.standin import Array
from ..core.trees import children, leaves, mapped, matched, rebuilt
from ..engine.graph import Leaf, Result, outputs_first, tick
from ..engine.nested import is_at, value_at
from ..engine.tables import like
from ..engine.value import Value
from ..ops.dispatch import PLAIN
from ..ops.pairs import by_parts
from ..ops.registry import OPS
from .aliases import Pair, call_on_copies
from .batching import bare
from .modules import Replica, is_module, trained
from .tape import Tape, as_value, cut, flattened, joined

Function = Callable[..., Any]
ArgNums = int | Sequence[int]
_NOT_THROUGH_THE_ARGUMENT = (
    "the function reaches a Value that it is differentiated by, but not through its argument, so "
    "that gradient would be dropped. For a model, write mg.grad(loss)(model) and let `loss` use "
    "only its argument, or write mg.gradients(loss(model), model.parameters()). To hold the other "
    "use constant, put it through mg.stop_gradient"
)


class _PlainArgument(Leaf):
    """Where an argument that has no graph enters the graph of a differentiated function."""

    __slots__ = ()


class _ValueArgument(Result):
    """The same for an argument that has a graph, which the two then share."""

    __slots__ = ()


class _Call:
    """One run of a function, recorded from the chosen arguments to the result."""

    def __init__(
        self, f: Function, args: Sequence[Any], kwargs: Any, argnums: ArgNums, has_aux: bool = False
    ) -> None:
        positions = _positions(argnums, len(args))
        self.start, self.level = tick(), grad_level.get()
        self.inputs: list[Value] = []  # one for each leaf of the chosen arguments
        self.pairs: list[Pair] = []  # each of those leaves, and the Value that `f` gets for it
        self.replicas: list[Replica] = []  # of the modules among them
        self.gives_values = self.has_parameters = False
        given, args, layouts = args, list(args), []
        for position in positions:
            layouts.append(mapped(_place, args[position]))
            args[position] = mapped(self._variable, args[position])
        self.layout = tuple(layouts) if hasattr(argnums, "__len__") else layouts[0]
        others = _others(args, kwargs, positions) if kwargs or len(args) > len(positions) else []

        was_recording, was_plain = recording.set(True), plain_only.set(True)
        was_differentiating = differentiating.set(True)
        try:
            self.result = call_on_copies(f, args, kwargs, [*self.pairs, *zip(others, others)])
            for replica in self.replicas:
                replica.hand_back()
            if has_aux:
                if type(self.result) not in (tuple, list) or len(self.result) != 2:
                    raise TypeError("with has_aux=True, the function must return (result, aux)")
                self.result, self.aux = self.result
            if type(self.result) is Value and self.level == 1:  # the usual case, in fewer calls
                self.outputs, output = [self.result], self.result
            else:
                self.outputs = list(map(self._output, leaves(self.result)))
                output = joined(self.outputs, self.level)
            self.tape = Tape(output, self.inputs)
        finally:
            recording.reset(was_recording)
            plain_only.reset(was_plain)
            differentiating.reset(was_differentiating)
        if self.has_parameters:
            self._check_use(others, [given[i] for i in positions])
        if self.tape.other_leaves and recording.get() and not self.gives_values:
            self.gives_values = self.tape.has_a_leaf_before(self.start)

    def _variable(self, x: Any) -> Any:
        """A Value with a node of its own, so that no other use of `x` is mistaken for this one."""
        if type(x) not in PLAIN and is_module(x):
            self.replicas.append(Replica(x, self._variable))
            return self.replicas[-1].module
        is_from_below = self.level > 1 and is_at(1, x) and x.node  # as a parameter is in `vmap`
        given = as_value(x.wrap(x.snapshot(), _entry(x)) if is_from_below else x, self.level)
        numbers = given.snapshot()
        node = _entry(given) if given.node else _PlainArgument()
        self.inputs.append(given.wrap(numbers, node))
        variable = given.wrap(numbers, node)  # a second Value, as `f` may assign to its entries
        if isinstance(x, np.ndarray) and not x.shape:
            variable.is_an_array = True  # so `x += 1` writes into it, as it does plainly
        if type(x) not in PLAIN:
            self.gives_values |= is_at(self.level, x)
            self.has_parameters |= is_at(1, x) and x.requires_grad
            variable = like(x, variable)
        self.pairs.append((x, variable))
        return variable

    def _output(self, x: Any) -> Value:
        if x is None:
            raise TypeError("the function returned None: return the result to differentiate")
        return as_value(x, self.level)

    def _check_use(self, others: list[Any], chosen: list[Any]) -> None:
        """Raise if `f` has reached a parameter by another name than the argument that it is.

        Such a use has no part in the gradient. That may be meant where one Value is both the
        argument and a constant, as in `grad(lambda x: x * w)(w)`, or is passed twice.
        """
        output = bare(self.tape.output, down_to=1)
        if not (is_at(1, output) and output.node):
            return
        nodes, used = outputs_first(output.node), set(self.tape.as_recorded)
        new = [n for n in nodes if n.born > self.start and type(n) is not _ValueArgument]
        met = {output.node, *(parent for node in new for parent in node.parents)}
        for replica in self.replicas:
            met.update(*map(outputs_first, replica.results.intersection(nodes)))
        given = [(x, v) for (x, _), v in zip(self.pairs, self.inputs) if is_at(1, x) and x.node]
        for x, variable in given:
            origin = x.node
            while type(origin) is _ValueArgument:
                origin = origin.parents[0]
            if type(origin) is Leaf and origin in met and id(x) not in map(id, others):
                is_alone = id(x) in map(id, chosen) and not hasattr(x, "in_a_layer")
                if not (is_alone and variable.node in used):
                    raise ValueError(_NOT_THROUGH_THE_ARGUMENT)
        ignores_its_arguments = not (used or others or differentiating.get())
        if ignores_its_arguments and not {x.node for x, _ in given}.isdisjoint(nodes):
            raise ValueError(_NOT_THROUGH_THE_ARGUMENT)

    def returned(self, layout: Any, parts: Iterable[Array], as_values: bool = False) -> Any:
        """Arrays in this layout, as the caller gets them."""
        level, as_values, remaining = self.level, as_values or self.gives_values, iter(parts)
        return mapped(lambda _: _returned(level, as_values, next(remaining)), layout)

    def auxiliary(self) -> Any:
        """The second result of `f`, with plain numbers for the Values that only we have made."""

        def returned(x: Any) -> Any:
            if not is_at(self.level, x):
                return x
            has_a_graph = recording.get() and Tape(x, self.inputs).has_a_leaf_before(self.start)
            return _returned(self.level, self.gives_values or has_a_graph, x)

        return mapped(lambda x: by_parts(returned, x), self.aux)

    def gradient(self) -> Any:
        output = self.tape.output
        if len(self.outputs) != 1 or math.prod(output.shape) != 1:
            found = f"shape {output.shape}" if len(self.outputs) == 1 else "several results"
            raise ValueError(
                f"a gradient needs a function that returns a scalar, but this one returns {found}: "
                "reduce it with .sum(), use mg.jacobian, or pass has_aux=True"
            )
        record = self.gives_values and recording.get()
        return self.returned(self.layout, self.tape.pull(output.ones(), record))

    def vector(self, given: Any, layout: Any, likes: list[Value], name: str) -> tuple[Any, bool]:
        """A user's vector, checked against its arrays, and whether its product must be Values."""
        parts = [as_floats(x, y.dtype) for x, y in zip(matched(layout, given, name), likes)]
        for x, y in zip(parts, likes):
            if x.shape != y.shape:
                raise ValueError(f"{name} must have shape {y.shape}, not {x.shape}")
        as_values = self.gives_values or any(is_at(self.level, x) for x in parts)
        if not recording.get():
            parts = [numpy_float(x.snapshot()) if is_at(self.level, x) else x for x in parts]
        return parts, as_values


def _entry(x: Value) -> _ValueArgument:
    return _ValueArgument(OPS["copy"], [x.node], [x.snapshot()], {}, x.snapshot())


def _place(x: Any) -> Any:
    """What a layout has for a leaf. It keeps the nesting, without the numbers."""
    return dict.fromkeys(trained(x), 0) if type(x) not in PLAIN and is_module(x) else 0


def _positions(argnums: ArgNums, count: int) -> list[int]:
    if type(argnums) is int and 0 <= argnums < count:
        return [argnums]
    numbers = np.ravel(argnums).tolist()
    if not all(-count <= number < count for number in numbers):
        raise TypeError(
            f"argnums={argnums}, but the call has {count} positional arguments: pass the ones "
            "to differentiate by position"
        )
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")
    return positions


def _others(args: Sequence[Any], kwargs: Any, positions: list[int]) -> list[Any]:
    """The arguments that are not differentiated, and all that they hold, even in a circle."""
    found, seen = [x for i, x in enumerate(args) if i not in positions] + [*kwargs.values()], set()
    for x in found:  # it grows as we go
        if type(x) not in PLAIN and id(x) not in seen:
            seen.add(id(x))
            found += (children(x) or {}).values()
    return found


def _returned(level: float, as_a_value: bool, x: Array) -> Any:
    """A result for the caller, which shares its memory with nothing."""
    if isinstance(x, Value) and x.level == level:
        if as_a_value:
            return x.wrap(x.snapshot(), x.node if recording.get() else None)
        x = x.snapshot()
    if getattr(x, "level", 0):  # a batch, or a Value of another level
        return copied(x) if recording.get() else detached(x)
    x = x.copy() if getattr(x, "shape", ()) else unboxed(x)
    return value_at(level, x, None) if as_a_value else x


def _shaped(x: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    x = numpy_float(x).reshape(shape)
    return x if x.dtype == dtype else x.astype(dtype)


def _lists_arguments(f: Function, primals: Any) -> bool:
    """Whether `primals` has an item for each argument, as a list does if `f` takes that many."""
    if type(primals) is list:
        try:
            inspect.signature(f).bind(*primals)
        except TypeError:
            return False
        except ValueError:  # it has no signature to go by
            pass
    return type(primals) in (tuple, list)


def _named_after(f: Function, derivative: Function) -> Function:
    if not callable(f):
        raise TypeError(
            f"expected a function but got {type(f).__name__}: for a Value's gradient, use "
            ".backward() or mg.gradients"
        )
    return functools.update_wrapper(derivative, f, ("__name__", "__qualname__"), ())


def grad(f: Function, argnums: ArgNums = 0, *, has_aux: bool = False) -> Function:
    """The gradient of a scalar function, by one argument or by a tuple of them.

    With `has_aux`, `f` returns `(scalar, anything)`, and you get `(gradient, anything)`.
    The gradient by a module is a dict, with a Value for each parameter that is not frozen.

    >>> mg.grad(lambda x: x**3)(2.0), mg.grad(mg.grad(lambda x: x**3))(5.0)
    (12.0, 30.0)
    >>> mg.grad(lambda layer: layer([2.0, 3.0]).sum())(mg.nn.Linear(2, 1))["weight"].tolist()
    [[2.0, 3.0]]
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums, has_aux)
        return (call.gradient(), call.auxiliary()) if has_aux else call.gradient()

    return _named_after(f, gradient)


def value_and_grad(f: Function, argnums: ArgNums = 0, *, has_aux: bool = False) -> Function:
    """Like `grad`, but it gives `(f(...), gradient)` from one run of `f`.

    >>> mg.value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 3.0})
    (6.0, {'a': 3.0, 'b': 2.0})
    """

    def both(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums, has_aux)
        value = call.returned(call.result, call.outputs)
        return (value, call.auxiliary()) if has_aux else value, call.gradient()

    return _named_after(f, both)


def jacobian(f: Function, argnums: ArgNums = 0, *, has_aux: bool = False) -> Function:
    """Every first derivative of `f`, with the result's axes first and the argument's after them.

    It goes backward by rows or forward by columns, whichever are fewer, and many in one pass.
    With `has_aux`, `f` returns `(result, anything)`, and you get `(jacobian, anything)`.

    >>> mg.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums, has_aux)
        ys = call.outputs
        matrices = call.tape.jacobian(call.gives_values and recording.get())
        # Each input's matrix has a block of rows for each output.
        blocks = [
            [_shaped(rows, y.shape + x.shape, x.dtype) for rows, y in zip(cut(matrix, ys), ys)]
            for matrix, x in zip(matrices, call.inputs)
        ]
        by_output = ([column[i] for column in blocks] for i in range(len(ys)))
        found = rebuilt(call.result, (call.returned(call.layout, row) for row in by_output))
        return (found, call.auxiliary()) if has_aux else found

    return _named_after(f, derivatives)


def hessian(f: Function, argnums: ArgNums = 0, *, has_aux: bool = False) -> Function:
    """Every second derivative of `f`: the Jacobian of its Jacobian, with the same `has_aux`.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function that multiplies a vector into the Jacobian from the left.

    That function gives a tuple with an item for each of `primals`, and may be called many times.
    With `has_aux`, `f` returns `(result, anything)`, and you get `(result, function, anything)`.

    >>> y, pull_back = mg.vjp(mg.square, np.array([1.0, 2.0]))
    >>> pull_back([1.0, 10.0])
    (array([ 2., 40.]),)
    """
    call = _Call(f, primals, {}, range(len(primals)), has_aux)

    def pull_back(cotangent: Any) -> Any:
        seeds, as_values = call.vector(cotangent, call.result, call.outputs, "the cotangent")
        grads = call.tape.pull(flattened(seeds), as_values and recording.get())
        return call.returned(call.layout, grads, as_values)

    found = call.returned(call.result, call.outputs), pull_back
    return (*found, call.auxiliary()) if has_aux else found


def jvp(f: Function, primals: Any, tangents: Any, *, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and how fast it changes as the arguments move along `tangents`.

    Both are tuples or lists with an item for each argument. A single argument needs neither.
    With `has_aux`, `f` returns `(result, anything)`, and you get `(result, change, anything)`.

    >>> mg.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if not _lists_arguments(f, primals):
        primals, tangents = (primals,), (tangents,)
    call = _Call(f, primals, {}, range(len(primals)), has_aux)
    seeds, as_values = call.vector(tangents, call.layout, call.inputs, "the tangent")
    parts = cut(call.tape.push(seeds, as_values and recording.get()), call.outputs)
    changes = (_shaped(part, y.shape, y.dtype) for part, y in zip(parts, call.outputs))
    found = call.returned(call.result, call.outputs), call.returned(call.result, changes, as_values)
    return (*found, call.auxiliary()) if has_aux else found


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """The Hessian of a scalar function times a vector, at the cost of a few gradients.

    It takes what `jvp` takes, and the result is laid out like `primals`.

    >>> mg.hvp(lambda x: (x**3).sum(), np.array([1.0, 2.0]), [1.0, 1.0])
    array([ 6., 12.])
    """
    if not _lists_arguments(f, primals):
        return hvp(f, (primals,), (tangents,))[0]
    _, pull_back = vjp(grad(f, range(len(primals))), *primals)
    return type(primals)(pull_back(tangents))  # the Hessian is symmetric


def gradients(output: Value, inputs: Any, create_graph: bool = False) -> Any:
    """The gradient of a scalar Value by Values that it was computed from, laid out like them.

    With `create_graph` they are Values, which can be differentiated in turn.

    >>> x = Value(2.0)
    >>> slope = mg.gradients(x**3, x, create_graph=True)
    >>> slope.data, mg.gradients(slope, [x])
    (12.0, [12.0])
    """
    inputs = list(inputs) if hasattr(inputs, "__next__") else inputs
    variables = leaves(inputs)
    if not all([isinstance(x, Value) for x in (output, *variables)]):
        raise TypeError("gradients takes Values: to differentiate a function, use mg.grad")
    for x in variables:
        if not x.requires_grad:
            raise ValueError("an input is a constant: make it with requires_grad=True")
        x.check_has_one_gradient()
    if output.size != 1:
        raise ValueError(
            f"gradients needs a scalar, but the output has shape {output.shape}. Where each "
            "entry depends only on its own row of the input, .sum() gives all their slopes."
        )
    if not output.requires_grad:
        raise RuntimeError(
            "the output has no graph: it was computed from constants, under no_grad, or by "
            "gradients without create_graph=True"
        )
    grads = Tape(output, variables, independent=False).pull(output.ones(), create_graph)
    with switched(recording, True):
        if create_graph:  # even a constant slope must be differentiable, to zeros
            grads = [
                grad if getattr(grad, "requires_grad", False) else np.where(True, grad, x)
                for grad, x in zip(grads, variables)
            ]
        return rebuilt(inputs, [_returned(output.level, create_graph, grad) for grad in grads])
