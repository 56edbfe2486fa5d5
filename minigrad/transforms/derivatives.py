"""Derivatives of functions: `grad` and its kin.

They take numbers, arrays, and nested lists, tuples, dicts and dataclasses of them, and leave
every `.grad` alone. They give plain numbers and arrays, unless the result depends on a Value from
outside the call: then they give Values, which is how they nest.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import as_array, as_floats, copied, detached, numpy_float, shape_of, unboxed
from ..core.modes import differentiating, grad_level, plain_only, recording, switched
from ..core.refusals import call_strictly
from ..core.standin import Array
from ..core.trees import leaves, mapped, matched, rebuilt
from ..engine.graph import Leaf, Node, Result, outputs_first, tick
from ..engine.nested import is_at, value_at
from ..engine.tables import like
from ..engine.value import Value
from ..ops.registry import OPS
from .tape import Input, Tape, as_value, cut, flattened, joined

Function = Callable[..., Any]
ArgNums = int | Sequence[int]
_COPY = OPS["copy"]
_NOT_THROUGH_THE_ARGUMENT = (
    "the function reaches a Value that it is differentiated by, but not through its argument, so "
    "that gradient would be dropped. For a model, write mg.gradients(loss(model), "
    "model.parameters()). To hold that use constant, pass a .copy() or use a .detach()"
)


class _Argument(Result):
    """Where an argument that is a Value enters the graph of a differentiated function."""

    __slots__ = ()


def _ordinary(x: Any) -> Node | None:
    """The node of the ordinary Value that lies under any batches, if there is one."""
    while getattr(x, "level", 0) > 1:
        x = x.raw if isinstance(x, Value) else getattr(x, "rows", None)
    return x.node if isinstance(x, Value) else None


class _Call:
    """One run of a function, recorded from the chosen arguments to the result."""

    def __init__(
        self, f: Function, args: Sequence[Any], kwargs: Any, argnums: ArgNums, has_aux: bool = False
    ) -> None:
        positions = _positions(argnums, len(args))
        self.start, self.given_values, self.level = tick(), False, grad_level.get()
        self.inputs: list[Value] = []
        self.given: list[tuple[Value, Value]] = []  # each Value argument, and our variable for it
        as_given, args, layouts = args, list(args), []
        for position in positions:
            layouts.append(mapped(_nothing, args[position]))
            args[position] = mapped(self._variable, args[position])
        self.layout = tuple(layouts) if hasattr(argnums, "__len__") else layouts[0]

        was_recording, was_plain = recording.set(True), plain_only.set(True)
        was_differentiating = differentiating.set(True)
        try:
            self.result = call_strictly(f, *args, **kwargs)
            if has_aux:
                if type(self.result) not in (tuple, list) or len(self.result) != 2:
                    raise TypeError("with has_aux=True, the function must return (result, aux)")
                self.result, self.aux = self.result
            self.outputs = [_output(x, self.level) for x in leaves(self.result)]
            self.tape = Tape(joined(self.outputs, self.level), self.inputs)
        finally:
            recording.reset(was_recording)
            plain_only.reset(was_plain)
            differentiating.reset(was_differentiating)
        if self.given:
            others = [x for i, x in enumerate(args) if i not in positions]
            self._check_use(leaves((others, kwargs)), [as_given[i] for i in positions])
        self.gives_values = self._sees_outside(self.tape)

    def _variable(self, x: Any) -> Value:
        """A Value with a node of its own, so that no other use of `x` is mistaken for this one."""
        self.given_values |= is_at(self.level, x)
        given = as_value(as_array(x), self.level)
        data, parent = given.snapshot(), given.node
        node = _Argument(_COPY, [parent], [data], {}, data) if parent else Input()
        self.inputs.append(given.wrap(data, node))
        if is_at(1, x) and x.node:
            self.given.append((x, self.inputs[-1]))
        return like(x, given.wrap(data, node))  # a second Value, as `f` may assign to its entries

    def _check_use(self, others: list[Any], chosen: list[Any]) -> None:
        """Raise if `f` has reached a parameter by another name than the argument that it is.

        Such a use has no part in the gradient. That may be meant where one Value is both the
        argument and a constant, as in `grad(lambda x: x * w)(w)`, or is passed twice.
        """
        root = _ordinary(self.tape.output)
        if root is None:
            return
        nodes = outputs_first(root)
        new = [node for node in nodes if node.born > self.start and type(node) is not _Argument]
        met = {root, *(parent for node in new for parent in node.parents)}
        used = set(self.tape.order)
        for x, variable in self.given:
            origin: Any = x.node
            while type(origin) is _Argument:
                origin = origin.parents[0]
            if origin not in met or any([x is other for other in others]):
                continue
            is_alone = any([x is each for each in chosen]) and not hasattr(x, "in_a_layer")
            if type(origin) is Leaf and not (is_alone and variable.node in used):
                raise ValueError(_NOT_THROUGH_THE_ARGUMENT)
        if not used and not differentiating.get() and not others:
            if not {x.node for x, _ in self.given}.isdisjoint(nodes):
                raise ValueError(_NOT_THROUGH_THE_ARGUMENT)

    def _sees_outside(self, tape: Tape) -> bool:
        return self.given_values or any([leaf.born < self.start for leaf in tape.other_leaves])

    @property
    def record(self) -> bool:
        """Whether anyone could differentiate what we return."""
        return self.gives_values and recording.get()

    def returned(self, x: Array) -> Any:
        return _returned(x, self.gives_values, self.level)

    def value(self) -> Any:
        return rebuilt(self.result, map(self.returned, self.outputs))

    def auxiliary(self) -> Any:
        def returned(x: Any) -> Any:
            if not is_at(self.level, x):
                return x
            is_seen = self.gives_values or self._sees_outside(Tape(x, self.inputs))
            return _returned(x, is_seen, self.level)

        return mapped(returned, self.aux)

    def gradient(self) -> Any:
        output = self.tape.output
        if len(self.outputs) != 1 or output.size != 1:
            found = f"shape {output.shape}" if len(self.outputs) == 1 else "several results"
            raise ValueError(
                f"a gradient needs a function that returns a scalar, but this one returns {found}: "
                "reduce it with .sum(), use mg.jacobian, or pass has_aux=True"
            )
        return rebuilt(self.layout, map(self.returned, self.tape.pull(output.ones(), self.record)))

    def product(self, multiply: Function, vector: list[Array]) -> tuple[Any, Function]:
        """The product with a user's vector, and a function that makes its parts fit to return."""
        gives_values = self.gives_values or any(is_at(self.level, x) for x in vector)
        record = gives_values and recording.get()
        if not record:
            vector = [numpy_float(x.snapshot()) if is_at(self.level, x) else x for x in vector]
        return multiply(vector, record), lambda x: _returned(x, gives_values, self.level)


def _vector(layout: Any, likes: list[Value], given: Any, name: str) -> list[Array]:
    """A user's vector, checked against the arrays that it goes with."""
    return [_conformed(x, y, name) for x, y in zip(matched(layout, given, name), likes)]


def _nothing(_: Any) -> None:
    return None


def _positions(argnums: ArgNums, count: int) -> list[int]:
    if type(argnums) is int and 0 <= argnums < count:
        return [argnums]
    numbers = np.ravel(argnums).tolist()
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(
                f"argnums={argnums}, but the call has {count} positional arguments: pass the ones "
                "to differentiate by position"
            )
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")
    return positions


def _output(x: Any, level: float) -> Value:
    if x is None:
        raise TypeError("the function returned None: return the result to differentiate")
    return as_value(as_array(x), level)


def _conformed(given: Any, model: Value, name: str) -> Array:
    vector = as_floats(given, model.dtype)
    if vector.shape != model.shape:
        raise ValueError(f"{name} must have shape {model.shape}, not {vector.shape}")
    return vector


def _returned(x: Array, as_a_value: bool, level: float) -> Any:
    """A result for the caller, which shares its memory with nothing."""
    if as_a_value and is_at(level, x):
        return x.wrap(x.snapshot(), x.node if recording.get() else None)
    x = x.raw if is_at(level, x) else x
    if getattr(x, "level", 0):  # a batch, or a Value of another level
        return copied(x) if recording.get() else detached(x)
    x = unboxed(x.copy() if shape_of(x) else x)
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

    >>> mg.grad(lambda x: x**3)(2.0), mg.grad(mg.grad(lambda x: x**3))(5.0)
    (12.0, 30.0)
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
        return (call.value(), call.auxiliary()) if has_aux else call.value(), call.gradient()

    return _named_after(f, both)


def jacobian(f: Function, argnums: ArgNums = 0) -> Function:
    """Every first derivative of `f`, with the result's axes first and the argument's after them.

    It goes backward by rows or forward by columns, whichever are fewer, and many in one pass.

    >>> mg.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums)
        columns = [cut(matrix, call.outputs) for matrix in call.tape.jacobian(call.record)]

        def of_output(position: int, y: Value) -> Any:
            blocks = (
                call.returned(_shaped(column[position], y.shape + x.shape, x.dtype))
                for column, x in zip(columns, call.inputs)
            )
            return rebuilt(call.layout, blocks)

        return rebuilt(call.result, (of_output(*pair) for pair in enumerate(call.outputs)))

    return _named_after(f, derivatives)


def hessian(f: Function, argnums: ArgNums = 0) -> Function:
    """Every second derivative of `f`: the Jacobian of its Jacobian.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums), argnums)


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """`f(*primals)`, and a function that multiplies a vector into the Jacobian from the left.

    That function gives a tuple with an item for each of `primals`, and may be called many times.

    >>> y, pull_back = mg.vjp(mg.square, np.array([1.0, 2.0]))
    >>> pull_back([1.0, 10.0])
    (array([ 2., 40.]),)
    """
    call = _Call(f, primals, {}, range(len(primals)))

    def pull_back(cotangent: Any) -> Any:
        seeds = _vector(call.result, call.outputs, cotangent, "the cotangent")
        grads, returned = call.product(
            lambda v, record: call.tape.pull(flattened(v), record), seeds
        )
        return rebuilt(call.layout, map(returned, grads))

    return call.value(), pull_back


def jvp(f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast it changes as the arguments move along `tangents`.

    Both are tuples or lists with an item for each argument. A single argument needs neither.

    >>> mg.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if not _lists_arguments(f, primals):
        primals, tangents = (primals,), (tangents,)
    call = _Call(f, primals, {}, range(len(primals)))
    seeds = _vector(call.layout, call.inputs, tangents, "the tangent")
    change, returned = call.product(call.tape.push, seeds)
    parts = zip(cut(change, call.outputs), call.outputs)
    changes = (returned(_shaped(part, y.shape, y.dtype)) for part, y in parts)
    return call.value(), rebuilt(call.result, changes)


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
    if hasattr(inputs, "__next__"):
        inputs = list(inputs)
    variables = leaves(inputs)
    if not all(isinstance(x, Value) for x in (output, *variables)):
        raise TypeError("gradients takes Values: to differentiate a function, use mg.grad")
    if not all(x.requires_grad for x in variables):
        raise ValueError("an input is a constant: make it with requires_grad=True")
    for x in variables:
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
        return rebuilt(inputs, (_returned(grad, create_graph, output.level) for grad in grads))
