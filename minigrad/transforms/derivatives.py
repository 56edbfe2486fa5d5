"""Derivatives of functions: `grad` and its kin.

They take numbers, arrays, and nested lists, tuples and dicts of them, and leave every `.grad`
alone. They give plain numbers and arrays, unless the result depends on a Value from outside the
call: then they give Values, which is how they nest.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import as_array, as_floats, numpy_float, shape_of, unboxed
from ..core.modes import plain_only, recording, switched
from ..core.standin import Array
from ..core.trees import leaves, mapped, matched, rebuilt
from ..engine.graph import tick
from ..engine.tables import like
from ..engine.value import Value, recorded, wrap
from ..ops.registry import OPS
from .tape import Input, Tape, as_value, cut, flattened, joined, ones_like

Function = Callable[..., Any]
ArgNums = int | Sequence[int]
_COPY = OPS["copy"]


class _Call:
    """One run of a function, recorded from the chosen arguments to the result."""

    def __init__(
        self, f: Function, args: Sequence[Any], kwargs: Any, argnums: ArgNums, has_aux: bool = False
    ) -> None:
        positions = _positions(argnums, len(args))
        self.start, self.given_values = tick(), False
        self.inputs: list[Value] = []
        args, layouts = list(args), []
        for position in positions:
            layouts.append(mapped(_nothing, args[position]))
            args[position] = mapped(self._variable, args[position])
        self.layout = tuple(layouts) if hasattr(argnums, "__len__") else layouts[0]

        was_recording, was_plain = recording.set(True), plain_only.set(True)
        try:
            self.result = f(*args, **kwargs)
            if has_aux:
                if type(self.result) not in (tuple, list) or len(self.result) != 2:
                    raise TypeError("with has_aux=True, the function must return (result, aux)")
                self.result, self.aux = self.result
            self.outputs = [_output(x) for x in leaves(self.result)]
            self.tape = Tape(joined(self.outputs), self.inputs)
        finally:
            recording.reset(was_recording)
            plain_only.reset(was_plain)
        self.gives_values = self._sees_outside(self.tape)

    def _variable(self, x: Any) -> Value:
        """A Value with a node of its own, so that no other use of `x` is mistaken for this one."""
        if isinstance(x, Value):
            self.given_values = True
            data, parent = x.snapshot(), x.node
        else:
            data, parent = Value(x, requires_grad=False).raw, None
        node = recorded(_COPY, (parent,), (data,), {}, data).node if parent else Input()
        self.inputs.append(wrap(data, node))
        return like(x, wrap(data, node))  # a second Value, as the function may assign to entries

    def _sees_outside(self, tape: Tape) -> bool:
        return self.given_values or any([leaf.born < self.start for leaf in tape.other_leaves])

    @property
    def record(self) -> bool:
        """Whether anyone could differentiate what we return."""
        return self.gives_values and recording.get()

    def returned(self, x: Array) -> Any:
        return _returned(x, self.gives_values)

    def value(self) -> Any:
        return rebuilt(self.result, map(self.returned, self.outputs))

    def auxiliary(self) -> Any:
        def returned(x: Any) -> Any:
            if not isinstance(x, Value):
                return x
            return _returned(x, self.gives_values or self._sees_outside(Tape(x, self.inputs)))

        return mapped(returned, self.aux)

    def gradient(self) -> Any:
        output = self.tape.output
        if len(self.outputs) != 1 or output.size != 1:
            found = f"shape {output.shape}" if len(self.outputs) == 1 else "several results"
            raise ValueError(
                f"a gradient needs a function that returns a scalar, but this one returns {found}: "
                "reduce it with .sum(), use mg.jacobian, or pass has_aux=True"
            )
        return rebuilt(
            self.layout, map(self.returned, self.tape.pull(ones_like(output), self.record))
        )

    def weights(self, layout: Any, likes: list[Value], given: Any, name: str) -> Array:
        """A user's vector, checked against the arrays that it goes with, and flattened."""
        parts = [_conformed(x, y, name) for x, y in zip(matched(layout, given, name), likes)]
        return flattened(parts)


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


def _output(x: Any) -> Value:
    if x is None:
        raise TypeError("the function returned None: return the result to differentiate")
    return as_value(x if isinstance(x, Value) else as_array(x))


def _conformed(given: Any, model: Value, name: str) -> Array:
    vector = as_floats(given, model.dtype)
    if vector.shape != model.shape:
        raise ValueError(f"{name} must have shape {model.shape}, not {vector.shape}")
    return vector


def _returned(x: Array, as_a_value: bool) -> Any:
    """A result for the caller, which shares its memory with nothing."""
    if not isinstance(x, Value):
        x = unboxed(x.copy() if shape_of(x) else x)
        return wrap(x, None) if as_a_value else x
    if as_a_value:
        return wrap(x.snapshot(), x.node if recording.get() else None)
    return x.raw.copy() if x.shape else x.raw


def _shaped(x: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    x = numpy_float(x).reshape(shape)
    return x if x.dtype == dtype else x.astype(dtype)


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

    It works by rows or by columns, whichever are fewer, and takes many in one pass.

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
        seed = call.weights(call.result, call.outputs, cotangent, "the cotangent")
        grads, gives_values = _pulled(call, call.tape, seed)
        return rebuilt(call.layout, (_returned(grad, gives_values) for grad in grads))

    return call.value(), pull_back


def _pulled(call: _Call, tape: Tape, seed: Array) -> tuple[list[Array], bool]:
    """The product with a user's vector, and whether it is to be returned as Values."""
    gives_values = call.gives_values or isinstance(seed, Value)
    record = gives_values and recording.get()
    if isinstance(seed, Value) and not record:
        seed = numpy_float(seed.snapshot())
    return tape.pull(seed, record), gives_values


def jvp(f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast it changes as the arguments move along `tangents`.

    Both are tuples with an item for each argument. A single argument needs no tuple.

    >>> mg.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if type(primals) is not tuple:
        primals, tangents = (primals,), (tangents,)
    call = _Call(f, primals, {}, range(len(primals)))
    seed = call.weights(call.layout, call.inputs, tangents, "the tangent")
    (change,), gives_values = _pulled(call, call.tape.transposed(call.record), seed)
    changes = (
        _returned(_shaped(part, y.shape, y.dtype), gives_values)
        for part, y in zip(cut(change, call.outputs), call.outputs)
    )
    return call.value(), rebuilt(call.result, changes)


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """The Hessian of a scalar function times a vector, at the cost of a few gradients.

    It takes what `jvp` takes, and the result is laid out like `primals`.

    >>> mg.hvp(lambda x: (x**3).sum(), np.array([1.0, 2.0]), [1.0, 1.0])
    array([ 6., 12.])
    """
    if type(primals) is not tuple:
        return hvp(f, (primals,), (tangents,))[0]
    return vjp(grad(f, range(len(primals))), *primals)[1](tangents)  # the Hessian is symmetric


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
    grads = Tape(output, variables, independent=False).pull(ones_like(output), create_graph)
    with switched(recording, True):
        if create_graph:  # even a constant slope must be differentiable, to zeros
            grads = [
                grad if getattr(grad, "requires_grad", False) else np.where(True, grad, x)
                for grad, x in zip(grads, variables)
            ]
        return rebuilt(inputs, (_returned(grad, create_graph) for grad in grads))
